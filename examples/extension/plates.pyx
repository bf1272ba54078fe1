"""Another library's kernels, built on tablekit's."""

cimport tablekit.cython_api as tk

import numpy as np


def b_scores(const double[:, ::1] plate):
    """An assay plate's median polish residuals, in units of their median size."""
    cdef Py_ssize_t n = plate.shape[0], m = plate.shape[1], i, j, n_iter
    cdef double[::1] row = np.empty(n), col = np.empty(m)
    cdef double[:, ::1] scores = np.empty((n, m)), sizes = np.empty((n, m))
    cdef double overall, typical
    with nogil:
        if tk.median_polish(&plate[0, 0], n, m, m, 1, 0.01, 100, &overall, &row[0], &col[0],
                            &n_iter) != tk.CONVERGED:
            raise ValueError("the plate could not be polished")
        for i in range(n):
            for j in range(m):
                scores[i, j] = plate[i, j] - overall - row[i] - col[j]
                sizes[i, j] = abs(scores[i, j])
        typical = tk.median(&sizes[0, 0], n * m, 1)
    return np.asarray(scores) / typical


def square_band(const double[:, ::1] band):
    """The band of kron(A, A), where ``band[j, o]`` is entry (j + o, j) of A."""
    cdef Py_ssize_t n = band.shape[0], width = band.shape[1]
    cdef Py_ssize_t[2] sizes = [n, n], widths = [width, width]
    cdef const double* bands[2]
    cdef double[:, ::1] out = np.zeros((n * n, (width - 1) * (n + 1) + 1))
    bands[0] = bands[1] = &band[0, 0]
    if tk.add_kronecker_band(2, sizes, widths, bands, 1, &out[0, 0], out.shape[1]):
        raise MemoryError
    return np.asarray(out)


def smooth_square(const double[:, ::1] own_vectors, const double[::1] own_values, double lam,
                  double[:, ::1] plate):
    """Smooth a square plate in place, from one axis of a `KroneckerSolver`."""
    cdef Py_ssize_t[2] sizes = [plate.shape[0], plate.shape[1]]
    cdef double[2] lams = [lam, lam]
    cdef const double* vectors[2]
    cdef const double* values[2]
    vectors[0] = vectors[1] = &own_vectors[0, 0]
    values[0] = values[1] = &own_values[0]
    if tk.kronecker_solve(2, sizes, vectors, values, lams, 1, &plate[0, 0]):
        raise MemoryError
