from collections.abc import Sequence

from tablekit._kernels._arrays import Codes, Doubles, Indices

def pack(
    factors: Sequence[tuple[Indices, Doubles, int]],
    start: int,
    stride: int,
    slot: int,
    firsts: Codes,
    values: Doubles,
) -> None: ...
def products(
    firsts: Codes, values: Doubles, widths: Indices, skipped: int, weights: Doubles, out: Doubles
) -> None: ...
def scatter(firsts: Codes, values: Doubles, amounts: Doubles, out: Doubles) -> None: ...
def gather(firsts: Codes, values: Doubles, coef: Doubles) -> Doubles: ...
def link(
    firsts: Codes,
    values: Doubles,
    widths: Indices,
    fold: Indices,
    dense: Doubles,
    dense_places: Indices,
    nodes: Codes,
    amounts: Doubles,
    out: Doubles,
) -> None: ...
