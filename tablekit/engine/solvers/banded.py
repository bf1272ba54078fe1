"""The direct solver: a banded Cholesky factor, and the band of its inverse."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.typing import Matrix
from tablekit._kernels import kronecker
from tablekit.engine.equations import Undetermined
from tablekit.engine.solvers.even import GramSolver
from tablekit.engine.solvers.pencil import Pencil
from tablekit.engine.solvers.projection import Linear, Stiffener
from tablekit.engine.solvers.tensor import TensorSolution
from tablekit.linalg._banded import BandedCholesky

# A penalty this many times what holds its null space costs Cholesky that share of its 16 digits.
_REFINE = 1e6  # from here, solutions are corrected against the penalty's root
_STIFF = 2e12  # and from here, the matrix is never formed
_STIFF_EARLY = 1e9  # sooner where that costs little, or knots are extremely uneven
# In operations of a dense factorisation: those of a rotation, and of passing over an answer.
_ROTATION, _PASSES = 10, 50
_WORTH_A_STAND_IN = 1e7
_CROWDED = 100  # the squared ratio of an even gap between knots to a typical one
_PENCIL = 56  # coefficients


class BandedSolver(GramSolver):
    name = "banded"

    @property
    def scan_workers(self) -> int:
        layout = self.penalty.layout
        room = int(checks.memory_limit() / (64 * layout.size * (layout.bandwidth + 1)))
        return max(1, min(self.workers, room)) if layout.flops > 5e6 else 1

    @property
    def has_stand_in(self) -> bool:
        worth = self.penalty.layout.flops > _WORTH_A_STAND_IN and super().has_stand_in
        return worth and self.is_very_even  # or it could hide a valley

    @property
    def limit(self) -> float:
        wide = self.penalty.layout.bandwidth >= 16
        return _STIFF if wide and max(self._balance[2]) < 1e8 else _STIFF_EARLY

    @cached_property
    def _balance(self) -> tuple[Array, Array, list[float]]:
        penalty = self.penalty
        typical = self._diagonal.mean()
        heavy = np.exp(penalty.log_range(self.equations.weight)[1])
        peaks = np.zeros(len(heavy))
        for axis, bands in penalty.products:
            peaks[axis] += math.prod(band[:, 0].max() for band in bands)
        return (
            peaks / typical,
            heavy,
            [basis.crowding**2 for basis in penalty.bases],
        )

    def stiffness(self, lam: Array) -> Array:
        """For each axis, its penalty's largest entry over the data's typical one."""
        unit, heavy, crowding = self._balance
        if len(lam) == 1 or max(crowding) < _CROWDED:
            return lam * unit
        # Functions that span a void have next to no data: only their own axis's penalty holds them.
        slack = np.minimum(crowding, heavy / lam.clip(1e-300 * heavy)).clip(1)
        return lam * unit * (slack.prod() / slack)

    @cached_property
    def _square_roots(self) -> tuple[BandedCholesky, dict[int, Any]]:
        """Of the data's part, made definite by no more than its rounding, and of each penalty."""
        layout = self.penalty.layout
        band, order = layout.assemble(self.gram), np.argsort(layout.positions)
        band[:, 0] = band[:, 0] * (1 + 4 * EPS * layout.n_diagonals) + 1e-100 * band[:, 0].max()
        roots = {axis: self.penalty.root(axis)[:, order] for axis in self.penalty.axes}
        return BandedCholesky._in_place(band, layout.bandwidth), roots

    @cached_property
    def _pieces(self) -> tuple[Array, Array] | None:
        """The data's band and each penalty's, where summing those is quicker than assembly."""
        penalty, layout = self.penalty, self.penalty.layout
        if layout.size * layout.bandwidth > 2**13:
            return None
        units = (
            penalty.add_to(np.zeros(layout.shape), lam) for lam in np.eye(len(self._balance[0]))
        )
        return layout.assemble(self.gram).ravel(), np.array(
            [layout.assemble(t).ravel() for t in units]
        )

    def pencil(self, lam: float) -> Pencil | None:
        penalty, layout = self.penalty, self.penalty.layout
        if len(penalty.axes) > 1 or layout.size > _PENCIL or self._pieces is None:
            return None
        if max(self._balance[2]) > _CROWDED:  # the modes would lose their digits
            return None
        (data, units), rows = self._pieces, np.arange(layout.size)[:, None]
        bands = np.array([data, units[penalty.axes[0]]]).reshape(2, layout.size, -1)
        upper = np.zeros((2, layout.size, layout.size + bands.shape[2]))
        upper[:, rows, rows + np.arange(bands.shape[2])] = bands
        gram, roughness = upper[:, :, : layout.size].swapaxes(1, 2)
        rank = layout.size - penalty.nullity(np.ones(len(units)))
        return Pencil.of(
            gram, roughness, layout.to_band_order(self.equations.rhs.ravel()), lam, rank
        )

    def _formed(self, lam: Array) -> BandedCholesky:
        layout = self.penalty.layout
        if self._pieces is None:
            band = layout.assemble(self.penalty.add_to(self.gram.copy(), lam))
        else:
            band = (self._pieces[0] + lam @ self._pieces[1]).reshape(layout.size, -1)
        diagonal = None if all(lam[axis] for axis in self.penalty.axes) else band[:, 0].copy()
        factor = BandedCholesky._in_place(band, layout.bandwidth)
        if diagonal is not None and (band[:, 0] ** 2 < 1e-11 * diagonal).any():
            raise np.linalg.LinAlgError
        return factor

    def cholesky(self, lam: Array, stiffness: Array) -> BandedCholesky:
        try:
            if max(stiffness.tolist()) <= self.limit:
                return self._formed(lam)
            from scipy import sparse

            if not lam[self.penalty.axes].all():
                self._formed(lam / stiffness.clip(1))  # to learn whether the data suffice
            base, roots = self._square_roots
            return base.updated(sparse.vstack([lam[axis] ** 0.5 * roots[axis] for axis in roots]))
        except np.linalg.LinAlgError:
            raise Undetermined.at(lam, self.penalty.layout.size) from None

    def factor(self, lam: Array) -> BandedSolution:
        return BandedSolution(self, lam)


class _BandedSprings:
    """Springs on rows within the band, in its order. Rotations keep the digits at any stiffness."""

    def __init__(
        self, solver: BandedSolver, free: BandedCholesky, rows: Matrix, stiffness: Array
    ) -> None:
        self.layout, self.gram, self.free = solver.penalty.layout, solver.gram, free
        self.rows, self.stiffness = rows, stiffness
        self.factor = free.updated(rows * np.sqrt(stiffness)[:, None])

    def pull(self, gaps: Array) -> tuple[Array, Array]:
        move = self.factor.solve(self.rows.T @ (self.stiffness * gaps))
        return self.layout.from_band_order(move), self.stiffness * (gaps - self.rows @ move)

    def lost(self, times: Linear) -> Array:
        fall = self.layout.fold(self.free._inverse() - self.factor._inverse())
        return np.full(self.layout.size, np.vdot(fall, self.gram) / self.layout.size)


class BandedSolution(TensorSolution):
    def __init__(self, solver: BandedSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.solver, self.stiffness = solver, solver.stiffness(lam)
        self.factor = solver.cholesky(lam, self.stiffness)
        worst = max(self.stiffness.tolist())
        self.rough = _REFINE < worst <= solver.limit
        if self.rough:
            self.noise = min(2e-13 * worst, 0.01)

    @cached_property
    def step(self) -> Array:
        equations, penalty = self.equations, self.penalty
        step = self.solve(equations.rhs[None])[0]
        for _ in range(2 * self.rough):
            left = equations.rhs - self.times(step) - penalty.gradient(self.lam, step)
            step = step + self.solve(left[None])[0]
        return step

    def solve(self, rhs: Array, half: bool = False) -> Array:
        layout = self.penalty.layout
        rows = layout.to_band_order(rhs.reshape(len(rhs), -1).T).T.copy()
        self.factor._solve_rows(rows, half)
        return layout.from_band_order(rows.T).T.reshape(rhs.shape)

    @cached_property
    def complexity(self) -> float:
        return self.factor.logdet - self.penalty_logdet()

    def covariance(self) -> Array:
        return self.penalty.layout.fold(self.factor._inverse())

    def stiffener(self, rows: Matrix) -> Stiffener:
        layout = self.penalty.layout
        ordered, count = rows[:, np.argsort(layout.positions)].sorted_indices(), rows.shape[0]
        spans = ordered.indices[ordered.indptr[1:] - 1] - ordered.indices[ordered.indptr[:-1]]
        dense = count**3 / 3 + _PASSES * count * layout.size
        rotated = _ROTATION * layout.size * (layout.bandwidth + 8) ** 2
        if spans.max() > layout.bandwidth or dense < rotated:
            return super().stiffener(rows)
        return partial(_BandedSprings, self.solver, self.factor, ordered)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.solve(rng.standard_normal((count, *self.penalty.shape)), half=True)

    @cached_property
    def traces(self) -> Array:
        traces, lam = np.zeros(len(self.lam)), self.lam
        if not self.active:
            return traces
        covariance = self.covariance().ravel()
        stiffness = self.stiffness.tolist()
        *others, stiffest = sorted(self.active, key=stiffness.__getitem__)
        for axis in others:
            if stiffness[axis] <= _STIFF_EARLY:
                own = lam[axis] * kronecker.dot_product(covariance, self.penalty.bands[axis])
                traces[axis] = self.ranks[axis] - own
            else:
                # That trace would cancel to noise, so it is taken as the slope it stands for.
                nudge = np.exp(0.05 * (np.arange(len(lam)) == axis))
                lighter, heavier = (
                    self.solver.factor(own).complexity for own in (lam / nudge, lam * nudge)
                )
                traces[axis] = (lighter - heavier) / 0.1
        edf = covariance @ self.solver.gram.ravel()
        traces[stiffest] = edf - self.nullity - sum(traces.tolist())
        return np.maximum(traces, 0)
