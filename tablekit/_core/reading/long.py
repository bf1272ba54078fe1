"""Reading long data: columns by name, and labels as level codes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tablekit._core.checks import Array, is_from, require_few_axes
from tablekit._core.labels import times
from tablekit._core.labels.axes import Axes, OrderedLabels, as_labels
from tablekit._core.labels.frames import (
    arrow_dictionary,
    arrow_series,
    as_frame,
    as_series,
    narwhals,
)
from tablekit._core.reading.dense import read_dense
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import BLOCK, CodedSource
from tablekit._core.threads import count_workers, ordered_map
from tablekit._core.typing import Column, Labels, TableLike
from tablekit._kernels import graph

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from scipy import sparse


class Coded(NamedTuple):
    codes: Array  # int32; 0 where the label is null
    levels: Labels
    null: Array | None


def is_frame(data: object) -> bool:
    return isinstance(data, Mapping) or as_frame(data) is not None


def index_of(columns: Mapping[Hashable, Column]) -> Labels:
    """The pandas index of the first column that has one."""
    return next((c.index for c in columns.values() if is_from(c, "pandas", "Series")), None)


def _aligned(columns: dict[Hashable, Column], argument: str) -> dict[Hashable, Column]:
    index = index_of(columns)
    for name, column in columns.items():
        if is_from(column, "pandas", "Series") and not column.index.equals(index):
            own, first = (Axes((len(one),), (one,), (None,)) for one in (column.index, index))
            order = first.aligned(np.arange(len(column)), own, f"column {name!r} of {argument}")
            columns[name] = column.iloc[order]
    return columns


def columns_of(data: TableLike, argument: str = "data") -> dict[Hashable, Column]:
    """The columns of a dict or any dataframe, by name."""
    if isinstance(data, Mapping):
        return _aligned(dict(data), argument)
    if is_from(data, "pandas", "DataFrame"):
        if not data.columns.is_unique:
            name = data.columns[data.columns.duplicated()][0]
            raise ValueError(f"{argument} has two columns named {name!r}; rename one")
        return dict(data.items())
    if (frame := as_frame(data)) is None:
        raise TypeError(
            f"{argument} must be a dataframe or a dict of arrays, not {type(data).__name__}"
        )
    return dict(frame.to_dict())


def numbers_of(column: Column, argument: str) -> Column:
    return read_dense(column, argument)[0]


def encode(column: Column, argument: str) -> Coded:
    """Codes and levels of labels. Levels are sorted, or keep their categorical order."""
    if not is_from(column, "pandas", "Series", "Index", "Categorical"):
        try:
            if (series := as_series(column)) is not None:
                return _encode_series(series)
            return _encode_array(column if np.ma.isMaskedArray(column) else as_labels(column))
        except TypeError:
            raise TypeError(
                f"{argument} mixes labels that cannot be sorted together, such as text and "
                "numbers; convert them to one type"
            ) from None
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":
        return _encode_array(np.asarray(column))
    if (dictionary := arrow_dictionary(column)) is not None:
        return _encode_dictionary(dictionary)
    codes, levels = as_labels(column).factorize(sort=True)
    levels = as_labels(levels)
    if is_from(levels, "pandas", "CategoricalIndex"):
        levels = levels.remove_unused_categories()
    elif levels.dtype.kind == "f" and codes.min() < 0 and (levels.to_numpy() % 1 == 0).all():
        levels = levels.astype("int64")  # nulls had turned whole numbers into floats
    null = codes < 0
    return Coded(codes.clip(0).astype(np.int32), levels, null if null.any() else None)


def categories_of(column: Column) -> Labels:
    """Every category of a categorical column, used or not, in order; None for other columns."""
    if (dictionary := arrow_dictionary(column)) is not None:
        return dictionary.dictionary.to_pylist()
    return getattr(column.dtype, "categories", None)


def _encode_dictionary(dictionary: pa.DictionaryArray) -> Coded:
    if not dictionary.type.ordered:
        return _encode_series(arrow_series(dictionary.dictionary_decode()))
    codes, used, null = _encode_series(arrow_series(dictionary.indices))
    levels = as_labels(dictionary.dictionary.to_pylist())[used.astype(np.intp)]
    return Coded(codes, levels.view(OrderedLabels), null)


def _encode_series(column: Column) -> Coded:
    nw = narwhals()
    if (dictionary := arrow_dictionary(column)) is not None:
        return _encode_dictionary(dictionary)
    if column.dtype not in (nw.String, nw.Categorical, nw.Enum):
        if column.dtype.is_integer() and column.null_count():
            return _encode_array(
                np.ma.array(column.fill_null(0).to_numpy(), mask=column.is_null().to_numpy())
            )
        coded, zone = _encode_array(column.to_numpy()), times.zone_of_dtype(column)
        return coded._replace(levels=times.as_objects(coded.levels, zone)) if zone else coded
    text = column.cast(nw.String)
    levels = text.drop_nulls().unique().sort().to_list()
    ordered = column.dtype == nw.Enum
    if ordered:
        used = set(levels)
        levels = [level for level in column.dtype.categories if level in used]
    null = text.is_null().to_numpy() if text.null_count() else None
    if not levels:
        return Coded(np.zeros(len(text), np.int32), np.array([]), null)
    codes = text.fill_null(levels[0]).replace_strict(
        levels, list(range(len(levels))), return_dtype=nw.Int32
    )
    return Coded(
        codes.to_numpy(), np.array(levels).view(OrderedLabels if ordered else np.ndarray), null
    )


def _encode_array(labels: Array) -> Coded:
    null = np.ma.getmask(labels)
    labels = np.ma.getdata(labels)
    if labels.ndim != 1:
        raise ValueError(f"labels must be one-dimensional, but have shape {labels.shape}")
    if labels.dtype.kind in "fMm":
        null = null | np.isnan(labels)
    elif labels.dtype.kind == "O":
        null = null | np.equal(labels, np.array(None)) | (labels != labels)
    if null.any():
        present = _encode_array(labels[~null])
        codes = np.zeros(len(labels), np.int32)
        codes[~null] = present.codes
        return Coded(codes, present.levels, np.asarray(null))
    if labels.dtype.kind in "iu" and len(labels):
        low, high = int(labels.min()), int(labels.max())
        if high - low < min(4 * len(labels) + 1024, 2**31 - 1) and high < 2**63:
            dtype = np.int32 if labels.dtype == np.int32 else np.int64
            whole: Array = np.require(labels, dtype, ["C", "A"])  # Dask returns unaligned arrays
            codes, used = graph.code_integers(whole, low, high - low + 1)
            return Coded(codes, (np.flatnonzero(used) + low).astype(labels.dtype), None)
    if (zone := times.zone_of_labels(labels)) is not None:
        # As objects, the two readings of a clock in its repeated hour would compare equal.
        coded = _encode_array(times.instants(labels, zone, "a column of labels"))
        if coded.null is None:
            return coded._replace(levels=times.as_objects(coded.levels, zone))
    if labels.dtype.kind in "OUS":
        # Hashing first leaves only the distinct labels to sort.
        items = labels.tolist()
        levels = sorted(set(items))
        position = dict(zip(levels, range(len(levels))))
        codes = np.fromiter(map(position.__getitem__, items), np.int32, len(items))
        return Coded(codes, as_labels(levels), None)
    distinct, inverse = np.unique(labels, return_inverse=True)
    return Coded(inverse.astype(np.int32), distinct, None)


def read_long(
    data: TableLike,
    axes: Hashable | Iterable[Hashable],
    value: Hashable,
    weight: Hashable,
    exposure: Hashable,
) -> tuple[CodedSource, Axes]:
    columns = columns_of(data)
    names = tuple(axes) if np.iterable(axes) and not isinstance(axes, str) else (axes,)
    require_few_axes(len(names))
    if not names or len(set(names)) < len(names):
        raise ValueError(f"axes must name one or more different columns, not {axes!r}")
    extras = {"weight": weight, "exposure": exposure}
    asked = [("axes", name) for name in names] + [("value", value)]
    asked += [(option, name) for option, name in extras.items() if name is not None]
    for option, name in asked:
        if not isinstance(name, Hashable):
            raise TypeError(f"{option} must be the name of a column; put the array in data first")
        if name not in columns:
            raise ValueError(f"{option} names the column {name!r}, but data has {list(columns)}")
    n = len(columns[value])
    for _, name in asked:
        if len(columns[name]) != n:
            raise ValueError(f"column {name!r} has {len(columns[name])} entries, and {value!r} {n}")
    if not n:
        raise ValueError("data has no rows; pass at least one observation")
    workers = count_workers(None) if n > BLOCK else 1
    coded = list(
        ordered_map(lambda name: encode(columns[name], f"column {name!r}"), names, workers)
    )
    for name, one in zip(names, coded):
        if not len(one.levels):
            raise ValueError(f"column {name!r} has no labels: every entry is null")
    nulls = [one.null for one in coded if one.null is not None]
    numbers: list[Column] = [
        None
        if name is None
        else numbers_of(
            columns[name], "data" if hasattr(columns[name], "name") else f"column {name!r}"
        )
        for name in (value, weight, exposure)
    ]
    shape = tuple(len(one.levels) for one in coded)
    unplaced = np.logical_or.reduce(nulls) if nulls else None
    codes = tuple(one.codes for one in coded)
    inputs = traces_of(*(columns[name] for _, name in asked))
    source = CodedSource(shape, numbers[0], numbers[1], numbers[2], codes, unplaced, inputs=inputs)
    labels = tuple(one.levels for one in coded)
    if is_from(data, "pandas", "DataFrame"):
        return source, Axes(shape, labels, names, "pandas", data.index)
    return source, Axes(shape, labels, names)


def read_stacked(series: pd.Series) -> tuple[CodedSource, Axes]:
    index = series.index
    columns: dict[Hashable, Column] = {
        level: index.get_level_values(level) for level in range(index.nlevels)
    }
    data: dict[Hashable, Column] = {**columns, "value": series.reset_index(drop=True)}
    source, axes = read_long(data, list(columns), "value", None, None)
    return source, Axes(axes.shape, axes.labels, tuple(index.names), "pandas", index)


def read_sparse(matrix: sparse.sparray | sparse.spmatrix) -> CodedSource:
    """The stored entries in their stored order; SciPy's conversions would sum or drop some."""
    layout = getattr(matrix, "format", None)
    if layout not in ("coo", "csr", "csc"):
        raise TypeError(f"matrix must be a COO, CSR or CSC matrix, not {type(matrix).__name__}")
    if not matrix.nnz:
        raise ValueError("matrix has no stored entries")
    if layout == "coo":
        codes = matrix.coords
    else:
        outer = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
        inner = matrix.indices[: matrix.nnz]
        codes = ((outer, inner) if layout == "csr" else (inner, outer))[-matrix.ndim :]
    if max(matrix.shape) >= 2**30:
        raise ValueError("matrix has over 2**30 levels on an axis; use Table.from_long")
    if any(code.min() < 0 or code.max() >= n for code, n in zip(codes, matrix.shape)):
        raise ValueError("matrix has indices outside its shape")
    values = read_dense(matrix.data[: matrix.nnz], "matrix")[0]
    return CodedSource(matrix.shape, values, codes=tuple(code.astype(np.int32) for code in codes))
