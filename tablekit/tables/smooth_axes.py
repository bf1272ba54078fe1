"""The axes along which a bilinear fit is smooth: where their levels lie, and their splines."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes
from tablekit._core.typing import PerAxis
from tablekit.terms import spacing
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Basis, Cubic, Factor, Placement, Whittaker, in_zone
from tablekit.terms.coordinates import NotNumeric, Scale, locate_levels
from tablekit.terms.rows import expand

Smooth = Hashable | Iterable[Hashable] | Mapping[Hashable, Basis]

_FIRST = 120  # coefficients of a long axis, unless a curve turns out to need more


class SmoothAxis(NamedTuple):
    basis: AxisBasis
    coordinates: Array  # of the levels
    scale: Scale
    coef: Array = np.empty((0, 0))  # once it is fitted: a row for the effect, then for each vector
    full: Callable[[], AxisBasis] | None = None  # with a knot at each level, if `basis` has fewer

    def curves_at(self, x: Array) -> Array:
        """The effect and the vectors, as rows; NaN where the basis is not defined."""
        return np.ascontiguousarray(expand(self.coef.T, [self.basis.rows(x, fill=np.nan)]).T)


def read_smooth(axes: Axes, smooth: Smooth, coords: PerAxis) -> list[SmoothAxis | None]:
    """For each axis; None if it is not smooth."""
    specs, found = _bases(axes, smooth), list[SmoothAxis | None]()
    for axis, given in enumerate(axes.per_axis("coords", coords, of_arrays=True)):
        if axis not in specs and given is not None:
            raise ValueError(
                f"coords has entries for {axes.title(axis)}, which is not smooth; "
                "name it in smooth, or give None for it"
            )
        found.append(_placed(axes, axis, specs[axis], given) if axis in specs else None)
    return found


def _bases(axes: Axes, smooth: Smooth) -> dict[int, Basis]:
    if not isinstance(smooth, Mapping):
        return {axis: Cubic() for axis, one in enumerate(axes.named(smooth, "smooth")) if one}
    for spec in smooth.values():
        if not isinstance(spec, Basis):
            raise TypeError(f"smooth must give each axis a basis like tk.Cubic(), not {spec!r}")
    specs = {axes.number_of(name, "smooth"): spec for name, spec in smooth.items()}
    return {axis: spec for axis, spec in specs.items() if not isinstance(spec, Factor)}


def _placed(axes: Axes, axis: int, spec: Basis, given: PerAxis) -> SmoothAxis:
    title = axes.title(axis)
    try:
        x, scale = locate_levels(axes, axis, given, factor=False)
    except NotNumeric:
        if given is not None:
            raise
        raise ValueError(
            f"the labels of {title} have no order to be smooth along; give coords, make them "
            "numbers, ISO dates or an ordered categorical, or name only the other axis in smooth"
        ) from None
    spec, distinct = in_zone(spec, scale.zone), np.unique(x)
    placement = Placement(title, distinct, x, "integral", spacing.IN_CURVE)
    first = most = len(spacing.merged(distinct))
    if not isinstance(spec, Whittaker | Factor):
        most = spec.k or spec._sizes(most)[1]
        first = spec.k or min(most, _FIRST)
    full = partial(spec._compile, most, placement) if first < most else None
    return SmoothAxis(spec._compile(first, placement), x, scale, full=full)
