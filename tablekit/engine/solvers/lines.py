"""The direct solver for a table whose lines along one axis all have the same weights.

That holds under AR(1) along the axis, and if whole levels of it are missing. In the modes of the
other axes the equations fall apart, into one narrow band for each mode.
"""

from dataclasses import replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels import kronecker
from tablekit.engine.equations import Equations
from tablekit.engine.solvers.banded import BandedSolver
from tablekit.engine.solvers.tensor import TensorSolution, TensorSolver
from tablekit.engine.tensor_equations import TensorGram
from tablekit.terms.tensor_penalty import LARGEST_MODES, TensorPenalty

_ROUNDING = 1e-11  # of sums over many cells
_OVERHEAD = 1e6  # of changing to the modes, in operations of a factorisation


class Lines(NamedTuple):
    """A Gram matrix that is a `band` along one axis, times the masses of the others."""

    axis: int
    band: Array

    @classmethod
    def of(cls, gram: TensorGram, penalty: TensorPenalty) -> Lines | None:
        """None if it has no such form, or that form would save nothing."""
        bases, layout = penalty.bases, penalty.layout
        if isinstance(gram, float) or len(penalty.axes) < 2 or max(layout.sizes) > LARGEST_MODES:
            return None
        for axis in np.argsort(layout.sizes)[::-1].tolist():
            if 4 * layout.size * bases[axis].band ** 2 + _OVERHEAD > layout.flops:
                continue
            others = [basis for own, basis in enumerate(bases) if own != axis]
            diagonal = np.moveaxis(layout.diagonal(gram), axis, -1)[..., None]
            if _factor(diagonal, [basis.mass[:, 0] for basis in others]) is not None:
                whole = np.moveaxis(gram, axis, -1)
                whole = whole.reshape(*whole.shape[:-1], -1, bases[axis].band)
                if (band := _factor(whole, [basis.mass.ravel() for basis in others])) is not None:
                    return cls(axis, band)
        return None


def _factor(tensor: Array, masses: list[Array]) -> Array | None:
    """The band in the last two axes, if the tensor is its outer product with the masses."""
    product = reduce(np.multiply.outer, masses)
    peak = np.unravel_index(product.argmax(), product.shape)
    errors = np.multiply.outer(product / product[peak], tensor[peak])
    errors -= tensor
    allowed = _ROUNDING * np.abs(tensor[peak]).max(axis=1, keepdims=True)
    return tensor[peak] / product[peak] if (np.abs(errors, out=errors) <= allowed).all() else None


class _InModes(BandedSolver):
    has_stand_in = False
    axis: int

    def stiffness(self, lam: Array) -> Array:
        """A penalty that is diagonal costs no digits."""
        return lam * self._balance[0] * (np.arange(len(lam)) == self.axis)


class LinesSolver(TensorSolver):
    name = "banded"

    def __init__(
        self, equations: Equations[TensorGram], penalty: TensorPenalty, lines: Lines, workers: int
    ) -> None:
        super().__init__(equations, penalty, workers)
        self.axis, bases = lines.axis, list(enumerate(penalty.bases))
        self.vectors = [None if a == self.axis else penalty.modes[a].vectors for a, _ in bases]
        # What the change of basis takes from the log determinant.
        self.logdet = sum(
            b.mass_logdet * penalty.layout.size / b.size for a, b in bases if a != self.axis
        )
        modal = TensorPenalty([b if a == self.axis else b.in_modes for a, b in bases])
        band = lines.band.reshape([-1 if a == self.axis else 1 for a, _ in bases])
        gram = np.broadcast_to(band, modal.layout.shape).copy()
        self.inner = _InModes(self.in_modes(equations, gram), modal, workers)
        self.inner.axis = self.axis

    @property
    def scan_workers(self) -> int:
        return self.inner.scan_workers

    def in_modes(self, equations: Equations[TensorGram], gram: Array) -> Equations[TensorGram]:
        return replace(equations, gram=gram, rhs=kronecker.apply(self.vectors, equations.rhs, True))

    def factor(self, lam: Array) -> LinesSolution:
        return LinesSolution(self, lam)


class LinesSolution(TensorSolution):
    def __init__(self, solver: LinesSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.solver, self.inner = solver, solver.inner.factor(lam)
        self.noise = self.inner.noise

    def with_rhs(self, equations: Equations[TensorGram]) -> Self:
        other = super().with_rhs(equations)
        other.inner = self.inner.with_rhs(self.solver.in_modes(equations, self.solver.inner.gram))
        return other

    def _from_modes(self, stack: Array) -> Array:
        return kronecker.apply([None, *self.solver.vectors], np.ascontiguousarray(stack))

    @cached_property
    def step(self) -> Array:
        return self._from_modes(self.inner.step[None])[0]

    def solve(self, rhs: Array) -> Array:
        sums = kronecker.apply([None, *self.solver.vectors], np.ascontiguousarray(rhs), True)
        return self._from_modes(self.inner.solve(sums))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._from_modes(self.inner.draw(count, rng))

    def covariance(self) -> Array:
        bases = enumerate(self.penalty.bases)
        maps = [None if axis == self.solver.axis else own.folded_modes() for axis, own in bases]
        return kronecker.apply(maps, self.inner.covariance())

    @cached_property
    def complexity(self) -> float:
        return self.inner.complexity + self.solver.logdet

    @cached_property
    def explained(self) -> float:
        return self.inner.explained

    @property
    def traces(self) -> Array:
        return self.inner.traces

    @cached_property
    def roughness(self) -> Array:
        return self.inner.roughness

    @property
    def total_roughness(self) -> float:
        return self.inner.total_roughness

    @property
    def information(self) -> Array:
        return self.inner.information
