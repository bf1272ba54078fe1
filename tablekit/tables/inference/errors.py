"""What a table's fit asks about its own uncertainty."""

from collections.abc import Sequence
from typing import Protocol

from tablekit._core.checks import Array


class NoErrors(ValueError):
    """The fit stands, but its data say too little about a small change in it."""


class Errors(Protocol):
    """Variances at unit scale, on the link scale."""

    @property
    def edf(self) -> float: ...

    @property
    def approximate(self) -> bool: ...

    def of_effects(self, axis: int) -> Array: ...

    def of_means(self, axis: int) -> Array: ...

    def of_difference(self, axis: int, i: int, j: int, n_obs: int) -> tuple[float, float]:
        """With its degrees of freedom."""

    def of_cells(self, codes: Sequence[Array]) -> Array:
        """A new level of a random axis has the code -1. Its own variance is left out."""
