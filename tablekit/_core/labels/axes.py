"""Labelled axes: finding levels by label, and putting labels back on results."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core.checks import Array, is_from, optional
from tablekit._core.labels import times
from tablekit._core.sources.blocks import CellError
from tablekit._core.typing import Column, Labelled, Labels, PerAxis, Sliceable, TableLike

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class OrderedLabels(np.ndarray[Any, Any]):
    """The levels of an ordered categorical from a library other than pandas."""


def as_labels(labels: Column) -> Labels:
    """A pandas index as it is; anything else as a flat array that keeps each label's type."""
    if labels is None or is_from(labels, "pandas", "Index") or type(labels) is OrderedLabels:
        return labels
    if is_from(labels, "pandas", "Series", "Categorical"):
        return optional("pandas", "pandas").Index(labels)
    if hasattr(labels, "__array__"):
        array = np.atleast_1d(np.asarray(labels))
        zone = times.zone_of_dtype(labels) if array.dtype.kind == "M" else None
        return array if zone is None else times.as_objects(array, zone)
    items = [labels] if isinstance(labels, str) or not np.iterable(labels) else list(labels)
    kinds = {
        "number" if isinstance(item, int | float | np.number) else type(item) for item in items
    }
    if len(kinds) > 1 or tuple in kinds:
        return np.fromiter(items, object, len(items))
    return np.array(items)


def shown(label: object) -> str:
    """A label for a message."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto"))
    return repr(label.item() if isinstance(label, np.generic) else label)


def find_labels(known: Labels, wanted: Labels) -> Array:
    """The position of each wanted label among distinct known ones, or -1."""
    if (zone := times.zone_of_labels(known)) is not None:
        wanted = times.instants(wanted, zone, "the list of labels")
        if is_from(known, "pandas", "DatetimeIndex"):
            wanted = type(known)(wanted, tz="UTC").tz_convert(zone)
        else:
            known = times.instants(known, zone, "the list of labels")
    if is_from(known, "pandas", "Index"):
        return np.asarray(known.get_indexer(wanted))
    wanted = np.asarray(wanted)
    if known.dtype.kind == "M" and wanted.dtype.kind in "OU":
        wanted = wanted.astype("datetime64")
    kinds = {known.dtype.kind, wanted.dtype.kind}
    if kinds <= set("iuf") or kinds in ({"M"}, {"U"}):
        order = np.argsort(known, kind="stable")
        found = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
        return np.where(known[found] == wanted, found, -1)
    position = {label: i for i, label in enumerate(known.tolist())}
    return np.array([position.get(label, -1) for label in wanted.tolist()], np.intp)


def is_null(label: object) -> bool:
    return label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT"))


def refuse_disguised(known: Labels, new: Labels, argument: str) -> None:
    """Labels that would count as new must not be known ones in another type."""
    kinds = {np.asarray(known[:1]).dtype.kind, np.asarray(new[:1]).dtype.kind}
    if not len(new) or kinds <= set("iuf") or kinds == {"U"}:
        return
    texts = {str(label).removesuffix(" 00:00:00"): label for label in known.tolist()}
    for label in new.tolist():
        zoned = getattr(label, "tzinfo", None) is not None and times.zone_of_labels(known) is None
        if zoned or (not is_null(label) and str(label).removesuffix(" 00:00:00") in texts):
            raise TypeError(
                f"{argument} has the label {shown(label)}, but the levels are of another type, "
                f"such as {shown(known[0])}; convert it to that"
            )


def repeated_label(labels: Labels) -> str | None:
    if is_from(labels, "pandas", "Index"):
        return None if labels.is_unique else shown(labels[labels.duplicated()][0])
    repeats = np.flatnonzero(find_labels(labels, labels) != np.arange(len(labels)))
    return shown(labels[repeats[0]]) if len(repeats) else None


@dataclass(frozen=True)
class Axes:
    shape: tuple[int, ...]
    labels: tuple[Labels, ...]  # None for an axis that has only positions
    names: tuple[Hashable, ...]
    library: str = "numpy"  # which results are returned in: also "pandas" or "xarray"
    records: pd.Index | Axes | None = None  # of long data; Axes for a one-dimensional DataArray
    template: xr.DataArray | None = None  # with these axes, and quicker to copy than to build
    quantity: str | None = None  # a DataArray's name
    units: str | None = None

    @classmethod
    def bare(cls, shape: tuple[int, ...]) -> Axes:
        return cls(shape, (None,) * len(shape), (None,) * len(shape))

    def relabelled(self, labels: PerAxis, names: str | Iterable[Hashable] | None) -> Axes:
        axes = replace(self, template=None)
        if names is not None:
            names = (names,) if isinstance(names, str) else tuple(names)
            given = [name for name in names if name is not None]
            if len(names) != len(self.shape) or len(set(given)) < len(given):
                raise ValueError(f"names must be {len(self.shape)} different names, one per axis")
            axes = replace(axes, names=names)
        if labels is None:
            return axes
        if isinstance(labels, Mapping) and not any(axes.names):
            return axes.relabelled(list(labels.values()), list(labels))
        labels = [as_labels(one) for one in axes.per_axis("labels", labels, of_arrays=True)]
        for axis, one in enumerate(labels):
            if one is not None and np.shape(one) != (self.shape[axis],):
                raise ValueError(
                    f"labels has {len(one)} entries for {axes.title(axis)}, "
                    f"which has {self.shape[axis]} levels"
                )
        # Copied, since the caller may go on to change an array.
        kept = (old if new is None else _own(new) for new, old in zip(labels, axes.labels))
        return replace(axes, labels=tuple(kept))

    def reversed(self) -> Axes:
        flipped = {name: getattr(self, name)[::-1] for name in ("shape", "labels", "names")}
        return replace(self, **flipped, template=None)

    def name(self, axis: int) -> str:
        """A short name for reports."""
        if self.names[axis] is not None:
            return str(self.names[axis])
        return ("row", "column")[axis] if len(self.shape) == 2 else f"axis {axis}"

    def title(self, axis: int) -> str:
        return f"axis {axis}" if self.names[axis] is None else f"axis {self.names[axis]!r}"

    def levels(self, axis: int) -> Labels:
        return np.arange(self.shape[axis]) if self.labels[axis] is None else self.labels[axis]

    def per_axis(self, option: str, value: PerAxis, *, of_arrays: bool = False) -> list[Any]:
        """One value for all axes, a sequence, or a dict by name, as a list (None if not given)."""
        count = len(self.shape)
        if is_from(value, "pandas", "Series") and not of_arrays:
            value = value.to_dict()
        if isinstance(value, Mapping):
            for key in value:
                if key not in self.names:
                    known = [name for name in self.names if name is not None]
                    raise ValueError(f"{option} names the axis {key!r}, but the axes are {known}")
            return [value.get(name) for name in self.names]
        if isinstance(value, str) or not np.iterable(value):
            return [value] * count
        if of_arrays:
            first = next(iter(value), None)
            listed = isinstance(value, list | tuple) and len(value) == count
            if first is not None and np.ndim(first) == 0 and not isinstance(first, range):
                return [value] * count
            if not listed and isinstance(first, tuple):
                return [value] * count
        values = list(value)
        if len(values) != count:
            raise ValueError(f"{option} has {len(values)} entries, but there are {count} axes")
        return values

    def number_of(self, axis: Hashable, argument: str) -> int:
        """Of an axis that is given by its name or its number."""
        count = len(self.shape)
        for names in (self.names, tuple[Hashable, ...](map(self.name, range(count)))):
            if axis is not None and axis in names:
                return names.index(axis)
        if (
            isinstance(axis, int | np.integer)
            and not isinstance(axis, bool)
            and -count <= axis < count
        ):
            return int(axis) % count
        known = list(map(self.name, range(count)))
        raise ValueError(
            f"{argument} names the axis {axis!r}, but the axes are {known}, or their numbers"
        )

    def search(self, axis: int, wanted: Column, argument: str) -> Array:
        """Level numbers of labels, or -1; an axis without labels is labelled by position."""
        known, wanted = self.levels(axis), as_labels(wanted)
        if wanted.ndim != 1:
            raise ValueError(f"{argument} takes flat lists of labels, not shape {wanted.shape}")
        if self.labels[axis] is not None and (label := repeated_label(known)):
            raise ValueError(
                f"{argument} cannot be matched by label: {label} repeats on {self.title(axis)}"
            )
        return find_labels(known, wanted)

    def positions(self, axis: int, wanted: Column, argument: str, cure: str = "") -> Array:
        """As `search`, for labels that must all be there."""
        found = self.search(axis, wanted := as_labels(wanted), argument)
        if (found < 0).any():
            first = ", ".join(map(shown, self.levels(axis)[:3]))
            raise ValueError(
                f"{argument} has the label {shown(wanted[found.argmin()])}, which "
                f"{self.title(axis)} lacks; its labels begin {first}{cure}"
            )
        return found

    def aligned(self, values: TableLike, other: Axes, argument: str) -> TableLike:
        """An array with the axes `other`, put in the order of these."""
        if None not in self.names and None not in other.names and self.names != other.names:
            if set(self.names) == set(other.names):
                order = [other.names.index(name) for name in self.names]
                values = np.transpose(values, order)
                other = Axes(values.shape, tuple(other.labels[i] for i in order), self.names)
            elif other.library == self.library == "xarray":
                raise ValueError(f"{argument} has the axes {other.names}, not {self.names}")
        if len(other.shape) == len(self.shape):
            for axis, (mine, theirs) in enumerate(zip(self.labels, other.labels)):
                if mine is None or theirs is None or same_labels(mine, theirs):
                    continue
                found = self.positions(axis, theirs, argument)
                counts = np.bincount(found, minlength=len(mine))
                if (counts != 1).any():
                    level = int((counts != 1).argmax())
                    fault = "repeats" if counts[level] else "lacks"
                    raise ValueError(
                        f"{argument} {fault} the label {shown(mine[level])} of {self.title(axis)}"
                    )
                values = values[(slice(None),) * axis + (np.argsort(found),)]
        if tuple(values.shape) != self.shape:
            raise ValueError(
                f"{argument} has shape {tuple(values.shape)}, but needs the full shape {self.shape}"
            )
        return values

    @classmethod
    def of_points(cls, names: tuple[Hashable, ...], records: Labels = None) -> Axes:
        """The columns of scattered points, which have no levels."""
        return cls((0,) * len(names), (None,) * len(names), names, records=records)

    def named(self, named: Hashable | Iterable[Hashable], argument: str) -> list[bool]:
        """Which axes an option means: all, none, or those whose names or numbers it has."""
        if named is None or isinstance(named, bool | np.bool_):
            return [bool(named)] * len(self.shape)
        listed = named if np.iterable(named) and not isinstance(named, str) else [named]
        numbers = [self.number_of(one, argument) for one in listed]
        return [axis in numbers for axis in range(len(self.shape))]

    def along(self, axis: int, values: Array, columns: Labels = (), by: str = "") -> Labelled:
        """Label a vector, or the rows of a matrix, by the levels of one axis."""
        if self.library == "numpy":
            return values
        name = self.names[axis] if self.library == "pandas" else self._dim(axis)
        labels, names, n = (self.labels[axis], columns), (name, by), values.ndim
        result = Axes(values.shape, labels[:n], names[:n], self.library).wrap(values)
        return _with_coordinates(result, self.template) if self._template_fits() else result

    def _template_fits(self) -> bool:
        """Whether there is one, and its owner has not given it other labels since."""
        if self.template is None:
            return False
        labels = map(self.template.indexes.get, self.names)
        return all(now is then for now, then in zip(labels, self.labels))

    def described(self, result: Labelled) -> Labelled:
        """Give a result that is in the data's units their name and units, if it can hold them."""
        if (self.quantity or self.units) and is_from(result, "xarray", "DataArray"):
            result.name = self.quantity
            result.attrs = {"units": self.units} if self.units else {}
        return result

    def wrap(self, values: Sliceable) -> Labelled:
        """Label an array that has all the axes."""
        if self.library == "xarray":
            return self.to_xarray(values)
        if self.library == "pandas" and isinstance(values, np.ndarray) and values.ndim <= 2:
            return self.to_pandas(values)
        return values

    def wrap_records(self, values: Sliceable) -> Labelled:
        """Label one value per observation of long data."""
        if self.records is None:
            return values
        if isinstance(self.records, Axes):
            return self.records.wrap(values)
        return optional("pandas", "pandas").Series(values, self.records, copy=False)

    @property
    def record_labels(self) -> Labels:
        return self.records.labels[0] if isinstance(self.records, Axes) else self.records

    def pandas_index(self, axis: int) -> pd.Index:
        pd, labels = optional("pandas", "pandas"), self.labels[axis]
        if isinstance(labels, pd.MultiIndex):
            return labels
        if labels is None:
            return pd.RangeIndex(self.shape[axis], name=self.names[axis])
        if isinstance(labels, pd.Index):
            return labels if labels.name == self.names[axis] else labels.rename(self.names[axis])
        if isinstance(labels, OrderedLabels):
            plain = np.asarray(labels)
            return pd.CategoricalIndex(plain, plain, ordered=True, name=self.names[axis])
        return pd.Index(labels, name=self.names[axis], tupleize_cols=False)

    def to_pandas(self, values: Array) -> pd.DataFrame | pd.Series:
        pd = optional("pandas", "pandas")
        indexes = [self.pandas_index(axis) for axis in range(values.ndim)]
        if values.ndim > 2:
            return pd.Series(values.ravel(), pd.MultiIndex.from_product(indexes))
        return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, *indexes, copy=False)

    def _dim(self, axis: int) -> Hashable:
        return f"dim_{axis}" if self.names[axis] is None else self.names[axis]

    def to_xarray(self, values: Sliceable) -> xr.DataArray:
        if self.template is not None and self._template_fits():
            result = self.template.copy(deep=False, data=values)
            result.attrs, result.encoding, result.name = {}, {}, None
            return result
        dims = [self._dim(axis) for axis in range(len(self.shape))]
        coords = {dim: (dim, one) for dim, one in zip(dims, self.labels) if one is not None}
        return optional("xarray", "xarray").DataArray(values, coords, dims)

    def place(self, position: tuple[int, ...], long: bool) -> str:
        if long:
            labels = self.record_labels
            index = "" if labels is None else f" (index {shown(labels[position[0]])})"
            return f"observation {position[0]}{index}"
        return ", ".join(
            f"{self.name(axis)}{'' if len(position) == 2 or self.names[axis] else ' level'} "
            + shown(i if self.labels[axis] is None else self.labels[axis][i])
            for axis, i in enumerate(position)
        )


def _with_coordinates(result: xr.DataArray, template: xr.DataArray) -> xr.DataArray:
    """A new DataArray, with the template's coordinates that lie along its first axis."""
    own, others = result.coords.variables, {}
    for name, variable in template.coords.variables.items():
        if variable.dims == result.dims[:1] and name in own:
            own[name].attrs = variable.attrs
        elif variable.dims in ((), result.dims[:1]) and name not in (*own, *result.dims):
            others[name] = variable
    return result.assign_coords(others) if others else result


def _own(labels: Labels) -> Labels:
    return labels.copy() if isinstance(labels, np.ndarray) else labels


def same_labels(a: Labels, b: Labels) -> bool:
    if is_from(a, "pandas", "Index") and is_from(b, "pandas", "Index"):
        return bool(a.equals(b))
    return a is b or np.array_equal(a, b)


class naming_cells:
    """A context in which a bad cell is reported by its labels."""

    def __init__(self, axes: Axes, long: bool) -> None:
        self.axes, self.long = axes, long

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if isinstance(error, CellError):
            raise ValueError(error.at(self.axes.place(error.args[2], self.long))) from None
