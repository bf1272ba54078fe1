"""Maps: a grid of cells in colour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.table import Table
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._drawing.canvas import colour_bar

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CELLS = 500  # along one side
_FEWEST_CELLS = 100


class Map(NamedTuple):
    y: Array  # the edges of the cells
    x: Array
    values: Array


def edges_around(centres: Array) -> Array:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]


def room(ax: Axes) -> tuple[int, int]:
    """Cells that a map can hold, down and across: more than usual if it has the pixels."""
    across = 0.8 * ax.bbox.width  # the colour bar takes the rest
    return max(MOST_CELLS, int(ax.bbox.height)), max(MOST_CELLS, int(across))


def most_cells(table: Table, counts: Sequence[int], ax: Axes) -> list[int]:
    """How many cells each side of a map gets, for so many levels."""
    limits = room(ax)
    if not table._long:
        return list(limits)
    # Where levels must be merged anyway, sparse data get cells that are more than specks.
    size = table._source.size
    filled = (size / min(other, np.sqrt(size)) for other in counts[::-1])
    return [
        limit if count <= limit else int(np.clip(enough, _FEWEST_CELLS, limit))
        for count, limit, enough in zip(counts, limits, filled)
    ]


def binned(levels: Array, most: int) -> tuple[Array, Array]:
    """Each level's bin, and the bins' edges. Neighbours share a bin only if there are too many."""
    distinct, rank = np.unique(levels, return_inverse=True)
    step = -(-len(distinct) // most)
    edges = edges_around(distinct)
    return rank // step, np.append(edges[:-1:step], edges[-1])


def draw_map(ax: Axes, cells: Map, y: Ruler, x: Ruler, name: str, **colours: Any) -> None:
    mesh = ax.pcolormesh(
        x.drawn(cells.x),
        y.drawn(cells.y),
        np.ma.masked_invalid(cells.values),
        rasterized=cells.values.size > 2000,
        **colours,
    )
    colour_bar(ax, mesh, name)
    if y.downward:
        ax.yaxis.set_inverted(True)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
