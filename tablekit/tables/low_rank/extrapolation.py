"""Anderson's extrapolation for an iteration that has no objective to check its leaps against."""

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.reweighting import MEMORY, candidates


class Extrapolation:
    """It forgets its history whenever a step is longer than the one before."""

    def __init__(self) -> None:
        self.history: list[tuple[Array, Array]] = []
        self.last = self.shortest = np.inf
        self.pause = self.waiting = 0

    def record(self, point: Array, target: Array, length: float) -> None:
        self.waiting -= 1
        if length >= self.last:
            self.history = []
            if self.waiting < 0:
                # Leaps that gain nothing are circling a point that plain steps would leave.
                self.pause = self.waiting = (
                    0 if self.last < self.shortest / 2 else 2 * self.pause + 1
                )
                self.shortest = min(self.shortest, self.last)
        self.history = [*self.history[1 - MEMORY :], (target, target - point)]
        self.last = length

    def leap(self) -> Array | None:
        """A better point to go on from than the last target, if there may be one."""
        if self.waiting > 0:  # half steps also damp a cycle
            target, step = self.history[-1]
            return np.asarray(target - step / 2)
        if len(self.history) < 2:
            return None
        return next(candidates(self.history[-1][0], self.history, True, np.inf))
