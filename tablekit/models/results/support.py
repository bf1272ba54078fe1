"""Where the data of a smooth lie, on a coarse grid that a saved fit can carry."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes
from tablekit._core.sources.blocks import Block
from tablekit._core.table import Table
from tablekit.models.positions import Positions, coordinates_of, points_source

_REACH = 0.05  # of an axis's range
_BINS = 2**20


class Support(NamedTuple):
    starts: Array
    steps: Array
    periods: Array  # zero where there is none
    near: Array  # for each bin, whether data are within reach

    @classmethod
    def of(
        cls,
        positions: Positions,
        exact: Sequence[bool],
        periods: Sequence[Any],
        n_obs: int,
        workers: int,
    ) -> Support:
        from scipy.ndimage import maximum_filter

        source, levels = positions.table._source, positions.levels

        def extent(block: Block) -> Array:
            placed = coordinates_of(block.observed() if source.long else block, levels)
            return np.array([(x.min(initial=np.inf), x.max(initial=-np.inf)) for x in placed])

        extents = np.array(list(source.map(extent, workers)))
        low, high = extents[:, :, 0].min(axis=0), extents[:, :, 1].max(axis=0)
        n_levels = math.prod(1 + high[axis] for axis in np.flatnonzero(exact))
        n_smooth = max(len(exact) - sum(exact), 1)
        most = int(max((_BINS / n_levels) ** (1 / n_smooth), 2 if n_smooth < 20 else 1))
        # In uniform data, a box this far each way is empty once in some thousands.
        sparse = 0.5 * (9 * n_levels / n_obs) ** (1 / n_smooth)
        frames = []
        for axis, period in enumerate(periods):
            start, end = period or (low[axis], high[axis])
            span = end - start or 1e-9 * (abs(start) or 1)
            share = max(_REACH, min(sparse, 0.5))
            if levels is not None and len(levels[axis]) > 1:
                share = max(share, 0.55 * np.median(np.diff(np.sort(levels[axis]))) / span)
            margin = 0 if period else share * span
            bins = min(most, math.ceil(8 * (span + 2 * margin) / (share * span)))
            step = (span + 2 * margin) / bins
            frame = (start - margin, step, span if period else 0, bins, round(share * span / step))
            frames.append((-0.5, 1, 0, int(high[axis]) + 1, 0) if exact[axis] else frame)
        starts, steps, lengths, shape, radii = zip(*frames)
        empty = cls(
            np.array(starts, float),
            np.array(steps, float),
            np.array(lengths, float),
            np.zeros(shape, bool),
        )

        def occupied(block: Block) -> Array:
            place = empty._bins(coordinates_of(block, levels))
            seen = np.zeros(empty.near.size + 1, bool)
            seen[np.broadcast_to(place, block.values.shape)[~np.isnan(block.values)]] = True
            return np.flatnonzero(seen[:-1])

        near = np.zeros(shape, bool)
        for places in source.map(occupied, workers):
            near.flat[places] = True
        modes = ["wrap" if period else "constant" for period in periods]
        return empty._replace(near=maximum_filter(near, [2 * r + 1 for r in radii], mode=modes))

    @classmethod
    def around(cls, points: Sequence[Array], exact: Sequence[bool]) -> Support:
        """Of some points in memory, given by axis."""
        source = points_source(points, np.zeros(len(points[0])))
        positions = Positions(Table._of(source, Axes.bare(source.shape)), None)
        return cls.of(positions, exact, [None] * len(points), source.size, 1)

    def covers(self, coordinates: Sequence[Array]) -> Array:
        """Whether data are near each point."""
        return np.asarray(np.append(self.near, False)[self._bins(coordinates)])

    def _bins(self, coordinates: Sequence[Array]) -> Array:
        """The flat bin of each point; one past the last for a point outside them all."""
        place: Any = 0.0
        for x, start, step, period, n in zip(coordinates, *self[:3], self.near.shape):
            own = np.floor(((x - start) % period if period else x - start) / step)
            place = place * n + np.where((own >= 0) & (own < n), own, np.nan)
        return np.fmin(place, self.near.size).astype(np.intp)

    def writer(self, positions: Positions) -> Callable[[Block, Array], None]:
        levels = positions.levels
        return lambda block, out: np.copyto(out, self.covers(coordinates_of(block, levels)))
