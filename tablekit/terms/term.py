"""What a model needs to know of each of its terms."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.terms.rows import Rows


class LabelColumn(NamedTuple):
    """A column that is read as labels, and reaches a term as their numbers."""

    column: Hashable


class TermModes(NamedTuple):
    """Directions in which all of a term's penalties are diagonal. None is an identity."""

    roughness: Array  # penalties x modes; a mode that is zero in all is not penalised
    vectors: Array | None = None  # coefficients x modes
    inverse: Array | None = None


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

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        """Factors whose row-wise Kronecker product is the term's part of the design matrix.

        `x` has an array for each column. Where it is NaN, or no level, a row must be NaN too.
        """
        raise NotImplementedError

    @property
    def modes(self) -> TermModes:
        return TermModes(np.zeros((0, self.size)))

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
        penalties, (_, vectors, inverse) = lam @ self.modes.roughness, self.modes
        chosen, identity = np.argsort(penalties, kind="stable")[:count], np.eye(self.size)
        vectors, inverse = (identity if one is None else one for one in (vectors, inverse))
        return penalties[chosen], vectors.T[chosen], inverse[chosen]


def single(values: Array) -> Rows:
    """One function with these values."""
    return Rows(np.zeros(len(values), np.intp), np.ascontiguousarray(values, float)[:, None], 1)
