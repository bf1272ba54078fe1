"""Reducing data of any size, block by block, to no more than a picture can show."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, CodedBlock
from tablekit._core.sources.source import Source
from tablekit._core.table import Table
from tablekit._core.threads import count_workers, serial_blas
from tablekit.engine.model import Writer
from tablekit.models.positions import Positions
from tablekit.models.results.observations import SIZE, Box, sample_rows


def rows_of(table: Table, size: int = SIZE, within: Box | None = None) -> CodedBlock:
    """A table's observations, or a sample. Codes and `within` are in level numbers."""
    return sample_rows(Positions(table, None), size, count_workers(None), within)


def per_unit_exposure(table: Table) -> tuple[Table, bool]:
    """Counts as rates, weighted so that their mean is a ratio of sums; and whether they were."""

    def rates(block: Block) -> Block:
        assert block.exposure is not None
        weights = block.exposure if block.weights is None else block.exposure * block.weights
        with np.errstate(all="ignore"):  # an exposure of zero marks a missing cell
            return block._replace(values=block.values / block.exposure, weights=weights)

    if table._source.exposure is None:
        return table, False
    return Table._of(table._source.through(rates, weighted=True), table._axes), True


def _values(block: Block, write: Writer | None) -> Array:
    """The data, or what `write` makes of them where they are present."""
    if write is None:
        return block.values
    return np.where(np.isnan(block.values), np.nan, Source.piece(write, block))


def _blocks[Result](table: Table, function: Callable[[Block], Result]) -> Iterator[Result]:
    with table._naming_cells(), serial_blas:
        yield from table._source.map(function, count_workers(None))


def _placed(
    block: Block, slots: Sequence[Array], shape: tuple[int, ...], write: Writer | None
) -> tuple[Array, Array, Array]:
    """For what is present in a block: its cell on a small grid, its value and its weight."""
    values = _values(block, write)
    places = np.broadcast_arrays(*(slot[code] for slot, code in zip(slots, block.codes)))
    kept = np.logical_and.reduce([np.isfinite(values), *(place >= 0 for place in places)])
    chosen: list[Array] = [place[kept] for place in places]
    cells = np.asarray(np.ravel_multi_index(chosen, shape))
    return (
        cells,
        values[kept],
        np.ones(len(cells)) if block.weights is None else block.weights[kept],
    )


def cell_extremes(table: Table, slots: Sequence[Array], write: Writer) -> Array:
    """As `cell_means`, but the value that is furthest from zero."""
    shape = tuple(int(slot.max()) + 1 for slot in slots)
    low, high = (np.full(math.prod(shape), np.nan) for _ in range(2))
    for cells, values, _ in _blocks(table, lambda block: _placed(block, slots, shape, write)):
        np.fmin.at(low, cells, values)
        np.fmax.at(high, cells, values)
    return np.reshape(np.where(low + high < 0, low, high), shape)


def cell_means(table: Table, slots: Sequence[Array], write: Writer | None = None) -> Array:
    """Weighted means on a small grid. `slots` sends each axis's levels there, or to -1 for none."""
    shape = tuple(int(slot.max()) + 1 for slot in slots)

    def add_up(block: Block) -> tuple[Array, Array, Array]:
        cells, values, weights = _placed(block, slots, shape, write)
        cells, which = np.unique(cells, return_inverse=True)
        return cells, np.bincount(which, weights * values), np.bincount(which, weights)

    sums, totals = np.zeros((2, math.prod(shape)))
    for cells, own_sums, own_totals in _blocks(table, add_up):
        sums[cells] += own_sums
        totals[cells] += own_totals
    return (sums / np.where(totals > 0, totals, np.nan)).reshape(shape)
