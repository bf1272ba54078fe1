"""Estimating the negative binomial's theta."""

import math
from collections.abc import Callable

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import NegativeBinomial, present_sum
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source

_NUDGE = 0.05


def better_theta(
    family: NegativeBinomial,
    source: Source,
    eta: Callable[[Block], Array],
    leverage: float,
    tol: float,
    workers: int,
) -> float:
    """One Newton step in log theta on the restricted likelihood, with the mean held."""
    from scipy.special import betaln

    thetas = family.theta * np.exp([-_NUDGE, 0, _NUDGE])

    def likelihoods(block: Block) -> Array:
        y, mean, sums = (
            block.values.astype(float),
            family.mean(eta(block), block.exposure),
            np.empty(3),
        )
        for i, theta in enumerate(thetas):
            crowding = np.log1p(mean / theta)
            own = (
                -betaln(theta, y + 1)
                - np.log(theta + y)
                - y * np.log(theta)
                - (theta + y) * crowding
            )
            # The determinant moves with the log weights, each as much as its leverage.
            sums[i] = present_sum(own, block) + leverage / 2 * np.sum(crowding, where=~np.isnan(y))
        return sums

    low, middle, high = np.sum(list(source.map(likelihoods, workers)), axis=0)
    slope, bend = (high - low) / (2 * _NUDGE), (2 * middle - low - high) / _NUDGE**2
    step = slope / max(bend, abs(slope) / 2, 1e-300)
    if abs(step) < tol or abs(slope) < tol:
        return family.theta
    return min(max(family.theta * math.exp(step), 1e-4), 1e6)
