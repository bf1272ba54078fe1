"""Continuing labels that rise in even steps: numbers, times, periods and numbered text."""

import datetime
import re
from decimal import Decimal

import numpy as np

from tablekit._core.checks import Array, is_from, optional
from tablekit._core.labels import times
from tablekit._core.labels.axes import as_labels, shown
from tablekit._core.typing import Labels

_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
_DAY = np.timedelta64(1, "D")


class _Uneven(Exception):
    """Its argument is the position of the label that follows the first wrong step."""


class _Descending(_Uneven):
    pass


class _Unordered(Exception):
    pass


def later_labels(labels: Labels, steps: int, title: str) -> Labels:
    """The next `steps` labels, of the same kind as those given."""
    if len(labels) < 3:
        raise ValueError(
            f"forecast needs three columns or more, and {title} has {len(labels)}; add columns"
        )
    try:
        return _continued(labels, steps)
    except _Uneven as error:
        before, after = (shown(labels[error.args[0] + i]) for i in (-1, 0))
        cure = (
            "add the missing columns as NaN (in long data, as rows whose value is missing), "
            "or fit a stretch that is even"
        )
        if isinstance(error, _Descending):
            cure = "sort the columns from first to last, as numbers or dates, each once"
        raise ValueError(
            f"forecast needs columns that rise in even steps, but {title} goes from {before} to "
            f"{after}; {cure}"
        ) from None
    except _Unordered:
        raise ValueError(
            f"forecast cannot continue the labels of {title}, such as {shown(labels[0])}; label "
            "the columns with numbers, dates or periods, or transpose a table whose rows are times"
        ) from None


def _continued(labels: Labels, steps: int) -> Labels:
    if is_from(labels, "pandas", "Index"):
        return _of_index(labels, steps)
    labels = np.asarray(labels)
    kind = labels.dtype.kind
    if kind in "ium":
        return _of_exact(labels if kind == "m" else labels.astype(np.int64), steps)
    if kind == "f":
        return _of_floats(labels, steps)
    if kind == "M":
        return _of_dates(labels, steps)
    return _of_objects(labels.tolist(), steps)


def _of_index(index: Labels, steps: int) -> Labels:
    pd = optional("pandas", "pandas")
    if index.nlevels > 1 or index.hasnans:
        raise _Unordered
    if isinstance(index, pd.CategoricalIndex):
        return _of_index(index.categories[index.codes], steps)
    if isinstance(index, pd.PeriodIndex):
        return pd.PeriodIndex.from_ordinals(_of_exact(index.asi8, steps), freq=index.freq)
    if isinstance(index, pd.IntervalIndex):
        ends = _of_index(index.left, steps), _of_index(index.right, steps)
        return pd.IntervalIndex.from_arrays(*ends, index.closed)
    if isinstance(index, pd.DatetimeIndex) and index.freq is not None and index.freq.n > 0:
        later = pd.date_range(index[-1], periods=steps + 1, freq=index.freq, unit=index.unit)
        return later[1:]
    if (zone := times.zone_of_dtype(index)) is not None:
        later = _of_zoned(times.in_utc(index), zone, steps)
        return pd.DatetimeIndex(later, tz="UTC").tz_convert(zone)
    return pd.Index(_continued(index.to_numpy(), steps))


def _require_rising(values: Array) -> None:
    if not (rising := values[1:] > values[:-1]).all():
        raise _Descending(int(rising.argmin()) + 1)


def _of_exact(values: Array, steps: int) -> Array:
    """Anything whose differences have no rounding."""
    _require_rising(values)
    gaps = np.diff(values)
    if (wide := gaps != gaps.min()).any():
        raise _Uneven(int(wide.argmax()) + 1)
    return np.asarray(values[-1] + gaps[:1] * np.arange(1, steps + 1))


def _of_floats(values: Array, steps: int) -> Array:
    if not np.isfinite(values).all():
        raise _Unordered
    _require_rising(values)
    wide = values.astype(float)
    gaps, step = np.diff(wide), (wide[-1] - wide[0]) / (len(wide) - 1)
    # Months written as 1990.08, 1990.17, ... differ by an eighth; a missing column, by a whole.
    if (uneven := gaps > 1.15 * gaps.min()).any():
        raise _Uneven(int(uneven.argmax()) + 1)
    later = wide[-1] + step * np.arange(1, steps + 1)
    # Without its rounding, so that the label after 0.1 and 0.2 can be looked up as 0.3.
    digits = (
        np.finfo(values.dtype).precision - 2 - int(np.log10(np.abs([wide[0], later[-1]]).max()))
    )
    return later.round(max(digits, 3 - int(np.log10(step)))).astype(values.dtype)


def _of_dates(dates: Array, steps: int) -> Array:
    """In calendar months if they fit, else in equal times, else in weekdays."""
    _require_rising(dates)
    if np.datetime_data(dates.dtype)[0] in "YMW":
        return _of_exact(dates, steps)
    days, months = dates.astype("M8[D]"), dates.astype("M8[M]")
    clock = dates - days
    if (clock != clock[0]).any():
        return _of_exact(dates, steps)
    for day in (31 * _DAY, (days - months).max()):  # the last of each month, or a fixed one
        if (days == _in_months(months, day)).all():
            return np.asarray(_in_months(_of_exact(months, steps), day) + clock[0])
    if np.ptp(np.diff(days)) and np.is_busday(days).all():
        counts = np.busday_count(days[-1], days)
        if np.diff(counts).min() == 1:
            return np.asarray(np.busday_offset(days[-1], _of_exact(counts, steps)) + clock[0])
    return _of_exact(dates, steps)


def _in_months(months: Array, day: np.timedelta64) -> Array:
    following = months + np.timedelta64(1, "M")
    same_days, last_days = months + day, following - _DAY
    return np.asarray(np.minimum(same_days, last_days))


def _of_zoned(instants: Array, zone: datetime.tzinfo, steps: int) -> Array:
    """Days and months keep their time on the clock when it changes; hours keep their length."""
    clock = np.array([times.in_zone(one, zone).replace(tzinfo=None) for one in instants], "M8[us]")
    if np.ptp(clock - clock.astype("M8[D]")):
        return _of_exact(instants, steps)
    return times.from_clock(_of_dates(clock, steps), zone, "the forecast").astype(instants.dtype)


def _of_objects(items: list[object], steps: int) -> Array:
    def all_are(*kinds: type) -> bool:
        return all(isinstance(item, kinds) and not isinstance(item, bool) for item in items)

    if all_are(str):
        return _of_text(list(map(str, items)), steps)
    if all_are(int, float, np.number):
        return np.asarray(_continued(as_labels(items), steps))
    if all_are(datetime.datetime) and (zone := times.zone_of_items(items)) is not None:
        instants = times.instants(np.array(items), zone, "the labels")
        return times.as_objects(_of_zoned(instants, zone, steps), zone)
    if all_are(datetime.date):
        unit = "us" if all_are(datetime.datetime) else "D"
        return _of_dates(np.array(items, f"M8[{unit}]"), steps).astype(object)
    if all_are(Decimal) or all_are(datetime.timedelta):
        return _of_exact(np.array(items), steps)
    raise _Unordered


def _of_text(items: list[str], steps: int) -> Array:
    """ISO dates, or a number with the same words around it: 1990, Y1990, week 07."""
    if all((date := times.ISO_DATE.fullmatch(item)) and not date["zone"] for item in items):
        try:
            dates = np.array([item.strip() for item in items], "M8")
        except ValueError:
            raise _Unordered from None  # such as the season 2012-13
        later = np.datetime_as_string(_of_dates(dates, steps))
        return np.char.replace(later, "T", "T" if "T" in items[-1] else " ")
    parts = [match.groups() for item in items if (match := _NUMBERED.fullmatch(item))]
    if len(parts) < len(items) or len({(before, after) for before, _, after in parts}) > 1:
        raise _Unordered
    before, _, after = parts[0]
    numbers = [number for _, number, _ in parts]
    if before and all(number.startswith("-") for number in numbers):  # a hyphen, as in week-7
        before, numbers = before + "-", [number[1:] for number in numbers]
    width = min(map(len, numbers))
    later = _of_exact(np.array(list(map(Decimal, numbers))), steps)
    return np.array([f"{before}{number:0{width}f}{after}" for number in later])
