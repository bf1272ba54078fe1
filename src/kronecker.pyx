"""Kronecker products: applying them, solving with them, and assembling their bands.

A *tensor band* holds a sum of Kronecker products of symmetric band matrices. For axes of sizes
k1, k2, ... and band widths w1, w2, ... it has shape (k1 w1, k2 w2, ...). On each axis, place
``i * w + o`` stands for the entries (i, i + o) and (i + o, i), which wrap on a cyclic axis.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.math cimport log
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from blas cimport gemm

import math

import numpy as np

cdef enum:
    MAX_AXES = 32


cdef struct Factors:
    # Row-major matrices; NULL is an identity.
    Py_ssize_t count
    const double* matrices[MAX_AXES]
    Py_ssize_t rows[MAX_AXES]
    Py_ssize_t columns[MAX_AXES]


cdef Factors factors_of(matrices, shape):
    cdef Factors factors
    cdef const double[:, ::1] matrix
    factors.count = len(matrices)
    for axis in range(factors.count):
        factors.matrices[axis], factors.rows[axis] = NULL, shape[axis]
        factors.columns[axis] = shape[axis]
        if matrices[axis] is not None:
            matrix = matrices[axis]
            factors.matrices[axis] = &matrix[0, 0]
            factors.rows[axis], factors.columns[axis] = matrix.shape[0], matrix.shape[1]
    return factors


cdef int multiply(Factors* factors, bint transposed, const double* x,
                  double* out) noexcept nogil:
    """out = (A1 (x) A2 (x) ...) x. Each step treats the first axis and rotates it to the back."""
    cdef Py_ssize_t axis, i, j, given, made, rest, size = 1, largest
    cdef const Py_ssize_t* inputs = &factors.rows[0] if transposed else &factors.columns[0]
    cdef const Py_ssize_t* outputs = &factors.columns[0] if transposed else &factors.rows[0]
    cdef double* work
    cdef double* target
    for axis in range(factors.count):
        size *= inputs[axis]
    largest = rest = size
    for axis in range(factors.count):
        rest = rest // inputs[axis] * outputs[axis]
        largest = max(largest, rest)
    work = <double*>malloc(2 * largest * sizeof(double))
    if not work:
        return -1
    for axis in range(factors.count):
        given, made = inputs[axis], outputs[axis]
        target, rest = work + (axis & 1) * largest, size // given
        if not factors.matrices[axis]:
            for j in range(rest):
                for i in range(given):
                    target[j * given + i] = x[i * rest + j]
        elif transposed:
            gemm("N", "T", made, rest, given, 1, factors.matrices[axis], made, x, rest,
                 0, target, made)
        else:
            gemm("T", "T", made, rest, given, 1, factors.matrices[axis], given, x, rest,
                 0, target, made)
        x, size = target, rest * made
    memcpy(out, x, size * sizeof(double))
    free(work)
    return 0


def apply(matrices, x, bint transposed=False):
    """Multiply each axis of a C-ordered array by its matrix (None for an identity)."""
    cdef Factors factors = factors_of(matrices, x.shape)
    cdef const double[::1] flat = x.reshape(-1)
    cdef int status
    out = np.empty([factors.columns[axis] if transposed else factors.rows[axis]
                    for axis in range(factors.count)])
    cdef double[::1] target = out.reshape(-1)
    with nogil:
        status = multiply(&factors, transposed, &flat[0], &target[0])
    if status:
        raise MemoryError("no room for a Kronecker product")
    return out


cdef int solve_diagonalised(Py_ssize_t n_axes, const Py_ssize_t* sizes, const double** vectors,
                            const double** values, const double* lam, double weight,
                            double* x) noexcept nogil:
    cdef Factors factors
    cdef Py_ssize_t axis, i, line, size = 1, last = n_axes - 1
    cdef double base
    factors.count = n_axes
    for axis in range(n_axes):
        factors.matrices[axis] = vectors[axis]
        factors.rows[axis] = factors.columns[axis] = sizes[axis]
        size *= sizes[axis]
    if multiply(&factors, True, x, x):
        return -1
    for line in range(size // sizes[last]):
        base, i = weight, line
        for axis in range(last - 1, -1, -1):
            base += lam[axis] * values[axis][i % sizes[axis]]
            i //= sizes[axis]
        for i in range(sizes[last]):
            x[line * sizes[last] + i] /= base + lam[last] * values[last][i]
    return multiply(&factors, False, x, x)


def solve(vectors, values, const double[::1] lam, double weight, rhs):
    """Solve ``(weight M + sum of lam P) x = rhs`` from each axis's eigenpairs of (S, M)."""
    cdef Factors factors = factors_of(vectors, rhs.shape)
    cdef const double* spectra[MAX_AXES]
    cdef const double[::1] spectrum
    cdef int status
    out = np.array(rhs, float, order="C")
    cdef double[::1] x = out.reshape(-1)
    for axis in range(factors.count):
        spectrum = values[axis]
        spectra[axis] = &spectrum[0]
    with nogil:
        status = solve_diagonalised(factors.count, factors.rows, factors.matrices, spectra,
                                    &lam[0], weight, &x[0])
    if status:
        raise MemoryError("no room for a Kronecker product")
    return out


def spectrum(values, const double[::1] lam, double weight=0):
    """``weight + sum of lam * values`` for every mode, and the sum of the positive ones' logs."""
    cdef double[::1] total = np.empty(math.prod(map(len, values)))
    cdef const double[::1] own
    cdef Py_ssize_t axis, i, j, size = 1
    cdef double base, product = 1, logs = 0
    total[0] = weight
    for axis in range(lam.shape[0]):
        own = values[axis]
        for i in range(size - 1, -1, -1):
            base = total[i]
            for j in range(own.shape[0]):
                total[i * own.shape[0] + j] = base + lam[axis] * own[j]
        size *= own.shape[0]
    # One logarithm serves a run of factors, for as long as their product stays in range.
    for i in range(size):
        if 1e-100 < total[i] < 1e100:
            product *= total[i]
        elif total[i] > 0:
            logs += log(total[i])
        if not 1e-200 < product < 1e200:
            logs, product = logs + log(product), 1
    return total.base.reshape([len(one) for one in values]), logs + log(product)


def shares(values, const double[::1] lam, const double[::1] total):
    """Each axis's part of a `spectrum` over the whole, as axes x modes; zero where that is zero."""
    cdef double[:, ::1] out = np.empty((lam.shape[0], total.shape[0]))
    cdef const double[::1] own
    cdef Py_ssize_t axis, i, j, place, run = total.shape[0]
    for axis in range(lam.shape[0]):
        own, place = values[axis], 0
        run //= own.shape[0]
        while place < total.shape[0]:
            for j in range(own.shape[0]):
                for i in range(place, place + run):
                    out[axis, i] = lam[axis] * own[j] / total[i] if total[i] else 0
                place += run
    return out.base


cdef double walk_product(const Factors* bands, Py_ssize_t axis, double scale, double* tensor,
                         Py_ssize_t size, bint add) noexcept nogil:
    cdef Py_ssize_t i, n = bands.rows[axis] * bands.columns[axis]
    cdef const double* band = bands.matrices[axis]
    cdef double total = 0
    if axis + 1 < bands.count:
        for i in range(n):
            if band[i] != 0:
                total += walk_product(bands, axis + 1, scale * band[i], tensor + i * (size // n),
                                      size // n, add)
    elif add:
        for i in range(n):
            tensor[i] += scale * band[i]
    else:
        for i in range(n):
            total += tensor[i] * band[i]
        total *= scale
    return total


def add_product(double[::1] tensor, bands, double scale):
    """Add a multiple of the Kronecker product of one (size x width) band per axis."""
    cdef Factors factors = factors_of(bands, [0] * len(bands))
    with nogil:
        walk_product(&factors, 0, scale, &tensor[0], tensor.shape[0], True)


def dot_product(const double[::1] tensor, bands):
    """The inner product of a tensor band with such a product."""
    cdef Factors factors = factors_of(bands, [0] * len(bands))
    cdef double total
    with nogil:
        total = walk_product(&factors, 0, 1, <double*>&tensor[0], tensor.shape[0], False)
    return total


cdef enum:
    SPREAD    # the tensor band into a band
    FOLD      # a band into a tensor band, so that their inner product is a trace
    MULTIPLY  # a vector by the tensor band
    OUTER     # a vector's outer product into a tensor band, as FOLD


cdef struct Walk:
    # Axes from slowest to fastest in the matrix.
    Py_ssize_t count
    Py_ssize_t sizes[MAX_AXES]
    Py_ssize_t widths[MAX_AXES]
    Py_ssize_t tensor_strides[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]
    bint cyclic[MAX_AXES]
    bint interleaved
    const Py_ssize_t* diagonals  # where each subdiagonal is stored, or NULL for in order
    Py_ssize_t band_stride
    double* tensor
    double* band  # or the vector that is multiplied
    double* out


cdef inline Py_ssize_t position(const Walk* walk, Py_ssize_t axis, Py_ssize_t i) noexcept nogil:
    """A cyclic axis runs 0, k - 1, 1, k - 2, ..., which keeps its two ends within the band."""
    if walk.cyclic[axis] and walk.interleaved:
        i = 2 * i if 2 * i < walk.sizes[axis] else 2 * (walk.sizes[axis] - i) - 1
    return i * walk.strides[axis]


cdef inline void visit(const Walk* walk, int action, Py_ssize_t row, Py_ssize_t column,
                       double* entry) noexcept nogil:
    cdef Py_ssize_t offset = row - column
    if action == MULTIPLY:
        walk.out[row] += entry[0] * walk.band[column]
        if offset:
            walk.out[column] += entry[0] * walk.band[row]
    elif action == OUTER:
        entry[0] += (2 if offset else 1) * walk.band[row] * walk.band[column]
    elif action == SPREAD:
        offset = walk.diagonals[offset] if walk.diagonals else offset
        walk.band[column * walk.band_stride + offset] += entry[0]
    else:
        entry[0] += (2 if offset else 1) * walk.band[column * walk.band_stride + offset]


cdef inline void walk_line(const Walk* walk, int action, Py_ssize_t row, Py_ssize_t column,
                           double* tensor) noexcept nogil:
    """The fastest axis, when it is not cyclic."""
    cdef Py_ssize_t last = walk.count - 1, size = walk.sizes[last], width = walk.widths[last]
    cdef Py_ssize_t i, o, step = walk.tensor_strides[last]
    for o in range(min(width, size)):
        for i in range(size - o):
            visit(walk, action, row + i + o, column + i, tensor + (i * width + o) * step)
        for i in range(size - o if o and row != column else 0):
            visit(walk, action, row + i, column + i + o, tensor + (i * width + o) * step)


cdef void walk_entries(const Walk* walk, int action, Py_ssize_t axis, Py_ssize_t row,
                       Py_ssize_t column, double* tensor) noexcept nogil:
    """Visit the lower triangle. Once row exceeds column, the faster axes cannot undo that."""
    cdef Py_ssize_t i, j, o, a, b, size, width
    cdef double* inner
    if axis == walk.count:
        visit(walk, action, row, column, tensor)
    elif axis == walk.count - 1 and not walk.cyclic[axis]:
        if action == SPREAD:
            walk_line(walk, SPREAD, row, column, tensor)
        elif action == FOLD:
            walk_line(walk, FOLD, row, column, tensor)
        elif action == OUTER:
            walk_line(walk, OUTER, row, column, tensor)
        else:
            walk_line(walk, MULTIPLY, row, column, tensor)
    else:
        size, width = walk.sizes[axis], walk.widths[axis]
        for i in range(size):
            for o in range(width if walk.cyclic[axis] else min(width, size - i)):
                j = (i + o) % size
                a, b = position(walk, axis, j), position(walk, axis, i)
                inner = tensor + (i * width + o) * walk.tensor_strides[axis]
                if row != column or a >= b:
                    walk_entries(walk, action, axis + 1, row + a, column + b, inner)
                if o and (row != column or b >= a):
                    walk_entries(walk, action, axis + 1, row + b, column + a, inner)


cdef Walk plan_walk(Py_ssize_t n_axes, const Py_ssize_t* sizes, const Py_ssize_t* widths,
                    const Py_ssize_t* cyclic, const Py_ssize_t* order) noexcept nogil:
    cdef Walk walk
    cdef Py_ssize_t place, axis, later, stride = 1
    walk.count, walk.interleaved, walk.diagonals = n_axes, True, NULL
    for place in range(n_axes - 1, -1, -1):
        axis = order[place] if order else place
        walk.sizes[place], walk.widths[place] = sizes[axis], widths[axis]
        walk.cyclic[place], walk.strides[place] = cyclic[axis] if cyclic else False, stride
        stride *= sizes[axis]
        walk.tensor_strides[place] = 1
        for later in range(axis + 1, n_axes):
            walk.tensor_strides[place] *= sizes[later] * widths[later]
    return walk


def transfer(const Py_ssize_t[:, ::1] layout, const double[::1] tensor, const double[:, ::1] band,
             bint fold, const Py_ssize_t[::1] diagonals=None):
    """Add a tensor band to a band or, with `fold`, the reverse.

    The rows of `layout` are the axes' sizes, widths, whether cyclic, and their order in the band.
    """
    cdef Walk walk = plan_walk(layout.shape[1], &layout[0, 0], &layout[1, 0], &layout[2, 0],
                               &layout[3, 0])
    walk.band, walk.band_stride = <double*>&band[0, 0], band.shape[1]
    if diagonals is not None:
        walk.diagonals = &diagonals[0]
    with nogil:
        walk_entries(&walk, FOLD if fold else SPREAD, 0, 0, 0, <double*>&tensor[0])


def times(const Py_ssize_t[:, ::1] layout, const double[::1] tensor, const double[::1] x,
          bint outer=False):
    """The product of a tensor band and a vector in C order; or fold x x' into the tensor."""
    cdef Walk walk = plan_walk(layout.shape[1], &layout[0, 0], &layout[1, 0], &layout[2, 0], NULL)
    cdef double[::1] out = np.zeros(x.shape[0])
    walk.interleaved, walk.band, walk.out = False, <double*>&x[0], &out[0]
    with nogil:
        walk_entries(&walk, OUTER if outer else MULTIPLY, 0, 0, 0, <double*>&tensor[0])
    return out.base


cdef int exported_assembly(Py_ssize_t n_axes, const Py_ssize_t* sizes, const Py_ssize_t* widths,
                           const double** bands, double scale, double* out,
                           Py_ssize_t out_stride) noexcept nogil:
    cdef Factors factors
    cdef Walk walk = plan_walk(n_axes, sizes, widths, NULL, NULL)
    cdef Py_ssize_t axis, i, size = 1
    cdef double* tensor
    factors.count = n_axes
    for axis in range(n_axes):
        factors.matrices[axis], factors.rows[axis] = bands[axis], sizes[axis]
        factors.columns[axis] = widths[axis]
        size *= sizes[axis] * widths[axis]
    tensor = <double*>malloc(size * sizeof(double))
    if not tensor:
        return -1
    for i in range(size):
        tensor[i] = 0
    walk_product(&factors, 0, scale, tensor, size, True)
    walk.band, walk.band_stride = out, out_stride
    walk_entries(&walk, SPREAD, 0, 0, 0, tensor)
    free(tensor)
    return 0


EXPORTS = {
    "assemble": PyCapsule_New(<void*>exported_assembly, NULL, NULL),
    "solve": PyCapsule_New(<void*>solve_diagonalised, NULL, NULL),
}
