"""The solver for several terms: the core by its own solver, the border by a Schur complement."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from tablekit._core.checks import Array
from tablekit._kernels import triangles
from tablekit.engine.bordered.arranging import AnyCore
from tablekit.engine.bordered.border import Border
from tablekit.engine.bordered.coupling import Coupling, Cross, whitened
from tablekit.engine.bordered.equations import BorderedGram
from tablekit.engine.equations import Equations, Undetermined
from tablekit.engine.solvers.even import EvenSolver, GramSolver
from tablekit.engine.solvers.protocol import Evidence, Solution, Solver
from tablekit.engine.solvers.tensor import TensorSolution
from tablekit.linalg._dense import inverse_from_factor


def penalised_cholesky(matrix: Array, diagonal: Array, lam: Array) -> Array:
    """The lower factor of a symmetric matrix plus a diagonal."""
    work = (matrix if matrix.flags.c_contiguous else matrix.T).copy()
    work.flat[:: len(work) + 1] += diagonal
    if len(work) and triangles.cholesky(work.T):
        raise Undetermined.at(lam, len(work))
    return work.T


def relative_logdet(factor: Array, penalties: Array) -> float:
    """Less the log pseudo-determinant of the penalty."""
    return float(2 * np.log(factor.diagonal()).sum() - np.log(penalties[penalties > 0]).sum())


class _Eliminated(NamedTuple):
    """The core at some `lam`, and what it leaves of the border's Gram matrix."""

    lam: Array
    core: Solution
    coupling: Coupling
    complement: Array


class BorderedSolver(Solver):
    last: _Eliminated | None = None  # a search often moves the border's `lam` alone

    def __init__(
        self,
        equations: Equations[BorderedGram],
        border: Border,
        core: tuple[AnyCore, Solver] | None,
        workers: int,
    ) -> None:
        self.workers = workers
        self.equations, self.border, self.core = equations, border, core and core[1]
        self.exact = self.core.exact if self.core else True
        self.gram = border.matrix_in_modes(equations.gram.border)
        self.couple = core and core[0].coupler(core[1], Cross(equations.gram.cross, border))

    @property
    def scan_workers(self) -> int:
        # A large border's factorisation leaves the GIL free for most of a step.
        own = self.workers if self.exact and 250 < len(self.gram) < 4000 else 1
        return max(own, self.core.scan_workers) if self.core else own

    @property
    def has_stand_in(self) -> bool:
        """The core's, if the border has no `lam`; the border then stays as it was last fitted."""
        return bool(self.core and not len(self.border.wanted) and self.core.has_stand_in)

    def stand_in(self, near: Solution | None) -> Solver:
        assert isinstance(self.core, GramSolver)
        if not isinstance(near, BorderedSolution):
            return self.core.stand_in(None)
        core = near._core_given_border
        assert isinstance(core, TensorSolution)
        return EvenSolver(self.core, core, near.explained)

    def eliminated(self, lam: Array) -> _Eliminated | None:
        if not self.core or not self.couple:
            return None
        if (last := self.last) is None or not np.array_equal(last.lam, lam):
            coupling = self.couple(core := self.core.factor(lam))
            self.last = last = _Eliminated(lam, core, coupling, self.gram - coupling.taken)
        return last

    def factor(self, lam: Array) -> BorderedSolution:
        return BorderedSolution(self, lam)


class _Profile(NamedTuple):
    explained: float
    complexity: float


class BorderedSolution(Solution):
    """`factor` is that of the Schur complement."""

    core: Solution | None = None
    coupling: Coupling | None = None

    def __init__(self, solver: BorderedSolver, lam: Array) -> None:
        self.equations, self.border, self.exact = solver.equations, solver.border, solver.exact
        self.count, self.n_border = len(self.border.wanted), len(self.equations.gram.border)
        self.complement, self.lam, self.workers = solver.gram, lam, solver.workers
        if eliminated := solver.eliminated(lam[self.count :]):
            _, self.core, self.coupling, self.complement = eliminated
            self.lam, self.noise = np.append(lam[: self.count], self.core.lam), self.core.noise
        self.penalties = lam[: self.count] @ self.border.roughness
        self.factor = penalised_cholesky(self.complement, self.penalties, lam)

    @property
    def solved(self) -> bool:
        return not self.core or self.core.solved

    def _reduced(self, rhs: Array) -> Array:
        """Columns of right-hand sides, with the core solved out and the factor applied."""
        own = self.border.to_modes(rhs[: self.n_border])
        if self.coupling:
            own = own - self.coupling.pulled(rhs[self.n_border :])
        return whitened(self.factor, own)

    def _spread(self, white: Array) -> Array:
        """The coefficients of such columns, with the core's answer to them."""
        amounts = whitened(self.factor, white, back=True)
        coef = self.border.from_modes(amounts)
        return np.concatenate([coef, -self.coupling.answer(amounts)]) if self.coupling else coef

    def solve(self, rhs: Array) -> Array:
        coef = np.ascontiguousarray(self._spread(self._reduced(rhs.T)).T)
        if self.coupling:
            coef[:, self.n_border :] += self.coupling.solve(rhs[:, self.n_border :].T).T
        return coef

    @cached_property
    def _reduced_rhs(self) -> Array:
        return self._reduced(self.equations.rhs)

    @cached_property
    def _amounts(self) -> Array:
        return whitened(self.factor, self._reduced_rhs, back=True)

    @cached_property
    def _core_given_border(self) -> Solution | None:
        return (
            self.coupling.given(self.core, self._amounts) if self.core and self.coupling else None
        )

    @cached_property
    def step(self) -> Array:
        core = self._core_given_border
        return np.append(self.border.from_modes(self._amounts), core.step if core else [])

    @property
    def explained(self) -> float:
        own = float(self._reduced_rhs @ self._reduced_rhs)
        return own + (self.core.explained if self.core else 0.0)

    @cached_property
    def complexity(self) -> float:
        total = relative_logdet(self.factor, self.penalties) + (
            self.core.complexity if self.core else 0.0
        )
        tilt = self.equations.tilt
        return total if tilt is None else total + float(tilt @ self.step)

    @cached_property
    def _shares(self) -> Array:
        """Each penalty's share of each mode."""
        total = np.where(self.penalties > 0, self.penalties, 1)
        return np.asarray(self.lam[: self.count, None] * self.border.roughness / total)

    @cached_property
    def inverse(self) -> Array:
        return inverse_from_factor(self.factor, self.workers)

    @cached_property
    def traces(self) -> Array:
        # In this form a mode that is all but removed keeps the digits of what is left of it.
        traces = self._shares @ np.einsum("ij,ij->i", self.inverse, self.complement)
        if self.core and self.coupling:
            lost = self.coupling.lost(self.factor, self.inverse)
            traces = np.append(traces, self.core.traces - lost)
        return np.asarray(traces.clip(0))

    @property
    def nullity(self) -> int:
        return len(self.border.free) + (self.core.nullity if self.core else 0)

    @property
    def roughness(self) -> Array:
        core = self._core_given_border
        own = self._shares @ (self.penalties * self._amounts**2)
        return np.append(own, core.roughness) if core else own

    @property
    def total_roughness(self) -> float:
        core = self._core_given_border
        return float(self.penalties @ self._amounts**2) + (core.total_roughness if core else 0.0)

    @cached_property
    def _white_gradients(self) -> Array:
        """The penalties' gradients as columns, as `_reduced` would give them."""
        gradients, core = self._shares * (self.penalties * self._amounts), self._core_given_border
        if core and self.coupling:
            own = core.penalty_gradients.reshape(len(core.lam), -1)
            gradients = np.vstack([gradients, -self.coupling.pulled(own.T).T])
        return whitened(self.factor, gradients.T)

    @cached_property
    def information(self) -> Array:
        within, core = np.zeros((len(self.lam),) * 2), self._core_given_border
        energies = self._shares * (self.penalties * self._amounts**2)
        within[: self.count, : self.count] = energies @ self._shares.T
        if core:
            within[self.count :, self.count :] = core.information
        return np.asarray(within - self._white_gradients.T @ self._white_gradients)

    def surprise(self, scale: float) -> Array:
        shares, count, pulls = self._shares, self.count, self._shares * self.penalties
        doubled = 1 - 2 * self.penalties * self._amounts**2 / scale
        exact = shares * doubled @ shares.T - pulls @ self.inverse**2 @ pulls.T
        return np.asarray(exact + self.information[:count, :count] / scale)

    @property
    def drift(self) -> Array | float:
        tilt, core = self.equations.tilt, self._core_given_border
        if tilt is None:
            return 0.0
        along = self._reduced(tilt) @ self._white_gradients
        if core and self.coupling:
            own = core.penalty_gradients.reshape(len(core.lam), -1)
            along[self.count :] += own @ self.coupling.solve(tilt[self.n_border :])
        return np.asarray(-along)

    def along(self, axis: int) -> Callable[[Array], Evidence] | None:
        """One `lam` of the border moves its own modes alone, so the rest is solved out once."""
        if axis >= self.count:
            return None
        own = np.flatnonzero(self.border.roughness[axis])
        if 2 * len(own) > len(self.factor) > 100:
            return None  # that would cost more than the scan
        rows, roughness = self.inverse[own], self.border.roughness[:, own]
        try:
            block = penalised_cholesky(rows[:, own], np.zeros(len(own)), self.lam)
        except Undetermined:
            return None
        given = np.column_stack([rows @ self.complement[:, own], self._amounts[own]])
        solved = lapack.dpotrs(block, given, lower=1)[0]
        gram, rhs = (solved[:, :-1] + solved[:, :-1].T) / 2, solved[:, -1]

        def profile(lam: Array) -> Array:
            penalties = lam[: self.count] @ roughness
            factor = penalised_cholesky(gram, penalties, lam)
            white = whitened(factor, rhs)
            return np.array([white @ white, relative_logdet(factor, penalties)])

        try:
            rest = [self.explained, self.complexity] - profile(self.lam)
        except Undetermined:
            return None
        return lambda lam: _Profile(*(rest + profile(lam)).tolist())

    @cached_property
    def root(self) -> Array:
        """Rows R such that the inverse is R'R, plus the core's own inverse."""
        return np.ascontiguousarray(self._spread(np.eye(len(self.factor))).T)

    @cached_property
    def border_covariance(self) -> Array:
        """Among the border's coefficients."""
        return np.ascontiguousarray(self.border.matrix_from_modes(self.inverse))

    @cached_property
    def core_covariance(self) -> Array:
        return self.core.covariance() if self.core else np.empty(0)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        draws = np.ascontiguousarray(
            self._spread(rng.standard_normal((count, len(self.factor))).T).T
        )
        if self.core:
            draws[:, self.n_border :] += self.core.draw(count, rng).reshape(count, -1)
        return np.asarray(draws)

    def with_rhs(self, equations: Equations[BorderedGram]) -> Self:
        other = copy.copy(self)
        other.equations = equations
        for name in (
            "_reduced_rhs",
            "_amounts",
            "_core_given_border",
            "step",
            "_white_gradients",
            "information",
        ):
            vars(other).pop(name, None)
        if self.core:
            own = self.core.equations
            rhs = equations.rhs[self.n_border :].reshape(own.rhs.shape)
            other.core = self.core.with_rhs(replace(own, rhs=rhs, squares=equations.squares))
        return other
