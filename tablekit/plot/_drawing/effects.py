"""Effects as dots with bars, or as a line with a band where they are too many for that."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tablekit._core.checks import Array
from tablekit.plot._content.effects import Effects
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS = 40  # along a ruler
_MOST_STEPS = 2000  # of a band, and of a line whose zigzags can be told apart
_LABELLED = 3  # at each end of a ranking


def draw_effects(ax: Axes, effects: Effects) -> None:
    ax.set_title(effects.title, **canvas.PLAIN)
    if not len(effects.values):
        ax.set(xticks=[], yticks=[])
        ax.text(0.5, 0.5, "not determined by the data", ha="center", transform=ax.transAxes)
        return
    {"named": _named, "along": _along, "ranked": _ranked}[effects.layout](ax, effects)


def _named(ax: Axes, effects: Effects) -> None:
    from tablekit.plot._drawing.labels import label_lines  # needs Matplotlib

    values, reach, lines = effects.values, effects.reach, effects.places
    ax.plot(values, lines, "o", color="C0", markersize=4)
    if reach is not None:
        ax.hlines(lines, values - reach, values + reach, color="C0", linewidth=1.2)
    canvas.zero_line(ax, vertical=True)
    label_lines(ax.yaxis, lines, effects.labels)
    ax.set_ylim(len(lines) + 0.7, 0.3)
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)
    ax.locator_params(axis="x", nbins=5)
    name = effects.ruler.name
    canvas.name_axes(ax, effects.quantity, "" if name == effects.title else name)


def _along(ax: Axes, effects: Effects) -> None:
    x, values, reach = effects.ruler.drawn(effects.places), effects.values, effects.reach
    if len(x) <= _MOST_DOTS:
        ax.plot(x, values, "o", color="C0", markersize=4)
        _bars(ax, x, effects, linewidth=1.2)
    else:
        if reach is not None:
            starts, low, high = _envelope(values - reach, values + reach)
            canvas.band(ax, x[starts], low, high, "C0")
        if len(x) > _MOST_STEPS:
            starts, low, high = _envelope(values, values)
            x, values = x[starts].repeat(2), np.column_stack([low, high]).ravel()
        ax.plot(x, values, color="C0", linewidth=1.2)
    canvas.zero_line(ax)
    effects.ruler.mark(ax.xaxis)
    ax.set_ylabel(effects.quantity, **canvas.PLAIN)


def _envelope(low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The start and the extremes of each run of levels that is narrower than a pixel."""
    starts = canvas.evenly(len(low), _MOST_STEPS)
    return starts, np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)


def _ranked(ax: Axes, effects: Effects) -> None:
    x, values = effects.places, effects.values
    _bars(ax, x, effects, linewidth=0.8, alpha=0.35 if len(x) < 300 else 0.15)
    ax.plot(x, values, "o", color="C0", markersize=2.5, markeredgewidth=0)
    canvas.zero_line(ax)
    ax.locator_params(axis="x", nbins=5, integer=True)
    canvas.name_axes(ax, f"{effects.ruler.name}, by rank of {int(x[-1]):,}", effects.quantity)
    # A ranking leaves these two corners empty.
    top, bottom = effects.labels[:_LABELLED], effects.labels[::-1][:_LABELLED]
    for word, labels, place, sides in (
        ("highest", top, (0.97, 0.97), {"ha": "right", "va": "top"}),
        ("lowest", bottom, (0.03, 0.03), {"ha": "left", "va": "bottom"}),
    ):
        note = "\n".join([f"{word}:", *map(canvas.text, labels)])
        ax.text(*place, note, sides, transform=ax.transAxes, size="small", **canvas.PLAIN)


def _bars(ax: Axes, x: Array, effects: Effects, **style: float) -> None:
    if effects.reach is not None:
        low, high = effects.values - effects.reach, effects.values + effects.reach
        ax.vlines(x, low, high, color="C0").set(**style)
