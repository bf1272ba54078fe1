"""One effect or vector of a smooth bilinear fit, from sums by level. The engine fits it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from tablekit._core.checks import Array
from tablekit.engine.criterion import Criterion
from tablekit.engine.equations import Equations
from tablekit.engine.least_squares import MAX_ITER
from tablekit.engine.selection import Search
from tablekit.engine.solvers.banded import BandedSolver
from tablekit.engine.solvers.protocol import Solution
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Factor
from tablekit.terms.rows import Rows, contract, expand
from tablekit.terms.tensor_penalty import TensorPenalty

_LACK_OF_FIT = 0.01  # the level of its test
_KNOTS = 3  # for each degree of freedom, beyond which more do not change a penalised curve
_TOL = 0.03  # in standard errors; the sums themselves will change by more at the next turn


class Curve(NamedTuple):
    values: Array  # at the levels, and then the coefficients
    solution: Solution


class Curves:
    """The functions of one axis's levels, and the penalty on each of them."""

    def __init__(self, basis: AxisBasis, coordinates: Array, may_grow: bool = False) -> None:
        self.may_grow = may_grow
        self.rows, self.penalty = basis.rows(coordinates), TensorPenalty([basis])
        self.squares, self.size = self.rows.squared(basis.band), basis.size

    @classmethod
    def unordered(cls, count: int) -> Curves:
        """A value for each level, and their sum of squares for the penalty."""
        levels, root = np.arange(float(count)), Rows(np.arange(count), np.ones((count, 1)), count)
        null = np.empty((count, 0))
        return cls(AxisBasis(Factor(), count, 1, None, levels, root, null, 0, count), levels)

    def _solver(self, weights: Array, sums: Array) -> BandedSolver:
        squares = float(sums @ (sums / np.where(weights > 0, weights, np.inf)))
        gram, rhs = contract(weights, [self.squares]), contract(sums, [self.rows])
        count = int(np.count_nonzero(weights))
        equations = Equations(gram, rhs, squares, np.zeros(self.size), count, weights.sum())
        return BandedSolver(equations, self.penalty)

    def _curve(self, solution: Solution) -> Curve:
        return Curve(np.append(expand(solution.step, [self.rows]), solution.step), solution)

    def at(self, weights: Array, sums: Array, lam: Array) -> Curve:
        """The fit to levels that have these total weights and weighted sums."""
        return self._curve(self._solver(weights, sums).factor(lam))

    def chosen(self, weights: Array, sums: Array, scale: float, start: Array | None) -> Curve:
        """The same with `lam` by REML. The scale is known, from the cells within the levels."""
        solver, unknown = self._solver(weights, sums), np.array([np.nan])
        equations, nullity = solver.equations, self.penalty.nullity(unknown)
        criterion = Criterion("reml", equations.squares, equations.n_obs, nullity, 0.0, scale)
        if not self.penalty.axes:  # a basis too small to bend
            return self._curve(solver.factor(np.zeros(1)))
        log_range = self.penalty.log_range(equations.weight)

        def best(criterion: Criterion, start: Array | None) -> Solution:
            search = Search(solver, criterion, unknown, log_range, _TOL, lambda: None)
            return search.run(MAX_ITER, start, thorough=False).solution

        found = best(criterion, np.exp(np.mean(log_range, axis=0)) if start is None else start)
        if found.traces[0] < 1:
            # Near a straight line the criterion is flat, and only a scan shows a way out.
            found = best(criterion, None)
        # REML expects short waves to be weak, and so smooths a rough curve too much. Such a curve
        # keeps most of its freedom, or else lacks fit. The error of prediction then decides.
        if 2 * found.edf > equations.n_obs or _lacks_fit(found, scale):
            found = best(replace(criterion, method="gcv"), None)
        return self._curve(found)

    def fall_short(self, curve: Curve, scale: float) -> bool:
        """Whether there are more knots to be had, and they might fit a curve better."""
        found = curve.solution
        return self.may_grow and (_KNOTS * found.edf > self.size or _lacks_fit(found, scale))


def _lacks_fit(solution: Solution, scale: float) -> bool:
    spare = max(solution.equations.n_obs - solution.edf, 1)
    return bool(solution.squares > scale * chdtri(spare, _LACK_OF_FIT))
