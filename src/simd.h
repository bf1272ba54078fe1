/* Four doubles at a time. The width is the same at every CPU level, so sums keep one order.
 * A comparison is false on NaN, and gives a mask that only the mask operations may read.
 * v_min and v_max return their second argument if either is NaN. */
#ifndef TABLEKIT_SIMD_H
#define TABLEKIT_SIMD_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define V_INLINE static inline __attribute__((always_inline))
#define prefetch(p) __builtin_prefetch(p, 0, 2)
#else
#define V_INLINE static __forceinline
#define prefetch(p) ((void)0)
#endif

#if defined(__AVX2__)
#include <immintrin.h>

/* Alignment of a plain double: Cython's structs and malloc promise no more. */
#if defined(__GNUC__)
typedef double vec __attribute__((vector_size(32), aligned(8)));
#else
typedef __m256d vec;
#endif

V_INLINE vec v_set(double a) { return _mm256_set1_pd(a); }
V_INLINE vec v_load64(const double *p) { return _mm256_loadu_pd(p); }
V_INLINE vec v_load32(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
V_INLINE void v_store(double *p, vec a) { _mm256_storeu_pd(p, a); }
V_INLINE vec v_add(vec a, vec b) { return _mm256_add_pd(a, b); }
V_INLINE vec v_sub(vec a, vec b) { return _mm256_sub_pd(a, b); }
V_INLINE vec v_mul(vec a, vec b) { return _mm256_mul_pd(a, b); }
V_INLINE vec v_div(vec a, vec b) { return _mm256_div_pd(a, b); }
V_INLINE vec v_sqrt(vec a) { return _mm256_sqrt_pd(a); }
V_INLINE vec v_fma(vec a, vec b, vec c) { return _mm256_fmadd_pd(a, b, c); }
V_INLINE vec v_min(vec a, vec b) { return _mm256_min_pd(a, b); }
V_INLINE vec v_max(vec a, vec b) { return _mm256_max_pd(a, b); }
V_INLINE vec v_abs(vec a) { return _mm256_andnot_pd(v_set(-0.0), a); }
V_INLINE vec v_lt(vec a, vec b) { return _mm256_cmp_pd(a, b, _CMP_LT_OQ); }
V_INLINE vec v_le(vec a, vec b) { return _mm256_cmp_pd(a, b, _CMP_LE_OQ); }
V_INLINE vec v_both(vec m, vec n) { return _mm256_and_pd(m, n); }
V_INLINE vec v_keep(vec m, vec a) { return _mm256_and_pd(m, a); }
V_INLINE vec v_pick(vec m, vec yes, vec no) { return _mm256_blendv_pd(no, yes, m); }
V_INLINE int v_bits(vec m) { return _mm256_movemask_pd(m); }

/* A tally is four integer counters, which start as v_set(0). */
V_INLINE vec v_tally(vec tally, vec m) {
    return _mm256_castsi256_pd(
        _mm256_sub_epi64(_mm256_castpd_si256(tally), _mm256_castpd_si256(m)));
}
V_INLINE vec v_counts(vec tally) {
    return v_sub(_mm256_or_pd(tally, v_set(0x1p52)), v_set(0x1p52));
}

/* A positive number as a fraction from 1 to 2, and a power of two. */
V_INLINE vec v_fraction(vec a, vec *exponent) {
    __m256i bits = _mm256_castpd_si256(a);
    *exponent = v_sub(v_counts(_mm256_castsi256_pd(_mm256_srli_epi64(bits, 52))), v_set(1023));
    bits = _mm256_and_si256(bits, _mm256_set1_epi64x(0xFFFFFFFFFFFFFLL));
    return _mm256_or_pd(_mm256_castsi256_pd(bits), v_set(1));
}

#define PACK(a, b, c, d) {2*a, 2*a+1, 2*b, 2*b+1, 2*c, 2*c+1, 2*d, 2*d+1}
static const _Alignas(32) int32_t packings[16][8] = {
    PACK(0,0,0,0), PACK(0,0,0,0), PACK(1,0,0,0), PACK(0,1,0,0),
    PACK(2,0,0,0), PACK(0,2,0,0), PACK(1,2,0,0), PACK(0,1,2,0),
    PACK(3,0,0,0), PACK(0,3,0,0), PACK(1,3,0,0), PACK(0,1,3,0),
    PACK(2,3,0,0), PACK(0,2,3,0), PACK(1,2,3,0), PACK(0,1,2,3),
};
/* Store the lanes under the mask, in order, and return how many. May write all four places. */
V_INLINE ptrdiff_t v_pack(double *p, vec m, vec a) {
    unsigned bits = (unsigned)v_bits(m);
    __m256i order = _mm256_load_si256((const __m256i *)packings[bits]);
    v_store(p, _mm256_castps_pd(_mm256_permutevar8x32_ps(_mm256_castpd_ps(a), order)));
    return _mm_popcnt_u32(bits);
}

V_INLINE void v_transpose(vec *a, vec *b, vec *c, vec *d) {
    vec p = _mm256_unpacklo_pd(*a, *b), q = _mm256_unpackhi_pd(*a, *b);
    vec r = _mm256_unpacklo_pd(*c, *d), s = _mm256_unpackhi_pd(*c, *d);
    *a = _mm256_insertf128_pd(p, _mm256_castpd256_pd128(r), 1);
    *b = _mm256_insertf128_pd(q, _mm256_castpd256_pd128(s), 1);
    *c = _mm256_permute2f128_pd(p, r, 0x31);
    *d = _mm256_permute2f128_pd(q, s, 0x31);
}

#else /* Plain C, which compilers map to SSE2 or NEON. */
#include <math.h>

typedef struct { double x[4]; } vec;

#define LANES(value) { vec r; for (int i = 0; i < 4; i++) r.x[i] = (value); return r; }
V_INLINE vec v_set(double a) LANES(a)
V_INLINE vec v_load64(const double *p) LANES(p[i])
V_INLINE vec v_load32(const float *p) LANES(p[i])
V_INLINE void v_store(double *p, vec a) { for (int i = 0; i < 4; i++) p[i] = a.x[i]; }
V_INLINE vec v_add(vec a, vec b) LANES(a.x[i] + b.x[i])
V_INLINE vec v_sub(vec a, vec b) LANES(a.x[i] - b.x[i])
V_INLINE vec v_mul(vec a, vec b) LANES(a.x[i] * b.x[i])
V_INLINE vec v_div(vec a, vec b) LANES(a.x[i] / b.x[i])
V_INLINE vec v_sqrt(vec a) LANES(sqrt(a.x[i]))
V_INLINE vec v_fma(vec a, vec b, vec c) LANES(a.x[i] * b.x[i] + c.x[i])
V_INLINE vec v_min(vec a, vec b) LANES(a.x[i] < b.x[i] ? a.x[i] : b.x[i])
V_INLINE vec v_max(vec a, vec b) LANES(a.x[i] > b.x[i] ? a.x[i] : b.x[i])
V_INLINE vec v_abs(vec a) LANES(fabs(a.x[i]))
V_INLINE vec v_lt(vec a, vec b) LANES(a.x[i] < b.x[i] ? 1.0 : 0.0)
V_INLINE vec v_le(vec a, vec b) LANES(a.x[i] <= b.x[i] ? 1.0 : 0.0)
V_INLINE vec v_both(vec m, vec n) { return v_mul(m, n); }
V_INLINE vec v_keep(vec m, vec a) LANES(m.x[i] != 0 ? a.x[i] : 0.0)
V_INLINE vec v_pick(vec m, vec yes, vec no) LANES(m.x[i] != 0 ? yes.x[i] : no.x[i])
V_INLINE int v_bits(vec m) { return (int)(m.x[0] + 2 * m.x[1] + 4 * m.x[2] + 8 * m.x[3]); }
V_INLINE vec v_tally(vec tally, vec m) { return v_add(tally, m); }
V_INLINE vec v_counts(vec tally) { return tally; }

V_INLINE vec v_fraction(vec a, vec *exponent) {
    for (int i = 0; i < 4; i++) {
        union { double real; uint64_t bits; } x = {a.x[i]};
        exponent->x[i] = (double)(int)(x.bits >> 52) - 1023;
        x.bits = (x.bits & 0xFFFFFFFFFFFFFULL) | 0x3FF0000000000000ULL;
        a.x[i] = x.real;
    }
    return a;
}

V_INLINE ptrdiff_t v_pack(double *p, vec m, vec a) {
    ptrdiff_t n = 0;
    for (int i = 0; i < 4; i++) { p[n] = a.x[i]; n += (ptrdiff_t)m.x[i]; }
    return n;
}

V_INLINE void v_transpose(vec *a, vec *b, vec *c, vec *d) {
    vec rows[4] = {*a, *b, *c, *d};
    for (int i = 0; i < 4; i++) {
        a->x[i] = rows[i].x[0]; b->x[i] = rows[i].x[1];
        c->x[i] = rows[i].x[2]; d->x[i] = rows[i].x[3];
    }
}
#endif

static const double lane_numbers[4] = {0, 1, 2, 3};
/* The mask of the first n lanes. */
V_INLINE vec v_first(ptrdiff_t n) { return v_lt(v_load64(lane_numbers), v_set((double)n)); }
V_INLINE vec v_present(vec a) { return v_le(a, a); }
V_INLINE double v_sum(vec a) {
    double x[4]; v_store(x, a);
    return (x[0] + x[2]) + (x[1] + x[3]);
}
V_INLINE double v_largest(vec a) {
    double x[4]; v_store(x, a);
    double p = x[0] > x[2] ? x[0] : x[2], q = x[1] > x[3] ? x[1] : x[3];
    return p > q ? p : q;
}

#endif
