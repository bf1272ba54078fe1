"""Maps: a grid of cells in colour."""

from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.table import Table
from tablekit.plot._canvas import colour_bar
from tablekit.plot._rulers import Ruler

MOST_CELLS = 500  # along one side


class Map(NamedTuple):
    y: Array  # the edges of the cells
    x: Array
    values: Array


def edges_around(centres: Array) -> Array:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]


def side(table: Table) -> int:
    """Cells along a side: fewer for sparse data, which would otherwise be invisible specks."""
    if not table._long:
        return MOST_CELLS
    return int(np.clip(np.sqrt(table._source.size), 100, MOST_CELLS))


def binned(levels: Array, most: int) -> tuple[Array, Array]:
    """Each level's bin, and the bins' edges. Neighbours share a bin only if there are too many."""
    distinct, rank = np.unique(levels, return_inverse=True)
    step = -(-len(distinct) // most)
    edges = edges_around(distinct)
    return rank // step, np.append(edges[:-1:step], edges[-1])


def draw_map(ax: Any, cells: Map, y: Ruler, x: Ruler, name: str, **colours: Any) -> None:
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
