"""What `surface` shows of a smooth, or of a table as it stands."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.links import Log
from tablekit._core.table import Table
from tablekit.models.results.observations import Box, Observations
from tablekit.models.results.surface import Surface
from tablekit.models.results.thin_plate import ThinPlateFit
from tablekit.plot._content import fields, scales
from tablekit.plot._content.curves import Curve, Curves, axis_of_curves, curves_of, factor_of
from tablekit.plot._content.fields import Field
from tablekit.plot._data import fits
from tablekit.plot._data.reading import cell_means, per_unit_exposure, rows_of
from tablekit.plot._data.rulers import is_gridded
from tablekit.plot._data.slices import NEAR, Evaluation, Slice, positions


class View(NamedTuple):
    """The options of `surface`."""

    what: str
    link: bool
    log: bool | None
    level: float | None


def smooth_picture(fit: Surface, given: fits.Given, cut: Slice, view: View) -> Curves | Field:
    name = "fitted value" if view.what == "mean" else "standard error"
    name = scales.on_link_scale(name, fits.family_of(fit)) if view.link else name
    along = axis_of_curves(cut)
    if along is None:
        return _field(fit, given, cut, view, name)
    level = view.level if view.what == "mean" else None
    curves, by = curves_of(fit, cut, along, level, view.what, view.link), factor_of(cut, along)
    if view.what == "mean" and (seen := _observed(fit, given, cut.box())):
        x, y = seen.coordinates[along], _per_unit(fit, seen, view.link)
        groups = [seen.coordinates[by.axis] == one for one in np.unique(by.levels)] if by else [...]
        curves = [curve._replace(data=(x[own], y[own])) for curve, own in zip(curves, groups)]
    log = _use_log(fit, view, np.concatenate([curve.mean for curve in curves]))
    curves = [curve for curve in curves if not by or np.isfinite(curve.mean).any()]
    return Curves(cut.title, name, cut.rulers[along], curves, by, log)


def _observed(fit: Surface, given: fits.Given, within: Box) -> Observations | None:
    if given.data is None and not fit.has_data:
        return None
    return fit.observations(given.data, within=within, exposure=given.exposure, offset=given.offset)


def _per_unit(fit: Surface, seen: Observations, link: bool) -> Array:
    """The data at unit exposure and no offset. On the link scale, zero counts are infinite."""
    family = fits.family_of(fit)
    y = seen.response if seen.exposure is None else seen.response / seen.exposure
    if seen.offset is None and not link:
        return y
    with np.errstate(divide="ignore"):
        eta = family.link(y) - (0.0 if seen.offset is None else seen.offset)
    return eta if link else np.where(np.isneginf(eta), 0.0, family.mean(eta))


def _use_log(fit: Surface, view: View, values: Array) -> bool:
    family = fits.family_of(fit)
    natural = isinstance(family.link, Log) or (not family.linear and scales.spans_decades(values))
    return scales.use_log(view.log, natural and not view.link, values)


def _field(fit: Surface, given: fits.Given, cut: Slice, view: View, name: str) -> Field:
    count = fields.THIN_PLATE_CELLS if isinstance(fit, ThinPlateFit) else fields.MOST_CELLS
    grid = {axis: positions(cut.rulers[axis], count) for axis in cut.free}
    evaluation, gridded = Evaluation(fit, cut, grid, view.link), is_gridded(fit)
    values = np.where(evaluation.supported(), evaluation.values(view.what), np.nan)
    edges = [fields.edges_around(grid[axis]) for axis in cut.free]
    cells, axes = fields.upright(cut, edges, values, gridded)
    log = _use_log(fit, view, values)
    complete = gridded and fit.n_obs == np.prod([len(one) for one in fit.labels], dtype=float)
    seen = None if complete else _observed(fit, given, cut.box(NEAR))
    if seen is None:
        return Field(cut.title, name, cells, scales.sequential(values, log))
    points = [seen.coordinates[axis] for axis in axes]
    colours = scales.sequential(values, log, cells.under(points))
    return Field(cut.title, name, cells, colours, () if gridded else fields.sites_of(points))


def table_picture(
    table: Table, cut: Slice, log: bool | None, pixels: tuple[int, int]
) -> Curves | Field:
    table, rates = per_unit_exposure(table)
    name = "rate" if rates else "value"

    def use_log(values: Array) -> bool:
        return scales.use_log(log, rates or scales.spans_decades(values), values)

    if len(cut.free) == 1:
        ruler = cut.rulers[cut.free[0]]
        held = {a: np.flatnonzero(cut.rulers[a].levels == x) for a, x in cut.held.items()}
        rows = rows_of(
            table, within={axis: (int(own[0]), int(own[0])) for axis, own in held.items()}
        )
        y = rows.values
        dots = Curve("data", y[:0], y[:0], data=(ruler.levels[rows.codes[ruler.axis]], y))
        return Curves(cut.title, name, ruler, [dots], log=use_log(y))
    bins = fields.bins_for(table, cut, pixels)
    values = cell_means(table, bins.slots).squeeze(tuple(cut.held))
    cells = fields.upright(cut, bins.edges, values, True)[0]
    colours = scales.sequential(values, use_log(values))
    return Field(cut.title, f"mean {name}" if bins.merged else name, cells, colours)
