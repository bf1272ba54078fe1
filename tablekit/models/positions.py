"""Where a smooth is fitted or evaluated: a table's cells, a grid, or scattered points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array, is_from
from tablekit._core.labels.axes import Axes, as_labels
from tablekit._core.labels.frames import as_series
from tablekit._core.labels.grid import Grid
from tablekit._core.reading.long import columns_of, index_of, is_frame
from tablekit._core.sources.blocks import Block, CellError
from tablekit._core.sources.dask_source import DaskSource, dense_source, is_lazy
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import CodedSource, Source
from tablekit._core.sources.stored import decoded, values_of
from tablekit._core.table import Table
from tablekit._core.typing import Column, Labels, Names, Sliceable, TableLike
from tablekit.terms.coordinates import Scale


class Positions(NamedTuple):
    table: Table  # its values matter only for the data themselves
    levels: Sequence[Array] | None  # the coordinates of its levels; None for scattered points


def coordinates_of(block: Block, levels: Sequence[Array] | None) -> Sequence[Array]:
    """Each axis's coordinates, shaped to broadcast over the block."""
    return block.codes if levels is None else [x[code] for x, code in zip(levels, block.codes)]


class Columns(NamedTuple):
    """Scattered points, one column per axis."""

    columns: list[Column]
    names: Names
    index: Labels = None  # of a pandas input
    like: Axes | None = None  # the axes of an xarray input
    inputs: tuple[object, ...] = ()  # as in `Source`


def split_columns(x: TableLike, n_axes: int | None = None) -> Columns:
    if is_frame(x):
        columns = columns_of(x, "x")
        checks.require_few_axes(0 if n_axes else len(columns))
        return Columns(
            list(columns.values()),
            tuple(columns),
            index_of(columns),
            inputs=traces_of(*columns.values()),
        )
    if is_from(x, "pandas", "Series"):
        if n_axes not in (None, 1) and len(x) == n_axes:
            return split_columns({name: [value] for name, value in x.items()})
        return Columns([x], (x.name,), x.index, inputs=traces_of(x))
    if is_from(x, "xarray", "DataArray"):
        plain = split_columns(values_of(x), n_axes)
        names = (
            tuple(x.indexes[x.dims[1]]) if x.ndim == 2 and x.dims[1] in x.indexes else plain.names
        )
        like = (
            Axes(x.shape[:1], (x.indexes.get(x.dims[0]),), x.dims[:1], "xarray") if x.ndim else None
        )
        return Columns(plain.columns, names, like=like, inputs=traces_of(x))
    if is_from(x, "pandas", "Index") or as_series(x) is not None:
        return Columns([x], (None,))
    inputs = traces_of(x)
    if not isinstance(x, np.ndarray) and not is_lazy(x):
        try:
            array = np.asanyarray(decoded(x))
        except ValueError:
            raise ValueError(
                "x is ragged; it needs one row per point and one column per axis"
            ) from None
        x = np.array(x, object) if array.dtype.kind in "US" else array
    x = np.asarray(x) if isinstance(x, np.matrix) else x
    if x.ndim < 2:
        x = x.reshape(1, -1) if n_axes not in (None, 1) and x.size == n_axes else x.reshape(-1, 1)
    if x.ndim != 2:
        raise ValueError(
            f"x must have shape (n,) or (n, axes), not {x.shape}; for a grid use tk.grid"
        )
    if x.shape[1] > 32:
        raise ValueError(f"x has shape {x.shape}, but needs one row per point; transpose it")
    return Columns([x[:, axis] for axis in range(x.shape[1])], (None,) * x.shape[1], inputs=inputs)


def points_source(
    coordinates: Sequence[Array],
    values: Sliceable,
    weights: Sliceable | None = None,
    exposure: Sliceable | None = None,
    offset: Sliceable | None = None,
    *,
    inputs: tuple[object, ...] = (),
) -> Source:
    shape = (0,) * len(coordinates)
    if is_lazy(values, weights, exposure, offset, *coordinates):
        return DaskSource(
            shape, values, weights, exposure, tuple(coordinates), offset=offset, inputs=inputs
        )
    unplaced = None
    for x in coordinates:
        if not np.isfinite(x.sum()):
            if np.isinf(x).any():
                place = int(np.isinf(x).argmax())
                cure = "coordinates must be finite; use NaN to leave the point out"
                raise ValueError(str(CellError("x", x[place], (place,), cure)))
            unplaced = np.isnan(x) if unplaced is None else unplaced | np.isnan(x)
    return CodedSource(
        shape, values, weights, exposure, tuple(coordinates), unplaced, offset=offset, inputs=inputs
    )


def read_positions(x: TableLike, axes: Axes, scales: Sequence[Scale]) -> Positions:
    """The places that a user asks about, in the coordinates of a fit."""
    count = len(scales)
    if isinstance(x, Grid):
        given = x.matched(axes.names)
        if not isinstance(given, Mapping) and len(given) != count:
            raise ValueError(f"the grid has {len(given)} axes, and the fit {count}")
        given = axes.per_axis("grid", given) if isinstance(given, Mapping) else given
        if any(one is None for one in given):
            raise ValueError(f"the grid needs positions on each of the axes {list(axes.names)}")
        labels = tuple(map(as_labels, given))
        levels = [
            scale.read(one, f"the grid's {axes.title(a)}")
            for a, (scale, one) in enumerate(zip(scales, labels))
        ]
        if any(np.isinf(one).any() or not len(one) for one in levels):
            raise ValueError("a grid needs one or more finite positions on each axis")
        shape = tuple(map(len, levels))
        checks.require_memory(np.prod(shape, dtype=float), "that grid", "ask for fewer positions")
        blank = dense_source(np.broadcast_to(0.0, shape), inputs=traces_of(*given))
        own = Axes(shape, labels, axes.names, axes.library)
        return Positions(Table._of(blank, own), levels)
    columns, names, index, like, inputs = split_columns(x, count)
    if None not in axes.names and None not in names and (count > 1 or is_frame(x) or like):
        if lacking := [name for name in axes.names if name not in names]:
            raise ValueError(
                f"x lacks the column {lacking[0]!r}; the fit's axes are {list(axes.names)}"
            )
        columns = [columns[names.index(name)] for name in axes.names]
    if len(columns) != count:
        raise ValueError(f"x has {len(columns)} columns, but the fit has {count} axes")
    coordinates = [
        column if is_lazy(column) else scale.read(column, f"x, on {axes.title(axis)},")
        for axis, (scale, column) in enumerate(zip(scales, columns))
    ]
    if len({len(one) for one in coordinates}) > 1:
        raise ValueError("the columns of x differ in length; for every combination use tk.grid")
    source = points_source(coordinates, np.broadcast_to(0.0, len(coordinates[0])), inputs=inputs)
    return Positions(
        Table._of(
            source,
            Axes(
                source.shape, (None,) * count, axes.names, records=index if like is None else like
            ),
        ),
        None,
    )
