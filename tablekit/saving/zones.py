"""Time zones in saved fits. Instants are kept in UTC, so a lost zone never moves one."""

import datetime
import re
from importlib import import_module
from importlib.util import find_spec
from zoneinfo import ZoneInfo

from tablekit._core import checks
from tablekit._core.labels import times

_DATEUTIL = "dateutil/"


def spelled(zone: datetime.tzinfo) -> tuple[str | None, float | None]:
    """A zone's name, and its offset in seconds if that never changes."""
    if name := times.name_of(zone):
        # pandas holds the two libraries' zones to be different, and spells dateutil's so.
        return _DATEUTIL * checks.is_from(zone, "dateutil.tz", "tzfile") + name, None
    if (offset := zone.utcoffset(None)) is not None:
        given = zone.tzname(None)
        return None if given == str(datetime.timezone(offset)) else given, offset.total_seconds()
    checks.warn(
        f"the time zone {zone} has no name to save, so a loaded fit shows and reads times in UTC; "
        "convert to a named zone, such as 'Europe/Paris'"
    )
    return None, 0.0


def opened(name: str | None, seconds: float | None = None) -> datetime.tzinfo:
    if seconds is not None:
        offset = datetime.timedelta(seconds=seconds)
        return datetime.timezone(offset) if name is None else datetime.timezone(offset, name)
    key = str(name).removeprefix(_DATEUTIL)
    if key != name and find_spec("dateutil") and (zone := import_module("dateutil.tz").gettz(key)):
        return zone
    try:
        return ZoneInfo(key)
    except (KeyError, ValueError, OSError):
        checks.warn(f"the time zone {name!r} is not known here; times are shown and read in UTC")
        return datetime.UTC


def from_text(text: str) -> datetime.tzinfo:
    """A zone as 0.1.0 wrote it, which was as it prints."""
    if fixed := re.fullmatch(r"UTC([-+][\d:.]+)?", text):
        moment = datetime.datetime.fromisoformat(f"1970-01-01T00:00{fixed[1] or 'Z'}")
        return moment.tzinfo or datetime.UTC
    if minutes := re.fullmatch(r"pytz\.FixedOffset\((-?\d+)\)", text):
        return opened(None, 60 * int(minutes[1]))
    file = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", text)
    return opened(_DATEUTIL + file[1] if file else text)
