"""Choosing what to draw, out of more than can be seen."""

import numpy as np

from tablekit._core.checks import Array
from tablekit.models.results.observations import SIZE, fixed_rng

MOST_LINES = 30  # that can each have a label
MOST_DOTS = SIZE
_LARGEST = 50  # dots that no sample may lose


def evenly(count: int, most: int) -> Array:
    """At most so many of the positions below `count`, ends included."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def with_tails(count: int, most: int) -> Array:
    """As `evenly`, for sorted values: the steep ends keep more of theirs."""
    if count <= most:
        return np.arange(count)
    tail = np.geomspace(1, count / 2, most // 8).astype(np.intp) - 1
    return np.unique(np.r_[evenly(count, most - 2 * len(tail)), tail, count - 1 - tail])


def with_largest(sizes: Array) -> Array:
    """Positions of as many dots as are worth drawing: a fixed sample, and the largest of all."""
    if len(sizes) <= MOST_DOTS:
        return np.arange(len(sizes))
    sample = fixed_rng().choice(len(sizes), MOST_DOTS - _LARGEST, replace=False)
    return np.union1d(sample, np.argpartition(-sizes, _LARGEST)[:_LARGEST])


def counted(title: str, shown: int, count: int) -> str:
    """A title that owns up to what is left out."""
    return title if shown == count else f"{title} ({shown:,} of {count:,})"
