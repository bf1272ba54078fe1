# Medians of long lines, in one pass: a sample brackets the median, the pass counts what lies
# outside the bracket and keeps the few values inside, and selection runs on those alone.

cdef enum:
    PANEL = 32  # strided lines that are read together
    TILE = 64   # and how much of each at a time


cdef struct Bracket:
    double low, high
    vec from_low, up_to_high  # tallies of the values >= low, and <= high
    vec excess, peak          # sum and maximum of the distances beyond the bracket
    double* kept
    Py_ssize_t n_kept
    Py_ssize_t at_low, at_high  # ties with the ends, which are counted when room runs out
    bint overflowed


cdef struct Plan:
    Py_ssize_t n_sample, capacity
    double reach  # half the bracket's width, in standard errors of the sample median


cdef inline Plan plan_brackets(Py_ssize_t length) noexcept nogil:
    cdef Plan plan
    plan.n_sample = <Py_ssize_t>(0.75 * pow(length, 2.0 / 3.0))
    # A miss costs a copy of the line, so the longer it is the wider the bracket.
    plan.reach = min(5.0, 0.33 * log(length))
    plan.capacity = min(length, <Py_ssize_t>(3 * plan.reach * length / sqrt(plan.n_sample)))
    return plan


cdef inline void open_bracket(Bracket* bracket, Py_ssize_t n, double reach,
                              double* scratch) noexcept nogil:
    """Set the ends from the n sampled values in `kept`."""
    cdef double half = 0.5 * reach * sqrt(n)
    cdef Py_ssize_t rank = <Py_ssize_t>(0.5 * n - half), tolerance = <Py_ssize_t>(0.4 * half)
    cdef double* sample = bracket.kept
    cdef double* upper = scratch + n + SLACK
    bracket.low, bracket.high = -DBL_MAX, DBL_MAX
    if rank > 0:
        bracket.low = select_rank(sample, n, rank, tolerance, scratch, upper, UNKNOWN).low
        bracket.high = select_rank(sample, n, n - 1 - rank, tolerance, scratch, upper,
                                   UNKNOWN).low
    bracket.from_low = bracket.up_to_high = bracket.excess = bracket.peak = v_set(0)
    bracket.n_kept = bracket.at_low = bracket.at_high = 0
    bracket.overflowed = False


cdef void drop_ties(Bracket* bracket, Py_ssize_t capacity) noexcept nogil:
    cdef Py_ssize_t i, n = 0
    cdef double x
    for i in range(bracket.n_kept):
        x = bracket.kept[i]
        bracket.at_low += x == bracket.low
        bracket.at_high += (x == bracket.high) & (x != bracket.low)
        bracket.kept[n] = x
        n += (x != bracket.low) & (x != bracket.high)
    bracket.overflowed |= 4 * n > 3 * capacity
    bracket.n_kept = 0 if bracket.overflowed else n


cdef inline void sift(const real* x, const double* offset, Py_ssize_t n, Bracket* bracket,
                      bint measure, const real* upcoming) noexcept nogil:
    cdef vec value, over, under, beyond, low = v_set(bracket.low), high = v_set(bracket.high)
    cdef vec from_low = bracket.from_low, up_to_high = bracket.up_to_high
    cdef vec excess = bracket.excess, peak = bracket.peak
    cdef double* kept = bracket.kept + bracket.n_kept
    cdef Py_ssize_t j
    for j in range(0, n, 4):
        if j + 4 <= n:
            value = v_sub(v_load(x + j), v_load64(offset + j))
        else:
            value = v_sub(v_load_some(x + j, n - j), v_load_some(offset + j, n - j))
        if upcoming:
            prefetch(upcoming + j)
        over, under = v_le(low, value), v_le(value, high)
        from_low, up_to_high = v_tally(from_low, over), v_tally(up_to_high, under)
        kept += v_pack(kept, v_both(over, under), value)
        if measure:
            beyond = v_max(v_max(v_sub(low, value), v_sub(value, high)), v_set(0))
            excess, peak = v_add(excess, beyond), v_max(beyond, peak)
    bracket.from_low, bracket.up_to_high = from_low, up_to_high
    bracket.excess, bracket.peak = excess, peak
    bracket.n_kept = kept - bracket.kept


cdef inline Pair kept_rank(Bracket* bracket, Py_ssize_t rank, double* scratch) noexcept nogil:
    """The values at `rank` and the next, counting from the first value in the bracket."""
    cdef Py_ssize_t n = bracket.n_kept
    cdef Pair found = Pair(bracket.high, bracket.high)
    rank -= bracket.at_low
    if rank < -1:
        return Pair(bracket.low, bracket.low)
    if max(rank, 0) < n:
        found = select_rank(bracket.kept, n, max(rank, 0), 0, scratch, scratch + n + SLACK,
                            Pair(bracket.low, bracket.high))
    if rank == -1:
        return Pair(bracket.low, found.low)
    return Pair(found.low, min(found.high, bracket.high))


cdef bint close_bracket(Bracket* bracket, double* scratch, double limit, double* out,
                        Totals* totals) noexcept nogil:
    """Select the median. Returns False if the line must be read again, whole."""
    cdef Py_ssize_t inside = bracket.n_kept + bracket.at_low + bracket.at_high
    cdef Py_ssize_t below = <Py_ssize_t>v_sum(v_counts(bracket.up_to_high)) - inside
    cdef Py_ssize_t above = <Py_ssize_t>v_sum(v_counts(bracket.from_low)) - inside
    cdef Py_ssize_t n = below + inside + above
    cdef double centre, largest, deviation, peak = v_largest(bracket.peak)
    if bracket.overflowed or not isfinite(bracket.low) or not isfinite(bracket.high):
        return False
    if n == 0:
        out[0] = NAN
        return True
    if (n - 1) // 2 < below or n // 2 >= below + inside:
        return False
    centre = midpoint(kept_rank(bracket, (n - 1) // 2 - below, scratch), n)
    if limit >= 0:
        if not isfinite(peak) or peak and peak + bracket.high - bracket.low > limit:
            return False
        deviation = absolute_sum(bracket.kept, bracket.n_kept, centre, limit, &largest)
        if below + bracket.at_low:
            deviation += (below + bracket.at_low) * (centre - bracket.low)
        if above + bracket.at_high:
            deviation += (above + bracket.at_high) * (bracket.high - centre)
        totals.deviation += deviation + v_sum(bracket.excess)
    totals.count += n
    out[0] = centre
    return True


cdef int whole_line_median(const real* x, const Lines* lines, double* out, double limit,
                           Totals* totals) noexcept nogil:
    cdef double small[3 * (SHORT + SLACK)]
    cdef double* values = small
    cdef Py_ssize_t j, n = 0
    if lines.length > SHORT:
        values = <double*>malloc(3 * (lines.length + SLACK) * sizeof(double))
    if not values:
        return OUT_OF_MEMORY
    for j in range(lines.length):
        values[n] = x[j * lines.step] - (lines.offset[j] if lines.offset else 0)
        n += not isnan(values[n])
    out[0] = median_of_values(values, n, values + lines.length + SLACK, limit, totals)
    if lines.length > SHORT:
        free(values)
    return 0


cdef inline void gather_tile(const real* x, const Lines* lines, Py_ssize_t width, Py_ssize_t n,
                             double* tile) noexcept nogil:
    """Copy n values of each of `width` strided lines into rows of the tile."""
    cdef Py_ssize_t i, j, step = lines.step, across = 0, down = 0
    cdef vec a, b, c, d
    cdef const real* corner
    if lines.stride == 1:
        across, down = width - width % 4, n - n % 4
    for j in range(0, down, 4):
        for i in range(0, across, 4):
            corner = x + j * step + i
            if not i & 4:
                prefetch(corner + 16 * step)
                prefetch(corner + 17 * step)
                prefetch(corner + 18 * step)
                prefetch(corner + 19 * step)
            a, b = v_load(corner), v_load(corner + step)
            c, d = v_load(corner + 2 * step), v_load(corner + 3 * step)
            v_transpose(&a, &b, &c, &d)
            v_store(tile + i * TILE + j, a)
            v_store(tile + (i + 1) * TILE + j, b)
            v_store(tile + (i + 2) * TILE + j, c)
            v_store(tile + (i + 3) * TILE + j, d)
    for i in range(width):
        for j in range(down if i < across else 0, n):
            tile[i * TILE + j] = x[i * lines.stride + j * step]


cdef inline void sample_panel(const real* x, const Lines* lines, Py_ssize_t width, Plan plan,
                              Bracket* brackets, double* scratch) noexcept nogil:
    cdef Py_ssize_t i, j, place, gap = lines.length // plan.n_sample
    cdef Py_ssize_t taken[PANEL]
    cdef uint64_t state = 1
    cdef double value, shift
    cdef double pitch = <double>lines.length / plan.n_sample
    for i in range(width):
        taken[i] = 0
    for j in range(plan.n_sample):
        # Jitter keeps a periodic line from showing the sample one phase only.
        place = <Py_ssize_t>(j * pitch) + random_below(&state, gap)
        shift = lines.offset[place] if lines.offset else 0
        for i in range(width):
            value = x[i * lines.stride + place * lines.step] - shift
            brackets[i].kept[taken[i]] = value
            taken[i] += value == value
    for i in range(width):
        open_bracket(brackets + i, taken[i], plan.reach, scratch)


cdef double no_offset[PANEL * TILE]


cdef inline void sift_panel(const real* x, const Lines* lines, Py_ssize_t width, Plan plan,
                            Bracket* brackets, bint measure) noexcept nogil:
    cdef char room[PANEL * TILE * 8 + 64]
    cdef double* tile = <double*>aligned(room)
    cdef Py_ssize_t i, n, start = 0, piece = PANEL * TILE if lines.step == 1 else TILE
    cdef const double* offset
    while start < lines.length:
        n = min(piece, lines.length - start)
        offset = lines.offset + start if lines.offset else no_offset
        if lines.step == 1:
            sift(x + start, offset, n, brackets, measure, x + start + min(lines.stride, 8192))
        else:
            gather_tile(x + start * lines.step, lines, width, n, tile)
            for i in range(width):
                sift(tile + i * TILE, offset, n, brackets + i, measure, <double*>NULL)
        for i in range(width):
            if brackets[i].n_kept > plan.capacity:
                drop_ties(brackets + i, plan.capacity)
        start += n


cdef int long_medians(const real* x, const Lines* lines, double* out, double limit,
                      Totals* totals) noexcept nogil:
    cdef Plan plan = plan_brackets(lines.length)
    cdef Py_ssize_t panel = 1 if lines.step == 1 else min(PANEL, lines.count)
    cdef Py_ssize_t room = plan.capacity + SLACK + (PANEL * TILE if lines.step == 1 else TILE)
    cdef double* scratch = <double*>malloc((panel + 2) * room * sizeof(double))
    cdef Bracket brackets[PANEL]
    cdef Py_ssize_t i, width, first = 0
    cdef const real* corner
    cdef int status = 0
    if not scratch:
        return OUT_OF_MEMORY
    for i in range(panel):
        brackets[i].kept = scratch + (i + 2) * room
    while first < lines.count and not status:
        corner, width = x + first * lines.stride, min(panel, lines.count - first)
        sample_panel(corner, lines, width, plan, brackets, scratch)
        if limit >= 0:
            sift_panel(corner, lines, width, plan, brackets, True)
        else:
            sift_panel(corner, lines, width, plan, brackets, False)
        for i in range(width):
            if not close_bracket(brackets + i, scratch, limit, out + first + i, totals):
                status |= whole_line_median(corner + i * lines.stride, lines, out + first + i,
                                            limit, totals)
        first += width
    free(scratch)
    return status


cdef int line_medians(const real* x, const Lines* lines, double* out, double limit,
                      Totals* totals) noexcept nogil:
    """The median of each line, without its NaN. A negative limit skips the deviation."""
    if lines.length > SHORT:
        return long_medians(x, lines, out, limit, totals)
    if lines.count == 1:
        return whole_line_median(x, lines, out, limit, totals)
    short_medians(x, lines, out, limit, totals)
    return 0
