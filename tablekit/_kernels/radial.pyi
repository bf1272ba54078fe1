from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def evaluate(x: _Array, knots: _Array, power: int) -> _Array: ...
