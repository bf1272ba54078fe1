"""The start of a robust smooth, which decides what it will take for outliers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.robust import pulled_in, robust_sigma, sampled
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.engine.least_squares import LeastSquares
from tablekit.engine.model import Writer
from tablekit.engine.solvers.protocol import Solution

_FILL = 1e12  # files mark missing cells with values beyond this
_ROUNDS, _STALLED = 60, 0.97


def first_fit(source: Source, fitter: LeastSquares) -> Solution:
    """By least squares, without values so absurd that it would bend to them or lose its digits."""
    values = sampled(source, None, fitter.workers)[0]
    values = values if len(values) else np.zeros(1)
    centre = float(np.median(values))
    most, nearly_all = np.quantile(np.abs(values - centre), [0.75, 0.98], method="lower")
    absurd = min(1e3 * nearly_all or np.inf, max(_FILL, 1e6 * most))
    return fitter.rough_fit(source.through(partial(_without_absurd_values, absurd, centre)))


def resistant_start(
    source: Source, fitter: LeastSquares, solution: Solution, least: float
) -> Solution:
    """Fit data that are pulled in to the last fit, until lone values are worn away.

    The scale of the residuals counts as `least` or more.
    """
    sigma = edf = np.inf

    def scale_about(fit: Callable[[Block], Array]) -> float:
        return max(robust_sigma(source, fit, solution.edf, fitter.workers, settled=False), least)

    for _ in range(_ROUNDS):
        before, sigma = sigma, scale_about(fit := fitter.model.predictor(solution.coef))
        if sigma > _STALLED * before and solution.edf > _STALLED * edf:
            fit = _through_the_median(source, fitter, solution.coef)
            before, sigma = sigma, scale_about(fit)
            if sigma > _STALLED * before:
                break
        variances, edf = fitter.model.variances(solution) if solution.exact else None, solution.edf
        judged = source.through(partial(_judged_by_others, fit, variances, sigma))
        solution = fitter.rough_fit(judged, solution)
    return solution


def _through_the_median(
    source: Source, fitter: LeastSquares, coef: Array
) -> Callable[[Block], Array]:
    """Outliers on one side can hold a fit between them and the rest, and swell its scale."""
    model = fitter.model
    values, fitted, _ = sampled(source, model.predictor(coef), fitter.workers)
    return model.predictor(coef + np.median(values - fitted) * model.constant)


def _without_absurd_values(absurd: float, centre: float, block: Block) -> Block:
    values = block.values.astype(float)
    values[(np.abs(values - centre) > absurd) & np.isfinite(values)] = centre
    return block._replace(values=values)


def _judged_by_others(
    fit: Callable[[Block], Array],
    variances: Writer | None,
    sigma: float,
    block: Block,
) -> Block:
    """Pull each value in to the fit as it would be without that value, if it has much leverage."""
    tamed = pulled_in(fit, 1.5 * sigma, block)
    if variances is None:
        return tamed
    leverage = Source.piece(variances, block)
    weights = 1.0 if block.weights is None else block.weights.clip(1e-300)
    free = (1 - leverage * weights).clip(1e-6, 1)
    surprise = (tamed.values - fit(block)) / free
    excess = np.abs(surprise) - 3 * sigma / np.sqrt(free * weights)
    return block._replace(
        values=np.subtract(tamed.values, np.sign(surprise) * excess.clip(0), out=leverage)
    )
