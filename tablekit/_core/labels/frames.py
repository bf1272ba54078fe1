"""narwhals, imported only once something other than an array or a list turns up."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core.checks import is_from
from tablekit._core.typing import Column, TableLike

if TYPE_CHECKING:
    import pyarrow as pa


def narwhals() -> ModuleType:
    return import_module("narwhals.stable.v2")


def _wrapped(value: object, kind: str) -> Any:
    if isinstance(value, np.ndarray | list | tuple | range | int | float | str):
        return None
    wrapped = narwhals().from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, narwhals().LazyFrame):
        raise TypeError(
            f"this {type(value).__name__} is lazy; call its collect() or compute() first"
        )
    return wrapped if isinstance(wrapped, getattr(narwhals(), kind)) else None


def as_frame(value: object) -> TableLike:
    """Any library's eager dataframe in narwhals, or None."""
    return _wrapped(value, "DataFrame")


def as_series(value: object) -> Column:
    """Any library's series in narwhals, or None."""
    return _wrapped(value, "Series")


def arrow_dictionary(column: Column) -> pa.DictionaryArray | None:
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


def arrow_series(array: pa.Array) -> Column:
    """An Arrow array in narwhals."""
    return as_series(import_module("pyarrow").chunked_array([array]))
