"""AR(1) noise in the lines of a small table, which are too short for a spectrum to show it."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.source import Source
from tablekit.engine.correlated.series import Series
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import Settings
from tablekit.engine.model import TensorModel
from tablekit.engine.sizing.findings import LEAST_RHO
from tablekit.engine.sizing.remains import Remainder
from tablekit.engine.sizing.spectrum import SIGNIFICANT

Lines = Mapping[str, Callable[[], Settings]]  # by an axis's title: the settings with AR1 along it

_FLOPS, _CELLS = 5e7, 50_000  # up to which further fits are quick enough to be made unasked
_KURTOSIS = 6.0  # twice that of Gaussian noise


def _lag(values: Array, linked: Array) -> float:
    """The correlation of neighbours in a line."""
    return float(values @ (linked * np.roll(values, 1)) / (values @ values))


def _is_autoregressive(fitted: Fitted, series: Series, source: Source) -> bool:
    """Whether residuals are correlated within lines, and like white noise once whitened.

    A step or a bump is likelier under AR1 too; but it moves whole lines, or leaves spikes or waves.
    """
    residuals = series.residuals(source, fitted.model.predictor(fitted.solution.coef), 1)
    white = series.whitened(fitted.rho or 0.0).of(residuals).ravel()
    linked, residuals = np.tile(series.steps > 0, series.copies), residuals.ravel()
    white, residuals = white / np.abs(white).max(), residuals / np.abs(residuals).max()
    if np.mean(white**4) > _KURTOSIS * np.mean(white**2) ** 2:
        return False
    line = np.cumsum(~linked) - 1
    within = residuals - (np.bincount(line, residuals) / np.bincount(line))[line]
    return abs(_lag(white, linked)) < LEAST_RHO < _lag(within, linked)


def correlations(
    fit: Callable[[Settings], Fitted],
    fitted: Fitted,
    settings: Settings,
    lines: Lines,
    source: Source,
) -> list[Remainder]:
    """The axes along which AR1 is significantly likelier. `fit` has the bases of `fitted`."""
    assert isinstance(fitted.model, TensorModel)
    if fitted.model.structure.layout.flops > _FLOPS or source.size > _CELLS:
        return []
    found = []
    plain = fit(replace(settings, method="reml", solver="banded")).score
    for title, along in lines.items():
        try:
            rival = fit(own := replace(along(), method="reml", solver="banded"))
        except ValueError:  # AR1 refuses coordinates that repeat
            continue
        gain, series = 2 * (plain - rival.score), own.correlation
        if gain > SIGNIFICANT and series and _is_autoregressive(rival, series, source):
            found.append(Remainder(title, "correlation", rival.rho or 0.0, gain))
    return found
