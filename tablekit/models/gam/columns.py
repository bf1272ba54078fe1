"""Reading the columns of a frame as the numbers that terms take."""

import difflib
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array, is_from
from tablekit._core.labels.axes import (
    Axes,
    as_labels,
    find_labels,
    is_null,
    refuse_disguised,
    shown,
)
from tablekit._core.labels.frames import as_series
from tablekit._core.reading.dense import read_dense
from tablekit._core.reading.long import encode
from tablekit._core.sources.dask_source import is_lazy
from tablekit._core.sources.overlap import traces_of
from tablekit._core.table import Table
from tablekit._core.typing import Column, Sliceable
from tablekit.models.inputs import points_table
from tablekit.terms.coordinates import NotNumeric, Scale, by_label, scale_of_column
from tablekit.terms.term import LabelColumn

ROLES = ("response", "weights", "exposure", "offset")
_DATE = re.compile(r"\s*\d{1,4}([-/.])\d\d?\1\d{1,4}")
_NUMBER = re.compile(r"\s*[-+]?\d+(?P<mark>[.,]\d+)?\s*")


def name_of(key: Hashable) -> Hashable:
    return key.column if isinstance(key, LabelColumn) else key


def find_column(columns: Mapping[Hashable, Column], name: Hashable, user: str) -> Column:
    if name in columns:
        column = columns[name]
        return column.data if is_from(column, "xarray", "DataArray") else column
    spelled = {str(known).strip().lower(): known for known in columns}
    near = difflib.get_close_matches(str(name).lower(), spelled, 1)
    cure = f"did you mean {spelled[near[0]]!r}?" if near else f"it has {list(columns)[:20]}"
    if re.search(r"~|^(s|te|fe|re|fs)\(", str(name)):
        cure = "there are no formulas, so write the terms as a list, such as ['x', tk.s('z')]"
    raise ValueError(f"{user} needs the column {name!r}, which data lacks; {cure}")


def holds_labels(column: Column) -> bool:
    """Text, categoricals and booleans, as against numbers and dates."""
    if is_from(column, "pandas", "Series", "Index", "Categorical"):
        if is_from(column.dtype, "pandas", "CategoricalDtype"):
            return True
    elif (series := as_series(column)) is not None:
        return not (series.dtype.is_numeric() or series.dtype.is_temporal())
    elif not hasattr(column, "dtype"):
        column = np.array(column, object)
    if column.dtype.kind != "O" or is_lazy(column):
        return column.dtype.kind not in "fiuMm"
    first = next((item for item in column if not is_null(item)), 0)
    return isinstance(first, str | bytes | bool | np.bool_ | tuple)


def refuse_unread_text(codes: Array, scale: Scale, name: Hashable) -> None:
    """Measurements or dates that were left as text must not become a factor."""
    labels = scale.labels
    texts = [label for label in labels[:: 1 + len(labels) // 200] if isinstance(label, str)]
    marks = [match["mark"] for match in map(_NUMBER.fullmatch, texts) if match]
    if len(texts) > 10 and 2 * len(labels) > len(codes) and all(map(_DATE.match, texts)):
        raise TypeError(
            f"column {name!r} is text that looks like dates; convert it for a slope (see "
            f"read_csv's parse_dates=), or write s({name!r}) or fe({name!r})"
        )
    if len(marks) > 10 and 2 * sum(mark is not None for mark in marks) > len(texts):
        raise TypeError(
            f"column {name!r} is text that looks like measurements; convert it to numbers (see "
            f"read_csv's na_values= and decimal=), or write fe({name!r}) if they are labels"
        )


def read_column(column: Column, key: Hashable, user: str) -> tuple[Array, Scale]:
    """Its coordinates or its labels' numbers, with NaN where missing; and how to read more."""
    argument = f"column {name_of(key)!r} of {user}"
    if is_lazy(column):
        if isinstance(key, LabelColumn):
            levels = encode(np.asarray(np.unique(column)), argument).levels
            return read_again(column, by_label(levels, True), argument), by_label(levels, True)
        scale = scale_of_column(np.empty(0, column.dtype), False, argument)[1]
        return read_again(column, scale, argument), scale
    if isinstance(key, LabelColumn):
        codes, levels, null = encode(column, argument)
        checks.require_observations(len(levels), argument)
        numbers = codes.astype(float)
        return numbers if null is None else np.where(null, np.nan, numbers), by_label(levels, True)
    try:
        numbers, scale = scale_of_column(column, False, argument)
    except NotNumeric as error:
        found = str(error).partition(";")[0]
        raise TypeError(f"{found}; convert it, or use fe({key!r}) if it holds labels") from None
    if np.isfinite(numbers.sum()):
        return numbers, scale
    checks.require_observations(int(np.count_nonzero(numbers == numbers)), argument)
    if np.isinf(numbers).any():
        raise ValueError(
            f"{argument} is infinite in row {np.isinf(numbers).argmax()}; use NaN to leave it out"
        )
    return numbers, scale


def read_again(column: Column, scale: Scale, argument: str, unseen: str = "error") -> Array:
    """More of a column that a fit has seen. ``unseen="new"`` gives new labels negative codes."""
    if is_lazy(column):
        return column.map_blocks(read_again, scale, argument, unseen, meta=np.empty(0))
    column = column if np.ndim(column) or as_series(column) is not None else as_labels(column)
    if not scale.by_label:
        return scale.read(column, argument)
    codes, wanted, null = encode(column, argument)
    found = find_labels(scale.labels, wanted) if len(wanted) else np.zeros(1, np.intp)
    if unseen == "error" and (found < 0).any():
        raise ValueError(
            f"{argument} has the level {shown(wanted[found.argmin()])}, which the fit has not "
            "seen; pass unseen='nan', or exclude the term"
        )
    if unseen == "new" and len(wanted):
        refuse_disguised(scale.labels, wanted[found < 0], argument)
    new = -1.0 - np.arange(len(found)) if unseen == "new" else np.nan
    numbers = np.where(found < 0, new, found)[codes]
    return numbers if null is None else np.where(null, np.nan, numbers)


def is_name(value: Column, columns: Mapping[Hashable, Column]) -> bool:
    return isinstance(value, str) or (isinstance(value, int | tuple) and value in columns)


def named_or_given(value: Column, columns: Mapping[Hashable, Column], role: str) -> Column:
    return find_column(columns, value, role) if is_name(value, columns) else value


def rows_table(
    coordinates: Sequence[Array],
    axes: Axes,
    columns: Mapping[Hashable, Column],
    roles: Mapping[str, Column],
) -> Table:
    """The rows of a frame as points. `roles` has the response, weights, exposure and offset."""
    response, *extras = (named_or_given(roles.get(role), columns, role) for role in ROLES)
    lengths = {len(x) for x in coordinates}
    values: Sliceable
    if response is None:
        lengths = lengths or {len(column) for column in columns.values()}
        values = np.broadcast_to(0.0, max(lengths, default=0))
    else:
        try:
            values, own = read_dense(response, "the response", hints=False)
        except TypeError as error:
            raise TypeError(f"{error}. For two classes, pass column == 'one of them'") from None
        if len(own.shape) != 1:
            raise ValueError(f"the response must be one column, but has shape {own.shape}")
        checks.require_observations(own.shape[0], "the response")
        lengths.add(own.shape[0])
        if axes.records is not None and len(lengths) == 1:
            values = Axes(own.shape, (axes.records,), (None,)).aligned(values, own, "the response")
    if len(lengths) > 1:
        raise ValueError(f"the columns differ in length: {sorted(lengths)}; give one value per row")
    axes = replace(axes, library="numpy" if axes.records is None else "pandas")
    table = points_table(coordinates or [np.broadcast_to(0.0, values.shape)], values, axes, extras)
    return table._guarding(traces_of(response))
