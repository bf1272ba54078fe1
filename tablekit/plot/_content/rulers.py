"""How one axis of a table or a fit lies along an axis of a picture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.fit import Fit
from tablekit._core.labels.axes import Axes
from tablekit._core.table import Table
from tablekit._core.typing import Labels
from tablekit.models.results.domain import Domain
from tablekit.models.results.surface import Surface
from tablekit.plot._drawing.canvas import PLAIN
from tablekit.terms.coordinates import Scale, by_label, scale_of_column

if TYPE_CHECKING:
    from matplotlib.axis import Axis

_LATITUDE, _LONGITUDE = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
_ROW, _COLUMN = {"row"}, {"col", "column"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Ruler(Domain):
    name: str
    downward: bool = False  # as rows are printed

    @property
    def numeric(self) -> bool:
        """Whether its coordinates are the user's own numbers or times."""
        return self.labels is None and not self.downward

    def drawn(self, x: Array) -> Array:
        """Coordinates in Matplotlib's units, whose dates may count from another day."""
        if not self.dated:
            return x
        return x + import_module("matplotlib.dates").date2num(np.datetime64("1970-01-01"))

    def mark(self, axis: Axis) -> None:
        """Name and tick an axis of a picture."""
        axis.set_label_text(self.name, **PLAIN)
        if (labels := self.labels) is not None:
            from tablekit.plot._drawing.labels import label_ticks  # needs Matplotlib

            places = np.arange(int(self.levels.min()), int(self.levels.max()) + 1)
            label_ticks(axis, places, labels[places[0] :])
        elif self.dated:
            dates = import_module("matplotlib.dates")
            axis.axis_date(self.zone)
            locator = dates.AutoDateLocator(self.zone, minticks=3, maxticks=8)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, self.zone))
        elif len(self.levels) > 2 and (self.levels % 1 == 0).all():
            axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def of_labels(name: str, labels: Labels, axis: int = 0) -> Ruler:
    """Levels at the numbers or dates that label them, if there are such; else in their order."""
    if not is_from(labels, "pandas", "MultiIndex") and labels.dtype.kind != "b":
        try:
            levels, scale = scale_of_column(labels, False, "labels")
        except ValueError:
            pass
        else:
            if scale.labels is None and np.isfinite(levels).all():
                return Ruler(axis, levels, _scale=scale, name=name)
    return in_order(name, labels, axis)


def in_order(name: str, labels: Labels, axis: int = 0) -> Ruler:
    scale = by_label(labels, True)
    return Ruler(axis, scale.places, factor=True, _scale=scale, name=name, downward=True)


def of_table(table: Table | Fit) -> list[Ruler]:
    axes: Axes = table._axes
    return [
        Ruler(axis, np.arange(float(size)), _scale=Scale(), name=axes.name(axis), downward=True)
        if labels is None
        else of_labels(axes.name(axis), labels, axis)
        for axis, (size, labels) in enumerate(zip(axes.shape, axes.labels))
    ]


def of_domain(domain: Domain, name: object) -> Ruler:
    return Ruler(**vars(domain), name=str(name), downward=domain.labels is not None)


def is_gridded(fit: Fit) -> bool:
    """Whether it was fitted to a table, not to scattered points."""
    return all(map(len, fit.labels))


def of_smooth(fit: Surface) -> list[Ruler]:
    if not is_gridded(fit):
        spare = ["x"] if len(fit.names) == 1 else [f"x[:, {a}]" for a in range(len(fit.names))]
        names = (own if name is None else name for name, own in zip(fit.names, spare))
        return list(map(of_domain, fit.domain, names))
    rulers = []
    for domain, labels in zip(fit.domain, fit._axes.labels):
        ruler = of_domain(domain, fit._axes.name(domain.axis))
        bare = labels is None and np.array_equal(domain.levels, np.arange(len(domain.levels)))
        rulers.append(replace(ruler, downward=True) if bare else ruler)
    return rulers


def _pair(rulers: Sequence[Ruler], among: Sequence[int], *names: set[str]) -> list[int]:
    found = [[axis for axis in among if rulers[axis].name.lower() in own] for own in names]
    return [own[0] for own in found] if all(found) else []


def geographic(rulers: Sequence[Ruler], among: Sequence[int]) -> list[int]:
    """Latitude and longitude, if both are among these axes; else nothing."""
    return _pair(rulers, among, _LATITUDE, _LONGITUDE)


def oriented(rulers: Sequence[Ruler], pair: Sequence[int], gridded: bool) -> list[int]:
    """The vertical and the horizontal axis of a map."""
    named = geographic(rulers, pair) or _pair(rulers, pair, _ROW, _COLUMN)
    return named or list(pair if gridded else pair[::-1])
