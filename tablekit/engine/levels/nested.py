"""The exact solver for one chain of nested terms, and what every solver of levels shares."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.engine.bordered.coupling import Coupling, Cross
from tablekit.engine.equations import Equations
from tablekit.engine.levels import products
from tablekit.engine.levels.forest import Forest, ForestFactor, scaled
from tablekit.engine.levels.gram import LevelsGram
from tablekit.engine.solvers.protocol import Solution, Solver


class LevelsSolver(Solver):
    def __init__(self, equations: Equations[LevelsGram], forest: Forest, workers: int) -> None:
        self.equations, self.forest, self.workers = equations, forest, workers

    def factor(self, lam: Array) -> LevelsSolution:
        raise NotImplementedError

    def coupler(self, cross: Cross) -> Callable[[Solution], Coupling]:
        raise NotImplementedError


class LevelsSolution(Solution):
    """Every penalty is a ridge."""

    def __init__(self, solver: LevelsSolver, lam: Array) -> None:
        self.equations, self.lam, self.exact = solver.equations, lam, solver.exact
        self.ridges, self.workers = solver.forest.ridges, solver.workers
        self.penalties = self.ridges.at(lam)

    def summed(self, values: Array) -> Array:
        """Each penalty times some values, summed over its coefficients."""
        return self.ridges.summed(self.penalties * values, len(self.lam))

    def with_rhs(self, equations: Equations[LevelsGram]) -> Self:
        other = copy.copy(self)
        other.equations = equations
        for name in ("step", "roughness", "penalty_gradients"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def step(self) -> Array:
        return self.solve(self.equations.rhs[None])[0]

    @property
    def explained(self) -> float:
        return float(self.step @ self.equations.rhs)

    @property
    def nullity(self) -> int:
        return int(np.count_nonzero(self.penalties == 0))

    def _traces_from(self, variances: Array) -> Array:
        kept = (self.penalties > 0) - self.penalties * variances
        return self.ridges.summed(kept, len(self.lam))

    @cached_property
    def roughness(self) -> Array:
        return self.summed(self.step**2)

    @property
    def total_roughness(self) -> float:
        return float(self.roughness.sum())

    @cached_property
    def penalty_gradients(self) -> Array:
        owned = self.ridges.owners == np.arange(len(self.lam))[:, None]
        return np.asarray(owned * (self.penalties * self.step))

    def _solve_roughly(self, rhs: Array) -> Array:
        return self.solve(rhs)

    @property
    def information(self) -> Array:
        gradients = self.penalty_gradients
        return np.asarray(np.diag(self.roughness) - gradients @ self._solve_roughly(gradients).T)

    def variances(self, rows: Matrix | None = None) -> Array:
        """Of some sparse combinations of the coefficients; by default, of each one."""
        raise NotImplementedError


def own_variances(factor: ForestFactor, rows: Matrix) -> Array:
    """The diagonal of ``rows @ inverse @ rows.T``."""
    return np.asarray(factor.forward(rows.T).power(2).T @ factor.weights)


class NestedSolver(LevelsSolver):
    def factor(self, lam: Array) -> NestedSolution:
        return NestedSolution(self, lam)

    def coupler(self, cross: Cross) -> Callable[[Solution], Coupling]:
        term, pools = self.forest.tiers[0].term, None
        if self.forest.flat and term.random and term.n_lam == 1:
            pools = _pooled(cross, self.equations.gram.forest, self.workers)
        return lambda solution: Elimination(cross, cast(NestedSolution, solution), pools)


def _pooled(cross: Cross, totals: Array, workers: int) -> tuple[Array, Array] | None:
    """Levels of equal weight are shrunk alike, so their products with the border add up once.

    Returns a level of each weight, and those sums; or None if that would not pay.
    """
    rows, border = cross.matrix.T, cross.border
    most = (products.cost(rows) + border.mixing_cost) / (
        2 * products.SCATTERED * max(rows.shape[1], 1) ** 2
    )
    if len(np.unique(totals)) > most:
        return None
    order = np.argsort(totals)
    members = np.split(order, np.flatnonzero(np.diff(totals[order])) + 1)
    sums = (products.sandwich(rows[own], np.ones(len(own)), workers) for own in members)
    return np.array([own[0] for own in members]), np.array(list(map(border.matrix_in_modes, sums)))


class NestedSolution(LevelsSolution):
    def __init__(self, solver: NestedSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.factor = ForestFactor(solver.forest, solver.equations.gram.forest, self.penalties)

    def solve(self, rhs: Array) -> Array:
        return self.factor.solve(rhs.T).T

    @property
    def complexity(self) -> float:
        return self.factor.complexity

    @cached_property
    def traces(self) -> Array:
        return self._traces_from(self.factor.variances)

    def variances(self, rows: Matrix | None = None) -> Array:
        return self.factor.variances if rows is None else own_variances(self.factor, rows)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.factor.draw(count, rng).T


class Elimination(Coupling):
    """A chain's products with the border, which stay as sparse as they are."""

    def __init__(
        self, cross: Cross, core: NestedSolution, pools: tuple[Array, Array] | None
    ) -> None:
        super().__init__(cross, core.factor.solve)
        self.core, self.pools, weights = core, pools, core.factor.weights
        self.rows = products.compressed(core.factor.forward(cross.matrix.T))
        if pools:
            self.taken = np.tensordot(weights[pools[0]], pools[1], 1)
        else:
            own = products.sandwich(self.rows, weights, core.workers)
            self.taken = cross.border.matrix_in_modes(own)

    def lost(self, factor: Array, inverse: Array) -> Array:
        if not self.pools:
            return self.core.summed(self.spread(self.cross.border.matrix_from_modes(inverse)))
        levels, sums = self.pools
        shares = self.core.penalties[levels] * self.core.factor.weights[levels] ** 2
        return np.array([shares @ np.tensordot(sums, inverse, 2)])

    @cached_property
    def answers(self) -> Matrix:
        """The core's answer to each of the border's coefficients, as columns."""
        factor = self.core.factor
        return products.compressed(factor.back(scaled(factor.weights, self.rows)))

    def spread(self, covariance: Array) -> Array:
        """The variance that the border's coefficients pass on to each of the core's."""
        factor, workers = self.core.factor, self.core.workers
        if factor.unit is None:
            return np.asarray(factor.weights**2 * products.forms(self.rows, covariance, workers))
        return products.forms(self.answers, covariance, workers)
