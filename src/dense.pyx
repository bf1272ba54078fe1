"""Passes over a dense matrix, against the model ``row[i] + col[j] + left[:, i] @ right[:, j]``.

Every matrix here has contiguous rows.
"""

from libc.string cimport memset

from simd cimport *  # no-cython-lint

import numpy as np

cdef enum:
    TILE = 256  # four rows of this length are worked on together


def margins(const real[:, :] x):
    """The sums of the rows and of the columns, and the squares about the mean."""
    cdef Py_ssize_t n = x.shape[0], m = x.shape[1], i, j, k, whole = m - m % 4
    cdef double[::1] rows = np.empty(n), columns = np.zeros(m)
    cdef double* column = &columns[0]
    cdef const real* line[4]
    cdef vec total[4]
    cdef vec squares[4]
    cdef vec value, across
    # Summing about one of the values keeps the digits that a large offset would cost.
    cdef double shift = x[0, 0], left_over = 0, shifted = 0
    with nogil:
        for k in range(4):
            squares[k] = v_set(0)
        for i in range(0, n - n % 4, 4):
            for k in range(4):
                line[k], total[k] = &x[i + k, 0], v_set(0)
            for j in range(0, whole, 4):
                across = v_load64(column + j)
                for k in range(4):
                    value = v_sub(v_load(line[k] + j), v_set(shift))
                    total[k], across = v_add(total[k], value), v_add(across, value)
                    squares[k] = v_fma(value, value, squares[k])
                v_store(column + j, across)
            for k in range(4):
                rows[i + k] = v_sum(total[k])
        for i in range(n):
            if i >= n - n % 4:
                rows[i] = 0
            for j in range(whole if i < n - n % 4 else 0, m):
                rows[i] += x[i, j] - shift
                column[j] += x[i, j] - shift
                left_over += (x[i, j] - shift) * (x[i, j] - shift)
            shifted += rows[i]
            rows[i] += m * shift
        for j in range(m):
            column[j] += n * shift
        for k in range(4):
            left_over += v_sum(squares[k])
    return rows.base, columns.base, left_over - shifted * shifted / n / m


cdef inline void square_four_rows(const real** lines, const double* row, const double* col,
                                  Py_ssize_t m, Py_ssize_t height, const double* one,
                                  const double* two, double* first, double* second) noexcept nogil:
    """For two vectors. Lines from `height` on count for nothing; the last four come next."""
    cdef Py_ssize_t j, k, whole = m - m % 4
    cdef vec sums[8]
    cdef double images[8]
    cdef vec a, b, value, shift
    for k in range(8):
        sums[k] = v_set(0)
    for j in range(0, whole, 4):
        a, b, shift = v_load64(one + j), v_load64(two + j), v_load64(col + j)
        for k in range(4):
            value = v_sub(v_sub(v_load(lines[k] + j), v_set(row[k])), shift)
            sums[k], sums[4 + k] = v_fma(value, a, sums[k]), v_fma(value, b, sums[4 + k])
    for k in range(8):
        images[k] = v_sum(sums[k])
        for j in range(whole, m):
            images[k] += (lines[k % 4][j] - row[k % 4] - col[j]) * (one[j] if k < 4 else two[j])
        images[k] *= k % 4 < height
        sums[k] = v_set(images[k])
    for j in range(0, whole, 4):
        a, b, shift = v_load64(first + j), v_load64(second + j), v_load64(col + j)
        for k in range(4):
            prefetch(lines[4 + k] + j)
            value = v_sub(v_sub(v_load(lines[k] + j), v_set(row[k])), shift)
            a, b = v_fma(value, sums[k], a), v_fma(value, sums[4 + k], b)
        v_store(first + j, a)
        v_store(second + j, b)
    for j in range(whole, m):
        for k in range(4):
            first[j] += (lines[k][j] - row[k] - col[j]) * images[k]
            second[j] += (lines[k][j] - row[k] - col[j]) * images[4 + k]


def squared_times(const real[:, :] x, const double[::1] row, const double[::1] col,
                  const double[:, ::1] vectors):
    """``vectors @ r.T @ r`` in one reading of a complete x, where r is x less its effects."""
    cdef Py_ssize_t n = x.shape[0], count = vectors.shape[0], i, f, k
    cdef double[:, ::1] out = np.zeros((count + 1, x.shape[1]))
    cdef const real* lines[8]
    cdef double own[8]
    with nogil:
        for i in range(0, n, 4):
            for k in range(8):
                lines[k], own[k] = &x[min(i + k, n - 1), 0], row[min(i + k, n - 1)]
            for f in range(0, count, 2):
                square_four_rows(lines, own, &col[0], x.shape[1], n - i, &vectors[f, 0],
                                 &vectors[min(f + 1, count - 1), 0], &out[f, 0], &out[f + 1, 0])
    return out.base[:count]


cdef struct Model:
    const double* row
    const double* col
    const double* left
    const double* right
    Py_ssize_t rank, left_stride, right_stride


cdef Model model_of(const double[::1] row, const double[::1] col, const double[:, :] left,
                    const double[:, :] right):
    cdef Model model = Model(&row[0], &col[0], NULL, NULL, left.shape[0],
                             left.strides[0] // 8, right.strides[0] // 8)
    if model.rank:
        model.left, model.right = &left[0, 0], &right[0, 0]
    return model


cdef inline vec model_at(Model model, Py_ssize_t i, Py_ssize_t j, Py_ssize_t n) noexcept nogil:
    """The model at row i and up to four columns from j, of which there are n."""
    cdef vec value = v_add(v_set(model.row[i]), v_load_part(model.col + j, n))
    cdef Py_ssize_t k
    for k in range(model.rank):
        value = v_fma(v_set(model.left[k * model.left_stride + i]),
                      v_load_part(model.right + k * model.right_stride + j, n), value)
    return value


def evaluate(const real[:, :] x, terms, double[:, :] out, bint residual):
    """Write the model to `out` or, with `residual`, `x` less the model."""
    cdef Model model = model_of(terms[0], terms[1], terms[2], terms[3])
    cdef Py_ssize_t i, j, m = out.shape[1]
    cdef const real* line
    cdef double* target
    cdef vec value
    with nogil:
        for i in range(out.shape[0]):
            line, target, j = &x[i, 0], &out[i, 0], 0
            while j + 4 <= m:
                value = model_at(model, i, j, 4)
                v_store(target + j, v_sub(v_load(line + j), value) if residual else value)
                j += 4
            if j < m:
                value = model_at(model, i, j, m - j)
                if residual:
                    value = v_sub(v_load_part(line + j, m - j), value)
                v_store_part(target + j, value, m - j)


cdef struct Sums:
    vec squares, count


cdef inline void weigh_four(const real* x, const double* weights, Model model, Py_ssize_t i,
                            Py_ssize_t j, Py_ssize_t n, bint data, double* pulls,
                            double* precisions, Sums* sums) noexcept nogil:
    cdef vec value = v_load_part(x, n), present = v_present(value), weight = v_set(1), pull
    value = v_keep(present, v_sub(value if data else v_set(0), model_at(model, i, j, n)))
    pull = value
    if weights:
        weight = v_keep(present, v_load_part(weights, n))
        pull = v_mul(weight, value)
    sums.squares, sums.count = v_fma(pull, value, sums.squares), v_tally(sums.count, present)
    v_store(pulls, pull)
    if precisions:
        v_store(precisions, v_keep(present, weight))


cdef inline void weigh(const real* x, const double* weights, Model model, Py_ssize_t i,
                       Py_ssize_t start, Py_ssize_t n, bint data, double* pulls,
                       double* precisions, Sums* total) noexcept nogil:
    """Weight times residual, and weight, of n cells; both are zero where a cell is missing."""
    cdef Py_ssize_t j = 0
    cdef Sums sums = total[0]
    while j + 4 <= n:
        prefetch(x + j + TILE)
        weigh_four(x + j, weights + j if weights else NULL, model, i, start + j, 4, data,
                   pulls + j, precisions + j if precisions else NULL, &sums)
        j += 4
    if j < n:
        weigh_four(x + j, weights + j if weights else NULL, model, i, start + j, n - j, data,
                   pulls + j, precisions + j if precisions else NULL, &sums)
    total[0] = sums


cdef struct Side:
    # Features of the other side's levels, and where their weighted sums go.
    const double* features
    double* out
    Py_ssize_t count, feature_stride, out_stride


cdef inline void sum_along_rows(const double* tile, Py_ssize_t height, Py_ssize_t n, Side side,
                                Py_ssize_t i, Py_ssize_t start) noexcept nogil:
    cdef vec first[4]
    cdef vec second[4]
    cdef vec a, b, value
    cdef const double* one
    cdef const double* two
    cdef Py_ssize_t f, j, k
    for f in range(0, side.count, 2):
        one = side.features + f * side.feature_stride + start
        two = one + side.feature_stride if f + 1 < side.count else one
        for k in range(4):
            first[k] = second[k] = v_set(0)
        for j in range(0, n, 4):
            if j + 4 <= n:
                a, b = v_load64(one + j), v_load64(two + j)
            else:
                a = v_keep(v_first(n - j), v_load_some(one + j, n - j))
                b = v_keep(v_first(n - j), v_load_some(two + j, n - j))
            for k in range(4):
                value = v_load64(tile + k * TILE + j)
                first[k], second[k] = v_fma(value, a, first[k]), v_fma(value, b, second[k])
        for k in range(4):
            if k < height:
                side.out[f * side.out_stride + i + k] += v_sum(first[k])
                if f + 1 < side.count:
                    side.out[(f + 1) * side.out_stride + i + k] += v_sum(second[k])


cdef inline void sum_down_columns(const double* tile, Py_ssize_t height, Py_ssize_t n, Side side,
                                  Py_ssize_t i, Py_ssize_t start) noexcept nogil:
    cdef vec scale[4]
    cdef vec total
    cdef double* out
    cdef Py_ssize_t f, j, k
    for f in range(side.count):
        out = side.out + f * side.out_stride + start
        for k in range(4):
            scale[k] = v_set(side.features[f * side.feature_stride + i + k] if k < height else 0)
        for j in range(0, n, 4):
            total = v_load64(out + j)
            for k in range(4):
                total = v_fma(v_load64(tile + k * TILE + j), scale[k], total)
            v_store(out + j, total)


cdef inline void project_four_rows(const real* x, Py_ssize_t stride, Py_ssize_t n, Model model,
                                   Side side, Py_ssize_t i, bint by_row,
                                   Sums* total) noexcept nogil:
    """Main effects and one or two features, without a tile: this keeps pace with memory."""
    cdef Py_ssize_t j, k, second = side.count - 1
    cdef const double* other = side.features + second * side.feature_stride
    cdef double* other_out = side.out + second * side.out_stride
    cdef vec firsts[4]
    cdef vec seconds[4]
    cdef vec a, b, col, value, present, part, squares = total.squares, count = total.count
    for k in range(4):
        firsts[k] = v_set(0 if by_row else side.features[i + k])
        seconds[k] = v_set(0 if by_row else other[i + k])
    for j in range(0, n, 4):
        a = v_load64((side.features if by_row else side.out) + j)
        b, col = v_load64((other if by_row else other_out) + j), v_load64(model.col + j)
        part = v_set(0)
        for k in range(4):
            value = v_load(x + k * stride + j)
            present = v_present(value)
            value = v_keep(present, v_sub(value, v_add(col, v_set(model.row[i + k]))))
            part, count = v_fma(value, value, part), v_tally(count, present)
            if by_row:
                firsts[k], seconds[k] = v_fma(value, a, firsts[k]), v_fma(value, b, seconds[k])
            else:
                a, b = v_fma(value, firsts[k], a), v_fma(value, seconds[k], b)
        squares = v_add(squares, part)
        if not by_row:
            v_store(side.out + j, a)
            v_store(other_out + j, b)
    for k in range(4 if by_row else 0):
        side.out[i + k], other_out[i + k] = v_sum(firsts[k]), v_sum(seconds[k])
    total.squares, total.count = squares, count


cdef Side side_of(const double[:, :] features, double[:, ::1] out):
    cdef Side side = Side(NULL, NULL, features.shape[0], features.strides[0] // 8, out.shape[1])
    if side.count:
        side.features, side.out = &features[0, 0], &out[0, 0]
    return side


def project(const real[:, :] x, const double[:, :] weights, terms, bint by_row, features, squares,
            bint data):
    """For each row (or column), the sums of ``w * r * features`` and of ``w * squares``.

    r is `x` less the model or, without `data`, minus the model where `x` is present.
    Returns both, then the sum of ``w * r * r`` and the number of cells present.
    """
    cdef Model model = model_of(terms[0], terms[1], terms[2], terms[3])
    cdef Py_ssize_t n = x.shape[0], m = x.shape[1], own = n if by_row else m
    cdef Py_ssize_t i, k, part, tile, start, width, height, done
    cdef Py_ssize_t stride = x.strides[0] // <Py_ssize_t>sizeof(real)
    cdef double tiles[2][4 * TILE]
    cdef Side sides[2]
    cdef Sums sums
    sums.squares = sums.count = v_set(0)
    cdef bint weighted = weights is not None
    cdef const double* weight = NULL
    first, second = np.zeros((len(features), own + 3)), np.zeros((len(squares), own + 3))
    sides[0], sides[1] = side_of(features, first), side_of(squares, second)
    cdef bint plain = data and not (weighted or model.rank or sides[1].count) and 0 < len(first) < 3
    with nogil:
        memset(tiles, 0, sizeof(tiles))
        for i in range(0, n, 4):
            height = min(4, n - i)
            done = m - m % 4 if plain and height == 4 else 0
            if done and by_row:
                project_four_rows(&x[i, 0], stride, done, model, sides[0], i, True, &sums)
            elif done:
                project_four_rows(&x[i, 0], stride, done, model, sides[0], i, False, &sums)
            for tile in range((m - done + TILE - 1) // TILE):
                start = done + tile * TILE
                width = min(TILE, m - start)
                for k in range(height):
                    if weighted:
                        weight = &weights[i + k, start]
                    weigh(&x[i + k, start], weight, model, i + k, start, width, data,
                          &tiles[0][k * TILE], &tiles[1][k * TILE] if sides[1].count else NULL,
                          &sums)
                for part in range(2):
                    if by_row:
                        sum_along_rows(tiles[part], height, width, sides[part], i, start)
                    else:
                        sum_down_columns(tiles[part], height, width, sides[part], i, start)
    return first[:, :own], second[:, :own], v_sum(sums.squares), v_sum(v_counts(sums.count))


def bisquare(const double[::1] residuals, const double[::1] prior, double cutoff,
             double[::1] weights):
    """Write Tukey's weights times the prior ones. Returns the loss, scaled to match squares."""
    cdef Py_ssize_t j, n = residuals.shape[0]
    cdef vec r, base, size, room, loss = v_set(0), one = v_set(1)
    cdef vec inverse = v_set(1 / (cutoff * cutoff))
    cdef bint weighted = prior is not None
    with nogil:
        for j in range(0, n, 4):
            r = v_load_part(&residuals[j], n - j)
            base = v_load_part(&prior[j], n - j) if weighted else one
            size = v_min(v_keep(v_present(r), v_mul(v_mul(v_mul(r, r), base), inverse)), one)
            room = v_sub(one, size)
            # 1 - room^3, in a form that keeps its digits for small residuals.
            loss = v_fma(size, v_fma(room, v_add(room, one), one), loss)
            v_store_part(&weights[j], v_mul(base, v_mul(room, room)), n - j)
    return v_sum(loss) * cutoff * cutoff / 3
