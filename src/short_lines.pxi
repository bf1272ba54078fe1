# Medians of short lines: a sorting network across four lines at once.
# The network merges sorted runs of four in registers, so it touches memory a quarter as often.

cdef enum:
    SHORT = 256  # the longest line that the network wins on
    MAX_RUNS = SHORT // 4
    MAX_MERGES = 544

# For each merge: the places of its two runs, and which of its results are needed later.
cdef unsigned char merges[MAX_RUNS + 1][MAX_MERGES][4]
cdef int first_merge[MAX_RUNS + 1]


cdef void plan_network(int n) noexcept:
    """Batcher's odd-even merge sort of n runs, pruned to what the middle needs."""
    cdef unsigned char pairs[MAX_MERGES][2]
    cdef bint needed[MAX_RUNS]
    cdef int i, k, p = 1, count = 0, place = MAX_MERGES
    while p < n:
        k = p
        while k:
            for i in range(k % p, n - k):
                if (i - k % p) & k == 0 and i // (2 * p) == (i + k) // (2 * p):
                    pairs[count][0], pairs[count][1] = i, i + k
                    count += 1
            k //= 2
        p *= 2
    for i in range(n):
        needed[i] = i == (n - 1) // 2 or i == n // 2
    for p in range(count - 1, -1, -1):
        i, k = pairs[p][0], pairs[p][1]
        if needed[i] or needed[k]:
            place -= 1
            merges[n][place][0], merges[n][place][1] = 4 * i, 4 * k
            merges[n][place][2], merges[n][place][3] = needed[i], needed[k]
            needed[i] = needed[k] = True
    first_merge[n] = place


for _runs in range(1, MAX_RUNS + 1):
    plan_network(_runs)


cdef inline vec* aligned(char* room) noexcept nogil:
    """A vector that straddles two cache lines costs double."""
    return <vec*>(room + (64 - <size_t>room % 64))


cdef inline void order(vec* a, vec* b) noexcept nogil:
    a[0], b[0] = v_min(a[0], b[0]), v_max(a[0], b[0])


cdef inline void sort_run(vec* run, vec a, vec b, vec c, vec d) noexcept nogil:
    order(&a, &b)
    order(&c, &d)
    order(&a, &c)
    order(&b, &d)
    order(&b, &c)
    run[0], run[1], run[2], run[3] = a, b, c, d


cdef inline void merge_runs(vec* low, vec* high, bint keep_low, bint keep_high) noexcept nogil:
    cdef vec a = low[0], b = low[1], c = low[2], d = low[3]
    cdef vec e = high[0], f = high[1], g = high[2], h = high[3]
    order(&a, &e)
    order(&b, &f)
    order(&c, &g)
    order(&d, &h)
    order(&c, &e)
    order(&d, &f)
    order(&b, &c)
    order(&d, &e)
    order(&f, &g)
    if keep_low:
        low[0], low[1], low[2], low[3] = a, b, c, d
    if keep_high:
        high[0], high[1], high[2], high[3] = e, f, g, h


cdef inline vec fill_gap(vec x, vec* filler, vec* count) noexcept nogil:
    """Replace NaN by +inf and -inf in turn, which leaves the median in the middle."""
    cdef vec present = v_present(x)
    x = v_pick(present, x, filler[0])
    filler[0] = v_pick(present, filler[0], v_sub(v_set(0), filler[0]))
    count[0] = v_tally(count[0], present)
    return x


cdef inline bint load_lanes(const real* x, const Lines* lines, vec* tile) noexcept nogil:
    """Put four lines side by side, less their offsets. Returns whether NaN may be among them."""
    cdef Py_ssize_t j = 0, lane, n = lines.length, stride = lines.stride, step = lines.step
    cdef const double* offset = lines.offset
    cdef vec a, b, c, d, shift = v_set(0), probe = v_set(0)
    cdef double values[4]
    if lines.count >= 4 and stride == 1:
        while j < n:
            prefetch(x + j * step + 32)
            a = v_sub(v_load(x + j * step), v_set(offset[j] if offset else 0))
            tile[j], probe = a, v_add(probe, a)
            j += 1
    elif lines.count >= 4 and step == 1:
        while j + 4 <= n:
            prefetch(x + 16 * stride + 4 * j)
            prefetch(x + 16 * stride + 4 * j + 8)
            if offset:
                shift = v_load64(offset + j)
            a = v_sub(v_load(x + j), shift)
            b = v_sub(v_load(x + stride + j), shift)
            c = v_sub(v_load(x + 2 * stride + j), shift)
            d = v_sub(v_load(x + 3 * stride + j), shift)
            v_transpose(&a, &b, &c, &d)
            tile[j], tile[j + 1], tile[j + 2], tile[j + 3] = a, b, c, d
            probe = v_add(probe, v_add(v_add(a, b), v_add(c, d)))
            j += 4
    while j < n:
        for lane in range(4):
            values[lane] = x[min(lane, lines.count - 1) * stride + j * step]
        tile[j] = v_sub(v_load64(values), v_set(offset[j] if offset else 0))
        probe = v_add(probe, tile[j])
        j += 1
    return v_bits(v_present(probe)) != 15


cdef inline vec lane_medians(vec* tile, Py_ssize_t n, bint gaps, vec* count) noexcept nogil:
    cdef char room[(SHORT + 2) * 32]
    cdef vec* runs = aligned(room)
    cdef const unsigned char* merge
    cdef vec a, b, c, d, filler = v_set(INFINITY), tally = v_set(0)
    cdef Py_ssize_t j, n_runs = (n + 3) // 4, whole = 0 if gaps else n
    for j in range(n, 4 * n_runs):
        tile[j] = v_set(NAN) if gaps else filler
        filler = filler if gaps else v_sub(v_set(0), filler)
    for j in range(0, whole, 4):
        sort_run(runs + j, tile[j], tile[j + 1], tile[j + 2], tile[j + 3])
    for j in range(whole, n, 4):
        a = fill_gap(tile[j], &filler, &tally)
        b = fill_gap(tile[j + 1], &filler, &tally)
        c = fill_gap(tile[j + 2], &filler, &tally)
        d = fill_gap(tile[j + 3], &filler, &tally)
        sort_run(runs + j, a, b, c, d)
    for j in range(first_merge[n_runs], MAX_MERGES):
        merge = merges[n_runs][j]
        if merge[2] and merge[3]:
            merge_runs(runs + merge[0], runs + merge[1], True, True)
        elif merge[2]:
            merge_runs(runs + merge[0], runs + merge[1], True, False)
        else:
            merge_runs(runs + merge[0], runs + merge[1], False, True)
    count[0] = v_add(v_counts(tally), v_set(whole))
    a, b = runs[2 * n_runs - 1], runs[2 * n_runs]
    # An odd number of fillers leaves one more +inf, and the median just below the middle.
    a = v_pick(v_lt(filler, v_set(0)), a, v_add(v_mul(v_set(0.5), a), v_mul(v_set(0.5), b)))
    return v_add(a, v_set(0))


cdef void short_medians(const real* x, const Lines* lines, double* out, double limit,
                        Totals* totals) noexcept nogil:
    cdef char room[(SHORT + 2) * 32]
    cdef vec* tile = aligned(room)
    cdef vec centre, count, size, fresh, total, peak = v_set(0), bound = v_set(limit)
    cdef vec deviation = v_set(0), counts = v_set(0)
    cdef double lanes[4]
    cdef Py_ssize_t i, j, start
    cdef bint gaps
    for i in range(0, lines.count, 4):
        # The last four overlap the ones before, and only the fresh lanes count.
        start = max(0, min(i, lines.count - 4))
        fresh = v_both(v_first(lines.count), v_le(v_keep(v_first(i - start), v_set(1)), v_set(0)))
        gaps = load_lanes(x + start * lines.stride, lines, tile)
        centre = lane_medians(tile, lines.length, gaps, &count)
        counts = v_add(counts, v_keep(fresh, count))
        size = v_keep(v_lt(v_set(0), count), v_abs(centre))
        peak = v_max(v_min(size, v_set(INFINITY)), peak)
        if limit >= 0:
            total = v_set(0)
            for j in range(lines.length):
                size = v_abs(v_sub(tile[j], centre))
                peak = v_max(size, peak)
                total = v_add(total, v_keep(v_le(size, bound), size))
            deviation = v_add(deviation, v_keep(fresh, total))
        centre = v_pick(v_lt(v_set(0), count), centre, v_set(NAN))
        if lines.count >= 4:
            v_store(out + start, centre)
        else:
            v_store(lanes, centre)
            for j in range(lines.count):
                out[j] = lanes[j]
    totals.deviation += v_sum(deviation)
    totals.count += <Py_ssize_t>v_sum(counts)
    totals.infinite |= not isfinite(v_largest(peak))
