"""Starts that give a robust fit's rejected cells another hearing.

The bisquare loss is flat beyond its cutoff, so alternation alone never takes a cell back.
"""

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.robust import Bisquare
from tablekit._core.sources.blocks import Block
from tablekit.tables.low_rank.alternation import Alternation, Run
from tablekit.tables.terms import Evaluator, Terms

_MAJORITY = 10  # cells, for each of a level's parameters
_CLASSES = 5
_HALVINGS = 10  # of the cutoff, at most


def are_outvoted(run: Run) -> bool:
    """Whether in every level the cells that are kept far outweigh the rest, leverage included."""
    problem, terms = run.problem, run.problem.terms(run.point)
    margin = _MAJORITY * (problem.rank + 1) * problem.design.totals[0].sum() / problem.design.n_obs
    for axis, totals in enumerate(problem.design.totals):
        leverages = np.vstack([np.ones(problem.shape[1 - axis]), terms.factors[1 - axis] ** 2])
        kept, every = (
            problem.data.sums(terms, [axis], leverages[:1], leverages, family=family).weights[0]
            for family in (problem.family, None)
        )
        if ((2 * kept - every) * totals < margin * every).any():
            return False
    return True


def hidden_loss(run: Run, sigma: float) -> float:
    """What a fit saves by spending components on single cells, which rejects them in disguise."""
    problem, shares = run.problem, np.ones(run.problem.rank)
    for axis, factor in enumerate(problem.leading(run.point, problem.rank).factors):
        most = 1 - problem.mains[1 - axis] / problem.levels[axis]  # centring spreads a spike
        shares *= np.max(factor**2, axis=1) / np.sum(factor**2, axis=1).clip(1e-300) / most
    return float(shares @ shares * (Bisquare.TUNING * sigma) ** 2 / 3)


def annealed(run: Run, sigma: float) -> Array:
    """Widen the cutoff until only the worst cell is beyond it, then narrow it in steps."""
    problem, point = run.problem, run.point
    source, workers = problem.data
    model = Evaluator.on(source, problem.terms(point))

    def worst(block: Block) -> float:
        weights = 1.0 if block.weights is None else block.weights
        return float(np.fmax.reduce(np.abs(model.residuals(block)) * weights**0.5, None, initial=0))

    widest = min(max(source.map(worst, workers)) / Bisquare.TUNING, sigma * 2**_HALVINGS)
    while widest > sigma:
        point = problem.variant(family=Bisquare(widest)).run(point, 1e-2, 4).point
        widest /= 2
    return point


def resampled(run: Run, sigma: float) -> Array:
    """Refit each level without each class of its cells in turn, and keep its best fit.

    An outlier with much leverage draws its level's fit away, and has the sound cells rejected.
    """
    family = Bisquare(sigma)
    problem, point = run.problem.variant(family=family), run.point.copy()
    for axis in (problem.first, 1 - problem.first):
        leverages = np.sum(problem.sides(point)[1 - axis][1:] ** 2, axis=0)
        classes = np.argsort(np.argsort(leverages)) % _CLASSES
        least = _objectives_by_level(problem, point, axis, family)
        for left_out in range(_CLASSES):
            dropped = [np.zeros(n, bool) for n in problem.shape]
            dropped[1 - axis] = classes == left_out
            trial, subset = point.copy(), problem.data.without_levels(dropped)
            problem.variant(data=subset, family=Gaussian()).half_step(trial, axis)
            problem.half_step(trial, axis)
            values = _objectives_by_level(problem, trial, axis, family)
            np.copyto(problem.sides(point)[axis], problem.sides(trial)[axis], where=values < least)
            least = np.minimum(least, values)
    return problem.balanced(point)


def _objectives_by_level(problem: Alternation, point: Array, axis: int, family: Bisquare) -> Array:
    model = Evaluator.on(problem.data.source, problem.terms(point))

    def losses(block: Block) -> Block:
        return block._replace(values=family.losses(block, model.residuals(block)), weights=None)

    sums = problem.data.through(losses).sums(Terms.none(2), [axis]).pulls[0][0]
    return np.asarray(sums + problem.ridge * np.sum(problem.sides(point)[axis][1:] ** 2, axis=0))
