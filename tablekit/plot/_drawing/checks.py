"""Quantile plots, and clouds of residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tablekit.plot._content.checks import Quantiles, Scatter
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CROWD, _MARKED = 2000, 20


def draw_quantiles(ax: Axes, shown: Quantiles) -> None:
    canvas.dots(ax, shown.expected, shown.found, zorder=2.5).set_sizes([8])
    ends = shown.expected[[0, -1]]
    ax.plot(ends, ends, color="C3", linewidth=1)
    if shown.band is not None:
        canvas.band(ax, shown.expected, shown.band[0], shown.band[1], canvas.GREY)
    canvas.name_axes(ax, shown.reference, shown.quantity)


def draw_scatter(ax: Axes, shown: Scatter) -> None:
    drawn = shown.ruler.drawn if shown.ruler else lambda x: x
    if shown.log:
        ax.set_xscale("log")
    # A level with only zero counts is fitted exactly, and has no place on a log axis.
    placed = shown.x > 0 if shown.log else slice(None)
    x, y = drawn(shown.x[placed]), shown.y[placed]
    canvas.dots(ax, x, y, color="C0", alpha=0.35 if len(x) > _CROWD else 0.8)
    if len(x) > _CROWD:  # one faint speck is not seen, and the outliers are what matters
        largest = np.argpartition(-np.abs(y), _MARKED)[:_MARKED]
        ax.scatter(x[largest], y[largest], 9, color="C0", linewidths=0)
    canvas.zero_line(ax)
    if trend := shown.trend:
        ax.plot(drawn(trend.x), trend.y, color="C3", linewidth=1.2, label=trend.name)
    canvas.name_axes(ax, "fitted value", shown.quantity)
    if shown.ruler:
        shown.ruler.mark(ax.xaxis)
    elif shown.log:
        canvas.tick_logarithms(ax.xaxis, *ax.get_xlim())
