"""What is left in the residuals along each term whose size is open."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tablekit._core.sources.source import Source
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import Settings
from tablekit.engine.model import TensorModel, Usage
from tablekit.engine.sizing.binning import Lattice, Ruler, binned, free_coefficients
from tablekit.engine.sizing.sizers import Axis, Sizer
from tablekit.engine.sizing.spectrum import SIGNIFICANT, Correlation, Leftover, Spectrum
from tablekit.terms.by import ByLevel, Multiplied
from tablekit.terms.rows import expand
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term

_MATERIAL = 0.15  # of the fit's own squared error
_LEAST_RHO = 0.25  # below which standard errors are within 30% of the truth


class Finding(NamedTuple):
    axes: Sequence[Axis]
    usage: Usage
    saturated: Sequence[int] = ()  # the axes that use nearly all their knots
    reach: tuple[int, ...] = ()  # the frequencies up to which structure is left, if any is
    correlations: Mapping[int, Correlation] = {}  # by axis, where that explains it better
    serial: bool = False  # whether the values along those axes are single observations

    @property
    def short(self) -> list[int]:
        """The axes that have too few knots."""
        shown = (i for i, top in enumerate(self.reach) if top > self.axes[i].covered)
        return sorted({*shown, *self.saturated} - set(self.correlations))

    @property
    def strongest(self) -> tuple[str, Correlation]:
        axis = max(self.correlations, key=self.correlations.__getitem__)
        return self.axes[axis].title, self.correlations[axis]


def _fitted_term(sizer: Sizer, fitted: Fitted) -> Term:
    """With any `by` or shape."""
    return next(own for own in fitted.model.terms if own.name == sizer.term.name)


def _lattices(sizer: Sizer, fitted: Fitted, gridded: bool) -> list[Lattice]:
    """A `by` of labels is one more axis."""
    term = _fitted_term(sizer, fitted)
    if term.random or not sizer.axes():
        return []
    rulers, copies = [axis.ruler for axis in sizer.axes()], tuple[int, ...]()
    if isinstance(term, ByLevel):
        rulers.append(Ruler.by_rank(term.columns[-1], term.levels.cells))
        copies = (term.levels.size,)
    by = term.columns[-1] if isinstance(term, Multiplied) else None
    shapes = sizer.lattices(fitted.n_obs / max(copies, default=1), gridded)
    return [Lattice(rulers, (*shape, *copies), by) for shape in shapes]


def _correlations(
    sizer: Sizer, fitted: Fitted, spectrum: Spectrum, edf: float, gridded: bool
) -> dict[int, Correlation]:
    """In a series, or along the lines of a table."""
    model, term, shape = fitted.model, _fitted_term(sizer, fitted), spectrum.power.shape
    if not isinstance(term, Tensor):
        return {}
    rulers = [axis.ruler for axis in sizer.axes()]
    if len(rulers) > 1 and not (gridded and shape == tuple(ruler.n_values for ruler in rulers)):
        return {}
    if any(ruler.broken for ruler in rulers):
        return {}
    # Only a fit with many degrees of freedom can hide correlation from its residuals.
    stiff = 20 * edf < spectrum.power.size
    if stiff and max(map(spectrum.lagged, range(len(shape)))) < _LEAST_RHO / 4:
        return {}
    own = getattr(model, "slices", [slice(None)])[model.terms.index(term)]
    rows = term.rows([ruler.centres(n) for ruler, n in zip(rulers, shape)])
    fit = np.nan_to_num(expand(free_coefficients(fitted)[own].reshape(term.penalty.shape), rows))
    return spectrum.correlations(fit, term.penalty.axes)


def examine(
    sizers: Sequence[Sizer], source: Source, fitted: Fitted, workers: int, settings: Settings
) -> list[Finding]:
    model, equations = fitted.model, fitted.solution.equations
    gridded = isinstance(model, TensorModel) and model.space.levels is not None
    lattices = [_lattices(sizer, fitted, gridded) for sizer in sizers]
    freedom, variance = equations.n_obs - fitted.solution.edf, fitted.pearson
    if model.inequalities is not None:  # it is the fit without the shape that is examined
        variance = (equations.squares - fitted.solution.explained) / max(freedom, 1)
    usages = [model.usage(fitted.solution, sizer.term) for sizer in sizers]
    # An exact fit leaves no detail to follow.
    if not any(lattices) or not variance * equations.n_obs > 1e-6 * equations.squares:
        return [Finding(sizer.axes(), usage) for sizer, usage in zip(sizers, usages)]
    sums = iter(binned(source, fitted, list(chain(*lattices)), settings.correlation, workers))
    findings = []
    for sizer, usage, own in zip(sizers, usages, lattices):
        axes, spectra = sizer.axes(), [Spectrum(next(sums), variance, freedom) for _ in own]
        covered = [*(axis.covered for axis in axes), np.inf]
        most = [*(axis.most for axis in axes), np.inf]
        left = max((one.beyond(covered, most) for one in spectra), default=Leftover())
        found = {}
        if spectra and settings.family.least_squares and settings.correlation is None:
            found = _correlations(sizer, fitted, spectra[0], usage.edf, gridded)
        # A series is judged with its curve put back, and so already against any basis.
        rival = SIGNIFICANT if len(axes) == 1 else max(left.gain, SIGNIFICANT)
        found = {i: one for i, one in found.items() if one.gain > rival and one.rho > _LEAST_RHO}
        serial = bool(axes) and (gridded or 2 * axes[0].ruler.n_values > min(fitted.n_obs, 2**16))
        shown = bool(left.gain > SIGNIFICANT and left.squares > _MATERIAL * usage.edf)
        reach = left.reach[: len(axes)] * shown
        findings.append(Finding(axes, usage, sizer.saturated(usage), reach, found, serial))
    return findings
