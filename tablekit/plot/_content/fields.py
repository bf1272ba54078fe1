"""What a map shows: a grid of cells, their colours, and where the data lie."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.table import Table
from tablekit.models.results.observations import fixed_rng
from tablekit.plot._content.scales import Colours
from tablekit.plot._data.rulers import Ruler, oriented
from tablekit.plot._data.slices import Slice, slots_of

MOST_CELLS = 500  # along one side
THIN_PLATE_CELLS = 120  # it costs a distance to every knot at each cell, and has no fine detail
_FEWEST_CELLS = 100
_MOST_SITES = 3000
_FULL = 0.9  # of a lattice; points that fill it say nothing that the map's outline does not


class Cells(NamedTuple):
    rulers: Sequence[Ruler]  # vertical, then horizontal; likewise below
    edges: Sequence[Array]
    values: Array

    def under(self, points: Sequence[Array]) -> Array:
        """The values of the cells that some points are in."""
        places = (np.searchsorted(own[1:-1], x) for own, x in zip(self.edges, points))
        return np.asarray(self.values[tuple(places)])


class Field(NamedTuple):
    title: str
    quantity: str
    cells: Cells
    colours: Colours
    sites: Sequence[Array] = ()  # the distinct places of scattered data
    contours: bool = False


def edges_around(centres: Array) -> Array:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]


def upright(
    cut: Slice, edges: Sequence[Array], values: Array, gridded: bool
) -> tuple[Cells, list[int]]:
    """Cells along the free axes, turned the way that a map shows them; and their axes then."""
    axes = oriented(cut.rulers, cut.free, gridded)
    if axes != cut.free:
        edges, values = edges[::-1], values.T
    return Cells([cut.rulers[axis] for axis in axes], edges, values), axes


def sites_of(points: Sequence[Array]) -> Sequence[Array]:
    """The places that are worth marking."""
    distinct = np.unique(points[0] + 1j * points[1])
    if len(distinct) >= _FULL * len(np.unique(points[0])) * len(np.unique(points[1])):
        return ()
    if len(distinct) > _MOST_SITES:
        distinct = fixed_rng().choice(distinct, _MOST_SITES, replace=False)
    return distinct.real, distinct.imag


class Bins(NamedTuple):
    slots: list[Array]  # as `slots_of` gives
    edges: list[Array]  # for each free axis
    merged: bool  # whether any cell holds several places


def _with_absent_levels(levels: Array, most: int) -> Array:
    """Where evenly spaced levels skip some, their neighbours must not stretch across the gap."""
    gaps = np.diff(levels)
    step = np.median(gaps) if len(gaps) else 0.0
    # Months differ by a tenth.
    if np.count_nonzero(np.abs(gaps - step) < step / 8) < 0.75 * len(gaps):
        return levels
    # Enough at each end of a gap to fill a cell, if levels are merged.
    per_cell = -(-len(levels) // most)
    wide = np.flatnonzero(gaps > (per_cell + 0.75) * step)[:, None]
    reach = step * np.arange(1, 2 * per_cell + 1)
    starts = (levels[wide] + reach)[reach < gaps[wide] / 2 + step / 4]
    ends = (levels[wide + 1] - reach)[reach < gaps[wide] / 2 - step / 4]
    padded = np.union1d(levels, np.append(starts, ends))
    return padded if len(padded) <= most * (per_cell + (per_cell > 1)) else levels


def bins_for(table: Table, cut: Slice, pixels: tuple[int, int]) -> Bins:
    """The cells of a map of a table, which has so many pixels down and across."""
    vertical = oriented(cut.rulers, cut.free, True)[0]
    limits = [max(MOST_CELLS, pixels[axis != vertical]) for axis in cut.free]
    counts = [table.shape[axis] for axis in cut.free]
    if table._long:
        # Where levels must be merged anyway, sparse data get cells that are more than specks.
        size = table._source.size
        filled = (size / min(other, np.sqrt(size)) for other in counts[::-1])
        limits = [
            limit if count <= limit else int(np.clip(enough, _FEWEST_CELLS, limit))
            for count, limit, enough in zip(counts, limits, filled)
        ]
    slots, edges, merged = {}, [], False
    for axis, most in zip(cut.free, limits):
        distinct = _with_absent_levels(np.unique(levels := cut.rulers[axis].levels), most)
        rank = np.searchsorted(distinct, levels)
        step, own = -(-len(distinct) // most), edges_around(distinct)
        slots[axis], merged = rank // step, merged or step > 1
        edges.append(np.append(own[:-1:step], own[-1]))
    return Bins(slots_of(cut, slots), edges, merged)
