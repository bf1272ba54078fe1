"""What `terms` shows of each kind of term."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit.models.results.observations import SIZE
from tablekit.models.results.random_term import RandomCurvesFit
from tablekit.models.results.support import Support
from tablekit.models.results.term import EffectsFit, TermFit
from tablekit.plot._content import fields, rulers, scales, slices
from tablekit.plot._content.curves import Curve, Curves, axis_of_curves, curves_of, factor_of
from tablekit.plot._content.effects import Effects, arranged, layout_for, reach_of
from tablekit.plot._content.fields import Field
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._content.slices import Slice
from tablekit.plot._drawing.canvas import evenly

Panel = Effects | Curves | Field

_CELLS = 200  # along a side of a map that is one panel among several
_MOST_MAPS = 12  # of a term that has a copy for each level
_MOST_CURVES = 100
_MOST_BANDS = 8  # that can overlap and still be read
_ENOUGH = 100  # sampled points of a level, to tell where its data end


class Request(NamedTuple):
    family: Loss
    coordinates: Sequence[Array]  # of a sample of the data, or nothing
    level: float | None
    at: Mapping[Hashable, Any]
    alone: bool  # whether a term must make do with one panel


def panels_of(term: TermFit, request: Request) -> list[Panel]:
    points = [request.coordinates[one.axis] for one in term.domain if request.coordinates]
    own = [rulers.of_domain(*pair) for pair in zip(term.domain, (*term.columns, term.by))]
    own = [_covering(ruler, x) for ruler, x in zip(own, points)] or own
    ranged = bool(own) and all(len(ruler.levels) for ruler in own)
    if term.kind in ("fe", "re") or (isinstance(term, EffectsFit) and not ranged):
        return [_effects(cast(EffectsFit, term), request)]
    if not ranged:
        raise ValueError(f"only the data know the range of {term.name}; pass them as data=")
    if term.kind == "slope":
        return [_slope(cast(EffectsFit, term), own[0], points[0], request)]
    if term.kind == "fs":
        return [_random_curves(cast(RandomCurvesFit, term), own, points, request)]
    return [_smooth(term, cut, points, request) for cut in _slices(term, own, request)]


def _covering(ruler: Ruler, x: Array) -> Ruler:
    """A slope has no range of its own, and a thin plate's knots may stop short of the data."""
    if not ruler.smooth:
        return ruler
    x = np.r_[ruler.levels, x]
    return replace(ruler, levels=np.array([x.min(), x.max()]))


def _multiplied(term: TermFit) -> bool:
    return term.by is not None and len(term.domain) == len(term.columns)


def _quantity(term: TermFit, request: Request) -> str:
    slope = _multiplied(term) and term.by not in term.columns
    return scales.on_link_scale(f"slope in {term.by}" if slope else "effect", request.family)


def _effects(term: EffectsFit, request: Request) -> Effects:
    labels, values, quantity = term.levels, np.asarray(term.effects), _quantity(term, request)
    if term.kind == "slope":
        quantity = scales.on_link_scale("slope", request.family)
    names = [*term.columns, term.by][: len(term.domain)] if term.kind in ("fe", "re") else []
    if len(names) > 1:
        ruler = rulers.in_order(", ".join(map(str, names)), labels)
    else:
        ruler = rulers.of_labels("".join(map(str, names)), labels)
    errors = None if request.level is None else np.asarray(term.standard_errors)
    layout, reach = layout_for(ruler, [values]), reach_of(errors, request.level)
    return arranged(term.name, quantity, ruler, layout, labels, values, reach)


def _slope(term: EffectsFit, ruler: Ruler, data: Array, request: Request) -> Panel:
    """About the mean: from zero, as it is reported, the band of a slope in years would be vast."""
    (slope,), (error,) = np.asarray(term.effects), np.asarray(term.standard_errors)
    if np.isnan(slope):
        return _effects(term, request)
    centre = data.mean()
    x = np.array([ruler.levels[0], centre, ruler.levels[1]])
    mean, reach = slope * (x - centre), reach_of(error * np.abs(x - centre), request.level)
    curve = Curve("fit", x, mean, () if reach is None else (mean - reach, mean + reach))
    return Curves(term.name, _quantity(term, request), ruler, [curve], rug=data)


def _random_curves(
    term: RandomCurvesFit, own: Sequence[Ruler], points: Sequence[Array], request: Request
) -> Curves:
    labels = term.levels
    shown, x = labels[evenly(len(labels), _MOST_CURVES)], slices.positions(own[0], 100)
    by_column = [shown] if len(own) == 2 else list(map(list, zip(*shown)))
    groups = [ruler.coordinates(column) for ruler, column in zip(own[1:], by_column)]
    rows = [np.tile(x, len(shown)), *(codes.repeat(len(x)) for codes in groups)]
    frame = slices.columns_for(term, [ruler.positions(one) for ruler, one in zip(own, rows)])
    means = np.asarray(term.predict(frame)).reshape(len(shown), -1)
    curves = [Curve(label, x, mean) for label, mean in zip(shown, means)]
    if points:
        # A group is told by its first label; those of a `by` only sort the groups into strata.
        curves = [_trimmed(c, points[0], points[1] == code) for c, code in zip(curves, groups[0])]
    title = _counted(term.name, len(shown), len(labels))
    rug = points[0] if points else x[:0]
    return Curves(title, _quantity(term, request), own[0], curves, own[1], rug=rug)


def _counted(title: str, shown: int, count: int) -> str:
    return title if shown == count else f"{title}: {shown:,} of {count:,}"


def _trimmed(curve: Curve, x: Array, own: Array) -> Curve:
    """A level's curve ends with its data, unless those go as far as any."""
    mine = x[own]
    if len(mine) < (_ENOUGH if len(x) == SIZE else 1):
        return curve
    low, high = (
        np.searchsorted(curve.x, mine.min(), "right") - 1 if mine.min() > x.min() else 0,
        np.searchsorted(curve.x, mine.max()) + 1 if mine.max() < x.max() else len(curve.x),
    )
    kept = slice(max(int(low), 0), int(high))
    return Curve(curve.label, curve.x[kept], curve.mean[kept], [one[kept] for one in curve.band])


def _slices(term: TermFit, own: Sequence[Ruler], request: Request) -> list[Slice]:
    """One, or a map for each level of a `by`."""
    names = (*term.columns, term.by)[: len(own)]
    at = {name: place for name, place in request.at.items() if name in names and len(own) > 1}
    cut, by = slices.choose_slice(own, names, at), len(term.columns)
    if request.alone or by not in cut.held or term.by in at:
        return [cut]
    levels = own[by].levels[evenly(len(own[by].levels), _MOST_MAPS)]
    return [Slice(own, cut.held | {by: float(level)}) for level in levels]


def _smooth(term: TermFit, cut: Slice, points: Sequence[Array], request: Request) -> Panel:
    title, quantity = "\n".join(filter(None, [term.name, cut.title])), _quantity(term, request)
    for axis, (low, high) in cut.box(slices.NEAR).items() if points else ():
        near = (points[axis] >= low) & (points[axis] <= high)
        points = [x[near] for x in points]
    along = axis_of_curves(cut, np.inf)
    if along is None:
        return _field(term, cut, points, title, quantity)
    by, level = factor_of(cut, along), request.level
    if by:
        axis, count = cut.rulers.index(by), len(by.levels)
        by = replace(by, levels=by.levels[evenly(count, _MOST_CURVES)])
        cut = Slice([by if a == axis else ruler for a, ruler in enumerate(cut.rulers)], cut.held)
        title, level = (
            _counted(title, len(by.levels), count),
            None if count > _MOST_BANDS else level,
        )
    curves = curves_of(term, cut, along, level)
    if by and points:
        curves = [_trimmed(c, points[along], points[axis] == k) for c, k in zip(curves, by.levels)]
    rug = points[along] if points else np.empty(0)
    return Curves(title, quantity, cut.rulers[along], curves, by, rug=rug)


def _field(term: TermFit, cut: Slice, points: Sequence[Array], title: str, quantity: str) -> Field:
    thin_plate = isinstance(getattr(term, "bases", [""])[0], str)
    count = fields.THIN_PLATE_CELLS if thin_plate else _CELLS
    grid = {axis: slices.positions(cut.rulers[axis], count) for axis in cut.free}
    values = slices.Evaluation(term, cut, grid, True).values("mean")
    placed = bool(points) and len(points[0]) > 0
    if placed:
        exact = [cut.rulers[axis].factor for axis in cut.free]
        support = Support.around([points[axis] for axis in cut.free], exact)
        values = np.where(support.covers(np.ix_(*grid.values())), values, np.nan)
    edges = list(map(fields.edges_around, grid.values()))
    cells, axes = fields.upright(cut, edges, values, False)
    smooth = all(ruler.smooth for ruler in cells.rulers)
    if not placed:
        return Field(title, quantity, cells, scales.centred(values), contours=smooth)
    points = [points[axis] for axis in axes]
    colours = scales.centred(values, cells.under(points))
    return Field(title, quantity, cells, colours, fields.sites_of(points), smooth)
