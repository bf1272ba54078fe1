"""Fits of tables: one decomposition, or a median polish for each group."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes
from tablekit._kernels import polish
from tablekit.saving.bases import SavedBasis, read_basis, write_basis
from tablekit.saving.data import (
    SavedAxis,
    SavedColumn,
    SavedData,
    read_column,
    read_data,
    write_axis,
    write_column,
    write_data,
)
from tablekit.saving.document import Members
from tablekit.saving.families import SavedFamily, read_family, write_family
from tablekit.saving.labels import SavedLabel, read_label, write_label
from tablekit.saving.sums import SavedSums, read_bordered_sums, write_sums
from tablekit.saving.terms import FittedTerm, SavedTerm, read_term, write_term
from tablekit.tables.fit import TableFit
from tablekit.tables.inference.fit import Known
from tablekit.tables.inference.general import General
from tablekit.tables.inference.level_sums import LevelSums
from tablekit.tables.inference.linear import columns_for, factors_of
from tablekit.tables.inference.statistics import Statistics
from tablekit.tables.model import Model, Smoothness
from tablekit.tables.polish.grouped_fit import GroupedFit
from tablekit.tables.smooth_axes import SmoothAxis
from tablekit.tables.terms import Terms


class SavedEffects(TypedDict):
    overall: float
    effects: Sequence[Array | None]
    factors: NotRequired[Sequence[Array]]


class TableStatistics(TypedDict):
    n_obs: int
    converged: NotRequired[bool]
    n_iter: NotRequired[int]
    n_components: NotRequired[int]
    edf: NotRequired[float]
    scale: NotRequired[float]
    deviance: NotRequired[float]
    log_likelihood: NotRequired[float]


class SavedErrors(TypedDict):
    terms: list[SavedTerm]
    sums: SavedSums
    blocks: Sequence[Array]


class SavedLevelSums(TypedDict):
    grams: Array
    pulls: Array


class SavedSmoothAxis(TypedDict):
    basis: SavedBasis
    coordinates: Array
    column: SavedColumn
    coef: Array


class SavedSmoothness(TypedDict):
    axes: list[SavedSmoothAxis | None]
    lam: Array
    edf: float


class SavedTable(TypedDict):
    data: SavedData
    method: str
    family: SavedFamily
    additive: SavedEffects
    d: NotRequired[Array]
    vectors: NotRequired[Sequence[Array]]
    main: NotRequired[str]
    ridge: NotRequired[float]
    open_cells: NotRequired[SavedEffects | None]
    open_effects: NotRequired[SavedEffects | None]
    variances: NotRequired[Sequence[float]]
    shrinkage: NotRequired[Sequence[float]]
    smooth: NotRequired[SavedSmoothness]
    counts: NotRequired[Sequence[Array]]
    errors: NotRequired[SavedErrors]
    level_sums: NotRequired[list[SavedLevelSums]]
    statistics: TableStatistics


class GroupStatistics(TypedDict):
    n_obs: Array
    converged: Array
    n_iter: Array
    n_components: Array


class SavedGrouped(TypedDict):
    data: SavedData
    groups: SavedAxis
    overall: Array
    row: Array
    col: Array
    group_of_row: Array
    level_of_row: NotRequired[Array | None]
    value: NotRequired[SavedLabel]
    statistics: GroupStatistics


def _write_effects(terms: Terms) -> SavedEffects:
    return {"overall": terms.overall, "effects": terms.effects, "factors": terms.factors}


def _read_effects(saved: SavedEffects) -> Terms:
    return Terms(saved["overall"], tuple(saved["effects"]), tuple(saved.get("factors", ())))


def _write_smoothness(smoothness: Smoothness) -> SavedSmoothness:
    def write(axis: SmoothAxis) -> SavedSmoothAxis:
        return {
            "basis": write_basis(axis.basis),
            "coordinates": axis.coordinates,
            "column": write_column(None, axis.scale),
            "coef": axis.coef,
        }

    axes = [write(axis) if axis else None for axis in smoothness.axes]
    return {"axes": axes, "lam": smoothness.lam, "edf": smoothness.edf}


def _read_smoothness(saved: SavedSmoothness, model: Model) -> Smoothness:
    def read(own: SavedSmoothAxis, size: int) -> SmoothAxis:
        basis, x, coef = read_basis(own["basis"]), own["coordinates"], own["coef"]
        # The kernels trust these sizes.
        if (x.shape, coef.shape) != ((size,), (1 + len(model.d), basis.size)):
            raise ValueError("the splines do not match the table")
        return SmoothAxis(basis, x, read_column(own["column"]), coef)

    pairs = zip(saved["axes"], map(len, model.mains.effects), strict=True)
    axes = [read(own, size) if own else None for own, size in pairs]
    return Smoothness(axes, saved["lam"], saved["edf"])


def _write_errors(errors: General) -> Members:
    model, lam = errors.model, errors.lam
    parts = zip(model.terms, model.slices, model.lam_slices)
    terms = (FittedTerm(term, errors.equations.origin[own], lam[at]) for term, own, at in parts)
    return {
        "terms": [write_term(term, model.columns) for term in terms],
        "sums": write_sums(model, errors.equations),
        "blocks": errors.blocks,
    }


def _read_known(saved: SavedTable, model: Model) -> Known:
    known, own = Known(), saved["statistics"]
    if "counts" in saved:
        known["counts"] = saved["counts"]
    if sums := saved.get("level_sums"):
        known["level_sums"] = [LevelSums(one["grams"], one["pulls"]) for one in sums]
    if "edf" in own:
        known["statistics"] = Statistics(
            own["edf"], own["scale"], own["deviance"], own["log_likelihood"]
        )
    if errors := saved.get("errors"):
        columns = columns_for(len(model.mains.effects), model.n_kept + bool(model.smoothness))
        fitted = [read_term(term, columns) for term in errors["terms"]]
        linear, equations = read_bordered_sums(fitted, columns, errors["sums"], own["n_obs"])
        lam = np.concatenate([term.lam for term in fitted])
        known["errors"] = General(
            linear, equations, lam, factors_of(model), errors["blocks"], splines=model.smoothness
        )
    return known


def write_table(fit: TableFit) -> Members:
    model, known = fit._model, fit._settled()
    errors, statistics = known.get("errors"), known.get("statistics")
    return {
        "data": write_data(fit),
        "method": model.method,
        "family": write_family(model.family),
        "additive": _write_effects(model.mains),
        "d": model.d,
        "vectors": model.vectors,
        "main": model.main,
        "ridge": model.ridge,
        "open_cells": _write_effects(model.ambiguity) if model.ambiguity else None,
        "open_effects": _write_effects(model.undetermined) if model.undetermined else None,
        "variances": model.variances or None,
        "shrinkage": model.shrinkage or None,
        "smooth": _write_smoothness(model.smoothness) if model.smoothness else None,
        "counts": known.get("counts"),
        "errors": _write_errors(errors) if isinstance(errors, General) else None,
        "level_sums": [one._asdict() for one in known.get("level_sums", ())] or None,
        "statistics": {
            **(statistics._asdict() if statistics else {}),
            "n_obs": fit.n_obs,
            "converged": fit.converged,
            "n_iter": fit.n_iter,
            "n_components": fit.n_components,
        },
    }


def read_table(saved: SavedTable) -> TableFit:
    cells, effects = saved.get("open_cells"), saved.get("open_effects")
    model = Model(
        method=saved["method"],
        mains=_read_effects(saved["additive"]),
        d=saved.get("d", np.empty(0)),
        vectors=tuple(saved.get("vectors", ())),
        main=saved.get("main", "both"),
        family=read_family(saved["family"]),
        ridge=saved.get("ridge", 0.0),
        ambiguity=_read_effects(cells) if cells else None,
        undetermined=_read_effects(effects) if effects else None,
        variances=tuple(saved.get("variances", ())),
        shrinkage=tuple(saved.get("shrinkage", ())),
    )
    if smooth := saved.get("smooth"):
        model = model._replace(smoothness=_read_smoothness(smooth, model))
    statistics = saved["statistics"]
    return TableFit(
        _model=model,
        _known=_read_known(saved, model),
        n_obs=statistics["n_obs"],
        converged=statistics.get("converged", True),
        n_iter=statistics.get("n_iter", 0),
        n_components=statistics.get("n_components", 1),
        **read_data(saved["data"]),
    )


def write_grouped(fit: GroupedFit) -> SavedGrouped:
    keys = fit._long_keys
    return {
        "data": write_data(fit),
        "groups": write_axis(fit._by_group, 0),
        "overall": np.asarray(fit.overall),
        "row": fit._row,
        "col": fit._col,
        "group_of_row": fit._group_of_row,
        "level_of_row": None if keys is None else keys % fit._axes.shape[1],
        "value": write_label(fit._value),
        "statistics": {
            "n_obs": np.asarray(fit.n_obs),
            "converged": np.asarray(fit.converged),
            "n_iter": np.asarray(fit.n_iter),
            "n_components": np.asarray(fit.n_components),
        },
    }


def read_grouped(saved: SavedGrouped) -> GroupedFit:
    fields, groups, statistics = read_data(saved["data"]), saved["groups"], saved["statistics"]
    axes, group, level = fields["_axes"], saved["group_of_row"], saved.get("level_of_row")
    by_group = Axes(
        shape=(groups["size"], axes.shape[-1]),
        labels=(read_label(groups.get("labels")), axes.labels[-1]),
        names=(read_label(groups.get("name")), axes.names[-1]),
        library=axes.library,
    )
    status = np.where(
        statistics["converged"], polish.STATUS["converged"], polish.STATUS["unconverged"]
    )
    tallies = statistics["n_iter"], statistics["n_obs"], statistics["n_components"]
    return GroupedFit(
        _by_group=by_group,
        _outcomes=np.column_stack([status, saved["overall"], *tallies]),
        _row=saved["row"],
        _col=saved["col"],
        _group_of_row=group,
        _long_keys=None if level is None else group.astype(np.int64) * axes.shape[1] + level,
        _value=read_label(saved.get("value")),
        **fields,
    )
