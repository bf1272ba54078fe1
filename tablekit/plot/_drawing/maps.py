"""Maps: a grid of cells in colour, or coloured dots."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core.checks import Array
from tablekit.plot._content.fields import Field
from tablekit.plot._content.rulers import Ruler, geographic
from tablekit.plot._content.scales import Colours
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

_MISSING = "0.8"  # the middle of a diverging scale is nearly white
_POLAR = 80.0  # degrees of latitude, beyond which a map is stretched no further


def pixels(ax: Axes) -> tuple[int, int]:
    """Those that a map has, down and across; the colour bar takes the rest."""
    return int(ax.bbox.height), int(0.8 * ax.bbox.width)


def palette(colours: Colours) -> dict[str, Any]:
    """Matplotlib's arguments for a scale of colours."""
    norms = import_module("matplotlib.colors")
    norm = (norms.LogNorm if colours.log else norms.Normalize)(colours.low, colours.high)
    return {"norm": norm, "cmap": "RdBu_r" if colours.diverging else None}


def draw_field(ax: Axes, field: Field) -> None:
    (rulers, edges, values), colours = field.cells, field.colours
    y, x = (ruler.drawn(own) for ruler, own in zip(rulers, edges))
    if colours.log:  # zero is below the scale, and must not look missing
        values = np.where(values == 0, colours.low / 10, values)
    cells = np.ma.masked_invalid(values)
    mesh = ax.pcolormesh(x, y, cells, rasterized=values.size > 2000, **palette(colours))
    if field.contours and min(values.shape) > 1 and cells.count() and np.ptp(cells.compressed()):
        levels = import_module("matplotlib.ticker").MaxNLocator(8).tick_values(*colours[:2])
        centres = [(own[1:] + own[:-1]) / 2 for own in (x, y)]
        ax.contour(*centres, cells, levels, colors="0.25", linewidths=0.4, linestyles="-")
    if field.sites:
        y, x = (ruler.drawn(own) for ruler, own in zip(rulers, field.sites))
        size = float(np.clip(2000 / len(x), 1, 7))
        style = {"color": "k", "edgecolors": "w", "linewidths": 0.3 * (size > 2)}
        ax.scatter(x, y, size, alpha=0.8 if size > 2 else 0.4, **style)  # type: ignore[arg-type]
    _finish(ax, mesh, rulers, values, colours, field.quantity)
    if field.title:
        ax.set_title(field.title, **canvas.PLAIN)


def draw_coloured_dots(
    ax: Axes,
    rulers: Sequence[Ruler],
    points: Sequence[Array],
    values: Array,
    colours: Colours,
    quantity: str,
) -> None:
    """`rulers` and `points` are vertical, then horizontal."""
    y, x = (ruler.drawn(own) for ruler, own in zip(rulers, points))
    dots = canvas.dots(ax, x, y, c=values, **palette(colours))
    _finish(ax, dots, rulers, values, colours, quantity)


def _finish(
    ax: Axes,
    artist: ScalarMappable,
    rulers: Sequence[Ruler],
    values: Array,
    colours: Colours,
    quantity: str,
) -> None:
    if colours.diverging:
        ax.set_facecolor(_MISSING)
    # Limits that have been through a logarithm are off by rounding.
    below = (values < colours.low - 1e-9 * abs(colours.low)).any()
    above = (values > colours.high + 1e-9 * abs(colours.high)).any()
    extend = ("neither", "min", "max", "both")[int(below) + 2 * int(above)]
    bar = ax.figure.colorbar(artist, ax=ax, extend=extend)
    bar.set_label(quantity, **canvas.PLAIN)
    if colours.log:
        canvas.tick_logarithms(bar.ax.yaxis, colours.low, colours.high)
    y, x = rulers
    if y.downward:
        ax.yaxis.set_inverted(True)
    x.mark(ax.xaxis)
    y.mark(ax.yaxis)
    if geographic(rulers, (0, 1)) and y.numeric and x.numeric and np.abs(y.levels).max() <= 90:
        middle = min(abs(y.levels.min() + y.levels.max()) / 2, _POLAR)
        ax.set_aspect(1 / np.cos(np.radians(middle)))
