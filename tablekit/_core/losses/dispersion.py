"""Estimating the negative binomial's theta."""

import math

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Fitting, Loss, present_sum
from tablekit._core.sources.blocks import Block

_NUDGE = 0.05


def better_theta(family: Loss, current: float, tol: float, fitting: Fitting) -> float:
    """One Newton step in log theta on the restricted likelihood, with the mean held."""
    from scipy.special import betaln

    thetas, eta = current * np.exp([-_NUDGE, 0, _NUDGE]), fitting.eta

    def sums(block: Block) -> Array:
        y, mean = block.values.astype(float), family.mean(eta(block), block.exposure)
        present, totals = ~np.isnan(y), np.empty((3, 3))
        for total, theta in zip(totals, thetas):
            crowding = np.log1p(mean / theta)
            own = betaln(theta, y + 1) + np.log(theta + y) + y * np.log(theta)
            total[0] = -present_sum(own + (theta + y) * crowding, block)
            total[1:] = np.sum(crowding, where=present), np.count_nonzero(present)
        return totals

    likelihoods, crowding, counts = sum(
        fitting.source.map(sums, fitting.workers), np.zeros((3, 3))
    ).T
    # The determinant moves with the log weights, each as much as its leverage.
    low, middle, high = likelihoods + fitting.edf / counts / 2 * crowding
    slope, bend = (high - low) / (2 * _NUDGE), (2 * middle - low - high) / _NUDGE**2
    step = slope / max(bend, abs(slope) / 2, 1e-300)
    if abs(step) < tol or abs(slope) < tol:
        return current
    return min(max(current * math.exp(step), 1e-4), 1e6)
