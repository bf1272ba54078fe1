"""Random terms: an effect, or a curve, for each level, drawn independently."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.rows import Rows, expand
from tablekit.terms.tensor import Levels
from tablekit.terms.term import Ridges, Term, TermModes


class Curve(NamedTuple):
    """A basis in its modes: the bends, then a constant, a slope and any other polynomials."""

    column: Hashable
    basis: AxisBasis
    vectors: Array  # coefficients x modes
    roughness: Array  # of the bends

    @classmethod
    def of(cls, column: Hashable, basis: AxisBasis, ends: Array) -> Curve:
        values, vectors, _ = basis.modes
        if vectors is None or basis.null is None:
            raise ValueError(f"{column!r} has too few values for {basis.spec!r}; use Cubic")
        mass = np.eye(basis.size) if basis.dense_mass is None else basis.dense_mass
        null = np.column_stack([np.ones(basis.size), basis.null[:, 1:]])
        null = np.linalg.solve(np.linalg.cholesky(null.T @ mass @ null), null.T).T
        # So that variances are in the data's units: a constant of one, and a slope of one.
        null /= null[0, 0]
        if basis.nullity > 1:
            line = basis.rows(ends).dense() @ null[:, 1]
            run, rise = np.diff(ends), np.diff(line)
            null[:, 1] *= run / rise
        bends = values > 0
        return cls(column, basis, np.column_stack([vectors[:, bends], null]), values[bends])

    def rows(self, x: Array, derivative: int) -> Rows:
        values = expand(self.vectors, [self.basis.rows(x, derivative, np.nan)])
        return Rows(np.zeros(len(x), np.intp), values, values.shape[1])


class Random(Term):
    """A level that has no coefficient is at zero.

    If `stratified`, each label of the last of the levels' columns has variances of its own.
    """

    random = True

    def __init__(
        self,
        levels: Levels,
        curve: Curve | None = None,
        stratified: bool = False,
        variance: float | None = None,
    ) -> None:
        self.levels, self.curve, self.stratified = levels, curve, stratified
        self.name, self.variance = levels.name, variance
        self.columns = (curve.column, *levels.columns) if curve else levels.columns
        self.of_a_level = Ridges(np.zeros(1, np.intp), np.ones(1))
        if curve:
            bends, free = len(curve.roughness), curve.basis.nullity
            owners = np.append(np.zeros(bends, np.intp), bool(bends) + np.arange(free))
            self.of_a_level = Ridges(owners, np.append(curve.roughness, np.ones(free)))
        self.n_each = int(self.of_a_level.owners[-1]) + 1  # penalties of a stratum
        self.size = levels.size * len(self.of_a_level.owners)
        self.strata = np.unique(levels.cells % levels.shape[-1]) if stratified else np.zeros(1)
        self.n_lam = self.n_each * len(self.strata)

    @property
    def grouping(self) -> Levels:
        return self.levels

    def _owners(self, labels: Array) -> Array:
        """The penalties of the levels that have these labels in the last column."""
        strata = np.searchsorted(self.strata, labels).clip(max=len(self.strata) - 1)
        return np.asarray(strata[:, None] * self.n_each + self.of_a_level.owners)

    @cached_property
    def _ridges(self) -> Ridges:
        owners, count = self.of_a_level.owners, self.levels.size
        if self.stratified:
            owners, count = self._owners(self.levels.cells % self.levels.shape[-1]).ravel(), 1
        return Ridges(np.tile(owners, count), np.tile(self.of_a_level.sizes, self.levels.size))

    @property
    def ridges(self) -> Ridges:
        return self._ridges

    @property
    def modes(self) -> TermModes:
        owners, sizes = self.ridges
        return TermModes((owners == np.arange(self.n_lam)[:, None]) * sizes)

    def _shapes(self, x: Sequence[Array], derivative: Sequence[int]) -> list[Rows]:
        return [self.curve.rows(x[0], sum(derivative))] if self.curve else []

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        labels = x[bool(self.curve) :]
        levels, found = self.levels.find(labels)
        values = np.ones(len(found)) if found.all() else found + 0.0 * sum(labels)
        return [Rows(levels, values[:, None], self.levels.size), *self._shapes(x, derivative)]

    def spread(self, x: Sequence[Array], derivative: Sequence[int], lam: Array) -> Array:
        spread = (lam[self._owners(x[-1])] * self.of_a_level.sizes) ** -0.5
        for shape in self._shapes(x, derivative):
            spread *= shape.values
        return np.asarray(spread)
