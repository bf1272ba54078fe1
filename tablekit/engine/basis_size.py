"""How many coefficients each term gets: as asked, or as many as the data turn out to need."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.source import Source
from tablekit.engine import solvers
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import Settings
from tablekit.engine.model import Usage
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.bases import Basis, Cyclic, Factor, Placement, PSpline, Whittaker
from tablekit.terms.radial_basis import nullity, truncated_basis
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term
from tablekit.terms.thin_plate import ThinPlate

_GROW_AT = 0.6  # a basis that uses this share of its coefficients gets more
_WARN_AT = 0.85  # and at this share, a cap is worth a warning
_MOST_FLOPS = 6e9  # in a banded factorisation
_ROUNDS = 12
_ALL_KNOTS = 2000  # up to this many distinct points all serve as a thin plate's knots, as in mgcv
_TOO_WIDE = (
    "x spans too wide a range for a thin plate to resolve its close points; "
    "drop the far ones, transform x, or use smooth_points"
)


class Budget(NamedTuple):
    """The coefficients that a term may start with and grow to, if the data are enough."""

    n_obs: float
    first: float = np.inf
    most: float = 2e6


class Sizer:
    """A term that may grow. This one is fixed."""

    def __init__(self, term: Term) -> None:
        self.term = term

    def grow(self, usage: Usage, solver: str) -> bool:
        """Replace `term` by a larger one, if it needs more knots and may have them."""
        return False

    def binding_cap(self, usage: Usage) -> tuple[int, str] | None:
        """The size and title of a basis that needs more knots than it may have."""
        return None


class Grown(NamedTuple):
    fitted: Fitted
    settings: Settings
    capped: bool  # whether a cap held a basis back


def fit_growing(
    sizers: Sequence[Sizer],
    run: Callable[[list[Term], Settings], Fitted],
    source: Source,
    settings: Settings,
    workers: int,
) -> Grown:
    """Fit at the right sizes."""
    for _ in range(_ROUNDS):
        fitted = run([sizer.term for sizer in sizers], settings)
        usages = [fitted.model.usage(fitted.solution, sizer.term) for sizer in sizers]
        if not sum(sizer.grow(usage, fitted.solver) for sizer, usage in zip(sizers, usages)):
            break
    equations = fitted.solution.equations
    if fitted.pearson * equations.n_obs <= 1e-6 * equations.squares:
        return Grown(fitted, settings, False)  # an exact fit leaves no detail to follow
    caps = [cap for sizer, usage in zip(sizers, usages) if (cap := sizer.binding_cap(usage))]
    for k, title in caps:
        checks.warn(
            f"k={k} for {title} is the most that is chosen automatically for these data, and the "
            "fit uses nearly all of it; pass a larger k to follow finer detail",
            checks.BasisSizeWarning,
        )
    return Grown(fitted, settings, bool(caps))


def planned_layout(specs: Sequence[Basis], sizes: Sequence[int]) -> TensorLayout:
    def band(spec: Basis) -> int:
        if isinstance(spec, PSpline | Whittaker):
            return 1 + max(spec.order, getattr(spec, "degree", 0))
        return 1 if isinstance(spec, Factor) else 4

    widths = [min(band(spec), size) for spec, size in zip(specs, sizes)]
    return TensorLayout(sizes, widths, [isinstance(spec, Cyclic) for spec in specs])


class TensorSizer(Sizer):
    term: Tensor

    def __init__(
        self,
        name: str,
        columns: Sequence[Hashable],
        specs: Sequence[Basis],
        axes: Sequence[Placement],
        budget: Callable[[], Budget],
        require_room: Callable[[TensorLayout], None],
    ) -> None:
        """The `budget` may cost a pass over the data, so it is asked only if a size is open."""
        self.name, self.columns, self.specs, self.axes = name, columns, specs, axes
        self.require_room = require_room
        # The least and the greatest size of each axis.
        self.limits = [
            (len(axis.distinct),) * 2
            if isinstance(spec, Whittaker | Factor)
            else (spec.k, spec.k)
            if spec.k
            else spec._sizes(len(axis.distinct))
            for spec, axis in zip(specs, axes)
        ]
        self.open = [axis for axis, (least, most) in enumerate(self.limits) if least < most]
        self.longest = 100_000 if sum(not isinstance(s, Factor) for s in specs) == 1 else 1500
        sizes = [least for least, _ in self.limits]
        self.budget = budget() if self.open else Budget(0)
        if self.open:
            # Start large: a small basis cannot see the fine wave that would call for a larger one.
            flops = np.clip(2000.0 * self.budget.n_obs, 1e8, 1e9)
            sizes = self._largest(sizes, self.open, 1000, self.budget.first, flops)
        self._compile(sizes)

    def _compile(self, sizes: Sequence[int]) -> None:
        if math.prod(sizes) * 4 ** len(sizes) > 2**20:
            self.require_room(planned_layout(self.specs, sizes))
        bases = [spec._compile(k, axis) for spec, k, axis in zip(self.specs, sizes, self.axes)]
        self.term = Tensor(self.name, self.columns, bases)

    def _largest(
        self, base: Sequence[int], growing: Sequence[int], top: int, most: float, flops: float
    ) -> list[int]:
        """`base`, with the growing axes raised together (up to `top`) as far as the caps allow."""

        def sizes(k: int) -> list[int]:
            return [
                max(own, min(k, self.limits[a][1])) if a in growing else own
                for a, own in enumerate(base)
            ]

        low, high, n_obs = 0, min(top, self.longest), self.budget.n_obs
        while low < high:
            middle = (low + high + 1) // 2
            layout = planned_layout(self.specs, sizes(middle))
            fits = layout.size <= min(n_obs / 2, most, self.budget.most)
            fits = fits and solvers.banded_flops(layout) <= flops
            # A curve needs three knots, however few the data and many the axes.
            fits = fits or (middle <= 3 and layout.size < min(n_obs, 2500))
            low, high = (middle, high) if fits else (low, middle - 1)
        return sizes(low)

    def _used(self, usage: Usage) -> dict[int, float]:
        """How many degrees of freedom the fit would spend along each open axis alone."""
        bases, penalty = self.term.bases, self.term.penalty
        axes = [axis for axis in self.open if bases[axis].root is not None]
        if len(penalty.axes) == 1:
            return {axis: usage.edf * bases[axis].size / self.term.size for axis in axes}
        density = usage.weight / penalty.volume
        return {
            axis: float(np.sum(density / (density + usage.lam[axis] * bases[axis].modes.values)))
            for axis in axes
        }

    def _needing_knots(self, used: dict[int, float]) -> list[int]:
        sizes = self.term.penalty.shape
        return [a for a in used if used[a] > _GROW_AT * sizes[a] and sizes[a] < self.limits[a][1]]

    def grow(self, usage: Usage, solver: str) -> bool:
        used, sizes = self._used(usage), self.term.penalty.shape
        if not (needy := self._needing_knots(used)):
            return False
        # Axes with coefficients to spare make room for the others.
        base = [
            min(k, max(8, int(3 * used[a]))) if a in used and a not in needy else k
            for a, k in enumerate(sizes)
        ]
        flops = np.inf if solver == "diagonal" else _MOST_FLOPS
        larger = self._largest(base, needy, 2 * max(sizes[a] for a in needy), np.inf, flops)
        if all(larger[axis] < min(1.1 * sizes[axis], self.limits[axis][1]) for axis in needy):
            return False
        self._compile(larger)
        return True

    def binding_cap(self, usage: Usage) -> tuple[int, str] | None:
        used = self._used(usage)
        for axis in self._needing_knots(used):
            basis = self.term.bases[axis]
            if used[axis] - basis.nullity > _WARN_AT * (basis.size - basis.nullity):
                return basis.size, self.axes[axis].title
        return None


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
        self._compile(k or int(min(self.most, free + 200, max(budget.first, free + 2))))

    def _compile(self, size: int) -> None:
        points = self.points
        count = len(points) if len(points) <= _ALL_KNOTS else min(len(points), max(1000, 4 * size))
        checks.require_memory(4.0 * count**2, f"k={size}", "lower k, or use smooth_points")
        # All the points, or one from each stretch of their sorted order.
        edges = np.arange(count + 1) * len(points) // count
        knots = points[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
        basis, roughness = truncated_basis(knots, size)
        if not roughness.any():
            raise ValueError(_TOO_WIDE)
        self.size, self.term = size, ThinPlate(self.name, self.columns, basis, roughness)

    def grow(self, usage: Usage, solver: str) -> bool:
        if self.term.size < self.size // 2 and usage.edf > _GROW_AT * self.term.size:
            raise ValueError(_TOO_WIDE)
        if self.size == self.most or usage.edf < _GROW_AT * self.size:
            return False
        self._compile(min(2 * self.size, self.most))
        return True

    def binding_cap(self, usage: Usage) -> tuple[int, str] | None:
        binds = not self.given and self.size < len(self.points) and usage.edf > _WARN_AT * self.size
        return (self.size, self.name) if binds else None
