"""One tensor product whose Gram matrix has no band, solved in the modes of its penalties."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit._kernels import kronecker
from tablekit.engine import tensor_equations
from tablekit.engine.bordered.coupling import whitened
from tablekit.engine.bordered.solver import penalised_cholesky, relative_logdet
from tablekit.engine.equations import Equations
from tablekit.engine.model import TensorModel
from tablekit.engine.solvers.protocol import Request, Solver
from tablekit.engine.solvers.tensor import TensorSolution, TensorSolver
from tablekit.engine.tensor_equations import TensorGram
from tablekit.linalg._banded import empty_band
from tablekit.linalg._dense import inverse_from_factor
from tablekit.linalg._tensor import band_to_dense
from tablekit.terms.tensor import Tensor
from tablekit.terms.tensor_penalty import TensorPenalty


class DenseTensorModel(TensorModel):
    """Its Gram matrix is size x size, in C order."""

    def __init__(self, term: Tensor, lam: Array, levels: Sequence[Array] | None = None) -> None:
        checks.require_memory(
            16.0 * term.size**2,
            f"a smooth of {term.size:,} coefficients, which AR1 makes dense,",
            "lower k, or choose by= so that each series moves along one axis in short steps",
        )
        super().__init__(term, lam, levels)

    def accumulate(
        self,
        source: Source,
        workers: int,
        at: tuple[Array, Loss] | None = None,
        known: TensorGram | None = None,
    ) -> tuple[Equations[TensorGram], float]:
        equations, deviance = super().accumulate(source, workers, at, known)
        if known is None:
            tensor_equations.null_solver(self.structure, equations.gram)  # to name what data lack
            layout = self.structure.layout
            band = layout.assemble(tensor_equations.band_of(self.structure, equations.gram))
            order = np.ix_(layout.positions, layout.positions)
            equations = replace(equations, gram=band_to_dense(band)[order])
        return equations, deviance

    def times(self, gram: TensorGram, coef: Array) -> Array:
        return _times(gram, coef)

    def unpenalised_fit(self, equations: Equations[TensorGram]) -> Array:
        free = np.flatnonzero(self.structure.spectrum(np.ones(len(self.shape))).total == 0)
        units = (np.eye(1, equations.rhs.size, mode).reshape(self.shape) for mode in free.tolist())
        null = np.array([self.structure.from_modes(unit).ravel() for unit in units])
        amounts = np.linalg.lstsq(
            null @ np.dot(equations.gram, null.T), null @ equations.rhs.ravel()
        )
        return np.reshape(amounts[0] @ null, self.shape)

    def choose_solver(self, equations: Equations[TensorGram], request: Request) -> str:
        return DenseSolver.name

    def free_solver(
        self, name: str, equations: Equations[TensorGram], workers: int, seed: int
    ) -> Solver:
        return DenseSolver(equations, self.structure, workers, seed)


def _times(gram: TensorGram, coef: Array) -> Array:
    return np.reshape(np.dot(gram, coef.ravel()), coef.shape)


def _on_both_sides(penalty: TensorPenalty, matrix: Array, transposed: bool) -> Array:
    """V M V', or V' M V, for the modes V."""
    vectors = [modes.vectors for modes in penalty.modes]
    tensor = np.ascontiguousarray(matrix).reshape(penalty.shape * 2)
    return kronecker.apply(vectors * 2, tensor, transposed).reshape(matrix.shape)


class DenseSolver(TensorSolver):
    name = "dense"

    @cached_property
    def in_modes(self) -> Array:
        return _on_both_sides(self.penalty, self.gram, transposed=True)

    def factor(self, lam: Array) -> DenseSolution:
        return DenseSolution(self, lam)


class DenseSolution(TensorSolution):
    def __init__(self, solver: DenseSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.solver, penalties = solver, self.spectrum.total.ravel()
        self.factor = penalised_cholesky(solver.in_modes, penalties, lam)

    def times(self, coef: Array) -> Array:
        return _times(self.equations.gram, coef)

    @cached_property
    def complexity(self) -> float:
        return relative_logdet(self.factor, self.spectrum.total.ravel())

    @cached_property
    def _inverse(self) -> Array:
        return inverse_from_factor(self.factor, self.solver.workers)

    @cached_property
    def traces(self) -> Array:
        kept = np.einsum("ij,ij->i", self._inverse, self.solver.in_modes)
        return np.maximum(self.spectrum.shares @ kept, 0)

    def _spread(self, white: Array) -> Array:
        amounts = np.ascontiguousarray(whitened(self.factor, white, back=True).T)
        return np.array(
            [self.penalty.from_modes(one.reshape(self.penalty.shape)) for one in amounts]
        )

    def solve(self, rhs: Array) -> Array:
        sums = np.array([self.penalty.sums_to_modes(one).ravel() for one in rhs])
        return self._spread(whitened(self.factor, sums.T))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._spread(rng.standard_normal((count, len(self.factor))).T)

    def covariance(self) -> Array:
        layout = self.penalty.layout
        inverse = _on_both_sides(self.penalty, self._inverse, transposed=False)
        inverse = layout.to_band_order(layout.to_band_order(inverse).T)
        band = empty_band(layout.size, layout.bandwidth)
        for offset in layout.offsets.tolist():
            band[: layout.size - offset, offset] = inverse.diagonal(offset)
        return layout.fold(band)
