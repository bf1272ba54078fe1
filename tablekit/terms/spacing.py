"""Coordinates that lie too close together, or too far apart, to be taken as they come."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array

_SLIVER = 1e-3  # of a typical gap: the most that is ever put down to rounding
VOID = 4.0  # times the length that the data occupy; the tails of common laws have no such gap
# Across a void, the penalty weakens as the cube of its length. These multiples of the occupied
# length are the longest that leave the normal equations their digits.
IN_PRODUCT = 100.0  # whose far corners have no data
IN_CURVE = 1e5
IN_PLAIN_CUBIC = 1e10  # a model by itself, whose data or pinned ends hold each side of its voids


def typical_gap(distinct: Array) -> float:
    """One that neither a few voids nor several spellings of each level can set."""
    return float(np.quantile(np.diff(distinct), 0.9, method="lower")) if len(distinct) > 1 else 0.0


def rounding(x: Array, gap: float) -> Array:
    """How far rounding, to single precision or about zero, may have moved levels `gap` apart."""
    moves = 2.0**-22 * np.abs(x) + 1e-11 * gap
    return np.asarray(np.minimum(moves, _SLIVER * gap))


def merged(distinct: Array) -> Array:
    """Without the values that differ from an earlier one by rounding only."""
    gaps = np.diff(distinct)
    if not len(gaps) or gaps.min() > _SLIVER * gaps.max():
        return distinct
    allowed = rounding(distinct, typical_gap(distinct))
    fresh = np.append(True, gaps > allowed[1:])
    firsts = distinct[fresh][np.cumsum(fresh) - 1]
    return np.asarray(distinct[fresh | (distinct - firsts > allowed)])


def quantiles(distinct: Array, k: int) -> Array:
    """Evenly spaced ones, from the first value to the last."""
    below, share = np.divmod(np.arange(k) * (len(distinct) - 1), k - 1)
    low, high = distinct[below], distinct[np.minimum(below + 1, len(distinct) - 1)]
    return np.asarray(low + (high - low) * (share / (k - 1)))


class Voids(NamedTuple):
    """The gaps in an axis's data that dwarf all the rest of it."""

    edges: Array  # the places among the distinct values of their edges, and of the axis's ends
    occupied: float  # the length of the rest
    lone: bool  # whether a single value stands between two of them

    @classmethod
    def of(cls, distinct: Array, k: int, least: float = VOID) -> Voids | None:
        """As many as `k` knots can mark the edges of, each `least` times the occupied length."""
        most = min(k, len(distinct) - 1) // 2
        if k < 3 or not most:
            return None
        # Most axes are cleared by their quantiles, without a pass over the values.
        coarse = np.diff(quantiles(distinct, k) if k < len(distinct) else distinct)
        if coarse.max() <= least * np.partition(coarse, -most)[:-most].sum():
            return None
        gaps = np.diff(distinct)
        order = np.argsort(gaps)
        smaller = np.cumsum(gaps[order])[-most - 1 : -1]
        for first in np.flatnonzero(gaps[order[-most:]] > least * smaller):
            starts = np.sort(order[-most:][first:])
            edges = np.unique(np.r_[0, starts, starts + 1, len(gaps)])
            if len(edges) <= k:
                return cls(edges, float(smaller[first]), 1 in np.diff(starts))
        return None

    def knots(self, distinct: Array, k: int) -> Array:
        """One at each edge, and the others shared out by the number of values between edges."""
        between = np.cumsum(np.append(0, np.diff(self.edges) - 1))
        extra = np.diff(between * (k - len(self.edges)) // max(between[-1], 1))
        stretches = zip(self.edges, self.edges[1:], extra)
        parts = [quantiles(distinct[low : high + 1], n + 2)[1:] for low, high, n in stretches]
        return np.concatenate([distinct[:1], *parts])

    def among(self, knots: Array) -> Array:
        """Which gaps between knots are voids."""
        return np.diff(knots) > VOID * self.occupied

    def shortened(self, knots: Array, times: float) -> Array:
        """Where the penalty takes the knots to be: at most `times` the occupied length apart."""
        gaps = np.diff(knots)
        if gaps.max() <= times * self.occupied:
            return knots
        # Counting from where the knots are closest keeps their digits.
        gaps, start = gaps.clip(max=times * self.occupied), gaps.argmin()
        return np.concatenate([-np.cumsum(gaps[:start][::-1])[::-1], [0], np.cumsum(gaps[start:])])
