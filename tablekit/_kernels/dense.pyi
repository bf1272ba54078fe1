from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def margins(x: _Array) -> tuple[_Array, _Array]: ...
def evaluate(x: _Array, terms: Sequence[_Array], out: _Array, residual: bool) -> None: ...
def project(
    x: _Array,
    weights: _Array | None,
    terms: Sequence[_Array],
    by_row: bool,
    features: _Array,
    squares: _Array,
    data: bool,
) -> tuple[_Array, _Array, float, float]: ...
def bisquare(residuals: _Array, prior: _Array | None, cutoff: float, weights: _Array) -> float: ...
