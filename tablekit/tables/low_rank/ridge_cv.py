"""Choosing the ridge of a bilinear fit by how well it predicts cells that are held out."""

import math
from typing import NamedTuple

import numpy as np

from tablekit._core.blocks import Block, masked
from tablekit._core.checks import Array
from tablekit._core.families import Bisquare
from tablekit._core.reweighting import reweight
from tablekit.tables.least_squares import Design
from tablekit.tables.low_rank.alternation import Alternation
from tablekit.tables.terms import Evaluator, Terms

_FOLDS = 10
_ENOUGH = 300  # held-out cells, beyond which no more folds are taken
_KEPT = 200_000  # losses of a fold, at most
_RUNGS = 24
_STEPS = 6  # at each ridge; the next one continues from there


class Validated(NamedTuple):
    ridge: float
    losses: Array  # at each held-out cell
    terms: Terms  # a fit at that ridge, to start from


def clearly_better(losses: Array, others: Array) -> bool:
    """Whether the mean loss is lower by more than its standard error."""
    gains = others - losses
    return len(gains) > 1 and bool(gains.mean() > gains.std() / math.sqrt(len(gains)))


class _Fold:
    """A fit to all but some diagonals of the sorted table: each level keeps most cells."""

    def __init__(self, whole: Alternation, keys: list[Array]) -> None:
        self.whole, self.keys = whole, keys
        training = whole.data.through(lambda block: masked(block, _hidden(keys, block)))
        self.problem = Alternation(
            training, Design.of(training), whole.mains, whole.rank, whole.family
        )
        self.point = self.problem.start()
        # Outliers among the held-out cells must not decide.
        family = self.problem.family
        self.start = (self.point, family) if isinstance(family, Bisquare) else None
        self.cutoff = family.TUNING * family.sigma if isinstance(family, Bisquare) else np.inf

    def losses_at(self, ridge: float) -> Array:
        problem, data, keys = self.problem, self.whole.data, self.keys
        problem.ridge = ridge
        if self.start is not None:
            # Cells that a shrunken fit has rejected would never be taken back.
            self.point, problem.family = self.start
        self.point = reweight(
            problem, problem.revived(self.point), 3e-3, _STEPS, problem.tick
        ).point
        model, family = Evaluator.on(data.source, problem.terms(self.point)), problem.family

        cutoff, step = self.cutoff, 1 + self.whole.design.n_obs // (_FOLDS * _KEPT)

        def losses(block: Block) -> Array:
            held = _hidden(keys, block) & ~np.isnan(block.values)
            exposure = None if block.exposure is None else block.exposure[held]
            loss = family.unit_deviance(
                block.values[held], family.mean(model.values(block)[held], exposure)
            )
            loss *= 1.0 if block.weights is None else block.weights[held]
            return np.minimum(loss[::step], cutoff**2)

        self.whole.tick()
        return np.concatenate(list(data.source.map(losses, data.workers)))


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


def validate(whole: Alternation) -> Validated:
    """Walk down from the ridge that removes every component, while predictions improve."""
    count = min(_FOLDS, max(whole.levels))
    rows, columns = _classes(whole, count)
    shifts = range(min(count, math.ceil(_ENOUGH * count / whole.design.n_obs)))
    hiding = [[rows, (shift - columns) % count] for shift in shifts]
    n_obs, source = whole.design.n_obs, whole.data.source

    def leaves_data(keys: list[Array]) -> bool:
        held = source.map(lambda b: np.count_nonzero(_hidden(keys, b) & ~np.isnan(b.values)), 1)
        return n_obs > _ENOUGH or int(sum(held)) < n_obs

    folds = [_Fold(whole, keys) for keys in hiding if leaves_data(keys)]
    ridge = 2 * max(1e-150, *(fold.problem.lethal_ridge for fold in folds))
    rungs: list[Validated] = []
    for _ in range(_RUNGS if whole.rank else 1):
        losses = np.concatenate([fold.losses_at(ridge) for fold in folds])
        rungs.append(Validated(ridge, losses, folds[0].problem.terms(folds[0].point)))
        means = [rung.losses.mean() for rung in rungs]
        best = int(np.argmin(means))
        # Whatever these few cells say, errors of their size call for about this much shrinkage.
        least = (
            0.1 * means[best] * sum(whole.levels) * folds[0].problem.mean_weight / rungs[0].ridge
        )
        if len(rungs) > max(best + 2, 3) or means[-1] <= 1e-16 * means[0] or ridge < least:
            break
        # Where the error is nearly all shrinkage, the ridge can fall faster.
        ridge /= 3 if len(rungs) == 1 else 8 if means[-1] < 0.4 * means[-2] else 1.7
    return rungs[best] if clearly_better(rungs[best].losses, rungs[0].losses) else rungs[0]
