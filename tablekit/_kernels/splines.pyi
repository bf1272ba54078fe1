from collections.abc import Sequence

from tablekit._kernels._arrays import Doubles, Indices, Reals

def pieces(knots: Doubles, degree: int) -> Doubles: ...
def rows(
    x: Doubles,
    edges: Doubles,
    frames: Doubles,
    firsts: Indices,
    powers: Doubles,
    period: float,
    fill: float,
) -> tuple[Indices, Doubles]: ...
def points(
    axis_rows: Sequence[tuple[Indices, Doubles, int]],
    tensor: Doubles,
    amounts: Doubles,
    squared: bool,
    write: bool,
) -> None: ...
def contract(first: Indices, values: Doubles, size: int, x: Doubles) -> Doubles: ...
def expand(first: Indices, values: Doubles, x: Doubles, out: Doubles) -> None: ...
def weigh(
    residuals: Reals, weights: Doubles | None, pulls: Doubles | None, precisions: Doubles | None
) -> tuple[float, float, int]: ...
