"""Levels and the cells that link them: codes, components, and observations in level order."""

from libc.stdint cimport int32_t, int64_t

from forest cimport UNSEEN, find_root, join, join_matrix
from simd cimport real

import numpy as np

ctypedef fused whole:
    int32_t
    int64_t


def code_integers(const whole[::1] labels, int64_t low, Py_ssize_t span):
    """Number the integers that occur, in order. Returns the codes, and which of the span occur."""
    cdef int32_t[::1] codes = np.empty(labels.shape[0], np.int32), number
    cdef unsigned char[::1] used = np.zeros(span, np.uint8)
    cdef Py_ssize_t i
    with nogil:
        for i in range(labels.shape[0]):
            codes[i] = <int32_t>(labels[i] - low)
            used[labels[i] - low] = 1
    if not used.base.all():
        number = np.cumsum(used, dtype=np.int32) - 1
        with nogil:
            for i in range(labels.shape[0]):
                codes[i] = number[codes[i]]
    return codes.base, used.base


def matrix_forest(const real[:, :] x):
    """For each column and then each row, a level linked to it through cells; -1 if it has none."""
    cdef Py_ssize_t[::1] parent = np.empty(x.shape[1] + x.shape[0], np.intp)
    cdef Py_ssize_t size = sizeof(real)
    with nogil:
        join_matrix(&x[0, 0], x.shape[0], x.shape[1], x.strides[0] // size, x.strides[1] // size,
                    &parent[0])
    return parent.base


def link(Py_ssize_t[::1] parent, const int32_t[::1] a, Py_ssize_t a_start, const int32_t[::1] b,
         Py_ssize_t b_start, Py_ssize_t apart):
    """Join level ``a_start + a[i]`` with level ``b_start + b[i]``, for every i.

    `apart` counts the trees that may remain; the new count is returned, and 1 ends the work.
    """
    cdef Py_ssize_t i, left, right
    with nogil:
        for i in range(a.shape[0]):
            left, right = parent[a_start + a[i]], parent[b_start + b[i]]
            if left != right or left == UNSEEN:
                apart -= join(&parent[0], a_start + a[i], b_start + b[i])
                if apart == 1:
                    break
    return apart


def number_components(Py_ssize_t[::1] parent):
    """Replace the forest by each level's component number, and return how many there are."""
    cdef Py_ssize_t level, count = 0
    with nogil:
        for level in range(parent.shape[0]):
            if parent[level] != UNSEEN:
                parent[level] = find_root(&parent[0], level)
        # A root is the lowest level of its tree, so it is numbered before the others.
        for level in range(parent.shape[0]):
            if parent[level] == level:
                parent[level] = count
                count += 1
            elif parent[level] != UNSEEN:
                parent[level] = parent[parent[level]]
    return count


cdef void count_levels(const int32_t[::1] codes, Py_ssize_t[::1] starts) noexcept nogil:
    """From zeros, two longer than the levels: where each level starts, one place late."""
    cdef Py_ssize_t i
    for i in range(codes.shape[0]):
        starts[codes[i] + 2] += 1
    for i in range(starts.shape[0] - 2):
        starts[i + 2] += starts[i + 1]


def order_by(const int32_t[::1] codes, Py_ssize_t n_levels):
    """A stable counting sort: the order, and where each level's stretch of it starts."""
    cdef Py_ssize_t[::1] starts = np.zeros(n_levels + 2, np.intp)
    cdef Py_ssize_t[::1] order = np.empty(codes.shape[0], np.intp)
    cdef Py_ssize_t i
    with nogil:
        count_levels(codes, starts)
        for i in range(codes.shape[0]):
            order[starts[codes[i] + 1]] = i
            starts[codes[i] + 1] += 1
    return order.base, starts.base[:n_levels + 1]


def pair_sums(const int32_t[::1] rows, const int32_t[::1] columns, const double[::1] weights,
              Py_ssize_t n_rows, Py_ssize_t n_columns):
    """The weight, or the count, of each pair that occurs: CSR parts with unsorted columns."""
    cdef Py_ssize_t[::1] starts = np.zeros(n_rows + 2, np.intp)
    cdef Py_ssize_t[::1] places = np.full(n_columns, -1, np.intp)
    cdef int32_t[::1] found = np.empty(rows.shape[0], np.int32)
    cdef double[::1] sums = np.empty(rows.shape[0])
    cdef Py_ssize_t i, row, place, start = 0, end, count = 0
    cdef bint weighted = weights is not None
    cdef double weight
    with nogil:
        count_levels(rows, starts)
        for i in range(rows.shape[0]):
            place = starts[rows[i] + 1]
            starts[rows[i] + 1], found[place] = place + 1, columns[i]
            if weighted:
                sums[place] = weights[i]
        for row in range(n_rows):
            end = starts[row + 1]
            for i in range(start, end):
                weight, place = sums[i] if weighted else 1, places[found[i]]
                if place >= starts[row]:
                    sums[place] += weight
                else:
                    places[found[i]], found[count], sums[count] = count, found[i], weight
                    count += 1
            start, starts[row + 1] = end, count
    return sums.base[:count], found.base[:count], starts.base[:n_rows + 1]
