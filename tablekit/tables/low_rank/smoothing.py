"""Alternation in which each side's effect and vectors are penalised curves.

A component ``u v'`` is penalised by ``lam_u R(u) |v|^2 + lam_v R(v) |u|^2``, as a tensor product
would be, so that the split of its size does not matter. R is the roughness along a smooth axis,
and the sum of squares along any other. To either side the other's term is a ridge: see `_account`.
"""

from collections.abc import Sequence

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.losses.loss import Fitting
from tablekit._core.losses.robust import Bisquare
from tablekit.engine.equations import Undetermined
from tablekit.tables.canonical import centred_factors, singular_form
from tablekit.tables.low_rank.alternation import LONGEST_STEP, Alternation, lower_triangle
from tablekit.tables.low_rank.curves import Curve, Curves
from tablekit.tables.low_rank.extrapolation import Extrapolation
from tablekit.tables.terms import Evaluator, Terms

# lam is chosen again once the fit has moved by this share of its squared standard error.
_SETTLED = 0.01
_PATIENCE = 1.2  # by which that share grows at each choice, so that lam cannot wander for ever
_DIGITS = 1e-10  # the share of a curve that a stiff solve may get wrong
_REMOVED = 1e8  # a ridge of this many times the weight leaves nothing of a component


class Smoothing:
    """A fit in progress, whose data, loss and main effects are those of `problem`.

    Each side has a row for its effect and one for each vector. A row's values at the levels are
    followed by its coefficients, which centring and turning then treat as levels without data.
    """

    converged = False
    n_iter = 0
    deviance = np.inf  # before the latest half step

    def __init__(
        self, problem: Alternation, curves: Sequence[Curves], smooth: Sequence[bool], start: Terms
    ) -> None:
        self.problem, self.curves, self.smooth = problem, curves, smooth
        self.sides = [
            np.pad(side, ((0, 0), (0, own.size)))
            for side, own in zip(problem.sides(problem.point(start)), curves)
        ]
        self.counted = [np.pad(there, (0, own.size)) for there, own in zip(problem.present, curves)]
        self.fits: list[list[Curve | None]] = [[None] * (1 + problem.rank) for _ in curves]
        self.ridges = np.zeros((2, problem.rank))  # that each side's penalty puts on the other
        self.spent = np.zeros((2, 1 + problem.rank))  # degrees of freedom, given the other side
        self.kept = np.zeros(problem.rank)  # what the penalties leave of each component's size
        self.rounding = problem.rounding + _DIGITS**2 * problem.unexplained
        self.outgrown: set[int] = set()  # the axes that need more knots, which ends the fit
        self.choosing, self.chosen_at, self.leeway = True, self.sides, _SETTLED
        self._orthogonalise()

    @property
    def terms(self) -> Terms:
        """With the coefficients after the levels."""
        effects, factors = [side[0] for side in self.sides], [side[1:] for side in self.sides]
        return Terms(self.problem.overall, effects, factors)

    @property
    def lam(self) -> Array:
        return np.array([[f.solution.lam[0] if f else np.nan for f in own] for own in self.fits])

    @property
    def edf(self) -> float:
        """Both sides' degrees of freedom, less the turns and shifts that each of them counts."""
        mains, rank = self.problem.mains, self.kept.sum()
        edf = self.spent.sum() - (rank + mains[0]) * (rank + mains[1])
        return float(np.clip(edf, 0, self.problem.design.n_obs))

    @property
    def scale(self) -> float:
        problem = self.problem
        if sigma := getattr(problem.family, "sigma", 0.0):
            return sigma**2
        scale = (self.deviance + self.rounding) / max(problem.design.n_obs - self.edf, 1)
        # Overdispersion would pass for detail; sparse counts have a low deviance, but full noise.
        return max(scale, 1.0 if problem.family.known_scale else 1e-300)

    def run(self, tol: float, max_iter: int) -> None:
        """Take turns until `lam` is held and the fit moves by less than `tol` of its residuals.

        `reweight` cannot steer this: making the components orthogonal raises their penalty a
        little at every turn, so the objective does not tell a good step from a bad one.
        """
        problem, extrapolation = self.problem, Extrapolation()
        self.converged = False
        while self.n_iter < max_iter and not (self.converged or self.outgrown):
            if (leap := extrapolation.leap()) is not None:
                self.sides = np.hsplit(leap.reshape(problem.rank + 1, -1), [len(self.counted[0])])
            self._rescale()
            before = [side.copy() for side in self.sides]
            self._half_step(problem.first)
            self._half_step(1 - problem.first)
            self._orthogonalise()
            self.n_iter += 1
            problem.tick()
            if self.choosing:
                self.chosen_at, self.leeway = before, _PATIENCE * self.leeway
            allowed = self.leeway * self.scale * max(self.edf, 1) + self.rounding
            self.choosing = self._distance(self.chosen_at) > allowed
            if self.choosing:
                extrapolation = Extrapolation()
            else:
                moved = self._distance(before)
                self.converged = moved <= tol**2 * self.deviance + self.rounding
                point, target = (np.hstack(sides).ravel() for sides in (before, self.sides))
                extrapolation.record(point, target, moved)

    def _rescale(self) -> None:
        """Let a robust scale follow the residuals, for as long as `lam` does."""
        problem = self.problem
        if self.choosing and problem.family.robust:
            source, workers = problem.data
            eta = Evaluator.on(source, problem.terms(self._at_levels(self.sides))).values
            family = problem.family.retune(Fitting(source, eta, self.edf, self.n_iter, workers))
            self.problem = problem.variant(family=family)

    def score(self, scale: float) -> float:
        """The error of prediction, by AIC or else GCV, at a common `scale`."""
        problem, deviance = self.problem, self.deviance
        if problem.family.known_scale:
            return deviance / scale + 2 * self.edf
        if problem.family.robust:
            deviance = problem.variant(family=Bisquare(scale**0.5)).deviance(
                self._at_levels(self.sides)
            )
        return deviance / max(problem.design.n_obs - self.edf, 1) ** 2

    def _at_levels(self, sides: Sequence[Array]) -> Array:
        """As a point of `problem`."""
        return np.concatenate([s[:, :n].ravel() for s, n in zip(sides, self.problem.shape)])

    def _distance(self, before: Sequence[Array]) -> float:
        """The sum of squares of the fit's change, were the weights a row times a column."""
        problem, totals = self.problem, self.problem.baseline.design.totals
        (u, v), (du, dv) = (
            problem.sides(self._at_levels(sides))
            for sides in (before, [new - old for new, old in zip(self.sides, before)])
        )
        left = np.vstack([du[0], np.ones(u.shape[1]), du[1:], u[1:]])
        right = np.vstack([np.ones(v.shape[1]), dv[0], v[1:] + dv[1:], dv[1:]])
        grams = [side * total @ side.T for side, total in zip((left, right), totals)]
        return float(np.vdot(*grams) / totals[0].sum())

    def _orthogonalise(self) -> None:
        """Put the product in singular form. Each component keeps its place, sign and `lam`."""
        problem, counted = self.problem, self.counted
        terms = centred_factors(self.terms, problem.mains, counted) if problem.rank else self.terms
        _, effects, factors = terms
        # Whatever drifts without moving the fit would mislead the extrapolation: a constant that
        # passes from one effect to the other, or the effect of an empty level.
        shift = effects[1].mean(where=counted[1]) * all(problem.mains)
        self.sides[0][0], self.sides[1][0] = effects[0] + shift, effects[1] - shift
        for side, own, smooth in zip(self.sides, counted, self.smooth):
            side[0] *= own | smooth
        if not problem.rank:
            return
        d, vectors = singular_form(factors, problem.mains, counted)
        likeness = [
            _unit(old, own)[0] * own @ new.T for old, new, own in zip(factors, vectors, counted)
        ]
        order = _matched(np.abs(likeness[0] * likeness[1]))
        signs = np.where(likeness[0][np.arange(len(d)), order] < 0, -1, 1)
        for side, vector in zip(self.sides, vectors):
            side[1:] = (signs * np.sqrt(d[order]))[:, None] * vector[order]

    def _half_step(self, axis: int) -> None:
        problem, own, other = self.problem, self.sides[axis], self.sides[1 - axis]
        first, n = 1 - problem.mains[axis], problem.shape[axis]
        other[1:], sizes = _unit(other[1:], self.counted[1 - axis])
        own[1:] *= sizes
        sums = problem.side_sums(point := self._at_levels(self.sides), axis)
        self.deviance = sums.deviance
        if not sums.pulls:
            return
        gram, pulls = np.zeros((len(own), len(own), n)), np.zeros((len(own), n))
        i, j = np.add(lower_triangle(len(own) - first), first)
        gram[i, j] = gram[j, i] = sums.weights[0]
        pulls[first:] = sums.pulls[0]
        if free := not (first or self.smooth[axis]):
            # An effect without a penalty is solved out of each level, and follows the vectors.
            totals = np.where(gram[0, 0] > 0, gram[0, 0], np.inf)
            alone, follows = pulls[0] / totals, gram[0] / totals
            pulls, gram = pulls - follows * pulls[0], gram - follows[:, None] * gram[0]
            self.spent[axis, 0] = problem.levels[axis]
        step = np.zeros_like(own)
        for row in range(first + free, len(own)):
            weights = gram[row, row].clip(0)
            found = self._fit(axis, row, weights, pulls[row] + weights * own[row, :n])
            step[row] = found - own[row]
            pulls -= gram[row] * step[row, :n]
        if free:
            step[0, :n] = alone - np.sum(follows * step[:, :n], axis=0)
        if not problem.family.linear:
            features = problem.features(point, axis)[:, problem.present[1 - axis]]
            reach = np.abs(features).max(axis=1) @ np.abs(step[first:, self.counted[axis]])
            step *= LONGEST_STEP / max(reach.max(), LONGEST_STEP)
        own += step

    def _fit(self, axis: int, row: int, weights: Array, sums: Array) -> Array:
        """One curve, given all the others."""
        curves, last = self.curves[axis], self.fits[axis][row]
        if weights.sum() <= EPS * self.problem.mean_weight:  # the other side's vector is zero
            self.fits[axis][row], self.spent[axis, row] = None, 0
            if row:
                self.kept[row - 1] = self.ridges[axis, row - 1] = 0
            return np.zeros(self.sides[axis].shape[1])
        there = self.problem.present[axis]
        held = weights + (self.ridges[1 - axis, row - 1] * there if row else 0)
        try:
            if last and not self.choosing:
                fit = curves.at(held, sums, last.solution.lam)
            else:
                fit = curves.chosen(held, sums, self.scale, last.solution.lam if last else None)
                self._account(axis, row, fit, weights, held)
        except Undetermined:
            raise ValueError(
                f"too few levels of axis {axis} have data to determine its curves; lower the rank, "
                "or leave that axis out of smooth"
            ) from None
        self.fits[axis][row] = fit
        return fit.values

    def _account(self, axis: int, row: int, fit: Curve, weights: Array, held: Array) -> None:
        """What follows from a new `lam`. `held` is the `weights` and the other side's ridge."""
        solution, there = fit.solution, self.problem.present[axis]
        if self.curves[axis].fall_short(fit, self.scale):
            self.outgrown.add(axis)
        self.spent[axis, row] = solution.edf * weights.sum() / held.sum()
        if row:
            squares = fit.values[: len(there)] ** 2 * there + 1e-300
            # At REML's choice this equals the penalty. At any other it is still the noise that the
            # vector has taken up, which would inflate the component.
            noise = self.scale * solution.traces[0]
            self.ridges[axis, row - 1] = min(noise / squares.sum(), _REMOVED * weights.mean())
            self.kept[row - 1] = weights @ squares / (held @ squares + solution.total_roughness)


def _unit(factor: Array, counted: Array) -> tuple[Array, Array]:
    """Rows of unit length over the counted levels, and the lengths that they had."""
    sizes = np.sqrt(factor**2 @ counted)[:, None]
    return factor / np.where(sizes > 0, sizes, 1), sizes


def _matched(likeness: Array) -> Array:
    """A different column for each row, the closest pairs first."""
    order, likeness = np.zeros(len(likeness), np.intp), likeness.copy()
    for _ in order:
        row, column = np.unravel_index(likeness.argmax(), likeness.shape)
        order[row], likeness[row], likeness[:, column] = column, -1, -1
    return order
