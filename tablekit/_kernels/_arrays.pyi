"""The element types that kernels take; a memoryview refuses any other."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Doubles: TypeAlias = NDArray[np.float64]
Reals: TypeAlias = NDArray[np.float32 | np.float64]
Codes: TypeAlias = NDArray[np.int32]
Indices: TypeAlias = NDArray[np.intp]
Integers: TypeAlias = NDArray[np.int32 | np.int64]
