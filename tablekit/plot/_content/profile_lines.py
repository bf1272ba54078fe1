"""What a profile plot shows: where each column sits, and the heights of the lines."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.table import Table
from tablekit._core.typing import Labels
from tablekit.plot._content.reading import cell_means
from tablekit.plot._drawing.canvas import evenly
from tablekit.tables.additive import additive
from tablekit.tables.bilinear import bilinear
from tablekit.tables.fit import TableFit
from tablekit.tables.polish.median_polish import median_polish

_MOST_COLUMNS = 2000
_MOST_LINES = 10_000
_MOST_CELLS = 10**6


class Profile(NamedTuple):
    x: Array  # ascending
    y: Array  # lines x columns
    rows: Labels  # the labels of the lines
    columns: Labels
    spacing: str  # what `x` is; empty if the columns are evenly spaced
    n_rows: int  # before any thinning


def profile_of(table: Table, standardize: bool, median: bool, given: bool) -> Profile:
    fit = median_polish(table) if median else additive(table)
    present = [np.flatnonzero(~np.isnan(effect)) for effect in fit._model.mains.effects]
    centres = _centres(fit)
    rounding = 64 * _precision(table) * _magnitude(fit)
    x, spacing = (None, "") if given else (centres, "median" if median else "mean")
    if standardize and not given:
        x, spacing = None, "v"
        if min(map(len, present)) > 2:
            product = bilinear(table, robust=median)
            # Without an interaction v is noise, and any spacing would do.
            if product.d[0] > rounding * np.sqrt(product.n_obs):
                x = np.asarray(product.v)[:, 0]
                # With gaps, the additive fit's centres would bend a bilinear table's lines.
                centres = centres if median else _centres(product)
    elif np.ptp(centres[present[1]]) <= rounding:
        x = None
    rows, columns = present
    if x is None or np.isnan(x[columns]).any():
        x, spacing = np.arange(float(table.shape[1])), ""
    columns = columns[np.argsort(x[columns], kind="stable")]
    rows, columns = _thinned(table, rows, columns)
    y = cell_means(table, [_slots(kept, n) for kept, n in zip((rows, columns), table.shape)])
    seen = ~np.isnan(y).all(axis=1)
    y = y[seen] - (centres[columns] if standardize else 0)
    labels = table.labels
    return Profile(
        x[columns], y, labels[0][rows[seen]], labels[1][columns], spacing, len(present[0])
    )


def _thinned(table: Table, rows: Array, columns: Array) -> tuple[Array, Array]:
    most = min(_MOST_LINES, _MOST_CELLS // min(len(columns), _MOST_COLUMNS))
    rows = rows[evenly(len(rows), most)]
    if table._long and len(columns) > _MOST_COLUMNS:
        # Most columns of a sparse table would be empty in the rows that are kept.
        row, column = table._source.codes
        columns = columns[np.isin(columns, column[np.isin(row, rows)])]
    return rows, columns[evenly(len(columns), _MOST_COLUMNS)]


def _centres(fit: TableFit) -> Array:
    mains = fit._model.mains
    return np.asarray(mains.overall + mains.effects[1])


def _magnitude(fit: TableFit) -> float:
    mains = fit._model.mains
    return float(abs(mains.overall) + sum(np.nanmax(np.abs(one)) for one in mains.effects))


def _precision(table: Table) -> float:
    """Of the values; for float64, of the iterations that fit a table with gaps."""
    return 2.0**-28 if table.values.dtype == np.float32 else 2**20 * EPS


def _slots(kept: Array, count: int) -> Array:
    slots = np.full(count, -1)
    slots[kept] = np.arange(len(kept))
    return slots
