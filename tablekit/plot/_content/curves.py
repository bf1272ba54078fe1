"""A smooth along one axis: one curve, or one for each level of a factor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._content.slices import Evaluation, Slice, Smooth, positions
from tablekit.plot._drawing.canvas import MOST_LINES

_NOTHING = np.empty(0)


class Curve(NamedTuple):
    label: object
    x: Array
    mean: Array
    band: Sequence[Array] = ()  # the lower and upper bounds, or nothing
    data: tuple[Array, Array] = _NOTHING, _NOTHING


class Curves(NamedTuple):
    title: str
    quantity: str
    ruler: Ruler
    curves: list[Curve]
    by: Ruler | None = None  # what there is a curve for each level of
    log: bool = False
    rug: Array = _NOTHING


def axis_of_curves(cut: Slice, most: float = MOST_LINES) -> int | None:
    """The axis to draw along, unless the slice needs a map: past so many curves, it does."""
    if len(cut.free) == 1:
        return cut.free[0]
    for along, by in cut.free, cut.free[::-1]:
        if cut.rulers[by].factor and not cut.rulers[along].factor:
            return along if len(cut.rulers[by].levels) <= most else None
    return None


def curves_of(
    smooth: Smooth,
    cut: Slice,
    along: int,
    level: float | None,
    what: str = "mean",
    link: bool = False,
) -> list[Curve]:
    """With a factor, there is one for each of its levels in ascending order."""
    # Enough points for every wiggle that the fit can afford.
    n_curves = np.prod([len(cut.rulers[axis].levels) for axis in cut.free if axis != along])
    count = int(np.clip(8 * smooth.edf / n_curves, 400 if n_curves <= MOST_LINES else 100, 4000))
    grid = {axis: np.unique(cut.rulers[axis].levels) for axis in cut.free if axis != along}
    labels = [cut.rulers[by].labels[places.astype(np.intp)] for by, places in grid.items()]
    x = grid[along] = positions(cut.rulers[along], count)
    evaluation = Evaluation(smooth, cut, grid, link)
    results = [evaluation.values(what), *([] if level is None else evaluation.band(level))]
    results = [np.moveaxis(one, cut.free.index(along), -1).reshape(-1, len(x)) for one in results]
    names = labels[0] if labels else ["fit"]
    return [Curve(name, x, mean, band) for name, mean, *band in zip(names, *results)]


def factor_of(cut: Slice, along: int) -> Ruler | None:
    return next((cut.rulers[axis] for axis in cut.free if axis != along), None)
