"""The Table: labelled axes and a source of blocks."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from tablekit._core import checks, display
from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes, naming_cells, same_labels
from tablekit._core.reading.dense import read_dense
from tablekit._core.reading.hints import warn_of_long
from tablekit._core.reading.long import is_frame, read_long, read_sparse, read_stacked
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import as_floats
from tablekit._core.sources.dask_source import dense_source, is_lazy
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import CodedSource, Source
from tablekit._core.typing import Labelled, Labels, PerAxis, Sliceable, TableLike

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import xarray as xr
    from scipy import sparse


class Table(NDArrayOperatorsMixin):
    """A table of numbers with labelled axes. It refers to its data and does not copy it.

    Parameters
    ----------
    values : array_like, DataFrame or DataArray
        Any number of axes. NaN, a mask or a null marks a missing cell. A Series with a
        MultiIndex is a long table with one axis per level.
    labels : sequence or dict, optional
        The labels of each axis. A dict also names the axes.
    names : sequence of str, optional
        The name of each axis.
    weights : array_like, optional
        The precision of each cell, such as the count behind a mean. Zero marks a missing cell.

    Examples
    --------
    >>> table = tk.Table([[1, 10], [100, 1000]], labels={"dose": ["low", "high"], "day": [1, 7]})
    >>> np.log10(table)
    Table, 2 x 2
    dose \\ day  1  7
    low         0  1
    high        2  3
    """

    __slots__ = ("_axes", "_source")
    _axes: Axes
    _source: Source

    def __init__(
        self,
        values: TableLike,
        *,
        labels: PerAxis = None,
        names: str | Iterable[Hashable] | None = None,
        weights: TableLike = None,
    ) -> None:
        if isinstance(values, Table):
            self._source, axes = values._source, values._axes
        elif checks.is_from(values, "pandas", "Series") and values.index.nlevels > 1:
            source, axes = read_stacked(values)
            warn_of_long(source, axes, "table")
            self._source = source
        else:
            array, axes = read_dense(values, "table")
            if not axes.shape or 0 in axes.shape:
                raise ValueError(
                    f"table is empty, with shape {axes.shape}; every axis needs at least one level"
                    " (if it came from read_csv, check sep=)"
                )
            self._source = dense_source(array, inputs=traces_of(values))
        checks.require_few_axes(len(axes.shape))
        self._axes = axes if labels is None and names is None else axes.relabelled(labels, names)
        if weights is not None:
            self._source = self._with("weights", weights)._source

    @classmethod
    def _of(cls, source: Source, axes: Axes) -> Table:
        table = cls.__new__(cls)
        table._source, table._axes = source, axes
        return table

    @classmethod
    def from_long(
        cls,
        data: TableLike,
        *,
        axes: Hashable | Iterable[Hashable],
        value: Hashable,
        weight: Hashable = None,
        exposure: Hashable = None,
    ) -> Table:
        """A table from one row per observation. It is never made dense.

        Repeated cells are replicates. Levels are sorted, or keep their categorical order.
        A row with a null label or value is missing.

        Parameters
        ----------
        data : dataframe or dict of arrays
        axes : list of str
            The columns that label the observations.
        value, weight, exposure : str
            The columns of values and, optionally, of precisions and exposures.

        Examples
        --------
        >>> data = {"plot": ["a", "a", "b"], "year": [2001, 2002, 2001], "yield": [3, 4, 6]}
        >>> tk.Table.from_long(data, axes=["plot", "year"], value="yield").shape
        (2, 2)
        """
        source, found = read_long(data, axes, value, weight, exposure)
        warn_of_long(source, found, "data")
        return cls._of(source, found)

    @classmethod
    def from_sparse(cls, matrix: sparse.sparray | sparse.spmatrix) -> Table:
        """A table of the stored entries of a COO, CSR or CSC matrix; the rest are missing.

        Stored zeros are observations, and duplicates are replicates.
        """
        source = read_sparse(matrix)
        return cls._of(source, Axes.bare(source.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels on each axis."""
        return self._axes.shape

    @property
    def values(self) -> Labelled:
        """The array of cells or, for long and sparse tables, of observations."""
        return self._source.values

    @property
    def labels(self) -> tuple[Labels, ...]:
        """The labels of each axis; positions where none were given."""
        return tuple(self._axes.levels(axis) for axis in range(len(self.shape)))

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The name of each axis, or None."""
        return self._axes.names

    @property
    def T(self) -> Table:
        """The table with its axes reversed."""
        source = self._source
        if isinstance(source, CodedSource):
            flipped = replace(source, shape=source.shape[::-1], codes=source.codes[::-1])
            return self._of(flipped, self._axes.reversed())
        if not hasattr(source.values, "T"):
            raise TypeError("a stored array cannot be transposed; open it with dask.array first")
        given: tuple[TableLike, ...] = source.arrays
        arrays: list[TableLike] = [a if a is None else a.T for a in given]
        return self._of(dense_source(*arrays, inputs=source.inputs), self._axes.reversed())

    def to_pandas(self) -> pd.DataFrame | pd.Series:
        """A DataFrame or, for long tables and other than two axes, a Series."""
        if not isinstance(self._source, CodedSource):
            return self._axes.to_pandas(self._loaded())
        pd = checks.optional("pandas", "pandas")
        levels = [self._axes.pandas_index(axis) for axis in range(len(self.shape))]
        codes = self._source.codes
        if self._source.unplaced is not None:
            codes = tuple(np.where(self._source.unplaced, -1, code) for code in codes)
        return pd.Series(self._loaded(), pd.MultiIndex(levels, codes, names=self.names))

    def to_xarray(self) -> xr.DataArray:
        """A DataArray of a dense table."""
        values = self._as_dense("table")[0]
        values = values if is_lazy(values) else self._loaded()
        return self._axes.described(self._axes.to_xarray(values))

    def to_polars(self) -> pl.DataFrame:
        """A long Polars DataFrame: one column of labels per axis, and ``value``."""
        if isinstance(self._source, CodedSource):
            kept = slice(None) if self._source.unplaced is None else ~self._source.unplaced
            codes = [code[kept] for code in self._source.codes]
        else:
            kept, codes = slice(None), list(np.indices(self.shape).reshape(len(self.shape), -1))
        pl = checks.optional("polars", "polars")
        columns = [
            display.polars_column(self._axes.name(axis), one)[code]
            for axis, (one, code) in enumerate(zip(self.labels, codes))
        ]
        values = pl.Series("value", self._loaded().ravel()[kept], nan_to_null=True)
        return pl.DataFrame([*columns, values])

    def _loaded(self) -> Array:
        checks.require_memory(self._source.size, "loading the table", "select a part of it")
        values = self.values
        return as_floats(values) if np.ma.isMaskedArray(values) else np.asarray(values[...])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        self._as_dense("table")
        return np.array(self._loaded(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Table) for out in options.get("out", ())):
            raise TypeError("a Table is never modified; write table = table + ... instead")
        if method != "__call__" or ufunc.signature:
            arrays = (np.asarray(x) if isinstance(x, Table) else x for x in inputs)
            return getattr(ufunc, method)(*arrays, **options)
        operands = [self._operand(x) for x in inputs]
        results = ufunc(*operands, **options)
        tables, axes = [], self._axes
        axes = replace(axes, quantity=None, units=None) if axes.quantity or axes.units else axes
        for result in results if ufunc.nout > 1 else [results]:
            if result.shape != self.values.shape:
                raise ValueError(f"the result has shape {result.shape}, unlike the table")
            tables.append(self._of(self._replacing(values=result, inputs=())._source, axes))
        return tuple(tables) if ufunc.nout > 1 else tables[0]

    def _operand(self, other: TableLike) -> TableLike:
        """In float64, with NaN for a mask, and aligned with this table if it has labels."""
        if checks.is_from(other, "pandas", "Series") and len(self.shape) == 2 and not self._long:
            # As in pandas, a Series runs along the columns.
            columns = Axes(self.shape[1:], self._axes.labels[1:], self.names[1:])
            other = columns.aligned(*read_dense(other, "the Series"), "the Series")
        elif (
            isinstance(other, Table)
            or is_frame(other)
            or checks.is_from(other, "pandas", "Series")
            or hasattr(other, "dims")
        ):
            other = self._matching(other, "the other operand")
        if is_lazy(other):
            return other.astype(float)
        if not hasattr(other, "shape") or not other.shape:
            return other
        return np.ma.filled(other[...].astype(float, copy=False), np.nan)

    def __bool__(self) -> bool:
        return bool(self._loaded())

    def _as_dense(self, argument: str) -> tuple[Sliceable, Axes]:
        if self._long:
            raise TypeError(f"{argument} is long or sparse, and is never made dense; see to_pandas")
        return self.values, self._axes

    @property
    def _long(self) -> bool:
        return self._source.long

    def _matching(self, other: TableLike, argument: str) -> TableLike:
        """An array with one entry per cell or observation, aligned by label if it has labels."""
        source = self._source
        if not source.long:
            return self._axes.aligned(*read_dense(other, argument, hints=False), argument)
        if isinstance(other, Table) and other._long:
            pairs = zip((*source.codes, *self.labels), (*other._source.codes, *other.labels))
            if self.shape != other.shape or not all(same_labels(a, b) for a, b in pairs):
                raise ValueError(f"{argument} does not list the same cells in the same order")
            return other.values
        records = Axes(source.values.shape, (self._axes.record_labels,), (None,))
        return records.aligned(*read_dense(other, argument, hints=False), argument)

    def _with(self, option: str, array: TableLike) -> Table:
        """This table with weights, exposure or an offset."""
        if array is None:
            return self
        refuse_if(getattr(self._source, option) is not None, f"{option} twice")
        if option == "exposure" and np.isscalar(array):
            array = np.broadcast_to(checks.number(option, array), self.values.shape)
        elif option == "offset" and np.isscalar(array):
            array = np.broadcast_to(np.asarray(array), self.values.shape)
        inputs = self._source.inputs + traces_of(array)
        return self._replacing(**{option: self._matching(array, option)}, inputs=inputs)

    def _guarding(self, inputs: tuple[object, ...]) -> Table:
        """This table, with more inputs that `out` must not overlap."""
        return self._of(self._source.replacing(inputs=self._source.inputs + inputs), self._axes)

    def _replacing(self, **arrays: Any) -> Table:
        source = self._source.replacing(**arrays)
        if not self._long:
            source = dense_source(*source.arrays, inputs=source.inputs)
        return self._of(source, self._axes)

    def _wrap(self, values: Sliceable) -> Labelled:
        """As `_labelled`, for a result in the units of the data."""
        return self._axes.described(self._labelled(values))

    def _labelled(self, values: Sliceable) -> Labelled:
        """Label a result that has one entry per cell or observation."""
        return self._axes.wrap_records(values) if self._long else self._axes.wrap(values)

    def _naming_cells(self) -> naming_cells:
        return naming_cells(self._axes, self._long)

    def _title(self) -> str:
        count = f", {self._source.size:,} observations" if self._long else ""
        return f"Table, {' x '.join(map(str, self.shape))}{count}"

    def _rows(self) -> list[list[str]]:
        """The cells that are shown. Only those are read."""
        axes, source = self._axes, self._source

        def label(axis: int, i: int) -> str:
            return display.text(i if axes.labels[axis] is None else axes.labels[axis][i])

        def cell(*position: int) -> str:
            if is_lazy(source.values):
                return "(lazy)"
            index = tuple(slice(i, i + 1) for i in position)
            return display.text(as_floats(source.values[index]).item())

        if len(self.shape) == 2 and not self._long:
            columns = display.visible(self.shape[1], 10)
            corner = " \\ ".join(display.text(name) for name in axes.names if name is not None)
            return [[corner] + ["..." if j is None else label(1, j) for j in columns]] + [
                ["..." if i is None else label(0, i)]
                + ["..." if i is None or j is None else cell(i, j) for j in columns]
                for i in display.visible(self.shape[0], 20)
            ]
        rows = [[*(display.text(axes.name(axis)) for axis in range(len(self.shape))), "value"]]
        for i in display.visible(math.prod(source.values.shape), 12):
            if i is None:
                rows.append(["..."] * len(rows[0]))
                continue
            position = tuple(map(int, np.unravel_index(i, source.values.shape)))
            if isinstance(source, CodedSource):
                placed = source.unplaced is None or not source.unplaced[i]
                names = [label(a, code[i]) if placed else "" for a, code in enumerate(source.codes)]
            else:
                names = list(map(label, range(len(self.shape)), position))
            rows.append([*names, cell(*position)])
        return rows

    def __repr__(self) -> str:
        return f"{self._title()}\n{display.as_text(self._rows())}"

    def _repr_html_(self) -> str:
        return display.as_html(self._rows(), self._title())


def as_table(table: TableLike, weights: TableLike = None, exposure: TableLike = None) -> Table:
    table = table if isinstance(table, Table) else Table(table)
    return table._with("weights", weights)._with("exposure", exposure)
