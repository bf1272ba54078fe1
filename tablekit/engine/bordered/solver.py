"""The solver for several terms: the core by its own solver, the border by a Schur complement."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from tablekit._core.checks import Array
from tablekit._core.threads import cached
from tablekit.engine.bordered.border import Border
from tablekit.engine.bordered.equations import BorderedGram
from tablekit.engine.equations import Equations, Undetermined
from tablekit.engine.solvers.protocol import Evidence, Solution, Solver
from tablekit.engine.solvers.tensor import TensorSolution, TensorSolver


def _cholesky(matrix: Array, diagonal: Array, lam: Array) -> Array:
    """The lower factor of a symmetric matrix plus a diagonal."""
    work = matrix.copy().T
    work.T.flat[:: len(work) + 1] += diagonal
    factor, failed = lapack.dpotrf(work, lower=1, overwrite_a=1)
    if failed:
        raise Undetermined.at(lam, len(work))
    return np.asarray(factor)


def _whitened(factor: Array, columns: Array, back: bool = False) -> Array:
    """The inverse of the factor, or of its transpose, times some columns."""
    if not columns.size:
        return columns
    return np.asarray(lapack.dtrtrs(factor, columns, lower=1, trans=int(back))[0])


def _logdet(factor: Array, penalties: Array) -> float:
    """Less the log pseudo-determinant of the penalty."""
    return float(2 * np.log(factor.diagonal()).sum() - np.log(penalties[penalties > 0]).sum())


class BorderedSolver(Solver):
    def __init__(
        self, equations: Equations[BorderedGram], border: Border, core: TensorSolver | None
    ) -> None:
        self.equations, self.border, self.core = equations, border, core
        self.exact = core.exact if core else True
        self.gram = border.to_modes(border.to_modes(equations.gram.border).T)
        self.cross = border.to_modes(equations.gram.cross)

    @property
    def scan_workers(self) -> int:
        return self.core.scan_workers if self.core else 1

    def factor(self, lam: Array) -> "BorderedSolution":
        return BorderedSolution(self, lam)


class _Profile(NamedTuple):
    explained: float
    complexity: float


class BorderedSolution(Solution):
    """With H the core's answer to each mode of the border, and L the Schur complement's factor."""

    def __init__(self, solver: BorderedSolver, lam: Array) -> None:
        self.equations, self.border, self.exact = solver.equations, solver.border, solver.exact
        self.cross, self.count = solver.cross, len(solver.border.wanted)
        self.n_border = len(solver.equations.gram.border)
        self.core = solver.core and solver.core.factor(lam[self.count :])
        self.answers, self.complement, self.lam = self._in_core(self.cross), solver.gram, lam
        if self.core:
            self.complement = solver.gram - self.cross @ self.answers.T
            self.lam, self.noise = np.append(lam[: self.count], self.core.lam), self.core.noise
        self.penalties = lam[: self.count] @ self.border.roughness
        self.factor = _cholesky(self.complement, self.penalties, lam)

    @property
    def solved(self) -> bool:
        return not self.core or self.core.solved

    def _in_core(self, rhs: Array) -> Array:
        if not self.core or not len(rhs):
            return rhs
        return self.core.solve(rhs.reshape(-1, *self.core.penalty.shape)).reshape(rhs.shape)

    def _reduced(self, rhs: Array) -> Array:
        """Columns of right-hand sides, with the core solved out and the factor applied."""
        own = self.border.to_modes(rhs[: self.n_border]) - self.answers @ rhs[self.n_border :]
        return _whitened(self.factor, own)

    def _spread(self, whitened: Array) -> Array:
        """The coefficients of such columns, with the core's answer to them."""
        amounts = _whitened(self.factor, whitened, back=True)
        return np.concatenate([self.border.from_modes(amounts), -self.answers.T @ amounts])

    def solve(self, rhs: Array) -> Array:
        coef = np.ascontiguousarray(self._spread(self._reduced(rhs.T)).T)
        coef[:, self.n_border :] += self._in_core(np.ascontiguousarray(rhs[:, self.n_border :]))
        return coef

    @cached
    def _reduced_rhs(self) -> Array:
        return self._reduced(self.equations.rhs)

    @cached
    def _amounts(self) -> Array:
        return _whitened(self.factor, self._reduced_rhs, back=True)

    @cached
    def _core_given_border(self) -> TensorSolution | None:
        if not self.core:
            return None
        own = self.core.equations
        rhs = own.rhs - (self._amounts @ self.cross).reshape(own.rhs.shape)
        return self.core.with_rhs(replace(own, rhs=rhs))

    @cached
    def _step(self) -> Array:
        core = self._core_given_border
        return np.append(self.border.from_modes(self._amounts), core.step if core else [])

    @property
    def step(self) -> Array:
        return self._step

    @property
    def explained(self) -> float:
        own = float(self._reduced_rhs @ self._reduced_rhs)
        return own + (self.core.explained if self.core else 0.0)

    @cached
    def _complexity(self) -> float:
        return _logdet(self.factor, self.penalties) + (self.core.complexity if self.core else 0.0)

    @property
    def complexity(self) -> float:
        return self._complexity

    @cached
    def _shares(self) -> Array:
        """Each penalty's share of each mode."""
        total = np.where(self.penalties > 0, self.penalties, 1)
        return np.asarray(self.lam[: self.count, None] * self.border.roughness / total)

    @cached
    def _inverse(self) -> Array:
        if not len(self.factor):
            return self.factor
        lower = lapack.dpotri(self.factor, lower=1)[0]
        inverse = lower + lower.T
        inverse.flat[:: len(lower) + 1] /= 2
        return np.asarray(inverse)

    @cached
    def _traces(self) -> Array:
        # In this form a mode that is all but removed keeps the digits of what is left of it.
        traces = self._shares @ np.einsum("ij,ij->i", self._inverse, self.complement)
        if self.core:
            penalty, answers = self.core.penalty, _whitened(self.factor, self.answers)
            lost = penalty.by_axis(self.core.lam, answers.T.reshape(*penalty.shape, -1))
            traces = np.append(traces, self.core.traces - lost)
        return np.asarray(traces.clip(0))

    @property
    def traces(self) -> Array:
        return self._traces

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

    @property
    def information(self) -> Array:
        gradients, core = self._shares * (self.penalties * self._amounts), self._core_given_border
        within = np.zeros((len(self.lam),) * 2)
        within[: self.count, : self.count] = gradients * self._amounts @ self._shares.T
        if core:
            within[self.count :, self.count :] = core.information
            own = core.penalty_gradients.reshape(len(core.lam), -1)
            gradients = np.vstack([gradients, -own @ self.answers.T])
        whitened = _whitened(self.factor, gradients.T)
        return np.asarray(within - whitened.T @ whitened)

    def along(self, axis: int) -> Callable[[Array], Evidence] | None:
        """One `lam` of the border moves its own modes alone, so the rest is solved out once."""
        if axis >= self.count:
            return None
        own = np.flatnonzero(self.border.roughness[axis])
        rows, roughness = self._inverse[own], self.border.roughness[:, own]
        try:
            block = _cholesky(rows[:, own], np.zeros(len(own)), self.lam)
        except Undetermined:
            return None
        given = np.column_stack([rows @ self.complement[:, own], self._amounts[own]])
        solved = lapack.dpotrs(block, given, lower=1)[0]
        gram, rhs = (solved[:, :-1] + solved[:, :-1].T) / 2, solved[:, -1]

        def profile(lam: Array) -> Array:
            penalties = lam[: self.count] @ roughness
            factor = _cholesky(gram, penalties, lam)
            whitened = _whitened(factor, rhs)
            return np.array([whitened @ whitened, _logdet(factor, penalties)])

        try:
            rest = [self.explained, self.complexity] - profile(self.lam)
        except Undetermined:
            return None
        return lambda lam: _Profile(*(rest + profile(lam)).tolist())

    @cached
    def root(self) -> Array:
        """Rows R such that the inverse is R'R, plus the core's own inverse."""
        return np.ascontiguousarray(self._spread(np.eye(len(self.factor))).T)

    @cached
    def core_covariance(self) -> Array:
        return self.core.covariance() if self.core else np.empty(0)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal((count, len(self.factor))) @ self.root
        if self.core:
            draws[:, self.n_border :] += self.core.draw(count, rng).reshape(count, -1)
        return np.asarray(draws)

    def with_rhs(self, equations: Equations[BorderedGram]) -> Self:
        other = copy.copy(self)
        other.equations = equations
        for name in ("_reduced_rhs", "_amounts", "_core_given_border", "_step"):
            vars(other).pop(name, None)
        if self.core:
            own = self.core.equations
            rhs = equations.rhs[self.n_border :].reshape(own.rhs.shape)
            other.core = self.core.with_rhs(replace(own, rhs=rhs, squares=equations.squares))
        return other
