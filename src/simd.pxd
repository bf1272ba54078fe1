from libc.math cimport NAN


cdef extern from "simd.h" nogil:
    ctypedef struct vec:
        pass

    void prefetch(const void* p)
    vec v_set(double a)
    vec v_load64(const double* p)
    vec v_load32(const float* p)
    void v_store(double* p, vec a)
    vec v_add(vec a, vec b)
    vec v_sub(vec a, vec b)
    vec v_mul(vec a, vec b)
    vec v_div(vec a, vec b)
    vec v_sqrt(vec a)
    vec v_fraction(vec a, vec* exponent)
    vec v_fma(vec a, vec b, vec c)
    vec v_min(vec a, vec b)
    vec v_max(vec a, vec b)
    vec v_abs(vec a)
    vec v_lt(vec a, vec b)
    vec v_le(vec a, vec b)
    vec v_both(vec m, vec n)
    vec v_keep(vec m, vec a)
    vec v_pick(vec m, vec yes, vec no)
    int v_bits(vec m)
    vec v_tally(vec tally, vec m)
    vec v_counts(vec tally)
    Py_ssize_t v_pack(double* p, vec m, vec a)
    void v_transpose(vec* a, vec* b, vec* c, vec* d)
    vec v_first(Py_ssize_t n)
    vec v_present(vec a)
    double v_sum(vec a)
    double v_largest(vec a)


ctypedef fused real:
    float
    double


cdef inline vec v_load(const real* p) noexcept nogil:
    if real is float:
        return v_load32(p)
    else:
        return v_load64(p)


cdef inline vec v_load_some(const real* p, Py_ssize_t n) noexcept nogil:
    """One to three values at the end of an array, padded with NaN."""
    cdef double lanes[4]
    lanes[0] = p[0]
    lanes[1] = p[1] if n > 1 else NAN
    lanes[2] = p[2] if n > 2 else NAN
    lanes[3] = NAN
    return v_load64(lanes)


cdef inline vec v_load_part(const real* p, Py_ssize_t n) noexcept nogil:
    """The next four of n values."""
    return v_load(p) if n >= 4 else v_load_some(p, n)


cdef inline void v_store_part(double* p, vec a, Py_ssize_t n) noexcept nogil:
    cdef double lanes[4]
    if n >= 4:
        v_store(p, a)
        return
    v_store(lanes, a)
    p[0] = lanes[0]
    if n > 1:
        p[1] = lanes[1]
    if n > 2:
        p[2] = lanes[2]
