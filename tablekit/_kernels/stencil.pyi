from tablekit._kernels._arrays import Doubles, Indices

def multiply(
    matrix: Doubles, offsets: Indices, x: Doubles, rhs: Doubles | None = None
) -> Doubles: ...
def incomplete_factor(
    matrix: Doubles,
    offsets: Indices,
    runs: Indices,
    kept: Indices,
    dropped: Indices,
    scales: Doubles,
    start: int,
    stop: int,
) -> bool: ...
def smooth(factor: Doubles, offsets: Indices, x: Doubles) -> None: ...
def dots(a: Doubles, b: Doubles) -> Doubles: ...
def add_scaled(scales: Doubles, a: Doubles, b: Doubles, out: Doubles) -> None: ...
