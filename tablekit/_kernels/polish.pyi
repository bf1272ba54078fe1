from collections.abc import Callable, Sequence

from tablekit._kernels._arrays import Codes, Doubles, Indices, Reals

_Medians = tuple[Doubles, float, int, bool]
_Outcome = tuple[int, float, int, int]

STATUS: dict[str, int]
EXPORTS: dict[str, object]

def row_medians(x: Reals, offset: Doubles, limit: float) -> _Medians: ...
def sample(x: Reals) -> Doubles: ...
def matrix(x: Reals, effects: Sequence[Doubles], tol: float, max_iter: int) -> _Outcome: ...
def steered(
    sweep: Callable[[int, float], tuple[float, int, bool]],
    effects: Sequence[Doubles],
    values: Doubles,
    tol: float,
    max_iter: int,
) -> _Outcome: ...
def row_groups(
    x: Reals, order: Indices, starts: Indices, columns_first: bool, tol: float, max_iter: int
) -> tuple[Doubles, Doubles, Doubles]: ...
def group_residuals(x: Reals, row: Doubles, group: Codes, col: Doubles, out: Doubles) -> None: ...
def level_medians(
    values: Doubles, starts: Indices, others: Indices, effects: Doubles, limit: float
) -> _Medians: ...
def long_groups(
    sortings: Sequence[tuple[Doubles, Indices, Indices]],
    bounds: Indices,
    effects: Doubles,
    second_start: int,
    tol: float,
    max_iter: int,
    outcomes: Doubles,
) -> None: ...
