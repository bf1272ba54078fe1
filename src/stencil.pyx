"""Symmetric matrices with few diagonals, on four vectors at once.

``matrix[j, m]`` is entry (j + offsets[m], j), with ascending offsets from zero. Vectors are n x 4.
"""

from libc.math cimport fabs

from simd cimport *  # no-cython-lint

import numpy as np


def multiply(const double[:, ::1] matrix, const Py_ssize_t[::1] offsets, const double[:, ::1] x,
             const double[:, ::1] rhs=None):
    """``matrix @ x`` or, given `rhs`, the residual ``rhs - matrix @ x``."""
    cdef double[:, ::1] out = np.zeros_like(x)
    cdef Py_ssize_t n = x.shape[0], count = offsets.shape[0], j, m
    cdef const Py_ssize_t* offset = &offsets[0]
    cdef const double* entries
    cdef const double* source
    cdef double* target
    cdef vec own, entry, total, other
    cdef bint residual = rhs is not None
    with nogil:
        for j in range(n):
            while j + offset[count - 1] >= n:
                count -= 1
            entries, source, target = &matrix[j, 0], &x[j, 0], &out[j, 0]
            own, other = v_load64(source), v_set(0)
            total = v_mul(v_set(entries[0]), own)
            for m in range(1, count):
                entry = v_set(entries[m])
                # Two sums in turn halve the wait for each multiply-add.
                total, other = other, v_fma(entry, v_load64(source + 4 * offset[m]), total)
                v_store(target + 4 * offset[m], v_fma(entry, own, v_load64(target + 4 * offset[m])))
            total = v_add(v_add(total, other), v_load64(target))
            v_store(target, v_sub(v_load64(&rhs[j, 0]), total) if residual else total)
    return out.base


def incomplete_factor(double[:, ::1] matrix, const Py_ssize_t[::1] offsets,
                      const Py_ssize_t[:, ::1] runs, const Py_ssize_t[::1] kept,
                      const Py_ssize_t[:, ::1] dropped, const double[::1] scales,
                      Py_ssize_t start, Py_ssize_t stop):
    """Columns `start` to `stop` of an L D L' that keeps the matrix's own diagonals, in place.

    Column 0 takes 1 / D, and the others -L. What is dropped is made up for on the diagonal
    (Ajiz and Jennings, 1984), in proportion to `scales`, so the product never falls below the
    matrix. Nothing is dropped from a Kronecker product of bands.

    A row (b, a, place, length) of `runs` says that entries a, a + 1, ... of a column times its
    entry b land on these places of the fill. `kept` gives the place of each diagonal, and a row
    of `dropped` a place and its offset. Returns whether the pivots stayed positive.
    """
    cdef Py_ssize_t width = matrix.shape[1], j, r, i, length, back = 0
    cdef double[::1] fill = np.zeros(width + dropped.shape[0])
    cdef double* entries
    cdef double* target
    cdef const double* earlier = NULL
    cdef const double* source
    cdef double pivot = 1, scale = 0, lost
    with nogil:
        for j in range(start, stop):
            entries, back = &matrix[j, 0], 0
            for r in range(runs.shape[0]):
                if runs[r, 0] != back:
                    back = runs[r, 0]
                    if offsets[back] > j:
                        break
                    earlier = entries - offsets[back] * width
                    scale = earlier[back] / earlier[0]
                source, target, length = earlier + runs[r, 1], &fill[runs[r, 2]], runs[r, 3]
                for i in range(length if scale else 0):
                    target[i] += scale * source[i]
            pivot = entries[0] - fill[0]
            for r in range(dropped.shape[0]):
                lost, i = fabs(fill[dropped[r, 0]]), j + dropped[r, 1]
                fill[dropped[r, 0]] = 0
                if lost:
                    scale = scales[j] / scales[i]
                    pivot += lost * scale
                    matrix[i, 0] += lost / scale
            if not pivot > 0:
                break
            entries[0], fill[0] = 1 / pivot, 0
            for i in range(1, width):
                entries[i] = (fill[kept[i]] - entries[i]) * entries[0]
                fill[kept[i]] = 0
    return pivot > 0


def smooth(const double[:, ::1] factor, const Py_ssize_t[::1] offsets, double[:, ::1] x):
    """Replace `x` by its solution under an incomplete factor."""
    cdef Py_ssize_t n = x.shape[0], count = offsets.shape[0], j, m
    cdef const Py_ssize_t* offset = &offsets[0]
    cdef const double* entries
    cdef double* place
    cdef vec own, other
    with nogil:
        for j in range(n):
            while j + offset[count - 1] >= n:
                count -= 1
            entries, place = &factor[j, 0], &x[j, 0]
            own = v_load64(place)
            for m in range(1, count):
                v_store(place + 4 * offset[m],
                        v_fma(v_set(entries[m]), own, v_load64(place + 4 * offset[m])))
        for j in range(n - 1, -1, -1):
            while count < offsets.shape[0] and j + offset[count] < n:
                count += 1
            entries, place = &factor[j, 0], &x[j, 0]
            own, other = v_mul(v_set(entries[0]), v_load64(place)), v_set(0)
            # The nearest neighbour comes last, as it was written a moment ago.
            for m in range(count - 1, 0, -1):
                own, other = other, v_fma(v_set(entries[m]), v_load64(place + 4 * offset[m]), own)
            v_store(place, v_add(own, other))


def dots(const double[:, ::1] a, const double[:, ::1] b):
    """The inner product of each pair of columns."""
    cdef double[::1] out = np.empty(4)
    cdef vec total = v_set(0)
    cdef Py_ssize_t j
    with nogil:
        for j in range(a.shape[0]):
            total = v_fma(v_load64(&a[j, 0]), v_load64(&b[j, 0]), total)
        v_store(&out[0], total)
    return out.base


def add_scaled(const double[::1] scales, const double[:, ::1] a, const double[:, ::1] b,
               double[:, ::1] out):
    """``out = scales * a + b``, where `out` may be either of the two."""
    cdef vec scale = v_load64(&scales[0])
    cdef Py_ssize_t j
    with nogil:
        for j in range(a.shape[0]):
            v_store(&out[j, 0], v_fma(scale, v_load64(&a[j, 0]), v_load64(&b[j, 0])))
