"""A smooth along one axis: one curve, or one for each level of a factor."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tablekit._core import display
from tablekit._core.checks import Array
from tablekit._core.table import Table
from tablekit.models.results.surface import Surface
from tablekit.plot._content.slices import Evaluation, Slice, observations, positions
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Curve(NamedTuple):
    label: object
    x: Array
    mean: Array
    band: list[Array]  # the lower and upper bounds, or nothing
    data: tuple[Array, Array]


def curves_of(
    fit: Surface, table: Table | None, cut: Slice, along: int, level: float | None
) -> list[Curve]:
    # Enough points for every wiggle that the fit can afford.
    count = int(np.clip(8 * fit.edf, 400, 4000))
    grid = {axis: positions(cut.rulers[axis], count) for axis in cut.free}
    values = Evaluation(fit, cut, grid)
    results = [values.mean(), *([] if level is None else values.band(level))]
    x = grid[along]
    results = [np.moveaxis(one, cut.free.index(along), -1).reshape(-1, len(x)) for one in results]
    nothing = [np.empty(0)] * len(cut.rulers), np.empty(0)
    places, y = nothing if table is None else observations(table, cut, fit._family)
    if len(cut.free) == 1:
        return [Curve("fit", x, results[0][0], [r[0] for r in results[1:]], (places[along], y))]
    (by,) = set(cut.free) - {along}
    curves = []
    for place, mean, *band in zip(grid[by], *results):
        own = places[by] == place
        if np.isfinite(mean).any():
            label = cut.rulers[by].labels[int(place)]
            curves.append(Curve(label, x, mean, band, (places[along][own], y[own])))
    return curves


def draw_curves(ax: Axes, curves: list[Curve], cut: Slice, along: int) -> None:
    ruler, several = cut.rulers[along], len(cut.free) > 1
    colours = [f"C{i}" for i in range(len(curves))]
    for (label, x, mean, band, data), colour in zip(curves, colours):
        x = ruler.drawn(x)
        if len(data[0]):
            style = {"color": colour, "alpha": 0.45} if several else {"color": canvas.GREY}
            canvas.dots(ax, ruler.drawn(data[0]), data[1], **style)
        if ruler.factor or len(x) == 1:  # a line would suggest values between the levels
            ax.plot(x, mean, "o", color=colour, label=display.text(label))
            if band:
                ax.vlines(x, band[0], band[1], color=colour)
        else:
            ax.plot(x, mean, color=colour, label=display.text(label))
            if band:
                ax.fill_between(x, band[0], band[1], color=colour, alpha=0.25, linewidth=0)
    ruler.mark(ax.xaxis)
    if several:
        from tablekit.plot._drawing.labels import label_ends  # needs Matplotlib

        ends = np.array([(ruler.drawn(curve.x)[-1], curve.mean[-1]) for curve in curves])
        label_ends(ax, ends, [curve.label for curve in curves], colours)
