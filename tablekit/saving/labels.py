"""Labels, one at a time or a whole axis's, which come back with their own types."""

import datetime
import decimal
from collections.abc import Callable
from types import ModuleType
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from tablekit._core.checks import is_from, optional
from tablekit.saving.document import Members, known
from tablekit.saving.zones import read_zone, write_zone

type Label = Any  # whatever a user labels with, or an array or index of such
_Parts = dict[str, Label]
SavedLabel = bool | int | float | str | Members | None

_MICROSECOND = datetime.timedelta(microseconds=1)
_SPELLED = {datetime.date: "date", datetime.time: "time", decimal.Decimal: "decimal"}


def write_label(value: Label) -> SavedLabel:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"kind": "objects", "items": list(map(write_label, value.tolist()))}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return {"kind": "array", "values": np.asarray(value)}
    if isinstance(value, tuple | list):
        return {"kind": "tuple", "items": list(map(write_label, value))}
    if is_from(value, "pandas", "Index"):
        return _write_index(value) | {"names": list(map(write_label, value.names))}
    if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):
        raise TypeError(
            f"the label {value!r} cannot be saved; use a DatetimeIndex or TimedeltaIndex"
        )
    if is_from(value, "pandas", "Timestamp"):
        return write_label(value.to_pydatetime())
    if type(value) is datetime.datetime:
        zone = value.tzinfo and write_zone(value.tzinfo)
        return {"kind": "datetime", "text": value.isoformat(), "zone": zone}
    if type(value) in _SPELLED:
        return {"kind": _SPELLED[type(value)], "text": str(value)}
    if isinstance(value, datetime.timedelta):
        return {"kind": "duration", "microseconds": value // _MICROSECOND}
    if isinstance(value, bytes):
        return {"kind": "bytes", "text": value.hex()}
    cure = "use text, numbers or dates as labels"
    if is_from(value, "cftime", "datetime"):
        cure = "make cftime dates real ones with convert_calendar('standard', use_cftime=False)"
    raise TypeError(f"the label {value!r} cannot be saved; {cure}")


def _write_index(index: Label) -> _Parts:
    if is_from(index, "pandas", "RangeIndex"):
        return {"kind": "range_index", "start": index.start, "stop": index.stop, "step": index.step}
    if is_from(index, "pandas", "MultiIndex"):
        levels, codes = list(map(write_label, index.levels)), list(map(np.asarray, index.codes))
        return {"kind": "multi_index", "levels": levels, "codes": codes}
    if is_from(index, "pandas", "CategoricalIndex"):
        return {
            "kind": "categorical_index",
            "codes": np.asarray(index.codes),
            "categories": write_label(index.categories),
            "ordered": bool(index.ordered),
        }
    if is_from(index, "pandas", "IntervalIndex"):
        left, right = write_label(index.left), write_label(index.right)
        return {"kind": "interval_index", "left": left, "right": right, "closed": index.closed}
    if is_from(index, "pandas", "PeriodIndex"):
        return {"kind": "period_index", "ordinals": index.asi8, "frequency": index.freqstr}
    if is_from(index, "pandas", "DatetimeIndex"):
        utc = index if index.tz is None else index.tz_convert(None)
        zone = index.tz and write_zone(index.tz)
        return {"kind": "datetime_index", "values": utc.to_numpy(), "zone": zone}
    if isinstance(index.dtype, np.dtype):
        return {"kind": "index", "labels": write_label(index.to_numpy())}
    labels = write_label(index.to_numpy(object, na_value=None))
    return {"kind": "index", "labels": labels, "dtype": str(index.dtype)}


def read_label(saved: SavedLabel) -> Label:
    if not isinstance(saved, dict):
        return saved
    value = known(_READERS, saved["kind"], "kind of label")(saved)
    return value.set_names(_each(saved["names"])) if "names" in saved else value


def _each(items: list[SavedLabel]) -> list[Label]:
    return list(map(read_label, items))


def _pandas() -> ModuleType:
    return optional("pandas", "pandas")


def _datetime(saved: _Parts) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(saved["text"])
    if not saved.get("zone"):
        return moment
    # The clock is kept as it was; its offset tells the two readings of a repeated hour apart.
    first = moment.replace(tzinfo=read_zone(saved["zone"]))
    readings = [
        one for one in (first, first.replace(fold=1)) if one.utcoffset() == moment.utcoffset()
    ]
    return readings[0] if readings else moment.astimezone(first.tzinfo)


def _categorical_index(saved: _Parts) -> Label:
    pd, categories = _pandas(), read_label(saved["categories"])
    values = pd.Categorical.from_codes(saved["codes"], categories, saved.get("ordered", False))
    return pd.CategoricalIndex(values)


def _datetime_index(saved: _Parts) -> Label:
    zone = read_zone(saved["zone"]) if saved.get("zone") else None
    # Given a name, each release of pandas picks the library that it uses itself.
    name = zone.key if isinstance(zone, ZoneInfo) else zone
    return _pandas().DatetimeIndex(saved["values"], tz="UTC").tz_convert(name)


def _plain_index(saved: _Parts) -> Label:
    pd, labels = _pandas(), read_label(saved["labels"])
    try:
        return pd.Index(labels, saved.get("dtype") or labels.dtype, tupleize_cols=False)
    except TypeError, ValueError, NotImplementedError, ImportError:
        # pandas cannot read the names of most Arrow types, nor of any without pyarrow.
        return pd.Index(labels.tolist(), tupleize_cols=False)


_READERS: dict[str, Callable[[_Parts], Label]] = {
    "array": lambda saved: saved["values"][()],
    "objects": lambda saved: np.fromiter(_each(saved["items"]), object, len(saved["items"])),
    "tuple": lambda saved: tuple(_each(saved["items"])),
    "datetime": _datetime,
    "date": lambda saved: datetime.date.fromisoformat(saved["text"]),
    "time": lambda saved: datetime.time.fromisoformat(saved["text"]),
    "decimal": lambda saved: decimal.Decimal(saved["text"]),
    "duration": lambda saved: saved["microseconds"] * _MICROSECOND,
    "bytes": lambda saved: bytes.fromhex(saved["text"]),
    "index": _plain_index,
    "range_index": lambda saved: _pandas().RangeIndex(saved["start"], saved["stop"], saved["step"]),
    "multi_index": lambda saved: _pandas().MultiIndex(_each(saved["levels"]), saved["codes"]),
    "categorical_index": _categorical_index,
    "datetime_index": _datetime_index,
    "interval_index": lambda saved: _pandas().IntervalIndex.from_arrays(
        read_label(saved["left"]), read_label(saved["right"]), saved["closed"]
    ),
    "period_index": lambda saved: _pandas().PeriodIndex.from_ordinals(
        saved["ordinals"], freq=saved["frequency"]
    ),
}
