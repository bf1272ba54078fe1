"""Sums and factors for terms with coefficients for each of many levels.

Nested terms make a *forest*: each coefficient meets only its ancestors and its descendants, and
comes before its ancestors. A matrix on a forest is kept by columns: column k runs from
``starts[k]``, through k itself and then its ancestors, which `paths` lists. Its Cholesky factor,
and the inverse of that, have the same pattern. An observation reaches one path of each tree:
``nodes[:, i]``, with the `values` there. A row whose weight is zero may hold NaN.
"""

from libc.stdint cimport int32_t, int64_t

from simd cimport *  # no-cython-lint

import numpy as np

ctypedef fused index:
    int32_t
    int64_t


def products(const int32_t[:, ::1] nodes, const double[:, ::1] values,
             const Py_ssize_t[::1] depths, const Py_ssize_t[::1] starts,
             const double[::1] weights, double[::1] out):
    """Add Z'WZ within the trees. Entry a of each row has ``depths[a] - 1`` ancestors."""
    cdef Py_ssize_t a, i, j
    cdef double amount
    cdef double* column
    with nogil:
        for a in range(nodes.shape[0]):
            for i in range(nodes.shape[1]):
                if weights[i] != 0:
                    amount, column = weights[i] * values[a, i], &out[starts[nodes[a, i]]]
                    for j in range(depths[a]):
                        column[j] += amount * values[a + j, i]


def scatter(const int32_t[:, ::1] nodes, const double[:, ::1] values,
            const double[:, :] amounts, double[:, ::1] out):
    """Add ``amounts @ Z`` to `out`."""
    cdef Py_ssize_t k, a, i
    with nogil:
        for k in range(amounts.shape[0]):
            for a in range(nodes.shape[0]):
                for i in range(nodes.shape[1]):
                    if amounts[k, i] != 0:
                        out[k, nodes[a, i]] += amounts[k, i] * values[a, i]


def factor(const Py_ssize_t[::1] starts, const int32_t[::1] paths, double[::1] matrix):
    """Replace a matrix by the unit triangle U for which its inverse is ``U' inv(D) U``.

    Returns the pivots D.
    """
    cdef Py_ssize_t n = starts.shape[0] - 1, k, a, j, depth
    cdef double[::1] pivots = np.empty(n)
    cdef double share
    cdef double* own
    cdef double* above
    with nogil:
        for k in range(n):
            own, depth = &matrix[starts[k]], starts[k + 1] - starts[k]
            pivots[k] = own[0]
            for a in range(1, depth):
                share, above = own[a] / own[0], &matrix[starts[paths[starts[k] + a]]]
                for j in range(depth - a):
                    above[j] -= share * own[a + j]
                own[a] = -share
            own[0] = 1
        for k in range(n - 1, -1, -1):
            own, depth = &matrix[starts[k]], starts[k + 1] - starts[k]
            for a in range(depth - 2, 0, -1):
                above = &matrix[starts[paths[starts[k] + a]]]
                for j in range(1, depth - a):
                    own[a + j] += own[a] * above[j]
    return pivots.base


def leverages(const int32_t[:, ::1] nodes, const double[:, ::1] values,
              const Py_ssize_t[::1] depths, const Py_ssize_t[::1] starts,
              const double[::1] unit, const double[::1] inverse_pivots):
    """Each row's quadratic form in the inverse that `factor` gives."""
    cdef double[::1] out = np.zeros(nodes.shape[1])
    cdef Py_ssize_t a, below, first = 0, i
    cdef double total
    with nogil:
        for a in range(nodes.shape[0]):
            for i in range(nodes.shape[1]):
                total = values[a, i]
                for below in range(first, a):
                    total += unit[starts[nodes[below, i]] + a - below] * values[below, i]
                out[i] += total * total * inverse_pivots[nodes[a, i]]
            if depths[a] == 1:
                first = a + 1
    return out.base


def sandwich(const index[::1] starts, const index[::1] columns, const double[::1] values,
             const double[::1] weights, double[:, ::1] out):
    """Add ``C' diag(weights) C``, for a matrix C in compressed rows."""
    cdef Py_ssize_t row, a, b
    cdef double amount
    cdef double* line
    with nogil:
        for row in range(weights.shape[0]):
            for a in range(starts[row], starts[row + 1]):
                amount, line = weights[row] * values[a], &out[columns[a], 0]
                for b in range(starts[row], starts[row + 1]):
                    line[columns[b]] += amount * values[b]


def forms(const index[::1] starts, const index[::1] columns, const double[::1] values,
          const double[:, ::1] symmetric):
    """The diagonal of ``C @ symmetric @ C'``."""
    cdef double[::1] out = np.zeros(starts.shape[0] - 1)
    cdef Py_ssize_t row, a, b
    cdef double total
    cdef const double* line
    with nogil:
        for row in range(out.shape[0]):
            for a in range(starts[row], starts[row + 1]):
                line, total = &symmetric[columns[a], 0], 0
                for b in range(starts[row], a):
                    total += line[columns[b]] * values[b]
                out[row] += values[a] * (2 * total + line[columns[a]] * values[a])
    return out.base


def exchange(const index[::1] starts, const index[::1] columns, const double[::1] values,
             const double[::1] weights, const double[:, ::1] x):
    """``C' diag(weights) C x`` for four columns x, in one pass over C."""
    cdef double[:, ::1] out = np.zeros((x.shape[0], 4))
    cdef Py_ssize_t row, a, end
    cdef vec even, odd
    cdef double* target
    with nogil:
        for row in range(weights.shape[0]):
            a, end, even, odd = starts[row], starts[row + 1], v_set(0), v_set(0)
            while a + 1 < end:
                even = v_fma(v_set(values[a]), v_load64(&x[columns[a], 0]), even)
                odd = v_fma(v_set(values[a + 1]), v_load64(&x[columns[a + 1], 0]), odd)
                a += 2
            if a < end:
                even = v_fma(v_set(values[a]), v_load64(&x[columns[a], 0]), even)
            even = v_mul(v_add(even, odd), v_set(weights[row]))
            for a in range(starts[row], end):
                target = &out[columns[a], 0]
                v_store(target, v_fma(v_set(values[a]), even, v_load64(target)))
    return out.base
