"""A thin plate in a plane, on a tensor of cubic splines, which keeps its equations banded."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.linalg._tensor import sparse_kron
from tablekit.terms import spacing
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Cubic, Placement
from tablekit.terms.rows import Rows, expand
from tablekit.terms.tensor import Tensor
from tablekit.terms.tensor_penalty import TensorPenalty
from tablekit.terms.term import TermModes


class BendingEnergy(TensorPenalty):
    """The one penalty: the integral of ``f_xx ** 2 + 2 f_xz ** 2 + f_zz ** 2``."""

    def __init__(self, bases: Sequence[AxisBasis]) -> None:
        super().__init__(bases)
        self.axes, self.untwisted = [0], True

    @cached_property
    def _roots(self) -> list[list[Rows]]:
        """For each of the three parts, those of its two factors."""

        def root(basis: AxisBasis, order: int) -> Rows:
            assert basis.pieces is not None
            rows = basis.pieces.quadrature(4 - order, order)
            return rows._replace(values=rows.values * 2**0.25) if order == 1 else rows

        return [[root(self.bases[0], n), root(self.bases[1], 2 - n)] for n in (2, 1, 0)]

    @cached_property
    def products(self) -> list[tuple[int, list[Array]]]:
        return [(0, [own.gram(b.band) for own, b in zip(part, self.bases)]) for part in self._roots]

    def _bent(self, lam: Array, coef: Array) -> Iterator[tuple[int, Sequence[Rows], Array, Array]]:
        for roots in self._roots:
            bend = expand(coef, roots)
            yield 0, roots, bend, lam[0] * bend

    def root(self, axis: int) -> Matrix:
        from scipy import sparse

        return sparse.vstack([sparse_kron([own.sparse() for own in part]) for part in self._roots])

    def nullity(self, lam: Array) -> int:
        return self.layout.size if lam[0] == 0 else 3

    def log_range(self, weight: float) -> tuple[Array, Array]:
        light, heavy = super().log_range(weight)
        return light.min(keepdims=True), heavy.max(keepdims=True)


class SplinePlate(Tensor):
    def __init__(self, name: str, columns: Sequence[Hashable], bases: Sequence[AxisBasis]) -> None:
        super().__init__(name, columns, bases)
        self.n_lam = 1

    @cached_property
    def penalty(self) -> TensorPenalty:
        return BendingEnergy(self.bases)

    def _modes_among(self, count: int) -> tuple[Array, Array, Array]:
        """Those of the energy, within the span of so many of the plain product's smoothest."""
        _, vectors, inverse = Tensor("", self.columns, self.bases).smoothest(np.ones(2), count)
        pulls = self.penalty.sparse(0) @ vectors.T
        energies, turn = np.linalg.eigh(vectors @ pulls)
        energies[:3] = 0
        return energies.clip(0), turn.T @ vectors, turn.T @ inverse

    @cached_property
    def _modes(self) -> TermModes:
        energies, vectors, inverse = self._modes_among(self.size)
        return TermModes(energies[None], vectors.T, inverse)

    def smoothest(self, lam: Array, count: int) -> tuple[Array, Array, Array]:
        energies, vectors, inverse = self._modes_among(count)
        # Projecting by the penalty leaves the rest of it independent of these modes.
        inverse[3:] = (self.penalty.sparse(0) @ vectors[3:].T / energies[3:]).T
        return lam[0] * energies, vectors, inverse

    @property
    def box(self) -> list[Array]:
        """The ends of the data on each axis."""
        return [basis.spec.knots[[2, -3]] for basis in self.bases]


def padded_basis(k: int, axis: Placement, reach: float) -> AxisBasis:
    """With two of its knots beyond each end, out to `reach`, as a plate bends there too."""
    inner = spacing.quantiles(spacing.merged(axis.distinct), k - 4)
    beyond = np.array([math.sqrt(reach * np.ptp(inner) / k), reach])
    knots = np.concatenate([inner[0] - beyond[::-1], inner, inner[-1] + beyond])
    return replace(Cubic(knots=knots)._compile(k, axis), ends=None)
