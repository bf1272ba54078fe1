"""The sums of a core of levels: within its chains, between them, and with the border."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit._kernels import levels, strips
from tablekit.engine.bordered.design import Design, Packed
from tablekit.engine.levels.forest import Forest

# A dense matrix may have this many entries for each that is added to it, and still cost less.
_SPARSE = 4


class LevelsGram(NamedTuple):
    """Z'WZ. The coefficients of every chain but the first are *crossed*."""

    forest: Array  # within each chain
    links: Matrix | None = None  # the first chain x the crossed coefficients
    among: Matrix | None = None  # the upper part of crossed x crossed, without the forest's


class Reach(NamedTuple):
    """Some rows of Z: the coefficients that each reaches, as entries x rows, and its values."""

    nodes: Array
    values: Array

    @classmethod
    def of(cls, forest: Forest, columns: Sequence[Hashable], codes: Sequence[Array]) -> Reach:
        shape, first = (len(forest.depths), len(codes[0])), 0
        nodes, values = np.empty(shape, np.int32), np.empty(shape)
        for tier, own in zip(forest.tiers, forest.slices):
            rows = tier.term.rows([codes[columns.index(key)] for key in tier.term.columns])
            entries, width = slice(first, first := first + tier.width), tier.width
            # The other factors have all their functions in every row.
            level = max(rows, key=lambda one: one.size - one.values.shape[1]).first
            nodes[entries] = level * width if width > 1 else level
            nodes[entries] += np.arange(own.start, own.start + width, dtype=np.int32)[:, None]
            values[entries] = rows[0].values.T
            for factor in rows[1:]:
                values[entries] *= factor.values.T
        return cls(nodes, values)

    def times(self, coef: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->j", coef.take(self.nodes), self.values))


class Triplets:
    """The entries of a sparse matrix, of which several may share a place."""

    def __init__(self) -> None:
        self.parts: tuple[list[Array], ...] = [], [], []

    def add(self, rows: Array, columns: Array, amounts: Array) -> None:
        kept = np.abs(amounts) > 0  # a row that is left out has zero or NaN
        whole = kept.all()
        for part, new in zip(self.parts, np.broadcast_arrays(rows, columns, amounts)):
            part.append(new.flatten() if whole else new[kept])

    def __iadd__(self, other: Triplets) -> Triplets:
        for part, more in zip(self.parts, other.parts):
            part += more
        return self

    def matrix(self, shape: tuple[int, int]) -> Matrix:
        """This uses the entries up, since they may be much of the memory."""
        from scipy import sparse

        def joined(part: list[Array]) -> Array:
            whole = np.concatenate(part)
            part.clear()
            return whole

        rows, columns, amounts = map(joined, self.parts)
        return sparse.coo_array((amounts, (rows, columns)), shape).tocsr()


def stays_sparse(forest: Forest, design: Design, n_rows: int) -> bool:
    """Whether the products with the border, which is this design, should."""
    added = n_rows * len(forest.depths) * design.n_entries
    return forest.size * design.size > _SPARSE * added


class LevelSums:
    """Of one block. `n_sums` counts the kinds of amounts that are summed by coefficient."""

    def __init__(
        self, forest: Forest, design: Design, n_sums: int, with_gram: bool, sparse: bool
    ) -> None:
        self.forest, self.design, self.with_gram = forest, design, with_gram
        self.sums = np.zeros((n_sums, forest.size))
        self.gram = np.zeros(len(forest.paths) * with_gram)
        self.cross = np.zeros((forest.size * (with_gram and not sparse), design.size))
        self.scattered, self.links, self.among = Triplets(), Triplets(), Triplets()

    def add(
        self, reach: Reach, packed: Packed, dense: Array, amounts: Array, weights: Array
    ) -> None:
        forest, design, (nodes, values) = self.forest, self.design, reach
        levels.scatter(nodes, values, amounts, self.sums)
        if not self.with_gram:
            return
        levels.products(nodes, values, forest.depths, forest.starts, weights, self.gram)
        weighted = values * weights
        if np.isnan(weighted.sum()):
            weighted[:, weights == 0] = 0
        if self.cross.size:
            places = design.widths, design.fold, dense, design.dense_places
            strips.link(packed.firsts, packed.values, *places, nodes, weighted, self.cross)
        else:
            columns, own = design.entries(packed, dense)
            self.scattered.add(nodes[:, :, None], columns, weighted[:, :, None] * own)
        first = forest.n_first
        for (i, one), (_, other) in combinations(enumerate(forest.chains), 2):
            target = self.among if i else self.links
            for a, b in product(one, other):
                target.add(nodes[a] - first * bool(i), nodes[b] - first, weighted[a] * values[b])

    def __iadd__(self, other: LevelSums) -> LevelSums:
        self.sums += other.sums
        self.gram += other.gram
        self.cross += other.cross
        self.scattered += other.scattered
        self.links += other.links
        self.among += other.among
        return self

    def finished(self) -> tuple[Matrix, LevelsGram]:
        """The border's products with the core, and the core's own."""
        forest, count = self.forest, len(self.forest.chains)
        first, crossed = forest.n_first, forest.size - forest.n_first
        shape = forest.size, self.design.size
        cross = self.cross if self.cross.size else self.scattered.matrix(shape)
        links = self.links.matrix((first, crossed)) if count > 1 else None
        among = self.among.matrix((crossed, crossed)) if count > 2 else None
        return cross.T, LevelsGram(self.gram, links, among)
