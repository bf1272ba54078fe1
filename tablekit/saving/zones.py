"""Time zones in saved fits. Instants are kept in UTC, so a lost zone never moves one."""

import datetime
from importlib import import_module
from importlib.util import find_spec
from typing import TypedDict
from zoneinfo import ZoneInfo

from tablekit._core import checks
from tablekit._core.labels import times

DATEUTIL = "dateutil/"


class SavedZone(TypedDict, total=False):
    name: str | None
    seconds: float  # the offset, if that never changes


def write_zone(zone: datetime.tzinfo) -> SavedZone:
    if name := times.name_of(zone):
        # pandas holds the two libraries' zones to be different, and spells dateutil's so.
        return {"name": DATEUTIL * checks.is_from(zone, "dateutil.tz", "tzfile") + name}
    if (offset := zone.utcoffset(None)) is not None:
        given = zone.tzname(None)
        name = None if given == str(datetime.timezone(offset)) else given
        return {"name": name, "seconds": offset.total_seconds()}
    checks.warn(
        f"the time zone {zone} has no name to save, so a loaded fit shows and reads times in UTC; "
        "convert to a named zone, such as 'Europe/Paris'"
    )
    return {"seconds": 0.0}


def read_zone(saved: SavedZone) -> datetime.tzinfo:
    name, seconds = saved.get("name"), saved.get("seconds")
    if seconds is not None:
        offset = datetime.timedelta(seconds=seconds)
        return datetime.timezone(offset) if name is None else datetime.timezone(offset, name)
    key = str(name).removeprefix(DATEUTIL)
    if key != name and find_spec("dateutil") and (zone := import_module("dateutil.tz").gettz(key)):
        return zone
    try:
        return ZoneInfo(key)
    except KeyError, ValueError, OSError:
        checks.warn(f"the time zone {name!r} is not known here; times are shown and read in UTC")
        return datetime.UTC
