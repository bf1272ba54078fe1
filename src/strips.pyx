"""The rows of a model with several terms, and their products, without a design matrix.

A *strip* is four neighbouring coefficients: ``values[i, s, j]`` belongs to coefficient
``firsts[i, s] + j`` in row i. Each term is padded so that no strip runs past it, and lanes that
a row does not use are zero. A row whose weight or amount is zero may hold NaN.
"""

from libc.stdint cimport int32_t

from simd cimport *  # no-cython-lint

import numpy as np

cdef enum:
    MAX_AXES = 34
    RUN = 128  # rows whose strips stay in cache while each strip meets the others
    AHEAD = 8  # rows by which scattered places are fetched before their use


cdef struct Factor:
    const Py_ssize_t* first
    const double* values
    Py_ssize_t width, size


def pack(factors, Py_ssize_t start, Py_ssize_t stride, Py_ssize_t slot, int32_t[:, ::1] firsts,
         double[:, :, ::1] values):
    """Write the row-wise Kronecker product of some `splines` rows as strips, from `slot` on.

    The term begins at coefficient `start`, and its last axis is padded to `stride`.
    """
    cdef Factor axes[MAX_AXES]
    cdef const Py_ssize_t[::1] first
    cdef const double[:, ::1] given
    cdef Py_ssize_t n_axes = len(factors), entries = 1, axis, i, j, t, count, place, s
    for axis in range(n_axes):
        first, given, size = factors[axis]
        axes[axis] = Factor(&first[0], &given[0, 0], given.shape[1], size)
        entries *= given.shape[1] if axis < n_axes - 1 else 1
    cdef Py_ssize_t[::1] places = np.empty(entries, np.intp)
    cdef double[::1] scales = np.empty(entries)
    cdef Factor own, last = axes[n_axes - 1]
    cdef double scale
    cdef vec lanes
    cdef bint plain = n_axes == 1 and last.width <= 4
    with nogil:
        for i in range(firsts.shape[0] if plain else 0):
            firsts[i, slot] = <int32_t>(start + last.first[i])
            v_store(&values[i, slot, 0], zero_padded(last.values + i * last.width, last.width))
        for i in range(0 if plain else firsts.shape[0]):
            places[0], scales[0], count, s = 0, 1, 1, slot
            for axis in range(n_axes - 1):
                own = axes[axis]
                for t in range(count - 1, -1, -1):
                    place, scale = places[t] * own.size, scales[t]
                    for j in range(own.width):
                        places[t * own.width + j] = place + wrapped(own.first[i] + j, own.size)
                        scales[t * own.width + j] = scale * own.values[i * own.width + j]
                count *= own.width
            j = 0
            while j < last.width:
                lanes = zero_padded(last.values + i * last.width + j, last.width - j)
                for t in range(count):
                    firsts[i, s] = <int32_t>(start + places[t] * stride + last.first[i] + j)
                    v_store(&values[i, s, 0], v_mul(lanes, v_set(scales[t])))
                    s += 1
                j += 4


cdef inline Py_ssize_t wrapped(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return index if index < size else index % size


cdef inline vec zero_padded(const double* p, Py_ssize_t n) noexcept nogil:
    if n >= 4:
        return v_load64(p)
    if n == 1:
        return v_keep(v_first(1), v_set(p[0]))
    return v_keep(v_first(n), v_load_some(p, n))


cdef inline void add_outer(double* corner, Py_ssize_t stride, const vec* scales, Py_ssize_t width,
                           vec lanes) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(width):
        v_store(corner + j * stride, v_fma(scales[j], lanes, v_load64(corner + j * stride)))


cdef inline void meet(const int32_t* firsts, const double* values, Py_ssize_t own,
                      Py_ssize_t width, double weight, double* out,
                      Py_ssize_t stride) noexcept nogil:
    """Add one strip of a row times those before it, and times half of itself."""
    cdef vec scales[4]
    cdef Py_ssize_t j, other
    cdef double* rows = out + firsts[own] * stride
    for j in range(width):
        scales[j] = v_set(weight * values[4 * own + j])
    for other in range(own):
        add_outer(rows + firsts[other], stride, scales, width, v_load64(values + 4 * other))
    add_outer(rows + firsts[own], stride, scales, width,
              v_mul(v_set(0.5), v_load64(values + 4 * own)))


def products(const int32_t[:, ::1] firsts, const double[:, :, ::1] values,
             const Py_ssize_t[::1] widths, Py_ssize_t skipped, const double[::1] weights,
             double[:, ::1] out):
    """Add the weighted products of the strips, but not those among the first, `skipped` ones.

    `out` has a row for each coefficient of the others. Its square part gives their X'WX once its
    transpose is added. `widths` has the lanes that each strip uses; narrow ones are best put last.
    """
    cdef Py_ssize_t n = firsts.shape[0], stride = out.shape[1], run, own, i
    cdef double* corner = &out[0, 0]
    with nogil:
        for run in range((n + RUN - 1) // RUN):
            for own in range(skipped, firsts.shape[1]):
                for i in range(run * RUN, min(n, (run + 1) * RUN)):
                    # Constant widths give each case its own unrolled loop.
                    if weights[i] == 0:
                        continue
                    elif widths[own] == 1:
                        meet(&firsts[i, 0], &values[i, 0, 0], own, 1, weights[i], corner, stride)
                    else:
                        meet(&firsts[i, 0], &values[i, 0, 0], own, 4, weights[i], corner, stride)


def scatter(const int32_t[:, ::1] firsts, const double[:, :, ::1] values,
            const double[:, :] amounts, double[:, ::1] out):
    """Add ``amounts @ X`` to `out`."""
    cdef Py_ssize_t k, i, s
    cdef double* target
    cdef vec amount
    with nogil:
        for k in range(amounts.shape[0]):
            for i in range(firsts.shape[0]):
                if amounts[k, i] != 0:
                    amount = v_set(amounts[k, i])
                    for s in range(firsts.shape[1]):
                        target = &out[k, firsts[i, s]]
                        v_store(target, v_fma(amount, v_load64(&values[i, s, 0]), v_load64(target)))


def gather(const int32_t[:, ::1] firsts, const double[:, :, ::1] values,
           const double[:, ::1] coef):
    """``coef @ X.T``."""
    cdef Py_ssize_t n = firsts.shape[0], run, k, i, s
    cdef double[:, ::1] out = np.empty((coef.shape[0], n))
    cdef vec total
    with nogil:
        for run in range((n + RUN - 1) // RUN):
            for k in range(coef.shape[0]):
                for i in range(run * RUN, min(n, (run + 1) * RUN)):
                    total = v_set(0)
                    for s in range(firsts.shape[1]):
                        total = v_fma(v_load64(&values[i, s, 0]), v_load64(&coef[k, firsts[i, s]]),
                                      total)
                    out[k, i] = v_sum(total)
    return out.base


def link(const int32_t[:, ::1] firsts, const double[:, :, ::1] values,
         const Py_ssize_t[::1] widths, const Py_ssize_t[::1] fold, const double[:, ::1] dense,
         const Py_ssize_t[::1] dense_places, const int32_t[:, ::1] nodes,
         const double[:, ::1] amounts, double[:, ::1] out):
    """Add row i of X, times ``amounts[a, i]``, to row ``nodes[a, i]`` of `out`.

    `out` is not padded: `fold` has the coefficient at each padded place. X also has some `dense`
    columns.
    """
    cdef Py_ssize_t n = firsts.shape[0], a, i, s, j
    cdef const Py_ssize_t* places
    cdef double* row
    cdef double amount
    with nogil:
        for i in range(n):
            for a in range(nodes.shape[0]):
                row, amount = &out[nodes[a, i], 0], amounts[a, i]
                if i + AHEAD < n:
                    for s in range(firsts.shape[1]):
                        prefetch(&out[nodes[a, i + AHEAD], fold[firsts[i + AHEAD, s]]])
                if amount == 0:
                    continue
                for s in range(firsts.shape[1]):
                    places = &fold[firsts[i, s]]
                    if places[3] == places[0] + 3:
                        v_store(row + places[0], v_fma(v_set(amount), v_load64(&values[i, s, 0]),
                                                       v_load64(row + places[0])))
                    else:
                        for j in range(min(widths[s], 4)):
                            row[places[j]] += amount * values[i, s, j]
                for j in range(dense.shape[1]):
                    row[dense_places[j]] += amount * dense[i, j]
