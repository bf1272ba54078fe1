"""The normal equations of a model: sums over the data, which know nothing of penalties."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from tablekit._core.checks import EPS, Array


class Undetermined(ValueError):
    """The data do not determine the part of the model that no penalty holds."""

    @classmethod
    def at(cls, lam: Array, size: int) -> Undetermined:
        return cls(
            f"the data do not determine {size:,} coefficients at lam={lam.tolist()}; "
            "raise lam, leave it to be chosen, or lower k"
        )


class Multiplier[Gram](Protocol):
    def times(self, gram: Gram, coef: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Equations[Gram]:
    """X'WX, X'Wr and r'Wr, where r is the data less the model with coefficients `origin`."""

    gram: Gram
    rhs: Array
    squares: float
    origin: Array
    n_obs: float
    weight: float
    rounding: float = 0.0  # squares no larger than this are noise
    # How the log determinant changes with the coefficients, through the weights; see `laplace`.
    tilt: Array | None = None

    def about(self, origin: Array, model: Multiplier[Gram], size: float) -> Self:
        """The same equations about another origin, whose values are of about that `size`."""
        move = origin - self.origin
        pushed = model.times(self.gram, move)
        squares = self.squares - 2 * np.vdot(move, self.rhs) + np.vdot(move, pushed)
        rounding = max(self.rounding, rounding_of(size, self.weight))
        return replace(
            self, rhs=self.rhs - pushed, squares=max(squares, 0.0), origin=origin, rounding=rounding
        )


def rounding_of(size: float, weight: float) -> float:
    return (8 * EPS * size) ** 2 * weight
