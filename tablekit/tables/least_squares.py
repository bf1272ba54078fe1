"""Least squares for the effects of a table: by margins if it is complete, else iteratively."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.sources.blocks import CodedBlock, DenseBlock
from tablekit._core.sources.source import BLOCK, Index, Source
from tablekit._kernels import coded, dense
from tablekit.linalg._krylov import conjugate_gradients
from tablekit.tables import schur
from tablekit.tables.terms import Data, Terms, collapse

TOL = 1e-10
MAX_ITER = 10_000


class Complete(NamedTuple):
    terms: Terms
    squares: float  # about the mean


def complete_effects(source: Source, workers: int) -> Complete | None:
    """The effects of a dense table in one pass; None if it has weights or cells are missing."""
    if source.long or source.weights is not None:
        return None

    def margins(block: DenseBlock) -> tuple[Index, Sequence[Array], float, int]:
        values, _, flipped = block.as_rows()
        *sides, squares = dense.margins(values)
        (leading, last), shape = sides[:: -1 if flipped else 1], block.values.shape[:-1]
        parts = [leading]
        if len(shape) != 1:
            parts = [collapse(leading[None], shape, axis)[0] for axis in range(len(shape))]
        return block.place, [*parts, last], squares, values.size

    sums, blocks = [np.zeros(n) for n in source.shape], []
    for index, parts, squares, size in source.map(margins, workers, cells=source.large_block):
        if not np.isfinite(shortest := min(parts, key=len)).all():
            return None
        blocks.append((squares, size, float(shortest.sum()) / size))
        for total, levels, part in zip(sums, index, parts):
            total[levels] += part
    overall = float(min(sums, key=len).sum() / source.size)
    for total in sums:
        total *= len(total) / source.size
        total -= overall
    squares = sum(own + size * (mean - overall) * (mean - overall) for own, size, mean in blocks)
    return Complete(Terms(overall, sums), squares)


class Design(NamedTuple):
    """What a first pass tells of a table that has holes or weights."""

    totals: list[Array]  # the weight of each level
    mean: float
    n_obs: int

    @property
    def present(self) -> list[Array]:
        return [total > 0 for total in self.totals]

    @property
    def levels(self) -> list[int]:
        """How many levels of each axis have observations."""
        return [int(np.count_nonzero(there)) for there in self.present]

    @classmethod
    def of(cls, data: Data) -> Design:
        source = data.source
        sums = data.sums(Terms.none(source.ndim), range(source.ndim), totals=True)
        checks.require_observations(sums.n_obs, "table")
        if not np.isfinite(sums.deviance):
            source.refuse_infinite(data.workers)
        totals = [weight[0] for weight in sums.weights]
        return cls(totals, float(sums.pulls[0].sum() / totals[0].sum()), sums.n_obs)


class Solved(NamedTuple):
    terms: Terms
    converged: bool
    n_iter: int


class NormalEquations:
    """The equations for the effects of some axes, with the largest axis solved out exactly.

    Conjugate gradients run on the rest. If they are slow, as when levels are linked in a chain,
    a sparse factorisation takes over as their preconditioner.
    """

    def __init__(self, data: Data, design: Design, axes: Sequence[int]) -> None:
        self.data, self.design = data, design
        shape = data.source.shape
        self.largest = max(axes, key=lambda axis: shape[axis])
        self.others = [axis for axis in axes if axis != self.largest]
        self.inverses = [1 / np.where(total > 0, total, np.inf) for total in design.totals]
        self.diagonal = np.concatenate([np.empty(0), *(self.inverses[a] for a in self.others)])
        self.cuts = np.cumsum([shape[axis] for axis in self.others])[:-1]
        self.factored: Callable[[Array], Array] | None = None
        self.tried_factoring = False

    def completed(self, rest: Array, observed: bool) -> Terms:
        """The given effects of the other axes, with the best ones for the largest."""
        effects: list[Array | None] = [None] * self.data.source.ndim
        for axis, effect in zip(self.others, np.split(rest, self.cuts) if rest.any() else ()):
            effects[axis] = effect
        terms = Terms(self.design.mean if observed else 0.0, effects)
        pulls = self.data.sums(terms, [self.largest], observed=observed).pulls[0][0]
        effects[self.largest] = pulls * self.inverses[self.largest]
        return terms

    def imbalance(self, terms: Terms, observed: bool) -> tuple[Array, float]:
        sums = self.data.sums(terms, self.others, observed=observed)
        return np.concatenate([pulls[0] for pulls in sums.pulls]), sums.deviance

    def _exchange(self, axis: int, effect: Array) -> Array:
        source = self.data.source

        def sums(block: CodedBlock) -> Array:
            out = np.zeros(source.shape[axis])
            coded.exchange(block.codes[axis], block.codes[1 - axis], effect, block.weights, out)
            return out

        return reduce(
            iadd, source.map(sums, self.data.workers, cells=max(BLOCK, 6 * source.shape[axis]))
        )

    def apply(self, rest: Array) -> Array:
        source = self.data.source
        # Two axes of long data with nothing missing need only the codes, at half the cost.
        if source.long and source.ndim == 2 and self.design.n_obs == source.size:
            (axis,) = self.others
            largest = self._exchange(self.largest, rest) * self.inverses[self.largest]
            return np.asarray(self.design.totals[axis] * rest - self._exchange(axis, largest))
        return -self.imbalance(self.completed(rest, False), False)[0]

    def precondition(self, residual: Array) -> Array:
        return self.factored(residual) if self.factored else self.diagonal * residual

    def size(self, residual: Array) -> float:
        return float(np.sqrt(residual @ (self.diagonal * residual)))

    def solve(
        self,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        tick: Callable[[], None] = lambda: None,
        start: Array | None = None,
    ) -> Solved:
        """Fit the data or, from a `start`, fit zeros: that ends in the equations' null space."""
        observed = start is None
        rest = np.zeros(len(self.diagonal)) if start is None else start
        n_iter, goal, before = 0, None, np.inf
        while True:
            # Each round begins from the data, so the equations are checked as well as solved.
            terms = self.completed(rest, observed)
            if not self.others:
                return Solved(terms, True, 0)
            residual, deviance = self.imbalance(terms, observed)
            size = self.size(residual)
            if goal is None:
                totals, effect = self.design.totals[self.largest], terms.effects[self.largest]
                rounding = 16 * EPS * np.sqrt(totals @ (effect + terms.overall) ** 2 + deviance)
                goal = tol * size + rounding
            if size <= goal or n_iter >= max_iter or size >= before:
                # A round that gains nothing has met rounding, perhaps a little above the goal.
                return Solved(terms, bool(size <= goal * (100 if size >= before else 1)), n_iter)
            before, n_iter = size, self._iterate(rest, residual, goal / 2, n_iter, max_iter, tick)

    def _iterate(
        self,
        rest: Array,
        residual: Array,
        goal: float,
        n_iter: int,
        max_iter: int,
        tick: Callable[[], None],
    ) -> int:
        """In place. Returns the count of iterations so far."""
        sizes = []
        for _ in conjugate_gradients(self.apply, self.precondition, rest, residual):
            sizes.append(self.size(residual))
            if sizes[-1] <= goal or n_iter >= max_iter:
                break
            if len(sizes) > 4 and sizes[-1] > 0.2 * sizes[-3] and not self.tried_factoring:
                self.tried_factoring, totals = True, self.design.totals
                self.factored = schur.factorise(self.data, totals, self.largest, self.others)
                if self.factored:
                    return self._iterate(rest, residual, goal, n_iter, max_iter, tick)
            n_iter += 1
            tick()
        return n_iter

    def null_vector(self) -> Terms:
        """Random effects that add to zero at every observed cell."""
        start = np.random.default_rng(0).normal(size=len(self.diagonal))
        return self.solve(tol=1e-11, start=start).terms
