"""How many coefficients each axis gets: as asked, or as many as the data turn out to need."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit.engine import solvers
from tablekit.engine.irls import Fitted, axis_edf
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.axis_basis import Compiled
from tablekit.terms.bases import Cyclic, Factor, Placement, PSpline, Whittaker

HUNGRY = 0.6  # an axis that uses this share of its coefficients gets more
STARVED = 0.85  # and at this share, a cap is worth a warning
_MOST_COEFFICIENTS = 2e6
_MOST_FLOPS = 6e9  # in a banded factorisation


def planned_layout(specs: Sequence[Any], sizes: Sequence[int]) -> TensorLayout:
    def band(spec: Any) -> int:
        if isinstance(spec, PSpline | Whittaker):
            return 1 + max(spec.order, getattr(spec, "degree", 0))
        return 1 if isinstance(spec, Factor) else 4

    widths = [min(band(spec), size) for spec, size in zip(specs, sizes)]
    return TensorLayout(sizes, widths, [isinstance(spec, Cyclic) for spec in specs])


def warn_of_cap(k: int, title: str) -> None:
    checks.warn(
        f"k={k} for {title} is the most that is chosen automatically for these data, and the fit "
        "uses nearly all of it; pass a larger k to follow finer detail",
        checks.BasisSizeWarning,
    )


def _share(edf: float, basis: Compiled) -> float:
    """Of the penalised directions, how much is in use."""
    return (edf - basis.nullity) / (basis.size - basis.nullity)


class Sizer:
    def __init__(
        self, specs: Sequence[Any], axes: Sequence[Placement], solver: str, gridded: bool
    ) -> None:
        self.specs, self.axes, self.solver, self.gridded = specs, axes, solver, gridded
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

    def compile(self, sizes: Sequence[int]) -> list[Compiled]:
        if math.prod(sizes) * 4 ** len(sizes) > 2**20:
            solvers.require_room(planned_layout(self.specs, sizes), self.solver, self.gridded)
        return [spec._compile(k, axis) for spec, k, axis in zip(self.specs, sizes, self.axes)]

    def _largest(
        self, base: Sequence[int], growing: Sequence[int], top: int, n_obs: int, flops: float
    ) -> list[int]:
        """`base`, with the growing axes raised together (up to `top`) as far as the caps allow."""

        def sizes(k: int) -> list[int]:
            return [
                max(own, min(k, self.limits[a][1])) if a in growing else own
                for a, own in enumerate(base)
            ]

        low, high = 0, min(top, self.longest)
        while low < high:
            middle = (low + high + 1) // 2
            layout = planned_layout(self.specs, sizes(middle))
            fits = (
                layout.size <= min(n_obs / 2, _MOST_COEFFICIENTS)
                and solvers.banded_flops(layout) <= flops
            )
            # A curve needs three knots, however few the data and many the axes.
            low, high = (
                (middle, high)
                if fits or (middle <= 3 and layout.size < min(n_obs, 2500))
                else (low, middle - 1)
            )
        return sizes(low)

    def fit(
        self, count: Callable[[], int], run: Callable[[list[Compiled]], Fitted]
    ) -> tuple[list[Compiled], Fitted, bool]:
        """Fit at the right sizes; also returns whether a cap held them back."""
        sizes = [least for least, _ in self.limits]
        if not self.open:
            bases = self.compile(sizes)
            return bases, run(bases), False
        # Start large: a small basis cannot see the fine wave that would call for a larger one.
        n_obs = count()
        sizes = self._largest(sizes, self.open, 1000, n_obs, np.clip(2000.0 * n_obs, 1e8, 1e9))
        for _ in range(12):
            bases = self.compile(sizes)
            fitted = run(bases)
            used = {
                axis: axis_edf(fitted, bases, axis)
                for axis in self.open
                if bases[axis].root is not None
            }
            hungry = [
                a
                for a, edf in used.items()
                if edf > HUNGRY * sizes[a] and sizes[a] < self.limits[a][1]
            ]
            if not hungry:
                return bases, fitted, False
            # Axes with coefficients to spare make room for the others.
            base = [
                min(k, max(8, int(3 * used[a]))) if a in used and a not in hungry else k
                for a, k in enumerate(sizes)
            ]
            flops = np.inf if fitted.solver == "diagonal" else _MOST_FLOPS
            larger = self._largest(base, hungry, 2 * max(sizes[a] for a in hungry), n_obs, flops)
            if all(larger[axis] < min(1.1 * sizes[axis], self.limits[axis][1]) for axis in hungry):
                break
            sizes = larger
        equations = fitted.solution.equations
        exact = fitted.pearson * equations.n_obs <= 1e-6 * equations.squares
        starved = [
            axis for axis in hungry if _share(used[axis], bases[axis]) > STARVED and not exact
        ]
        if starved:
            warn_of_cap(bases[starved[0]].size, self.axes[starved[0]].title)
        return bases, fitted, bool(starved)
