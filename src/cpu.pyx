"""What the processor and the operating system can run."""

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define HAS_V3 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #elif defined(_M_X64)
    #include <windows.h>
    #define HAS_V3 IsProcessorFeaturePresent(40 /* PF_AVX2_INSTRUCTIONS_AVAILABLE */)
    #else
    #define HAS_V3 0
    #endif
    """
    int HAS_V3


def levels():
    """The usable CPU levels, slowest first."""
    return ["baseline", "x86_64_v3"] if HAS_V3 else ["baseline"]
