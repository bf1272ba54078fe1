"""Median polish: of one matrix, of many, of long data, or through a caller's own sweep."""

from cpython.pycapsule cimport PyCapsule_New
from libc.float cimport DBL_EPSILON, DBL_MAX  # no-cython-lint
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, log, pow, sqrt  # no-cython-lint
from libc.stdint cimport int32_t, uint64_t  # no-cython-lint
from libc.stdlib cimport calloc, free, malloc  # no-cython-lint
from libc.string cimport memcpy, memset  # no-cython-lint

from forest cimport count_roots, join_matrix
from simd cimport *  # no-cython-lint

import numpy as np


cdef enum:
    CONVERGED = 0
    NOT_CONVERGED = 1
    EMPTY = 2
    INFINITE = 3
    OUT_OF_MEMORY = 4
    INTERRUPTED = 8

include "selection.pxi"
include "short_lines.pxi"
include "long_lines.pxi"
include "iteration.pxi"

STATUS = {"converged": CONVERGED, "unconverged": NOT_CONVERGED, "infinite": INFINITE}


cdef int checked(int status) except -1:
    if status == OUT_OF_MEMORY:
        raise MemoryError("no room for the working space of a median")
    return status


cdef inline Lines rows_of(const real[:, :] x) noexcept:
    cdef Py_ssize_t size = sizeof(real)
    return Lines(x.shape[0], x.shape[1], x.strides[0] // size, x.strides[1] // size, NULL)


cdef Polish prepare(effects, double tol, Py_ssize_t max_iter):
    cdef Polish polish
    cdef double[::1] effect
    memset(&polish, 0, sizeof(Polish))
    polish.n_axes, polish.tol, polish.max_iter = len(effects), tol, max_iter
    for axis in range(polish.n_axes):
        effect = effects[axis]
        polish.effects[axis], polish.sizes[axis] = &effect[0], effect.shape[0]
    return polish


def row_medians(const real[:, :] x, const double[::1] offset, double limit):
    """Medians of the rows of ``x - offset``, and (deviation, count, infinite) over them all."""
    cdef double[::1] out = np.empty(x.shape[0])
    cdef Lines lines = rows_of(x)
    cdef Totals totals = Totals(0, 0, False)
    cdef int status
    lines.offset = &offset[0]
    with nogil:
        status = line_medians(&x[0, 0], &lines, &out[0], limit, &totals)
    checked(status)
    return out.base, totals.deviation, totals.count, totals.infinite


def sample(const real[:, :] x):
    """A fixed sample of the values that are not missing."""
    cdef double[::1] out = np.empty(MAX_SAMPLE)
    cdef Lines lines = rows_of(x)
    cdef Py_ssize_t n
    with nogil:
        n = sample_values(&x[0, 0], &lines, &out[0])
    return out.base[:n]


def matrix(const real[:, :] x, effects, double tol, Py_ssize_t max_iter):
    """Polish on this thread, into `effects`. Returns status, overall, n_iter and n_obs."""
    cdef Polish polish = prepare(effects, tol, max_iter)
    cdef Lines lines = rows_of(x)
    cdef int status
    with nogil:
        status = polish_matrix(&x[0, 0], lines.stride, lines.step, &polish)
    return checked(status), polish.overall, polish.n_iter, polish.n_obs


cdef int sweep_by_callback(void* data, Polish* polish, int axis, double limit,
                           Totals* totals) noexcept with gil:
    context = <list>data
    try:
        totals.deviation, totals.count, totals.infinite = context[0](axis, limit)
    except BaseException as error:
        context.append(error)
        return INTERRUPTED
    return 0


def steered(sweep, effects, const double[::1] values, double tol, Py_ssize_t max_iter):
    """As `matrix`, but ``sweep(axis, limit)`` sets that axis's effects and returns the totals.

    `values` is a sample of the data.
    """
    cdef Polish polish = prepare(effects, tol, max_iter)
    cdef double thinned[MAX_SAMPLE + SLACK]
    cdef Lines line = Lines(1, values.shape[0], 0, 1, NULL)
    cdef Py_ssize_t i, n = line.length
    cdef int status
    if n > MAX_SAMPLE:
        n = sample_values(&values[0], &line, thinned)
    else:
        for i in range(n):
            thinned[i] = values[i]
    set_scales(&polish, thinned, n)
    context = [sweep]
    with nogil:
        status = iterate(&polish, sweep_by_callback, <void*>context)
    if status == INTERRUPTED:
        raise context.pop()
    return checked(status), polish.overall, polish.n_iter, polish.n_obs


cdef inline void record(double* outcome, int status, Polish* polish) noexcept nogil:
    outcome[0], outcome[1] = status, polish.overall
    outcome[2], outcome[3] = polish.n_iter, polish.n_obs


def row_groups(const real[:, :] x, const Py_ssize_t[::1] order, const Py_ssize_t[::1] starts,
               bint columns_first, double tol, Py_ssize_t max_iter):
    """Polish each group g: the rows ``order[starts[g]:starts[g + 1]]`` of `x`.

    Returns the row effects in that order, the column effects, and for each group its status,
    overall, n_iter, n_obs and n_components.
    """
    cdef Py_ssize_t g, i, j, n, width = x.shape[1], tallest = np.diff(starts).max()
    cdef double[::1] cells = np.empty(tallest * width), row = np.empty(order.shape[0])
    cdef double[:, ::1] col = np.empty((len(starts) - 1, width))
    cdef double[:, ::1] outcomes = np.empty((len(starts) - 1, 5))
    cdef Py_ssize_t[::1] parent = np.empty(tallest + width, np.intp)
    cdef Polish polish = prepare((), tol, max_iter)
    cdef Py_ssize_t step = rows_of(x).step
    cdef const real* source
    cdef double* table = &cells[0]
    cdef int status = 0
    with nogil:
        for g in range(starts.shape[0] - 1):
            n = starts[g + 1] - starts[g]
            for i in range(n):
                source = &x[order[starts[g] + i], 0]
                if step == 1 and real is double:
                    memcpy(table + i * width, source, width * sizeof(double))
                    continue
                for j in range(width):
                    table[i * width + j] = source[j * step]
            # The next group travels from memory while this one is polished.
            for i in range(starts[g + 1], min(starts[g + 1] + n, order.shape[0])):
                for j in range(0, min(width, 256), 8):
                    prefetch(&x[order[i], j])
            polish.sizes[columns_first], polish.effects[columns_first] = n, &row[starts[g]]
            polish.sizes[1 - columns_first], polish.effects[1 - columns_first] = width, &col[g, 0]
            if columns_first:
                status = polish_matrix(table, 1, width, &polish)
            else:
                status = polish_matrix(table, width, 1, &polish)
            if status == OUT_OF_MEMORY:
                break
            record(&outcomes[g, 0], status, &polish)
            outcomes[g, 4] = 1
            if polish.n_obs < n * width:
                join_matrix(table, n, width, width, 1, &parent[0])
                outcomes[g, 4] = count_roots(&parent[0], n + width)
    checked(status)
    return row.base, col.base, outcomes.base


def group_residuals(const real[:, :] x, const double[::1] row, const int32_t[::1] group,
                    const double[:, :] col, double[:, :] out):
    """Write ``x[i, j] - row[i] - col[group[i], j]``. The rows of `col` are contiguous."""
    cdef Py_ssize_t i, j, step = rows_of(x).step, out_step = out.strides[1] // 8
    cdef const real* source
    cdef const double* columns
    cdef double* target
    cdef double own
    with nogil:
        for i in range(x.shape[0]):
            source, columns, target, own = &x[i, 0], &col[group[i], 0], &out[i, 0], row[i]
            for j in range(x.shape[1]):
                target[j * out_step] = source[j * step] - (own + columns[j])


cdef struct Segments:
    # Long data sorted by one axis: level i owns the places from starts[i] to starts[i + 1].
    const double* values
    const Py_ssize_t* starts
    const Py_ssize_t* others  # for each place, where the other axes' effects are in `effects`
    Py_ssize_t n_others
    const double* effects


cdef int segment_medians(const Segments* segments, Py_ssize_t count, double* out, double limit,
                         Totals* totals) noexcept nogil:
    cdef Py_ssize_t level, place, k, n, longest = 0
    cdef const Py_ssize_t* starts = segments.starts
    cdef double* line
    cdef double value
    for level in range(count):
        longest = max(longest, starts[level + 1] - starts[level])
    line = <double*>malloc(3 * (longest + SLACK) * sizeof(double))
    if not line:
        return OUT_OF_MEMORY
    for level in range(count):
        n = 0
        for place in range(starts[level], starts[level + 1]):
            value = segments.values[place]
            for k in range(place * segments.n_others, (place + 1) * segments.n_others):
                value -= segments.effects[segments.others[k]]
            line[n] = value
            n += value == value
        out[level] = median_of_values(line, n, line + longest + SLACK, limit, totals)
    free(line)
    return 0


cdef Segments segments_of(const double[::1] values, const Py_ssize_t[::1] starts,
                          const Py_ssize_t[:, ::1] others, const double[::1] effects):
    cdef Segments segments = Segments(&values[0], &starts[0], NULL, others.shape[1], &effects[0])
    if segments.n_others:
        segments.others = &others[0, 0]
    return segments


def level_medians(values, starts, others, effects, double limit):
    """As `row_medians`, for long data sorted by level. See `Segments` for the arguments."""
    cdef Segments segments = segments_of(values, starts, others, effects)
    cdef double[::1] out = np.empty(len(starts) - 1)
    cdef Totals totals = Totals(0, 0, False)
    cdef int status
    with nogil:
        status = segment_medians(&segments, out.shape[0], &out[0], limit, &totals)
    checked(status)
    return out.base, totals.deviation, totals.count, totals.infinite


cdef int sweep_segments(void* data, Polish* polish, int axis, double limit,
                        Totals* totals) noexcept nogil:
    return segment_medians(<Segments*>data + axis, polish.sizes[axis], polish.effects[axis],
                           limit, totals)


def long_groups(sortings, const Py_ssize_t[:, :] bounds, double[::1] effects,
                Py_ssize_t second_start, double tol, Py_ssize_t max_iter,
                double[:, ::1] outcomes):
    """Polish each group g of long data, which owns levels ``bounds[g]:bounds[g + 1]`` of two axes.

    `sortings` holds (values, starts, others) for each axis. The second axis's effects begin at
    `second_start`.
    """
    cdef Segments whole[2]
    cdef Segments group[2]
    cdef double drawn[MAX_SAMPLE + SLACK]
    cdef Polish polish = prepare((), tol, max_iter)
    cdef Lines line = Lines(1, 0, 0, 1, NULL)
    cdef Py_ssize_t g, axis, n
    cdef int status = 0
    for axis in range(2):
        values, starts, others = sortings[axis]
        whole[axis] = segments_of(values, starts, others, effects)
    polish.n_axes = 2
    with nogil:
        for g in range(bounds.shape[0] - 1):
            for axis in range(2):
                group[axis] = whole[axis]
                group[axis].starts += bounds[g, axis]
                polish.sizes[axis] = bounds[g + 1, axis] - bounds[g, axis]
                polish.effects[axis] = &effects[0] + axis * second_start + bounds[g, axis]
            line.length = group[0].starts[polish.sizes[0]] - group[0].starts[0]
            n = sample_values(group[0].values + group[0].starts[0], &line, drawn)
            set_scales(&polish, drawn, n)
            status = iterate(&polish, sweep_segments, group)
            if status == OUT_OF_MEMORY:
                break
            record(&outcomes[g, 0], status, &polish)
    checked(status)


cdef int exported_median(const double* x, Py_ssize_t n, Py_ssize_t step,
                         double* out) noexcept nogil:
    cdef Lines line = Lines(1, n, 0, step, NULL)
    cdef Totals totals = Totals(0, 0, False)
    return line_medians(x, &line, out, -1, &totals)


cdef int exported_polish(const double* x, Py_ssize_t n_rows, Py_ssize_t n_columns,
                         Py_ssize_t stride, Py_ssize_t step, double tol, Py_ssize_t max_iter,
                         double* overall, double* row, double* col,
                         Py_ssize_t* n_iter) noexcept nogil:
    cdef Polish polish
    cdef int status
    polish.tol, polish.max_iter = tol, max_iter
    polish.sizes[0], polish.sizes[1] = n_rows, n_columns
    polish.effects[0], polish.effects[1] = row, col
    status = polish_matrix(x, stride, step, &polish)
    overall[0], n_iter[0] = polish.overall, polish.n_iter
    return status


# A module built once per CPU level cannot be cimported, so `cython_api` takes these pointers.
EXPORTS = {
    "median": PyCapsule_New(<void*>exported_median, NULL, NULL),
    "median_polish": PyCapsule_New(<void*>exported_polish, NULL, NULL),
}
