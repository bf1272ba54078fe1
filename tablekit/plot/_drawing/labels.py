"""Labels that keep clear of one another. This is the one module that imports Matplotlib.

They are arranged at each draw, because only then is the size of the axes known.
"""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, IdentityTransform
from numpy.typing import ArrayLike

from tablekit._core.checks import Array
from tablekit._core.typing import Labels
from tablekit.plot._drawing.canvas import GREY, PLAIN, text
from tablekit.plot._drawing.packing import beside, spread

_GAP = 4.0  # points between a label and what it labels
_LEADER = 14.0  # points of room for the line to a label that had to move


class _Arranger(Artist):
    """An artist that is drawn first, moves some texts, and joins them to what they label."""

    zorder = -1000

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self.ax = ax
        self.set_in_layout(False)
        ax.add_artist(self)

    def arrange(self, renderer: RendererBase, point: float) -> Sequence[ArrayLike]:
        """Move the texts and return the leaders, in pixels; a point is so many pixels."""
        raise NotImplementedError

    def draw(self, renderer: RendererBase) -> None:
        leaders = self.arrange(renderer, cast(float, renderer.points_to_pixels(1.0)))
        lines = LineCollection(leaders, colors=GREY, linewidths=0.5, transform=IdentityTransform())
        lines.set_figure(self.ax.figure)
        lines.draw(renderer)


def _sizes(texts: Sequence[Text], renderer: RendererBase | None = None) -> Array:
    sizes = np.empty((len(texts), 2))
    for size, one in zip(sizes, texts):
        visible = one.get_visible()
        one.set_visible(True)  # a hidden text has no size
        size[:] = one.get_window_extent(renderer).size
        one.set_visible(visible)
    return sizes


class _Ticks(_Arranger):
    """Slides the labels of uneven ticks along the x axis."""

    def arrange(self, renderer: RendererBase, point: float) -> Sequence[ArrayLike]:
        ax, frame = self.ax, self.ax.bbox
        if not (ax.axison and ax.xaxis.get_tick_params()["labelbottom"]):
            return []
        places = ax.get_xticks()
        ticks = ax.xaxis.get_major_ticks(len(places))
        wanted = ax.get_xaxis_transform().transform(np.c_[places, 0 * places])[:, 0]
        shown = np.flatnonzero((wanted >= frame.x0) & (wanted <= frame.x1))
        widths = _sizes([ticks[i].label1 for i in shown], renderer)[:, 0] + _GAP * point
        centres = spread(wanted[shown], widths, frame.x0 - _LEADER * point, frame.x1)
        leaders = []
        for i, centre in zip(shown, centres):
            ticks[i].label1.set_visible(not np.isnan(centre))
            if not np.isnan(centre):
                pad = cast(float, ticks[i].get_pad())
                shift = Affine2D().translate(centre - wanted[i], 0)
                ticks[i].label1.set_transform(ax.get_xaxis_text1_transform(pad)[0] + shift)
                leaders.append([(wanted[i], frame.y0), (centre, frame.y0 - (pad - 2) * point)])
        return leaders


class _Notes(_Arranger):
    """Labels of points in the data."""

    def __init__(
        self, ax: Axes, points: Array, labels: Iterable[object], colours: Iterable[str], align: str
    ) -> None:
        super().__init__(ax)
        self.points = points
        style = {"ha": align, "va": "center", "size": "small", "in_layout": False, **PLAIN}
        self.texts = [
            ax.text(x, y, text(label), color=colour, **style)
            for (x, y), label, colour in zip(points, labels, colours)
        ]

    def place(self, anchors: Array, sizes: Array, point: float) -> tuple[Array, Array]:
        """Where each text goes and where its leader ends, or NaN."""
        raise NotImplementedError

    def arrange(self, renderer: RendererBase, point: float) -> Sequence[ArrayLike]:
        anchors = self.ax.transData.transform(self.points)
        places, ends = self.place(anchors, _sizes(self.texts, renderer) + point, point)
        for one, shift in zip(self.texts, places - anchors):
            one.set_visible(not np.isnan(shift).any())
            one.set_transform(self.ax.transData + Affine2D().translate(*np.nan_to_num(shift)))
        return [pair for pair in zip(anchors, ends) if np.isfinite(pair).all()]


class _LineEnds(_Notes):
    def place(self, anchors: Array, sizes: Array, point: float) -> tuple[Array, Array]:
        frame = self.ax.bbox
        seen = (anchors[:, 1] >= frame.y0) & (anchors[:, 1] <= frame.y1)
        places = np.full(anchors.shape, np.nan)
        right = self.ax.transData.transform(self.ax.dataLim.max)[0]
        places[:, 0] = min(right, frame.x1) + _LEADER * point
        places[seen, 1] = spread(anchors[seen, 1], sizes[seen, 1], frame.y0, frame.y1)
        return places, places - (2 * point, 0)


class _Scattered(_Notes):
    outward = False

    def place(self, anchors: Array, sizes: Array, point: float) -> tuple[Array, Array]:
        origin = self.ax.transData.transform((0, 0)) if self.outward else None
        places = beside(anchors, sizes, self.ax.bbox.get_points(), _GAP * point, origin)
        ends = anchors.clip(places - sizes / 2, places + sizes / 2)
        ends[np.abs(ends - anchors).max(axis=1) < 2 * _GAP * point] = np.nan
        return places, ends


def label_points(
    ax: Axes, points: Array, labels: Iterable[object], colours: Iterable[str], outward: bool
) -> None:
    """Label points where there is room, `outward` from zero; the earlier ones choose first."""
    _Scattered(ax, points, labels, colours, "center").outward = outward


def label_ends(ax: Axes, ends: Array, labels: Iterable[object], colours: Iterable[str]) -> None:
    """Label lines in a margin to their right, inside the axes so that no layout cuts it off."""
    notes = _LineEnds(ax, ends, labels, colours, "left")
    room = _sizes(notes.texts)[:, 0].max() + _LEADER * ax.figure.dpi / 72
    low, high = ax.get_xlim()
    needed = low + (ax.dataLim.x1 - low) / (1 - min(room / ax.bbox.width, 0.5))
    ticks = ax.get_xticks()
    ax.set_xticks(ticks[(ticks >= low) & (ticks <= high)])  # the margin is no part of the scale
    ax.set_xlim(low, max(high, needed))
    ax.spines[["top", "right"]].set_visible(False)


def _thinned(places: Array, most: int, uneven: bool) -> Array:
    if uneven and len(places) > most:
        return np.unique(np.searchsorted(places, np.linspace(places[0], places[-1], most)))
    return np.arange(0, len(places), -(-len(places) // most))


def _set_ticks(axis: Axis, places: Array, labels: Iterable[object], size: str | float) -> None:
    # Axes that share this one take its texts but not their style, so dollars are escaped.
    names = [text(label).replace("$", r"\$") for label in labels]
    style = PLAIN | {"parse_math": True}  # which alone undoes the escapes
    axis.set_ticks(places, names, size=size, rotation=0, **style)


def label_lines(axis: Axis, places: Array, labels: Labels) -> None:
    """Tick a vertical axis with every label, in type that is small enough for that."""
    room = axis.axes.bbox.height / axis.axes.figure.dpi * 72 / len(places)
    usual = FontProperties(size="small").get_size_in_points()
    _set_ticks(axis, places, labels, min(usual, 0.9 * room))


def label_ticks(axis: Axis, places: Array, labels: Labels, *, uneven: bool = False) -> None:
    """Tick an axis with as many of its levels as fit, turned upright if that shows more."""
    ax, across = axis.axes, isinstance(axis, XAxis)
    length = ax.bbox.width if across else ax.bbox.height
    point = ax.figure.dpi / 72

    def show(most: int) -> Array:
        kept = _thinned(places, most, uneven)
        _set_ticks(axis, places[kept], [labels[i] for i in kept], "small")
        return _sizes([tick.label1 for tick in axis.get_major_ticks()]) + _GAP * point

    sizes = show(60)
    # Even ticks cannot slide, so each needs the room of the widest.
    width = sizes[:, 0].mean() if uneven else sizes[:, 0].max()
    height = sizes[:, 1].max()
    room = 0.9 * length / len(places)
    flat = across and (width < room or (height > room and width < 3 * height))
    show(max(int(0.9 * length / (width if flat else height)), 1))
    if across and not flat:
        axis.set_tick_params(labelrotation=90)
    if uneven:
        axis.set_tick_params(length=0, pad=10)
        if not any(isinstance(artist, _Ticks) for artist in ax.artists):
            _Ticks(ax)
