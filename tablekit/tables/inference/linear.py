"""A table's model as terms of the engine: for fitting it, or linearised about its fit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, masked
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.equations import Undetermined
from tablekit.engine.irls import Fitted, fit_model
from tablekit.engine.least_squares import LeastSquares, Settings
from tablekit.engine.levels.core import HELD
from tablekit.engine.levels.estimability import require_estimable, require_own_share
from tablekit.engine.levels.nesting import Nesting
from tablekit.engine.solvers.protocol import Solution
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.errors import NoErrors
from tablekit.tables.model import Model, Smoothness
from tablekit.tables.terms import Data, Evaluator, Terms
from tablekit.terms.by import Multiplied
from tablekit.terms.linear import Intercept
from tablekit.terms.random import Random
from tablekit.terms.tensor import Levels, Tensor
from tablekit.terms.term import LabelColumn, Term

_SLIGHT = 1e-7  # of a level's weight: a ridge that only fixes how the factors are turned and scaled


def columns_for(ndim: int, rank: int) -> list[Hashable]:
    """Each axis's levels; then each axis's `covariates_of`, as (axis, row)."""
    return [*map(LabelColumn, range(ndim)), *((axis, k) for axis in (0, 1) for k in range(rank))]


def with_factors(codes: Sequence[Array], factors: Sequence[Array]) -> tuple[Array, ...]:
    """The values of those columns. A new level's factors are zero."""
    own = (np.where(code < 0, 0.0, row[code]) for side, code in zip(factors, codes) for row in side)
    return *codes, *own


def axis_of(term: Term) -> int | None:
    """That for each of whose levels the term has a coefficient, or along which it is smooth."""
    if term.smooth:
        return cast(tuple[int, int], term.columns[0])[0]
    return cast(int, cast(LabelColumn, term.columns[0]).column) if term.grouping else None


def _coded(factors: Sequence[Array], block: Block) -> Block:
    coded = block.observed()
    values = coded.values.astype(float, copy=False)
    return coded._replace(codes=with_factors(coded.codes, factors), values=values)


def _nesting(data: Data, n_obs: int, factors: Sequence[Array] = ()) -> Nesting:
    rank, ndim = len(factors[0]) if factors else 0, data.source.ndim
    pairs = ndim * (ndim - 1) / 2 * (rank + 1) ** 2
    what = f"the sums for the errors or variances of {n_obs:,} observations"
    checks.require_memory(5.0 * n_obs * pairs, what, "take a part of the table")
    source = data.source.through(partial(_coded, factors))
    return Nesting(source, columns_for(ndim, rank), data.workers, {})


def _levels(nesting: Nesting, axis: int, name: str) -> Levels:
    return nesting.levels(name, [LabelColumn(axis)], nesting.source.shape[axis : axis + 1])


def as_effects(model: BorderedModel, coef: Array, shape: Sequence[int]) -> Terms:
    """An additive model's coefficients. Empty levels get zero."""
    overall, effects = 0.0, [np.zeros(n) for n in shape]
    for term, own in zip(model.terms, model.slices):
        if term.grouping and (axis := axis_of(term)) is not None:
            effects[axis][term.grouping.cells.astype(np.intp)] = coef[own]
        else:
            overall = float(coef[own][0])
    return Terms(overall, effects)


class Additive(NamedTuple):
    fitted: Fitted
    model: BorderedModel
    terms: Terms
    variances: tuple[float, ...]
    shrinkage: tuple[float, ...]


def fit_additive(
    data: Data,
    n_obs: int,
    random: Mapping[int, bool],
    settings: Settings,
    names: Sequence[str] = (),
    tick: Callable[[], None] = lambda: None,
) -> Additive:
    """With effects for the axes that `random` has."""
    nesting, ndim = _nesting(data, n_obs), data.source.ndim
    terms: list[Term] = [Intercept()]
    for axis, is_random in random.items():
        levels = _levels(nesting, axis, names[axis] if names else f"axis {axis}")
        terms.append(Random(levels) if is_random else levels)
    require_estimable(terms, nesting, settings.family)
    lam = [np.full(term.n_lam, np.nan if term.random else 0.0) for term in terms]
    model = BorderedModel.of(terms, lam, nesting)
    model.response = "table"
    fitted = fit_model(nesting.source, model, settings, data.workers, tick)
    assert isinstance(fitted.model, BorderedModel)
    model, solution = fitted.model, fitted.solution
    scale = 1.0 if fitted.family.known_scale else fitted.pearson
    components = model.variance_components(solution, scale)
    variances, shrinkage = [np.nan] * ndim, [0.0] * ndim
    for i in model.random:
        own, axis = model.lam_slices[i], axis_of(model.terms[i]) or 0
        require_own_share(model.terms[i], components[own])
        variances[axis], shrinkage[axis] = components[own].item(), solution.lam[own].item()
    effects = as_effects(model, solution.coef, data.source.shape)
    return Additive(fitted, model, effects, tuple(variances), tuple(shrinkage))


def factors_of(model: Model) -> list[Array]:
    """The components that the ridge has left, with each one's size shared equally."""
    roots = np.sqrt(model.d[: model.n_kept, None])
    return [np.nan_to_num(own[: model.n_kept]) * roots for own in model.vectors] * bool(len(roots))


def covariates_of(
    factors: Sequence[Array], splines: Smoothness | None, shape: Sequence[int]
) -> Sequence[Array]:
    """For each axis its factors, and then in a smooth fit the coordinates of its levels."""
    if not splines:
        return factors
    # An axis that is not smooth has no use for its row, so zeros hold the place.
    places = [axis.coordinates if axis else np.zeros(n) for axis, n in zip(splines.axes, shape)]
    return [np.vstack([*(factors[a] if factors else ()), x]) for a, x in enumerate(places)]


def linearised(data: Data, n_obs: int, fit: Model) -> tuple[BorderedModel, Solution]:
    """The weighted least squares problem of a small change in a fit."""
    shape, factors = data.source.shape, factors_of(fit)
    evaluator = Evaluator.on(data.source, fit.finite_terms)

    def working(block: Block) -> Block:
        residuals, weights, _ = evaluator.working(block, fit.family)
        block = block._replace(values=residuals, weights=weights, exposure=None)
        return masked(block, weights == 0) if fit.family.robust and weights is not None else block

    totals = data.sums(fit.finite_terms, [0], totals=True, family=fit.family).weights[0].sum()
    if fit.family.robust and not totals:
        raise NoErrors("the robust fit rejects every cell, so it has no errors; leave robust out")
    nesting = _nesting(
        data.through(working, weighted=True), n_obs, covariates_of(factors, fit.smoothness, shape)
    )
    mains = MAINS[fit.main] if len(shape) == 2 else [True] * len(shape)
    terms: list[Term] = [Intercept()] * any(mains)
    lam = [np.empty(0)] * any(mains)
    for axis, size in enumerate(shape):
        levels = _levels(nesting, axis, f"axis {axis}")
        smooth, chosen = fit.smooth_axes[axis], fit.symmetric_lam(axis) if fit.smoothness else None
        spline = smooth and Tensor(levels.name, [(axis, fit.n_kept)], [smooth.basis])
        if mains[axis] and spline and chosen is not None:
            terms.append(spline)
            lam.append(chosen[:1])
        elif mains[axis]:
            ridge = fit.shrinkage[axis] if fit.shrinkage else 0.0
            terms.append(Random(levels, variance=fit.variances[axis]) if ridge else levels)
            lam.append(np.array([ridge]))
        for k, other in enumerate(factors[1 - axis] if factors else ()):
            terms.append(Multiplied(spline or Random(levels, variance=np.inf), (1 - axis, k)))
            terms[-1].name += f", component {k}"
            slight = _SLIGHT * np.mean(other**2) * totals / size + 1 / HELD
            own = max(fit.ridge, slight) if chosen is None else chosen[1 + k]
            lam.append(np.array([own]))
    if not terms:  # a fit of nothing at all
        terms, lam = [Random(levels, variance=0.0)], [np.array([HELD])]
    fitter = LeastSquares(BorderedModel.of(terms, lam, nesting), Settings(), data.workers)
    equations, model = fitter.equations(nesting.source), fitter.model
    assert isinstance(model, BorderedModel)
    try:
        return model, fitter.solver(equations).factor(model.wanted)
    except Undetermined:
        raise NoErrors(
            "too few cells carry weight in this fit to give its terms errors, as where rates run "
            "to zero or outliers are rejected; fit fewer terms, or raise the ridge"
        ) from None
