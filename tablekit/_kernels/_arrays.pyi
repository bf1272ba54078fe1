"""The element types that kernels take; a memoryview refuses any other."""

import numpy as np
from numpy.typing import NDArray

type Doubles = NDArray[np.float64]
type Reals = NDArray[np.float32 | np.float64]
type Codes = NDArray[np.int32]
type Indices = NDArray[np.intp]
type Integers = NDArray[np.int32 | np.int64]
