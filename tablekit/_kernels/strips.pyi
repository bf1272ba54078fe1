from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.number]

def pack(
    factors: Sequence[tuple[Array, Array, int]],
    start: int,
    stride: int,
    slot: int,
    firsts: Array,
    values: Array,
) -> None: ...
def products(
    firsts: Array, values: Array, widths: Array, count: int, weights: Array, out: Array
) -> None: ...
def scatter(firsts: Array, values: Array, amounts: Array, out: Array) -> None: ...
def gather(firsts: Array, values: Array, coef: Array) -> Array: ...
