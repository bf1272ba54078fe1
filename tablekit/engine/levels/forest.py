"""Chains of nested terms, and matrices on their pattern; see `src/levels.pyx`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import slices_of
from tablekit._core.typing import Matrix
from tablekit._kernels import levels
from tablekit.engine.equations import Undetermined
from tablekit.terms.term import Ridges, Term

if TYPE_CHECKING:
    from scipy.sparse import csc_array


class Tier(NamedTuple):
    """A term of a chain. Each of its levels has a parent in the next, unless it is the last."""

    term: Term
    parents: Array | None

    @property
    def width(self) -> int:
        """The number of coefficients that each level has."""
        assert self.term.grouping is not None
        return self.term.size // self.term.grouping.size


class Forest:
    """The pattern of some chains, whose terms' coefficients follow one another."""

    def __init__(self, tiers: Sequence[Tier]) -> None:
        self.tiers = tiers
        self.slices = slices_of(tier.term.size for tier in tiers)
        self.size = self.slices[-1].stop
        paths, lengths, depths, above = [], [], [], np.empty((0, 0), np.int32)
        for tier, own in reversed(list(zip(tiers, self.slices))):
            nodes = np.arange(own.start, own.stop, dtype=np.int32).reshape(-1, tier.width)
            above = nodes if tier.parents is None else np.hstack([nodes, above[tier.parents]])
            depths.append(above.shape[1] - np.arange(tier.width))
            paths.append(np.hstack([above[:, j:] for j in range(tier.width)]).ravel())
            lengths.append(np.tile(depths[-1], len(nodes)))
        self.paths, self.depths = np.concatenate(paths[::-1]), np.concatenate(depths[::-1])
        self.starts = np.cumsum(np.concatenate([[0], *lengths[::-1]]), dtype=np.intp)
        self.flat = len(self.paths) == self.size  # whether its matrices are diagonal
        last = [0, *(np.flatnonzero(self.depths == 1) + 1).tolist()]
        self.chains = [range(*pair) for pair in pairwise(last)]  # as entries of a row
        self.n_tiers = 1 + [tier.parents is None for tier in tiers].index(True)  # of the first
        self.n_first = self.slices[self.n_tiers - 1].stop

    @cached_property
    def ridges(self) -> Ridges:
        terms = [tier.term for tier in self.tiers]
        firsts = accumulate((term.n_lam for term in terms), initial=0)
        owners = [term.ridges.owners + first for term, first in zip(terms, firsts)]
        return Ridges(np.concatenate(owners), np.concatenate([term.ridges.sizes for term in terms]))

    @cached_property
    def parts(self) -> tuple[Forest, Forest]:
        """The first chain, and the others."""
        return Forest(self.tiers[: self.n_tiers]), Forest(self.tiers[self.n_tiers :])

    def diagonal(self, data: Array) -> Array:
        return data if self.flat else data[self.starts[:-1]]

    @cached_property
    def _starts(self) -> Array:
        """In the type that SciPy would convert them to for each matrix."""
        return self.starts.astype(np.int32) if self.starts[-1] < 2**31 else self.starts

    def triangle(self, data: Array) -> csc_array:
        from scipy import sparse

        return sparse.csc_array((data, self.paths, self._starts), (self.size,) * 2)

    def times(self, data: Array, x: Array) -> Array:
        """The symmetric matrix times a vector, or some columns."""
        own: Array = scaled(self.diagonal(data), x)
        if self.flat:
            return own
        lower = self.triangle(data)
        return np.asarray(lower @ x + lower.T @ x - own)


def scaled(factors: Array, rows: Matrix) -> Matrix:
    """Each row times its factor."""
    if isinstance(rows, np.ndarray):
        return factors * rows if rows.ndim == 1 else np.multiply(factors[:, None], rows, order="C")
    data = rows.data * factors.repeat(np.diff(rows.indptr))
    return type(rows)((data, rows.indices, rows.indptr), rows.shape)


class ForestFactor:
    """Of a matrix plus a diagonal of `penalties`. The inverse is ``U' diag(weights) U``."""

    def __init__(self, forest: Forest, data: Array, penalties: Array) -> None:
        self.forest, self.penalties, self.matrix = forest, penalties, data.copy()
        self.matrix[slice(None) if forest.flat else forest.starts[:-1]] += penalties
        self.data = self.matrix.copy()
        pivots = levels.factor(forest.starts, forest.paths, self.data)
        if not pivots.min() > 0:
            raise Undetermined("the data do not determine the effect of every level")
        self.weights = 1 / pivots
        self.unit = None if forest.flat else forest.triangle(self.data)

    def forward(self, rows: Matrix) -> Matrix:
        return rows if self.unit is None else self.unit @ rows

    def back(self, rows: Matrix) -> Matrix:
        return rows if self.unit is None else self.unit.T @ rows

    def times(self, x: Array) -> Array:
        return self.forest.times(self.matrix, x)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """As columns."""
        white = rng.standard_normal((self.forest.size, count))
        return np.asarray(self.back(scaled(np.sqrt(self.weights), white)))

    def solve(self, rhs: Array) -> Array:
        return np.asarray(self.back(scaled(self.weights, self.forward(rhs))))

    @cached_property
    def complexity(self) -> float:
        """The log determinant, less that of the penalties that are not zero."""
        return -float(np.log(self.weights * np.where(self.penalties > 0, self.penalties, 1)).sum())

    @cached_property
    def variances(self) -> Array:
        """The diagonal of the inverse."""
        if self.unit is None:
            return self.weights
        return np.asarray(self.forest.triangle(self.data**2).T @ self.weights)

    def leverages(self, nodes: Array, values: Array) -> Array:
        forest = self.forest
        return levels.leverages(
            nodes, values, forest.depths, forest.starts, self.data, self.weights
        )
