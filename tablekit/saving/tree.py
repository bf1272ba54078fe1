"""Fits as trees of JSON values and plain arrays."""

import dataclasses
import datetime
import decimal
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from tablekit._core.checks import Array, is_from, optional
from tablekit._core.fit import Fit
from tablekit._core.labels.axes import Axes
from tablekit._core.labels.times import Zone, zone_of_labels
from tablekit._core.losses import families
from tablekit._core.losses.robust import Bisquare
from tablekit.engine.irls import Settings
from tablekit.engine.tensor_equations import Equations
from tablekit.models.results.smooth import SmoothFit
from tablekit.models.results.support import Support
from tablekit.models.results.surface import Surface
from tablekit.models.results.thin_plate import ThinPlateFit
from tablekit.saving import zones
from tablekit.tables.fit import TableFit
from tablekit.tables.model import Model
from tablekit.tables.polish.grouped_fit import GroupedFit
from tablekit.tables.terms import Terms
from tablekit.terms import bases
from tablekit.terms.axis_basis import Compiled
from tablekit.terms.coordinates import Scale
from tablekit.terms.pieces import Pieces
from tablekit.terms.radial_basis import RadialBasis
from tablekit.terms.rows import Rows

# The only classes that a file can name.
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(TableFit, GroupedFit, SmoothFit, ThinPlateFit, Axes, Model, Terms, Scale, Support),
        *(Compiled, Pieces, Rows, Equations, Settings, RadialBasis, *bases.Basis.__args__),
        *(Bisquare, *families.FAMILIES.values()),
    )
}
_RECORDS["Family"] = families.Gaussian
_ADDED = {Axes: ("quantity", "units"), families.NegativeBinomial: ("tol",)}
# fields that files of 0.1.0 lack
_SPELLED: dict[str, Any] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "Decimal": (decimal.Decimal, decimal.Decimal),
}
_MICROSECOND = datetime.timedelta(microseconds=1)


class Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}

    def node(self, value: Any) -> Any:
        """A JSON scalar, or a list of a tag and its parts."""
        name = type(value).__name__
        if value is None or type(value) in (bool, int, float, str):
            return value
        if _RECORDS.get(name) is type(value):
            return ["record", name, {key: self.node(part) for key, part in _fields(value).items()}]
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return ["objects", *map(self.node, value.tolist())]
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            key = f"array{len(self.arrays)}"
            self.arrays[key] = value
            return ["array", key]
        if isinstance(value, tuple | list):
            return ["tuple", *map(self.node, value)]
        if is_from(value, "pandas", "Index"):
            kind, *parts = _index_parts(value)
            return [kind, *map(self.node, (tuple(value.names), *parts))]
        if is_from(value, "pandas", "Timestamp"):
            return self.node(value.to_pydatetime())
        if isinstance(value, datetime.tzinfo):
            return ["zone", *zones.spelled(value)]
        if type(value) is datetime.datetime and value.tzinfo is not None:
            return ["zoned", value.isoformat(), self.node(value.tzinfo)]
        if type(value) is _SPELLED.get(name, (None,))[0]:
            return [name, str(value)]
        if isinstance(value, datetime.timedelta):
            return ["timedelta", value // _MICROSECOND]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        cure = "use text, numbers or dates as labels"
        if is_from(value, "cftime", "datetime"):
            cure = "make cftime dates real ones with convert_calendar('standard', use_cftime=False)"
        raise TypeError(f"the label {value!r} cannot be saved; {cure}")


def _fields(record: Any) -> Mapping[str, Any]:
    if isinstance(record, Fit):
        return record.__getstate__()
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _index_parts(index: Any) -> tuple[Any, ...]:
    if is_from(index, "pandas", "RangeIndex"):
        return "RangeIndex", index.start, index.stop, index.step
    if is_from(index, "pandas", "MultiIndex"):
        return "MultiIndex", list(index.levels), [np.asarray(codes) for codes in index.codes]
    if is_from(index, "pandas", "CategoricalIndex"):
        return "CategoricalIndex", np.asarray(index.codes), index.categories, bool(index.ordered)
    if is_from(index, "pandas", "IntervalIndex"):
        return "IntervalIndex", index.left, index.right, index.closed
    if is_from(index, "pandas", "PeriodIndex"):
        return "PeriodIndex", index.asi8, index.freqstr
    if is_from(index, "pandas", "DatetimeIndex"):
        utc = index if index.tz is None else index.tz_convert(None)
        return "DatetimeIndex", utc.to_numpy(), index.tz
    if isinstance(index.dtype, np.dtype):
        return "Index", index.to_numpy(), None
    return "Index", index.to_numpy(object, na_value=None), str(index.dtype)


def _index(kind: str, names: tuple[Any, ...], *parts: Any) -> Any:
    pd = optional("pandas", "pandas")
    makers: dict[str, Any] = {
        "RangeIndex": pd.RangeIndex,
        "MultiIndex": pd.MultiIndex,
        "CategoricalIndex": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
        "IntervalIndex": pd.IntervalIndex.from_arrays,
        "PeriodIndex": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq),
        "DatetimeIndex": _datetime_index,
        "Index": _plain_index,
    }
    return makers[kind](*parts).set_names(names)


def _datetime_index(utc: Array, zone: str | Zone) -> Any:
    zone = zones.from_text(zone) if isinstance(zone, str) else zone
    # Given a name, each release of pandas picks the library that it uses itself.
    name = zone.key if isinstance(zone, ZoneInfo) else zone
    return optional("pandas", "pandas").DatetimeIndex(utc, tz="UTC").tz_convert(name)


def _plain_index(labels: Array, dtype: str | None) -> Any:
    pd = optional("pandas", "pandas")
    try:
        return pd.Index(labels, dtype or labels.dtype, tupleize_cols=False)
    except (TypeError, ValueError, NotImplementedError, ImportError):
        # pandas cannot read the names of most Arrow types, nor of any without pyarrow.
        return pd.Index(labels.tolist(), tupleize_cols=False)


class Reader:
    def __init__(self, arrays: Any) -> None:
        self.arrays = arrays

    def value(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        tag, *parts = node
        if tag == "record":
            return _record(
                _RECORDS[parts[0]], {key: self.value(part) for key, part in parts[1].items()}
            )
        if tag == "array":
            return self.arrays[parts[0]][()]
        if tag in _SPELLED:
            try:
                return _SPELLED[tag][1](parts[0])
            except ValueError:
                return parts[0]  # 0.1.0 took cftime's dates for Python's, 30 February included
        if tag == "timedelta":
            return parts[0] * _MICROSECOND
        if tag == "zone":
            return zones.opened(*parts)
        if tag == "zoned":
            return datetime.datetime.fromisoformat(parts[0]).astimezone(self.value(parts[1]))
        if tag == "bytes":
            return bytes.fromhex(parts[0])
        values = tuple(map(self.value, parts))
        if tag == "objects":
            return np.fromiter(values, object, len(values))
        return values if tag == "tuple" else _index(tag, *values)


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**fields)
    # Like pickle, this skips the checks of users' arguments.
    record = object.__new__(kind)
    for field in dataclasses.fields(kind):
        absent = field.name not in fields and field.name in _ADDED.get(kind, ())
        vars(record)[field.name] = field.default if absent else fields[field.name]
    if isinstance(record, Surface):
        vars(record)["_scales"] = tuple(map(_with_zone, record._scales, record._axes.labels))
    return record


def _with_zone(scale: Scale, labels: Any) -> Scale:
    """0.1.0 kept a smooth's zone only in the labels of its table."""
    if scale.dated and scale.zone is None and scale.labels is None and labels is not None:
        return scale._replace(zone=zone_of_labels(labels))
    return scale
