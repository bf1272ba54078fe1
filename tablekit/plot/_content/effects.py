"""One number for each level: effects with their intervals, or a vector of a bilinear fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Labels
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._drawing.canvas import with_tails

MOST_NAMED = 30  # levels that each have a line of text
_MOST_UNSORTED = 12  # levels that can be compared in their own order, as months are
_MOST_SCATTERED = 60  # numbered levels that stay in place even if neighbours are unalike
_MOST_RANKS = 1000


class Effects(NamedTuple):
    title: str
    quantity: str
    ruler: Ruler
    layout: str  # "along" the ruler, "named" one to a line, or "ranked"
    places: Array  # coordinates, lines or ranks
    labels: Labels
    values: Array
    reach: Array | None  # of the intervals, each way


def layout_for(ruler: Ruler, columns: Sequence[Array]) -> str:
    """Numbers may be ages, or mere identifiers; the values along them tell which."""
    count = len(ruler.levels)
    if ruler.labels is None and count > 2:
        order = np.argsort(ruler.levels)
        alike = any(_neighbours_agree(values[order]) for values in columns)
        if ruler.dated or count <= _MOST_SCATTERED or alike:
            return "along"
    return "named" if count <= MOST_NAMED else "ranked"


def _neighbours_agree(values: Array) -> bool:
    """Whether the correlation of neighbours, by von Neumann's ratio, is above a half."""
    values = values[np.isfinite(values)]
    return len(values) > 1 and bool(np.mean(np.diff(values) ** 2) < values.var())


def arranged(
    title: str,
    quantity: str,
    ruler: Ruler,
    layout: str,
    labels: Labels,
    values: Array,
    reach: Array | None,
) -> Effects:
    """In the order that they are drawn, and without the levels that have no finite value."""
    kept = np.flatnonzero(np.isfinite(values))
    if layout == "along":
        kept = kept[np.argsort(ruler.levels[kept], kind="stable")]
    elif len(values) > _MOST_UNSORTED:
        kept = kept[np.argsort(-values[kept], kind="stable")]
    places = ruler.levels[kept] if layout == "along" else 1.0 + np.arange(len(kept))
    if left_out := len(values) - len(kept):
        title += f" ({left_out:,} of {len(values):,} undetermined)"
    if layout == "ranked":
        shown = with_tails(len(kept), _MOST_RANKS)
        kept, places = kept[shown], places[shown]
    reach = None if reach is None else reach[kept]
    return Effects(title, quantity, ruler, layout, places, labels[kept], values[kept], reach)


def reach_of(errors: Array | None, level: float | None) -> Array | None:
    from scipy.special import ndtri

    return None if errors is None or level is None else ndtri((1 + level) / 2) * errors
