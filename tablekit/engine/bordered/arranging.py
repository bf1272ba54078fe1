"""Which terms make the core, and which the border."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.bordered.core import Core, TensorCore
from tablekit.engine.levels.core import LevelsCore
from tablekit.engine.levels.forest import Tier
from tablekit.engine.levels.nesting import Nesting
from tablekit.engine.levels.products import SCATTERED
from tablekit.terms.tensor import Levels, Tensor
from tablekit.terms.term import Term

AnyCore = Core[Any]  # whose Gram matrix only it reads
SOLVERS = ("dense", "banded", "sparse", "iterative")
_SMALLEST_CORE = 150  # coefficients, below which a dense factorisation costs less than a band's
# An exact answer is worth this many more operations in each step.
_EXACT_FLOPS = 2e10
_FEW = 40  # coefficients of a crossed term, which cost less to solve for than to probe


def _levels(term: Term) -> Levels:
    assert term.grouping is not None
    return term.grouping


def _size(chain: Sequence[Tier]) -> int:
    return sum(tier.term.size for tier in chain)


def _largest_chain(terms: Sequence[Term], nesting: Nesting) -> list[Tier]:
    """The terms come with the most levels first."""
    best: list[Tier] = []
    for start, first in enumerate(terms):
        if sum(term.size for term in terms[start:]) <= _size(best):
            break
        chain = [Tier(first, None)]
        for term in terms[start + 1 :]:
            last = chain[-1].term
            if term.random or all(tier.term.random for tier in chain):
                parents = nesting.parents(_levels(last), _levels(term))
                if parents is not None:
                    chain[-1:] = Tier(last, parents), Tier(term, None)
        best = max(best, chain, key=_size)
    return best


def _flops(chain: Sequence[Tier], n_border: int, n_terms: int) -> float:
    """Of eliminating the chain, and inverting what it leaves of a border."""
    met = np.minimum(n_terms * _levels(chain[0].term).counts, n_border).astype(float)
    products = min(SCATTERED * (met @ met), len(met) * float(n_border) ** 2)
    return float(n_border) ** 3 + 2 * chain[0].width * products


def _finest_first(terms: Iterable[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: (-_levels(term).size, repr(_levels(term).columns)))


def _left(terms: Iterable[Term], tiers: Sequence[Tier]) -> list[Term]:
    return [term for term in terms if all(term is not tier.term for tier in tiers)]


def in_chains(terms: Iterable[Term], nesting: Nesting) -> list[Tier]:
    """All of some terms that have a grouping."""
    terms, tiers = _finest_first(terms), list[Tier]()
    while left := _left(terms, tiers):
        tiers += _largest_chain(left, nesting)
    return tiers


def _eliminated(terms: Sequence[Term], solver: str, nesting: Nesting) -> list[Tier]:
    least = _SMALLEST_CORE if solver == "auto" else 0
    grouped = [term for term in terms if term.grouping and (term.random or term.size >= least)]
    tiers = _largest_chain(_finest_first(grouped), nesting)
    crossed = [term for term in _left(grouped, tiers) if term.size > _FEW]
    if solver == "iterative":
        return tiers + in_chains(crossed or _left(grouped, tiers), nesting)
    if not crossed or solver == "sparse":
        return tiers
    n_border = sum(term.size for term in terms) - _size(tiers)
    without = n_border - sum(term.size for term in crossed)
    saved = _flops(tiers, n_border, len(crossed)) - _flops(tiers, without, len(crossed))
    return tiers + in_chains(crossed, nesting) if saved > _EXACT_FLOPS else tiers


def core_of(
    terms: Sequence[Term],
    lam: Sequence[Array],
    solver: str,
    nesting: Nesting,
    barred: Container[str],
) -> AnyCore | None:
    """The largest tensor product or the levels, whichever leaves the smaller border."""
    if solver == "dense":
        return None
    least = _SMALLEST_CORE if solver == "auto" else 0
    tensors = [
        term
        for term, own in zip(terms, lam)
        if isinstance(term, Tensor) and not term.grouping and solver != "sparse"
        # Its penalties must leave free no more than they usually do.
        if term.size >= least and term.name not in barred and own[term.penalty.axes].all()
    ]
    tensor = max(tensors, key=lambda term: term.size, default=None)
    allowed = [term for term in terms if term.name not in barred]
    tiers = [] if solver == "banded" else _eliminated(allowed, solver, nesting)
    if tensor and tensor.size >= _size(tiers):
        return TensorCore(tensor)
    if not tiers and solver != "auto":
        needed = {"banded": "a spline", "sparse": "a factor"}.get(solver, "a spline or a factor")
        raise ValueError(f"solver={solver!r} needs {needed}; use solver='auto'")
    return LevelsCore(tiers) if tiers else None
