"""Chains of nested terms as the core of a model."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit._kernels import graph
from tablekit.engine.bordered.core import Core
from tablekit.engine.bordered.coupling import Coupling, Cross
from tablekit.engine.equations import Equations
from tablekit.engine.levels.crossed import CrossedSolver
from tablekit.engine.levels.forest import Forest, Tier
from tablekit.engine.levels.gram import LevelsGram
from tablekit.engine.levels.nested import LevelsSolver, NestedSolver
from tablekit.engine.solvers.protocol import Request, Solution, Solver

HELD = 1e100  # a `lam` that holds its coefficients at zero


class LevelsCore(Core[LevelsGram]):
    """A chain has at most one fixed term."""

    # For each set of a later fixed term's levels that can shift against the first fixed term's,
    # a row with ones for the former and minus ones for the latter.
    shifts: Matrix | None = None

    def __init__(self, tiers: Sequence[Tier]) -> None:
        self.forest = self.structure = Forest(tiers)
        self.terms = [tier.term for tier in tiers]
        self.size, self.shape = self.forest.size, (self.forest.size,)
        self.random = np.concatenate([[term.random] * term.n_lam for term in self.terms])

    def determined(self, gram: LevelsGram, lam: Array) -> Self:
        fixed = [own for own, free in zip(self.forest.slices, self.free_directions(lam)) if free]
        other = copy.copy(self)
        other.shifts = None
        if len(fixed) > 1:
            from scipy import sparse

            parts = [self._shifts(gram, fixed[0], later) for later in fixed[1:]]
            other.shifts = sparse.vstack(parts, "csr")
        return other

    def _shifts(self, gram: LevelsGram, first: slice, later: slice) -> Matrix:
        from scipy import sparse

        count = self.forest.n_first
        source, start = (gram.links, 0) if first.start < count else (gram.among, count)
        assert source is not None
        met = source[first.start - start : first.stop - start].tocoo()
        inside = (met.col >= later.start - count) & (met.col < later.stop - count)
        rows, columns = (np.asarray(own[inside], np.int32) for own in (met.row, met.col))
        places = np.r_[first, later]
        parent, offset = np.full(len(places), -1, np.intp), first.stop - first.start
        graph.link(parent, rows, 0, columns, offset + count - later.start, len(places))
        shape = graph.number_components(parent), self.size
        signs = np.where(places < first.stop, -1.0, 1.0)
        return sparse.csr_array((signs, (parent, places)), shape)

    @property
    def n_open(self) -> int:
        return 0 if self.shifts is None else int(self.shifts.shape[0])

    def null(self, mix: Array | None = None) -> Array:
        if self.shifts is None:
            return super().null(mix)
        return np.asarray(self.shifts.T.toarray() if mix is None else mix @ self.shifts)

    def times(self, gram: LevelsGram, coef: Array) -> Array:
        out, count = self.forest.times(gram.forest, coef), self.forest.n_first
        if gram.links is not None:
            out[:count] += gram.links @ coef[count:]
            out[count:] += coef[:count] @ gram.links
        if gram.among is not None:
            out[count:] += gram.among @ coef[count:] + coef[count:] @ gram.among
        return out

    def diagonal(self, gram: LevelsGram) -> Array:
        return self.forest.diagonal(gram.forest)

    def free_directions(self, lam: Array) -> list[int]:
        held = lam[[self.forest.ridges.owners[own.start] for own in self.forest.slices]] != 0
        return [term.size * (not own) for term, own in zip(self.terms, held.tolist())]

    def log_range(self, weight: float) -> tuple[Array, Array]:
        return np.zeros(len(self.random)), np.full(len(self.random), np.log(weight))

    def penalties(self, lam: Array, coef: Array) -> Array:
        ridges = self.forest.ridges
        return ridges.summed(ridges.at(lam) * coef**2, len(lam))

    def choose_solver(self, request: Request) -> str:
        return "iterative" if len(self.forest.chains) > 1 else "sparse"

    def solver(
        self, name: str, equations: Equations[LevelsGram], workers: int, seed: int
    ) -> LevelsSolver:
        if len(self.forest.chains) == 1:
            return NestedSolver(equations, self.forest, workers)
        shifts = self.shifts
        unlinked = None if shifts is None else shifts[:, self.forest.n_first :].maximum(0)
        return CrossedSolver(equations, self.forest, workers, seed, unlinked)

    def coupler(self, solver: Solver, cross: Cross) -> Callable[[Solution], Coupling]:
        assert isinstance(solver, LevelsSolver)
        return solver.coupler(cross)

    def unpenalised(
        self, equations: Equations[LevelsGram], lam: Array, cross: Cross
    ) -> Coupling | None:
        if lam.all():
            return None
        solver = self.solver("", equations, 1, 0)
        if isinstance(solver, CrossedSolver):
            solver.tol = 1e-24  # overlaps are told from rounding
        return solver.coupler(cross)(solver.factor(HELD * (lam != 0)))
