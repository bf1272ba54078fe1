"""Which terms keep their structure when neighbours in a series are combined.

A tensor band is symmetric on each axis by itself. So it holds the products of two rows only if
they differ along one axis, and once it is wider along that one.
"""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine import solvers
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.correlated.series import Series, TableSeries
from tablekit.engine.levels.core import LevelsCore
from tablekit.engine.levels.nesting import Nesting
from tablekit.engine.model import TensorModel
from tablekit.engine.solvers.dense import DenseTensorModel
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Basis, Factor
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term


def widened(basis: AxisBasis, band: int) -> AxisBasis:
    if band <= basis.band:
        return basis
    mass = basis.integral
    mass = mass if mass is None else np.pad(mass, ((0, 0), (0, band - basis.band)))
    return replace(basis, band=band, integral=mass)


def moving_axes(term: Term, series: Series, columns: Sequence[Hashable]) -> list[int]:
    """Those of a term's columns that change within a series."""
    return [axis for axis, key in enumerate(term.columns) if series.changes(columns.index(key))]


def keeps_band(series: Series, specs: Sequence[Basis]) -> bool:
    """Whether a tensor product of all the columns can, before its sizes are known."""
    return _can_widen([spec for axis, spec in enumerate(specs) if series.changes(axis)])


def _can_widen(moving: Sequence[Basis]) -> bool:
    """Not along a Factor, whose levels are solved apart."""
    return len(moving) <= 1 and not any(isinstance(spec, Factor) for spec in moving)


def _band_needed(basis: AxisBasis, x: Array, series: Series) -> int:
    first, values, size = basis.rows(x)
    moves = np.abs(np.diff(first)) * (series.steps[1:] > 0)
    if basis.cyclic:
        return min(values.shape[1] + int(np.minimum(moves, size - moves).max()), size // 2 + 1)
    return min(values.shape[1] + int(moves.max()), size)


def _banded(term: Tensor, series: Series, columns: Sequence[Hashable]) -> Tensor | None:
    """The term with a band that holds its whitened products; None if a dense matrix is better."""
    moving = moving_axes(term, series, columns)
    if not _can_widen([term.bases[axis].spec for axis in moving]):
        return None
    if not moving:
        return term
    bases, axis = list(term.bases), moving[0]
    if bases[axis].pieces is None and bases[axis].root is None:
        return None  # too short for a penalty, and so solved as a Factor is
    x = series.codes[columns.index(term.columns[axis])]
    band = _band_needed(bases[axis], x, series)
    if band > bases[axis].band + term.size / 2:
        return None
    bases[axis] = widened(bases[axis], band)
    wide = copy.copy(term)
    wide.bases = bases
    vars(wide).pop("penalty", None)
    return wide


def _is_by_lines(term: Tensor, series: Series) -> bool:
    if not isinstance(series, TableSeries) or term.shapes:
        return False
    others = (
        pair for axis, pair in enumerate(zip(term.bases, series.codes)) if axis != series.axis
    )
    return all(basis.masses_in(basis.gram_at(x)) for basis, x in others)


def tensor_model(
    term: Tensor, lam: Array, levels: Sequence[Array] | None, series: Series | None
) -> TensorModel:
    if series is None:
        return TensorModel(term, lam, levels)
    if (wide := _banded(term, series, term.columns)) is None:
        return DenseTensorModel(term, lam, levels)
    # Lines take no more room than the leanest of the other solvers.
    solver = "auto" if _is_by_lines(wide, series) else "banded"
    solvers.require_room(wide.penalty.layout, solver, False, may_iterate=False)
    return TensorModel(wide, lam, levels)


def bordered_model(
    terms: Sequence[Term],
    lam: Sequence[Array],
    nesting: Nesting,
    solver: str,
    barred: set[str],
    series: Series | None,
) -> BorderedModel:
    """As `BorderedModel.of`."""
    if series is None:
        return BorderedModel.of(terms, lam, nesting, solver, barred)
    terms, dense = list(terms), set(barred)
    for i, term in enumerate(terms):
        if term.grouping:
            if moving_axes(term.grouping, series, nesting.columns):
                dense.add(term.name)
        elif isinstance(term, Tensor):
            if wide := _banded(term, series, nesting.columns):
                terms[i] = wide
            else:
                dense.add(term.name)
    try:
        model = BorderedModel.of(terms, lam, nesting, solver, dense)
        # Crossed chains are solved by iteration, whose determinants are too rough to give rho.
        if isinstance(core := model.core, LevelsCore) and len(core.forest.chains) > 1:
            kept = {term.name for term in core.terms[: core.forest.n_tiers]}
            others = {term.name for term in terms} - kept
            return BorderedModel.of(terms, lam, nesting, solver, others)
    except ValueError as error:
        if dense:
            raise ValueError(
                f"{error}. Under AR1, {', '.join(sorted(dense))} must be dense, for changing "
                "within a series; a factor stays sparse if it is among by="
            ) from None
        raise
    return model
