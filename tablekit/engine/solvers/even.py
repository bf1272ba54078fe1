"""A stand-in for equations whose data are spread about evenly, in which to look for `lam`.

It is a complete table of the same density, whose fit at some `lam` is the real one. So it is
diagonal in the modes, and a scan of it costs less than one factorisation.
"""

from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.solvers.diagonal import DiagonalSolution, DiagonalSolver
from tablekit.engine.solvers.protocol import Solution
from tablekit.engine.solvers.tensor import TensorSolution, TensorSolver


class GramSolver(TensorSolver):
    """One that works with the band of the Gram matrix: for points, weights or holes."""

    @cached_property
    def _diagonal(self) -> Array:
        return self.penalty.layout.diagonal(self.gram)

    @cached_property
    def coverage(self) -> float:
        """The share of the coefficients that any data touch."""
        return np.count_nonzero(self._diagonal) / self._diagonal.size

    @property
    def density(self) -> float:
        return self.equations.weight / self.penalty.volume / self.coverage

    @cached_property
    def unevenness(self) -> float:
        """The relative variance of the density, from one coefficient with data to the next."""
        data, seen = self._diagonal, self._diagonal > 0
        masses = reduce(np.multiply.outer, [basis.mass[:, 0] for basis in self.penalty.bases])
        # A P-spline's mass leaves out how its functions overlap, and so is like no data at all.
        overlap = self.equations.weight / data.sum() / (self.penalty.volume / masses.sum())
        if abs(overlap - 1) > 0.1:
            return np.inf
        return float(np.vdot(data, data / masses) * masses.sum(where=seen) / data.sum() ** 2 - 1)

    @property
    def is_even(self) -> bool:
        return self.unevenness < 0.5

    @property
    def is_very_even(self) -> bool:
        """The stand-in's complexity is out by about this share at a light `lam`."""
        return self.unevenness < 0.05

    @property
    def has_stand_in(self) -> bool:
        return len(self.penalty.axes) > 1 and self.is_even

    def stand_in(self, near: Solution | None) -> EvenSolver:
        assert near is None or isinstance(near, TensorSolution)
        return EvenSolver(self, near, near.explained if near else 0.0)


class EvenSolver(DiagonalSolver):
    """Without a solution to be `near`, the holes hold the unpenalised fit."""

    offset = 0.0  # of what it explains

    def __init__(self, real: GramSolver, near: TensorSolution | None, explained: float) -> None:
        self.coverage, density = real.coverage, real.density
        super().__init__(replace(real.equations, gram=density), real.penalty)
        own = 0.0
        if near is not None:
            self.rhs = density * near.amounts + self.penalty.sums_to_modes(near.total_gradient)
            own = self.factor(near.lam).explained
        # It must not promise to explain more than is left.
        promised = float(np.vdot(self.rhs, self.rhs)) / density - own
        share = min((real.equations.squares - explained) / max(promised, 1e-300), 1)
        self.rhs = self.rhs * max(share, 0) ** 0.5
        self.offset = explained - share * own

    def factor(self, lam: Array) -> EvenSolution:
        return EvenSolution(self, lam)


class EvenSolution(DiagonalSolution):
    noise = 0.1

    def __init__(self, solver: EvenSolver, lam: Array) -> None:
        super().__init__(solver, lam)
        self.explained += solver.offset
        self.coverage = solver.coverage

    @cached_property
    def complexity(self) -> float:
        return self.coverage * self.spectrum.relative_logdet(self.weight)

    @cached_property
    def traces(self) -> Array:
        return self.coverage * super().traces
