"""Which levels occur, and which factors nest in which."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import BLOCK, Source
from tablekit.terms.tensor import Levels, cells_of
from tablekit.terms.term import LabelColumn


class Nesting(NamedTuple):
    """Questions about the factors of a source, whose codes are these `columns`."""

    source: Source
    columns: Sequence[Hashable]
    workers: int
    known: dict[tuple[Hashable, Hashable], Array | None]

    def _labels(self, block: Block, keys: Sequence[Hashable]) -> list[Array]:
        missing = np.isnan(block.values)
        labels = [block.codes[self.columns.index(key)] for key in keys]
        return [x[~missing] for x in labels] if missing.any() else labels

    def levels(self, name: str, keys: Sequence[LabelColumn], shape: Sequence[int]) -> Levels:
        """The combinations of some columns' labels that have observations."""
        size, source = math.prod(shape), self.source

        def cells(block: Block) -> Array:
            return cells_of(self._labels(block, keys), shape)

        def counted(block: Block) -> Array:
            return np.bincount(cells(block).astype(np.intp, copy=False), minlength=size)

        def sorted_out(block: Block) -> tuple[Array, Array]:
            return np.unique(cells(block), return_counts=True)

        if size <= source.size:
            every = np.asarray(sum(source.map(counted, self.workers, cells=max(BLOCK, 4 * size))))
            found, counts = np.flatnonzero(every).astype(float), every[every > 0]
        else:
            found, counts = map(np.concatenate, zip(*source.map(sorted_out, self.workers)))
            found, places = np.unique(found, return_inverse=True)
            counts = np.bincount(places, counts)
        checks.require_observations(len(found), "the response")
        return Levels(name, keys, shape, found, counts.astype(np.int64))

    def parents(self, fine: Levels, coarse: Levels) -> Array | None:
        """For each fine level, the one coarse level that it meets; None if any meets two."""
        if fine.columns == coarse.columns:
            return np.arange(fine.size, dtype=np.int32)
        if (pair := (fine.columns, coarse.columns)) not in self.known:
            self.known[pair] = self._parents(fine, coarse)
        return self.known[pair]

    def _parents(self, fine: Levels, coarse: Levels) -> Array | None:
        def within(block: Block) -> Array | None:
            child, parent = (
                own.find(self._labels(block, own.columns))[0] for own in (fine, coarse)
            )
            parents = np.full(fine.size, -1, np.int32)
            parents[child] = parent
            return parents if (parents[child] == parent).all() else None

        parents = np.full(fine.size, -1, np.int32)
        for own in self.source.map(within, self.workers, cells=max(BLOCK // 2, fine.size)):
            if own is None or ((own != parents) & (own >= 0) & (parents >= 0)).any():
                return None
            np.maximum(parents, own, out=parents)
        return parents.clip(0)
