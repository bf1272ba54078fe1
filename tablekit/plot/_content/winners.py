"""Which row of a biplot has the largest inner product with each direction."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array


class Winners(NamedTuple):
    rows: Array  # the corners of the polygon around the rows, anticlockwise
    borders: Array  # for each, the unit direction in which it ties with the next


def winners_of(points: Array) -> Winners:
    from scipy.spatial import ConvexHull, QhullError

    known = np.flatnonzero(np.isfinite(points).all(axis=1))
    try:
        rows = known[ConvexHull(points[known]).vertices]
    except QhullError:
        raise ValueError(
            "winners=True needs three rows that are not in one line; choose components that are "
            "not zero, or fit with a smaller ridge"
        ) from None
    dx, dy = (np.roll(points[rows], -1, axis=0) - points[rows]).T
    return Winners(rows, np.column_stack([dy, -dx]) / np.hypot(dx, dy)[:, None])
