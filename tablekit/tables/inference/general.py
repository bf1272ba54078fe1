"""The errors of a table's fit from the engine's solution, whatever its holes and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import CodedBlock
from tablekit._core.sources.source import Source
from tablekit._core.threads import count_workers
from tablekit._core.typing import Matrix
from tablekit.engine.bordered import covariance, satterthwaite
from tablekit.engine.bordered.model import BorderedModel, Sums
from tablekit.engine.model import Writer
from tablekit.engine.solvers.protocol import Solution
from tablekit.tables.inference.linear import axis_of, covariates_of, factors_of, with_factors
from tablekit.tables.model import Model, Smoothness
from tablekit.terms.by import Multiplied

_DRAWS = 400  # which give a standard error to 4%
_AT_ONCE = 16  # of them, since each is as long as all the coefficients


class _Combinations(NamedTuple):
    """Of the coefficients, one for each level: ``own + mix @ shared``."""

    own: Matrix
    mix: Array
    shared: Array

    def plus(self, mix: Array, shared: Array) -> _Combinations:
        return _Combinations(self.own, np.hstack([self.mix, mix]), np.vstack([self.shared, shared]))

    def averaged(self, members: Array) -> Array:
        """Over each set of levels; `members` is levels x sets."""
        shares = members.T / members.sum(axis=0).clip(1)[:, None]
        return np.asarray(shares @ self.own + shares @ self.mix @ self.shared)


@dataclass(frozen=True, eq=False)
class General:
    """`Errors`. `blocks` has the connected block of each level that is averaged over, else -1."""

    model: BorderedModel
    equations: Sums
    lam: Array
    factors: Sequence[Array]
    blocks: Sequence[Array]
    workers: int | None = None
    splines: Smoothness | None = None

    @classmethod
    def of(
        cls,
        model: BorderedModel,
        solution: Solution,
        factors: Sequence[Array],
        blocks: Sequence[Array],
        workers: int,
        splines: Smoothness | None = None,
    ) -> Self:
        errors = cls(model, solution.equations, solution.lam, factors, blocks, workers, splines)
        vars(errors)["solution"] = solution
        return errors

    def at(self, fit: Model) -> Self:
        """For cells of the same fit with its smooth axes at other places."""
        errors = replace(self, factors=factors_of(fit), splines=fit.smoothness)
        vars(errors).update(solution=self.solution, _writer=self._writer)
        return errors

    @cached_property
    def _covariates(self) -> Sequence[Array]:
        return covariates_of(self.factors, self.splines, list(map(len, self.blocks)))

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"workers": None}

    @cached_property
    def solution(self) -> Solution:
        solver = self.model.solver("", self.equations, count_workers(self.workers), 0)
        return solver.factor(self.lam)

    @property
    def edf(self) -> float:
        return self.solution.edf

    @property
    def approximate(self) -> bool:
        return not self.solution.exact

    def _selected(self, axis: int, by: tuple[int, int] | None = None) -> Matrix:
        """Levels x coefficients: an axis's main effect, or what multiplies the other's factor."""
        from scipy import sparse

        shape = len(self.blocks[axis]), self.model.shape[0]
        for term, own in zip(self.model.terms, self.model.slices):
            multiplier = term.columns[-1] if isinstance(term, Multiplied) else None
            if axis_of(term) != axis or multiplier != by:
                continue
            if smooth := self.splines and self.splines.axes[axis]:
                rows = smooth.basis.rows(smooth.coordinates).sparse()
                return sparse.csr_array((rows.data, rows.indices + own.start, rows.indptr), shape)
            if term.grouping:
                places = term.grouping.cells.astype(np.intp), np.arange(own.start, own.stop)
                return sparse.csr_array((np.ones(term.size), places), shape)
        return sparse.csr_array(shape)

    def _is_fixed(self, axis: int) -> bool:
        return any(axis_of(term) == axis and not term.random for term in self.model.terms)

    def _counted(self, axis: int) -> Array:
        return np.asarray(self.blocks[axis][:, None] >= 0)

    def _plain(self, own: Matrix) -> _Combinations:
        return _Combinations(own, np.empty((own.shape[0], 0)), np.empty((0, own.shape[1])))

    def _margin(self, axis: int) -> _Combinations:
        """Each level's effect, and its part of the product averaged over the other axis."""
        margin, other = self._plain(self._selected(axis)), 1 - axis
        for k in range(len(self.factors[0]) if self.factors else 0):
            counted = self._counted(other)
            mean = self.factors[other][k, counted[:, 0]].mean()
            margin = margin._replace(own=margin.own + mean * self._selected(axis, (other, k)))
            theirs = self._plain(self._selected(other, (axis, k))).averaged(counted)
            margin = margin.plus(self.factors[axis][k, :, None], theirs)
        return margin

    def _variances(self, rows: _Combinations) -> Array:
        solution, (own, mix, shared) = self.solution, rows
        if self.factors and not solution.exact:
            # How the factors are turned is all but open. It cancels in each draw, as it would not
            # between a sampled variance and exact covariances.
            rng, squares = np.random.default_rng(0), np.zeros(own.shape[0])
            for _ in range(_DRAWS // _AT_ONCE):
                draws = solution.draw(_AT_ONCE, rng).T
                squares += np.sum((own @ draws + mix @ (shared @ draws)) ** 2, axis=1)
            return squares / _DRAWS
        variances = covariance.of_combinations(solution, own)
        if len(shared):
            solved = solution.solve(shared).T
            variances += np.sum(mix * (2 * (own @ solved) + mix @ (shared @ solved)), axis=1)
        return variances

    def of_effects(self, axis: int) -> Array:
        if not self._selected(axis).nnz:
            return np.zeros(len(self.blocks[axis]))
        rows, count = self._margin(axis), int(self.blocks[0].max()) + 1
        if not self._is_fixed(axis):
            return self._variances(rows)
        what = f"the errors of effects in {count:,} blocks that share no level"
        checks.require_memory(6.0 * count * self.model.shape[0], what, "fit each block by itself")
        members = [own[:, None] == np.arange(count) for own in self.blocks]
        # As in the report: later axes sum to zero in each block, and the first carries its level.
        for later in range(1, len(members) if count > 1 and not axis else 0):
            rows = rows.plus(members[0], self._margin(later).averaged(members[later]))
        sets = members[axis] if axis else self._counted(axis)
        return self._variances(rows.plus(-1.0 * sets, rows.averaged(sets)))

    def of_means(self, axis: int) -> Array:
        common = np.zeros((1, *self.model.shape))
        for term, own in zip(self.model.terms, self.model.slices):
            common[0, own] = axis_of(term) is None
        for other in range(len(self.blocks)):
            if other != axis and self._is_fixed(other):
                common += self._plain(self._selected(other)).averaged(self._counted(other))
        return self._variances(
            self._margin(axis).plus(np.ones((len(self.blocks[axis]), 1)), common)
        )

    def of_difference(self, axis: int, i: int, j: int, n_obs: int) -> tuple[float, float]:
        own, mix, shared = self._margin(axis)
        contrast = (own[[i]] - own[[j]]).toarray() + (mix[i] - mix[j]) @ shared
        tested = contrast[: self._is_fixed(axis)]
        df = satterthwaite.degrees_of_freedom(self.model, self.solution, tested, n_obs - self.edf)
        return float(np.vdot(self.solution.solve(contrast), contrast)), df

    @cached_property
    def _writer(self) -> Writer:
        return self.model.variances(self.solution)

    def of_cells(self, codes: Sequence[Array]) -> Array:
        count = len(codes[0])
        block = CodedBlock(
            (slice(0, count),), with_factors(codes, self._covariates), np.empty(count)
        )
        variances = Source.piece(self._writer, block)
        for new, known in ((0, 1), (1, 0)) if self.factors and not self.splines else ():
            # A new level's scores are the average ones. Zeros would depend on the factors' origin.
            if (averaged := (codes[new] < 0) & (codes[known] >= 0)).any():
                variances[averaged] = self._of_all_means[known][codes[known][averaged]]
        return variances

    @cached_property
    def _of_all_means(self) -> list[Array]:
        return [self.of_means(0), self.of_means(1)]
