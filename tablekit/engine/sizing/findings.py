"""What is left in the residuals along each term whose size is open."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.source import Source
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import Settings
from tablekit.engine.model import TensorModel, Usage
from tablekit.engine.sizing.binning import Lattice, binned, free_coefficients
from tablekit.engine.sizing.ruler import Ruler
from tablekit.engine.sizing.sizers import Axis, Sizer
from tablekit.engine.sizing.spectrum import SIGNIFICANT, Correlation, Cycle, Spectrum
from tablekit.terms.by import ByLevel, Multiplied
from tablekit.terms.rows import expand
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term

LEAST_RHO = 0.25  # below which standard errors are within 30% of the truth


class Finding(NamedTuple):
    axes: Sequence[Axis]
    usage: Usage
    saturated: Sequence[int] = ()  # the axes that use nearly all their knots
    reach: tuple[int, ...] = ()  # the frequencies up to which structure is left, if any is
    correlations: Mapping[int, Correlation] = {}  # by axis, where that explains it better
    serial: bool = False  # whether the values along those axes are single observations
    cycles: Mapping[int, Cycle] = {}  # by axis
    unused: bool = False  # as in `Leftover`
    swamped: bool = False  # whether those waves outweigh the noise

    @property
    def is_plain(self) -> bool:
        """Whether the residuals look like noise."""
        return not (self.reach or self.correlations or self.cycles or self.unused)

    @property
    def short(self) -> list[int]:
        """The axes that have too few knots."""
        shown = (i for i, top in enumerate(self.reach) if top > self.axes[i].covered)
        return sorted({*shown, *self.saturated} - set(self.correlations))


def _fitted_term(sizer: Sizer, fitted: Fitted) -> Term:
    """With any `by` or shape."""
    return next(own for own in fitted.model.terms if own.name == sizer.term.name)


def _on_lattice(fitted: Fitted, term: Tensor, places: Sequence[Array]) -> Array:
    """One term of a fit, without any shape, at every combination of some places."""
    model = fitted.model
    own = getattr(model, "slices", [slice(None)])[model.terms.index(term)]
    coef = free_coefficients(fitted)[own].reshape(term.penalty.shape)
    return np.nan_to_num(expand(coef, term.rows(places)), copy=False)


def _lattices(sizer: Sizer, fitted: Fitted, gridded: bool, fine: bool) -> list[Lattice]:
    """A `by` of labels is one more axis."""
    term = _fitted_term(sizer, fitted)
    if term.random or not sizer.axes():
        return []
    rulers, copies = [axis.ruler for axis in sizer.axes()], tuple[int, ...]()
    if isinstance(term, ByLevel):
        rulers.append(Ruler.by_rank(term.columns[-1], term.levels.cells))
        copies = (term.levels.size,)
    by = term.columns[-1] if isinstance(term, Multiplied) else None
    shapes = sizer.lattices(fitted.n_obs / max(copies, default=1), gridded, fine)
    return [Lattice(rulers, (*shape, *copies), by) for shape in shapes]


def _correlations(
    sizer: Sizer, fitted: Fitted, spectrum: Spectrum, edf: float, gridded: bool
) -> dict[int, Correlation]:
    """In a series, or along the lines of a table."""
    term, shape = _fitted_term(sizer, fitted), spectrum.power.shape
    if not isinstance(term, Tensor):
        return {}
    rulers = [axis.ruler for axis in sizer.axes()]
    if len(rulers) > 1 and not (gridded and shape == tuple(ruler.n_values for ruler in rulers)):
        return {}
    if any(ruler.broken for ruler in rulers):
        return {}
    # Each degree of freedom takes under three bins' worth from the correlation of neighbours.
    taken = 3 * edf / spectrum.power.size
    if max(map(spectrum.lagged, range(len(shape)))) + taken < LEAST_RHO / 2:
        return {}
    fit = _on_lattice(fitted, term, [ruler.centres(n) for ruler, n in zip(rulers, shape)])
    return spectrum.correlations(fit, term.penalty.axes)


class Examiner:
    """It looks in coarse bins until they show that there is more to see, and then in fine ones."""

    def __init__(self, sizers: Sequence[Sizer], source: Source, workers: int) -> None:
        self.sizers, self.source, self.workers, self.fine = sizers, source, workers, False

    def findings(self, fitted: Fitted, settings: Settings) -> list[Finding]:
        model, equations, sizers = fitted.model, fitted.solution.equations, self.sizers
        gridded = isinstance(model, TensorModel) and model.levels is not None
        lattices = [_lattices(sizer, fitted, gridded, self.fine) for sizer in sizers]
        freedom, variance = equations.n_obs - fitted.solution.edf, fitted.pearson
        if model.inequalities is not None:  # it is the fit without the shape that is examined
            variance = (equations.squares - fitted.solution.explained) / max(freedom, 1)
        usages = [model.usage(fitted.solution, sizer.term) for sizer in sizers]
        # An exact fit leaves no detail to follow.
        least = 1e-6 * equations.squares + 4 * equations.rounding
        if not any(lattices) or not variance * equations.n_obs > least:
            return [Finding(sizer.axes(), usage) for sizer, usage in zip(sizers, usages)]
        every = list(chain(*lattices))
        sums = iter(binned(self.source, fitted, every, settings.correlation, self.workers))
        findings = []
        for sizer, usage, own in zip(sizers, usages, lattices):
            spectra = [Spectrum(next(sums), variance, freedom) for _ in own]
            found = _finding(sizer, fitted, settings, usage, spectra, gridded)
            plain = not found.reach and all(one.is_level(usage.edf) for one in spectra[:1])
            if not (self.fine or plain) and _shapes(own) != _shapes(
                _lattices(sizer, fitted, gridded, fine=True)
            ):
                self.fine = True
                return self.findings(fitted, settings)
            findings.append(found)
        return findings


def _shapes(lattices: Sequence[Lattice]) -> list[tuple[int, ...]]:
    return [lattice.shape for lattice in lattices]


def _finding(
    sizer: Sizer,
    fitted: Fitted,
    settings: Settings,
    usage: Usage,
    spectra: Sequence[Spectrum],
    gridded: bool,
) -> Finding:
    axes = sizer.axes()
    if not spectra:
        return Finding(axes, usage, sizer.saturated(usage))
    covered = [*(axis.covered for axis in axes), np.inf]
    most = [*(axis.most for axis in axes), np.inf]
    leftovers = [one.beyond(covered, most, usage.edf) for one in spectra]
    left = max(leftovers)
    found = {}
    if settings.family.least_squares and settings.correlation is None:
        found = _correlations(sizer, fitted, spectra[0], usage.edf, gridded)
    # A series is judged with its curve put back, and so already against any basis.
    rival = SIGNIFICANT if len(axes) == 1 else max(left.gain, SIGNIFICANT)
    # Whoever gives `lam` means to leave some waves out.
    lam_slices = getattr(fitted.model, "lam_slices", [slice(None)])
    own = lam_slices[fitted.model.terms.index(_fitted_term(sizer, fitted))]
    chosen = not (fitted.model.wanted[own] > 0).any()
    cycles = {
        i: cycle
        for i, axis in enumerate(axes)
        if axis.open
        and chosen
        and (cycle := max(spectra, key=lambda one: one.power.shape[i]).cycle(i, usage.edf))
    }
    unused = chosen and any(one.unused for one in leftovers)
    return Finding(
        axes=axes,
        usage=usage,
        saturated=sizer.saturated(usage),
        reach=left.reach[: len(axes)] if left.gain > SIGNIFICANT else (),
        correlations={i: c for i, c in found.items() if c.gain > rival and c.rho > LEAST_RHO},
        serial=gridded or 2 * axes[0].ruler.n_values > min(fitted.n_obs, 2**16),
        cycles=cycles,
        unused=unused,
        swamped=unused and spectra[0].is_mostly_waves(usage.edf),
    )
