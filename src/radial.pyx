"""The radial functions of thin plate splines."""

from simd cimport *  # no-cython-lint

import numpy as np


cdef inline vec v_log(vec a) noexcept nogil:
    """The natural logarithm, finite even at zero, from the series of 2 atanh(z)."""
    cdef vec exponent, fraction = v_fraction(a, &exponent)
    cdef vec root = v_set(1.4142135623730951), series = v_set(2.0 / 21)
    cdef vec z = v_div(v_sub(fraction, root), v_add(fraction, root)), square = v_mul(z, z)
    cdef int term
    for term in range(9, -1, -1):
        series = v_fma(series, square, v_set(2.0 / (2 * term + 1)))
    return v_fma(v_add(exponent, v_set(0.5)), v_set(0.6931471805599453), v_mul(z, series))


def evaluate(const double[:, ::1] x, const double[:, ::1] knots, Py_ssize_t power):
    """``r**power`` for each point (a row) and knot (a column), times log(r * r) if it is even."""
    cdef Py_ssize_t n = knots.shape[1], i, j, axis, _
    cdef double[:, ::1] out = np.empty((x.shape[0], n))
    cdef vec squared, gap, value
    with nogil:
        for i in range(x.shape[0]):
            for j in range(0, n, 4):
                squared = v_set(0)
                for axis in range(x.shape[1]):
                    gap = v_sub(v_load_part(&knots[axis, j], n - j), v_set(x[i, axis]))
                    squared = v_fma(gap, gap, squared)
                value = v_sqrt(squared) if power & 1 else v_log(squared)
                for _ in range(power // 2):
                    value = v_mul(value, squared)
                v_store_part(&out[i, j], value, n - j)
    return out.base
