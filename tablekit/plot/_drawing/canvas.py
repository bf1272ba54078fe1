"""The way to Matplotlib, and what all the pictures share."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core import checks, display
from tablekit._core.checks import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.collections import LineCollection, PathCollection

GREY = "0.6"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # for text that holds users' labels
LEGEND: dict[str, Any] = {  # above the axes, where it hides nothing
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "borderaxespad": 0,
    "frameon": False,
    "fontsize": "small",
}
MOST_LINES = 30  # that can each have a label
MOST_DOTS = 20_000
_LONGEST = 28  # characters of a label


def axes_for(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    pyplot = checks.optional("matplotlib.pyplot", "plot")
    if ax is None:
        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, pyplot.Axes):
        raise TypeError(
            f"ax must be one Matplotlib Axes, not {type(ax).__name__}; "
            "take it from plt.subplots(), or leave it out"
        )
    return ax


def text(label: object) -> str:
    """A label, cut in the middle if it is long: names often differ only at one end."""
    whole, half = display.text(label), _LONGEST // 2
    return whole if len(whole) <= _LONGEST else f"{whole[: half - 1]}…{whole[-half:]}"


def name_axes(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def zero_line(ax: Axes, *, vertical: bool = False) -> None:
    """A collection, so that ``ax.lines`` holds nothing but results."""
    draw, transform = (
        (ax.vlines, ax.get_xaxis_transform()) if vertical else (ax.hlines, ax.get_yaxis_transform())
    )
    limits = ax.dataLim.frozen()
    draw(0, 0, 1, transform=transform, color="0.8", linewidth=0.8, zorder=0.8)
    ax.dataLim.set(limits)


def dots(ax: Axes, x: Array, y: Array, **style: Any) -> PathCollection:
    """A scatter whose dots shrink as they multiply."""
    size = float(np.clip(6000 / max(len(x), 1), 2, 18))
    return ax.scatter(x, y, size, **{"linewidths": 0, "rasterized": len(x) > 2000, **style})


def tick_logarithms(axis: Axis, low: float, high: float) -> None:
    """Round numbers on a log axis, written out, and enough of them however short it is."""
    ticker = import_module("matplotlib.ticker")
    if high < 8 * low:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(ticker.NullLocator())
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def add_lines(
    ax: Axes, lines: Sequence[Array] | Array, autolim: bool = True, **style: Any
) -> LineCollection:
    collection = import_module("matplotlib.collections").LineCollection(lines, **style)
    ax.add_collection(collection, autolim)
    ax.autoscale_view()
    return collection


def evenly(count: int, most: int) -> Array:
    """At most so many of the positions below `count`, ends included."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def with_tails(count: int, most: int) -> Array:
    """As `evenly`, for sorted values: the steep ends keep more of theirs."""
    if count <= most:
        return np.arange(count)
    tail = np.geomspace(1, count / 2, most // 8).astype(np.intp) - 1
    return np.unique(np.r_[evenly(count, most - 2 * len(tail)), tail, count - 1 - tail])


def with_largest(sizes: Array) -> Array:
    """Positions of as many dots as are worth drawing: a fixed sample, and the largest of all."""
    if len(sizes) <= MOST_DOTS:
        return np.arange(len(sizes))
    count = MOST_DOTS // 100
    sample = np.random.default_rng(0).choice(len(sizes), MOST_DOTS - count, replace=False)
    return np.union1d(sample, np.argpartition(-sizes, count)[:count])


def band(ax: Axes, x: Array, low: Array, high: Array, colour: str) -> None:
    ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0)
