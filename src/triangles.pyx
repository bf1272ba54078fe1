"""LAPACK on parts of one column-major matrix, in place. SciPy's wrappers would hold the GIL."""

from blas cimport factor_block
from scipy.linalg.cython_blas cimport blas_int, dsyrk, dtrmm
from scipy.linalg.cython_lapack cimport dlauum, dtrtri


cdef inline blas_int leading(double[:, :] a) noexcept nogil:
    return max(a.strides[1] // 8, a.shape[0])


def cholesky(double[:, :] a):
    """The lower factor, with zeros above it. Returns 0, or the 1-based column that failed."""
    cdef Py_ssize_t i, j, failed
    with nogil:
        failed = factor_block(a.shape[0], &a[0, 0], leading(a))
        for j in range(a.shape[1]):
            for i in range(j):
                (&a[0, j])[i] = 0
    return failed


def invert(double[:, :] lower):
    cdef blas_int n = lower.shape[0], ld = leading(lower), failed = 0
    with nogil:
        dtrtri("L", "N", &n, &lower[0, 0], &ld, &failed)


def multiply(char* side, char* form, double scale, double[:, :] lower, double[:, :] b):
    """b times a lower triangle on that side ("L" or "R"), or with form "T" its transpose."""
    cdef blas_int m = b.shape[0], n = b.shape[1], ld = leading(lower), ldb = leading(b)
    with nogil:
        dtrmm(side, "L", form, "N", &m, &n, &scale, &lower[0, 0], &ld, &b[0, 0], &ldb)


def square(double[:, :] lower, double[:, :] below):
    """The lower triangle of L'L + B'B, for the rows B that lie `below` the triangle L."""
    cdef blas_int n = lower.shape[0], k = below.shape[0], ld = leading(lower), ldb = leading(below)
    cdef blas_int failed = 0
    cdef double one = 1
    with nogil:
        dlauum("L", &n, &lower[0, 0], &ld, &failed)
        if k:
            dsyrk("L", "T", &n, &k, &one, &below[0, 0], &ldb, &one, &lower[0, 0], &ld)
