from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def update(
    factor: _Array,
    width: int,
    order: _Array,
    firsts: _Array,
    starts: _Array,
    columns: _Array,
    values: _Array,
) -> _Array: ...
def invert(band: _Array, width: int) -> None: ...
