"""The values of one axis's basis at some points, and products with them on grids."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import even_slices
from tablekit._kernels import splines

_RUN = 2**16  # entries of a design matrix that stay in cache


class Rows(NamedTuple):
    """``values[i, j]`` belongs to function ``(first[i] + j) % size``."""

    first: Array
    values: Array
    size: int

    def take(self, which: Any) -> Rows:
        return Rows(self.first[which], self.values[which], self.size)

    def squared(self, band: int) -> Rows:
        """The products of each row's entries in pairs, as places in a band of this width."""
        n, width = self.values.shape
        products = np.zeros((n, width, band if width > 1 else 1))
        for offset in range(width):
            kept = width - offset
            products[:, :kept, offset] = self.values[:, :kept] * self.values[:, offset:]
        return Rows(self.first * band, products.reshape(n, -1), self.size * band)

    def summed(self, bins: Array, count: int) -> Rows:
        """One row for each of some bins: the sum of those in it."""
        first = np.full(count, self.first.max())
        np.minimum.at(first, bins, self.first)
        places = (self.first - first[bins])[:, None] + np.arange(self.values.shape[1])
        width = int(places.max()) + 1
        places += width * bins[:, None]
        values = np.bincount(places.ravel(), self.values.ravel(), count * width)
        return Rows(first, values.reshape(count, width), self.size)

    def gram(self, band: int) -> Array:
        """B'B, as size x band."""
        gram = np.zeros(self.size * band)
        splines.points([self], gram, np.ones(len(self.first)), True, True)
        return gram.reshape(self.size, band)

    def window(self) -> tuple[slice, Rows]:
        """The functions that these rows touch, and the rows among those alone."""
        start, stop = int(self.first.min()), int(self.first.max()) + self.values.shape[1]
        if stop > self.size:
            return slice(None), self
        return slice(start, stop), Rows(self.first - start, self.values, stop - start)

    def dense(self) -> Array:
        return expand(np.eye(self.size), [self])

    def sparse(self) -> Any:
        return design_matrix([self])


def design_matrix(rows: Sequence[Rows]) -> Any:
    """The row-wise Kronecker product, as a sparse matrix."""
    from scipy import sparse

    n, size = len(rows[0].first), math.prod(axis.size for axis in rows)
    width = math.prod(axis.values.shape[1] for axis in rows)
    index = np.int32 if max(size, n * width) < 2**31 else np.intp
    all_columns, all_values = np.empty((n, width), index), np.empty((n, width))
    for run in even_slices(n, _RUN // width):
        count = run.stop - run.start
        columns: Array = np.zeros((1, count), index)
        values = np.ones((1, count))
        for first, own, k in (axis.take(run) for axis in rows):
            places = (first + np.arange(own.shape[1])[:, None]).astype(index) % k
            shape = (len(values) * len(places), count)
            columns = (columns[:, None] * k + places).reshape(shape)
            values = (values[:, None] * own.T).reshape(shape)
        all_columns[run], all_values[run] = columns.T, values.T
    starts = np.arange(n + 1, dtype=index) * width
    matrix = sparse.csr_array((all_values.ravel(), all_columns.ravel(), starts), (n, size))
    matrix.sum_duplicates()
    return matrix


def _around(array: Array, axis: int) -> Array:
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)


def contract(array: Array, rows: Sequence[Rows | None]) -> Array:
    """B' applied along each leading axis; None leaves an axis as it is."""
    if not (array.ndim == 2 and array.shape[1] > 1 and array.strides[1] == array.itemsize):
        array = np.ascontiguousarray(array)
    for axis, own in enumerate(rows):
        if own is not None:
            shape = (*array.shape[:axis], own.size, *array.shape[axis + 1 :])
            array = splines.contract(*own, _around(array, axis)).reshape(shape)
    return array


def expand(array: Array, rows: Sequence[Rows | None], out: Array | None = None) -> Array:
    """B applied along each leading axis. The first goes last, as it works on the longest runs."""
    array = np.ascontiguousarray(array)
    for axis, own in reversed(list(enumerate(rows))):
        if own is not None:
            shape = (*array.shape[:axis], len(own.first), *array.shape[axis + 1 :])
            result = np.empty(shape) if axis or out is None else out
            splines.expand(own.first, own.values, _around(array, axis), _around(result, axis))
            array = result
    return array
