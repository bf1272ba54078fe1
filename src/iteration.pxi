# The iteration of median polish. It sees the data only through a sweep function, so the one loop
# serves a table in memory, a group, long data and blocks that are spread over threads or machines.

cdef enum:
    MAX_AXES = 64
    MAX_SAMPLE = 1024


cdef struct Polish:
    int n_axes
    Py_ssize_t sizes[MAX_AXES]
    double* effects[MAX_AXES]  # in the order of sweeping
    double tol
    Py_ssize_t max_iter
    double limit      # residuals beyond this stay out of the stopping rule
    double magnitude  # of a typical value, for telling rounding from change
    double overall
    Py_ssize_t n_iter, n_obs


# Sets the axis's effects to the medians of the data less the other axes' effects.
ctypedef int (*Sweep)(void* data, Polish* polish, int axis, double limit,
                      Totals* totals) noexcept nogil


cdef void set_scales(Polish* polish, double* sample, Py_ssize_t n) noexcept nogil:
    """Read the spread and size of the values from a sample, which has SLACK to spare."""
    cdef double scratch[2][MAX_SAMPLE + SLACK]
    cdef double low = 0, high = 0
    if n:
        low = select_rank(sample, n, n // 4, n // 32, scratch[0], scratch[1], UNKNOWN).low
        high = select_rank(sample, n, n - 1 - n // 4, n // 32, scratch[0], scratch[1], UNKNOWN).low
    polish.magnitude = max(fabs(low), fabs(high))
    # With the middle half all tied there is no spread to call anything far by.
    polish.limit = 100 * (high - low) if high > low else INFINITY


cdef Py_ssize_t sample_values(const real* x, const Lines* lines, double* sample) noexcept nogil:
    """From each of some equal stretches of the cells, one that is not missing."""
    cdef Py_ssize_t cells = lines.count * lines.length, n = 0, k, i, j, start, size, _
    cdef Py_ssize_t wanted = min(cells, max(32, min(cells // 32, MAX_SAMPLE)))
    cdef uint64_t state = 1
    cdef double pitch = <double>cells / wanted
    for k in range(wanted):
        size = <Py_ssize_t>pitch
        start = <Py_ssize_t>(k * pitch) + random_below(&state, size)
        i, j = start // lines.length, start % lines.length
        for _ in range(min(size, cells - start)):
            sample[n] = x[i * lines.stride + j * lines.step]
            if not isnan(sample[n]):
                n += 1
                break
            j += 1
            if j == lines.length:
                i, j = i + 1, 0
    return n


cdef inline void subtract(double* effect, Py_ssize_t n, double amount) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        effect[i] -= amount


cdef int centre_effects(Polish* polish, int axis) noexcept nogil:
    cdef Lines line = Lines(1, polish.sizes[axis], 0, 1, NULL)
    cdef Totals unused = Totals(0, 0, False)
    cdef double centre = 0
    cdef int status = line_medians(polish.effects[axis], &line, &centre, -1, &unused)
    subtract(polish.effects[axis], polish.sizes[axis], centre)
    polish.overall += centre
    return status


cdef bint effects_moved(Polish* polish, double* previous) noexcept nogil:
    """Whether any effect has changed by more than rounding. Updates `previous`."""
    cdef Py_ssize_t axis, i
    cdef double effect
    cdef bint moved = False
    for axis in range(polish.n_axes):
        for i in range(polish.sizes[axis]):
            effect = polish.effects[axis][i]
            moved |= fabs(effect - previous[i]) > 8 * DBL_EPSILON * (polish.magnitude
                                                                     + fabs(effect))
            previous[i] = effect
        previous += polish.sizes[axis]
    return moved


cdef int sweep_all_axes(Polish* polish, Sweep sweep, void* data, Totals* totals) noexcept nogil:
    cdef int axis, other, status
    for axis in range(polish.n_axes):
        totals[0] = Totals(0, 0, False)
        status = sweep(data, polish, axis, polish.limit if axis == polish.n_axes - 1 else -1,
                       totals)
        if status or totals.infinite or not totals.count:
            return status or (INFINITE if totals.infinite else EMPTY)
        subtract(polish.effects[axis], polish.sizes[axis], polish.overall)
        for other in range(polish.n_axes):
            if other != axis or polish.n_axes == 1:
                status |= centre_effects(polish, other)
        if status:
            return status
    return 0


cdef int iterate(Polish* polish, Sweep sweep, void* data) noexcept nogil:
    cdef Totals totals = Totals(0, 0, False)
    cdef Py_ssize_t axis, n_effects = 0
    cdef double last = 0
    cdef double* previous = NULL
    cdef int status = NOT_CONVERGED
    cdef bint done
    for axis in range(polish.n_axes):
        memset(polish.effects[axis], 0, polish.sizes[axis] * sizeof(double))
        n_effects += polish.sizes[axis]
    if polish.tol == 0:
        previous = <double*>calloc(n_effects, sizeof(double))
        if not previous:
            return OUT_OF_MEMORY
    polish.overall, polish.n_iter = 0, 0
    while status == NOT_CONVERGED and polish.n_iter < polish.max_iter:
        status = sweep_all_axes(polish, sweep, data, &totals)
        if status:
            break
        polish.n_iter += 1
        if previous:
            done = not effects_moved(polish, previous)
        else:
            done = (fabs(totals.deviation - last) < polish.tol * totals.deviation
                    or totals.deviation <= DBL_EPSILON * polish.magnitude * totals.count)
        status, last = CONVERGED if done else NOT_CONVERGED, totals.deviation
    polish.n_obs = totals.count
    if status == EMPTY:
        polish.overall = NAN
        for axis in range(polish.n_axes):
            subtract(polish.effects[axis], polish.sizes[axis], NAN)
    free(previous)
    return status


cdef struct Matrix:
    const void* x
    bint single
    Py_ssize_t strides[2]


cdef int sweep_matrix(void* data, Polish* polish, int axis, double limit,
                      Totals* totals) noexcept nogil:
    cdef Matrix* matrix = <Matrix*>data
    cdef Lines lines = Lines(polish.sizes[axis], polish.sizes[1 - axis], matrix.strides[axis],
                             matrix.strides[1 - axis], polish.effects[1 - axis])
    if matrix.single:
        return line_medians(<const float*>matrix.x, &lines, polish.effects[axis], limit, totals)
    return line_medians(<const double*>matrix.x, &lines, polish.effects[axis], limit, totals)


cdef int polish_matrix(const real* x, Py_ssize_t stride, Py_ssize_t step,
                       Polish* polish) noexcept nogil:
    cdef double sample[MAX_SAMPLE + SLACK]
    cdef Lines lines = Lines(polish.sizes[0], polish.sizes[1], stride, step, NULL)
    cdef Matrix matrix
    matrix.x, matrix.single = x, real is float
    matrix.strides[0], matrix.strides[1] = stride, step
    polish.n_axes = 2
    set_scales(polish, sample, sample_values(x, &lines, sample))
    return iterate(polish, sweep_matrix, &matrix)
