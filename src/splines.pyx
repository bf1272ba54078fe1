"""Tensor-product bases at points and on grids, without a design matrix.

The *rows* of an axis are (first, values, size): at point i, ``values[i, j]`` belongs to function
``(first[i] + j) % size``. *Squared* rows hold their products in pairs, laid out as in a tensor
band (see `kronecker`): they give B'WB from weights, and variances from a covariance.
"""

from libc.math cimport floor, isnan

from simd cimport *  # no-cython-lint

import numpy as np

cdef enum:
    MAX_AXES = 32


def pieces(const double[::1] knots, Py_ssize_t degree):
    """The B-splines on each span of ``knots[degree:-degree]``, as `rows` takes their powers."""
    cdef Py_ssize_t count = knots.shape[0] - 2 * degree - 1, span, d, j, k
    cdef double[:, :, ::1] powers = np.zeros((count, degree + 1, degree + 1))
    cdef double start, length, low, reach, handed
    for span in range(count):
        start, length = knots[span + degree], knots[span + degree + 1] - knots[span + degree]
        powers[span, degree, 0] = 1
        # Cox and de Boor: each function hands the share (x - low) / reach of itself to the next.
        for d in range(1, degree + 1):
            for j in range(d - 1, -1, -1):
                low = knots[span + degree + 1 - d + j]
                reach = knots[span + degree + 1 + j] - low
                for k in range(degree + 1):
                    handed = powers[span, k, j] * (start - low) / reach
                    if k < degree:
                        handed += powers[span, k + 1, j] * length / reach
                    powers[span, k, j] -= handed
                    powers[span, k, j + 1] += handed
    return powers.base


cdef inline Py_ssize_t bucket_of(double value, double low, double scale,
                                 Py_ssize_t n_buckets) noexcept nogil:
    cdef double place = (value - low) * scale
    place = place if place > 0 else 0
    return <Py_ssize_t>(place if place < n_buckets - 1 else n_buckets - 1)


cdef inline vec cubics_at(const double* powers, vec t) noexcept nogil:
    cdef vec total = v_fma(v_load64(powers), t, v_load64(powers + 4))
    return v_fma(v_fma(total, t, v_load64(powers + 8)), t, v_load64(powers + 12))


cdef inline void polynomials_at(const double* powers, Py_ssize_t terms, Py_ssize_t width, double t,
                                double* out) noexcept nogil:
    cdef Py_ssize_t j, k
    for j in range(width):
        out[j] = 0
        for k in range(terms):
            out[j] = out[j] * t + powers[k * width + j]


def rows(const double[:] x, const double[::1] edges, const double[:, ::1] frames,
         const Py_ssize_t[::1] firsts, const double[:, :, ::1] powers, double period, double fill):
    """Rows of piecewise polynomials; `fill` where x is NaN.

    Piece s lies below ``edges[s]``. Its coefficients ``powers[s]`` (highest power first) are in
    ``(x - frames[s, 0]) * frames[s, 1]``. With a period, x is first wrapped to the first piece on.
    """
    cdef Py_ssize_t n = x.shape[0], width = powers.shape[2], terms = powers.shape[1]
    cdef Py_ssize_t[::1] first = np.empty(n, np.intp)
    cdef double[:, ::1] values = np.empty((n, width))
    cdef Py_ssize_t i, j, piece, end, middle, n_edges = edges.shape[0]
    # Even buckets leave most points with one candidate, where bisection would wait on each load.
    cdef Py_ssize_t n_buckets = min(32 * n_edges, max(n // 4, n_edges))
    n_buckets = n_buckets if 1 < n_edges < 8 * n else 1
    cdef Py_ssize_t[::1] below = np.zeros(n_buckets + 1, np.intp)
    cdef double low = edges[0] if n_buckets > 1 else 0
    cdef double scale = n_buckets / (edges[n_edges - 1] - low) if n_buckets > 1 else 0
    cdef const double* frame = &frames[0, 0]
    cdef const double* table = &powers[0, 0, 0]
    cdef double value, t
    cdef bint cubic = width == 4 and terms == 4
    with nogil:
        for i in range(n_edges if n_buckets > 1 else 0):
            below[bucket_of(edges[i], low, scale, n_buckets) + 1] += 1
        for i in range(n_buckets):
            below[i + 1] += below[i]
        below[n_buckets] = n_edges
        for i in range(n):
            value = x[i]
            if period:
                value -= period * floor((value - frame[0]) / period)
            j = bucket_of(value, low, scale, n_buckets)
            piece, end = below[j], below[j + 1]
            while piece < end:
                middle = (piece + end) >> 1
                j = -<Py_ssize_t>(edges[middle] <= value)
                piece, end = piece + ((middle + 1 - piece) & j), middle + ((end - middle) & j)
            first[i], t = firsts[piece], (value - frame[2 * piece]) * frame[2 * piece + 1]
            if isnan(value):
                for j in range(width):
                    values[i, j] = fill
            elif cubic:
                v_store(&values[i, 0], cubics_at(table + 16 * piece, v_set(t)))
            else:
                polynomials_at(table + terms * width * piece, terms, width, t, &values[i, 0])
    return first.base, values.base


cdef struct Axis:
    const Py_ssize_t* first
    const double* values
    Py_ssize_t width, size
    Py_ssize_t band    # places per function: the band's width if squared, else 1
    Py_ssize_t stride  # of a place, in the tensor


cdef inline Py_ssize_t wrapped(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return index if index < size else index % size


cdef inline Py_ssize_t branch(const Axis* axis, Py_ssize_t i, bint squared, Py_ssize_t count,
                              Py_ssize_t* places, double* scales) noexcept nogil:
    """Extend each of `count` (place, scale) pairs by the entries of one more axis, in place."""
    cdef const double* values = axis.values + i * axis.width
    cdef Py_ssize_t entries = axis.width * (axis.width + 1) // 2 if squared else axis.width
    cdef Py_ssize_t t, j, o, place, start, made
    cdef double scale
    for t in range(count - 1, -1, -1):
        start, scale, made = places[t], scales[t], t * entries
        for j in range(axis.width):
            place = start + wrapped(axis.first[i] + j, axis.size) * axis.band * axis.stride
            for o in range(axis.width - j if squared else 1):
                places[made] = place + o * axis.stride
                scales[made] = scale * values[j] * values[j + o] if squared else scale * values[j]
                made += 1
    return count * entries


cdef inline vec touch_cubic(bint squared, bint write, double* tensor, Py_ssize_t band,
                            double scale, const vec* lanes, vec total) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(4 if squared else 1):
        if write:
            v_store(tensor + band * j, v_fma(v_set(scale), lanes[j], v_load64(tensor + band * j)))
        else:
            total = v_fma(v_mul(v_set(scale), lanes[j]), v_load64(tensor + band * j), total)
    return total


cdef inline void sweep_points(const Axis* axes, Py_ssize_t n_axes, Py_ssize_t n, bint squared,
                              bint write, double* tensor, double* amounts, Py_ssize_t* places,
                              double* scales) noexcept nogil:
    """Add each point's row, times its amount, to the tensor; or read the amounts from it."""
    cdef const Axis* last = axes + n_axes - 1
    cdef bint cubic = last.width == 4 and (last.band >= 4 if squared else last.band == 1)
    cdef bint paired = cubic and n_axes == 2 and axes.width == 4 and (axes.band >= 4 or not squared)
    cdef Py_ssize_t i, t, j, o, axis, count
    cdef const double* values
    cdef double* corner
    cdef vec lanes[4]
    cdef vec total
    cdef double amount, plain
    for i in range(n):
        amount = amounts[i] if write else 1
        if amount == 0:
            continue
        places[0], scales[0], count, total, plain = 0, amount, 1, v_set(0), 0
        # The vector path reads a little past its row, so it leaves out the last point.
        if cubic and last.first[i] + 4 <= last.size and i + 1 < n:
            values, corner = last.values + 4 * i, tensor + last.first[i] * last.band
            lanes[0] = v_load64(values)
            for j in range(4 if squared else 0):
                lanes[j] = v_keep(v_first(4 - j), v_mul(v_set(values[j]), v_load64(values + j)))
            if paired and axes.first[i] + 4 <= axes.size:
                values = axes.values + 4 * i
                corner += axes.first[i] * axes.band * axes.stride
                for j in range(4):
                    for o in range(4 - j if squared else 1):
                        total = touch_cubic(
                            squared, write, corner + (j * axes.band + o) * axes.stride, last.band,
                            amount * values[j] * values[j + o] if squared else amount * values[j],
                            lanes, total)
            else:
                for axis in range(n_axes - 1):
                    count = branch(axes + axis, i, squared, count, places, scales)
                for t in range(count):
                    total = touch_cubic(squared, write, corner + places[t], last.band, scales[t],
                                        lanes, total)
        else:
            for axis in range(n_axes):
                count = branch(axes + axis, i, squared, count, places, scales)
            for t in range(count):
                if write:
                    tensor[places[t]] += scales[t]
                else:
                    plain += tensor[places[t]] * scales[t]
        if not write:
            amounts[i] = plain + v_sum(total)


def points(axis_rows, tensor, const double[::1] amounts, bint squared, bint write):
    """With `write`, add ``amounts[i]`` times row i to the tensor; else set it to their product."""
    cdef Axis axes[MAX_AXES]
    cdef const Py_ssize_t[::1] first
    cdef const double[:, ::1] values
    cdef const double[::1] flat = tensor.reshape(-1)
    cdef Py_ssize_t axis, width, stride = 1, entries = 1
    cdef Py_ssize_t n_axes = len(axis_rows), n = amounts.shape[0]
    if not n:
        return
    for axis in range(n_axes - 1, -1, -1):
        first, values, size = axis_rows[axis]
        width = values.shape[1]
        axes[axis] = Axis(&first[0], &values[0, 0], width, size, tensor.shape[axis] // size, stride)
        stride *= tensor.shape[axis]
        entries *= width * (width + 1) // 2 if squared else width
    cdef Py_ssize_t[::1] places = np.empty(entries, np.intp)
    cdef double[::1] scales = np.empty(entries)
    cdef double* data = <double*>&flat[0]
    cdef double* each = <double*>&amounts[0]
    with nogil:
        # Constant flags give each case its own unrolled loop.
        if squared and write:
            sweep_points(axes, n_axes, n, True, True, data, each, &places[0], &scales[0])
        elif squared:
            sweep_points(axes, n_axes, n, True, False, data, each, &places[0], &scales[0])
        elif write:
            sweep_points(axes, n_axes, n, False, True, data, each, &places[0], &scales[0])
        else:
            sweep_points(axes, n_axes, n, False, False, data, each, &places[0], &scales[0])


cdef inline void combine(double* target, bint add, const double** lines, const double* scales,
                         Py_ssize_t n) noexcept nogil:
    """Write or add a combination of four lines."""
    cdef Py_ssize_t j, k
    cdef vec factors[4]
    cdef const double* sources[4]
    cdef vec total
    for k in range(4):
        factors[k], sources[k] = v_set(scales[k]), lines[k]
    for j in range(0, n - n % 4, 4):
        total = v_load64(target + j) if add else v_set(0)
        for k in range(4):
            total = v_fma(factors[k], v_load64(sources[k] + j), total)
        v_store(target + j, total)
    for j in range(n - n % 4, n):
        target[j] = ((target[j] if add else 0) + scales[0] * sources[0][j]
                     + scales[1] * sources[1][j] + scales[2] * sources[2][j]
                     + scales[3] * sources[3][j])


cdef inline double dot(const double* a, const double* b, Py_ssize_t n,
                       Py_ssize_t room) noexcept nogil:
    """Both have `room` entries that may be read."""
    cdef vec lanes = v_set(0)
    cdef Py_ssize_t i, whole = (n - 1) & ~3
    for i in range(0, whole, 4):
        lanes = v_fma(v_load64(a + i), v_load64(b + i), lanes)
    cdef vec last = v_mul(v_load_part(a + whole, room - whole),
                          v_load_part(b + whole, room - whole))
    return v_sum(v_add(lanes, v_keep(v_first(n - whole), last)))


cdef inline void contract_line(const Py_ssize_t* first, const double* values, Py_ssize_t width,
                               const Py_ssize_t* ends, const double* x, Py_ssize_t n, double* out,
                               Py_ssize_t size) noexcept nogil:
    """Each run of levels between the same knots is summed in registers, and stored once."""
    cdef Py_ssize_t level = 0, own, i, j, end
    cdef vec lanes
    cdef double total
    while level < n:
        own, end, ends = first[level], ends[0], ends + 1
        if width == 1:
            out[wrapped(own, size)] += dot(values + level, x + level, end - level, n - level)
        elif width == 4 and own + 4 <= size:
            lanes = v_set(0)
            for i in range(level, end):
                lanes = v_fma(v_load64(values + 4 * i), v_set(x[i]), lanes)
            v_store(out + own, v_add(v_load64(out + own), lanes))
        else:
            for j in range(width):
                total = 0
                for i in range(level, end):
                    total += values[i * width + j] * x[i]
                out[wrapped(own + j, size)] += total
        level = end


def contract(const Py_ssize_t[::1] first, const double[:, ::1] values, Py_ssize_t size,
             const double[:, :, :] x):
    """``out[a, f, b]``, the sum over levels l of ``x[a, l, b]`` times function f at l.

    The last axis of `x` is contiguous or, if it has one entry, the middle one is.
    """
    cdef Py_ssize_t width = values.shape[1], n = x.shape[1], depth = x.shape[2]
    cdef double[:, :, ::1] out = np.zeros((x.shape[0], size, depth))
    cdef Py_ssize_t[::1] ends = np.empty(n if depth == 1 else 0, np.intp)
    cdef Py_ssize_t a, level, j, k, run = 0
    cdef const double* lines[4]
    cdef double scales[4]
    with nogil:
        for level in range(ends.shape[0]):
            run += level > 0 and first[level] != first[level - 1]
            ends[run] = level + 1
        for a in range(x.shape[0]):
            if depth == 1:
                contract_line(&first[0], &values[0, 0], width, &ends[0], &x[a, 0, 0], n,
                              &out[a, 0, 0], size)
                continue
            level = 0
            while level < n:
                # Levels between the same knots share their trips to memory.
                run = 1
                while run < 4 and level + run < n and first[level + run] == first[level]:
                    run += 1
                for j in range(width):
                    for k in range(4):
                        lines[k] = &x[a, level + min(k, run - 1), 0]
                        scales[k] = values[level + k, j] if k < run else 0
                    if scales[0] or scales[1] or scales[2] or scales[3]:
                        combine(&out[a, wrapped(first[level] + j, size), 0], True, lines, scales,
                                depth)
                level += run
    return out.base


def expand(const Py_ssize_t[::1] first, const double[:, ::1] values, const double[:, :, ::1] x,
           double[:, :, :] out):
    """``out[a, l, b]``, the sum over functions f of ``x[a, f, b]`` times f at level l.

    The last axis of `out` is contiguous.
    """
    cdef Py_ssize_t width = values.shape[1], size = x.shape[1], depth = x.shape[2]
    cdef Py_ssize_t a, level, j, k
    cdef const double* lines[4]
    cdef double scales[4]
    cdef double total
    with nogil:
        for a in range(x.shape[0]):
            for level in range(first.shape[0]):
                if depth == 1:
                    total = 0
                    for j in range(width):
                        total += values[level, j] * x[a, wrapped(first[level] + j, size), 0]
                    out[a, level, 0] = total
                    continue
                for j in range(0, width, 4):
                    for k in range(4):
                        lines[k] = &x[a, wrapped(first[level] + min(j + k, width - 1), size), 0]
                        scales[k] = values[level, j + k] if j + k < width else 0
                    combine(&out[a, level, 0], j > 0, lines, scales, depth)


def weigh(const real[:, :] residuals, const double[:, :] weights, double[:, ::1] pulls,
          double[:, ::1] precisions):
    """Write weight times residual, and weight, unless None; both are zero at a NaN residual.

    Rows are contiguous. Returns the sums of ``w * r * r`` and of w, and the count.
    """
    cdef Py_ssize_t i, j, n = residuals.shape[1]
    cdef vec r, present, w = v_set(1), kept, squares = v_set(0), total = v_set(0), count = v_set(0)
    cdef bint weighted = weights is not None
    cdef bint pulled = pulls is not None, both = precisions is not None
    with nogil:
        for i in range(residuals.shape[0]):
            for j in range(0, n, 4):
                r = v_load_part(&residuals[i, 0] + j, n - j)
                present = v_present(r)
                if weighted:
                    w = v_load_part(&weights[i, 0] + j, n - j)
                r, kept = v_keep(present, r), v_keep(present, w)
                if pulled:
                    v_store_part(&pulls[i, j], v_mul(kept, r), n - j)
                if both:
                    v_store_part(&precisions[i, j], kept, n - j)
                squares = v_fma(v_mul(kept, r), r, squares)
                total, count = v_add(total, kept), v_tally(count, present)
    return v_sum(squares), v_sum(total), int(v_sum(v_counts(count)))
