"""The public Cython interface, which forwards to the kernels of the chosen CPU level."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN

from tablekit._kernels import kronecker, polish

ctypedef int (*Median)(const double*, Py_ssize_t, Py_ssize_t, double*) noexcept nogil
ctypedef int (*Polish)(const double*, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, double,
                       Py_ssize_t, double*, double*, double*, Py_ssize_t*) noexcept nogil
ctypedef int (*Assembly)(Py_ssize_t, const Py_ssize_t*, const Py_ssize_t*, const double**, double,
                         double*, Py_ssize_t) noexcept nogil
ctypedef int (*Solve)(Py_ssize_t, const Py_ssize_t*, const double**, const double**, const double*,
                      double, double*) noexcept nogil

cdef Median line_median = <Median>PyCapsule_GetPointer(polish.EXPORTS["median"], NULL)
cdef Polish polish_matrix = <Polish>PyCapsule_GetPointer(polish.EXPORTS["median_polish"], NULL)
cdef Assembly assemble = <Assembly>PyCapsule_GetPointer(kronecker.EXPORTS["assemble"], NULL)
cdef Solve solve = <Solve>PyCapsule_GetPointer(kronecker.EXPORTS["solve"], NULL)


cdef double median(const double* x, Py_ssize_t n, Py_ssize_t step) noexcept nogil:
    cdef double out = NAN
    return NAN if n < 1 or line_median(x, n, step, &out) else out


cdef int median_polish(const double* x, Py_ssize_t n_rows, Py_ssize_t n_columns,
                       Py_ssize_t row_stride, Py_ssize_t column_stride, double tol,
                       Py_ssize_t max_iter, double* overall, double* row, double* col,
                       Py_ssize_t* n_iter) noexcept nogil:
    if n_rows < 1 or n_columns < 1 or max_iter < 1 or not tol >= 0:
        return BAD_ARGUMENT
    return polish_matrix(x, n_rows, n_columns, row_stride, column_stride, tol, max_iter, overall,
                         row, col, n_iter)


cdef inline bint sound(Py_ssize_t n_axes, const Py_ssize_t* sizes) noexcept nogil:
    cdef Py_ssize_t axis
    for axis in range(n_axes):
        if sizes[axis] < 1:
            return False
    return 0 < n_axes <= 32


cdef int add_kronecker_band(Py_ssize_t n_axes, const Py_ssize_t* sizes, const Py_ssize_t* widths,
                            const double** bands, double scale, double* out,
                            Py_ssize_t out_width) noexcept nogil:
    cdef Py_ssize_t axis, reach = 0
    if not (sound(n_axes, sizes) and sound(n_axes, widths)):
        return BAD_ARGUMENT
    for axis in range(n_axes):
        reach = reach * sizes[axis] + min(widths[axis], sizes[axis]) - 1
    if out_width <= reach:
        return BAD_ARGUMENT
    return OUT_OF_MEMORY if assemble(n_axes, sizes, widths, bands, scale, out, out_width) else 0


cdef int kronecker_solve(Py_ssize_t n_axes, const Py_ssize_t* sizes, const double** vectors,
                         const double** values, const double* lam, double weight,
                         double* x) noexcept nogil:
    if not sound(n_axes, sizes):
        return BAD_ARGUMENT
    return OUT_OF_MEMORY if solve(n_axes, sizes, vectors, values, lam, weight, x) else 0
