"""Tensor bands, whose layout `src/kronecker.pyx` describes, and their form as one band matrix."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels import kronecker
from tablekit.linalg._banded import empty_band

if TYPE_CHECKING:
    from scipy import sparse


def interleaved(size: int) -> Array:
    """The position of each index when a cycle is laid out 0, k - 1, 1, k - 2, ..."""
    index = np.arange(size)
    return np.where(2 * index < size, 2 * index, 2 * (size - index) - 1)


def band_to_sparse(band: Array) -> sparse.csr_array:
    """One axis's band (size x width) as a symmetric matrix; entries past the end wrap."""
    from scipy import sparse

    i, offset = np.nonzero(band)
    upper = sparse.coo_array(
        (band[i, offset] / np.where(offset, 1, 2), (i, (i + offset) % len(band))), (len(band),) * 2
    )
    return (upper + upper.T).tocsr()


def band_to_dense(band: Array) -> Array:
    size, width = band.shape
    index = np.arange(size)[:, None]
    places = index * size + (index + np.arange(1, width)) % size
    upper = np.bincount(places.ravel(), band[:, 1:].ravel(), size * size).reshape(size, size)
    return upper + upper.T + np.diag(band[:, 0])


def sparse_kron(matrices: Sequence[sparse.sparray | Array]) -> sparse.csr_array:
    from scipy import sparse

    return sparse.csr_array(reduce(lambda a, b: sparse.kron(a, b, "csr"), matrices))


class TensorLayout:
    """The sizes and band widths of some axes, and the order that gives them the narrowest band."""

    def __init__(
        self,
        sizes: Sequence[int],
        widths: Sequence[int],
        cyclic: Sequence[bool],
        order: Sequence[int] | None = None,
    ) -> None:
        self.sizes, self.widths, self.cyclic = tuple(sizes), tuple(widths), tuple(cyclic)
        self.shape = tuple(size * width for size, width in zip(sizes, widths))
        self.reaches = [min((w - 1) * (1 + c), k - 1) for k, w, c in zip(sizes, widths, cyclic)]
        self.order = list(order or ()) or sorted(
            range(len(sizes)), key=lambda a: self.reaches[a] / max(sizes[a] - 1, 1)
        )
        self.strides, self.size = [0] * len(sizes), 1
        for axis in reversed(self.order):
            self.strides[axis], self.size = self.size, self.size * sizes[axis]
        self.bandwidth = sum(reach * stride for reach, stride in zip(self.reaches, self.strides))
        self.plan = np.array([sizes, widths, cyclic, self.order], np.intp)
        self.natural = self.order == sorted(self.order) and not any(cyclic)

    @property
    def flops(self) -> float:
        """Of a banded factorisation."""
        return float(self.size) * self.bandwidth**2

    def diagonal(self, tensor: Array) -> Array:
        return tensor[tuple(slice(None, None, width) for width in self.widths)]

    @property
    def n_diagonals(self) -> int:
        """How many diagonals of the lower triangle can hold anything."""
        return min(math.prod(2 * reach + 1 for reach in self.reaches) // 2, self.bandwidth) + 1

    @cached_property
    def positions(self) -> Array:
        """Where each coefficient, in C order, stands in the band matrix."""
        places = [
            (interleaved(size) if cyclic else np.arange(size)) * stride
            for size, cyclic, stride in zip(self.sizes, self.cyclic, self.strides)
        ]
        return np.asarray(reduce(np.add.outer, places)).ravel()

    @cached_property
    def offsets(self) -> Array:
        """Those diagonals."""
        steps = [
            np.arange(-reach, reach + 1) * stride
            for reach, stride in zip(self.reaches, self.strides)
        ]
        return np.unique(np.abs(reduce(np.add.outer, steps)))

    def assemble_diagonals(self, tensor: Array) -> Array:
        """As `assemble`, with a column for each of `offsets` only."""
        matrix = np.zeros((self.size, len(self.offsets)))
        columns = np.searchsorted(self.offsets, np.arange(self.bandwidth + 1))
        kronecker.transfer(self.plan, tensor.ravel(), matrix, False, columns)
        return matrix

    def to_band_order(self, x: Array) -> Array:
        """Rows in C order as rows of the band matrix."""
        if self.natural:
            return x
        out = np.empty_like(x)
        out[self.positions] = x
        return out

    def from_band_order(self, x: Array) -> Array:
        return x if self.natural else x[self.positions]

    def assemble(self, tensor: Array) -> Array:
        band = empty_band(self.size, self.bandwidth)
        kronecker.transfer(self.plan, tensor.ravel(), band, False)
        return band

    def fold(self, band: Array) -> Array:
        """The tensor whose inner product with a tensor band T is the trace of ``band @ T``."""
        tensor = np.zeros(self.shape)
        kronecker.transfer(self.plan, tensor.ravel(), band, True)
        return tensor

    def fold_outer(self, x: Array, tensor: Array) -> None:
        """Add the fold of ``x x'`` to a tensor."""
        kronecker.times(self.plan, tensor.ravel(), x.ravel(), True)

    def times(self, tensor: Array, x: Array) -> Array:
        return kronecker.times(self.plan, tensor.ravel(), x.ravel()).reshape(self.sizes)
