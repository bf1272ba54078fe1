# Order statistics of values in memory: quickselect with branchless vector partitions.
# Every array here holds no NaN and has SLACK spare places after its end.

cdef enum:
    SLACK = 16


cdef struct Pair:
    double low   # the value at the rank that was asked for
    double high  # the value at the next rank, or infinity


cdef inline Pair rank_by_counting(const double* values, Py_ssize_t n,
                                  Py_ssize_t rank) noexcept nogil:
    """Up to sixteen values: count how many lie below each."""
    cdef vec lanes[4]
    cdef vec below[4]
    cdef vec value, counts, low = v_set(-INFINITY), high = v_set(-INFINITY)
    cdef Py_ssize_t i, j
    for j in range(4):
        lanes[j] = v_pick(v_first(n - 4 * j), v_load64(values + 4 * j), v_set(INFINITY))
        below[j] = v_set(0)
    for i in range(n):
        value = v_set(values[i])
        for j in range(4):
            below[j] = v_tally(below[j], v_lt(value, lanes[j]))
    for j in range(4):
        counts = v_counts(below[j])
        low = v_max(low, v_pick(v_le(counts, v_set(rank)), lanes[j], low))
        high = v_max(high, v_pick(v_le(counts, v_set(rank + 1)), lanes[j], high))
    return Pair(v_largest(low), v_largest(high) if rank + 1 < n else INFINITY)


cdef inline double median_of_three(double a, double b, double c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))


cdef inline Py_ssize_t random_below(uint64_t* state, Py_ssize_t n) noexcept nogil:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <Py_ssize_t>(((state[0] >> 40) * <uint64_t>n) >> 24)


cdef inline double least(const double* values, Py_ssize_t n, double bound) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        bound = min(bound, values[i])
    return bound


cdef Pair UNKNOWN = Pair(0, 0)


cdef Pair select_rank(const double* values, Py_ssize_t n, Py_ssize_t rank, Py_ssize_t tolerance,
                      double* lower, double* upper, Pair span) noexcept nogil:
    """The value at `rank`, or with a tolerance, at any rank that near.

    `lower` and `upper` are scratch for n values; `lower` may be `values` itself.
    Where the values are spread about evenly over a known `span`, the first pivots are aimed just
    past the rank. The others come from pseudo-random places, which keeps any pattern linear.
    """
    cdef uint64_t state = n
    cdef double pivot, ceiling = INFINITY
    cdef Py_ssize_t i, n_lower, n_upper
    cdef vec x, split, inside
    cdef Pair found
    cdef int aimed = 4 if span.low < span.high else 0
    cdef double margin
    while n > 16:
        if aimed > 0:
            margin = 1.2 * sqrt(min(rank, n - rank) + 1.0)
            margin = (rank + 1 + (margin if 2 * rank < n else -margin)) / n
            pivot = span.low * (1 - margin) + span.high * margin
        else:
            pivot = median_of_three(values[random_below(&state, n)],
                                    values[random_below(&state, n)],
                                    values[random_below(&state, n)])
        aimed -= 1
        split = v_set(pivot)
        n_lower = n_upper = i = 0
        while i + 4 <= n:
            x = v_load64(values + i)
            n_lower += v_pack(lower + n_lower, v_lt(x, split), x)
            n_upper += v_pack(upper + n_upper, v_lt(split, x), x)
            i += 4
        x, inside = v_load64(values + i), v_first(n - i)
        n_lower += v_pack(lower + n_lower, v_both(inside, v_lt(x, split)), x)
        n_upper += v_pack(upper + n_upper, v_both(inside, v_lt(split, x)), x)
        if rank < n_lower - tolerance:
            if rank + 1 == n_lower:
                ceiling = pivot if n_lower + n_upper < n else least(upper, n_upper, ceiling)
            values, n, span.high = lower, n_lower, pivot
        elif rank >= n - n_upper + tolerance:
            values, rank, n, span.low = upper, rank - (n - n_upper), n_upper, pivot
        elif tolerance or rank + 1 < n - n_upper:
            return Pair(pivot, pivot)
        else:
            return Pair(pivot, least(upper, n_upper, ceiling))
    found = rank_by_counting(values, n, rank)
    return Pair(found.low, min(found.high, ceiling))


cdef inline double midpoint(Pair middle, Py_ssize_t n) noexcept nogil:
    # Adding zero turns -0.0 into 0.0, whichever of the two a selection met first.
    return (middle.low if n & 1 else 0.5 * middle.low + 0.5 * middle.high) + 0.0


cdef struct Totals:
    double deviation  # the sum of absolute residuals, less those beyond the limit
    Py_ssize_t count  # cells that are not missing
    bint infinite     # whether an infinite value was met


cdef inline double absolute_sum(const double* values, Py_ssize_t n, double centre, double limit,
                                double* largest) noexcept nogil:
    cdef vec size, total = v_set(0), peak = v_set(0)
    cdef Py_ssize_t i
    for i in range(0, n, 4):
        size = v_abs(v_sub(v_load64(values + i), v_set(centre)))
        if i + 4 > n:
            size = v_keep(v_first(n - i), size)
        peak = v_max(size, peak)
        total = v_add(total, v_keep(v_le(size, v_set(limit)), size))
    largest[0] = v_largest(peak)
    return v_sum(total)


cdef double median_of_values(const double* values, Py_ssize_t n, double* scratch, double limit,
                             Totals* totals) noexcept nogil:
    """The median, with 2 (n + SLACK) of scratch. A negative limit skips the deviation."""
    cdef double centre, largest = 0
    if n == 0:
        return NAN
    centre = midpoint(
        select_rank(values, n, (n - 1) // 2, 0, scratch, scratch + n + SLACK, UNKNOWN), n)
    if limit >= 0:
        totals.deviation += absolute_sum(values, n, centre, limit, &largest)
    totals.count += n
    totals.infinite |= not (isfinite(centre) and isfinite(largest))
    return centre


cdef struct Lines:
    # Line i holds x[i * stride + j * step] - offset[j], for j below `length`.
    Py_ssize_t count
    Py_ssize_t length
    Py_ssize_t stride
    Py_ssize_t step
    const double* offset  # may be NULL
