"""Quantile plots, and clouds of residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tablekit.plot._content.checks import Quantiles, Scatter
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    canvas.dots(ax, drawn(shown.x), shown.y, alpha=0.35 if len(shown.x) > 2000 else 0.8)
    canvas.zero_line(ax)
    if shown.trend:
        ax.plot(drawn(shown.trend[0]), shown.trend[1], color="C3", linewidth=1.2)
    canvas.name_axes(ax, "fitted value", shown.quantity)
    if shown.ruler:
        shown.ruler.mark(ax.xaxis)
    elif shown.log:
        canvas.tick_logarithms(ax.xaxis, *ax.get_xlim())
