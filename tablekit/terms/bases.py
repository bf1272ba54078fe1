"""The bases that an axis can have."""

from __future__ import annotations

import copy
import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.labels.times import Zone
from tablekit._core.refusals import refuse_if
from tablekit._core.typing import Column
from tablekit._kernels import banded
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms import pieces, spacing
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.coordinates import as_numbers
from tablekit.terms.rows import Rows

_ROUNDING = 1e-9  # of an axis's range
_WIDENING = 1.5  # of each gap between knots over the last, on the way from the data to a bound


class Placement(NamedTuple):
    """What a basis needs to know of its axis."""

    title: str
    distinct: Array  # the sorted coordinates
    levels: Array  # those of a table's levels; for points, the distinct ones
    penalty: str
    longest_void: float = spacing.IN_PRODUCT
    saved: bool = False  # if so, levels are not merged, nor voids looked for
    places: Array | None = None  # as in `AxisBasis`, if they were saved


def _set_k(spec: Cubic | Cyclic | PSpline, least: int) -> None:
    if spec.k is not None:  # as Python's own integer, which products of sizes cannot overflow
        vars(spec)["k"] = checks.integer("k", spec.k, least)


def _increasing(spec: Basis, name: str, least: int, most: float = np.inf) -> Array:
    values = getattr(spec, name)
    numbers, dated, _ = as_numbers(values, name)
    if dated:
        # Times without a zone are read again once the axis's zone is known.
        vars(spec).setdefault("_dates", {})[name] = copy.copy(values)
    if not least <= len(numbers) <= most or not (
        np.isfinite(numbers).all() and (np.diff(numbers) > 0).all()
    ):
        count = f"{least} or more" if most > least else least
        raise ValueError(f"{name} must be {count} finite, increasing values, not {values!r}")
    return numbers.copy()


def resized[Spec: "Basis"](spec: Spec, k: int) -> Spec:
    return replace(spec, k=k, **vars(spec).get("_dates", {}))  # type: ignore[arg-type]


def in_zone[Spec: "Basis"](spec: Spec, zone: Zone) -> Spec:
    """The basis, with the times among its knots, bounds or period read in an axis's zone."""
    dates = vars(spec).get("_dates")
    if zone is None or not dates:
        return spec
    numbers: dict[str, Column] = {
        name: as_numbers(given, name, zone).values for name, given in dates.items()
    }
    return replace(spec, **numbers)


def _middle(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])


def _ends(own: pieces.Pieces, axis: Placement) -> tuple[float, float] | None:
    """Data beyond the knots are fitted by the line, so the doubt about it starts after them."""
    if own.period or axis.penalty == "knots":
        return None
    every = np.concatenate([own.edges[[0, -1]], axis.distinct[:1], axis.distinct[-1:]])
    return float(every.min()), float(every.max())


def _cubic_spline(
    spec: Cubic | Cyclic,
    own: pieces.Pieces,
    knots: Array,
    null: Array,
    axis: Placement,
    places: Array | None = None,
    voids: Array | None = None,
) -> AxisBasis:
    """`own` has its knots at `places`, if there are any. `voids` marks some of their gaps."""
    band, gaps = own.powers.shape[2], np.diff(knots if places is None else places)
    placed = own if places is None else own.stretched(knots)
    basis = AxisBasis(spec, own.size, band, placed, ends=_ends(placed, axis), places=places)
    # Up to half of the gaps may be voids.
    mass, gap = None, _middle(gaps) if places is None else np.sort(gaps)[len(gaps) // 4]
    if axis.penalty == "knots":
        mass = placed.rows(knots[:-1] if own.period else knots).gram(band)
    elif axis.penalty == "levels":
        mass = _mass_of_levels(basis, knots, axis)
    if mass is None:
        nodes = own.quadrature(4)
        if voids is not None:
            # At full weight, the other axes' roughness over a void would swamp that near the data.
            nodes.values[voids.repeat(4)] *= (gap / gaps[voids]).repeat(4)[:, None]
        mass = nodes.gram(band)
    root = own.quadrature(2, derivative=2) if own.size > null.shape[1] else None
    length = np.ptp(knots if places is None else places)
    return replace(basis, root=root, null=null, length=length, spacing=gap, integral=mass)


def _mass_of_levels(basis: AxisBasis, knots: Array, axis: Placement) -> Array | None:
    """The sum over the levels, and the integral from them to any bounds; None if it is singular."""
    low, high, count = axis.distinct[0], axis.distinct[-1], len(axis.distinct)
    bounded = getattr(basis.spec, "bounds", None) is not None
    empty = ((knots[1:] <= low) | (knots[:-1] >= high)) & bounded
    if count < max(basis.size - empty.sum(), 2):
        return None
    mass = basis.gram_at(axis.levels) * ((high - low) / (count - 1))
    if basis.pieces and empty.any():
        mass += basis.pieces.quadrature(4).take(empty.repeat(4)).gram(basis.band)
    return mass if _is_regular(mass, basis.cyclic) else None


def _is_regular(mass: Array, cyclic: bool) -> bool:
    layout = TensorLayout([len(mass)], [mass.shape[1]], [cyclic])
    factor = layout.assemble(mass)
    factor[:, 0] *= 1 - 1e-7
    return not banded.cholesky(factor, layout.bandwidth)


def _differenced(
    spec: PSpline | Whittaker, places: Array, order: int, band: int, **form: Any
) -> AxisBasis:
    """A basis penalised by the divided differences of coefficients at `places`."""
    size = len(places)
    if size <= order:
        return AxisBasis(spec, size, band, **form)
    places = (places - places[0]) * ((size - 1) / (places[-1] - places[0]))
    gaps = np.diff(places)
    even = np.abs(gaps - 1).max() < 1e-9
    root = np.ones((1 if even else size, 1))
    for step in range(1, order + 1):
        later, earlier = (root, root) if even else (root[1:], root[:-1])
        root = np.pad(later, ((0, 0), (1, 0))) - np.pad(earlier, ((0, 0), (0, 1)))
        root *= 1 if even else step / (places[step:] - places[:-step])[:, None]
    rows = Rows(np.arange(size - order), np.tile(root, (size - order, 1)) if even else root, size)
    null = np.polynomial.legendre.legvander(places * (2 / (size - 1)) - 1, order - 1)
    gap = 1.0 if even else _middle(gaps)
    return AxisBasis(
        spec, size, band, root=rows, null=null, order=order, length=size, spacing=gap, **form
    )


@dataclass(frozen=True, eq=False)
class Cubic:
    """Natural cubic splines, penalised by their integrated squared curvature.

    They continue as straight lines beyond the end knots.

    Parameters
    ----------
    k : int, optional
        The number of knots, placed at evenly spaced quantiles of the distinct values.
        Two give a line. By default it is chosen from the data.
    knots : array_like, optional
        The knots themselves.
    bounds : (low, high), optional
        Numbers or dates that enclose the data. Further knots continue to them, and the penalty
        with them, so that the fit forecasts that far. `k` does not count those knots.
    """

    k: int | None = None
    _: KW_ONLY
    knots: Column = None
    bounds: Column = None

    def __post_init__(self) -> None:
        _set_k(self, 2)
        if self.knots is not None:
            _set_knots(self, 2)
        _set_bounds(self)

    def __repr__(self) -> str:
        return f"Cubic(k={self.k}{f', bounds={self.bounds}' if self.bounds else ''})"

    def _sizes(self, distinct: int) -> tuple[int, int]:
        return min(2, distinct), distinct

    def _compile(self, k: int, axis: Placement) -> AxisBasis:
        if self.knots is None:
            count = len(axis.distinct)
            if self.bounds:
                k = self.k or min(k, count)  # a basis's own size counts its further knots
            refuse_if(k > count, "k", k=k, distinct=count, axis=axis.title)
            if k == 1:
                constant = pieces.constant(axis.distinct[0])
                return AxisBasis(self, 1, 1, constant, null=np.ones((1, 1)))
        inner, voids = self._knots(k, axis)
        knots = _continued(inner, self.bounds, axis) if self.bounds else inner
        places = self._places(inner, knots, voids, axis.longest_void) if voids else axis.places
        own, line = pieces.natural_cubic(knots if places is None else places, places is not None)
        null = np.ones((own.size, 2))
        # A line that is centred far from the data cannot be told from a constant there.
        centre = line.mean() if places is None and not self.bounds else _middle(line)
        null[:, 1] = (line - centre) / line[-1]
        spec, void = _resolved(self, k=own.size, knots=knots), voids.among(knots) if voids else None
        return _cubic_spline(spec, own, knots, null, axis, places, void)

    def _knots(self, k: int, axis: Placement) -> tuple[Array, spacing.Voids | None]:
        """Those among the data, and the voids whose edges they mark."""
        # mgcv's model is kept for as long as it can be solved.
        least = spacing.IN_PRODUCT if axis.penalty == "knots" else spacing.VOID
        knots, distinct = self.knots, axis.distinct
        if knots is not None:
            voids = None if axis.saved else spacing.Voids.of(distinct, k, least)
            marked = voids and np.isin(distinct[voids.edges[1:-1]], knots).all()
            return knots, voids if marked else None
        knots = spacing.quantiles(distinct, k)
        if len(spacing.merged(knots)) < k:
            distinct = spacing.merged(distinct)
            knots = spacing.quantiles(distinct, k)
        if voids := spacing.Voids.of(distinct, k, least):
            knots = voids.knots(distinct, k)
        if (knots[1:] <= knots[:-1]).any():
            raise ValueError(f"values of {axis.title} differ by rounding only; round them")
        return knots, voids

    def _places(self, knots: Array, padded: Array, voids: spacing.Voids, longest: float) -> Array:
        """Where the penalty takes the knots to be, those out to the bounds included."""
        if not self.bounds:
            return voids.shortened(knots, min(longest, spacing.IN_CURVE) if voids.lone else longest)
        from scipy.interpolate import make_interp_spline

        # As in a product, some functions then have no data.
        places = voids.shortened(knots, spacing.IN_PRODUCT)
        return np.asarray(make_interp_spline(knots, places, k=1)(padded))


def _continued(knots: Array, bounds: tuple[float, float], axis: Placement) -> Array:
    """The knots, with more of them out to the bounds."""
    (low, high), first, last = bounds, axis.distinct[0], axis.distinct[-1]
    first, last = min(first, knots[0]), max(last, knots[-1])
    if max(low - first, last - high) > _ROUNDING * (last - first):
        raise ValueError(
            f"bounds=({low:g}, {high:g}) do not enclose {axis.title}, which runs from {first:g} "
            f"to {last:g}; widen them (dates count in days from 1970, and are given in full, as "
            "'2030-01-01')"
        )
    if len(knots) == 2:
        return knots  # a line stays one
    below, above = _towards(low, knots[0], knots[1]), _towards(high, knots[-1], knots[-2])
    return np.concatenate([below[::-1], knots[1:-1], above])


def _towards(bound: float, end: float, before: float) -> Array:
    """Knots from an end one to a bound. Detail fades away from the data, so their gaps widen."""
    reach = max((bound - end) / (end - before), 0)
    count = round(math.log1p(reach * (_WIDENING - 1)) / math.log(_WIDENING))
    # A bound that is too near for a gap of its own takes the place of the end knot.
    steps = _WIDENING ** np.arange(count + 1) - 1
    return np.append(end + (bound - end) * (steps[:-1] / steps[-1]), bound)


def _set_bounds(spec: Cubic | PSpline) -> None:
    if spec.bounds is not None:
        vars(spec)["bounds"] = tuple(map(float, _increasing(spec, "bounds", 2, 2)))


def _set_knots(spec: Cubic | Cyclic, least: int) -> None:
    knots = _increasing(spec, "knots", least)
    if spec.k not in (None, len(knots)):
        raise ValueError(f"k={spec.k}, but {len(knots)} knots are given; give one of the two")
    vars(spec).update(k=len(knots), knots=knots)


def _resolved[Spec: "Basis"](spec: Spec, **chosen: object) -> Spec:
    """A copy with the library's own choices, which need no checks."""
    copy = object.__new__(type(spec))
    vars(copy).update(vars(spec), **chosen)
    return copy


@dataclass(frozen=True, eq=False)
class Cyclic:
    """Periodic cubic splines, penalised by their integrated squared curvature.

    Parameters
    ----------
    k : int, optional
        The number of functions, on even knots. mgcv's ``bs="cc"`` counts one more.
    period : (start, end)
        Two coordinates that are the same place: ``(1, 13)`` for the months 1 to 12.
    knots : array_like, optional
        The knots themselves, within one period.
    """

    k: int | None = None
    _: KW_ONLY
    period: Column
    knots: Column = None

    def __post_init__(self) -> None:
        _set_k(self, 3)
        start, end = map(float, _increasing(self, "period", 2, 2))
        vars(self)["period"] = start, end
        if self.knots is not None:
            knots = _increasing(self, "knots", 3)
            if knots[0] < start or knots[-1] > end:
                raise ValueError(f"knots must lie within the period {self.period}")
            vars(self)["knots"] = knots[:-1] if knots[-1] - knots[0] == end - start else knots
            _set_knots(self, 3)

    def __repr__(self) -> str:
        return f"Cyclic(k={self.k}, period={self.period})"

    def _sizes(self, distinct: int) -> tuple[int, int]:
        return 3, max(3, distinct)

    def _compile(self, k: int, axis: Placement) -> AxisBasis:
        (start, end), seen = self.period, axis.distinct
        counted = (start != 0 or len(seen) == end + 1) and (seen % 1 == 0).all() and len(seen) > 2
        if counted and seen[-1] - seen[0] == end - start:
            raise ValueError(
                f"period=({start:g}, {end:g}) makes {seen[0]:g} and {seen[-1]:g} of {axis.title} "
                f"the same place; use period=({start:g}, {end + 1:g}) or, if they are the same, "
                f"replace {seen[-1]:g} by {seen[0]:g}"
            )
        knots = np.linspace(start, end, k, endpoint=False) if self.knots is None else self.knots
        breaks = np.append(knots, knots[0] + (end - start))
        spec = _resolved(self, k=k, knots=knots)
        return _cubic_spline(spec, pieces.periodic_cubic(breaks), breaks, np.ones((k, 1)), axis)


@dataclass(frozen=True, eq=False)
class PSpline:
    """B-splines on even knots, penalised by the differences of their coefficients.

    Parameters
    ----------
    k : int, optional
        The number of B-splines.
    degree : int
    order : int
        Of the differences.
    bounds : (low, high), optional
        The range of the knots, beyond which the spline is straight; by default the data's.
    """

    k: int | None = None
    _: KW_ONLY
    degree: int = 3
    order: int = 2
    bounds: Column = None

    def __post_init__(self) -> None:
        checks.integer("order", self.order, 1)
        _set_k(self, checks.integer("degree", self.degree, 0) + 1)
        _set_bounds(self)

    def _sizes(self, distinct: int) -> tuple[int, int]:
        least = max(self.degree, self.order) + 1
        return least, max(least, distinct)

    def _compile(self, k: int, axis: Placement) -> AxisBasis:
        low, high = self.bounds or (float(axis.distinct[0]), float(axis.distinct[-1]))
        if low == high:
            raise ValueError(f"{axis.title} has one distinct value; drop it, or give bounds")
        own = pieces.even_b_splines(k, self.degree, low, high)
        band = max(self.degree, min(self.order, k - 1)) + 1
        spec, step = replace(self, k=k, bounds=(low, high)), (high - low) / (k - self.degree)
        places, ends = np.arange(float(k)), _ends(own, axis)
        return _differenced(spec, places, self.order, band, pieces=own, ends=ends, unit=step)


@dataclass(frozen=True, eq=False)
class Whittaker:
    """One coefficient per level, penalised by differences of `order`.

    Uneven levels use divided differences, scaled to agree with plain ones in the even case.
    The smooth is defined at the levels only.
    """

    order: int = 2

    def __post_init__(self) -> None:
        checks.integer("order", self.order, 1)

    def _compile(self, k: int, axis: Placement) -> AxisBasis:
        levels, voids = axis.distinct, None
        if not axis.saved:
            levels = spacing.merged(levels)
            voids = spacing.Voids.of(levels, len(levels))
        band = self.order + 1 if len(levels) > self.order else 1
        longest = min(axis.longest_void, spacing.IN_CURVE)
        places = voids.shortened(levels, longest) if voids else axis.places
        basis = _differenced(self, levels if places is None else places, self.order, band)
        return replace(basis, levels=levels.copy(), places=places)


@dataclass(frozen=True, eq=False)
class Factor:
    """One coefficient per level, not smoothed: a separate curve for each, with shared `lam`."""

    def _compile(self, k: int, axis: Placement) -> AxisBasis:
        return AxisBasis(self, k, 1, levels=axis.distinct)


Basis = Cubic | Cyclic | PSpline | Whittaker | Factor
