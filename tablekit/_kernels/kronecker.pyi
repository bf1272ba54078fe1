from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

EXPORTS: dict[str, object]

def apply(matrices: Sequence[_Array | None], x: _Array, transposed: bool = False) -> _Array: ...
def solve(
    vectors: Sequence[_Array | None],
    values: Sequence[_Array],
    lam: _Array,
    weight: float,
    rhs: _Array,
) -> _Array: ...
def add_product(tensor: _Array, bands: Sequence[_Array], scale: float) -> None: ...
def dot_product(tensor: _Array, bands: Sequence[_Array]) -> float: ...
def transfer(
    layout: _Array, tensor: _Array, band: _Array, fold: bool, diagonals: _Array | None = None
) -> None: ...
def times(layout: _Array, tensor: _Array, x: _Array, outer: bool = False) -> _Array: ...
