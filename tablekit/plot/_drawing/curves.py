"""Curves, with their bands and the data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tablekit._core import display
from tablekit._core.checks import Array
from tablekit.plot._content.curves import Curve, Curves
from tablekit.plot._content.scales import sequential
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RUG = 1000  # ticks that can be told apart


def draw_curves(ax: Axes, shown: Curves) -> None:
    ruler, curves = shown.ruler, shown.curves
    if shown.log:
        ax.set_yscale("log")
    colours = [f"C{i}" for i in range(len(curves))]
    crowded = len(curves) > canvas.MOST_LINES
    if crowded:
        lines = [np.column_stack([ruler.drawn(curve.x), curve.mean]) for curve in curves]
        canvas.add_lines(ax, lines, colors="C0", linewidths=0.7, alpha=0.4)
    else:
        for curve, colour in zip(curves, colours):
            _draw_data(ax, shown, curve, colour)
            _draw_curve(ax, shown, curve, colour)
    if len(shown.rug):
        _rug(ax, ruler.drawn(shown.rug), "0.25")
        canvas.zero_line(ax)
    if shown.log:
        _limit_log_axis(ax, curves)
    ruler.mark(ax.xaxis)
    ax.set_ylabel(shown.quantity, **canvas.PLAIN)
    if shown.title:
        ax.set_title(shown.title, **canvas.PLAIN)
    if shown.by and not crowded:
        from tablekit.plot._drawing.labels import label_ends  # needs Matplotlib

        ends = np.array([(ruler.drawn(curve.x)[-1], curve.mean[-1]) for curve in curves])
        label_ends(ax, ends, [curve.label for curve in curves], colours)


def _draw_data(ax: Axes, shown: Curves, curve: Curve, colour: str) -> None:
    x, y = shown.ruler.drawn(curve.data[0]), curve.data[1]
    if not len(x):
        return
    colour = canvas.GREY if len(curve.x) and not shown.by else colour
    # Zero counts have no place on a log or link scale, so they are ticks at its foot.
    below, above = y <= (0 if shown.log else -np.inf), y == np.inf
    placed = ~below & ~above
    canvas.dots(ax, x[placed], y[placed], color=colour, alpha=0.45 if shown.by else None)
    for off, height in (below, 0.0), (above, 1.0):
        if off.any():
            _rug(ax, x[off], colour, height)


def _draw_curve(ax: Axes, shown: Curves, curve: Curve, colour: str) -> None:
    x, label = shown.ruler.drawn(curve.x), display.text(curve.label)
    if not len(x):
        return
    if shown.ruler.factor or len(x) == 1:  # a line would suggest values between the levels
        ax.plot(x, curve.mean, "o", color=colour, label=label)
        if curve.band:
            ax.vlines(x, curve.band[0], curve.band[1], color=colour)
    else:
        ax.plot(x, curve.mean, color=colour, label=label)
        if curve.band:
            canvas.band(ax, x, curve.band[0], curve.band[1], colour)


def _rug(ax: Axes, x: Array, colour: str, height: float = 0.0) -> None:
    """One tick for each sliver of the axis that holds data, at its foot or its top."""
    x = x[np.unique(np.round((x - x.min()) / (np.ptp(x) or 1) * _RUG), return_index=True)[1]]
    ticks = [[(one, height), (one, abs(height - 0.025))] for one in x]
    style = {"colors": colour, "linewidths": 0.5, "alpha": 0.6}
    canvas.add_lines(ax, np.array(ticks), False, transform=ax.get_xaxis_transform(), **style)


def _limit_log_axis(ax: Axes, curves: list[Curve]) -> None:
    """Where counts are zero a band spans scores of decades, which would flatten all the rest."""
    heights = np.concatenate([part for curve in curves for part in (curve.mean, curve.data[1])])
    low, high, *_ = sequential(heights, True)
    bottom, top = ax.get_ylim()
    if bottom < low / 10 or top > high * 10:
        ax.set_ylim(max(bottom, low / 3), min(top, high * 3))
    canvas.tick_logarithms(ax.yaxis, *ax.get_ylim())
