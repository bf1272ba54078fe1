# The BLAS and LAPACK calls that the kernels make, on column-major matrices, by value.

from scipy.linalg.cython_blas cimport blas_int, dgemm, dsymm, dsyrk, dtrsm
from scipy.linalg.cython_lapack cimport dpotrf


cdef inline void gemm(char* form_a, char* form_b, blas_int m, blas_int n, blas_int k,
                      double alpha, const double* a, blas_int lda, const double* b, blas_int ldb,
                      double beta, double* c, blas_int ldc) noexcept nogil:
    dgemm(form_a, form_b, &m, &n, &k, &alpha, <double*>a, &lda, <double*>b, &ldb, &beta, c, &ldc)


cdef inline void subtract_gram(blas_int n, blas_int k, double* a, double* c,
                               blas_int ld) noexcept nogil:
    """The lower triangle of c -= a a'."""
    cdef double alpha = -1, beta = 1
    dsyrk("L", "N", &n, &k, &alpha, a, &ld, &beta, c, &ld)


cdef inline void negated_symmetric_product(blas_int m, blas_int n, double* a, double* b,
                                           blas_int ldb, double* c, blas_int ld) noexcept nogil:
    """c = -a b, from the lower triangle of a."""
    cdef double alpha = -1, beta = 0
    dsymm("L", "L", &m, &n, &alpha, a, &ld, b, &ldb, &beta, c, &ld)


cdef inline void divide_by_lower(char* form, blas_int m, blas_int n, double* lower, blas_int ld,
                                 double* b, blas_int ldb) noexcept nogil:
    """b = b inv(lower), or with form "T" the inverse of its transpose."""
    cdef double one = 1
    dtrsm("R", "L", form, "N", &m, &n, &one, lower, &ld, b, &ldb)


cdef inline void solve_lower(char* form, blas_int m, blas_int n, const double* lower, blas_int ld,
                             double* b, blas_int ldb) noexcept nogil:
    """b = inv(lower) b, or with form "T" the inverse of its transpose."""
    cdef double one = 1
    dtrsm("L", "L", form, "N", &m, &n, &one, <double*>lower, &ld, b, &ldb)


cdef inline blas_int factor_block(blas_int n, double* a, blas_int ld) noexcept nogil:
    cdef blas_int failed = 0
    dpotrf("L", &n, a, &ld, &failed)
    return failed
