"""Pictures of what a fit leaves unexplained."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.table import Table
from tablekit._core.typing import TableLike
from tablekit.engine.model import Writer
from tablekit.models.positions import Positions
from tablekit.models.results.base import RESIDUAL_KINDS
from tablekit.models.results.surface import Surface
from tablekit.plot._content.reading import cell_extremes, cell_means, data_of, sample
from tablekit.plot._content.rulers import Ruler, in_order, of_smooth
from tablekit.plot._drawing import canvas
from tablekit.plot._drawing.maps import Map, binned, draw_map, most_cells
from tablekit.tables.fit import TableFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKED = 20  # of the largest residuals, in a map whose cells are too small to see


def residuals(
    fit: TableFit | Surface,
    *,
    kind: str = "response",
    data: TableLike = None,
    exposure: TableLike = None,
    offset: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a fit's residuals: red above the fit, blue below, and grey where there are no data.

    A two-way table gives a heat map, in which replicates are averaged. If there are too many
    cells to draw, neighbours show the most extreme of their residuals. Points in a plane give
    coloured dots. With one axis the residuals are drawn along it, and with three or more against
    the fitted values; at most 20,000 are shown.

    Parameters
    ----------
    fit : TableFit, SmoothFit or ThinPlateFit
    kind : {"response", "working", "pearson", "deviance"}
        A `TableFit` has only the first.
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
        raise TypeError(
            f"fit must be the fit of one table or a smooth, not {type(fit).__name__}; "
            "pass the result of, say, tk.additive or tk.smooth_table"
        )
    checks.choice("kind", kind, RESIDUAL_KINDS if isinstance(fit, Surface) else RESIDUAL_KINDS[:1])
    table = data_of(fit, data, exposure, offset)
    fitted, residual = _writers(fit, table, kind)
    name = "residual" if kind == "response" else f"{kind} residual"
    count, gridded = len(table.shape), all(table.shape)
    rulers = [
        of_smooth(fit, axis) if isinstance(fit, Surface) else in_order(fit._axes, axis)
        for axis in range(count)
    ]

    if count == 2 and gridded:
        ax = canvas.axes_for(ax)
        _heat_map(ax, table, rulers, residual, name)
        return ax

    codes, (values, means), _ = sample(table, [residual, fitted])
    places = [r.drawn(r.levels[code] if gridded else code) for r, code in zip(rulers, codes)]
    ax = canvas.axes_for(ax)
    if count == 2:
        ax.set_facecolor("0.8")
        canvas.colour_bar(ax, canvas.dots(ax, *places, c=values, **_diverging(values)), name)
        rulers[1].mark(ax.yaxis)
    else:
        canvas.dots(ax, places[0] if count == 1 else means, values)
        canvas.zero_line(ax)
        canvas.name_axes(ax, "fitted value", name)
    if count <= 2:
        rulers[0].mark(ax.xaxis)
    return ax


def _heat_map(ax: Axes, table: Table, rulers: Sequence[Ruler], residual: Writer, name: str) -> None:
    most = most_cells(table, table.shape, ax)
    slots, (y, x) = zip(*(binned(ruler.levels, n) for ruler, n in zip(rulers, most)))
    merged = any(len(np.unique(ruler.levels)) > n for ruler, n in zip(rulers, most))
    values = (cell_extremes if merged else cell_means)(table, slots, residual)
    name, colours = f"most extreme {name}" if merged else name, _diverging(values)
    ax.set_facecolor("0.8")  # the middle of the scale is nearly white
    draw_map(ax, Map(y, x, values), rulers[0], rulers[1], name, **colours)
    if (2 * np.array(values.shape) > ax.bbox.size[::-1]).any():
        # A cell of about a pixel may be dropped in drawing, so the largest also get a mark.
        sizes = np.nan_to_num(np.abs(values)).ravel()
        largest = np.argsort(sizes)[-min(_MARKED, np.count_nonzero(sizes) or 1) :]
        i, j = np.unravel_index(largest, values.shape)
        centres = rulers[1].drawn((x[j] + x[j + 1]) / 2), rulers[0].drawn((y[i] + y[i + 1]) / 2)
        ax.scatter(*centres, 6, values[i, j], marker="s", linewidths=0, **colours)


def _writers(fit: TableFit | Surface, table: Table, kind: str) -> tuple[Writer, Writer]:
    """For fitted values and for residuals, which are never held at full size."""
    if isinstance(fit, TableFit):
        layout = table.shape, table._long
        return fit._model.fitter(*layout), fit._model.residual_writer(*layout)
    family, fitted = fit._family, fit._means(Positions(table, fit._levels), None, False)

    def residual(block: Block, out: Array) -> None:
        fitted(block, out)
        out[...] = family.residuals(kind, block, out)

    return fitted, residual


def _diverging(values: Array) -> dict[str, Any]:
    reach = np.max(np.abs(values), where=np.isfinite(values), initial=0.0) or 1.0
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
