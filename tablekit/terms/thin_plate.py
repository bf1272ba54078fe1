"""A thin plate regression spline as a term."""

from collections.abc import Hashable, Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit.terms.radial_basis import RadialBasis
from tablekit.terms.rows import Rows
from tablekit.terms.term import Term, TermModes


class ThinPlate(Term):
    """The basis mixes radial functions and polynomials so that the penalty is diagonal."""

    n_lam, dense, smooth = 1, True, True

    def __init__(
        self, name: str, columns: Sequence[Hashable], basis: RadialBasis, roughness: Array
    ) -> None:
        self.name, self.columns, self.basis = name, tuple(columns), basis
        self.size, self.roughness = len(roughness), roughness

    def rows(self, x: Sequence[Array], derivative: Sequence[int] = ()) -> list[Rows]:
        values = self.times(self.basis.mixing, x, derivative)
        return [Rows(np.zeros(len(values), np.intp), values, self.size)]

    def times(self, weights: Array, x: Sequence[Array], derivative: Sequence[int] = ()) -> Array:
        """The unmixed functions times a matrix, which for a few columns costs less than `rows`."""
        return self.basis.times(np.column_stack(x), weights, derivative)

    @property
    def modes(self) -> TermModes:
        return TermModes(self.roughness[None])

    @property
    def constant(self) -> Array:
        free = self.roughness == 0
        one = np.eye(int(free.sum()))[0]
        coef = np.zeros(self.size)
        coef[free] = np.linalg.solve(self.basis.mixing[-len(one) :, free], one)
        return coef
