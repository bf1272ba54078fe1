"""Pictures of a smooth, or of the table that it smooths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core import checks
from tablekit._core.fit import Fit
from tablekit._core.table import Table, as_table
from tablekit._core.typing import TableLike
from tablekit.models.results.surface import Surface
from tablekit.plot._content.reading import cell_means, data_of
from tablekit.plot._content.rulers import of_smooth, of_table
from tablekit.plot._content.slices import Evaluation, Slice, choose_slice, observations, positions
from tablekit.plot._drawing import canvas
from tablekit.plot._drawing.curves import curves_of, draw_curves
from tablekit.plot._drawing.maps import MOST_CELLS, Map, binned, draw_map, edges_around, most_cells
from tablekit.tables.polish.grouped_fit import GroupedFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def surface(
    fit_or_table: TableLike,
    *,
    at: Any = None,
    level: float | None = 0.95,
    data: TableLike = None,
    exposure: TableLike = None,
    offset: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a smooth, or a table as it stands.

    One axis gives a curve with its interval and the data. Two give a map, blank where the fit is
    not `supported`; or, if one is a `Factor` with at most 30 levels, a curve for each level.
    A table's first axis runs up or down the map, and the first column of points across it.
    Counts are drawn per unit of exposure, and data with any offset taken out.
    A huge table is averaged over neighbouring cells.

    Parameters
    ----------
    fit_or_table : SmoothFit, ThinPlateFit or table_like
    at : dict, optional
        Positions at which to hold axes, by axis name or number. If more than two axes are left,
        the later ones are held at their middle. The title tells the slice.
    level : float or None
        The coverage of a curve's interval; None for no interval.
    data, exposure, offset : optional
        What a saved fit has left behind, if you want the data beside its curves.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> fit = tk.smooth_table(np.log(tk.datasets.phones()), bases=[tk.Factor(), tk.Cubic(4)])
    >>> len(tk.plot.surface(fit).lines)
    7
    >>> tk.plot.surface(fit, at={"continent": "Asia"}).get_title()
    'continent = Asia'
    """
    level = None if level is None else checks.probability("level", level)
    if isinstance(fit_or_table, Surface):
        fit = fit_or_table
        table = (
            None if data is None and fit._table is None else data_of(fit, data, exposure, offset)
        )
        cut = choose_slice([of_smooth(fit, a) for a in range(len(fit.names))], fit.names, at)
        ax = _draw_smooth(ax, fit, table, cut, level)
    elif isinstance(fit_or_table, Fit | GroupedFit):
        raise TypeError(
            f"fit_or_table must be a smooth or a table, not a {type(fit_or_table).__name__}; "
            "draw a table of its values, such as fit.fitted()"
        )
    elif data is not None or exposure is not None or offset is not None:
        raise ValueError(
            "data, exposure and offset are for a saved fit; with a table, leave them out"
        )
    else:
        table = as_table(fit_or_table)
        rulers = [of_table(table._axes, axis) for axis in range(len(table.shape))]
        cut = choose_slice(rulers, table.names, at)
        ax = _draw_table(ax, table, cut)
    if cut.held:
        ax.set_title(cut.title, **canvas.PLAIN)
    return ax


def _draw_smooth(
    ax: Axes | None, fit: Surface, table: Table | None, cut: Slice, level: float | None
) -> Axes:
    along = [
        axis
        for axis in cut.free
        if not cut.rulers[axis].factor or len(cut.rulers[axis].levels) > canvas.MOST_LINES
    ]
    if len(cut.free) == 1 or (len(along) == 1 and not cut.rulers[along[0]].factor):
        (axis,) = along or cut.free
        curves = curves_of(fit, table, cut, axis, level)
        ax = canvas.axes_for(ax)
        draw_curves(ax, curves, cut, axis)
        ax.set_ylabel("fitted value")
        return ax
    # A thin plate costs a distance to every knot at each cell, and is never finely detailed.
    count = MOST_CELLS if hasattr(fit, "_bases") else 120
    grid = {axis: positions(cut.rulers[axis], count) for axis in cut.free}
    evaluation = Evaluation(fit, cut, grid)
    values = np.where(evaluation.supported(), evaluation.mean(), np.nan)
    y, x = cut.free
    if fit._levels is None:
        x, y, values = y, x, values.T
    ax = canvas.axes_for(ax)
    cells = Map(edges_around(grid[y]), edges_around(grid[x]), values)
    draw_map(ax, cells, cut.rulers[y], cut.rulers[x], "fitted value")
    return ax


def _draw_table(ax: Axes | None, table: Table, cut: Slice) -> Axes:
    if len(cut.free) == 1:
        places, values = observations(table, cut)
        ruler = cut.rulers[cut.free[0]]
        ax = canvas.axes_for(ax)
        canvas.dots(ax, ruler.drawn(places[cut.free[0]]), values)
        ruler.mark(ax.xaxis)
        ax.set_ylabel("value")
        return ax
    ax = canvas.axes_for(ax)
    most = most_cells(table, [table.shape[axis] for axis in cut.free], ax)
    bins = {axis: binned(cut.rulers[axis].levels, n) for axis, n in zip(cut.free, most)}
    slots = [
        bins[axis][0] if axis in bins else np.where(ruler.levels == cut.held[axis], 0, -1)
        for axis, ruler in enumerate(cut.rulers)
    ]
    y, x = cut.free
    cells = Map(bins[y][1], bins[x][1], cell_means(table, slots).squeeze(tuple(cut.held)))
    whole = cells.values.shape == (table.shape[y], table.shape[x])
    draw_map(ax, cells, cut.rulers[y], cut.rulers[x], "value" if whole else "mean value")
    return ax
