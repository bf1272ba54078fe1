"""A multigrid cycle: the preconditioner that reaches into large gaps.

Each level is smoothed by an incomplete Cholesky factor. That is exact for a Kronecker product, so
it copes with the spline's own ill-conditioning, with unequal lam and with uneven weights.
It never overshoots, so the cycle is positive definite whatever the data.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import even_slices
from tablekit._kernels import stencil
from tablekit.engine.solvers.coarsening import Level
from tablekit.linalg._banded import BandedCholesky
from tablekit.linalg._krylov import LANES
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.rows import Rows, contract, expand

_DIRECT_FLOPS = 1e8
# Along an axis this stiff the fit is so smooth that half the coefficients carry it.
_STIFF = 1e8


@lru_cache(16)
def _fill_plan(diagonals: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Where the products of a column's entries land, as `stencil.incomplete_factor` reads it."""
    offsets = np.array(diagonals)
    places = np.unique(np.abs(np.subtract.outer(offsets, offsets)))
    runs = [np.empty((0, 4), np.intp)]
    for b in range(1, len(offsets)):
        targets = np.searchsorted(places, offsets[b:] - offsets[b])
        starts = np.flatnonzero(np.diff(targets, prepend=-2) != 1)
        lengths = np.diff(starts, append=len(targets))
        runs.append(
            np.column_stack([np.full(len(starts), b), b + starts, targets[starts], lengths])
        )
    dropped = np.flatnonzero(~np.isin(places, offsets))
    return (
        np.concatenate(runs),
        np.searchsorted(places, offsets),
        np.column_stack([dropped, places[dropped]]),
    )


def _incomplete_factor(matrix: Array, offsets: Array) -> Array:
    plan, factor, scales = _fill_plan(tuple(offsets.tolist())), matrix.copy(), np.sqrt(matrix[:, 0])
    # Columns go in stretches, between which Ctrl-C is heard.
    for part in even_slices(len(matrix), int(1e9) // len(offsets) ** 2):
        if not stencil.incomplete_factor(factor, offsets, *plan, scales, part.start, part.stop):
            raise np.linalg.LinAlgError("the matrix is not positive definite")
    return factor


def _restricted(
    x: Array, fine: TensorLayout, rows: Sequence[Rows | None], coarse: TensorLayout
) -> Array:
    grid = fine.from_band_order(x).reshape(*fine.sizes, LANES)
    return coarse.to_band_order(contract(grid, rows).reshape(-1, LANES))


def _refined(
    x: Array, fine: TensorLayout, rows: Sequence[Rows | None], coarse: TensorLayout
) -> Array:
    grid = coarse.from_band_order(x).reshape(*coarse.sizes, LANES)
    return fine.to_band_order(expand(grid, rows).reshape(-1, LANES))


class Cycle:
    """A near inverse of one level's matrix, on vectors in band order."""

    def __init__(self, level: Level, lam: Array, top: bool = True) -> None:
        self.layout = layout = level.layout
        tensor = level.tensor(lam)
        small = layout.flops <= _DIRECT_FLOPS
        # Halving only the stiffest axes evens out the penalties as the levels coarsen.
        stiffness = np.where(
            [rung.coarser is not None for rung in level.rungs], lam * level.stiffness, 0
        )
        below = (
            None
            if small
            else level.coarser(stiffness >= min(stiffness.max() / 30, stiffness.max() - 1))
        )
        self.matrix = layout.assemble_diagonals(tensor) if top or not small else np.empty(0)
        self.direct = (
            BandedCholesky._in_place(layout.assemble(tensor), layout.bandwidth) if small else None
        )
        del tensor
        if self.direct:
            return
        self.factor = _incomplete_factor(self.matrix, layout.offsets)
        self.coarse: Cycle | None = Cycle(below[0], lam, False) if below else None
        self.rows = below[1] if below else []

    def multiply(self, x: Array, rhs: Array | None = None) -> Array:
        return stencil.multiply(self.matrix, self.layout.offsets, x, rhs)

    def _smoothed(self, residual: Array) -> Array:
        stencil.smooth(self.factor, self.layout.offsets, residual)
        return residual

    def __call__(self, residual: Array) -> Array:
        if self.direct:
            return np.ascontiguousarray(self.direct.solve(residual))
        x = self._smoothed(residual.copy())
        if self.coarse:
            transfer = self.layout, self.rows, self.coarse.layout
            x += _refined(
                self.coarse(_restricted(self.multiply(x, residual), *transfer)), *transfer
            )
            x += self._smoothed(self.multiply(x, residual))
        return x


class Multigrid:
    """The equations on the coarsest level that carries their solution, and its cycle."""

    def __init__(self, finest: Level, lam: Array) -> None:
        self.layout, self.descent, level = finest.layout, [], finest
        while below := level.coarser(lam * level.stiffness > _STIFF):
            self.descent.append((level.layout, below[1], below[0].layout))
            level = below[0]
        self.cycle = Cycle(level, lam)

    def down(self, lanes: Array) -> Array:
        """Right-hand sides, in C order, as those of the cycle."""
        lanes = self.layout.to_band_order(lanes)
        for transfer in self.descent:
            lanes = _restricted(lanes, *transfer)
        return lanes

    def up(self, x: Array) -> Array:
        for transfer in reversed(self.descent):
            x = _refined(x, *transfer)
        return self.layout.from_band_order(x)
