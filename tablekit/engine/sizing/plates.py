"""The size of a thin plate: the rank of its radial basis, or the knots of its splines."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property, partial

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.threads import interruptibly
from tablekit.engine import solvers
from tablekit.engine.model import Usage
from tablekit.engine.sizing.ruler import Ruler
from tablekit.engine.sizing.sizers import (
    GROW_AT,
    KNOTS,
    NEARLY_ALL,
    Axis,
    Budget,
    Freedom,
    Sizer,
    TensorSizer,
)
from tablekit.terms import spacing
from tablekit.terms.bases import Cubic, Placement
from tablekit.terms.radial_basis import nullity, truncated_basis
from tablekit.terms.spline_plate import SplinePlate, padded_basis
from tablekit.terms.thin_plate import ThinPlate

_FIRST_RANK = 200
_ALL_KNOTS = 2000  # up to this many distinct points all serve as a thin plate's knots, as in mgcv
_TOO_WIDE = (
    "x spans too wide a range for a thin plate to resolve its close points; "
    "drop the far ones, transform x, or use smooth_points"
)


class ThinPlateSizer(Sizer):
    def __init__(
        self, name: str, columns: Sequence[Hashable], points: Array, k: int | None, budget: Budget
    ) -> None:
        """`points` are the distinct ones, sorted."""
        self.name, self.columns, self.points, self.given = name, columns, points, k is not None
        free = nullity(len(columns))
        if len(points) <= free:
            raise ValueError(
                f"{name} needs more than {free} distinct points, and x has {len(points)}"
            )
        if k is not None and checks.integer("k", k, free + 1) > len(points):
            raise ValueError(f"k={k} is more than the {len(points)} distinct points; lower it")
        allowed = int(min(budget.n_obs // 2, budget.most, free + 800))
        self.most = k or min(len(points), max(free + 2, allowed))
        self._compile(k or int(min(self.most, free + _FIRST_RANK, max(budget.first, free + 2))))

    def _compile(self, size: int) -> None:
        points = self.points
        count = len(points) if len(points) <= _ALL_KNOTS else min(len(points), max(1000, 4 * size))
        checks.require_memory(4.0 * count**2, f"k={size}", "lower k, or use smooth_points")
        # All the points, or one from each stretch of their sorted order.
        edges = np.arange(count + 1) * len(points) // count
        chosen = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        knots = points[chosen]
        basis, roughness = interruptibly(partial(truncated_basis, knots, size))
        if not roughness.any():
            raise ValueError(_TOO_WIDE)
        self.size, self.term = size, ThinPlate(self.name, self.columns, basis, roughness)

    @cached_property
    def _rulers(self) -> list[Ruler]:
        return [
            Ruler.by_rank(column, np.unique(x)) for column, x in zip(self.columns, self.points.T)
        ]

    def axes(self) -> list[Axis]:
        if self.given:
            return []
        covered, most = (size ** (1 / len(self.columns)) for size in (self.size, len(self.points)))
        covered = covered if self.size == len(self.points) else covered / KNOTS**0.5
        return [Axis(self.name, own, math.ceil(covered), math.ceil(most)) for own in self._rulers]

    def saturated(self, usage: Usage) -> list[int]:
        could = not self.given and self.size < len(self.points)
        return [0] * (could and usage.edf > NEARLY_ALL * self.size)

    def grow(self, usage: Usage, reach: Sequence[int], freedom: Freedom) -> bool:
        if self.term.size < self.size // 2 and usage.edf > GROW_AT * self.term.size:
            raise ValueError(_TOO_WIDE)
        if self.size == self.most or (usage.edf < GROW_AT * self.size and not reach):
            return False
        self._compile(min(2 * self.size, self.most))
        return True


class _Padded(Cubic):
    def _sizes(self, distinct: int) -> tuple[int, int]:
        return 6, distinct + 4


class SplinePlateSizer(TensorSizer):
    """Knots start about as far apart on one axis as on the other."""

    def __init__(
        self,
        name: str,
        columns: Sequence[Hashable],
        points: Array,
        axes: Sequence[Placement],
        budget: Budget,
    ) -> None:
        self.points = points[:: 1 + len(points) // 2**15]
        self.lengths = np.array([np.ptp(axis.distinct) for axis in axes])
        self.shares = dict(enumerate((self.lengths / self.lengths.max()).tolist()))
        super().__init__(name, columns, [_Padded()] * 2, axes, lambda: budget, _require_room)

    def _compile(self, sizes: Sequence[int]) -> None:
        reach = self.lengths.max() / 2
        bases = [padded_basis(k, axis, reach) for k, axis in zip(sizes, self.placements)]
        self.term = SplinePlate(self.name, self.columns, bases)

    def size_along(self, axis: int) -> int:
        return self.term.size

    def _used(self, usage: Usage) -> dict[int, float]:
        """The modes that a plate keeps fill a quarter of a disc, and lie where the data do."""
        # Evenly spread points would leave hardly any of these cells empty.
        side = int(math.sqrt(min(len(self.points) / 5, self.term.size)))
        edges = [spacing.quantiles(axis.distinct, side + 1) for axis in self.placements]
        occupied = np.mean(np.histogramdd(self.points, edges)[0] > 0)
        used = self.lengths * math.sqrt(4 / math.pi * usage.edf / occupied / self.lengths.prod())
        # Of the knots beyond the data, a fit takes about half.
        return {axis: min(float(used[axis]), usage.edf) + 2 for axis in self.open}

    def grow(self, usage: Usage, reach: Sequence[int], freedom: Freedom) -> bool:
        return super().grow(usage, reach, freedom._replace(banded=True))


_require_room = partial(solvers.require_room, asked="banded", gridded=False)


def on_splines(
    name: str, columns: Sequence[Hashable], points: Array, budget: Budget
) -> Sizer | None:
    """For points that are too many for the first radial basis, on a line or in a plane."""
    if points.shape[1] > 2 or len(points) <= 2 * _FIRST_RANK:
        return None
    distinct = [spacing.merged(np.unique(x)) for x in points.T]
    # Splines would shorten a void, which is no longer the same in every direction.
    if any(len(x) < 2 or spacing.Voids.of(x, len(x)) for x in distinct):
        return None
    axes = [Placement(name, x, x, "integral") for x in distinct]
    if len(axes) == 2:
        return SplinePlateSizer(name, columns, points, axes, budget)
    return TensorSizer(name, columns, [Cubic()], axes, lambda: budget, _require_room)
