"""Reducing data of any size, block by block, to no more than a picture can show."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.fit import Fit
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Result, Source
from tablekit._core.table import Table
from tablekit._core.threads import count_workers, serial_blas
from tablekit._core.typing import TableLike
from tablekit.engine.model import Writer
from tablekit.models.results.surface import Surface

MOST_POINTS = 20_000


def data_of(fit: Fit, data: TableLike, exposure: TableLike, offset: TableLike = None) -> Table:
    if data is None and fit._table is None:
        raise ValueError("fit was saved without its data; pass them as data=")
    if isinstance(fit, Surface):
        return fit._own(data, exposure, values=True, offset=offset).table
    if offset is not None:
        raise ValueError("offset is for a smooth; with the fit of a table, leave it out")
    return fit._data(data, exposure)


def _values(block: Block, write: Writer | None) -> Array:
    """The data, or what `write` makes of them where they are present."""
    if write is None:
        return block.values
    return np.where(np.isnan(block.values), np.nan, Source.piece(write, block))


def _blocks(table: Table, function: Callable[[Block], Result]) -> Iterator[Result]:
    with table._naming_cells(), serial_blas:
        yield from table._source.map(function, count_workers(None))


def _placed(
    block: Block, slots: Sequence[Array], shape: tuple[int, ...], write: Writer | None
) -> tuple[Array, Array, Array]:
    """For what is present in a block: its cell on a small grid, its value and its weight."""
    values = _values(block, write)
    places = np.broadcast_arrays(*(slot[code] for slot, code in zip(slots, block.codes)))
    kept = np.logical_and.reduce([np.isfinite(values), *(place >= 0 for place in places)])
    cells = np.asarray(np.ravel_multi_index([place[kept] for place in places], shape))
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


class Sample(NamedTuple):
    codes: list[Array]  # level numbers or, for scattered points, coordinates
    values: list[Array]  # one array for each writer
    weights: Array


def sample(
    table: Table,
    writers: Sequence[Writer | None],
    where: Callable[[Block], Array | bool] = lambda block: True,
) -> Sample:
    """The observations, or a fixed random sample of them; a stride could echo a table's shape."""

    def lowest(rows: Array) -> Array:
        keys = rows[0]
        if len(keys) <= MOST_POINTS:
            return rows
        return rows[:, np.sort(np.argpartition(keys, MOST_POINTS)[:MOST_POINTS])]

    def draw(block: Block) -> Array:
        values = [_values(block, write) for write in writers]
        kept = np.logical_and.reduce([np.isfinite(one) for one in values]) & where(block)
        weights = 1.0 if block.weights is None else block.weights
        keys = np.random.default_rng([part.start for part in block.place]).random(kept.shape)
        columns = np.broadcast_arrays(keys, weights, *block.codes, *values)
        return lowest(np.array([column[kept] for column in columns]))

    count = len(table.shape)
    rows = np.empty((2 + count + len(writers), 0))
    for more in _blocks(table, draw):
        rows = lowest(np.hstack([rows, more]))
    codes = rows[2 : 2 + count].astype(np.intp if all(table.shape) else float)
    return Sample(list(codes), list(rows[2 + count :]), rows[1])
