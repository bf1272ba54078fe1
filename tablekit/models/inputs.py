"""Reading the data and the options of a smoother or a `gam`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes, shown
from tablekit._core.losses.families import read_family
from tablekit._core.losses.robust import Bisquare
from tablekit._core.reading.dense import read_dense
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import Block, refuse
from tablekit._core.sources.dask_source import is_lazy
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import CodedSource, Source
from tablekit._core.table import Table
from tablekit._core.threads import ordered_map
from tablekit._core.typing import Column, PerAxis, Seed, Sliceable
from tablekit.engine.least_squares import Settings
from tablekit.engine.solvers import SOLVERS
from tablekit.models.positions import Columns, Positions, points_source
from tablekit.terms.bases import Basis, Cubic, Cyclic, Factor, PSpline, resized
from tablekit.terms.coordinates import Scale, locate_levels, scale_of_column

_MOST_DISTINCT = 2**22  # coordinates that come back from a cluster to place the knots


class Located(NamedTuple):
    positions: Positions
    scales: list[Scale]
    distinct: list[Array]


def read_settings(
    *,
    family: str,
    theta: float | None,
    robust: bool,
    exposure: object,
    method: str,
    solver: str,
    tol: float,
    max_iter: int,
    rng: Seed,
    solvers: Collection[str] = tuple(SOLVERS),
) -> Settings:
    checks.choice("method", method, ("reml", "gcv"))
    checks.choice("solver", solver, ("auto", *solvers))
    refuse_if(solver == "iterative" and method == "gcv", "iterative gcv")
    tol, max_iter = checks.stopping(tol, max_iter)
    loss = read_family(family, theta, exposure, tol)
    refuse_if(checks.flag("robust", robust) and not loss.linear, "robust family")
    loss = Bisquare() if robust else loss
    seed = 0 if rng is None else int(checks.generator(rng).integers(2**62))
    return Settings(method, loss, solver, tol, max_iter, seed)


def read_bases(axes: Axes, k: PerAxis, bases: PerAxis, penalty: str | None) -> list[Basis]:
    specs = [Cubic() if spec is None else spec for spec in axes.per_axis("bases", bases)]
    for axis, (spec, size) in enumerate(zip(specs, axes.per_axis("k", k))):
        if not isinstance(spec, Basis):
            raise TypeError(f"bases must be like tk.Cubic() or tk.Whittaker(), not {spec!r}")
        sized, own = isinstance(spec, Cubic | Cyclic | PSpline), getattr(spec, "k", None)
        # One k for all axes passes over those that have their size already.
        if size is None or (not np.iterable(k) and (own or not sized) and len(specs) > 1):
            continue
        if not sized or own not in (None, size):
            raise ValueError(
                f"k={size} conflicts with {spec!r} on {axes.title(axis)}; give one of the two"
            )
        specs[axis] = resized(spec, size)
    if penalty is not None:
        checks.choice("penalty", penalty, ("integral", "levels", "knots"))
        refuse_if(not any(isinstance(spec, Cubic | Cyclic) for spec in specs), "penalty")
    return specs


def read_lam(axes: Axes, lam: PerAxis) -> Array:
    lam = lam.item() if isinstance(lam, np.ndarray) and not lam.ndim else lam
    return np.array(
        [np.nan if one is None else checks.number("lam", one) for one in axes.per_axis("lam", lam)]
    )


def _sorted_distinct(x: Array) -> Array:
    if len(x) < 2 or (x[1] > x[0] and (x[1:] > x[:-1]).all()):
        return x
    x = np.sort(x)
    fresh = x[1:] != x[:-1]
    return x if fresh.all() else x[np.append(True, fresh)]


def locate_table(table: Table, specs: Sequence[Basis], coords: PerAxis, workers: int) -> Located:
    axes, levels, scales = table._axes, [], []
    for axis, (spec, given) in enumerate(
        zip(specs, axes.per_axis("coords", coords, of_arrays=True))
    ):
        x, scale = locate_levels(axes, axis, given, isinstance(spec, Factor))
        if given is not None:
            table = table._guarding(traces_of(given))
        levels.append(x)
        scales.append(scale)
    distinct = list(map(_sorted_distinct, levels))
    for axis, spec in enumerate(specs):
        if isinstance(spec, Factor):
            distinct[axis] = _observed_levels(table._source, axis, workers)
    return Located(Positions(table, levels), scales, distinct)


def _observed_levels(source: Source, axis: int, workers: int) -> Array:
    def levels(block: Block) -> Array:
        present = ~np.isnan(block.values)
        if source.long:
            return np.unique(block.codes[axis][present])
        return block.codes[axis].ravel()[
            np.moveaxis(present, axis, 0).reshape(present.shape[axis], -1).any(axis=1)
        ]

    found = np.unique(np.concatenate(list(source.map(levels, workers)))).astype(float)
    checks.require_observations(len(found), "table")
    return found


def read_points(
    x: Columns,
    y: Column,
    factors: Sequence[bool],
    weights: Column,
    exposure: Column,
    offset: Column,
) -> tuple[Table, list[Scale]]:
    axes = Axes.of_points(x.names)
    coordinates, scales = [], []
    for axis, (column, factor) in enumerate(zip(x.columns, factors)):
        if is_lazy(column) and factor:
            raise TypeError("a Factor axis needs x in memory; compute it first")
        name = (
            "x"
            if len(factors) == 1
            else f"column {shown(axis if x.names[axis] is None else x.names[axis])} of x"
        )
        numbers, scale = (
            (column, Scale()) if is_lazy(column) else scale_of_column(column, factor, name)
        )
        coordinates.append(numbers)
        scales.append(scale)
    values, own = read_dense(y, "y", hints=False)
    quantity, units = own.quantity, own.units
    if len(own.shape) == 2 and own.shape[1] == 1:
        values, own = values[:, 0], Axes(own.shape[:1], own.labels[:1], own.names[:1], own.library)
    lengths = {len(one) for one in coordinates}
    if len(own.shape) != 1 or lengths != {own.shape[0]}:
        raise ValueError(
            f"x has {max(lengths, default=0)} points, but y has shape {own.shape}; "
            "give one value per point"
        )
    checks.require_observations(own.shape[0], "y")
    records = x.index if x.like is None else x.like
    if records is not None:
        index = x.index if x.like is None else x.like.labels[0]
        values = Axes(own.shape, (index,), (None,)).aligned(values, own, "y")
    elif own.library != "numpy":
        records = own if own.library == "xarray" else own.labels[0]
    library = "numpy" if records is None else "xarray" if isinstance(records, Axes) else "pandas"
    axes = replace(axes, records=records, library=library, quantity=quantity, units=units)
    table = points_table(coordinates, values, axes, (weights, exposure, offset))
    return table._guarding(x.inputs + traces_of(y)), scales


def points_table(
    coordinates: Sequence[Array], values: Sliceable, axes: Axes, extras: Sequence[Column]
) -> Table:
    """`extras` are the weights, exposure and offset, which are aligned with the points."""
    table = Table._of(points_source(coordinates, values), axes)
    if all(extra is None for extra in extras):
        return table
    for name, extra in zip(("weights", "exposure", "offset"), extras):
        table = table._with(name, extra)
    source = table._source
    # They decide with the rest whether the points are in memory.
    return Table._of(points_source(coordinates, *source.arrays, inputs=source.inputs), axes)


def distinct_coordinates(
    source: Source, workers: int, axes: Sequence[int] | None = None, most: float = np.inf
) -> list[Array]:
    """For some axes of scattered points, the sorted coordinates of those that are not missing.

    Of more than the `most`, evenly spaced ones are kept.
    """
    axes = range(len(source.codes)) if axes is None else axes

    def thinned(x: Array) -> Array:
        checks.require_observations(len(x), "y")
        return x if len(x) <= most else x[np.linspace(0, len(x) - 1, int(most)).round().astype(int)]

    if not isinstance(source, CodedSource):
        return list(map(thinned, _distinct_on_cluster(source, workers, axes)))
    missing = np.concatenate(list(source.map(lambda block: np.isnan(block.values), 1)))
    present = ~missing if missing.any() else slice(None)
    workers = workers if source.size > 2**15 else 1
    columns = [source.codes[axis] for axis in axes]
    return list(ordered_map(lambda x: thinned(_sorted_distinct(x[present])), columns, workers))


def distinct_points(source: Source, workers: int, axes: Sequence[int]) -> tuple[Array, int]:
    """Those that are not missing, sorted; and how many observations there are."""

    def observed(block: Block) -> Array:
        codes = block.observed().codes
        return np.column_stack([codes[axis] for axis in axes])

    points = np.concatenate(list(source.map(observed, workers)))
    checks.require_observations(len(points), "y")
    order = np.argsort(points[:, 0])
    if (np.diff(points[order, 0]) == 0).any():
        order = np.lexsort(points.T[::-1])
    points = points[order]
    return points[np.append(True, (points[1:] != points[:-1]).any(axis=1))], len(points)


def count_observations(source: Source, workers: int) -> int:
    missing = source.map(lambda block: np.count_nonzero(np.isnan(block.values)), workers)
    return source.size - int(sum(missing))


def _distinct_on_cluster(source: Source, workers: int, axes: Sequence[int]) -> list[Array]:
    """Beyond a cap, the ends and a sample of the values, which hashing keeps consistent."""
    share = min(1.0, _MOST_DISTINCT / source.size)

    def distinct(block: Block) -> list[Array]:
        for x in block.codes:
            refuse(np.isinf(x), x, block.place, "x", "coordinates must be finite")
        codes = block.observed().codes
        found = [np.unique(codes[axis]) for axis in axes]
        for axis, x in enumerate(found):
            if len(x) > 2**12:
                hashed = x.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11)
                found[axis] = np.concatenate([x[[0, -1]], x[hashed <= share * 2.0**53]])
        return found

    return [np.unique(np.concatenate(parts)) for parts in zip(*source.map(distinct, workers))]
