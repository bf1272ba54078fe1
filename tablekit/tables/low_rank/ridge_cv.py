"""Choosing the ridge of a bilinear fit by how well it predicts cells that are held out."""

import math
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.robust import Bisquare
from tablekit._core.sources.blocks import Block, masked
from tablekit.tables.least_squares import Design
from tablekit.tables.low_rank import starts
from tablekit.tables.low_rank.alternation import Alternation, levels_of_zeros
from tablekit.tables.terms import Data, Evaluator, Terms

_FOLDS = 10
_ENOUGH = 300  # held-out cells, beyond which no more folds are taken
_KEPT = 200_000  # losses of a fold, at most
_RUNGS = 24
_RATIO = 1.7  # of one ridge to the next
_TOL, _STEPS = 3e-3, 6  # at each ridge; the next one continues from there


class Validated(NamedTuple):
    ridge: float
    losses: Array  # at each held-out cell
    terms: Terms  # a fit at that ridge, to start from


def revived(problem: Alternation, point: Array) -> Array:
    """The point with no component near zero, from where alternation could not grow it."""
    point = point.copy()
    for side in problem.sides(point) if problem.rank else ():
        turn, sizes, vectors = np.linalg.svd(side[1:], full_matrices=False)
        side[1:] = turn * sizes.clip((0.05 * problem.ridge / problem.mean_weight) ** 0.5) @ vectors
    return point


class _Fold:
    """A fit to all but some diagonals of the sorted table: each level keeps most cells."""

    def __init__(
        self, whole: Alternation, keys: list[Array], training: Data, strong: Terms
    ) -> None:
        self.whole, self.keys = whole, keys
        self.problem = problem = Alternation(
            training,
            Design.of(training),
            whole.mains,
            whole.rank,
            whole.family,
            whole.tick,
            whole.shrinkage,
        )
        if not strong.rank:
            self.point, self.largest = starts.spectral(problem)
        else:
            # Strong components soon forget the cells that are held out; weak ones would not.
            known = problem.variant(rank=strong.rank, ridge=whole.ridge)
            point = known.run(known.point(strong), _TOL, _STEPS).point
            rest = problem.baseline._replace(
                data=known.working_data(point), terms=known.terms(point)
            )
            self.point, self.largest = starts.extended(problem, rest)
        # Outliers among the held-out cells must not decide.
        self.cutoff = np.inf
        if whole.family.robust:
            self.cutoff = Bisquare.TUNING * problem.robust_scale(self.point)

    def losses_at(self, ridge: float) -> Array:
        problem = self.problem.variant(ridge=ridge, rescaling=True)
        self.point = problem.run(revived(problem, self.point), _TOL, _STEPS).point
        (source, workers), keys, cutoff = self.whole.data, self.keys, self.cutoff
        model, family = Evaluator.on(source, problem.terms(self.point)), problem.family
        step, (rows, columns) = 1 + self.whole.design.n_obs // (_FOLDS * _KEPT), problem.present

        def losses(block: Block) -> Array:
            # Of a level that the fold never saw, no ridge predicts better than another.
            seen = rows[block.codes[0]] & columns[block.codes[1]]
            held = _hidden(keys, block) & seen & ~np.isnan(block.values)
            exposure = None if block.exposure is None else block.exposure[held]
            loss = family.unit_deviance(
                block.values[held], family.mean(model.values(block)[held], exposure)
            )
            loss *= 1.0 if block.weights is None else block.weights[held]
            return np.minimum(loss[::step], cutoff**2)

        return np.concatenate(list(source.map(losses, workers)))


def _hidden(keys: list[Array], block: Block) -> Array:
    return np.asarray(keys[0][block.codes[0]] == keys[1][block.codes[1]])


def _classes(whole: Alternation, count: int) -> list[Array]:
    """Deal out each axis's levels by their spread, so that folds ignore the given order."""
    design = whole.design
    squared = whole.data.through(
        lambda block: block._replace(values=(block.values - np.float64(design.mean)) ** 2)
    )
    classes = [np.zeros(n, np.int8) for n in whole.shape]
    for own, sums, totals in zip(classes, squared.sums(Terms.none(2), (0, 1)).pulls, design.totals):
        levels = np.flatnonzero(totals)
        spread = sums[0, levels] / totals[levels]
        own[levels[np.argsort(spread, kind="stable")]] = np.arange(len(levels)) % count
    return classes


def _fold(whole: Alternation, keys: list[Array], strong: Terms) -> _Fold | None:
    training = whole.data.through(lambda block: masked(block, _hidden(keys, block)))
    if whole.family.counts:
        training = training.without_levels(levels_of_zeros(training, whole.mains, whole.shrinkage))
    return _Fold(whole, keys, training, strong) if training.sums(Terms.none(2), ()).n_obs else None


def validate(whole: Alternation, strong: Terms) -> Validated:
    """Walk down from the ridge that leaves only the `strong` components, while that helps."""
    count = min(_FOLDS, max(whole.levels))
    rows, columns = _classes(whole, count)
    shifts = range(min(count, math.ceil(_ENOUGH * count / whole.design.n_obs)))
    made = (_fold(whole, [rows, (shift - columns) % count], strong) for shift in shifts)
    folds = [fold for fold in made if fold]
    # If every component is strong, the walk starts a little above the ridge that showed it.
    largest = max(
        [1e-150, 10 * whole.ridge * (strong.rank == whole.rank), *(fold.largest for fold in folds)]
    )
    ladder = [2 * largest, *(largest / 1.5 / _RATIO ** np.arange(_RUNGS))]
    rungs: list[Validated] = []
    for ridge in ladder if whole.rank else ladder[:1]:
        losses = np.concatenate([np.empty(0), *(fold.losses_at(ridge) for fold in folds)])
        if not len(losses):
            return Validated(ridge, losses, whole.terms(starts.spectral(whole)[0]))
        rungs.append(Validated(ridge, losses, folds[0].problem.terms(folds[0].point)))
        means = [rung.losses.mean() for rung in rungs]
        best = int(np.argmin(means))
        # Where the data can be fitted exactly, the error levels off and never rises.
        if len(rungs) > 3 and (len(rungs) > best + 2 or np.ptp(means[-3:]) <= 1e-3 * means[-1]):
            break
    return rungs[best]
