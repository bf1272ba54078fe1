from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def multiply(matrix: _Array, offsets: _Array, x: _Array, rhs: _Array | None = None) -> _Array: ...
def incomplete_factor(
    matrix: _Array,
    offsets: _Array,
    runs: _Array,
    kept: _Array,
    dropped: _Array,
    scales: _Array,
    start: int,
    stop: int,
) -> bool: ...
def smooth(factor: _Array, offsets: _Array, x: _Array) -> None: ...
def dots(a: _Array, b: _Array) -> _Array: ...
def add_scaled(scales: _Array, a: _Array, b: _Array, out: _Array) -> None: ...
