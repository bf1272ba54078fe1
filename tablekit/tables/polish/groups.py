"""Median polish of many tables at once."""

from collections.abc import Callable, Hashable
from itertools import pairwise
from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.fit import bound_to
from tablekit._core.labels.axes import Axes, shown
from tablekit._core.reading.long import Coded, encode
from tablekit._core.sources.source import BLOCK, CodedSource, DenseSource
from tablekit._core.table import Table, as_table
from tablekit._core.threads import Progress, count_workers, ordered_map, reporting
from tablekit._core.typing import Column, Labels, PerAxis, TableLike
from tablekit._kernels import graph, polish
from tablekit.tables.polish.grouped_fit import GroupedFit
from tablekit.tables.polish.sweeps import require_unit_weights, sorted_by_level


class _Settings(NamedTuple):
    columns_first: bool
    tol: float
    max_iter: int
    workers: int
    tick: Callable[[], None]


class _Parts(TypedDict):
    """The fields of `GroupedFit` that polishing finds."""

    _row: Array
    _col: Array
    _outcomes: Array
    _group_of_row: Array
    _long_keys: NotRequired[Array]


def median_polish_groups(
    values: TableLike,
    groups: Column = None,
    *,
    axes: PerAxis = None,
    value: Hashable = None,
    first: str = "rows",
    tol: float = 0.01,
    max_iter: int = 100,
    workers: int | None = None,
    progress: Progress = None,
) -> GroupedFit:
    """Polish many tables that share their columns, each as `median_polish` would.

    The defaults are RMA's summary; MSstats's is ``first="columns", max_iter=10``.

    Parameters
    ----------
    values : table_like or dataframe
        A matrix whose rows belong to `groups`, in any order; a stack of shape
        (groups, rows, columns); or a long dataframe.
    groups : array_like or str, optional
        One label per row of the matrix, or the name of the long frame's column of groups.
    axes : (str, str), optional
        The long frame's columns of row labels and of column labels.
    value : str, optional
        The long frame's column of values.
    first, tol, max_iter, workers, progress
        As in `median_polish`.

    Returns
    -------
    GroupedFit

    Examples
    --------
    >>> probes = [[1, 2, 4], [10, 10, 13], [2, 3, 5], [12, 12, 15]]
    >>> tk.median_polish_groups(probes, ["a", "b", "a", "b"]).summaries
    array([[ 1.5,  2.5,  4.5],
           [11. , 11. , 14. ]])
    """
    columns_first = checks.choice("first", first, ("rows", "columns")) == "columns"
    tol, max_iter = checks.stopping(tol, max_iter)
    if axes is None and value is None:
        table = as_table(values)
    elif groups is None or value is None or np.ndim(axes) != 1 or len(axes) != 2:
        raise ValueError(
            "long data needs groups, axes=(rows, columns) and value, naming its columns"
        )
    else:
        table, groups = Table.from_long(values, axes=[groups, *axes], value=value), None
    source = cast("CodedSource | DenseSource", table._source)
    if len(table.shape) != (3 if groups is None else 2) or (table._long and groups is not None):
        raise ValueError(
            f"values has shape {table.shape}; pass a dense matrix with groups, a stack of shape "
            "(groups, rows, columns), or a long frame with groups, axes and value"
        )
    with table._naming_cells(), reporting(progress, "median polish") as tick:
        settings = _Settings(columns_first, tol, max_iter, count_workers(workers), tick)
        require_unit_weights(source, settings.workers)
        labels, name = table._axes.labels[0], table.names[0]
        if isinstance(source, CodedSource):
            parts = _polish_long(source, settings)
        elif groups is None:
            parts = _polish_rows(source, np.arange(table.shape[0], dtype=np.int32), settings)
        else:
            codes, labels = _codes_of_rows(groups, table._axes)
            parts, name = (
                _polish_rows(source, codes, settings),
                getattr(groups, "name", None) or "group",
            )
        if (parts["_outcomes"][:, 0] == polish.STATUS["infinite"]).any():
            source.refuse_infinite(settings.workers, "values")
    own = table._axes
    by_group = Axes(
        parts["_col"].shape, (labels, own.labels[-1]), (name, own.names[-1]), own.library
    )
    fit = GroupedFit(_by_group=by_group, _value=value, **parts, **bound_to(table, workers))
    checks.require_observations(parts["_outcomes"][:, 3].sum(), "values")
    _warn_once(fit, max_iter)
    return fit


def _codes_of_rows(groups: Column, axes: Axes) -> tuple[Array, Labels]:
    codes, labels, null = encode(groups, "groups")
    if null is not None:
        raise ValueError(
            f"groups has no label at position {null.argmax()}; drop that row or label it"
        )
    given = Axes.bare(codes.shape)
    if checks.is_from(groups, "pandas", "Series"):
        given = Axes(codes.shape, (groups.index,), (None,))
    elif checks.is_from(groups, "xarray", "DataArray"):
        given = Axes(codes.shape, (groups.indexes.get(groups.dims[0]),), (None,))
    return Axes(axes.shape[:1], axes.labels[:1], (None,)).aligned(codes, given, "groups"), labels


def _warn_once(fit: GroupedFit, max_iter: int) -> None:
    faults = [
        (
            ~np.asarray(fit.converged),
            f"did not converge in {max_iter} iterations",
            checks.ConvergenceWarning,
        ),
        (
            np.asarray(fit.n_components) > 1,
            "fall into blocks that share no level",
            checks.DisconnectedWarning,
        ),
    ]
    found = [
        (
            f"{np.count_nonzero(bad)} groups, such as {shown(fit.groups[bad.argmax()])}, {fault}",
            kind,
        )
        for bad, fault, kind in faults
        if bad.any()
    ]
    if found:
        checks.warn(
            "; ".join(text for text, _ in found) + "; see converged and n_components", found[0][1]
        )


def _batches(sizes_before: Array, size: float) -> list[slice]:
    """Runs of whole groups of about `size`, from the running total of their sizes."""
    cuts = np.searchsorted(sizes_before, np.arange(0, sizes_before[-1], max(size, 1)))
    cuts = np.unique(np.append(cuts, len(sizes_before) - 1)).tolist()
    return [slice(a, b) for a, b in pairwise(cuts)]


def _polish_rows(source: DenseSource, codes: Array, settings: _Settings) -> _Parts:
    """Groups of levels of the first axis; in a stack, a level is a whole table."""
    n_groups, width = int(codes.max()) + 1, source.shape[-1]
    depth = source.shape[1] if source.ndim == 3 else 1
    order, starts = graph.order_by(codes, n_groups)
    stored = not isinstance(source.values, np.ndarray)
    cells = max(BLOCK, source.size // 128) if stored else min(BLOCK, max(2**15, source.size // 8))
    batches = _batches(starts, cells / (width * depth))
    members = [order[starts[batch.start] : starts[batch.stop]] for batch in batches]
    options = settings[:3]

    def one_batch(i: int, block: Array, rows: Array | None = None) -> tuple[Array, Array, Array]:
        own = (starts[batches[i].start : batches[i].stop + 1] - starts[batches[i].start]) * depth
        rows = np.arange(own[-1]) if rows is None else rows
        return polish.row_groups(block.reshape(-1, width), rows, own, *options)

    if source.direct:
        results = ordered_map(
            lambda i: one_batch(i, np.asarray(source.values), members[i]),
            range(len(batches)),
            settings.workers,
        )
    else:
        results = source.map_rows(one_batch, members, settings.workers)
    row, col, outcomes = (
        np.empty((len(codes), depth)),
        np.empty((n_groups, width)),
        np.empty((n_groups, 5)),
    )
    for batch, rows, result in zip(batches, members, results):
        row[rows], col[batch], outcomes[batch] = result[0].reshape(-1, depth), *result[1:]
        settings.tick()
    return {
        "_row": row.ravel(),
        "_col": col,
        "_outcomes": outcomes,
        "_group_of_row": codes.repeat(depth),
    }


def _polish_long(source: CodedSource, settings: _Settings) -> _Parts:
    """Each group gets its own copy of the row and column levels that it uses."""
    n_groups, _, width = source.shape
    checks.require_memory(n_groups * width, "the summaries, groups x columns,", "use fewer columns")
    block = source.block((slice(0, source.size),))
    group = block.codes[0].astype(np.int64)

    def pair_with_group(axis: int) -> Coded:
        return encode(group * source.shape[axis] + block.codes[axis], "axes")

    order = (2, 1) if settings.columns_first else (1, 2)
    pairs = list(ordered_map(pair_with_group, order, settings.workers))
    codes, shape = [pair.codes for pair in pairs], [len(pair.levels) for pair in pairs]
    owners = [pair.levels // source.shape[axis] for pair, axis in zip(pairs, order)]
    bounds = np.stack([np.searchsorted(owner, np.arange(n_groups + 1)) for owner in owners], 1)
    sortings = list(
        ordered_map(
            lambda a: sorted_by_level(block.values, codes, shape, a), (0, 1), settings.workers
        )
    )
    effects, outcomes = np.empty(sum(shape)), np.empty((n_groups, 5))

    def one_batch(batch: slice) -> None:
        own = bounds[batch.start : batch.stop + 1]
        polish.long_groups(sortings, own, effects, shape[0], *settings[1:3], outcomes[batch])

    batches = _batches(sortings[0][1][bounds[:, 0]], BLOCK // 4)
    for _ in ordered_map(one_batch, batches, settings.workers):
        settings.tick()
    linked = block._replace(codes=tuple(codes)).observed().codes
    parent = np.full(sum(shape), -1, np.intp)
    graph.link(parent, linked[0], 0, linked[1], shape[0], 0)
    roots = np.flatnonzero(parent == np.arange(len(parent)))
    outcomes[:, 4] = np.bincount(np.concatenate(owners)[roots], minlength=n_groups)
    by_axis = dict(zip(order, zip(pairs, np.split(effects, shape[:1]), owners)))
    col = np.full((n_groups, width), np.nan)
    col.ravel()[by_axis[2][0].levels] = by_axis[2][1]
    rows, row, owner = by_axis[1]
    return {
        "_row": row,
        "_col": col,
        "_outcomes": outcomes,
        "_group_of_row": owner,
        "_long_keys": rows.levels,
    }
