"""narwhals, imported only once something other than an array or a list turns up."""

from importlib import import_module
from typing import Any

import numpy as np


def narwhals() -> Any:
    return import_module("narwhals.stable.v2")


def _wrapped(value: Any, kind: str) -> Any:
    if isinstance(value, np.ndarray | list | tuple | range | int | float | str):
        return None
    wrapped = narwhals().from_native(value, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, getattr(narwhals(), kind)) else None


def as_frame(value: Any) -> Any:
    """Any library's eager dataframe in narwhals, or None."""
    return _wrapped(value, "DataFrame")


def as_series(value: Any) -> Any:
    """Any library's series in narwhals, or None."""
    return _wrapped(value, "Series")
