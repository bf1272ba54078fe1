"""Turning users' positions on an axis (numbers, dates, labels) into numbers."""

import datetime
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.axes import as_labels, find_labels, shown
from tablekit._core.blocks import as_floats
from tablekit._core.checks import Array, is_from
from tablekit._core.frames import as_series, narwhals
from tablekit._core.long import encode, numbers_of
from tablekit._core.stored import decoded

_ISO_DATE = re.compile(
    r"\s*\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+]\d\d:?\d\d)?)?)?\s*"
)
_DAY = np.timedelta64(1, "D")


def _plain(values: Any) -> Any:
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
        if getattr(values, "tz", None) is not None:
            values = values.tz_convert(None)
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
        return numbers_of(series, "x") if series.dtype.is_numeric() else series.to_numpy()
    values = decoded(values)
    return values if np.ma.isMaskedArray(values) else as_labels(values)


def as_numbers(values: Any, argument: str) -> tuple[Array, bool]:
    """Numbers or dates, or text that spells them, as floats; and whether they are dates (days)."""
    array = _plain(values)
    if array.ndim != 1:
        raise ValueError(f"{argument} must be one-dimensional, but has shape {array.shape}")
    kind = array.dtype.kind
    if kind in "fiub":
        return (as_floats(array) if np.ma.isMaskedArray(array) else array).astype(
            float, copy=False
        ), False
    if kind in "Mm":
        origin = np.zeros((), array.dtype)
        times = np.ma.filled(array, np.array("NaT", array.dtype))
        if kind == "M" and np.datetime_data(array.dtype)[0] in "YM":
            times, origin = times.astype("M8[D]"), np.zeros((), "M8[D]")
        return (times - origin) / _DAY, kind == "M"
    items = array.tolist()
    with suppress(TypeError, ValueError):
        if "_" not in "".join(items):
            return np.fromiter(map(float, items), float, len(items)), False
    parsed = {item: _parse(item, argument) for item in dict.fromkeys(items)}
    kinds = {dated for number, dated in parsed.values() if number == number}
    if len(kinds) > 1:
        raise ValueError(f"{argument} mixes dates and numbers; convert it to one of the two")
    return np.array([parsed[item][0] for item in items], float), True in kinds


def _parse(item: Any, argument: str) -> tuple[float, bool]:
    if item is None or item != item:
        return np.nan, False
    if isinstance(item, str) and (match := _ISO_DATE.fullmatch(item)) and match["zone"]:
        item = datetime.datetime.fromisoformat(item.strip())
    if isinstance(item, datetime.datetime) and item.tzinfo:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    try:
        if isinstance(item, datetime.date | np.datetime64) or (
            isinstance(item, str) and _ISO_DATE.fullmatch(item)
        ):
            moment = np.datetime64(str(item).strip(), "us")
            return float((moment - np.datetime64(0, "us")) / _DAY), True
        if isinstance(item, str) and "_" in item:
            raise ValueError(item)  # float() would read 1_2 as twelve
        return float(item), False
    except (TypeError, ValueError):
        raise NotNumeric(
            f"{argument} has {shown(item)}, which is neither a number nor an ISO date; convert it, "
            "give coords or an ordered categorical, or use Factor() for that axis"
        ) from None


class NotNumeric(ValueError):
    pass


def is_ordered(values: Any) -> bool:
    if is_from(values, "pandas", "Series", "Index", "Categorical"):
        return bool(getattr(values.dtype, "ordered", False))
    series = as_series(values)
    return series is not None and bool(narwhals().is_ordered_categorical(series))


class Scale(NamedTuple):
    """How an axis reads the positions at which a fit is evaluated."""

    dated: bool = False
    labels: Any = None  # with `places`, for positions that are given by label
    places: Any = None
    by_label: bool = False  # whether even numbers are labels

    def read(self, values: Any, argument: str) -> Array:
        if not self.by_label:
            try:
                numbers, dated = as_numbers(values, argument)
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


def by_label(labels: Any, numbers_too: bool) -> Scale:
    """Levels at their positions in order."""
    return Scale(False, labels, np.arange(float(len(labels))), numbers_too)


def scale_of_column(values: Any, factor: bool, argument: str) -> tuple[Array, Scale]:
    """The coordinates of a column or of a table's labels, and how to read more like them."""
    if not factor:
        try:
            numbers, dated = as_numbers(values, argument)
            return numbers, Scale(dated)
        except NotNumeric:
            if not is_ordered(values):
                raise
    # Categories that do not occur still keep their place in the order.
    if not factor and hasattr(values.dtype, "categories"):
        scale = by_label(as_labels(values.dtype.categories), False)
    else:
        scale = by_label(encode(values, argument).levels, factor)
    return scale._replace(by_label=True).read(values, argument), scale
