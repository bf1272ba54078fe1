from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

_Medians = tuple[_Array, float, int, bool]
_Outcome = tuple[int, float, int, int]

STATUS: dict[str, int]
EXPORTS: dict[str, object]

def row_medians(x: _Array, offset: _Array, limit: float) -> _Medians: ...
def sample(x: _Array) -> _Array: ...
def matrix(x: _Array, effects: Sequence[_Array], tol: float, max_iter: int) -> _Outcome: ...
def steered(
    sweep: Callable[[int, float], tuple[float, int, bool]],
    effects: Sequence[_Array],
    values: _Array,
    tol: float,
    max_iter: int,
) -> _Outcome: ...
def row_groups(
    x: _Array, order: _Array, starts: _Array, columns_first: bool, tol: float, max_iter: int
) -> tuple[_Array, _Array, _Array]: ...
def group_residuals(x: _Array, row: _Array, group: _Array, col: _Array, out: _Array) -> None: ...
def level_medians(
    values: _Array, starts: _Array, others: _Array, effects: _Array, limit: float
) -> _Medians: ...
def long_groups(
    sortings: Sequence[tuple[_Array, _Array, _Array]],
    bounds: _Array,
    effects: _Array,
    second_start: int,
    tol: float,
    max_iter: int,
    outcomes: _Array,
) -> None: ...
