"""The scale of a robust smooth, widened where the usual one would reject a sharp feature.

A penalty leaves large residuals at a peak or a corner. Rejecting them makes them larger, until the
feature is gone. Outliers do not come in runs, and following them predicts the other cells worse.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.robust import Bisquare
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.engine.least_squares import AnyModel, LeastSquares
from tablekit.engine.selection import Selected
from tablekit.engine.solvers.protocol import Solution

_STEP, _RUNGS = 3.0, 5  # of the ladder of scales


class Resisted(NamedTuple):
    selected: Selected
    loss: Bisquare


def keeping_features(
    source: Source, fitter: LeastSquares, lam: Array, fit: Callable[[float], Resisted]
) -> Resisted:
    """`fit` takes the least scale. `lam` is that of least squares, which follows any feature."""
    best = usual = fit(0.0)
    least = _largest_in_a_run(source, fitter, usual, lam)
    for _ in range(_RUNGS):
        least /= _STEP
        if least < 1.5 * usual.loss.sigma:
            break
        wider = fit(least)
        if _excess_error(source, fitter, wider, best) < 0:
            best = wider
        elif best is not usual:
            break
    return best


def _leverages(model: AnyModel, solution: Solution) -> Callable[[Block], Array | float]:
    """At unit weight."""
    if not solution.exact:
        return lambda block: solution.edf / solution.equations.weight
    variances = model.variances(solution)
    return lambda block: Source.piece(variances, block)


def _largest_in_a_run(source: Source, fitter: LeastSquares, fit: Resisted, lam: Array) -> float:
    """Among the rejected cells whose neighbours are mostly rejected too."""
    model, solution, cutoff = fitter.model, fit.selected.solution, Bisquare.TUNING * fit.loss.sigma
    eta = model.predictor(solution.coef)

    def rejected(block: Block) -> Array:
        residuals = np.abs(block.values - eta(block))
        if block.weights is not None:
            residuals *= np.sqrt(block.weights)
        return np.multiply(residuals, residuals > cutoff, out=residuals)

    marks = source.through(lambda block: block._replace(values=np.sign(rejected(block))))
    equations = model.accumulate(marks, fitter.workers)[0]
    if not equations.squares:
        return 0.0
    smooth = fitter.solver(equations).factor(np.minimum(lam, solution.lam))
    shares, leverages = model.predictor(equations.origin + smooth.step), _leverages(model, smooth)

    def largest(block: Block) -> float:
        residuals = rejected(block)
        own = leverages(block) * (1.0 if block.weights is None else block.weights)
        shared = (shares(block) - own > (1 - own) / 4) & (own < 1 - 1e-6) & (residuals > 0)
        return float(residuals.max(where=shared, initial=0))

    return max(source.map(largest, fitter.workers))


def _excess_error(source: Source, fitter: LeastSquares, one: Resisted, other: Resisted) -> float:
    """The difference in absolute error when each cell is left out. An outlier's size cancels."""

    def errors(fit: Resisted) -> Callable[[Block], Array]:
        solution = fit.selected.solution
        eta, leverages = fitter.model.predictor(solution.coef), _leverages(fitter.model, solution)

        def own(block: Block) -> Array:
            residuals, weights, _ = fit.loss.working(block, eta(block))
            assert weights is not None
            return np.asarray(np.abs(residuals) / (1 - leverages(block) * weights).clip(1e-3))

        return own

    first, second = errors(one), errors(other)

    def excess(block: Block) -> float:
        roots = 1.0 if block.weights is None else np.sqrt(block.weights)
        return float(np.nansum((first(block) - second(block)) * roots))

    return sum(source.map(excess, fitter.workers))
