"""The sums over the data that standard errors need."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.engine.bordered.arranging import AnyCore
from tablekit.engine.bordered.core import TensorCore
from tablekit.engine.bordered.equations import BorderedGram
from tablekit.engine.bordered.model import BorderedModel, Sums
from tablekit.engine.equations import Equations
from tablekit.engine.least_squares import AnyModel
from tablekit.engine.levels.core import LevelsCore
from tablekit.engine.levels.forest import Tier
from tablekit.engine.levels.gram import LevelsGram
from tablekit.engine.solvers.protocol import AnyEquations
from tablekit.saving.terms import FittedTerm
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term

_MISMATCH = "the sums do not match the terms"  # which the kernels would trust


class SavedSparse(TypedDict):
    starts: Array
    columns: Array
    values: Array


class SavedLevels(TypedDict, total=False):
    parents: list[Array | None]
    forest: Array
    cross: Array | SavedSparse
    links: SavedSparse
    among: SavedSparse


class SavedEquations(TypedDict):
    gram: Array | float
    origin: Array
    rhs: Array
    squares: float
    n_obs: float
    weight: float


class SavedSums(TypedDict, total=False):
    core: SavedEquations  # of a lone tensor product
    border: SavedEquations  # or of several terms, with the members below
    cross: Array
    band: Array
    levels: SavedLevels
    totals: Array


def _narrowed(values: Array) -> Array:
    """Counts, which most of these are, in the smallest type that holds them."""
    if not values.size or not 0 <= values.min() <= values.max() < 2**32:
        return values
    counts = values.astype(np.min_scalar_type(int(values.max())))
    return counts if np.array_equal(counts, values) else values


def _write_matrix(matrix: Matrix | None) -> Array | SavedSparse | None:
    if matrix is None or isinstance(matrix, np.ndarray):
        return matrix if matrix is None else _narrowed(matrix)
    columns, values = _narrowed(matrix.indices), _narrowed(matrix.data)
    return {"starts": matrix.indptr, "columns": columns, "values": values}


def _read_matrix(saved: Array | SavedSparse, shape: tuple[int, int]) -> Matrix:
    from scipy import sparse

    if isinstance(saved, np.ndarray):
        return saved.astype(float)
    starts = saved["starts"]
    parts = saved["values"].astype(float), saved["columns"].astype(starts.dtype), starts
    matrix = sparse.csr_array(parts, shape)
    matrix.check_format()
    return matrix


def write_sums(model: AnyModel, equations: AnyEquations) -> dict[str, object]:
    own = {name: getattr(equations, name) for name in SavedEquations.__annotations__}
    if not isinstance(model, BorderedModel):
        return {"core": own}
    gram = equations.gram
    saved = {"border": own | {"gram": gram.border}, "totals": gram.totals}
    if not isinstance(model.core, LevelsCore):
        return saved | {"cross": gram.cross, "band": gram.core}
    matrices = {"cross": gram.cross.T, "links": gram.core.links, "among": gram.core.among}
    levels = {name: _write_matrix(matrix) for name, matrix in matrices.items()}
    parents = [tier.parents for tier in model.core.forest.tiers]
    return saved | {"levels": levels | {"parents": parents, "forest": gram.core.forest}}


def read_equations(
    saved: SavedEquations, shape: tuple[int, ...], gram_shape: tuple[int, ...]
) -> AnyEquations:
    gram = saved["gram"]
    if {saved["origin"].shape, saved["rhs"].shape} != {shape} or np.shape(gram) not in (
        (),
        gram_shape,
    ):
        raise ValueError(_MISMATCH)
    return Equations(
        gram=gram if isinstance(gram, np.ndarray) else float(gram),
        origin=saved["origin"],
        rhs=saved["rhs"],
        squares=saved["squares"],
        n_obs=saved["n_obs"],
        weight=saved["weight"],
    )


def _read_core(sums: SavedSums, terms: Sequence[Term]) -> AnyCore | None:
    if "band" in sums and isinstance(terms[-1], Tensor):
        return TensorCore(terms[-1])
    if "levels" not in sums:
        return None
    parents = sums["levels"]["parents"]
    tiers = list(map(Tier, terms[-len(parents) :], parents))
    if len(tiers) != len(parents) or not all(tier.term.grouping for tier in tiers):
        raise ValueError(_MISMATCH)
    return LevelsCore(tiers)


def _read_core_sums(
    sums: SavedSums, model: BorderedModel
) -> tuple[Matrix, Array | LevelsGram | None]:
    core, shape = model.core, (model.n_border, model.shape[0] - model.n_border)
    if not isinstance(core, LevelsCore):
        cross, band = sums.get("cross", np.empty((shape[0], 0))), sums.get("band")
        layout = core.penalty.layout.shape if isinstance(core, TensorCore) else ()
        if cross.shape != shape or getattr(band, "shape", ()) != layout:
            raise ValueError(_MISMATCH)
        return cross, band
    saved, forest = sums["levels"], core.forest
    cross, crossed = _read_matrix(saved["cross"], shape[::-1]).T, core.size - forest.n_first
    if cross.shape != shape or saved["forest"].shape != forest.paths.shape:
        raise ValueError(_MISMATCH)
    count = len(forest.chains)
    links = _read_matrix(saved["links"], (forest.n_first, crossed)) if count > 1 else None
    among = _read_matrix(saved["among"], (crossed, crossed)) if count > 2 else None
    return cross, LevelsGram(saved["forest"], links, among)


def read_bordered_sums(
    fitted: Sequence[FittedTerm], columns: Sequence[Hashable], sums: SavedSums, n_obs: int
) -> tuple[BorderedModel, Sums]:
    terms, coefs, lam = zip(*fitted)
    model = BorderedModel(terms, lam, columns, _read_core(sums, terms))
    size = model.shape[0]
    if sums:
        equations = read_equations(sums["border"], model.shape, (model.n_border,) * 2)
    else:
        coef = np.concatenate([np.ravel(own) for own in coefs])
        equations = Equations(np.eye(size), np.zeros(size), 0.0, coef, n_obs, n_obs)
    totals = sums.get("totals", np.zeros(size))
    gram = BorderedGram(equations.gram, *_read_core_sums(sums, model), totals)
    equations = replace(equations, gram=gram)
    return model.determined(equations), equations
