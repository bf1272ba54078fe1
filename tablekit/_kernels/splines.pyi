from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def pieces(knots: _Array, degree: int) -> _Array: ...
def rows(
    x: _Array,
    edges: _Array,
    frames: _Array,
    firsts: _Array,
    powers: _Array,
    period: float,
    fill: float,
) -> tuple[_Array, _Array]: ...
def points(
    axis_rows: Sequence[tuple[_Array, _Array, int]],
    tensor: _Array,
    amounts: _Array,
    squared: bool,
    write: bool,
) -> None: ...
def contract(first: _Array, values: _Array, size: int, x: _Array) -> _Array: ...
def expand(first: _Array, values: _Array, x: _Array, out: _Array) -> None: ...
def weigh(
    residuals: _Array, weights: _Array | None, pulls: _Array, precisions: _Array | None
) -> tuple[float, float, int]: ...
