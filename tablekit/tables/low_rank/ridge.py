"""Ridges by formula, for strong components or even noise, and the tests of when those hold."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._kernels import coded
from tablekit.tables.low_rank.alternation import Alternation, RidgeRule, Run
from tablekit.tables.terms import Evaluator, Sums, Terms

_STRONG = 4.0  # a weaker component gets the ridge for even noise, or one by validation
_LOG_VARIANCE = 0.25  # of fitted rates, up to which counts behave like Gaussian data


def _variance(problem: Alternation, deviance: float) -> float:
    return (deviance + problem.rounding) / max(problem.design.n_obs - problem.n_fitted, 1)


def _most_noise(problem: Alternation, deviance: float) -> float:
    """The largest sum of squares that noise would give a component."""
    return float(max(_variance(problem, deviance) * np.sqrt(problem.levels).sum() ** 2, 1e-300))


def _ridges(problem: Alternation, point: Array, variance: float) -> Array:
    """For each component, what undoes the noise's inflation of it.

    Noise inflates a singular value d by about ``variance * (rows + columns) / d``, but by no more
    than the root of that numerator.
    """
    inflation = variance * sum(problem.levels)
    least = max((inflation / problem.mean_weight) ** 0.5, 1e-150)
    return inflation / problem.sizes(point).clip(least)


def suitable_rule(pilot: Run) -> RidgeRule:
    """The mean of those ridges, held near its value at the pilot's fit.

    With few residuals to spare it would feed on its own shrinkage, until nothing was left.
    """

    def suitable(problem: Alternation, point: Array, deviance: float) -> float:
        return float(_ridges(problem, point, _variance(problem, deviance)).mean())

    most = 1.25 * suitable(pilot.problem, pilot.point, pilot.deviance)
    return lambda problem, point, deviance: min(suitable(problem, point, deviance), most)


def has_even_noise(problem: Alternation, terms: Terms) -> bool:
    """By Bartlett's test, along each axis. A noisy level would pass for a component."""
    (source, _), n_obs = problem.data, problem.design.n_obs
    model = Evaluator.on(source, terms)

    def squared(block: Block) -> Block:
        squares = model.residuals(block) ** 2 * (1.0 if block.weights is None else block.weights)
        return block._replace(values=squares, weights=None)

    sums = problem.data.through(squared).sums(Terms.none(2), (0, 1), totals=True)
    for (squares,), (counts,), there in zip(sums.pulls, sums.weights, problem.present):
        variances, levels = (squares[there] / counts[there]).clip(1e-300), there.sum()
        spread = counts[there] @ np.log(squares.sum() / n_obs / variances + 1e-300)
        if spread * (1 - problem.n_fitted / n_obs) > levels + 3 * (2 * levels) ** 0.5:
            return False
    return True


def for_even_noise(pilot: Run) -> float:
    """The ridge that leaves the components nearest to their best sizes, weak ones included.

    Those sizes are Gavish and Donoho's (2017), for noise that is alike in every cell.
    """
    problem, weight = pilot.problem, pilot.problem.mean_weight
    noise = _variance(problem, pilot.deviance) / weight
    n, m = (noise * (count - main) for count, main in zip(problem.levels, problem.mains[::-1]))
    seen = problem.sizes(pilot.point) + problem.ridge / weight
    clear = seen > n**0.5 + m**0.5
    best = np.sqrt(((seen**2 - n - m) ** 2 - 4 * n * m).clip(0)) * clear / seen
    # Each candidate is the best if just that many components are left.
    cuts = np.append(1.01 * seen[0], np.cumsum(seen - best) / np.arange(1, len(seen) + 1))
    cuts[1:] *= np.where(clear, 1, 1.01)
    errors = (((seen - cuts[:, None]).clip(0) - best) ** 2).sum(axis=1)
    return float(weight * cuts[errors.argmin()])


def pilot_ridge(problem: Alternation, point: Array, deviance: float) -> float:
    """Light enough to show what the components are: the first one's, at the least variance."""
    return float(_ridges(problem, point, (deviance + problem.rounding) / problem.design.n_obs)[0])


class Strength(NamedTuple):
    """How well the data determine a fit."""

    signals: Array  # each component's sum of squares, over the most that noise would give one
    worst_variance: float  # among the levels, of a typical fitted value at unit dispersion

    @classmethod
    def of(cls, problem: Alternation, point: Array) -> Strength:
        point = problem.point(problem.leading(point, problem.rank))
        signals, worst = np.full(problem.rank, np.inf), 0.0
        for axis, (main, there) in enumerate(zip(map(int, problem.mains), problem.present)):
            sums = problem.side_sums(point, axis)
            variances = _variances(problem, axis, sums)[:, there]
            scores = problem.sides(point)[axis][1:, there]
            squares = np.sum(scores**2 * (1 / variances[main:] - problem.ridge).clip(0), axis=1)
            signals = np.minimum(signals, squares / _most_noise(problem, sums.deviance))
            features = problem.features(point, axis)[:, problem.present[1 - axis]]
            worst = max(worst, (np.mean(features**2, axis=1).clip(1e-300) @ variances).max())
        return cls(signals * (problem.design.n_obs > problem.n_fitted), worst)

    @classmethod
    def of_svd(cls, problem: Alternation, d: Array) -> Strength:
        """For a complete table of equal weights, whose singular values say it all."""
        signals = d**2 / _most_noise(problem, max(problem.unexplained - d @ d, 0))
        return cls(signals * (problem.design.n_obs > problem.n_fitted), 0.0)

    @property
    def n_strong(self) -> int:
        return int(np.cumprod(self.signals > _STRONG).sum())

    @property
    def needs_no_ridge(self) -> bool:
        """Whether a fit of counts pins down every rate, and has no component that may be noise."""
        return self.worst_variance < _LOG_VARIANCE and bool(self.signals.min() > 1)


def product_edf(problem: Alternation, point: Array) -> float:
    """Roughly: what the ridge leaves of each level's scores, given the other side's."""
    total = 0.0
    for axis, (main, there) in enumerate(zip(problem.mains, problem.present)):
        variances = _variances(problem, axis, problem.side_sums(point, axis))[main:, there]
        kept = 1 - problem.ridge * variances[np.isfinite(variances)]
        # Turning, scaling and shifting the factors changes nothing.
        total += kept.sum() * (1 - (problem.rank / 2 + problem.mains[1 - axis]) / there.sum())
    return float(total)


def _variances(problem: Alternation, axis: int, sums: Sums) -> Array:
    """Of each level's parameters, given the other side's; infinite where they are left open."""
    ridges = np.repeat(
        [problem.shrinkage[axis], problem.ridge], [int(problem.mains[axis]), problem.rank]
    )
    shape = sums.pulls[0].shape
    units = (np.broadcast_to(unit[:, None], shape) for unit in np.eye(shape[0]))
    solved = (coded.solve_levels(sums.weights[0], ridges, unit) for unit in units)
    diagonals = np.array([one[k] for k, one in enumerate(solved)])
    return np.where(diagonals > 0, diagonals, np.inf)
