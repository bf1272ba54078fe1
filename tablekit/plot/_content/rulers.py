"""How one axis of a table or a smooth lies along an axis of a picture."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.labels.axes import Axes
from tablekit._core.typing import Labels
from tablekit.models.results.surface import Surface
from tablekit.plot._drawing.canvas import PLAIN
from tablekit.terms.bases import Factor
from tablekit.terms.coordinates import Scale, scale_of_column

if TYPE_CHECKING:
    from matplotlib.axis import Axis


class Ruler(NamedTuple):
    name: str
    levels: Array  # each level's coordinate; for scattered points, the ends or the basis's levels
    scale: Scale = Scale()  # reads a user's position on this axis
    labels: Labels = None  # if the coordinates 0, 1, ... stand for these
    smooth: bool = False  # whether there is anything between the levels
    factor: bool = False
    downward: bool = False  # as rows are printed

    def drawn(self, x: Array) -> Array:
        """Coordinates in Matplotlib's units, whose dates may count from another day."""
        if not self.scale.dated:
            return x
        return x + import_module("matplotlib.dates").date2num(np.datetime64("1970-01-01"))

    def mark(self, axis: Axis) -> None:
        """Name and tick an axis of a picture."""
        axis.set_label_text(self.name, **PLAIN)
        if self.labels is not None:
            from tablekit.plot._drawing.labels import label_ticks  # needs Matplotlib

            places = np.arange(int(self.levels.min()), int(self.levels.max()) + 1)
            label_ticks(axis, places, self.labels[places[0] :])
        elif self.scale.dated:
            dates = import_module("matplotlib.dates")
            axis.axis_date(self.scale.zone)
            locator = dates.AutoDateLocator(self.scale.zone, minticks=3, maxticks=8)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, self.scale.zone))
        elif len(self.levels) > 2 and (self.levels % 1 == 0).all():
            axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def in_order(axes: Axes, axis: int) -> Ruler:
    """Levels in their own order, at equal spacing."""
    places = np.arange(float(axes.shape[axis]))
    labels = axes.labels[axis]
    scale = Scale() if labels is None else Scale(False, labels, places, True)
    return Ruler(axes.name(axis), places, scale, labels, factor=labels is not None, downward=True)


def of_table(axes: Axes, axis: int) -> Ruler:
    """Levels at the numbers or dates that label them, if there are such."""
    if axes.labels[axis] is not None and not is_from(axes.labels[axis], "pandas", "MultiIndex"):
        try:
            levels, scale = scale_of_column(axes.labels[axis], False, "labels")
        except ValueError:
            return in_order(axes, axis)
        if scale.labels is None and np.isfinite(levels).all():
            return Ruler(axes.name(axis), levels, scale)
    return in_order(axes, axis)


def of_smooth(fit: Surface, axis: int) -> Ruler:
    scale, name = fit._scales[axis], fit._axes.name(axis)
    basis = fit._bases[axis] if hasattr(fit, "_bases") else None
    discrete = basis is not None and basis.levels is not None
    factor = basis is not None and isinstance(basis.spec, Factor)
    if fit._levels is None:
        levels = basis.levels if basis is not None and discrete else _ends(fit, axis)
        if fit.names[axis] is None:
            name = "x" if len(fit.names) == 1 else f"x[:, {axis}]"
    else:
        levels = fit._levels[axis]
    # Labels with `coords` are placed at those numbers, and the numbers make the better ticks.
    ranked = scale.labels is not None and np.array_equal(scale.places, np.arange(len(scale.labels)))
    labels = scale.labels if ranked else None
    unlabelled = fit._levels is not None and fit._axes.labels[axis] is None
    downward = labels is not None or (unlabelled and np.array_equal(levels, np.arange(len(levels))))
    return Ruler(name, np.asarray(levels), scale, labels, not discrete, factor, downward)


def _ends(fit: Any, axis: int) -> Array:
    """The range of scattered points, from the basis, since a saved fit has no points."""
    if hasattr(fit, "_bases"):
        pieces = fit._bases[axis].pieces
        edges = np.r_[fit._periods()[axis] or pieces.edges, pieces.frames[0, 0]]
    else:
        edges = fit._term.basis.centre[axis] + fit._term.basis.span * fit._term.basis.knots[axis]
    edges = edges[np.isfinite(edges)]
    return np.array([edges.min(), edges.max()])
