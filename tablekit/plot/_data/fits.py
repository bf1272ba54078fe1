"""One way to ask any kind of fit for its family and its observations.

A `TableFit` has no public member for its observations, nor has any fit for residuals block by
block. So this module reaches beneath the public ones, that the pictures need not.
"""

from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.families import read_family
from tablekit._core.losses.loss import RESIDUAL_KINDS, Loss, needs_weights
from tablekit._core.sources.source import Source
from tablekit._core.table import Table
from tablekit._core.threads import serial_blas
from tablekit._core.typing import TableLike
from tablekit.engine.model import Writer
from tablekit.models.positions import Positions
from tablekit.models.results.base import ModelFit
from tablekit.models.results.observations import SIZE, Observations
from tablekit.models.results.surface import Surface
from tablekit.plot._data.reading import rows_of
from tablekit.plot._data.rulers import Ruler
from tablekit.tables.fit import TableFit

AnyFit = TableFit | ModelFit


class Given(NamedTuple):
    """What a user hands back to a saved fit."""

    data: TableLike = None
    exposure: TableLike = None
    offset: TableLike = None


def require_fit(fit: object) -> None:
    if not isinstance(fit, AnyFit):
        raise TypeError(
            f"fit must be the fit of one table, a smooth or a gam, not {type(fit).__name__}; "
            "pass the result of, say, tk.additive, tk.smooth_table or tk.gam"
        )


def has_data(fit: AnyFit, given: Given) -> bool:
    return given.data is not None or fit.has_data


def _require_data(fit: AnyFit, given: Given) -> None:
    if not has_data(fit, given):
        raise ValueError("fit was saved without its data; pass them as data=")
    if isinstance(fit, TableFit) and given.offset is not None:
        raise ValueError("offset is for a smooth; with the fit of a table, leave it out")


def family_of(fit: AnyFit) -> Loss:
    return read_family(fit.family, fit.theta, None, 0.0)


def residual_kind(fit: AnyFit, kind: str | None) -> str:
    """Where the variance follows the mean, plain residuals show little but the mean."""
    if kind is None:
        return "response" if family_of(fit).linear else "deviance"
    return checks.choice("kind", kind, RESIDUAL_KINDS)


def residual_name(kind: str) -> str:
    return "residual" if kind == "response" else f"{kind} residual"


def table_of(fit: TableFit | Surface, given: Given, kind: str = "response") -> Table:
    """The data, with all that residuals of this kind need."""
    _require_data(fit, given)
    weighted = needs_weights(kind)
    if isinstance(fit, TableFit):
        return fit._data(given.data, given.exposure, weighted)
    return fit._own(given.data, given.exposure, True, weighted, given.offset).table


def residual_writer(fit: TableFit | Surface, table: Table, kind: str) -> Writer:
    """So that residuals are never held at full size."""
    if isinstance(fit, TableFit):
        return fit._model.residual_writer(table.shape, table._long, kind)
    return fit._residual_writer(Positions(table, fit._levels), kind)


def observe(fit: AnyFit, given: Given, kind: str, size: int = SIZE) -> Observations:
    """Those that have a residual. For a `TableFit`, coordinates are level numbers."""
    _require_data(fit, given)
    if isinstance(fit, TableFit):
        table = table_of(fit, given, kind)
        rows, model = rows_of(table, size), fit._model
        writers = model.fitter(table.shape, True), model.residual_writer(table.shape, True, kind)
        with serial_blas:
            seen = Observations.of(rows, *(Source.piece(write, rows) for write in writers))
    else:
        data, exposure, offset = given
        seen = fit.observations(data, size=size, kind=kind, exposure=exposure, offset=offset)
    known = np.isfinite(seen.residuals)
    if not known.any():
        raise ValueError("no observation has a residual; pass the data that were fitted as data=")
    return seen if known.all() else taken(seen, known)


def coordinates_along(fit: AnyFit, seen: Observations, ruler: Ruler) -> Array:
    own = seen.coordinates[ruler.axis]
    return ruler.levels[own] if isinstance(fit, TableFit) else own


def taken(seen: Observations, which: Array) -> Observations:
    """Some of the observations."""
    extras = (None if one is None else one[which] for one in seen[4:])
    own = seen.response[which], seen.fitted[which], seen.residuals[which]
    return Observations([x[which] for x in seen.coordinates], *own, *extras)


def errors_of_effects(fit: TableFit, axis: int) -> Array | None:
    """If the fit has them already, or they take little time."""
    if fit._model.method == "median polish" or not (fit._is_balanced or "errors" in fit._settled()):
        return None
    return np.asarray(fit.standard_errors[axis])
