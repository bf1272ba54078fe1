"""Cholesky factors of band matrices, solves with them, and the band of the inverse.

``band[j, o]`` is entry (j + o, j). Each row has `padding(width)` zeros after the band, so that a
panel of the matrix is a plain rectangle for BLAS, with a leading dimension of one less than a row.
"""

from libc.math cimport log, sqrt

from blas cimport (
    divide_by_lower, factor_block, gemm, negated_symmetric_product, solve_lower, subtract_gram,
)

import numpy as np


cdef inline Py_ssize_t panel_size(Py_ssize_t width) noexcept nogil:
    return 1 if width < 16 else 12 if width < 96 else 24 if width < 256 else 48


def padding(Py_ssize_t width):
    """The spare places after each row of a band with this many subdiagonals."""
    return 0 if panel_size(width) == 1 else panel_size(width)


cdef Py_ssize_t factor_narrow(double* band, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j, i, k, reach
    cdef double* column
    cdef double* later
    cdef double inverse
    for j in range(n):
        column, reach = band + j * (width + 1), min(width, n - 1 - j)
        if not column[0] > 0:
            return j + 1
        inverse = 1 / column[0]
        for i in range(1, reach + 1):
            later = column + i * width
            for k in range(i, reach + 1):
                later[k] -= column[i] * column[k] * inverse
        inverse = sqrt(inverse)
        for i in range(reach + 1):
            column[i] *= inverse
    return 0


def cholesky(double[:, ::1] band, Py_ssize_t width):
    """Factor in place. Returns 0, or the 1-based column at which the matrix is not positive."""
    cdef Py_ssize_t n = band.shape[0], ld = band.shape[1] - 1, j = 0, size, below, failed = 0
    cdef double* corner
    with nogil:
        if panel_size(width) == 1:
            failed, j = factor_narrow(&band[0, 0], n, width), n
        while j < n and not failed:
            corner, size = &band[j, 0], min(panel_size(width), n - j)
            below = min(width, n - j - size)
            failed = factor_block(size, corner, ld)
            if failed:
                failed += j
            elif below:
                divide_by_lower("T", below, size, corner, ld, corner + size, ld)
                subtract_gram(below, size, corner + size, &band[j + size, 0], ld)
            j += size
    return failed


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double sums[8]
    cdef Py_ssize_t i, k
    cdef double total = 0
    if n >= 8:
        for k in range(8):
            sums[k] = 0
        for i in range(n // 8):
            for k in range(8):
                sums[k] += a[8 * i + k] * b[8 * i + k]
        for k in range(8):
            total += sums[k]
    for i in range(n - n % 8, n):
        total += a[i] * b[i]
    return total


def logdet(const double[:, ::1] factor):
    """Of the matrix that was factored."""
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(factor.shape[0]):
        total += log(factor[j, 0])
    return 2 * total


cdef void solve_by_panels(const double* factor, Py_ssize_t n, Py_ssize_t width, Py_ssize_t ld,
                          double* x, Py_ssize_t count, bint forward) noexcept nogil:
    """For several right-hand sides, which then share one pass over the factor."""
    cdef Py_ssize_t panel = panel_size(width), n_panels = (n + panel - 1) // panel
    cdef Py_ssize_t step, j, size, below
    cdef const double* corner
    for step in range(0 if forward else n_panels, 2 * n_panels):
        j = panel * (step if step < n_panels else 2 * n_panels - 1 - step)
        corner, size = factor + j * (ld + 1), min(panel, n - j)
        below = min(width, n - j - size)
        if step < n_panels:
            solve_lower("N", size, count, corner, ld, x + j, n)
            gemm("N", "N", below, count, size, -1, corner + size, ld, x + j, n, 1, x + j + size, n)
        else:
            gemm("T", "N", size, count, below, -1, corner + size, ld, x + j + size, n, 1, x + j, n)
            solve_lower("T", size, count, corner, ld, x + j, n)


def solve(const double[:, ::1] factor, Py_ssize_t width, double[:, ::1] rhs, bint forward):
    """Divide each row of `rhs` by the factor (if `forward`) and by its transpose, in place."""
    cdef Py_ssize_t n = factor.shape[0], r, j, i
    cdef const double* column
    cdef double* x
    cdef double value
    cdef bint together = rhs.shape[0] > 1 and panel_size(width) > 1
    with nogil:
        if together:
            solve_by_panels(&factor[0, 0], n, width, factor.shape[1] - 1, &rhs[0, 0], rhs.shape[0],
                            forward)
        for r in range(0 if together else rhs.shape[0]):
            x = &rhs[r, 0]
            for j in range(n if forward else 0):
                column = &factor[j, 0]
                value = x[j] = x[j] * (1 / column[0])
                for i in range(1, min(width, n - 1 - j) + 1):
                    x[j + i] -= column[i] * value
            for j in range(n - 1, -1, -1):
                column = &factor[j, 0]
                x[j] = (x[j] - dot(column + 1, x + j + 1, min(width, n - 1 - j))) * (1 / column[0])


cdef void invert_narrow(double* band, Py_ssize_t n, Py_ssize_t width) noexcept nogil:
    cdef double scaled[16]
    cdef Py_ssize_t j, i, k, reach
    cdef double* column
    cdef double inverse, total
    for j in range(n - 1, -1, -1):
        column, reach = band + j * (width + 1), min(width, n - 1 - j)
        inverse = 1 / column[0]
        for i in range(1, reach + 1):
            scaled[i] = column[i] * inverse
        column[0] = inverse * inverse
        for i in range(1, reach + 1):
            total = 0
            for k in range(1, reach + 1):
                total -= column[min(i, k) * width + max(i, k)] * scaled[k]
            column[i] = total
            column[0] -= total * scaled[i]


def invert(double[:, ::1] band, Py_ssize_t width):
    """Replace a Cholesky factor by the band of the inverse: Takahashi's recurrence, by panels."""
    cdef Py_ssize_t n = band.shape[0], ld = band.shape[1] - 1, panel = panel_size(width)
    cdef Py_ssize_t block, j, i, k, size, below, height
    cdef double[::1] work = np.empty(2 * (panel + width) * panel)
    cdef double* corner
    cdef double* scaled = &work[0]
    cdef double* top = scaled + (panel + width) * panel
    with nogil:
        if panel == 1:
            invert_narrow(&band[0, 0], n, width)
        for block in range((n - 1) // panel if panel > 1 else -1, -1, -1):
            j = block * panel
            corner, size = &band[j, 0], min(panel, n - j)
            below = min(width, n - j - size)
            height = size + below
            # One division gives inv(L11) above Y = L21 inv(L11).
            for k in range(size):
                for i in range(height):
                    scaled[k * height + i] = corner[k * ld + i] if i >= size else i == k
            divide_by_lower("N", height, size, corner, ld, scaled, height)
            gemm("T", "N", size, size, size, 1, scaled, height, scaled, height, 0, top, size)
            if below:
                negated_symmetric_product(below, size, &band[j + size, 0], scaled + size, height,
                                          corner + size, ld)
                gemm("T", "N", size, size, below, -1, scaled + size, height, corner + size, ld,
                     1, top, size)
            for k in range(size):
                for i in range(k, size):
                    corner[k * ld + i] = top[k * size + i]
