"""The solver for complete tables, which each axis's modes make diagonal."""

import math
from functools import cached_property

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._kernels import kronecker
from tablekit.engine.solvers.tensor import TensorSolution, TensorSolver


class DiagonalSolver(TensorSolver):
    name = "diagonal"

    @cached_property
    def rhs(self) -> Array:
        return self.penalty.sums_to_modes(self.equations.rhs)

    def factor(self, lam: Array) -> DiagonalSolution:
        return DiagonalSolution(self, lam)


class DiagonalSolution(TensorSolution):
    def __init__(self, solver: DiagonalSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.weight, self.spectrum = float(solver.equations.gram), solver.penalty.spectrum(lam)
        self.diagonal = self.weight + self.spectrum.total
        self.amounts = solver.rhs / self.diagonal
        self.explained = float(np.vdot(self.amounts, solver.rhs))

    @cached_property
    def complexity(self) -> float:
        return self.spectrum.relative_logdet(self.weight)

    @cached_property
    def traces(self) -> Array:
        return self.spectrum.shares @ (self.weight / self.diagonal).ravel()

    @cached_property
    def _energies(self) -> Array:
        return (self.amounts**2 * self.spectrum.total).ravel()

    @cached_property
    def roughness(self) -> Array:
        return self.spectrum.shares @ self._energies

    @property
    def information(self) -> Array:
        shares = self.spectrum.shares
        return shares * (self._energies * (self.weight / self.diagonal).ravel()) @ shares.T

    def solve(self, rhs: Array) -> Array:
        vectors, values = (
            [getattr(m, part) for m in self.penalty.modes] for part in ("vectors", "values")
        )
        return np.array(
            [kronecker.solve(vectors, values, self.lam, self.weight, one) for one in rhs]
        )

    def covariance(self) -> Array:
        checks.require_memory(
            3.0 * math.prod(self.penalty.layout.shape), "standard errors", "use sample"
        )
        maps = [basis.folded_modes() for basis in self.penalty.bases]
        return kronecker.apply(maps, 1 / self.diagonal)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((count, *self.diagonal.shape)) / np.sqrt(self.diagonal)
        return np.array([self.penalty.from_modes(one) for one in noise])
