"""Smooth fits, as models with a list of terms."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict, TypeVar

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit.engine.irls import Settings
from tablekit.engine.solvers import SOLVERS
from tablekit.engine.tensor_equations import Equations
from tablekit.models.results.smooth import SmoothFit
from tablekit.models.results.support import Support
from tablekit.models.results.surface import Surface
from tablekit.models.results.thin_plate import ThinPlateFit
from tablekit.saving import data
from tablekit.saving.document import Members, known, read_kind, write_kind
from tablekit.saving.families import SavedFamily, read_family, write_family
from tablekit.saving.terms import TERMS, Tensor, Term, ThinPlate
from tablekit.terms.coordinates import Scale

T = TypeVar("T", bound=Term)


class Statistics(TypedDict):
    edf: float
    scale: float
    score: float
    n_obs: int
    converged: bool
    n_iter: int


class SavedStatistics(Statistics):
    pearson: NotRequired[float]


class SavedSupport(TypedDict):
    starts: Array
    steps: Array
    periods: Array
    near: Array


class SavedCore(TypedDict):
    gram: Array | float
    origin: Array
    rhs: Array
    squares: float
    n_obs: float
    weight: float


class SavedSums(TypedDict, total=False):
    core: SavedCore


class SavedModel(TypedDict):
    data: data.SavedData
    columns: list[data.SavedColumn]
    coordinates: NotRequired[Sequence[Array] | None]
    terms: list[Members]
    family: SavedFamily
    statistics: SavedStatistics
    support: SavedSupport
    sums: NotRequired[SavedSums]
    method: NotRequired[str]
    solver: NotRequired[str]
    seed: NotRequired[int]


class _SurfaceFields(data.DataFields, Statistics):
    _scales: Sequence[Scale]
    _levels: Sequence[Array] | None
    _family: Loss
    _support: Support


def _write_model(fit: Surface, terms: Sequence[Term]) -> SavedModel:
    starts, steps, periods, near = fit._known_support()
    return {
        "data": data.write_data(fit, points=fit._levels is None),
        "columns": list(map(data.write_column, fit.names, fit._scales)),
        "coordinates": fit._levels,
        "terms": [write_kind(TERMS, term) for term in terms],
        "family": write_family(fit._family),
        "statistics": {
            "edf": fit.edf,
            "scale": fit.scale,
            "score": fit.score,
            "n_obs": fit.n_obs,
            "converged": fit.converged,
            "n_iter": fit.n_iter,
        },
        "support": {"starts": starts, "steps": steps, "periods": periods, "near": near},
    }


def _read_model(saved: SavedModel) -> _SurfaceFields:
    statistics, support = saved["statistics"], saved["support"]
    return {
        **data.read_data(saved["data"], saved["columns"]),
        "_scales": tuple(map(data.read_column, saved["columns"])),
        "_levels": saved.get("coordinates"),
        "_family": read_family(saved["family"]),
        "_support": Support(
            support["starts"], support["steps"], support["periods"], support["near"]
        ),
        "edf": statistics["edf"],
        "scale": statistics["scale"],
        "score": statistics.get("score", np.nan),
        "n_obs": statistics["n_obs"],
        "converged": statistics.get("converged", True),
        "n_iter": statistics.get("n_iter", 0),
    }


def _only_term(saved: SavedModel, kind: type[T]) -> T:
    (term,) = [read_kind(TERMS, one, "term") for one in saved["terms"]]
    if not isinstance(term, kind) or list(term.columns) != list(range(len(saved["columns"]))):
        raise ValueError("the term does not suit this kind of fit")
    return term


def write_core(equations: Equations) -> SavedCore:
    return {
        "gram": equations.gram,
        "origin": equations.origin,
        "rhs": equations.rhs,
        "squares": equations.squares,
        "n_obs": equations.n_obs,
        "weight": equations.weight,
    }


def read_core(saved: SavedCore) -> Equations:
    gram = saved["gram"]
    return Equations(
        gram=gram if isinstance(gram, np.ndarray) else float(gram),
        origin=saved["origin"],
        rhs=saved["rhs"],
        squares=saved["squares"],
        n_obs=saved["n_obs"],
        weight=saved["weight"],
    )


def write_smooth(fit: SmoothFit) -> SavedModel:
    term = Tensor(range(len(fit.names)), fit._coef, fit._lam, fit._bases, fit._capped)
    saved = _write_model(fit, [term])
    saved["statistics"]["pearson"] = fit._pearson
    saved["sums"] = {"core": write_core(fit._equations)}
    saved.update({"method": fit._settings.method, "solver": fit.solver, "seed": fit._settings.seed})
    return saved


def read_smooth(saved: SavedModel) -> SmoothFit:
    term, fields = _only_term(saved, Tensor), _read_model(saved)
    solver = known(SOLVERS, saved.get("solver", "banded"), "solver").name
    settings = Settings(
        lam=term.lam,
        method=saved.get("method", "reml"),
        family=fields["_family"],
        solver=solver,
        seed=saved.get("seed", 0),
    )
    return SmoothFit(
        _coef=term.coef,
        _lam=term.lam,
        _bases=term.bases,
        _capped=term.capped,
        _equations=read_core(saved["sums"]["core"]),
        _settings=settings,
        _pearson=saved["statistics"].get("pearson", np.nan),
        solver=solver,
        **fields,
    )


def write_thin_plate(fit: ThinPlateFit) -> SavedModel:
    term = ThinPlate(range(len(fit.names)), fit._coef, fit._lam, fit._basis, fit._roughness)
    return _write_model(fit, [term])


def read_thin_plate(saved: SavedModel) -> ThinPlateFit:
    term = _only_term(saved, ThinPlate)
    return ThinPlateFit(
        _coef=term.coef,
        _lam=term.lam,
        _basis=term.basis,
        _roughness=term.roughness,
        **_read_model(saved),
    )
