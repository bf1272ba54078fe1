"""Band factors in square-root form, for matrices too stiff to be formed.

The layout is that of `banded`. Rotations lose half as many digits as forming the sum would.
"""

from libc.math cimport hypot, sqrt

import numpy as np


cdef inline double length_of(double a, double b) noexcept nogil:
    cdef double squared = a * a + b * b
    return sqrt(squared) if 1e-280 < squared < 1e280 else hypot(a, b)


cdef inline void absorb(double* factor, Py_ssize_t stride, double* row,
                        Py_ssize_t span) noexcept nogil:
    """Rotate a row of `span` entries into the factor's rows from its first column on."""
    cdef Py_ssize_t j, i
    cdef double* own
    cdef double length, c, s, a, b
    for j in range(span):
        if row[j] != 0:
            own = factor + j * stride - j
            length = length_of(own[j], row[j])
            c, s = own[j] / length, row[j] / length
            for i in range(j, span):
                a, b = own[i], row[i]
                own[i], row[i] = c * a + s * b, c * b - s * a
            row[j] = 0


def update(const double[:, ::1] factor, Py_ssize_t width, const Py_ssize_t[::1] order,
           const Py_ssize_t[::1] firsts, const Py_ssize_t[::1] starts,
           const Py_ssize_t[::1] columns, const double[::1] values):
    """The factor of ``L L' + E' E``, for E in CSR form; `order` sorts its rows by `firsts`."""
    cdef Py_ssize_t n = factor.shape[0], stride = factor.shape[1], j, i, span, taken = 0
    cdef double[:, ::1] out = np.zeros((n, stride))
    cdef double[::1] row = np.zeros(width + 1)
    with nogil:
        for j in range(n):
            span = min(width + 1, n - j)
            while taken < order.shape[0] and firsts[order[taken]] == j:
                for i in range(starts[order[taken]], starts[order[taken] + 1]):
                    row[columns[i] - j] += values[i]
                absorb(&out[j, 0], stride, &row[0], span)
                taken += 1
            for i in range(span):
                row[i] = factor[j, i]
            absorb(&out[j, 0], stride, &row[0], span)
    return out.base


def invert(double[:, ::1] band, Py_ssize_t width):
    """As `banded.invert`, but carrying a square root of the window of the inverse."""
    # Row k of `root` is column k of a lower triangle whose product with itself is the window.
    cdef double[:, ::1] root = np.zeros((width + 1, width + 2))
    cdef double[::1] fresh = np.zeros(width + 1), entries = np.zeros(width + 1)
    cdef Py_ssize_t j, i, k
    cdef double* column
    cdef double* left
    cdef double* right
    cdef double inverse, total, length, c, s, a, b
    with nogil:
        for j in range(band.shape[0] - 1, -1, -1):
            column, inverse = &band[j, 0], 1 / band[j, 0]
            fresh[width], entries[0] = inverse, inverse * inverse
            for i in range(width):
                entries[i + 1] = 0
            for k in range(width):
                left, total = &root[k, 0], 0
                for i in range(k, width):
                    total -= column[i + 1] * left[i]
                total *= inverse
                fresh[k] = total
                entries[0] += total * total
                for i in range(k, width):
                    entries[i + 1] += total * left[i]
            for i in range(width + 1):
                column[i] = entries[i]
            # Put the fresh row on top, and rotate it into one entry.
            for k in range(width):
                left = &root[k, 0]
                for i in range(width, k, -1):
                    left[i] = left[i - 1]
                left[k] = 0
            root[width, width] = 0
            for k in range(width - 1, -1, -1):
                left, right = &root[k, 0], &root[k + 1, 0]
                length = length_of(fresh[k], fresh[k + 1])
                c, s, fresh[k] = fresh[k] / length, fresh[k + 1] / length, length
                for i in range(k + 1, width):
                    a, b = left[i], right[i]
                    left[i], right[i] = c * a + s * b, c * b - s * a
            root[0, 0] = fresh[0]
