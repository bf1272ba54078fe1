"""Tests of whether a term is zero, given the others."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit.engine.solvers.protocol import Solution
from tablekit.models.results.constraints import Constraints

_MODES = 400  # the smoothest ones, which are all that a test of a larger basis looks at
_DENSE_LEVELS = 2000


class Test(NamedTuple):
    """Wald statistics at unit scale, each equally valid, and their degrees of freedom."""

    statistics: tuple[float, ...]
    df: float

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
    whole = np.zeros((len(rows), *report.model.shape))
    whole[:, report.model.slices[i]] = rows
    whole = report.as_fitted(whole)
    return np.asarray(whole @ solution.solve(whole).T)


def of_fixed_term(report: Constraints, solution: Solution, coef: Array, i: int) -> Test:
    from scipy.linalg import null_space

    model, untestable = report.model, report.shared[i]
    own = report.reported(coef)[model.slices[i]]
    df = len(own) - untestable.shape[1]
    if not df:
        return Test((np.nan,), 0)
    if model.terms[i] is model.core and len(own) > _DENSE_LEVELS:
        return Test((_rise_without_core(report, solution, own),), df)
    contrasts = null_space(untestable.T).T if untestable.size else np.eye(len(own))
    values = contrasts @ own
    covariance = _covariance(report, solution, i, contrasts)
    return Test((float(values @ np.linalg.solve(covariance, values)),), df)


def _rise_without_core(report: Constraints, solution: Solution, effects: Array) -> float:
    """The same statistic, as the squares of the core's effects that the border cannot take over."""
    model, gram = report.model, report.equations.gram
    border = replace(model.border, kept=np.arange(model.n_border))
    matrix = border.to_modes(border.to_modes(gram.border).T)
    matrix += np.diag(solution.lam[: len(border.wanted)] @ border.roughness)
    pushed = model.times(gram, np.append(np.zeros(model.n_border), effects))
    scale = 1 / np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    rhs = border.to_modes(pushed[: model.n_border]) * scale
    taken = rhs @ np.linalg.pinv(matrix * scale * scale[:, None], 1e-11, hermitian=True) @ rhs
    return float(effects @ pushed[model.n_border :] - taken)


def of_smooth(report: Constraints, solution: Solution, coef: Array, i: int) -> Test:
    """Wood's (2013) test: the term's values, in about as many directions as it has freedom."""
    model = report.model
    own, lam = model.slices[i], solution.lam[model.lam_slices[i]]
    what = f"the test of {model.terms[i].name}"
    checks.require_memory(8.0 * _MODES * model.shape[0], what, "lower k")
    penalties, vectors, inverse = model.terms[i].smoothest(lam, _MODES)
    amounts, covariance = (
        inverse @ report.reported(coef)[own],
        _covariance(report, solution, i, inverse),
    )
    # Twice the trace of the smoother, less that of its square, allows for its bias.
    roots = np.sqrt(penalties)
    lost = np.linalg.eigvalsh(covariance * roots * roots[:, None]).clip(0, 1)
    rank = float(np.sum(1 - lost**2)) - report.given_up[i]
    if rank < 1e-6:
        return Test((np.nan,), 0)
    whole = np.zeros((len(vectors), *model.shape))
    whole[:, own] = vectors
    metric = np.array([model.times(report.equations.gram, one)[own] for one in whole]) @ vectors.T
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
