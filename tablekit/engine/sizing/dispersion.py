"""Whether counts or proportions vary as much as their family says."""

import math

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.engine.irls import Fitted

_MATERIAL = math.log(1.3)  # nearer to one, standard errors are within 14% of the truth
_RARE = 0.05  # an expected count below which one event would decide the statistic


def is_clearly_off(source: Source, fitted: Fitted, workers: int) -> bool:
    """Whether the dispersion is both materially and significantly other than one."""
    if not abs(math.log(max(fitted.pearson, 1e-300))) > _MATERIAL:
        return False
    family, eta = fitted.family, fitted.model.predictor(fitted.solution.coef)

    def sums(block: Block) -> Array:
        residuals, weights, _ = family.working(block, eta(block))
        assert weights is not None
        kept = (weights > _RARE) & ~np.isnan(residuals)
        y, weights = block.values[kept], weights[kept]
        graded = np.count_nonzero(y * (1 - y))
        return np.array([len(y), graded, weights @ residuals[kept] ** 2, np.sum(2 + 1 / weights)])

    count, graded, squares, variance = sum(source.map(sums, workers), np.zeros(4)).tolist()
    share = 1 - fitted.solution.edf / fitted.n_obs
    # Zeros and ones have no variance but the one that their mean gives them.
    if not graded or share * count < 2:
        return False
    distance = math.log(max(squares / (share * count), 1e-300))
    # A random effect for each row takes up more of the noise than its edf allows for.
    distance = distance if any(term.random for term in fitted.model.terms) else abs(distance)
    return distance > max(_MATERIAL, 4 * math.sqrt(variance / share) / count)


def warn(fitted: Fitted, estimated: bool) -> None:
    cure = "family='negative_binomial' or 'quasipoisson' may suit these counts better"
    if not fitted.family.counts:
        cure = (
            "check that weights= has the trials behind each proportion; "
            "if it has, a random effect for each row in gam allows for the excess"
        )
    elif fitted.pearson < 1:
        cure = "if they are rates, pass the counts and exposure="
    effect = "that estimate is used for k, lam and the errors"
    if not estimated:
        effect = "it is still taken as 1, so the errors and the smoothness are wrong"
    checks.warn(
        f"the dispersion is {fitted.pearson:.3g}, where family={fitted.family.name!r} expects "
        f"1; {effect}; {cure}",
        checks.DispersionWarning,
    )
