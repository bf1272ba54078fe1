"""Terms that another column multiplies, or copies for each of its levels."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.linalg._tensor import sparse_kron
from tablekit.terms.rows import Rows
from tablekit.terms.tensor import Levels
from tablekit.terms.term import Ridges, Term, TermModes, single


class Multiplied(Term):
    """A term times a numeric column, which comes last among its columns."""

    def __init__(self, inner: Term, by: Hashable) -> None:
        self.inner, self.name, self.columns = inner, inner.name, (*inner.columns, by)
        self.size, self.n_lam, self.smooth = inner.size, inner.n_lam, inner.smooth
        self.random, self.variance = inner.random, inner.variance

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        return [single(x[-1]), *self.inner.rows(x[:-1], derivative[:-1])]

    @property
    def modes(self) -> TermModes:
        return self.inner.modes

    @property
    def inequalities(self) -> Matrix | None:
        return self.inner.inequalities

    @property
    def grouping(self) -> Levels | None:
        # A level's fixed slope may be left open, and only the border can hold one at zero.
        return self.inner.grouping if self.random else None

    @property
    def ridges(self) -> Ridges:
        return self.inner.ridges

    def spread(self, x: Sequence[Array], derivative: Sequence[int], lam: Array) -> Array:
        return np.asarray(x[-1][:, None] * self.inner.spread(x[:-1], derivative[:-1], lam))

    def centring(self, totals: Array) -> list[tuple[Array, Array]]:
        # The multiplier may sum to zero, so a sum over the observations would fix nothing.
        return [] if self.smooth else self.inner.centring(totals)


class ByLevel(Term):
    """A copy of a smooth, with its own `lam`, for each level of a column that comes last."""

    smooth = True

    def __init__(self, inner: Term, levels: Levels) -> None:
        self.inner, self.levels, self.name = inner, levels, inner.name
        self.columns = (*inner.columns, *levels.columns)
        self.size, self.n_lam = levels.size * inner.size, levels.size * inner.n_lam

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        return [*self.levels.rows(x[-1:]), *self.inner.rows(x[:-1], derivative[:-1])]

    @cached_property
    def _modes(self) -> TermModes:
        copies, (roughness, *maps, _) = np.eye(self.levels.size), self.inner.modes
        vectors, inverse = (one if one is None else np.kron(copies, one) for one in maps)
        return TermModes(np.kron(copies, roughness), vectors, inverse)

    @property
    def modes(self) -> TermModes:
        return self._modes

    @property
    def inequalities(self) -> Matrix | None:
        rows = self.inner.inequalities
        return None if rows is None else sparse_kron([np.eye(self.levels.size), rows])

    @property
    def constant(self) -> Array | None:
        one = self.inner.constant
        return None if one is None else np.tile(one, self.levels.size)

    def centring(self, totals: Array) -> list[tuple[Array, Array]]:
        if (one := self.constant) is None:
            return []
        within = np.eye(self.levels.size).repeat(self.inner.size, axis=1)
        # Each copy is centred over every level's rows, so that the levels compare like with like.
        pooled = np.tile(totals.reshape(self.levels.size, -1).sum(axis=0), self.levels.size)
        return [*((one * level, pooled * level) for level in within), (one, totals)]


def levels_of(term: Term) -> Levels | None:
    """The levels for each of which a term that is not random has coefficients of its own."""
    if isinstance(term, ByLevel):
        return term.levels
    inner = term.inner if isinstance(term, Multiplied) else term
    return inner if isinstance(inner, Levels) else None
