"""Documents: JSON values with arrays among them, whose objects may say what kind they are."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None
Members = Mapping[str, object]


def packed(value: object, name: str, arrays: dict[str, Array]) -> Json:
    """Strict JSON, without members that are None. Arrays move to `arrays`, named by their place."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, list | tuple):
        return [packed(item, f"{name}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, dict):
        present = {key: part for key, part in value.items() if part is not None}
        return {key: packed(part, f"{name}.{key}", arrays) for key, part in present.items()}
    raise TypeError(f"{value!r}, at {name}, cannot be saved")


def unpacked(value: Json, arrays: Mapping[str, Array]) -> object:
    if isinstance(value, list):
        return [unpacked(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return arrays[str(value["$array"])]
    if "$float" in value:
        return float(str(value["$float"]))
    return {key: unpacked(part, arrays) for key, part in value.items()}


class UnknownKind(Exception):
    """A whole file holds something that a later release added."""


def known[T](table: Mapping[str, T], name: object, what: str) -> T:
    if not isinstance(name, str):
        raise TypeError(f"{name!r} is not the name of a {what}")
    if name not in table:
        raise UnknownKind(f"the {what} {name!r}")
    return table[name]


class Codec[T](NamedTuple):
    """How the objects of one class become members, and come back."""

    of: type[T]
    write: Callable[..., Members]
    read: Callable[..., T]


def write_kind[T](kinds: Mapping[str, Codec[T]], value: T) -> Members:
    name = {codec.of: name for name, codec in kinds.items()}[type(value)]
    return {"kind": name, **kinds[name].write(value)}


def read_kind[T](kinds: Mapping[str, Codec[T]], saved: Members, what: str) -> T:
    return known(kinds, saved["kind"], f"kind of {what}").read(saved)
