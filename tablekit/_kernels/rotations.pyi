from tablekit._kernels._arrays import Doubles, Indices

def update(
    factor: Doubles,
    width: int,
    order: Indices,
    firsts: Indices,
    starts: Indices,
    columns: Indices,
    values: Doubles,
) -> Doubles: ...
def invert(band: Doubles, width: int) -> None: ...
