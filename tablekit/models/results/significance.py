"""Tests of whether a term is zero, given the others."""

import math
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.threads import even_slices
from tablekit.engine.levels.core import HELD
from tablekit.engine.solvers.protocol import Solution
from tablekit.models.results.constraints import Constraints

_MODES = 400  # the smoothest ones, which are all that a test of a larger basis looks at
_DENSE_LEVELS = 2000
_SAMPLED = 8  # contrasts of a factor that give its test's degrees of freedom


class Test(NamedTuple):
    """Wald statistics at unit scale, each equally valid, and their degrees of freedom."""

    statistics: tuple[float, ...]
    df: float
    functionals: Array = np.empty(0)  # of the fitted coefficients: a few of those that are tested

    def result(self, scale: float, residual_df: float | None) -> tuple[float, float]:
        """Chi-squared or, with an estimated scale, F; and the p-value."""
        from scipy.special import chdtrc, fdtrc

        if not self.df or not scale > 0:
            return np.nan, np.nan
        values = np.array(self.statistics) / scale
        if residual_df is None:
            return float(values.mean()), float(chdtrc(self.df, values).mean())
        values /= self.df
        return float(values.mean()), float(fdtrc(self.df, residual_df, values).mean())


def _covariance(report: Constraints, solution: Solution, i: int, rows: Array) -> Array:
    """Of some combinations of a term's reported coefficients."""
    own, parts = report.model.slices[i], []
    for run in even_slices(len(rows), 2**22 // report.model.shape[0]):
        solved = solution.solve(_functionals(report, i, rows[run]))
        parts.append(report.reported(solved)[:, own] @ rows.T)
    return np.concatenate(parts)


def _functionals(report: Constraints, i: int, rows: Array) -> Array:
    whole = np.zeros((len(rows), *report.model.shape))
    whole[:, report.model.slices[i]] = rows
    return report.as_fitted(whole)


def of_fixed_term(report: Constraints, solution: Solution, coef: Array, i: int) -> Test:
    from scipy.linalg import null_space

    model, untestable = report.model, report.shared[i]
    own = report.reported(coef)[model.slices[i]]
    df = len(own) - untestable.shape[1]
    if not df:
        return Test((np.nan,), 0)
    if i >= model.n_border_terms and len(own) > _DENSE_LEVELS:
        return Test((_rise_without(report, solution, i, own),), df)
    contrasts = null_space(untestable.T).T if untestable.size else np.eye(len(own))
    values = contrasts @ own
    covariance = _covariance(report, solution, i, contrasts)
    try:
        statistic = float(values @ np.linalg.solve(covariance, values))
    except np.linalg.LinAlgError:  # effects that have run away
        return Test((np.nan,), 0)
    if not model.random:
        return Test((statistic,), df)
    independent = np.linalg.eigh(covariance)[1].T[:: -(-df // _SAMPLED)] @ contrasts
    return Test((statistic,), df, _functionals(report, i, independent))


def _rise_without(report: Constraints, solution: Solution, i: int, effects: Array) -> float:
    """The same statistic, as the squares of a term's effects that the others cannot take over."""
    model, equations, lam = report.model, report.equations, solution.lam.copy()
    lam[model.lam_slices[i]] = HELD
    others = model.at(lam).undetermined().determined(equations)
    whole = np.zeros(model.shape)
    whole[model.slices[i]] = effects
    pushed = model.times(equations.gram, whole)
    taken = others.solver("", equations, 1, 0).factor(lam).solve(pushed[None])[0]
    return float((whole - taken) @ pushed)


def of_smooth(report: Constraints, solution: Solution, coef: Array, i: int) -> Test:
    """Wood's (2013) test: the term's values, in about as many directions as it has freedom."""
    model = report.model
    own, lam = model.slices[i], solution.lam[model.lam_slices[i]]
    what = f"the test of {model.terms[i].name}"
    checks.require_memory(8.0 * _MODES * model.terms[i].size, what, "lower k")
    penalties, vectors, inverse = model.terms[i].smoothest(lam, _MODES)
    amounts, covariance = (
        inverse @ report.reported(coef)[own],
        _covariance(report, solution, i, inverse),
    )
    # Twice the trace of the smoother, less that of its square, allows for its bias.
    roots = np.sqrt(penalties)
    shrinking = covariance * roots * roots[:, None]
    lost = np.linalg.eigvalsh(shrinking).clip(0, 1)
    rank = float(np.sum(1 - lost**2)) - report.given_up[i]
    if rank < 1e-6:
        return Test((np.nan,), 0)
    metric = model.within(report.equations.gram, i, vectors) @ vectors.T
    sizes, turn = np.linalg.eigh(metric)
    root = turn.T * np.sqrt(sizes.clip(0))[:, None]
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(root @ covariance @ root.T))
    usable = int(np.count_nonzero(variances > 1e-14 * variances[0]))
    if not usable:
        return Test((np.nan,), 0)
    scores = (root @ amounts @ axes)[:usable] / np.sqrt(variances[:usable])
    rank = min(max(rank, 1.0), usable)
    count, share = math.floor(rank), rank % 1
    total = float(scores[:count] @ scores[:count])
    if not share:
        return Test((total,), rank)
    # A last, partial direction gives the statistic the mean and variance of its chi-squared.
    total += share * scores[count] ** 2
    cross = math.sqrt(2 * share * (1 - share)) * scores[count - 1] * scores[count]
    return Test((total + cross, total - cross), rank)
