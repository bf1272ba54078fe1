from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def evaluate(
    values: _Array | None,
    codes: Sequence[_Array],
    effects: Sequence[_Array | None],
    factors: Sequence[_Array],
    out: _Array,
) -> None: ...
def exchange(
    own: _Array, other: _Array, effect: _Array, weights: _Array | None, out: _Array
) -> None: ...
def project(
    values: _Array,
    weights: _Array | None,
    codes: Sequence[_Array],
    effects: Sequence[_Array | None],
    factors: Sequence[_Array],
    targets: Sequence[tuple[int, _Array | None, _Array, bool]],
    data: bool,
) -> tuple[float, int]: ...
def solve_levels(packed: _Array, ridge: _Array, rhs: _Array) -> _Array: ...
