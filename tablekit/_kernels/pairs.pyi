from tablekit._kernels._arrays import Codes, Doubles, Indices

def combined(
    values: Doubles, later: Indices, earlier: Indices, own: Doubles, carried: Doubles
) -> Doubles: ...
def decay(rho: float, steps: Doubles) -> Doubles: ...
def whitened(rho: float, steps: Doubles, later: Indices) -> tuple[Indices, Doubles, Doubles]: ...
def band(
    first: Indices,
    values: Doubles,
    later: Indices,
    earlier: Indices,
    own: Doubles,
    carried: Doubles,
    amounts: Doubles,
    lines: Indices,
    gram: Doubles,
    rhs: Doubles,
) -> None: ...
def strips(
    firsts: Codes,
    values: Doubles,
    later: Indices,
    earlier: Indices,
    own: Doubles,
    carried: Doubles,
    copies: Indices,
) -> tuple[Codes, Doubles]: ...
