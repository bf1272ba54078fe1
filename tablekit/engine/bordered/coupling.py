"""How a core answers the border, which is all that the border's solver needs to know of it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.engine.bordered.border import Border
from tablekit.engine.levels import products
from tablekit.engine.solvers.protocol import Solution


class Cross:
    """C, the products of the border's modes with the core's coefficients."""

    def __init__(self, matrix: Matrix, border: Border) -> None:
        """The `matrix` is by the border's coefficients."""
        self.matrix, self.border = matrix, border

    @cached_property
    def in_modes(self) -> Array:
        return self.border.to_modes(products.dense(self.matrix))

    def times(self, core: Array) -> Array:
        return self.border.to_modes(self.matrix @ core)

    def pushed(self, amounts: Array) -> Array:
        return np.asarray(self.matrix.T @ self.border.from_modes(amounts))


class Coupling:
    """With A the core's own matrix. Vectors may be stacked as columns."""

    taken: Array  # C inv(A) C'

    def __init__(self, cross: Cross, solve: Callable[[Array], Array]) -> None:
        self.cross, self.solve = cross, solve

    def pulled(self, rhs: Array) -> Array:
        """C inv(A) times some of the core's sums."""
        return self.cross.times(self.solve(rhs))

    def answer(self, amounts: Array) -> Array:
        """inv(A) C' times amounts of the border's modes."""
        return self.solve(self.cross.pushed(amounts))

    def given(self, core: Solution, amounts: Array) -> Solution:
        """The core's solution once the border has these amounts."""
        own = core.equations
        rhs = own.rhs - self.cross.pushed(amounts).reshape(own.rhs.shape)
        return core.with_rhs(replace(own, rhs=rhs))

    def lost(self, factor: Array, inverse: Array) -> Array:
        """The degrees of freedom that each of the core's penalties loses to the border.

        These are the lower factor and the inverse of the Schur complement.
        """
        raise NotImplementedError


class Answers(Coupling):
    """For a core that is solved once for each mode of the border, to give `answers` as rows."""

    def __init__(
        self,
        cross: Cross,
        solve: Callable[[Array], Array],
        roughness: Callable[[Array], Array] = np.zeros_like,
        answers: Array | None = None,
    ) -> None:
        """`roughness` gives each of the core's penalties, summed over some columns."""
        super().__init__(cross, solve)
        self.answers = solve(cross.in_modes.T).T if answers is None else answers
        self.taken, self.roughness = cross.in_modes @ self.answers.T, roughness

    def pulled(self, rhs: Array) -> Array:
        return np.asarray(self.answers @ rhs)

    def answer(self, amounts: Array) -> Array:
        return np.asarray(self.answers.T @ amounts)

    def lost(self, factor: Array, inverse: Array) -> Array:
        return self.roughness(whitened(factor, self.answers).T)


def whitened(factor: Array, columns: Array, back: bool = False) -> Array:
    """The inverse of a lower factor, or of its transpose, times some columns."""
    from scipy.linalg.lapack import dtrtrs

    if not columns.size:
        return columns
    return np.asarray(dtrtrs(factor, columns, lower=1, trans=int(back))[0])


def by_columns(solution: Solution) -> Callable[[Array], Array]:
    """Its `solve`, for one flat vector or some as columns."""

    def solve(rhs: Array) -> Array:
        if not rhs.size:
            return rhs
        stack = np.ascontiguousarray(rhs.T).reshape(-1, *solution.equations.rhs.shape)
        return solution.solve(stack).reshape(rhs.T.shape).T

    return solve
