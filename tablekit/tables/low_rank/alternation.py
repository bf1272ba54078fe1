"""The bilinear model by alternation: solve one side given the other, and turn."""

import copy
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.losses.loss import Fitting, Loss
from tablekit._core.losses.reweighting import Proposal, reweight
from tablekit._core.losses.robust import pulled_in, robust_sigma
from tablekit._core.sources.blocks import Block
from tablekit._kernels import coded
from tablekit.tables.canonical import centred_factors
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.polish import sweeps
from tablekit.tables.terms import Data, Evaluator, Sums, Terms

LONGEST_STEP = 3.0  # on the log scale, beyond which Newton's step is no guide

RidgeRule = Callable[["Alternation", Array, float], float]  # of a point and its deviance
lower_triangle = cache(np.tril_indices)


class Run(NamedTuple):
    """Where alternation stopped. The problem has the ridge and the robust scale that it reached."""

    problem: Alternation
    point: Array
    converged: bool = False
    n_iter: int = 0

    @property
    def deviance(self) -> float:
        return self.problem.last_deviance


class Baseline(NamedTuple):
    """A first fit of the main effects, to data that least squares can take."""

    data: Data  # on the link scale, or with outliers pulled in
    design: Design
    terms: Terms

    def with_mains(self, mains: Sequence[bool]) -> Baseline:
        axes = [axis for axis in (0, 1) if mains[axis]]
        if not axes:
            return self._replace(terms=Terms.none(2))
        tol = 1e-3 if self.design.n_obs > 1e5 else 1e-8
        equations = NormalEquations(self.data, self.design, axes)
        return self._replace(terms=equations.solve(tol, 200).terms)


def levels_of_zeros(data: Data, mains: Sequence[bool], shrinkage: Sequence[float]) -> list[Array]:
    """Levels whose counts are all zero. A fixed effect is minus infinity, whatever the rest is."""
    sums = data.sums(Terms.none(2), (0, 1), totals=True)
    fixed = [main and not ridge for main, ridge in zip(mains, shrinkage)]
    return [(p[0] == 0) & (w[0] > 0) & own for p, w, own in zip(sums.pulls, sums.weights, fixed)]


def _tamed(data: Data, design: Design, family: Loss) -> Baseline:
    if family.robust:
        source, workers = data
        polish = Evaluator.on(source, sweeps.run(source, False, 0.01, 10, workers, None).terms)
        sigma = robust_sigma(source, polish.values, sum(design.levels) - 1, workers)
        data = data.through(partial(pulled_in, polish.values, 2 * sigma))
    elif not family.linear:
        data = data.through(family.start, weighted=True)
        design = Design.of(data)
    return Baseline(data, design, Terms.none(2))


class Alternation:
    """A bilinear fit as a problem for `reweight`.

    A point holds, for each axis, a matrix of its main effect (a first row) and its factors.
    """

    ridge = 0.0
    ridge_rule: RidgeRule | None = None  # which the ridge follows as the fit proceeds
    leeway = 0.0  # the share by which the ridge may differ from its rule
    rescaling = False  # likewise, whether a robust scale follows the residuals
    complete = False  # whether every cell has data
    diverged = False
    last_deviance = np.inf  # before the latest step

    def __init__(
        self,
        data: Data,
        design: Design,
        mains: Sequence[bool],
        rank: int,
        family: Loss,
        tick: Callable[[], None] = lambda: None,
        shrinkage: Sequence[float] = (0.0, 0.0),
    ) -> None:
        """`shrinkage` is the ridge of each main effect about its mean."""
        self.shrinkage = shrinkage
        self.data, self.design, self.mains, self.rank = data, design, mains, rank
        self.family, self.shape, self.tick = family, data.source.shape, tick
        self.levels, self.present = design.levels, design.present
        self.first = int(self.levels[1] > self.levels[0])  # so that transposing changes nothing
        self.baseline, self.unexplained = self._first_fit()
        _, (totals, *_), terms = self.baseline
        self.overall = terms.overall
        weight = float(totals[0].sum())
        self.mean_weight = weight / (self.levels[0] * self.levels[1])
        sizes = [t @ e**2 for t, e in zip(totals, terms.effects) if e is not None]
        squares = self.overall**2 * weight + sum(sizes) + self.unexplained
        # A deviance of counts is a difference of terms the size of the counts.
        self.rounding = (16 * EPS) ** 2 * squares if family.linear else 4 * EPS * weight

    def _first_fit(self) -> tuple[Baseline, float]:
        baseline = _tamed(self.data, self.design, self.family).with_mains(self.mains)
        return baseline, baseline.data.deviance(baseline.terms)

    def variant(self, **changes: object) -> Alternation:
        """A copy that follows no rule, with some attributes changed."""
        other = copy.copy(self)
        vars(other).update({"ridge_rule": None, "rescaling": False, "diverged": False} | changes)
        return other

    def run(self, point: Array, tol: float, max_iter: int) -> Run:
        own = copy.copy(self)
        own.leeway = 100 * tol
        own.retune(point, 0)
        return Run(own, *reweight(own, point, tol, max_iter, self.tick))

    @property
    def n_fitted(self) -> int:
        n, m = self.levels
        rows, columns = n - self.mains[1], m - self.mains[0]
        return n * m - (rows - self.rank) * (columns - self.rank)

    def sides(self, point: Array) -> list[Array]:
        cut = len(point) // sum(self.shape) * self.shape[0]
        return [point[:cut].reshape(-1, self.shape[0]), point[cut:].reshape(-1, self.shape[1])]

    def terms(self, point: Array) -> Terms:
        sides = self.sides(point)
        return Terms(self.overall, [side[0] for side in sides], [side[1:] for side in sides])

    def point(self, terms: Terms) -> Array:
        effects = [np.zeros(n) if e is None else e for n, e in zip(self.shape, terms.effects)]
        # Terms may have a constant of their own, which one of the main effects takes up.
        effects[self.mains[1]] = effects[self.mains[1]] + (terms.overall - self.overall)
        left, right = terms.factors or (np.empty(0), np.empty(0))
        return np.concatenate([effects[0], left.ravel(), effects[1], right.ravel()])

    def features(self, point: Array, axis: int) -> Array:
        """What the levels of `axis` are regressed on: a one for their effect, and the factors."""
        other = self.sides(point)[1 - axis].copy()
        other[0] = 1
        return other[1 - self.mains[axis] :]

    def side_sums(self, point: Array, axis: int) -> Sums:
        features = self.features(point, axis)
        if not len(features):
            return Sums([], [], self.deviance(point), 0)
        i, j = lower_triangle(len(features))
        squares = features[i] * features[j]
        return self.data.sums(self.terms(point), [axis], features, squares, family=self.family)

    def working_data(self, point: Array) -> Data:
        """The data on the link scale and their weights, as least squares sees them at a point."""
        if self.family.least_squares:
            return self.data
        model, family = Evaluator.on(self.data.source, self.terms(point.copy())), self.family

        def linearised(block: Block) -> Block:
            residuals, weights, _ = model.working(block, family)
            return block._replace(values=model.values(block) + residuals, weights=weights)

        return self.data.through(linearised, weighted=True)

    def deviance(self, point: Array) -> float:
        return self.data.deviance(self.terms(point), self.family)

    def _spread(self, point: Array, axis: int) -> Array:
        effect = self.sides(point)[axis][0]
        return np.asarray((effect - effect.mean(where=self.present[axis])) * self.present[axis])

    def penalty(self, point: Array) -> float:
        total = 0.0
        for axis, side in enumerate(self.sides(point)):
            total += self.ridge and self.ridge * float(np.vdot(side[1:], side[1:]))
            if self.shrinkage[axis] and self.mains[axis]:
                total += self.shrinkage[axis] * float(np.sum(self._spread(point, axis) ** 2))
        return total

    def objective(self, point: Array) -> float:
        return self.deviance(point) + self.penalty(point)

    def linearise(self, point: Array) -> tuple[float, Sums]:
        sums = self.side_sums(point, self.first)
        return sums.deviance, sums

    def half_step(self, point: Array, axis: int, sums: Sums | None = None) -> float:
        """Move one side of the point, and return the gain that is expected."""
        sums = sums or self.side_sums(point, axis)
        if not sums.pulls:
            return 0.0
        own = self.sides(point)[axis][1 - self.mains[axis] :]
        ridge = np.full(len(own), self.ridge)
        ridge[: self.mains[axis]] = self.shrinkage[axis]
        pulls = sums.pulls[0] - ridge[:, None] * own
        if shrunk := self.shrinkage[axis] and self.mains[axis]:
            pulls[0] = sums.pulls[0][0] - ridge[0] * self._spread(point, axis)
        step = coded.solve_levels(sums.weights[0], ridge, pulls)
        if shrunk:
            # The mean, which the effects are drawn to, moves with them.
            there, drawn = self.present[axis], np.zeros_like(pulls)
            drawn[0] = ridge[0]
            follows = coded.solve_levels(sums.weights[0], ridge, drawn)
            step += follows * step[0, there].mean() / max(1 - follows[0, there].mean(), EPS)
        if not self.family.linear:
            reach = np.abs(self.features(point, axis)).max(axis=1) @ np.abs(step)
            step *= LONGEST_STEP / np.maximum(reach, LONGEST_STEP)
        own += step
        return float(np.vdot(step, pulls))

    def propose(self, point: Array, working: Sums) -> Proposal:
        point, rests = point.copy(), self._ridge_rests(point, working.deviance)
        gain = self.half_step(point, self.first, working) + self.half_step(point, 1 - self.first)
        self.last_deviance = working.deviance
        point = self.balanced(point)
        self.diverged = not self.ridge and self._runs_away(point)
        return Proposal(point, gain, rests, hopeless=self.diverged)

    def _runs_away(self, point: Array) -> bool:
        """Least squares with holes can gain for ever by sending the holes to infinity."""
        if self.complete or not self.family.least_squares:
            return False
        totals = self.design.totals
        grams = [side[1:] * t @ side[1:].T for side, t in zip(self.sides(point), totals)]
        return bool(np.vdot(*grams) / totals[0].sum() > 500 * (self.unexplained + self.rounding))

    def robust_scale(self, point: Array) -> float:
        source, workers = self.data
        fit = Evaluator.on(source, self.terms(point)).values
        return robust_sigma(source, fit, self.n_fitted, workers)

    def retune(self, point: Array, n_iter: int) -> bool:
        family = self.family
        if self.rescaling and family.robust:
            source, workers = self.data
            eta = Evaluator.on(source, self.terms(point)).values
            self.family = family.retune(Fitting(source, eta, self.n_fitted, n_iter, workers))
        return self.family is not family

    def _ridge_rests(self, point: Array, deviance: float) -> bool:
        """Follow the rule, less and less finely, so that it cannot keep the fit from settling."""
        if self.ridge_rule is None:
            return True
        ridge, self.leeway = self.ridge_rule(self, point, deviance), min(1.2 * self.leeway, 1e6)
        rests = abs(ridge - self.ridge) <= self.leeway * self.ridge
        self.ridge = self.ridge if rests else ridge
        return rests

    def sizes(self, point: Array) -> Array:
        """The singular values of a balanced point, in descending order."""
        factor = self.sides(point)[int(self.shape[1] < self.shape[0])][1:]
        return np.linalg.eigvalsh(factor @ factor.T).clip(0)[::-1]

    def leading(self, point: Array, count: int) -> Terms:
        """The largest components of a balanced point, in order, and its main effects."""
        terms = self.terms(point)
        turn = np.linalg.eigh(terms.factors[0] @ terms.factors[0].T)[1][:, ::-1][:, :count].T
        return terms._replace(factors=[turn @ factor for factor in terms.factors])

    def balanced(self, point: Array) -> Array:
        """The same fit with centred factors of equal size, where the ridge is least.

        The change is symmetric, so successive points stay comparable.
        """
        if len(point) == sum(self.shape):
            return point
        terms = centred_factors(
            self.terms(point), self.mains, self.present, self.shrinkage, self.ridge
        )
        left, right = (factor * there for factor, there in zip(terms.factors, self.present))
        (a, p), (b, q) = np.linalg.eigh(left @ left.T), np.linalg.eigh(right @ right.T)
        if a[0] > 1e-14 * a[-1] > 0 and b[0] > 1e-14 * b[-1] > 0:
            a, b = np.sqrt(a), np.sqrt(b)
            u, d, v = np.linalg.svd(a[:, None] * (p.T @ q) * b)
            to_left, to_right = (u * d**0.5).T / a @ p.T, (v.T * d**0.5).T / b @ q.T
            u, _, v = np.linalg.svd(to_right)
            left, right = (u @ v).T @ to_left @ left, (u @ v).T @ to_right @ right
        return self.point(terms._replace(factors=[left, right]))
