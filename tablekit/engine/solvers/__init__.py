"""Solvers of the penalised normal equations, and the choice among them by cost."""

import math

from tablekit._core import checks
from tablekit._core.refusals import refuse_if
from tablekit.engine.equations import Equations
from tablekit.engine.solvers.banded import BandedSolver
from tablekit.engine.solvers.diagonal import DiagonalSolver
from tablekit.engine.solvers.iterative import IterativeSolver
from tablekit.engine.solvers.protocol import Request
from tablekit.engine.solvers.tensor import TensorSolver
from tablekit.engine.tensor_equations import TensorGram
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.tensor_penalty import TensorPenalty

SOLVERS: dict[str, type[TensorSolver]] = {
    kind.name: kind for kind in (DiagonalSolver, BandedSolver, IterativeSolver)
}
# An exact answer is worth this many operations in one factorisation, whatever else is faster.
_EXACT_FLOPS = 6e9
_QUICK_FLOPS = 5e7  # below which a factorisation takes no longer than the steps of one solve
_CURE = "lower k, or smooth fewer axes"


def _values_needed(name: str, layout: TensorLayout) -> float:
    """Peak memory, in float64 values."""
    tensor = float(math.prod(layout.shape))
    if name == "diagonal":
        return (8.0 + 2 * len(layout.sizes)) * layout.size
    if name == "banded":
        return 3.0 * layout.size * (layout.bandwidth + 1) + 4 * tensor
    return layout.size * (4.0 * layout.n_diagonals + 120) + 3 * tensor


def require_room(layout: TensorLayout, asked: str, gridded: bool, may_iterate: bool = True) -> None:
    """Refuse, before any data are read, a size that no solver could hold."""
    names = [asked] if asked != "auto" else ["banded", "iterative"] + ["diagonal"] * gridded
    what = f"a smooth with {' x '.join(map(str, layout.sizes))} coefficients"
    needed = min(_values_needed(name, layout) for name in names)
    leaner = may_iterate and _values_needed("iterative", layout) < needed
    checks.require_memory(needed, what, "pass solver='iterative', " * leaner + _CURE)


def quicker_than_banded(
    equations: Equations[TensorGram], penalty: TensorPenalty, workers: int, seed: int
) -> IterativeSolver | None:
    """Where the data are so like a complete table that a few probes give the traces closely."""
    if len(penalty.axes) < 2 or penalty.layout.flops < _QUICK_FLOPS:
        return None
    solver = IterativeSolver(equations, penalty, workers, seed)
    solver.noise = 0.004
    return solver if solver.is_very_even and solver.coverage > 0.99 else None


def choose(request: Request, complete: bool, penalty: TensorPenalty) -> str:
    """For a tensor product; `complete` if its Gram matrix is the product of the masses."""
    (asked, method, reweighted), layout = request, penalty.layout
    name, separable = asked, complete and not reweighted
    if asked == "diagonal" and not separable:
        raise ValueError(
            "solver='diagonal' needs a complete Gaussian table with equal weights and "
            "penalty='levels'; use solver='auto'"
        )
    if asked == "auto":
        flops = layout.flops
        # Both in the currency of one factorisation, of which choosing lam takes about forty.
        modes = sum(basis.size**3 for basis in penalty.bases if basis.root is not None)
        sweeps = 4000.0 * layout.size * layout.n_diagonals
        if (
            separable
            and penalty.axes
            and (len(penalty.axes) > 1 or modes < max(flops, 1e5))
            and modes < 50 * flops + 1e9
        ):
            name = "diagonal"
        elif flops <= max(_EXACT_FLOPS, sweeps) or method == "gcv":
            name = "banded"
        else:
            name = "iterative"
    refuse_if(name == "iterative" and method == "gcv", "iterative gcv")
    require_room(layout, name, separable)
    return name
