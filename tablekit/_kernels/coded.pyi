from collections.abc import Sequence

from tablekit._kernels._arrays import Codes, Doubles

def evaluate(
    values: Doubles | None,
    codes: Sequence[Codes],
    effects: Sequence[Doubles | None],
    factors: Sequence[Doubles],
    out: Doubles,
) -> None: ...
def exchange(
    own: Codes, other: Codes, effect: Doubles, weights: Doubles | None, out: Doubles
) -> None: ...
def project(
    values: Doubles,
    weights: Doubles | None,
    codes: Sequence[Codes],
    effects: Sequence[Doubles | None],
    factors: Sequence[Doubles],
    targets: Sequence[tuple[int, Doubles | None, Doubles, bool]],
    data: bool,
) -> tuple[float, int]: ...
def solve_levels(packed: Doubles, ridge: Doubles, rhs: Doubles) -> Doubles: ...
