"""What selection and fits know of a solver."""

import copy
from typing import Any, ClassVar, Protocol

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import cached
from tablekit.engine.tensor_equations import Equations
from tablekit.terms.tensor_penalty import Penalty, Spectrum


class Factored(Protocol):
    """The system ``A = B'WB + sum of lam P`` at one `lam`."""

    lam: Array
    noise: float  # in its traces, and so the least tolerance that it can meet

    @property
    def explained(self) -> float:
        """The fall in the penalised sum of squares."""

    @property
    def complexity(self) -> float:
        """log det A, less the log pseudo-determinant of the penalty, up to a constant."""

    @property
    def traces(self) -> Array:
        """The degrees of freedom that each axis's penalty accounts for."""

    @property
    def roughness(self) -> Array:
        """Each axis's penalty at the solution."""

    @property
    def information(self) -> Array:
        """``u_d' (pinv(P) - inv(A)) u_e``, with ``u_d = lam_d P_d c``."""


class Solver:
    name: ClassVar[str]
    exact: ClassVar[bool] = True  # whether traces and determinants are

    def __init__(
        self, equations: Equations, penalty: Penalty, workers: int = 1, seed: int = 0
    ) -> None:
        self.equations, self.penalty, self.workers = equations, penalty, workers
        self.seed = seed

    @property
    def scan_workers(self) -> int:
        """How many factorisations are worth running at once."""
        return 1

    def resume(self, earlier: Any) -> None:
        """Take what helps from the solution of similar equations, if there is one."""

    def factor(self, lam: Array) -> "Solution":
        raise NotImplementedError


class Solution:
    """A `Factored` for a solver that works on the coefficients themselves."""

    noise = 1e-9
    solved = True  # whether every solve met its tolerance

    def __init__(self, solver: Solver, lam: Array) -> None:
        self.equations, self.penalty = solver.equations, solver.penalty
        self.lam, self.exact = lam, solver.exact
        listed = lam.tolist()
        self.active = [axis for axis in self.penalty.axes if listed[axis] > 0]

    def solve(self, rhs: Array) -> Array:
        """For a stack of right-hand sides, each shaped like the coefficients."""
        raise NotImplementedError

    def covariance(self) -> Array:
        """The inverse, folded to a tensor band."""
        raise NotImplementedError

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """A stack of draws whose covariance is the inverse."""
        raise NotImplementedError

    @property
    def complexity(self) -> float:
        raise NotImplementedError

    @property
    def traces(self) -> Array:
        raise NotImplementedError

    def with_rhs(self, equations: Equations) -> "Solution":
        """The same factorisation, for equations that share its matrix."""
        other = copy.copy(self)
        other.equations = equations
        for name in ("step", "explained", "total_force", "_amounts", "_energies", "roughness"):
            vars(other).pop(name, None)
        return other

    @cached
    def step(self) -> Array:
        """The solution, from the equations' origin."""
        return self.solve(self.equations.rhs[None])[0]

    @cached
    def explained(self) -> float:
        return float(np.vdot(self.step, self.equations.rhs))

    @property
    def edf(self) -> float:
        return self.penalty.nullity(self.lam) + float(self.traces.sum())

    @cached
    def spectrum(self) -> Spectrum:
        return self.penalty.spectrum(self.lam)

    def penalty_logdet(self) -> float:
        if len(self.penalty.axes) > 1:
            return self.spectrum.logdet
        return sum(self.ranks()[axis] * np.log(self.lam[axis]) for axis in self.active)

    def ranks(self) -> Array:
        """Each axis's share of the penalty's rank."""
        if len(self.active) > 1:
            return self.spectrum.shares.sum(axis=1)
        ranks = np.zeros(len(self.lam))
        ranks[self.active] = self.penalty.layout.size - self.penalty.nullity(self.lam)
        return ranks

    @cached
    def total_force(self) -> Array:
        """The sum of the ``u_d``, from the equations, as that holds its digits at any `lam`."""
        return self.equations.rhs - self.equations.times(self.penalty, self.step)

    @property
    def total_roughness(self) -> float:
        return max(float(np.vdot(self.step, self.total_force)), 0.0)

    @cached
    def _amounts(self) -> Array:
        return self.penalty.to_modes(self.step)

    @cached
    def _energies(self) -> Array:
        """Each axis's penalty on each mode of the solution."""
        return self.spectrum.shares * (self._amounts**2 * self.spectrum.total).ravel()

    @cached
    def roughness(self) -> Array:
        if len(self.active) > 1:
            return self._energies.sum(axis=1)
        roughness = np.zeros(len(self.lam))
        roughness[self.active] = self.total_roughness
        return roughness

    @property
    def information(self) -> Array:
        count, shape = len(self.lam), self.penalty.shape
        if len(self.active) > 1:
            prior = self._energies @ self.spectrum.shares.T
            in_modes = self.spectrum.shares * (self._amounts * self.spectrum.total).ravel()
            forces = np.array(
                [self.penalty.forces_from_modes(one.reshape(shape)) for one in in_modes]
            )
        else:
            prior, forces = np.diag(self.roughness), np.zeros((count, *shape))
            forces[self.active] = self.total_force
        return prior - forces.reshape(count, -1) @ self.solve(forces).reshape(count, -1).T
