"""Analysis of variance, or of deviance, for a fitted table."""

import math
from collections.abc import Sequence

import numpy as np

from tablekit._core.display import Report
from tablekit._core.losses.families import Gaussian, Poisson
from tablekit._core.losses.loss import Loss
from tablekit.tables import cells, schur
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.statistics import Statistics
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.low_rank.solve import Options, solve
from tablekit.tables.model import Model
from tablekit.tables.terms import Data, Terms


def gollob_df(levels: Sequence[int], main: str, component: int) -> int:
    """The degrees of freedom of a component, counted from 1."""
    return sum(levels) - sum(MAINS[main]) + 1 - 2 * component


def _axes_with_effects(model: Model) -> list[int]:
    count = len(model.mains.effects)
    return [axis for axis in range(count) if count != 2 or MAINS[model.main][axis]]


def n_parameters(model: Model, data: Data, n_components: int) -> float:
    """Of a fit without any ridge; NaN if there are too many confounded levels to tell."""
    design, axes = Design.of(data), _axes_with_effects(model)
    product = sum(gollob_df(design.levels, model.main, k + 1) for k in range(len(model.d)))
    mains = _rank(data, design, model, axes, n_components) * bool(axes)
    return float(np.minimum(mains + product, design.n_obs))


def analyse(
    model: Model, data: Data, names: Sequence[str], n_components: int, converged: bool
) -> Report:
    from scipy import special

    family = Gaussian() if model.family.linear else model.family.frozen()
    data = data.where_finite(model.mains.effects)
    design = Design.of(data)
    levels = design.levels
    axes = _axes_with_effects(model)
    components = range(1, len(model.d) + 1)
    terms = [names[axis] for axis in axes] + [f"component {k}" for k in components]
    ranks = [_rank(data, design, model, axes[:n], n_components) for n in range(len(axes) + 1)]
    df: list[float] = np.diff(ranks).tolist()
    for k in components:
        left = design.n_obs - bool(axes) - sum(df)
        df.append(min(gollob_df(levels, model.main, k), left) if k <= model.n_kept else 0)
    df.append(design.n_obs - bool(axes) - sum(df))
    residual = data.deviance(model.finite_terms, family)
    sequential = model.method in ("additive", "bilinear")
    tested = sequential and converged and not model.ridge
    plain = family.linear and not data.source.long and data.source.weights is None
    orthogonal = plain and not model.ridge and design.n_obs == math.prod(levels)
    if orthogonal or not sequential:
        ss = [*_sizes(model, data, design, axes), residual]
    else:
        nested = _nested_deviances(model, data, design, axes, family)
        nested += [residual] * (len(terms) + 1 - len(nested))
        ss = [*(-np.diff(nested)), residual]
        ss = [0.0 if abs(one) < 1e-9 * nested[0] and one < 0 else one for one in ss]
    terms.append("residual")
    replicates = cells.summarise(data, design.n_obs) if family.linear and data.source.long else None
    if sequential and replicates and replicates.number < design.n_obs:
        error_df = design.n_obs - replicates.number
        df[-1:] = df[-1] - error_df, error_df
        ss[-1:] = max(residual - replicates.pure_error, 0), replicates.pure_error
        terms.append("error")
    freedom, squares = np.array(df, float), np.array(ss)
    mean = squares / np.where(freedom > 0, freedom, np.nan)
    statistic, pvalue = np.full((2, len(terms)), np.nan)
    if not family.linear:
        if tested and family.known_scale:
            pvalue = special.chdtrc(freedom, np.where(freedom > 0, squares, np.nan))
        elif tested:
            scale = Statistics.of(data, model, design.n_obs, design.n_obs - df[-1]).scale
            pvalue[:-1] = special.fdtrc(freedom[:-1], freedom[-1], mean[:-1] / scale)
        return Report({"term": terms, "df": freedom, "deviance": squares, "pvalue": pvalue})
    if tested and mean[-1] > 0:
        statistic[:-1] = mean[:-1] / mean[-1]
        pvalue = special.fdtrc(freedom, freedom[-1], statistic)
    sums = {"ss": squares, "ms": mean}
    return Report({"term": terms, "df": freedom, **sums, "statistic": statistic, "pvalue": pvalue})


def _sizes(model: Model, data: Data, design: Design, axes: Sequence[int]) -> list[float]:
    """The sum of squares of each term over the observed cells."""
    terms, ndim = model.finite_terms, data.source.ndim
    parts = [
        Terms(0.0, (None,) * ndim, [f[k : k + 1] for f in terms.factors])
        for k in range(len(model.d))
    ]
    sizes = [float(design.totals[axis] @ terms.effects[axis] ** 2) for axis in axes]
    return sizes + [data.deviance(part, observed=False) for part in parts]


def _nested_deviances(
    model: Model, data: Data, design: Design, axes: Sequence[int], family: Loss
) -> list[float]:
    """Of the null model, and then with each term added, short of the whole fit."""
    count = len(axes) + model.n_kept
    if axes:
        nested = [
            _deviance_of_mains(data, design, axes[:n], family)
            for n in range(min(len(axes) + 1, count))
        ]
    else:
        nested = [data.deviance(Terms.none(2), family)]  # there is not even a constant
    options = Options(model.main, model.ridge, family)
    fits = (solve(data, rank, options).model for rank in range(1, model.n_kept))
    return nested + [data.deviance(fit.finite_terms, family) for fit in fits]


def _deviance_of_mains(data: Data, design: Design, axes: Sequence[int], family: Loss) -> float:
    if family.linear:
        if not axes:
            return data.deviance(Terms.none(data.source.ndim, design.mean))
        return data.deviance(NormalEquations(data, design, axes).solve().terms)
    if data.source.ndim != 2 or not isinstance(family, Poisson):
        from tablekit.engine.least_squares import Settings
        from tablekit.tables.inference.linear import fit_additive

        found = fit_additive(
            data, design.n_obs, dict.fromkeys(axes, False), Settings(family=family)
        )
        return data.deviance(found.terms, family)
    if axes:
        main = next(name for name, has in MAINS.items() if has == (0 in axes, 1 in axes))
        fit = solve(data, 0, Options(main, 0.0, family)).model
        return data.deviance(fit.finite_terms, family)
    at_unit_rate = data.sums(Terms.none(2), [0], totals=True, family=family)
    rate = 1 + at_unit_rate.pulls[0].sum() / at_unit_rate.weights[0].sum()
    return data.deviance(Terms.none(2, math.log(rate)), family)


def _rank(
    data: Data, design: Design, model: Model, axes: Sequence[int], n_components: int
) -> float:
    """How many parameters the mean and the effects of these axes amount to."""
    counts = [design.levels[axis] for axis in axes]
    plain = 1 + sum(counts) - len(counts)
    if len(axes) < 2:
        return plain
    if data.source.ndim == 2:
        return plain + 1 - n_components
    return plain if model.ambiguity is None else schur.rank(data, design.totals, axes)
