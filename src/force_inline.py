"""Copy Cython's output, with the kernels' own `cdef inline` functions marked as always inlined.

Register-blocked helpers only pay off when they are inlined with constant flags. Redefining
CYTHON_INLINE would also mark Cython's helpers, of which some are recursive, and GCC refuses those.
"""

import re
import sys
from pathlib import Path

source, target = map(Path, sys.argv[1:])
code = source.read_bytes()
if b'#include "simd.h"' in code:
    code = re.sub(rb"(?m)^static CYTHON_INLINE (?=[^(]*__pyx_f_\w+\()", b"V_INLINE ", code)
target.write_bytes(code)
