"""The direct solver: a banded Cholesky factor, and the band of its inverse."""

import math
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.threads import cached
from tablekit._kernels import kronecker
from tablekit.linalg._banded import BandedCholesky
from tablekit.smooth.equations import Undetermined
from tablekit.smooth.solvers.protocol import Solution, Solver

# A penalty this many times the data's weight costs Cholesky that share of its 16 digits.
_STIFF = 1e10
_SAFE = 1e3


class BandedSolver(Solver):
    name = "banded"

    @property
    def scan_workers(self) -> int:
        layout = self.penalty.layout
        room = int(checks.memory_limit() / (64 * layout.size * (layout.bandwidth + 1)))
        return max(1, min(self.workers, room)) if layout.size * layout.bandwidth**2 > 5e6 else 1

    @cached
    def gram(self) -> Array:
        return self.equations.tensor(self.penalty)

    @cached
    def stiffness(self) -> Array:
        """For each axis, its penalty's largest entry over the data's typical one, per unit lam."""
        penalty = self.penalty
        typical = self.gram[tuple(slice(None, None, w) for w in penalty.layout.widths)].mean()
        peaks = [
            math.prod(band[:, 0].max() for band in penalty.bands(a))
            for a in range(len(penalty.bases))
        ]
        return np.array(peaks) / typical

    @cached
    def roots(self) -> dict[int, Any]:
        order = np.argsort(self.penalty.layout.positions)
        return {axis: self.penalty.root(axis)[:, order] for axis in self.penalty.axes}

    def cholesky(self, lam: Array) -> BandedCholesky:
        layout, stiff = self.penalty.layout, lam * self.stiffness > _STIFF
        formed = np.where(stiff, _SAFE / self.stiffness.clip(1e-300), lam)
        band = layout.assemble(self.penalty.add_to(self.gram.copy(), formed))
        diagonal = band[:, 0].copy() if not lam[self.penalty.axes].all() else None
        try:
            factor = BandedCholesky._in_place(band, layout.bandwidth)
            if diagonal is not None and (band[:, 0] ** 2 < 1e-11 * diagonal).any():
                raise np.linalg.LinAlgError
        except np.linalg.LinAlgError:
            raise Undetermined.at(lam, layout.size) from None
        if not stiff.any():
            return factor
        from scipy import sparse

        rest = np.sqrt(lam - formed)
        return factor.updated(
            sparse.vstack([rest[a] * self.roots[a] for a in np.flatnonzero(stiff)])
        )

    def factor(self, lam: Array) -> "BandedSolution":
        return BandedSolution(self, lam)


class BandedSolution(Solution):
    def __init__(self, solver: BandedSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.solver, self.factor = solver, solver.cholesky(lam)

    def solve(self, rhs: Array, half: bool = False) -> Array:
        layout = self.penalty.layout
        solved = self.factor.solve(layout.to_band_order(rhs.reshape(len(rhs), -1).T), half=half)
        return layout.from_band_order(solved).T.reshape(rhs.shape)

    @cached
    def complexity(self) -> float:
        return self.factor.logdet - self.penalty_logdet()

    def covariance(self) -> Array:
        return self.penalty.layout.fold(self.factor._inverse())

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.solve(rng.standard_normal((count, *self.penalty.shape)), half=True)

    @cached
    def traces(self) -> Array:
        traces, lam = np.zeros(len(self.lam)), self.lam
        if not self.active:
            return traces
        covariance, ranks = self.covariance().ravel(), self.ranks()
        stiffness = lam * self.solver.stiffness
        *others, stiffest = sorted(self.active, key=lambda axis: stiffness[axis])
        for axis in others:
            if stiffness[axis] <= _STIFF:
                own = lam[axis] * kronecker.dot_product(covariance, self.penalty.bands(axis))
                traces[axis] = ranks[axis] - own
            else:
                # That trace would cancel to noise, so it is taken as the slope it stands for.
                nudge = np.exp(0.02 * (np.arange(len(lam)) == axis))
                lighter, heavier = (
                    self.solver.factor(own).complexity for own in (lam / nudge, lam * nudge)
                )
                traces[axis] = (lighter - heavier) / 0.04
        edf = covariance @ self.solver.gram.ravel()
        traces[stiffest] = edf - self.penalty.nullity(lam) - traces.sum()
        return traces.clip(0)
