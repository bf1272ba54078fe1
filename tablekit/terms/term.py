"""What a model needs to know of each of its terms."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.terms.rows import Rows

if TYPE_CHECKING:
    from tablekit.terms.tensor import Levels


class LabelColumn(NamedTuple):
    """A column that is read as labels, and reaches a term as their numbers."""

    column: Hashable


class TermModes(NamedTuple):
    """Directions in which all of a term's penalties are diagonal. None is an identity."""

    roughness: Array  # penalties x modes; a mode that is zero in all is not penalised
    vectors: Array | None = None  # coefficients x modes
    inverse: Array | None = None
    factors: Sequence[Array] = ()  # whose Kronecker product the vectors are, if that is quicker


class Ridges(NamedTuple):
    """Penalties that are diagonal, and share no coefficient: which holds each, and how hard."""

    owners: Array
    sizes: Array

    def at(self, lam: Array) -> Array:
        return np.asarray(lam[self.owners] * self.sizes)

    def summed(self, values: Array, n_lam: int) -> Array:
        """Over the coefficients of each penalty."""
        return np.bincount(self.owners, values, n_lam)


class Term:
    """Some functions of some columns, and the penalties on their coefficients.

    A subclass gives `name`, `columns`, `size` and `rows`; and `modes` if it is penalised.
    """

    name: str
    columns: tuple[Hashable, ...]  # names for numbers, or `LabelColumn`
    size: int
    n_lam = 0
    dense = False  # whether each row has every coefficient
    smooth = False  # whether it gives up, in the report, what it shares with other terms
    random = False  # whether each `lam` is the scale over a variance
    variance: float | None = None  # which may be given

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        """Factors whose row-wise Kronecker product is the term's part of the design matrix.

        `x` has an array for each column. Where it is NaN, or no level, a row must be NaN too.
        """
        raise NotImplementedError

    @property
    def modes(self) -> TermModes:
        return TermModes(np.zeros((0, self.size)))

    @property
    def inequalities(self) -> Matrix | None:
        """Sparse rows C, if the coefficients must obey ``C @ coef >= 0``."""
        return None

    @property
    def grouping(self) -> Levels | None:
        """The levels that each have a run of the coefficients, if they can be eliminated."""
        return None

    @property
    def ridges(self) -> Ridges:
        """The penalties of a term that has a `grouping`."""
        return Ridges(np.zeros(self.size, np.intp), np.ones(self.size))

    def spread(self, x: Sequence[Array], derivative: Sequence[int], lam: Array) -> Array:
        """For a random term, as rows x modes: the standard deviations that a new level has."""
        raise NotImplementedError

    @property
    def constant(self) -> Array | None:
        """The coefficients that give one everywhere, if any do."""
        return None

    def centring(self, totals: Array) -> list[tuple[Array, Array]]:
        """Constants that other terms may share, each with the sum that is then made zero.

        `totals` has each function's sum over the observations.
        """
        return [] if self.constant is None else [(self.constant, totals)]

    def smoothest(self, lam: Array, count: int) -> tuple[Array, Array, Array]:
        """The least penalised modes: their penalties, and as rows their vectors and inverses."""
        penalties, (_, vectors, inverse, _) = lam @ self.modes.roughness, self.modes
        chosen, identity = np.argsort(penalties, kind="stable")[:count], np.eye(self.size)
        vectors, inverse = (identity if one is None else one for one in (vectors, inverse))
        return penalties[chosen], vectors.T[chosen], inverse[chosen]


def single(values: Array) -> Rows:
    """One function with these values."""
    return Rows(np.zeros(len(values), np.intp), np.ascontiguousarray(values, float)[:, None], 1)
