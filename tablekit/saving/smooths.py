"""Smooth fits, as models with a list of terms."""

from collections.abc import Hashable, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.least_squares import Settings
from tablekit.engine.model import TensorModel
from tablekit.engine.solvers import SOLVERS
from tablekit.engine.solvers.dense import DenseTensorModel
from tablekit.engine.solvers.protocol import AnyEquations
from tablekit.models.results.base import ModelFit
from tablekit.models.results.likelihood import Likelihood
from tablekit.models.results.smooth import SmoothFit
from tablekit.models.results.support import Support
from tablekit.models.results.surface import Surface
from tablekit.models.results.thin_plate import ThinPlateFit
from tablekit.saving import data
from tablekit.saving.document import known
from tablekit.saving.families import SavedFamily, read_family, write_family
from tablekit.saving.sums import SavedSums, read_bordered_sums, read_equations, write_sums
from tablekit.saving.terms import FittedTerm, SavedTerm, read_term, write_term
from tablekit.terms.coordinates import Scale
from tablekit.terms.tensor import Tensor
from tablekit.terms.thin_plate import ThinPlate

_SOLVERS = {name: name for name in (*SOLVERS, "dense", "sparse")}


class Statistics(TypedDict):
    edf: float
    scale: float
    score: float
    n_obs: int
    converged: bool
    n_iter: int


class SavedStatistics(Statistics):
    pearson: NotRequired[float]
    deviance: NotRequired[float]
    null_deviance: NotRequired[float]
    log_likelihood: NotRequired[float]


class SavedSupport(TypedDict):
    starts: Array
    steps: Array
    periods: Array
    near: Array


class SavedCorrelation(TypedDict):
    kind: str
    rho: float
    chosen: bool


class SavedFinding(TypedDict):
    axis: str
    finding: str


class SavedModel(TypedDict):
    data: data.SavedData
    columns: list[data.SavedColumn]
    coordinates: NotRequired[Sequence[Array] | None]
    terms: list[SavedTerm]
    family: SavedFamily
    statistics: SavedStatistics
    support: SavedSupport
    sums: NotRequired[SavedSums]
    method: NotRequired[str]
    solver: NotRequired[str]
    seed: NotRequired[int]
    correlation: NotRequired[SavedCorrelation]
    left: NotRequired[list[SavedFinding]]


class ModelFields(data.DataFields, Statistics):
    _scales: Sequence[Scale]
    _levels: Sequence[Array] | None
    _family: Loss
    _settings: Settings
    _left: dict[str, str]
    _pearson: float
    _likelihood: Likelihood
    _lam: Array
    _rho_chosen: bool
    rho: float | None
    solver: str


class BorderedFields(TypedDict):
    _model: BorderedModel
    _coef: Array
    _equations: AnyEquations


def write_model(
    fit: ModelFit, terms: Sequence[FittedTerm], columns: Sequence[Hashable]
) -> dict[str, object]:
    statistics = {name: getattr(fit, name) for name in Statistics.__annotations__}
    correlation = {"kind": "ar1", "rho": fit.rho, "chosen": fit._rho_chosen}
    return {
        "data": data.write_data(fit, points=fit._levels is None),
        "columns": list(map(data.write_column, fit.names, fit._scales)),
        "coordinates": fit._levels,
        "terms": [write_term(term, columns) for term in terms],
        "left": [{"axis": title, "finding": kind} for title, kind in fit._left.items()],
        "family": write_family(fit._family),
        "statistics": statistics | {"pearson": fit._pearson} | fit._known_likelihood()._asdict(),
        "sums": write_sums(fit._model, fit._equations),
        "method": fit._settings.method,
        "solver": fit.solver,
        "seed": fit._settings.seed,
        "correlation": None if fit.rho is None else correlation,
    }


def read_model(saved: SavedModel, solver: str) -> ModelFields:
    statistics, family = saved["statistics"], read_family(saved["family"])
    solver = known(_SOLVERS, saved.get("solver", solver), "solver")
    if correlation := saved.get("correlation"):
        known({"ar1": True}, correlation["kind"], "kind of correlation")
    return {
        **data.read_data(saved["data"], saved["columns"]),
        "_scales": tuple(map(data.read_column, saved["columns"])),
        "_levels": saved.get("coordinates"),
        "_family": family,
        "_settings": Settings(
            saved.get("method", "reml"), family, solver, seed=saved.get("seed", 0)
        ),
        "_left": {one["axis"]: one["finding"] for one in saved.get("left", [])}
        | ({"some axis": "detail"} if any(term.get("capped") for term in saved["terms"]) else {}),
        "_pearson": statistics.get("pearson", np.nan),
        "_likelihood": Likelihood(
            statistics.get("deviance", np.nan),
            statistics.get("null_deviance", np.nan),
            statistics.get("log_likelihood", np.nan),
        ),
        "_lam": np.concatenate([term["lam"] for term in saved["terms"]]),
        "_rho_chosen": correlation["chosen"] if correlation else False,
        "rho": correlation["rho"] if correlation else None,
        "edf": statistics["edf"],
        "scale": statistics["scale"],
        "score": statistics.get("score", np.nan),
        "n_obs": statistics["n_obs"],
        "converged": statistics.get("converged", True),
        "n_iter": statistics.get("n_iter", 0),
        "solver": solver,
    }


def read_bordered(saved: SavedModel, columns: Sequence[Hashable]) -> BorderedFields:
    fitted = [read_term(term, columns) for term in saved["terms"]]
    n_obs, coef = saved["statistics"]["n_obs"], np.concatenate([one.coef.ravel() for one in fitted])
    model, equations = read_bordered_sums(fitted, columns, saved.get("sums", {}), n_obs)
    return {"_model": model, "_coef": coef, "_equations": equations}


def write_surface(fit: Surface) -> dict[str, object]:
    term = FittedTerm(fit._model.terms[0], fit._coef, fit._lam)
    saved = write_model(fit, [term], range(len(fit.names)))
    return saved | {"support": fit._known_support()._asdict()}


def _read_support(saved: SavedSupport) -> Support:
    return Support(saved["starts"], saved["steps"], saved["periods"], saved["near"])


def _only_term(saved: SavedModel) -> FittedTerm:
    columns = range(len(saved["columns"]))
    (fitted,) = [read_term(term, columns) for term in saved["terms"]]
    if fitted.term.columns != tuple(columns):
        raise ValueError("the term does not suit this kind of fit")
    return fitted


def read_smooth(saved: SavedModel) -> SmoothFit:
    term, coef, lam = _only_term(saved)
    if not isinstance(term, Tensor) or coef.shape != term.penalty.shape:
        raise ValueError("the term does not suit this kind of fit")
    dense = saved.get("solver") == "dense"
    gram_shape = (term.size, term.size) if dense else term.penalty.layout.shape
    return SmoothFit(
        _model=(DenseTensorModel if dense else TensorModel)(term, lam, saved.get("coordinates")),
        _coef=coef,
        _equations=read_equations(saved["sums"]["core"], coef.shape, gram_shape),
        _support=_read_support(saved["support"]),
        **read_model(saved, "banded"),
    )


def read_thin_plate(saved: SavedModel) -> ThinPlateFit:
    if not isinstance(_only_term(saved).term, ThinPlate | Tensor):
        raise ValueError("the term does not suit this kind of fit")
    return ThinPlateFit(
        _support=_read_support(saved["support"]),
        **read_bordered(saved, range(len(saved["columns"]))),
        **read_model(saved, "diagonal"),  # without sums, the Gram matrix is the identity
    )
