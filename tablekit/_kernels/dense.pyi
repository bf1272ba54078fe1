from collections.abc import Sequence

from tablekit._kernels._arrays import Doubles, Reals

def margins(x: Reals) -> tuple[Doubles, Doubles, float]: ...
def evaluate(x: Reals, terms: Sequence[Doubles], out: Doubles, residual: bool) -> None: ...
def project(
    x: Reals,
    weights: Doubles | None,
    terms: Sequence[Doubles],
    by_row: bool,
    features: Doubles,
    squares: Doubles,
    data: bool,
) -> tuple[Doubles, Doubles, float, float]: ...
def bisquare(
    residuals: Doubles, prior: Doubles | None, cutoff: float, weights: Doubles
) -> float: ...
def squared_times(x: Reals, row: Doubles, col: Doubles, vectors: Doubles) -> Doubles: ...
