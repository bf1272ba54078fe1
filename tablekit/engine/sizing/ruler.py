"""The scale along a column on which its residuals are binned."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.terms import spacing
from tablekit.terms.pieces import Pieces

_EXACT = 256  # distinct values, up to which each has a place of its own on a ruler


class Ruler(NamedTuple):
    """Maps a column to the range 0 to 1, in which its knots are evenly spaced."""

    column: Hashable
    marks: Array  # evenly spaced in that range
    n_values: int  # the column's distinct values
    period: float = 0.0

    @classmethod
    def by_rank(cls, column: Hashable, distinct: Array) -> Ruler:
        """Between a few quantiles it is linear, so that a smooth curve stays smooth."""
        distinct = spacing.merged(distinct) if len(distinct) <= _EXACT else distinct
        count = len(distinct)
        n_marks = count if count <= _EXACT else min(count // 32, _EXACT)
        ranks = np.linspace(0, count - 1, n_marks)
        below = ranks.astype(np.intp).clip(max=max(count - 2, 0))
        gaps = distinct[np.minimum(below + 1, count - 1)] - distinct[below]
        return cls(column, distinct[below] + (ranks - below) * gaps, count)

    @property
    def broken(self) -> bool:
        """By a void, across which a smooth curve jumps from one rank to the next."""
        return spacing.Voids.of(self.marks, len(self.marks)) is not None

    def places(self, x: Array) -> Array:
        """With half a value's width to spare at each end. A missing value is at 0."""
        marks, count = self.marks, len(self.marks) - 1
        if not count:
            return np.zeros(x.shape)
        spare = 0.5 / self.n_values
        step = (1 - 2 * spare * (not self.period)) / count
        powers = np.column_stack([np.full(count, step), spare + step * np.arange(count)])
        frames = np.column_stack([marks[:-1], 1 / np.diff(marks)])
        line = Pieces(
            marks[1:-1], frames, np.zeros(count, np.intp), powers[..., None], 1, self.period
        )
        return line.rows(np.ravel(x).astype(float, copy=False)).values.reshape(x.shape)

    def wavelength(self, frequency: float) -> float:
        """In the column's units, were its values evenly spaced."""
        spare = 1 if self.period else self.n_values / (self.n_values - 1)
        return float(2 * spare * (self.marks[-1] - self.marks[0]) / frequency)

    def centres(self, n_bins: int) -> Array:
        shares = ((np.arange(n_bins) + 0.5) / n_bins * self.n_values - 0.5) / max(
            self.n_values - (not self.period), 1
        )
        return np.asarray(np.interp(shares, np.linspace(0, 1, len(self.marks)), self.marks))
