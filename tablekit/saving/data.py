"""What a fit remembers of its data: their form, their axes, and how their columns are read."""

from collections.abc import Hashable, Sequence
from typing import NotRequired, TypedDict

from tablekit._core.checks import Array
from tablekit._core.fit import Fit
from tablekit._core.labels.axes import Axes
from tablekit.saving.labels import SavedLabel, read_label, write_label
from tablekit.saving.zones import SavedZone, read_zone, write_zone
from tablekit.terms.coordinates import Scale


class SavedAxis(TypedDict):
    size: int
    name: NotRequired[SavedLabel]
    labels: NotRequired[SavedLabel]


class SavedData(TypedDict, total=False):
    axes: list[SavedAxis]  # absent for points
    form: list[str]
    library: str
    quantity: str | None
    units: str | None


class SavedColumn(TypedDict, total=False):
    name: SavedLabel
    dated: bool
    zone: SavedZone | None
    labels: SavedLabel
    places: Array | None
    by_label: bool


class DataFields(TypedDict):
    """The arguments that every `Fit` takes."""

    _axes: Axes
    _form: tuple[str, ...]


def write_axis(axes: Axes, axis: int) -> SavedAxis:
    name, labels = write_label(axes.names[axis]), write_label(axes.labels[axis])
    return {"size": axes.shape[axis], "name": name, "labels": labels}


def write_data(fit: Fit, points: bool = False) -> SavedData:
    axes = fit._axes
    saved: SavedData = {
        "form": list(fit._form),
        "library": axes.library,
        "quantity": axes.quantity,
        "units": axes.units,
    }
    if not points:
        saved["axes"] = [write_axis(axes, axis) for axis in range(len(axes.shape))]
    return saved


def read_data(saved: SavedData, columns: Sequence[SavedColumn] = ()) -> DataFields:
    """Points have an axis without levels for each of their `columns`."""
    each = saved.get("axes") or [SavedAxis(size=0, name=one.get("name")) for one in columns]
    if not each:
        raise ValueError("a fit has axes or columns")
    axes = Axes(
        shape=tuple(axis["size"] for axis in each),
        labels=tuple(read_label(axis.get("labels")) for axis in each),
        names=tuple(read_label(axis.get("name")) for axis in each),
        library=saved.get("library", "numpy"),
        quantity=saved.get("quantity"),
        units=saved.get("units"),
    )
    return {"_axes": axes, "_form": tuple(saved.get("form", ()))}


def write_column(name: Hashable, scale: Scale) -> SavedColumn:
    return {
        "name": write_label(name),
        "dated": scale.dated,
        "zone": None if scale.zone is None else write_zone(scale.zone),
        "labels": write_label(scale.labels),
        "places": scale.places,
        "by_label": scale.by_label,
    }


def read_column(saved: SavedColumn) -> Scale:
    zone = saved.get("zone")
    return Scale(
        dated=saved.get("dated", False),
        labels=read_label(saved.get("labels")),
        places=saved.get("places"),
        by_label=saved.get("by_label", False),
        zone=None if zone is None else read_zone(zone),
    )
