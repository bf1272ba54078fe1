"""How well a fitted model, and a constant, account for the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Loss, present_sum
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source

Predictor = Callable[[Block], Array]


class Likelihood(NamedTuple):
    deviance: float = np.nan
    null_deviance: float = np.nan
    log_likelihood: float = np.nan

    @classmethod
    def of(
        cls, source: Source, eta: Predictor, family: Loss, scale: float, workers: int
    ) -> Likelihood:
        null = _constant(_best_constant(source, Gaussian() if family.robust else family, workers))

        def deviances(block: Block) -> Array:
            with np.errstate(all="ignore"):
                means = (family.mean(own(block), block.exposure) for own in (eta, null))
                sums = [present_sum(family.unit_deviance(block.values, m), block) for m in means]
            return np.array([*sums, np.count_nonzero(~np.isnan(block.values))])

        deviance, null_deviance, n_obs = sum(source.map(deviances, workers), np.zeros(3)).tolist()
        scale = deviance / n_obs if family.linear else scale  # where the likelihood is highest

        def log_likelihood(block: Block) -> float:
            with np.errstate(all="ignore"):
                return family.log_likelihood(block, family.mean(eta(block), block.exposure), scale)

        return cls(deviance, null_deviance, sum(source.map(log_likelihood, workers)))


def _constant(value: float) -> Predictor:
    return lambda block: (
        np.full_like(block.values, value, float) + (0 if block.offset is None else block.offset)
    )


def _best_constant(source: Source, family: Loss, workers: int) -> float:
    """By Fisher scoring, from the mean of the data on the link scale."""

    def mean(working: Callable[[Block], Block]) -> float:
        def sums(block: Block) -> Array:
            block = working(block)
            ones = np.where(np.isnan(block.values), np.nan, 1.0)
            return np.array([present_sum(block.values * ones, block), present_sum(ones, block)])

        total, weight = sum(source.map(sums, workers), np.zeros(2))
        return float(total / weight) if weight else 0.0

    def linearised(block: Block) -> Block:
        residuals, weights, _ = family.working(block, _constant(value)(block))
        return block._replace(values=residuals, weights=weights)

    value = mean(family.start)
    for _ in range(0 if family.linear else 100):
        step = mean(linearised)
        value += min(step, 3.0)  # on a log scale, a longer step would overshoot
        if abs(step) < 1e-7:
            break
    return value
