"""Turning users' positions on an axis (numbers, dates, labels) into numbers."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.labels import times
from tablekit._core.labels.axes import Axes, OrderedLabels, as_labels, find_labels, shown
from tablekit._core.labels.frames import arrow_dictionary, arrow_series, as_series, narwhals
from tablekit._core.reading.long import categories_of, encode, numbers_of
from tablekit._core.sources.blocks import as_floats
from tablekit._core.sources.stored import decoded
from tablekit._core.typing import Column, Labels

_DAY = np.timedelta64(1, "D")


def _plain(values: Column) -> Array:
    """A column of any library as an array, with time zones taken to UTC."""
    if is_from(values, "pandas", "Series", "Index", "Categorical"):
        values = as_labels(values)
        if values.nlevels > 1:
            return values.to_numpy()
        if is_from(values, "pandas", "CategoricalIndex"):
            categories = _plain(values.categories)
            return np.ma.array(categories[values.codes], mask=values.codes < 0)
        if is_from(values, "pandas", "PeriodIndex"):
            values = values.to_timestamp()
        if times.zone_of_dtype(values) is not None:
            return times.in_utc(values)
        if values.dtype.kind in "fiub":
            return (
                numbers_of(values.to_series(), "x")
                if not isinstance(values.dtype, np.dtype)
                else values.to_numpy()
            )
        return (
            values.to_numpy()
            if values.dtype.kind in "Mm"
            else values.to_numpy(object, na_value=None)
        )
    if isinstance(values, np.ndarray):
        return values
    if (series := as_series(values)) is not None:
        if (dictionary := arrow_dictionary(series)) is not None:
            return _plain(arrow_series(dictionary.dictionary_decode()))
        return numbers_of(series, "x") if series.dtype.is_numeric() else series.to_numpy()
    values = decoded(values)
    return values if np.ma.isMaskedArray(values) else as_labels(values)


class Numbers(NamedTuple):
    values: Array
    dated: bool = False  # whether they are days since 1970 began in UTC
    zone: times.Zone = None  # that the dates came with


def as_numbers(values: Column, argument: str, zone: times.Zone = None) -> Numbers:
    """Numbers or dates, or text that spells them. Times without a zone are read in `zone`."""
    array = _plain(values)
    if array.ndim != 1:
        raise ValueError(f"{argument} must be one-dimensional, but has shape {array.shape}")
    kind = array.dtype.kind
    if kind in "fiub":
        array = as_floats(array) if np.ma.isMaskedArray(array) else array
        return Numbers(array.astype(float, copy=False))
    if kind in "Mm":
        array, own = (
            np.ma.filled(array, array.dtype.type("NaT", np.datetime_data(array.dtype))),
            times.zone_of_dtype(values),
        )
        if kind == "M" and np.datetime_data(array.dtype)[0] in "YM":
            array = array.astype("M8[D]")
        if kind == "M" and own is None and zone is not None:
            array = times.from_clock(array, zone, argument)
        return Numbers(_days(array), kind == "M", own)
    items = array.tolist()
    with suppress(TypeError, ValueError):
        if "_" not in "".join(items):
            return Numbers(np.fromiter(map(float, items), float, len(items)))
    return _parse_all(items, argument, zone)


def _days(array: Array) -> Array:
    return np.asarray((array - np.zeros((), array.dtype)) / _DAY)


def _parse_all(items: list[object], argument: str, zone: times.Zone) -> Numbers:
    # The two readings of a clock in its repeated hour compare equal, but for their folds.
    keys = [(item, getattr(item, "fold", 0)) for item in items]
    position = {key: i for i, key in enumerate(dict.fromkeys(keys))}
    distinct, codes = [item for item, _ in position], [position[key] for key in keys]
    parsed = [_parse(item, argument) for item in distinct]
    if not any(isinstance(one, tuple) for one in parsed):
        return Numbers(np.array(parsed, float)[codes])
    if any(isinstance(one, float) and one == one for one in parsed):
        raise ValueError(f"{argument} mixes dates and numbers; convert it to one of the two")
    own = times.zone_of_items(distinct)
    moments = [one if isinstance(one, tuple) else None for one in parsed]
    return Numbers(_days(times.joined(moments, zone or own, argument))[codes], True, own)


def _parse(item: Any, argument: str) -> float | times.Moment:
    if item is None or item != item:
        return np.nan
    if is_from(item, "cftime", "datetime"):
        raise NotNumeric(
            f"{argument} has cftime dates, whose calendar ({item.calendar}) cannot be placed among "
            "real ones; give coords, or use convert_calendar('standard', use_cftime=False)"
        )
    try:
        if isinstance(item, str) and "_" in item:
            raise ValueError(item)  # float() would read 1_2 as twelve
        return times.as_moment(item) or float(item)
    except TypeError, ValueError:
        raise NotNumeric(
            f"{argument} has {shown(item)}, which is neither a number nor an ISO date; convert it, "
            "give coords or an ordered categorical, or use Factor() for that axis"
        ) from None


class NotNumeric(ValueError):
    pass


def is_ordered(values: Column) -> bool:
    series = None if is_from(values, "pandas", "Series", "Index") else as_series(values)
    if (dictionary := arrow_dictionary(values if series is None else series)) is not None:
        return bool(dictionary.type.ordered)
    if series is not None:
        return bool(series.dtype == narwhals().Enum)
    dtype = getattr(values, "dtype", None)
    return isinstance(values, OrderedLabels) or bool(getattr(dtype, "ordered", False))


class Scale(NamedTuple):
    """How an axis reads the positions at which a fit is evaluated."""

    dated: bool = False
    labels: Labels = None  # with `places`, for positions that are given by label
    places: Any = None
    by_label: bool = False  # whether even numbers are labels
    zone: times.Zone = None  # in which times without one are read

    def read(self, values: Column, argument: str) -> Array:
        if not self.by_label:
            try:
                numbers, dated, _ = as_numbers(values, argument, self.zone)
            except NotNumeric:
                if self.labels is None:
                    raise
            else:
                if dated == self.dated and (
                    dated or _plain(values).dtype.kind not in "OU" or self.labels is None
                ):
                    return numbers
                if self.labels is None or _plain(values).dtype.kind in "fiumb":
                    if np.isnan(numbers).all():
                        return numbers
                    kinds = ("dates", "numbers")[:: 1 if dated else -1]
                    raise TypeError(
                        f"{argument} holds {kinds[0]}, but that axis was fitted to {kinds[1]}"
                    )
        codes, wanted, null = encode(values, argument)
        if not len(wanted):
            return np.full(len(codes), np.nan)
        found = find_labels(self.labels, wanted)
        if (found < 0).any():
            raise ValueError(
                f"{argument} has {shown(wanted[found.argmin()])}, which is not a level of that "
                f"axis; its levels begin {', '.join(map(shown, self.labels[:3]))}"
            )
        numbers = self.places[found][codes]
        return numbers if null is None else np.where(null, np.nan, numbers)


def by_label(labels: Labels, numbers_too: bool) -> Scale:
    """Levels at their positions in order."""
    return Scale(False, labels, np.arange(float(len(labels))), numbers_too)


def scale_of_column(values: Column, factor: bool, argument: str) -> tuple[Array, Scale]:
    """The coordinates of a column or of a table's labels, and how to read more like them."""
    if not factor:
        try:
            numbers, dated, zone = as_numbers(values, argument)
            return numbers, Scale(dated, zone=zone)
        except NotNumeric:
            if not is_ordered(values):
                raise
    # Categories that do not occur still keep their place in the order.
    if not factor and (categories := categories_of(values)) is not None:
        scale = by_label(as_labels(categories), False)
    else:
        scale = by_label(encode(values, argument).levels, factor)
    return scale._replace(by_label=True).read(values, argument), scale


def locate_levels(axes: Axes, axis: int, given: Column, factor: bool) -> tuple[Array, Scale]:
    """Where the levels of a table's axis lie: as `given`, by their labels, or by position."""
    labels, title = axes.labels[axis], axes.title(axis)
    if given is not None:
        x, scale = _given_coordinates(axes, axis, given)
    elif labels is None:
        x, scale = np.arange(float(axes.shape[axis])), Scale()
    elif not factor:
        x, scale = scale_of_column(labels, False, f"the labels of {title}")
    if factor:
        x, scale = np.arange(float(axes.shape[axis])), by_label(axes.levels(axis), True)
    if not np.isfinite(x).all():
        place = int(np.isfinite(x).argmin())
        raise ValueError(
            f"{title} has the coordinate {x[place]} at position {place}; it must be finite"
        )
    return x, scale


def _given_coordinates(axes: Axes, axis: int, given: Column) -> tuple[Array, Scale]:
    x, dated, zone = as_numbers(given, f"coords for {axes.title(axis)}")
    if len(x) != axes.shape[axis]:
        raise ValueError(
            f"coords has {len(x)} entries for {axes.title(axis)}, "
            f"which has {axes.shape[axis]} levels"
        )
    labels = axes.labels[axis]
    if is_from(given, "pandas", "Series") and not is_from(given.index, "pandas", "RangeIndex"):
        own = Axes(x.shape, (labels,), (axes.names[axis],))
        x = own.aligned(x, Axes(x.shape, (given.index,), (None,)), "coords")
    x = x.copy()  # the caller may go on to change the array
    return x, Scale(dated, labels, x, zone=zone)
