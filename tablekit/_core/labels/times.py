"""Times with and without zones, as instants in UTC."""

from __future__ import annotations

import datetime
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.labels.frames import as_series, narwhals
from tablekit._core.typing import Column, Labels

if TYPE_CHECKING:
    import pandas as pd

Zone = datetime.tzinfo | None
Moment = tuple[np.datetime64, bool]  # and whether it had a zone, so that it is now in UTC

ISO_DATE = re.compile(
    r"\s*\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(?P<zone>Z|[-+]\d\d:?\d\d)?)?)?\s*"
)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = 86_400  # seconds


def _zone_of_item(item: object) -> Zone:
    if isinstance(item, str) and (match := ISO_DATE.fullmatch(item)) and match["zone"]:
        return datetime.datetime.fromisoformat(item.strip()).tzinfo
    return item.tzinfo if isinstance(item, datetime.datetime) else None


def _named_zone(name: str) -> datetime.tzinfo:
    """Arrow and Polars give a zone as its name, or as an offset."""
    return _zone_of_item(f"1970-01-01T00:00{name}") or ZoneInfo(name)


def name_of(zone: datetime.tzinfo) -> str | None:
    """The zone's name in the IANA database, which zoneinfo, pytz and dateutil each keep apart."""
    name = (
        getattr(zone, "key", None) or getattr(zone, "zone", None) or getattr(zone, "_filename", "")
    )
    name = name.rpartition("zoneinfo/")[2]
    return None if not name or name.startswith("/") else str(name)


def zone_of_dtype(values: Column) -> Zone:
    """The zone of a column of any library, if its type has one."""
    if isinstance(values, np.ndarray):
        return None
    if is_from(values, "pandas", "Series", "Index", "Categorical"):
        labels: Labels = getattr(values.dtype, "categories", values)
        dtype = labels.dtype
        zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    elif (series := as_series(values)) is not None and series.dtype == narwhals().Datetime:
        zone = series.dtype.time_zone
    else:
        return None
    return _named_zone(zone) if isinstance(zone, str) else zone


def zone_of_items(items: Iterable[object]) -> Zone:
    """The zone of those times that have one; UTC if they differ, as with changing offsets."""
    # By name, since pytz has an object for each of a zone's offsets.
    zones = {name_of(zone) or repr(zone): zone for zone in map(_zone_of_item, items) if zone}
    return datetime.UTC if len(zones) > 1 else next(iter(zones.values()), None)


def as_moment(item: Any) -> Moment | None:
    """A date, a time or its ISO text; None for anything else."""
    if isinstance(item, str):
        if not (match := ISO_DATE.fullmatch(item)):
            return None
        item = datetime.datetime.fromisoformat(item.strip()) if match["zone"] else item.strip()
    elif not isinstance(item, datetime.date | np.datetime64) or item != item:
        return None
    zoned = getattr(item, "tzinfo", None) is not None
    if zoned:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(str(item), "us"), zoned


def in_zone(instant: np.datetime64, zone: datetime.tzinfo) -> datetime.datetime:
    since = datetime.timedelta(microseconds=int(instant.astype("M8[us]").astype(np.int64)))
    return (_EPOCH + since).astimezone(zone)


def as_objects(times: Array, zone: datetime.tzinfo) -> Array:
    """Instants as labels that keep their zone, which NumPy's own times cannot."""
    if (times.astype("M8[us]") != times)[~np.isnat(times)].any():
        return times  # Python's times would merge those that differ by nanoseconds
    return np.array([None if np.isnat(one) else in_zone(one, zone) for one in times], object)


def _offset(seconds: int, zone: datetime.tzinfo) -> int:
    """How far the zone's clocks are ahead at an instant."""
    offset = (_EPOCH + datetime.timedelta(seconds=seconds)).astimezone(zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def from_clock(times: Array, zone: datetime.tzinfo, argument: str) -> Array:
    """The instants at which the zone's clocks showed these times."""
    present = np.flatnonzero(~np.isnat(times))
    seconds = times[present].astype("M8[s]").astype(np.int64)
    days, day = np.unique(seconds // _DAY, return_inverse=True)
    before, after = (
        np.array([_offset((one + step) * _DAY, zone) for one in days.tolist()], np.int64)[day]
        for step in (-1, 2)
    )
    offsets = np.zeros(len(times), np.int64)
    offsets[present] = before
    # Only the times near a change of the clocks need a look of their own.
    for i in np.flatnonzero(before != after):
        valid = [o for o in (before[i], after[i]) if _offset(int(seconds[i] - o), zone) == o]
        if len(valid) != 1:
            raise ValueError(
                f"{argument} has {np.datetime64(int(seconds[i]), 's')}, which clocks in {zone} "
                f"{'showed twice' if valid else 'skipped'}; give it with its zone or offset"
            )
        offsets[present[i]] = valid[0]
    return np.asarray(times - offsets.astype("m8[s]"))


def joined(moments: Sequence[Moment | None], zone: Zone, argument: str) -> Array:
    """Moments as instants, with NaT for None. Those without a zone are read in this one."""
    times = np.array([one and one[0] for one in moments], "M8[us]")
    if zone is not None:
        naive = np.array([bool(one and not one[1]) for one in moments], bool)
        times[naive] = from_clock(times[naive], zone, argument)
    return times


def in_utc(index: pd.Index) -> Array:
    """A pandas index whose type has a zone, as NumPy's times."""
    return np.asarray(sys.modules["pandas"].DatetimeIndex(index).tz_convert(None))


def instants(values: Labels, zone: datetime.tzinfo, argument: str) -> Array:
    """Labels in UTC, reading those without a zone in this one; NaT for any that is no time."""
    if zone_of_dtype(values) is not None:
        return in_utc(values)
    if values.dtype.kind == "M" and isinstance(values.dtype, np.dtype):
        return from_clock(np.asarray(values), zone, argument)
    return joined(list(map(as_moment, values.tolist())), zone, argument)


def zone_of_labels(labels: Labels) -> Zone:
    """The zone of an axis's labels, which are a pandas index or an array."""
    if not isinstance(labels.dtype, np.dtype):
        return zone_of_dtype(labels)
    zoned = (
        labels.dtype == object and len(labels) and getattr(labels[0], "tzinfo", None) is not None
    )
    return zone_of_items(labels) if zoned else None
