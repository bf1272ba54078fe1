"""The radial functions of thin plate splines."""

from simd cimport *  # no-cython-lint

import numpy as np


cdef inline vec v_log(vec a) noexcept nogil:
    """The natural logarithm, finite even at zero, from the series of 2 atanh(z)."""
    cdef vec exponent, fraction = v_fraction(a, &exponent)
    cdef vec root = v_set(1.4142135623730951), even = v_set(2.0 / 17), odd = v_set(2.0 / 19)
    cdef vec z = v_div(v_sub(fraction, root), v_add(fraction, root)), square = v_mul(z, z)
    cdef vec fourth = v_mul(square, square)
    cdef int term
    for term in range(3, -1, -1):
        even = v_fma(even, fourth, v_set(2.0 / (4 * term + 1)))
        odd = v_fma(odd, fourth, v_set(2.0 / (4 * term + 3)))
    return v_fma(v_add(exponent, v_set(0.5)), v_set(0.6931471805599453),
                 v_mul(z, v_fma(odd, square, even)))


def evaluate(const double[:, ::1] x, const double[:, ::1] knots, Py_ssize_t power):
    """``r**power`` for each point (a row) and knot (a column), times log(r * r) if it is even."""
    cdef Py_ssize_t n = knots.shape[1], i, j, axis, _
    cdef double[:, ::1] out = np.empty((x.shape[0], (n + 3) // 4 * 4))
    cdef double[::1] squares = np.zeros(out.shape[1])
    cdef double* squared = &squares[0]
    cdef double* row
    cdef const double* places
    cdef double own
    with nogil:
        for i in range(x.shape[0]):
            row = &out[i, 0]
            for axis in range(x.shape[1]):
                own, places = x[i, axis], &knots[axis, 0]
                for j in range(n):
                    squared[j] = (squared[j] if axis else 0) + (places[j] - own) * (places[j] - own)
            for j in range(0, n if power & 1 else 0, 4):
                v_store(row + j, v_sqrt(v_load64(squared + j)))
            for j in range(0, 0 if power & 1 else n, 4):
                v_store(row + j, v_log(v_load64(squared + j)))
            for _ in range(power // 2):
                for j in range(n):
                    row[j] *= squared[j]
    return out.base[:, :n]
