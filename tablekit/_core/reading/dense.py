"""Reading users' dense containers into an array and its axes, without copying numbers."""

from __future__ import annotations

import numbers
import re
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.labels.axes import Axes, shown
from tablekit._core.labels.frames import (
    arrow_dictionary,
    arrow_series,
    as_frame,
    as_series,
    narwhals,
)
from tablekit._core.reading.hints import warn_of_wide
from tablekit._core.sources.stored import decoded, is_store, values_of
from tablekit._core.typing import Column, Sliceable, TableLike

if TYPE_CHECKING:
    import pandas as pd

_PLAIN = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_MARKED = re.compile(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*([^\d\s.,+-].*?)\s*")


def read_dense(data: TableLike, argument: str, *, hints: bool = True) -> tuple[Sliceable, Axes]:
    """An array that can be sliced, and its axes. `hints` warns of labels and totals among data."""
    if type(data) is np.ndarray:
        values = data
    elif hasattr(type(data), "_as_dense"):
        return data._as_dense(argument)
    elif is_from(data, "pandas", "DataFrame"):
        return _read_pandas(data, argument, hints)
    elif is_from(data, "pandas", "Series"):
        values = column_numbers(data, argument)
        return values, Axes(values.shape, (data.index,), (data.index.name,), "pandas")
    elif is_from(data, "xarray", "DataArray"):
        values = _real(values_of(data), argument)
        labels = tuple(map(data.indexes.get, data.dims))
        name, units = data.name, data.attrs.get("units")
        # Only text is sure to survive saving.
        name, units = name if type(name) is str else None, units if type(units) is str else None
        return values, Axes(values.shape, labels, data.dims, "xarray", None, data, name, units)
    elif is_from(data, "scipy.sparse", "sparray", "spmatrix"):
        raise TypeError(
            f"{argument} is a sparse matrix, in which an absent entry may mean zero or missing; "
            "pass Table.from_sparse(matrix) if they are missing, or matrix.toarray() if zero"
        )
    elif (frame := as_frame(data)) is not None:
        columns = [column_numbers(frame[name], argument) for name in frame.columns]
        values = np.array(columns, ndmin=2).T
        axes = Axes(values.shape, (None, np.array(frame.columns)), (None, None))
        if hints and values.size:
            warn_of_wide(values, axes, argument)
        return values, axes
    elif (series := as_series(data)) is not None:
        values = column_numbers(series, argument)
    elif isinstance(data, np.memmap | np.ma.MaskedArray) or is_store(data):
        values = decoded(data)
    else:
        values = _from_lists(data, argument)
    values = _real(values, argument)
    return values, Axes.bare(tuple(values.shape))


def _from_lists(data: TableLike, argument: str) -> Array:
    try:
        values = np.asarray(data)
    except ValueError:
        shapes = [np.array(row, object).shape for row in data]
        row = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), None)
        place = f": row {row} has shape {shapes[row]} and row 0 has {shapes[0]}" if row else ""
        raise ValueError(f"{argument} is ragged{place}; fill the short rows with NaN") from None
    if values.ndim == 0:
        raise TypeError(f"{argument} must be an array, a frame or lists, not {type(data).__name__}")
    if any(np.ma.isMaskedArray(row) for row in data[:1]) if isinstance(data, list) else False:
        return np.ma.array(data)
    return np.array(data, object) if values.dtype.kind in "US" else values


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex)


def _real(values: TableLike, argument: str) -> TableLike:
    kind = np.dtype(values.dtype).kind
    if any(n != n for n in values.shape):
        raise ValueError(f"{argument} has chunks of unknown size; call compute_chunk_sizes() first")
    if kind in "fiub":
        return values
    if kind not in "OUS" or not isinstance(values, np.ndarray):
        raise TypeError(f"{argument} has dtype {values.dtype}, but must hold real numbers")
    out, spelled = np.full(values.shape, np.nan), None
    for position, value in np.ma.ndenumerate(values):
        if _is_number(value):
            out[position] = value
        elif isinstance(value, str) and _PLAIN.fullmatch(value):
            spelled = spelled or value
        elif value is not None and not is_from(value, "pandas.api.typing", "NAType"):
            raise TypeError(
                f"{argument} has {shown(value)} at position {', '.join(map(str, position))}; "
                "it must hold numbers, with NaN or None for missing cells"
            )
    if spelled:
        raise TypeError(f"{argument} has the text {shown(spelled)}; convert it with astype(float)")
    return out


def column_numbers(column: Column, argument: str) -> Array:
    """A pandas or narwhals column as numbers, with NaN for nulls."""
    if not is_from(column, "pandas", "Series"):
        nw = narwhals()
        if is_from(column.to_native(), "pandas", "Series"):
            return column_numbers(column.to_native(), argument)
        if column.dtype in (nw.Float64, nw.Float32):
            return np.asarray(column.to_numpy())
        if column.dtype.is_numeric() or column.dtype == nw.Boolean or column.is_null().all():
            return np.asarray(column.cast(nw.Float64).to_numpy())
        if (dictionary := arrow_dictionary(column)) is not None:
            plain = arrow_series(dictionary.dictionary_decode()).alias(column.name)
            return column_numbers(plain, argument)
        present = column.drop_nulls().to_list()
    else:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub":
            return column.to_numpy()
        present = [] if column.dtype.kind in "fiub" else column.dropna().tolist()
        if all(map(_is_number, present)):
            return column.to_numpy(float, na_value=np.nan)
    value, cure = _diagnose_text([value for value in present if not _is_number(value)])
    # Under a title, the real header is read as the first value of a nameless column.
    nameless = re.fullmatch(r"Unnamed: [1-9]\d*|_duplicated_\d+|", str(column.name))
    if nameless and [i for i, one in enumerate(present) if not _PLAIN.fullmatch(str(one))] == [0]:
        cure = "if it is the header, under a title, use read_csv(skiprows=...) or header="
    where = "" if column.name is None else f" in column {shown(column.name)}"
    raise TypeError(f"{argument} has {shown(value)}{where}, where numbers are needed; {cure}")


def _diagnose_text(values: list[object]) -> tuple[object, str]:
    """A value that shows why a column is not numeric, and the cure."""
    odd = [value for value in values if not _PLAIN.fullmatch(str(value))]
    if not odd:
        return values[0], "convert the column with astype(float)"
    text = str(odd[0])
    if re.fullmatch(r"\s*[-+]?\d[\d.,' \xa0\u202f]*", text):
        marks = re.findall(r"[^\d.+-]", text.strip()) or ["."]
        if marks[-1] == ",":
            return text, "use read_csv(decimal=','), or thousands=',' if the comma groups digits"
        return text, f"use read_csv(thousands={marks[0]!r})"
    if ";" in text or "\t" in text:
        return text, f"use read_csv(sep={';' if ';' in text else chr(9)!r})"
    among_numbers = len(odd) < len(values)
    # Without plain numbers beside it, "1a" is more likely a label.
    if (marked := _MARKED.fullmatch(text)) and (among_numbers or marked[1][0] in "*†‡"):
        return text, f"strip the mark {marked[1]!r}, and convert the column with astype(float)"
    if among_numbers or len(set(map(str, odd))) == 1 < len(odd):
        return text, f"if it marks a missing cell, use read_csv(na_values=[{text!r}])"
    cure = "if the column holds labels, use read_csv(index_col=...) or set_index, or drop it"
    return odd[0], cure


def _read_pandas(frame: pd.DataFrame, argument: str, hints: bool) -> tuple[Array, Axes]:
    frame = without_padding(frame)
    # An empty slice tells the common dtype without boxing every number of a mixed frame.
    values = frame.iloc[:0].to_numpy()
    if values.dtype.kind not in "fiu" or (values := frame.to_numpy()).dtype == object:
        values = np.array([column_numbers(column, argument) for _, column in frame.items()]).T
    labels = (frame.index, frame.columns)
    names = tuple(index.name for index in labels)
    axes = Axes(values.shape, labels, names if names[0] != names[1] else (None, None), "pandas")
    if hints and values.size:
        warn_of_wide(values, axes, argument)
    return values, axes


def without_padding(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the unlabelled, empty rows and columns that spreadsheets leave in a file."""
    if frame.columns.dtype.kind == "O":
        empty = [
            name
            for name in frame.columns.tolist()
            if isinstance(name, str) and name.startswith("Unnamed:") and frame[name].isna().all()
        ]
        frame = frame.drop(columns=empty) if empty else frame
    if frame.index.nlevels == 1 and frame.index.hasnans:
        keep = frame.index.notna()
        keep[~keep] = frame[~keep].notna().any(axis=1).to_numpy()
        frame = frame[keep]
        # The padding's empty labels turned whole numbers into floats.
        if frame.index.dtype.kind == "f" and (frame.index.to_numpy() % 1 == 0).all():
            frame = frame.set_axis(frame.index.astype("int64"))
    return frame
