"""The geometry of labels that must not collide."""

from collections.abc import Iterator

import numpy as np

from tablekit._core.checks import Array
from tablekit.plot._drawing.canvas import evenly

_DIRECTIONS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])


def spread(wanted: Array, sizes: Array, low: float, high: float) -> Array:
    """Centres for intervals on a line, in order and as near to `wanted` as they can be.

    If they cannot all fit between `low` and `high`, some are left out, as NaN.
    """
    from scipy.optimize import isotonic_regression

    order = kept = np.argsort(wanted, kind="stable")
    while sizes[kept].sum() > high - low and len(kept):
        kept = order[evenly(len(order), len(kept) - 1)]
    centres = np.full(len(wanted), np.nan)
    if len(kept):
        # Less the room that earlier intervals take, centres need only be in ascending order.
        packed = np.cumsum(sizes[kept]) - sizes[kept] / 2
        slack = isotonic_regression(wanted[kept] - packed).x
        centres[kept] = packed + slack.clip(low, high - sizes[kept].sum())
    return centres


def beside(
    points: Array, sizes: Array, frame: Array, gap: float, origin: Array | None = None
) -> Array:
    """Centres for boxes near their points, inside `frame` and clear of one another.

    The frame is a pair of corners. A box that finds no room is NaN.
    Each tries first the side that is away from `origin`, where no line from there can cross it.
    """
    taken = np.stack([points - 0.7 * gap, points + 0.7 * gap], axis=1)
    centres = np.full(points.shape, np.nan)
    for i, (point, size) in enumerate(zip(points, sizes)):
        away = np.zeros(2) if origin is None else point - origin
        for centre in _candidates(point, size, gap, away):
            low, high = centre - size / 2, centre + size / 2
            inside = (low >= frame[0]).all() and (high <= frame[1]).all()
            if inside and not ((low < taken[:, 1]) & (high > taken[:, 0])).all(axis=1).any():
                centres[i], taken = centre, np.concatenate([taken, [[low, high]]])
                break
    return centres


def _candidates(point: Array, size: Array, gap: float, away: Array) -> Iterator[Array]:
    order = np.argsort(-(_DIRECTIONS @ away) / np.hypot(*_DIRECTIONS.T), kind="stable")
    for reach in (gap, 3 * gap, 6 * gap):
        for direction in _DIRECTIONS[order]:
            # Corner to corner, less room along each axis leaves the same gap.
            yield point + (size / 2 + reach / np.hypot(*direction)) * direction
