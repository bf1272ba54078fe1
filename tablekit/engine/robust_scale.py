"""The scale of a robust smooth, widened where the usual one would reject a sharp feature.

A penalty leaves large residuals at a peak or a corner. Rejecting them makes them larger, until the
feature is gone. Outliers can lie together too, but a feature rises by degrees: each of its cells is
well predicted by the others.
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
_EXPLAINED = 0.5  # of the error in the cells that a wider fit takes up


class Resisted(NamedTuple):
    selected: Selected
    loss: Bisquare


def keeping_features(
    source: Source, fitter: LeastSquares, lam: Array, fit: Callable[[float], Resisted]
) -> Resisted:
    """`fit` takes the least scale. `lam` is that of least squares, which follows any feature."""
    best = usual = fit(0.0)
    least, needed = _typical_in_a_run(source, fitter, usual, lam), 0.0
    for _ in range(_RUNGS):
        least /= _STEP
        if least < 1.5 * usual.loss.sigma:
            break
        gain, taken_up, left = _gain(source, fitter, wider := fit(least), usual)
        if gain > max(_EXPLAINED * taken_up, needed):
            # A narrower cutoff wastes sound cells, so it must do clearly better.
            best, needed = wider, gain + left / 10
        elif best is not usual:
            break
    return best


def _leverages(model: AnyModel, solution: Solution) -> Callable[[Block], Array | float]:
    """At unit weight."""
    if not solution.exact:
        return lambda block: solution.edf / solution.equations.weight
    variances = model.variances(solution)
    return lambda block: Source.piece(variances, block)


def _typical_in_a_run(source: Source, fitter: LeastSquares, fit: Resisted, lam: Array) -> float:
    """The residual of rejected cells whose neighbours are rejected far more often than most."""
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

    share = 0.25 + 0.75 * equations.squares / equations.weight

    def in_runs(block: Block) -> Array:
        residuals = rejected(block)
        own = leverages(block) * (1.0 if block.weights is None else block.weights)
        shared = (shares(block) - own > share * (1 - own)) & (own < 1 - 1e-6) & (residuals > 0)
        return np.asarray(residuals[shared][:: 1 + np.count_nonzero(shared) // 1000])

    found = np.concatenate(list(source.map(in_runs, fitter.workers)))
    # A run of fill values, or a stuck sensor's, has no foot.
    return float(np.median(found)) if len(found) and 2 * found.min() < found.max() else 0.0


def _gain(source: Source, fitter: LeastSquares, wider: Resisted, usual: Resisted) -> Array:
    """The fall in absolute error when each cell is left out, from which an outlier's size cancels;
    the usual error of the rejected cells that the wider fit admits or comes nearer to; and the
    wider fit's error in the cells that it admits.
    """

    def errors(fit: Resisted) -> Callable[[Block], tuple[Array, Array]]:
        solution = fit.selected.solution
        eta, leverages = fitter.model.predictor(solution.coef), _leverages(fitter.model, solution)

        def own(block: Block) -> tuple[Array, Array]:
            residuals, weights, _ = fit.loss.working(block, eta(block))
            assert weights is not None
            roots = 1.0 if block.weights is None else np.sqrt(block.weights)
            free = (1 - leverages(block) * weights).clip(1e-3)
            return np.abs(residuals) * roots / free, weights > 0

        return own

    of_wider, of_usual = errors(wider), errors(usual)

    def sums(block: Block) -> Array:
        (after, admitted), (before, kept) = of_wider(block), of_usual(block)
        taken = admitted | (after < _EXPLAINED * before)
        parts = before - after, before[taken & ~kept], after[admitted]
        return np.array(list(map(np.nansum, parts)))

    return sum(source.map(sums, fitter.workers), np.zeros(3))
