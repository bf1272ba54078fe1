# tablekit's kernels on plain pointers. None needs the GIL, keeps state or starts threads.
# Steps and strides count doubles, not bytes. docs/cython.md has the details.

cdef enum:
    CONVERGED = 0
    NOT_CONVERGED = 1
    EMPTY = 2
    INFINITE = 3
    OUT_OF_MEMORY = 4
    BAD_ARGUMENT = 5

# The median of x[0], x[step], ... without their NaN; NaN if none is left or memory runs out.
cdef double median(const double* x, Py_ssize_t n, Py_ssize_t step) noexcept nogil

# Polish the matrix x[i * row_stride + j * column_stride], rows first. Returns a status.
cdef int median_polish(const double* x, Py_ssize_t n_rows, Py_ssize_t n_columns,
                       Py_ssize_t row_stride, Py_ssize_t column_stride, double tol,
                       Py_ssize_t max_iter, double* overall, double* row, double* col,
                       Py_ssize_t* n_iter) noexcept nogil

# out += scale * kron(bands[0], bands[1], ...), for symmetric band matrices.
# Entry (j + o, j) is at bands[d][j * widths[d] + o], and at out[j * out_width + o].
cdef int add_kronecker_band(Py_ssize_t n_axes, const Py_ssize_t* sizes, const Py_ssize_t* widths,
                            const double** bands, double scale, double* out,
                            Py_ssize_t out_width) noexcept nogil

# Solve (weight M + sum of lam[d] P_d) c = x in place, as tablekit.linalg.KroneckerSolver does,
# from its `vectors` (row-major) and `values`.
cdef int kronecker_solve(Py_ssize_t n_axes, const Py_ssize_t* sizes, const double** vectors,
                         const double** values, const double* lam, double weight,
                         double* x) noexcept nogil
