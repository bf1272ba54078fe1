"""Fits as trees of JSON values and plain arrays."""

import dataclasses
import datetime
import decimal
from collections.abc import Mapping
from typing import Any

import numpy as np

from tablekit._core import families
from tablekit._core.axes import Axes
from tablekit._core.checks import is_from, optional
from tablekit._core.fit import Fit
from tablekit.smooth import bases
from tablekit.smooth.compiled import Compiled
from tablekit.smooth.coordinates import Scale
from tablekit.smooth.equations import Equations
from tablekit.smooth.fit import SmoothFit
from tablekit.smooth.fitting import Settings
from tablekit.smooth.pieces import Pieces
from tablekit.smooth.radial_basis import RadialBasis
from tablekit.smooth.rows import Rows
from tablekit.smooth.support import Support
from tablekit.smooth.thin_plate_fit import ThinPlateFit
from tablekit.tables.fit import TableFit
from tablekit.tables.grouped_fit import GroupedFit
from tablekit.tables.model import Model
from tablekit.tables.terms import Terms

# The only classes that a file can name.
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(TableFit, GroupedFit, SmoothFit, ThinPlateFit, Axes, Model, Terms, Scale, Support),
        *(Compiled, Pieces, Rows, Equations, Settings, RadialBasis, *bases.Basis.__args__),
        *(families.Bisquare, *families.FAMILIES.values()),
    )
}
_SPELLED: dict[str, Any] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
}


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
        if isinstance(value, np.ndarray | np.generic):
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
        if name in _SPELLED:
            return [name, str(value)]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        raise TypeError(
            f"the label {value!r} cannot be saved; use text, numbers or dates as labels"
        )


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
        # A zone without a name that opens again is saved as the same instants in UTC.
        named = (
            isinstance(index.tz, datetime.timezone)
            or hasattr(index.tz, "key")
            or hasattr(index.tz, "zone")
        )
        zone = index.tz and (str(index.tz) if named else "UTC")
        return "DatetimeIndex", (index.tz_convert(None) if zone else index).to_numpy(), zone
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
        "DatetimeIndex": lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone),
        "Index": lambda labels, dtype: pd.Index(labels, dtype or labels.dtype, tupleize_cols=False),
    }
    return makers[kind](*parts).set_names(names)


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
            return _SPELLED[tag](parts[0])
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
    vars(record).update({field.name: fields[field.name] for field in dataclasses.fields(kind)})
    return record
