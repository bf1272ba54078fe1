"""narwhals, imported only once something other than an array or a list turns up."""

from importlib import import_module
from typing import Any

import numpy as np

from tablekit._core.checks import is_from


def narwhals() -> Any:
    return import_module("narwhals.stable.v2")


def _wrapped(value: Any, kind: str) -> Any:
    if isinstance(value, np.ndarray | list | tuple | range | int | float | str):
        return None
    wrapped = narwhals().from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals().LazyFrame):
        raise TypeError(
            f"this {type(value).__name__} is lazy; call its collect() or compute() first"
        )
    return wrapped if isinstance(wrapped, getattr(narwhals(), kind)) else None


def as_frame(value: Any) -> Any:
    """Any library's eager dataframe in narwhals, or None."""
    return _wrapped(value, "DataFrame")


def as_series(value: Any) -> Any:
    """Any library's series in narwhals, or None."""
    return _wrapped(value, "Series")


def arrow_dictionary(column: Any) -> Any:
    """An Arrow dictionary column, in pandas or narwhals, as one array; None for any other.

    Both libraries take its values for text, and pandas does not keep their order.
    """
    if is_from(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
        column = column.array.__arrow_array__()
    elif is_from(column, "narwhals", "Series"):
        column = column.to_native()
    if is_from(column, "pyarrow", "ChunkedArray") and is_from(
        column.type, "pyarrow", "DictionaryType"
    ):
        return column.unify_dictionaries().combine_chunks()
    return None


def arrow_series(array: Any) -> Any:
    """An Arrow array in narwhals."""
    return as_series(import_module("pyarrow").chunked_array([array]))
