"""Figures of several panels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit.plot._drawing import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDTH, HEIGHT = 4.2, 3.3  # inches of a panel


def panels_for(ax: Axes | Iterable[Axes] | None, heights: Sequence[float]) -> Array:
    """A flat array of axes, one for each height: the caller's, or those of a new figure."""
    pyplot, count = checks.optional("matplotlib.pyplot", "plot"), len(heights)
    if ax is not None:
        given = [canvas.axes_for(one) for one in np.ravel(np.array(ax, object))]
        if len(given) != count:
            raise ValueError(
                f"ax has {len(given)} axes, but there are {count} panels; pass one for each, "
                "or leave it out"
            )
        return np.array(given, object)
    across = count if count <= 3 else 2 if count == 4 else 4 if count in (7, 8) else 3
    rows = [max(heights[start : start + across]) for start in range(0, count, across)]
    figure = pyplot.figure(figsize=(_WIDTH * across, sum(rows)), layout="constrained")
    grid = figure.add_gridspec(len(rows), across, height_ratios=rows)
    return np.array([figure.add_subplot(grid[i]) for i in range(count)], object)
