"""The result of polishing many tables."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import Report, Summary
from tablekit._core.fit import Fit, frozen
from tablekit._core.labels.axes import Axes
from tablekit._core.sources.blocks import Block, CodedBlock
from tablekit._core.table import Table
from tablekit._core.typing import Labelled, Labels, TableLike, Writable
from tablekit._kernels import polish


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupedFit(Fit):
    """One median polish for each group: ``overall[g] + row[i] + col[g, j]``."""

    _by_group: Axes  # groups x columns
    _outcomes: Array  # for each group: status, overall, n_iter, n_obs, n_components
    _row: Array  # one for each row of each group
    _group_of_row: Array
    _col: Array
    _long_keys: Array | None = None  # group * row levels + row level, for each row of long data
    _value: Hashable = None  # the column of long data that held the values

    @property
    def groups(self) -> Labels:
        """The labels of the groups, sorted."""
        return self._by_group.levels(0)

    @property
    def overall(self) -> Labelled:
        """The constant term of each group."""
        return self._by_group.along(0, frozen(self._outcomes[:, 1]))

    @property
    def row(self) -> Labelled:
        """Row effects: one per input row; groups x rows for a stack; or, for long data, one for
        each pair in `row_labels`."""
        if self._long_keys is None:
            if len(self._axes.shape) == 2:
                return self._axes.along(0, frozen(self._row))
            shape, labels, names = self._axes.shape[:2], self._axes.labels[:2], self.names[:2]
            return Axes(shape, labels, names, self._axes.library).wrap(
                frozen(self._row).reshape(shape)
            )
        if self._axes.library != "pandas":
            return frozen(self._row)
        import pandas as pd

        return pd.Series(
            self._row, pd.MultiIndex.from_arrays(self.row_labels, names=self.names[:2])
        )

    @property
    def row_labels(self) -> tuple[Labels, Labels]:
        """The group and the row label of each row effect."""
        if self._long_keys is not None:
            rows = self.labels[1][self._long_keys % self._axes.shape[1]]
        else:
            rows = self.labels[-2][np.arange(len(self._row)) % self._axes.shape[-2]]
        return self.groups[self._group_of_row], rows

    @property
    def col(self) -> Labelled:
        """Column effects, groups x columns."""
        return self._by_group.wrap(frozen(self._col))

    @property
    def summaries(self) -> Labelled:
        """``overall + col``: the level of each group in each column."""
        return self._by_group.wrap(self._outcomes[:, 1:2] + self._col)

    @property
    def converged(self) -> Labelled:
        """For each group. One without observations has NaN effects, and counts as converged."""
        return self._by_group.along(0, self._outcomes[:, 0] != polish.STATUS["unconverged"])

    @property
    def n_iter(self) -> Labelled:
        """For each group."""
        return self._tally(2)

    @property
    def n_obs(self) -> Labelled:
        """The number of cells that were not missing, for each group."""
        return self._tally(3)

    @property
    def n_components(self) -> Labelled:
        """The number of blocks of cells that share no level, for each group."""
        return self._tally(4)

    def _tally(self, column: int) -> Labelled:
        return self._by_group.along(0, self._outcomes[:, column].astype(np.int64))

    def residuals(self, data: TableLike = None, *, out: Writable | None = None) -> Labelled:
        """The data less the fit, in the shape and order of the input. A saved fit needs `data`."""
        keys = self._long_keys
        if keys is not None and data is not None and not isinstance(data, Table):
            data = Table.from_long(data, axes=self.names, value=self._value)
        table = self._data(data)
        if table._long and keys is None:
            raise TypeError("this fit is of a dense table; pass data in that form")
        shape, overall, col = table.shape, self._outcomes[:, 1], self._col
        row, group = self._row + overall[self._group_of_row], self._group_of_row

        def write(block: Block, piece: Array) -> None:
            if isinstance(block, CodedBlock) and keys is not None:
                groups, rows, columns = block.codes
                wanted = groups * np.int64(shape[1]) + rows
                places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
                own = np.where(keys[places] == wanted, row[places], np.nan)
                np.subtract(block.values, own + col[groups, columns], out=piece)
            elif len(shape) == 2:
                down, across = block.place
                polish.group_residuals(block.values, row[down], group[down], col[:, across], piece)
            else:
                deep, down, across = block.place
                np.subtract(block.values, row.reshape(shape[:2])[deep, down, None], out=piece)
                piece -= col[deep, None, across]

        return table._wrap(table._source.fill(write, self._threads, out))

    def summary(self) -> Summary:
        """A report with a line for each group."""
        names = ("overall", "n_obs", "n_iter", "converged", "n_components")
        columns = {"group": self.groups} | {name: getattr(self, name) for name in names}
        return Summary(f"{self!r}\n\n{Report(columns)}")

    def __repr__(self) -> str:
        n_groups, n_columns = self._by_group.shape
        failed = np.count_nonzero(~np.asarray(self.converged))
        state = f"{failed:,} NOT converged" if failed else "all converged"
        size = f"{n_groups:,} groups, {len(self._row):,} rows, {n_columns} columns"
        return f"GroupedFit: {size}, {state}"
