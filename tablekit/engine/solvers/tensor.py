"""What the solvers of one tensor product share."""

import copy
import math
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine import tensor_equations
from tablekit.engine.equations import Equations
from tablekit.engine.solvers.protocol import Solution, Solver
from tablekit.engine.tensor_equations import TensorGram
from tablekit.terms.tensor_penalty import Spectrum, TensorPenalty


class TensorSolver(Solver):
    name: ClassVar[str]

    def __init__(
        self,
        equations: Equations[TensorGram],
        penalty: TensorPenalty,
        workers: int = 1,
        seed: int = 0,
    ) -> None:
        self.equations, self.penalty, self.workers = equations, penalty, workers
        self.seed = seed

    @cached_property
    def gram(self) -> Array:
        return tensor_equations.band_of(self.penalty, self.equations.gram)

    def factor(self, lam: Array) -> TensorSolution:
        raise NotImplementedError


class TensorSolution(Solution):
    def __init__(self, solver: TensorSolver, lam: Array) -> None:
        self.equations, self.penalty = solver.equations, solver.penalty
        self.lam, self.exact = lam, solver.exact
        listed = lam.tolist()
        self.active = [axis for axis in self.penalty.axes if listed[axis] > 0]

    def times(self, coef: Array) -> Array:
        """X'WX times some coefficients."""
        return tensor_equations.times(self.penalty, self.equations.gram, coef)

    def with_rhs(self, equations: Equations[TensorGram]) -> Self:
        other = copy.copy(self)
        other.equations = equations
        for name in (
            "step",
            "_fit",
            "explained",
            "total_gradient",
            "amounts",
            "_energies",
            "roughness",
            "penalty_gradients",
        ):
            vars(other).pop(name, None)
        return other

    @cached_property
    def step(self) -> Array:
        return self.solve(self.equations.rhs[None])[0]

    @cached_property
    def explained(self) -> float:
        return float(np.vdot(self.step, self.equations.rhs))

    @cached_property
    def nullity(self) -> int:
        return self.penalty.nullity(self.lam)

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.penalty.spectrum(self.lam)

    def penalty_logdet(self) -> float:
        if len(self.penalty.axes) > 1:
            return self.spectrum.logdet
        rank = self.penalty.layout.size - self.nullity
        return rank * math.log(self.lam[self.active[0]]) if self.active else 0.0

    @cached_property
    def ranks(self) -> Array:
        """Each axis's share of the penalty's rank."""
        if len(self.active) > 1:
            return self.spectrum.shares.sum(axis=1)
        ranks = np.zeros(len(self.lam))
        ranks[self.active] = self.penalty.layout.size - self.nullity
        return ranks

    @cached_property
    def total_gradient(self) -> Array:
        """The sum of the ``u_d``, from the equations, as that holds its digits at any `lam`."""
        return self.equations.rhs - self.times(self.step)

    @property
    def total_roughness(self) -> float:
        return max(float(np.vdot(self.step, self.total_gradient)), 0.0)

    @cached_property
    def amounts(self) -> Array:
        """The step, in the modes."""
        return self.penalty.to_modes(self.step)

    @cached_property
    def _energies(self) -> Array:
        """Each axis's penalty on each mode of the solution."""
        return self.spectrum.shares * (self.amounts**2 * self.spectrum.total).ravel()

    @cached_property
    def roughness(self) -> Array:
        if len(self.active) > 1:
            return self._energies.sum(axis=1)
        roughness = np.zeros(len(self.lam))
        roughness[self.active] = self.total_roughness
        return roughness

    @cached_property
    def penalty_gradients(self) -> Array:
        """The ``u_d``, stacked."""
        shape = self.penalty.shape
        if len(self.active) > 1:
            in_modes = self.spectrum.shares * (self.amounts * self.spectrum.total).ravel()
            return np.array([self.penalty.sums_from_modes(one.reshape(shape)) for one in in_modes])
        gradients = np.zeros((len(self.lam), *shape))
        gradients[self.active] = self.total_gradient
        return gradients

    @property
    def information(self) -> Array:
        gradients, count = self.penalty_gradients, len(self.lam)
        several = len(self.active) > 1
        prior = self._energies @ self.spectrum.shares.T if several else np.diag(self.roughness)
        return prior - gradients.reshape(count, -1) @ self.solve(gradients).reshape(count, -1).T
