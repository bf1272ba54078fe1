"""The intercept, and slopes."""

from collections.abc import Hashable, Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit.terms.rows import Rows
from tablekit.terms.term import Term, single


class Intercept(Term):
    """It reads no column, and is given a column of ones."""

    name, columns, size = "intercept", (), 1

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        return [single(x[0])]

    @property
    def constant(self) -> Array:
        return np.ones(1)

    def centring(self, totals: Array) -> list[tuple[Array, Array]]:
        return []


class Slope(Term):
    """Measured from a `centre`, so that a column such as dates keeps its digits."""

    size = 1

    def __init__(self, name: str, column: Hashable, centre: float = 0.0) -> None:
        self.name, self.columns, self.centre = name, (column,), centre

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        order = sum(derivative)
        return [single(x[0] * 0 + (order == 1) if order else x[0] - self.centre)]
