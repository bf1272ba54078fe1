"""Terms that are products of one basis per column: splines, and the levels of factors."""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property, reduce

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Factor
from tablekit.terms.rows import Rows
from tablekit.terms.shape import inequalities
from tablekit.terms.tensor_penalty import TensorPenalty
from tablekit.terms.term import LabelColumn, Term, TermModes


class Tensor(Term):
    smooth = True
    shapes: Sequence[str | None] = ()  # for each axis, if any has one

    def __init__(self, name: str, columns: Sequence[Hashable], bases: Sequence[AxisBasis]) -> None:
        self.name, self.columns, self.bases = name, tuple(columns), bases
        self.size, self.n_lam = math.prod(basis.size for basis in bases), len(bases)

    @cached_property
    def penalty(self) -> TensorPenalty:
        return TensorPenalty(self.bases)

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        orders = derivative or [0] * len(x)
        return [basis.rows(own, order, np.nan) for basis, own, order in zip(self.bases, x, orders)]

    @cached_property
    def _modes(self) -> TermModes:
        axes = self.penalty.modes
        roughness = np.reshape(np.meshgrid(*self.penalty.values, indexing="ij"), (len(axes), -1))
        if all(axis.vectors is None for axis in axes):
            return TermModes(roughness)
        vectors, inverse = (reduce(np.kron, factors) for factors in zip(*self._factors))
        factors = [own for own, _ in self._factors]
        return TermModes(roughness, vectors, inverse, factors * (len(axes) > 1 and self.size > 100))

    @property
    def modes(self) -> TermModes:
        return self._modes

    @property
    def inequalities(self) -> Matrix | None:
        return inequalities(self.bases, self.shapes) if self.shapes else None

    @property
    def _factors(self) -> list[tuple[Array, Array]]:
        return [
            (np.eye(len(values)),) * 2 if vectors is None or inverse is None else (vectors, inverse)
            for values, vectors, inverse in self.penalty.modes
        ]

    @property
    def constant(self) -> Array:
        return np.ones(self.size)

    def smoothest(self, lam: Array, count: int) -> tuple[Array, Array, Array]:
        """Without the modes of the whole product, which can be too many to hold."""
        if len(self.bases) == 1 and self.bases[0].size > 2 * count and self.bases[0].root:
            roughness, vectors, inverse = self.bases[0].smoothest(count)
            return lam[0] * roughness, vectors, inverse
        penalties = self.penalty.spectrum(lam).total.ravel()
        chosen = np.argsort(penalties, kind="stable")[:count]
        vectors = inverse = np.ones((len(chosen), 1))
        for place, own in zip(np.unravel_index(chosen, self.penalty.shape), self._factors):
            vectors, inverse = (
                (so_far[:, :, None] * factor[place, None]).reshape(len(chosen), -1)
                for so_far, factor in ((vectors, own[0].T), (inverse, own[1]))
            )
        return penalties[chosen], vectors, inverse


class Levels(Tensor):
    """An effect for each combination of labels that occurs: `cells`, in a table of `shape`."""

    smooth = False

    def __init__(
        self,
        name: str,
        columns: Sequence[LabelColumn],
        shape: Sequence[int],
        cells: Array,
        counts: Array,
    ) -> None:
        super().__init__(name, columns, [AxisBasis(Factor(), len(cells), 1, levels=cells)])
        self.shape, self.cells, self.counts = tuple(shape), cells, counts

    @property
    def grouping(self) -> Levels:
        return self

    @cached_property
    def _lookup(self) -> tuple[int | None, Array] | None:
        """A column that tells the levels apart, or None for the cell; and each code's level."""
        codes: list[Array] = list(np.unravel_index(self.cells.astype(np.intp), self.shape))
        keys: list[tuple[int | None, Array, int]] = list(zip(range(32), codes, self.shape))
        if (count := math.prod(self.shape)) <= 8 * self.size:
            keys.append((None, self.cells.astype(np.intp), count))
        for column, own, size in keys:
            table = np.zeros(size, np.intp)
            table[own] = np.arange(self.size)
            if (table[own] == np.arange(self.size)).all():
                return column, table
        return None

    def find(self, x: Sequence[Array]) -> tuple[Array, Array]:
        """Each row's level, and whether it has one. A new label has a negative code."""
        cells, known = cells_of(x, self.shape), reduce(np.minimum, x) >= 0

        def codes(own: Array) -> Array:
            return (own if known.all() else np.where(known, own, 0)).astype(np.intp)

        if self.size == math.prod(self.shape):
            return codes(cells), known
        if self._lookup:
            column, table = self._lookup
            levels = table[codes(cells if column is None else x[column])]
        else:
            levels = np.searchsorted(self.cells, cells).clip(max=self.size - 1)
        return levels, known & (self.cells[levels] == cells)

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        levels, found = self.find(x)
        values = np.ones(len(found)) if found.all() else np.where(found, 1.0, np.nan)
        return [Rows(levels, values[:, None], self.size)]

    def centring(self, totals: Array) -> list[tuple[Array, Array]]:
        return [(self.constant, self.constant)]


def cells_of(x: Sequence[Array], shape: Sequence[int]) -> Array:
    """The place in a table, in C order, of each combination of level numbers."""
    cells = x[0]
    for codes, size in zip(x[1:], shape[1:]):
        cells = cells * size + codes
    return cells
