"""How well a standard error is itself known, when it rests on estimated variances."""

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.solvers.protocol import Solution


def degrees_of_freedom(
    model: BorderedModel, solution: Solution, functionals: Array, residual_df: float
) -> float:
    """Satterthwaite's, for some combinations of the coefficients that are tested together.

    A comparison among a few groups has few, however many observations each group has.
    """
    chosen = ~model.tied & (model.variance_components(solution, 1.0) > 0)
    if not chosen.any() or not len(functionals):
        return residual_df
    n_free = residual_df + solution.traces[chosen].sum()
    deviance = solution.equations.squares - solution.explained
    shares = solution.roughness / deviance
    hessian = n_free * (solution.information / deviance - np.outer(shares, shares))
    passed = [
        model.penalties(solution.lam, solved) / max(solved @ own, 1e-300)
        for own, solved in zip(functionals, solution.solve(functionals))
    ]
    # The slope of the log variance in each log lam, with the scale following.
    slopes = (shares - np.mean(passed, axis=0))[chosen]
    doubt = slopes @ np.linalg.pinv(hessian[np.ix_(chosen, chosen)], hermitian=True) @ slopes
    return max(1 / (1 / n_free + max(float(doubt), 0)), 1.0)
