"""The solver for crossed terms that are each too large to be dense.

The first chain is eliminated. Conjugate gradients run on what it leaves of the others, S, with
their own trees as the preconditioner P; random probes measure how far S is from P.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from operator import iadd
from typing import cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import ordered_map
from tablekit._core.typing import Matrix
from tablekit._kernels import levels
from tablekit.engine.bordered.coupling import Answers, Coupling, Cross, by_columns
from tablekit.engine.equations import Equations
from tablekit.engine.levels import products
from tablekit.engine.levels.forest import Forest, ForestFactor, scaled
from tablekit.engine.levels.gram import LevelsGram
from tablekit.engine.levels.nested import LevelsSolution, LevelsSolver, own_variances
from tablekit.engine.solvers.protocol import Solution
from tablekit.linalg._krylov import LANES, conjugate_gradients, inverse_root

_MAX_STEPS = 3000
_PROBED = 2**14  # levels times probes, which puts the error of a variance near 0.1%
_DRAWN = 2**23  # coefficients times draws, for standard errors


class CrossedSolver(LevelsSolver):
    exact = False
    tol = 1e-13  # of a solve's squared error, as a share of its energy

    def __init__(
        self,
        equations: Equations[LevelsGram],
        forest: Forest,
        workers: int,
        seed: int,
        unlinked: Matrix | None,
    ) -> None:
        """`unlinked` has a row for each set of crossed fixed effects that can shift together."""
        super().__init__(equations, forest, workers)
        self.seed, (data, self.links, self.among) = seed, equations.gram
        self.data = np.split(data, [forest.starts[forest.n_first]])
        self.pins = None
        if unlinked is not None:
            # Holding such a set's weighted mean at zero changes no fitted value.
            totals = forest.diagonal(data)[forest.n_first :]
            self.pins = scaled((unlinked @ totals) ** -0.5, unlinked.multiply(totals).tocsr())

    def factor(self, lam: Array) -> CrossedSolution:
        return CrossedSolution(self, lam)

    def coupler(self, cross: Cross) -> Callable[[Solution], Coupling]:
        return lambda solution: _CrossedAnswers(cross, cast(CrossedSolution, solution))


class CrossedSolution(LevelsSolution):
    noise = 0.01

    def __init__(self, solver: CrossedSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.solver, self.count = solver, solver.forest.n_first
        parts = zip(solver.forest.parts, solver.data, np.split(self.penalties, [self.count]))
        self.first, self.crossed = (ForestFactor(*part) for part in parts)
        self.links = products.compressed(self.first.forward(solver.links))
        self.stalls: list[int] = []  # which copies for other right-hand sides share
        starts = self.links.indptr
        count = np.clip(starts[-1] // max(2**16, 16 * self.links.shape[1]), 1, 8)
        self.cuts = np.searchsorted(starts, np.linspace(0, starts[-1], count + 1))

    @property
    def solved(self) -> bool:
        return not self.stalls

    @property
    def nullity(self) -> int:
        return super().nullity - (0 if self.solver.pins is None else self.solver.pins.shape[0])

    def _complement(self, x: Array) -> Array:
        """S times four columns."""
        solver, links, cuts = self.solver, self.links, self.cuts

        def share(i: int) -> Array:
            starts, weights = links.indptr[cuts[i] :], self.first.weights[cuts[i] : cuts[i + 1]]
            return levels.exchange(starts, links.indices, links.data, weights, x)

        out = self.crossed.times(x)
        out -= reduce(iadd, ordered_map(share, range(len(cuts) - 1), self.workers))
        if solver.among is not None:
            out += solver.among @ x + solver.among.T @ x
        if solver.pins is not None:
            out += solver.pins.T @ (solver.pins @ x)
        return out

    def _solve_crossed(self, rhs: Array, tol: float) -> Array:
        """For up to four columns."""
        residual = np.zeros((len(rhs), LANES))
        residual[:, : rhs.shape[1]] = rhs
        x, goal = np.zeros_like(residual), None
        steps = conjugate_gradients(self._complement, self.crossed.solve, x, residual)
        for n_steps, size in enumerate(steps):
            goal = tol * size if goal is None else goal
            if (size <= goal).all():
                break
            if n_steps == _MAX_STEPS:
                self.stalls.append(n_steps)
                break
        return x[:, : rhs.shape[1]]

    def _response(self, crossed: Array) -> Array:
        """How the first chain moves with the crossed coefficients."""
        return -np.asarray(self.first.back(scaled(self.first.weights, self.links @ crossed)))

    def solve(self, rhs: Array, tol: float | None = None) -> Array:
        out, count = np.empty_like(rhs), self.count
        for start in range(0, len(rhs), LANES):
            own = rhs[start : start + LANES].T
            alone = scaled(self.first.weights, self.first.forward(own[:count]))
            x = self._solve_crossed(own[count:] - self.links.T @ alone, tol or self.solver.tol)
            out[start : start + LANES, :count] = (self.first.back(alone) + self._response(x)).T
            out[start : start + LANES, count:] = x.T
        return out

    def _solve_roughly(self, rhs: Array) -> Array:
        return self.solve(rhs, 1e-5)

    @property
    def complexity(self) -> float:
        """As if the chains did not meet; enough for a scan."""
        return self.first.complexity + self.crossed.complexity

    def _signs(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        for _ in range(0, count, LANES):
            yield 2.0 * rng.integers(2, size=(self.links.shape[1], LANES), dtype=np.int8) - 1

    def _rooted(self, white: Array) -> Array:
        """A square root of P's inverse, times some columns."""
        return np.asarray(self.crossed.back(scaled(np.sqrt(self.crossed.weights), white)))

    @cached_property
    def traces(self) -> Array:
        owners, rng = self.ridges.owners[self.count :], np.random.default_rng(self.solver.seed)
        variances = np.append(self.first.variances, self.crossed.variances)
        # Each penalty has probes of its own: another's would drown a variance near zero.
        for owner, size in zip(*np.unique_counts(owners)):
            count, own = LANES * int(np.clip(_PROBED // (LANES * size), 1, 16)), owners == owner
            for signs in self._signs(count, rng):
                # These add up to the inverse of P as y y', and to that of S as (y + change) y'.
                y = self._rooted(scaled(own, signs))
                change = self._solve_crossed(self.crossed.times(y) - self._complement(y), 1e-6)
                passed = np.einsum("ij,ij->i", self._response(y + change), self._response(y))
                variances += np.append(passed, np.einsum("ij,ij->i", change, y)) / count
        return self._traces_from(variances)

    def _crossed_draws(self, white: Array) -> Array:
        """Those of the crossed coefficients, with the first chain's response."""
        roots, forward = np.sqrt(self.crossed.weights), self.crossed.forward
        whitened, solved = inverse_root(
            lambda x: scaled(roots, forward(self._complement(self._rooted(x)))), white, 1e-3, 500
        )
        self.stalls += [500] * (not solved)
        x = self._rooted(whitened)
        return np.vstack([self._response(x), x])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        shape = self.links.shape[1], LANES
        batches = [self._crossed_draws(rng.standard_normal(shape)) for _ in range(0, count, LANES)]
        draws = np.hstack(batches)[:, :count]
        draws[: self.count] += self.first.draw(count, rng)
        return draws.T

    @cached_property
    def _spread(self) -> Array:
        """Columns whose outer products add up to the covariance, given the first chain's own.

        Signs, unlike normal draws, leave no noise in the part of a variance that P explains.
        """
        count = LANES * int(np.clip(_DRAWN // (LANES * len(self.penalties)), 16, 64))
        signs = self._signs(count, np.random.default_rng(self.solver.seed))
        return np.hstack([self._crossed_draws(own) / count**0.5 for own in signs])

    def variances(self, rows: Matrix | None = None) -> Array:
        spread = self._spread if rows is None else rows @ self._spread
        variances = np.einsum("ij,ij->i", spread, spread)
        if rows is None:
            variances[: self.count] += self.first.variances
            return np.asarray(variances)
        return np.asarray(variances + own_variances(self.first, rows[:, : self.count]))


class _CrossedAnswers(Answers):
    """Solves are dear, so the core's own step shares a pass with the answers, and then follows."""

    def __init__(self, cross: Cross, core: CrossedSolution) -> None:
        solved = core.solve(np.vstack([core.equations.rhs, cross.in_modes]))
        vars(core)["step"] = solved[0]
        super().__init__(cross, by_columns(core), partial(_roughness, core), solved[1:])

    def given(self, core: Solution, amounts: Array) -> Solution:
        other = super().given(core, amounts)
        vars(other)["step"] = core.step - self.answer(amounts)
        return other


def _roughness(core: CrossedSolution, columns: Array) -> Array:
    return core.summed(np.sum(columns**2, axis=1))
