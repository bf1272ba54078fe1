"""The bilinear model by alternation: solve one side given the other, and turn."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.families import Bisquare, Family
from tablekit._core.reweighting import Proposal
from tablekit._core.robust import pulled_in, robust_sigma
from tablekit._kernels import coded
from tablekit.tables import sweeps
from tablekit.tables.canonical import centred_factors
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.terms import Data, Evaluator, Sums, Terms

_SCALE_UPDATES = 5
_REACHES = 6
_LONGEST_STEP = 3.0  # on the log scale, beyond which Newton's step is no guide


class Alternation:
    """A bilinear fit as a problem for `reweight`.

    A point holds, for each axis, a matrix of its main effect (a first row) and its factors.
    With `tuning`, the `ridge` follows `suitable_ridge` as the fit proceeds.
    """

    def __init__(
        self,
        data: Data,
        design: Design,
        mains: Sequence[bool],
        rank: int,
        family: Family,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.data, self.design, self.mains, self.rank = data, design, mains, rank
        self.family, self.shape, self.present = family, data.source.shape, design.present
        self.ridge, self.tuning, self.tick, self.lethal_ridge = 0.0, False, tick, 0.0
        self.levels = design.levels
        free = [n - int(mains[1 - axis]) for axis, n in enumerate(self.levels)]
        self.n_main = self.levels[0] * self.levels[1] - free[0] * free[1]
        self.n_fitted = self.n_main + rank * (sum(free) - rank)
        self.first = int(self.levels[1] > self.levels[0])  # so that transposing changes nothing
        self.pairs = [np.tril_indices(rank + main) for main in mains]
        self.overall, self.rounding, self.unexplained = 0.0, 0.0, np.inf
        self.holes, self.diverged = True, False

    def sides(self, point: Array) -> list[Array]:
        cut = (1 + self.rank) * self.shape[0]
        return [point[:cut].reshape(1 + self.rank, -1), point[cut:].reshape(1 + self.rank, -1)]

    def terms(self, point: Array) -> Terms:
        sides = self.sides(point)
        return Terms(self.overall, [side[0] for side in sides], [side[1:] for side in sides])

    def point(self, terms: Terms) -> Array:
        rows = [
            (np.zeros(n) if effect is None else effect, factor.ravel())
            for n, effect, factor in zip(self.shape, terms.effects, terms.factors)
        ]
        return np.concatenate([*rows[0], *rows[1]])

    def start(self) -> Array:
        """Main effects, and the singular vectors of what they leave, on tamed data."""
        data, design = self.data, self.design
        if isinstance(self.family, Bisquare):
            data = data.through(self._clipping())
        elif not self.family.linear:
            data = data.through(self.family.starting, weighted=True)
        if data is not self.data:
            design = Design.of(data)
        terms = Terms.none(2)
        if axes := [axis for axis in (0, 1) if self.mains[axis]]:
            terms = (
                NormalEquations(data, design, axes)
                .solve(1e-3 if design.n_obs > 1e5 else 1e-8, 200)
                .terms
            )
        self.overall = terms.overall
        factors = [np.empty((0, n)) for n in self.shape]
        if self.rank:
            factors = self._scaled_components(data, design, terms)
        self.unexplained = data.deviance(terms)
        sizes = [t @ e**2 for t, e in zip(design.totals, terms.effects) if e is not None]
        total = self.overall**2 * design.totals[0].sum() + sum(sizes) + self.unexplained
        self.rounding = (16 * EPS) ** 2 * total
        self.mean_weight = design.totals[0].sum() / (self.levels[0] * self.levels[1])
        if not self.family.linear:
            # A deviance is a difference of terms the size of the counts.
            self.rounding = 4 * EPS * design.totals[0].sum()
        point = self._balanced(self.point(Terms(0.0, terms.effects, factors)))
        if isinstance(self.family, Bisquare):
            point = self._reaching_out(point)
            self.retune(point, 0)
        return point

    def _reaching_out(self, point: Array) -> Array:
        """Clip about the fit and refit, a few times: the first clip also cut true interaction."""
        for _ in range(_REACHES if self.rank else 0):
            source, workers = self.data.source, self.data.workers
            fit = Evaluator.on(source, self.terms(point.copy())).values
            reach = 2 * robust_sigma(source, fit, self.n_fitted, workers)
            tamed = copy.copy(self)
            tamed.data, tamed.family = self.data.through(partial(pulled_in, fit, reach)), Family()
            tamed.ridge = 0.02 * self.lethal_ridge
            point = tamed.propose(point, tamed.linearise(point)[1]).point
        return point

    def _scaled_components(self, data: Data, design: Design, terms: Terms) -> list[Array]:
        factors = leading_components(data, terms, self.rank, 0.02, 12, self.tick)[0]
        # A ridge this large removes every component.
        self.lethal_ridge = float(np.linalg.norm(factors[0][0]) * np.linalg.norm(factors[1][0]))
        # Blocks that share no level each need a start of their own.
        for factor in factors:
            largest = np.abs(factor).max(axis=1, keepdims=True)
            faint = np.abs(factor) < 1e-9 * largest
            factor += faint * 0.3 * largest * np.random.default_rng(0).normal(size=factor.shape)
        # Weight times residual overstates levels that have much weight.
        factors = [
            factor / np.where(total > 0, total + 0.1 * total.mean(), np.inf)
            for factor, total in zip(factors, design.totals)
        ]
        sums = data.sums(terms, [0], factors[1], factors[1] ** 2)
        along = np.sum(sums.pulls[0] * factors[0], axis=1)
        energy = np.sum(sums.weights[0] * factors[0] ** 2, axis=1)
        return [factors[0] * (along / np.where(energy > 0, energy, np.inf))[:, None], factors[1]]

    def _clipping(self) -> Callable[[Any], Any]:
        """Pull each cell to within two robust standard deviations of the median polish."""
        source, workers = self.data.source, self.data.workers
        model = Evaluator.on(source, sweeps.run(source, False, 0.01, 10, workers, None).terms)
        sigma = robust_sigma(source, model.values, sum(self.levels) - 1, workers)
        return partial(pulled_in, model.values, 2 * sigma)

    def features(self, point: Array, axis: int) -> Array:
        """What the levels of `axis` are regressed on: a one for their effect, and the factors."""
        other = self.sides(point)[1 - axis].copy()
        other[0] = 1
        return other[1 - self.mains[axis] :]

    def side_sums(self, point: Array, axis: int) -> Sums:
        features, (i, j) = self.features(point, axis), self.pairs[axis]
        if not len(features):
            return Sums([], [], self.data.deviance(self.terms(point), self.family), 0)
        squares = features[i] * features[j]
        return self.data.sums(self.terms(point), [axis], features, squares, family=self.family)

    def linearise(self, point: Array) -> tuple[float, Sums]:
        sums = self.side_sums(point, self.first)
        return sums.deviance, sums

    def _half_step(self, point: Array, axis: int, sums: Sums) -> float:
        """Move one side of the point, and return the gain that is expected."""
        if not sums.pulls:
            return 0.0
        own = self.sides(point)[axis][1 - self.mains[axis] :]
        ridge = np.full(len(own), self.ridge)
        ridge[: self.mains[axis]] = 0
        pulls = sums.pulls[0] - ridge[:, None] * own
        step = coded.solve_levels(sums.weights[0], ridge, pulls)
        if not self.family.linear:
            reach = np.abs(self.features(point, axis)).max(axis=1) @ np.abs(step)
            step *= _LONGEST_STEP / np.maximum(reach, _LONGEST_STEP)
        own += step
        return float(np.vdot(step, pulls))

    def propose(self, point: Array, working: Sums) -> Proposal:
        point = point.copy()
        gain = self._half_step(point, self.first, working)
        sums = self.side_sums(point, 1 - self.first)
        gain += self._half_step(point, 1 - self.first, sums)
        point = self._balanced(point)
        self.last_deviance = sums.deviance
        # Least squares with holes can gain for ever by sending the holes to infinity.
        if not self.ridge and self.holes and type(self.family) is Family:
            totals = self.design.totals
            grams = [side[1:] * t @ side[1:].T for side, t in zip(self.sides(point), totals)]
            energy = np.vdot(*grams) / totals[0].sum()
            self.diverged = energy > 500 * (self.unexplained + self.rounding)
        return Proposal(point, gain, hopeless=self.diverged)

    def penalty(self, point: Array) -> float:
        if not self.ridge:
            return 0.0
        return self.ridge * sum(float(np.vdot(side[1:], side[1:])) for side in self.sides(point))

    def retune(self, point: Array, n_iter: int) -> bool:
        changed = False
        if isinstance(self.family, Bisquare) and n_iter <= _SCALE_UPDATES:
            source = self.data.source
            fit = Evaluator.on(source, self.terms(point)).values
            sigma = robust_sigma(source, fit, self.n_fitted, self.data.workers)
            changed = abs(sigma - self.family.sigma) > 0.01 * sigma or n_iter == 0
            self.family = Bisquare(sigma) if changed else self.family
        if self.tuning and n_iter:
            ridge = self.suitable_ridge(point, self.last_deviance)
            # It is tuned less and less finely, so that it cannot keep the fit from settling.
            if abs(ridge - self.ridge) > 1e-4 * 1.2 ** min(n_iter, 99) * self.ridge:
                self.ridge, changed = ridge, True
        return changed

    def _singular_values(self, point: Array) -> Array:
        """Of a balanced point."""
        factor = self.sides(point)[int(self.shape[1] < self.shape[0])][1:]
        return np.linalg.eigvalsh(factor @ factor.T).clip(0)

    def suitable_ridge(self, point: Array, deviance: float) -> float:
        """For components well above the noise: what undoes the noise's inflation of them.

        Noise of variance s2 inflates a singular value d by about ``s2 (rows + columns) / d``.
        """
        variance = (deviance + self.rounding) / max(self.design.n_obs - self.n_fitted, 1)
        return float(
            np.mean(variance * sum(self.levels) / self._singular_values(point).clip(1e-150))
        )

    def is_clear(self, point: Array) -> bool:
        """Whether there are data to spare, and even the weakest component needs little ridge."""
        ridge = self.rank * self.suitable_ridge(
            point, self.data.deviance(self.terms(point), self.family)
        )
        spare = self.design.n_obs > 3 * self.n_fitted
        return spare and bool(ridge < 0.03 * self.mean_weight * self._singular_values(point)[0])

    def revived(self, point: Array) -> Array:
        """The point with no component near zero, from where alternation could not grow it."""
        point = point.copy()
        for side in self.sides(point) if self.rank else ():
            turn, sizes, vectors = np.linalg.svd(side[1:], full_matrices=False)
            side[1:] = turn * sizes.clip((0.05 * self.ridge / self.mean_weight) ** 0.5) @ vectors
        return point

    def _balanced(self, point: Array) -> Array:
        """The same fit with centred factors of equal size, where the ridge is least.

        The change is symmetric, so successive points stay comparable.
        """
        if not self.rank:
            return point
        terms = centred_factors(self.terms(point), self.mains, self.present)
        left, right = (factor * there for factor, there in zip(terms.factors, self.present))
        (a, p), (b, q) = np.linalg.eigh(left @ left.T), np.linalg.eigh(right @ right.T)
        if a[0] > 1e-14 * a[-1] > 0 and b[0] > 1e-14 * b[-1] > 0:
            a, b = np.sqrt(a), np.sqrt(b)
            u, d, v = np.linalg.svd(a[:, None] * (p.T @ q) * b)
            to_left, to_right = (u * d**0.5).T / a @ p.T, (v.T * d**0.5).T / b @ q.T
            u, _, v = np.linalg.svd(to_right)
            left, right = (u @ v).T @ to_left @ left, (u @ v).T @ to_right @ right
        return self.point(Terms(0.0, terms.effects, [left, right]))
