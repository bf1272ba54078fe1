"""Pictures of what a fit leaves unexplained."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core.table import Table
from tablekit._core.typing import TableLike
from tablekit.engine.model import Writer
from tablekit.models.results.gam import GamFit
from tablekit.models.results.surface import Surface
from tablekit.plot._content import fields, fits, rulers
from tablekit.plot._content.checks import Scatter, against_fitted
from tablekit.plot._content.reading import cell_extremes, cell_means
from tablekit.plot._content.scales import centred
from tablekit.plot._content.slices import Slice, choose_slice
from tablekit.plot._drawing import canvas, maps
from tablekit.plot._drawing.checks import draw_scatter
from tablekit.tables.fit import TableFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKED = 20  # of the largest residuals, in a map whose cells are too small to see


def residuals(
    fit: TableFit | Surface,
    *,
    kind: str | None = None,
    at: Any = None,
    data: TableLike = None,
    exposure: TableLike = None,
    offset: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fit's residuals: red above the fit, blue below, and grey where there are no data.

    A two-way table gives a heat map, in which replicates are averaged. If there are too many
    cells to draw, neighbours show the most extreme of their residuals. Points in a plane give
    coloured dots. With one axis the residuals are drawn along it, and with three or more against
    the fitted values; at most 20,000 are shown. A table with latitude and longitude among its
    axes is sliced to a map.

    Parameters
    ----------
    fit : TableFit, SmoothFit or ThinPlateFit
    kind : {"response", "working", "pearson", "deviance"}, optional
        By default the first for a Gaussian fit, and the last for other families.
    at : dict, optional
        For a table of three or more axes: where to slice it to a map, as in `surface`.
    data, exposure, offset : optional
        What a saved fit has left behind: the table, or the pair ``(x, y)``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = tk.plot.residuals(tk.additive(tk.datasets.city_temperatures()))
    >>> ax.collections[0].get_array().shape
    (12, 7)
    """
    if not isinstance(fit, TableFit | Surface):
        cure = "pass the result of, say, tk.additive or tk.smooth_table"
        raise TypeError(
            f"fit must be the fit of one table or a smooth, not {type(fit).__name__}; "
            + ("use plot.check" if isinstance(fit, GamFit) else cure)
        )
    kind, given = fits.residual_kind(fit, kind), fits.Given(data, exposure, offset)
    own = rulers.of_smooth(fit) if isinstance(fit, Surface) else rulers.of_table(fit)
    name, axes, gridded = fits.residual_name(kind), range(len(own)), rulers.is_gridded(fit)
    if at is not None and not (gridded and len(own) > 2):
        raise ValueError("at is for slicing a table of three or more axes; leave it out")

    if gridded and (len(own) == 2 or at is not None or rulers.geographic(own, axes)):
        # Residuals exist only at the levels, even of a smooth.
        cut = choose_slice([replace(ruler, smooth=False) for ruler in own], fit.names, at)
        if len(cut.free) < 2:
            raise ValueError("at must leave two axes free for a map")
        table = fits.table_of(fit, given, kind)
        ax = canvas.axes_for(ax)
        _heat_map(ax, table, cut, fits.residual_writer(fit, table, kind), name)
        return ax

    seen = fits.observe(fit, given, kind)
    ax = canvas.axes_for(ax)
    if len(own) == 2:
        y, x = rulers.oriented(own, axes, False)
        points, colours = (seen.coordinates[y], seen.coordinates[x]), centred(seen.residuals)
        maps.draw_coloured_dots(ax, (own[y], own[x]), points, seen.residuals, colours, name)
    elif len(own) == 1:
        places = fits.coordinates_along(fit, seen, own[0])
        draw_scatter(ax, Scatter(name, places, seen.residuals, own[0]))
    else:
        draw_scatter(ax, against_fitted(seen, fits.family_of(fit), name))
    return ax


def _heat_map(ax: Axes, table: Table, cut: Slice, residual: Writer, name: str) -> None:
    bins = fields.bins_for(table, cut, maps.pixels(ax))
    values = (cell_extremes if bins.merged else cell_means)(table, bins.slots, residual)
    cells = fields.upright(cut, bins.edges, values.squeeze(tuple(cut.held)), True)[0]
    name, colours = f"most extreme {name}" if bins.merged else name, centred(values)
    maps.draw_field(ax, fields.Field(cut.title, name, cells, colours))
    if (2 * np.array(cells.values.shape) > ax.bbox.size[::-1]).any():
        # A cell of about a pixel may be dropped in drawing, so the largest also get a mark.
        sizes = np.nan_to_num(np.abs(cells.values)).ravel()
        largest = np.argsort(sizes)[-min(_MARKED, np.count_nonzero(sizes) or 1) :]
        places = np.unravel_index(largest, cells.values.shape)
        y, x = (
            r.drawn((e[i] + e[i + 1]) / 2) for r, e, i in zip(cells.rulers, cells.edges, places)
        )
        ax.scatter(x, y, 6, cells.values[places], marker="s", linewidths=0, **maps.palette(colours))
