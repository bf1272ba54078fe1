"""Autoregressive errors: what a user asks for, and the series that the data then fall into."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.labels.axes import Axes
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import Source
from tablekit._core.table import Table
from tablekit._core.typing import Column
from tablekit._kernels.pairs import decay
from tablekit.engine.correlated.series import Series, TableSeries, gathered, in_steps
from tablekit.engine.least_squares import Settings
from tablekit.models.gam.columns import find_column, read_column
from tablekit.models.inputs import count_observations
from tablekit.models.positions import Columns, Positions
from tablekit.terms.term import LabelColumn

_HELD = 20.0  # values that a fit keeps for each observation, beside its coordinates
_HELD_BY_LINE = 5.0  # and for each cell of a complete table


@dataclass(frozen=True, eq=False)
class AR1:
    """Gaussian errors that are autoregressive along a column or an axis.

    Two errors of one series that lie `m` typical steps apart have correlation ``rho ** m``.
    Rows may come in any order.

    Parameters
    ----------
    along : name, axis number or array_like
        The times: numbers or dates. Points and frames may also give one for each row.
    by : name, array_like or list of names, optional
        Each label, or combination of labels, is an independent series. In a table each line is.
    rho : float, optional
        Between -1 and 1. By default it is chosen by REML, and ``fit.rho`` has it.

    Examples
    --------
    >>> from scipy.signal import lfilter
    >>> day = np.arange(2000)
    >>> noise = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=2000))
    >>> fit = tk.smooth_points(day, 3 * np.sin(day / 300) + noise, correlation=tk.AR1(0))
    >>> round(fit.rho, 1)
    0.7
    """

    along: Column
    _: KW_ONLY
    by: Column = None
    rho: float | None = None

    def __post_init__(self) -> None:
        if self.along is None:
            raise TypeError("AR1 needs the column or axis that the errors run along")
        if self.rho is not None and not (isinstance(self.rho, Real) and -1 < float(self.rho) < 1):
            raise ValueError(f"rho must be a number strictly between -1 and 1, not {self.rho!r}")


def _require_suitable(correlation: AR1, settings: Settings, source: Source) -> None:
    if not isinstance(correlation, AR1):
        raise TypeError(f"correlation must be like tk.AR1('time'), not {correlation!r}")
    if settings.family.robust:
        raise ValueError("AR1 cannot be combined with robust=True; drop one of the two")
    if not settings.family.least_squares:
        raise ValueError(
            f"AR1 needs family='gaussian', not {settings.family.name!r}; "
            "transform the response, or drop correlation="
        )
    if settings.solver in ("diagonal", "iterative"):
        raise ValueError(f"AR1 is not available with solver={settings.solver!r}; use solver='auto'")
    _require_room(source, _HELD_BY_LINE)


def _require_room(source: Source, held: float) -> None:
    what = f"AR1 on {source.size:,} values"
    checks.require_memory(held * source.size, what, "fit a part of the data")


def _is_name(value: Column) -> bool:
    if isinstance(value, range):
        return False
    return (isinstance(value, Hashable) and not hasattr(value, "__array__")) or np.isscalar(value)


def _by_of(correlation: AR1, n_rows: int) -> list[Column]:
    """A list with an entry for each row has labels; any other has names."""
    by = correlation.by
    if isinstance(by, list | tuple):
        return [list(by)] if len(by) == n_rows else list(by)
    return [] if by is None else [by]


def _read_rows(
    correlation: AR1, find: Callable[[Hashable], Column], table: Table
) -> tuple[Array, list[Array]]:
    """Each row's time, and the numbers of its labels."""
    size, index = table._source.size, table._axes.records
    index = index if checks.is_from(index, "pandas", "Index") else None

    def read(given: Column, role: str) -> Array:
        name = given if _is_name(given) else role
        column = find(given) if _is_name(given) else given
        x = np.asarray(read_column(column, LabelColumn(name) if role == "by" else name, "AR1")[0])
        if len(x) != size:
            raise ValueError(
                f"AR1's {role} has {len(x)} entries for {size} rows; give one for each"
            )
        if index is not None and not _is_name(given) and checks.is_from(given, "pandas", "Series"):
            own = Axes(x.shape, (given.index,), (None,))
            x = np.asarray(Axes(x.shape, (index,), (None,)).aligned(x, own, f"AR1's {role}"))
        return x

    return read(correlation.along, "along"), [read(by, "by") for by in _by_of(correlation, size)]


def _sorted(rows: Array, times: Array, groups: Sequence[Array]) -> tuple[Array, Array]:
    """Some rows by series and time, and whether each but the first is in its predecessor's."""
    keys = [x[rows] for x in (times, *groups)]
    ascending = keys[0][1:] >= keys[0][:-1]
    for x in keys[1:]:
        ascending = np.where(x[1:] == x[:-1], ascending, x[1:] > x[:-1])
    if not ascending.all():
        order = np.lexsort(keys) if groups else np.argsort(keys[0])
        rows, keys = rows[order], [x[order] for x in keys]
    same = np.ones(len(rows) - 1, bool)
    for x in keys[1:]:
        same &= x[1:] == x[:-1]
    return rows, same


def _present(source: Source, workers: int) -> Array:
    _require_room(source, _HELD + source.ndim)
    present = ~np.isnan(gathered(source, lambda block: block.values, workers))
    checks.require_observations(int(np.count_nonzero(present)), "the response")
    return present


def _series(
    correlation: AR1,
    table: Table,
    order: Array,
    same: Array,
    times: Array,
    codes: Sequence[Array],
    workers: int,
) -> Series:
    """`times` and `codes` are already in the `order`."""
    source, gaps = table._source, np.diff(times)[same]
    latest = max(times.max(), -times.min())
    if len(gaps) and gaps.min() <= min(1e4 * EPS * latest, 1e-6 * gaps.mean()):  # by rounding
        second = int(np.flatnonzero(same)[gaps.argmin()]) + 1
        places = (np.unravel_index(row, source.values.shape) for row in order[second - 1 :][:2])
        where = " and ".join(table._axes.place(tuple(map(int, p)), source.long) for p in places)
        cure = "give distinct coords" if any(source.shape) else "name the series with by="
        raise ValueError(
            f"AR1 has a repeated time within one series, at {where}; average the repeats, or {cure}"
        )
    if not len(gaps) and correlation.rho is None:
        raise ValueError(
            "no series has two observations, so rho cannot be chosen; check AR1's along and by"
        )
    steps = np.zeros(len(order))
    steps[1:][same] = in_steps(gaps, latest)

    def weights(block: Block) -> Array:
        assert block.weights is not None
        return block.weights

    roots = None if source.weights is None else np.sqrt(gathered(source, weights, workers)[order])
    rho = None if correlation.rho is None else float(correlation.rho)
    if rho is not None and abs(rho) ** steps.max() < EPS:
        steps[decay(abs(rho), steps) < EPS] = 0  # so that a long hole does not widen a band
    return Series(rho, order, steps, codes, roots)


def _of_rows(
    correlation: AR1 | None,
    settings: Settings,
    table: Table,
    find: Callable[[Hashable], Column],
    workers: int,
) -> tuple[Table, Settings]:
    if correlation is None:
        return table, settings
    source = table._source
    _require_suitable(correlation, settings, source)
    times, groups = _read_rows(correlation, find, table)
    if (unplaced := np.isnan(sum(groups, times))).any():
        values = source.values + np.where(unplaced, np.nan, 0.0)
        table = table._replacing(values=values)._guarding(traces_of(source.values))
        source = table._source
    order, same = _sorted(np.flatnonzero(_present(source, workers)), times, groups)
    codes = [np.asarray(x)[order] for x in source.codes]
    series = _series(correlation, table, order, same, times[order], codes, workers)
    return table, replace(settings, correlation=series)


def along_column(
    correlation: AR1 | None,
    settings: Settings,
    table: Table,
    columns: Mapping[Hashable, Column],
    workers: int,
) -> tuple[Table, Settings]:
    """A frame's rows, with those that have no time or series missing; and their settings."""
    return _of_rows(
        correlation, settings, table, lambda name: find_column(columns, name, "AR1"), workers
    )


def along_points(
    correlation: AR1 | None, settings: Settings, table: Table, x: Columns, workers: int
) -> tuple[Table, Settings]:
    """Likewise for scattered points."""

    def find(name: Hashable) -> Column:
        return x.columns[table._axes.number_of(name, "AR1")]

    return _of_rows(correlation, settings, table, find, workers)


def along_axis(
    correlation: AR1 | None, settings: Settings, positions: Positions, workers: int
) -> Settings:
    """The settings for a table, each of whose lines is a series."""
    if correlation is None:
        return settings
    (table, levels), source = positions, positions.table._source
    assert levels is not None
    _require_suitable(correlation, settings, source)
    if correlation.by is not None or not _is_name(correlation.along):
        raise ValueError(
            "in a table each line along AR1's axis is a series; give that axis's name or number, "
            "and no by="
        )
    axis = table._axes.number_of(correlation.along, "AR1")
    ascending = np.argsort(levels[axis], kind="stable")
    alike = not source.long and source.weights is None
    if alike and count_observations(source, workers) == source.size:
        _require_room(source, _HELD_BY_LINE + _HELD * len(ascending) / source.size)
        placed = [x[ascending] if own == axis else x for own, x in enumerate(levels)]
        first = ascending * math.prod(source.shape[axis + 1 :])
        same = np.ones(len(first) - 1, bool)
        line = _series(correlation, table, first, same, placed[axis], placed, workers)
        lines = TableSeries(line.rho, ascending, line.steps, placed, None, axis)
        return replace(settings, correlation=lines)
    present = _present(source, workers)
    if source.long:
        codes = [np.asarray(code) for code in source.codes]
        times, others = levels[axis][codes[axis]], codes[:axis] + codes[axis + 1 :]
        order, same = _sorted(np.flatnonzero(present), times, others)
        placed = [x[code[order]] for x, code in zip(levels, codes)]
    else:

        def in_lines(cells: Array) -> Array:
            cells = cells.take(ascending, axis) if cells.shape[axis] > 1 else cells
            return np.moveaxis(np.broadcast_to(cells, source.shape), axis, -1).ravel()

        order = in_lines(np.arange(source.size).reshape(source.shape))
        kept = present[order]
        order, same = order[kept], np.diff(np.flatnonzero(kept) // len(ascending)) == 0
        placed = [in_lines(x)[kept] for x in np.ix_(*levels)]
    series = _series(correlation, table, order, same, placed[axis], placed, workers)
    return replace(settings, correlation=series)
