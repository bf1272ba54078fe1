"""Which levels the observed cells link, and what is left open when they do not link them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, CodedBlock
from tablekit._core.sources.source import Source
from tablekit._kernels import graph
from tablekit.tables.terms import Terms


class Components(NamedTuple):
    number: int
    of_levels: Sequence[Array] = ()  # -1 for an empty level; left out when there is one component

    def ambiguity(self) -> Terms | None:
        """Terms that are zero exactly at the cells whose levels share a component."""
        if self.number == 1:
            return None
        first, *others = self.of_levels
        # Irrational multiples cannot cancel each other by accident.
        scales = np.pi ** -np.arange(len(others))
        return Terms(0.0, [first * scales.sum(), *(-s * c for s, c in zip(scales, others))])

    def among(self, counted: Sequence[Array]) -> list[Array]:
        """The component of each level that is counted, and -1 for the others."""
        numbers = self.of_levels or [np.zeros(len(there), np.intp) for there in counted]
        return [np.where(there, own, -1) for there, own in zip(counted, numbers)]

    def warn(self) -> None:
        if self.number > 1:
            checks.warn(
                f"the cells fall into {self.number} blocks that share no level: effects can be "
                "compared only within a block, and predictions across blocks are NaN",
                checks.DisconnectedWarning,
            )


def _links(block: Block) -> list[tuple[int, Array, int, Array]]:
    """Pairs of levels, as (axis, codes, axis, codes), that join what the block's cells join."""
    if isinstance(block, CodedBlock) or block.values.ndim != 2:
        first, *others = block.observed().codes
        return [(0, first, axis, codes) for axis, codes in enumerate(others, 1)]
    own, other = (0, 1) if block.flipped else (1, 0)
    parent = graph.matrix_forest(block.values.T if block.flipped else block.values).astype(np.int32)
    levels = np.flatnonzero(parent >= 0).astype(np.int32)
    inner = block.values.shape[own]
    roots = parent[levels] + block.place[own].start
    outer = levels >= inner
    return [
        (own, roots[~outer], own, levels[~outer] + block.place[own].start),
        (own, roots[outer], other, levels[outer] - inner + block.place[other].start),
    ]


def find_components(
    source: Source, present: Sequence[Array], n_obs: int, workers: int
) -> Components:
    """`present` marks the levels of each axis that have observations."""
    counts = [int(np.count_nonzero(levels)) for levels in present]
    if source.ndim == 1 or (not source.long and n_obs == np.prod(counts, dtype=object)):
        return Components(1)
    # Small axes come first, so that the roots are among few levels that stay in cache.
    starts = np.zeros(source.ndim, int)
    order = np.argsort(source.shape)
    starts[order] = np.cumsum([0, *np.take(source.shape, order)])[:-1]
    parent, apart = np.full(sum(source.shape), -1, np.intp), sum(counts)
    for links in source.map(_links, workers):
        for axis, codes, other_axis, other in links:
            apart = graph.link(parent, codes, starts[axis], other, starts[other_axis], apart)
            if apart == 1:
                return Components(1)
    count = graph.number_components(parent)
    return Components(count, [parent[start : start + n] for start, n in zip(starts, source.shape)])
