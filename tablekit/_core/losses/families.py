"""Losses: a family is a link, a variance and a deviance; robustness is a weight function."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.sources.blocks import Block, refuse
from tablekit._kernels import dense

_FAR = 300.0  # a linear predictor beyond this would overflow a squared mean


class Working(NamedTuple):
    """A block's least squares problem for the step from the current fit."""

    residuals: Array  # on the link scale; NaN where missing
    weights: Array | None
    deviance: float


def _log_ratio(y: Array, mean: Array) -> Array:
    """y log(y / mean), which is 0 at y = 0."""
    return y * np.log(np.maximum(y, 1e-150) / mean)


def present_sum(values: Array, block: Block) -> float:
    """A weighted sum over the cells that are not missing."""
    values = values if block.weights is None else values * block.weights
    total = values.sum()
    return float(total if total == total else values.sum(where=~np.isnan(block.values)))


@dataclass(frozen=True)
class Family:
    """The Gaussian family, and what the others change."""

    name: ClassVar[str] = "gaussian"
    linear: ClassVar[bool] = True  # whether working residuals are plain ones
    counts: ClassVar[bool] = False  # whether it takes exposure
    known_scale: ClassVar[bool] = False

    def mean(self, eta: Array, exposure: Array | None = None) -> Array:
        return eta

    def link(self, mean: Array) -> Array:
        return mean

    def slope(self, mean: Array) -> Array:
        """The derivative of the mean in the linear predictor."""
        return np.ones_like(mean)

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2

    def check(self, block: Block, argument: str) -> None:
        """Refuse responses that the family cannot have."""

    def guess(self, block: Block) -> Array:
        """Means near the data and inside the family's range."""
        return block.values

    def working(self, block: Block, eta: Array) -> Working:
        mean = self.mean(eta, block.exposure)
        return self._linearised(block, mean)

    def _linearised(self, block: Block, mean: Array) -> Working:
        with np.errstate(all="ignore"):
            slope = self.slope(mean)
            weights = slope * slope / self.variance(mean)
            if block.weights is not None:
                weights *= block.weights
            deviance = present_sum(self.unit_deviance(block.values, mean), block)
            return Working((block.values - mean) / slope, weights, deviance)

    def starting(self, block: Block) -> Block:
        """The block as data on the link scale, for a first fit."""
        mean = self.guess(block).astype(float, copy=False)
        with np.errstate(all="ignore"):
            eta = self.link(mean if block.exposure is None else mean / block.exposure)
        residuals, weights, _ = self._linearised(block, mean)
        return block._replace(values=eta + residuals, weights=weights, exposure=None)


@dataclass(frozen=True)
class Poisson(Family):
    name = "poisson"
    linear = False
    counts = True
    known_scale = True

    def mean(self, eta: Array, exposure: Array | None = None) -> Array:
        rate = np.exp(np.minimum(np.maximum(eta, -_FAR), _FAR))
        return rate if exposure is None else rate * exposure

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def slope(self, mean: Array) -> Array:
        return mean

    def variance(self, mean: Array) -> Array:
        return mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (_log_ratio(y, mean) - (y - mean))

    def check(self, block: Block, argument: str) -> None:
        y = block.values
        cure = "counts must be finite and not negative; use NaN for a missing one"
        refuse((y < 0) | np.isinf(y), y, block.place, argument, cure)

    def guess(self, block: Block) -> Array:
        # A floor in step with the data serves rates and counts alike.
        least = np.min(block.values, where=block.values > 0, initial=1.0)
        return block.values + np.float64(0.25 * max(least, 1e-12))


@dataclass(frozen=True)
class QuasiPoisson(Poisson):
    name = "quasipoisson"
    known_scale = False


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    name = "negative_binomial"
    theta: float = 10.0

    def variance(self, mean: Array) -> Array:
        return mean + mean * mean / self.theta

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        crowding = (y + self.theta) * np.log1p((y - mean) / (mean + self.theta))
        return 2 * (_log_ratio(y, mean) - crowding)


@dataclass(frozen=True)
class Gamma(Poisson):
    name = "gamma"
    counts = False
    known_scale = False

    def variance(self, mean: Array) -> Array:
        return mean * mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * ((y - mean) / mean - np.log(y / mean))

    def check(self, block: Block, argument: str) -> None:
        y = block.values
        cure = "gamma responses must be finite and above 0; use NaN for a missing one"
        refuse((y <= 0) | np.isinf(y), y, block.place, argument, cure)

    def guess(self, block: Block) -> Array:
        return block.values


@dataclass(frozen=True)
class Binomial(Family):
    name = "binomial"
    linear = False
    known_scale = True

    def mean(self, eta: Array, exposure: Array | None = None) -> Array:
        return np.minimum(1 / (1 + np.exp(np.minimum(-eta, _FAR))), 1 - EPS)

    def link(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (_log_ratio(y, mean) + _log_ratio(1 - y, 1 - mean))

    def check(self, block: Block, argument: str) -> None:
        y = block.values
        cure = "binomial responses are proportions from 0 to 1, with the trials as weights"
        refuse((y < 0) | (y > 1), y, block.place, argument, cure)

    def guess(self, block: Block) -> Array:
        trials = np.float64(1) if block.weights is None else block.weights
        return (trials * block.values + 0.5) / (trials + 1)


@dataclass(frozen=True)
class Bisquare(Family):
    """Tukey's loss, at a given robust standard deviation. Its `working` takes residuals."""

    TUNING: ClassVar[float] = 4.685
    sigma: float = 1.0

    def reweighted(self, block: Block, residuals: Array) -> Working:
        weights = np.empty_like(residuals)
        order: Any = "C" if residuals.flags.c_contiguous else "F"
        prior = None if block.weights is None else block.weights.ravel(order)
        cutoff = self.TUNING * self.sigma
        loss = dense.bisquare(residuals.ravel(order), prior, cutoff, weights.ravel(order))
        return Working(residuals, weights, loss)

    def losses(self, block: Block, residuals: Array) -> Array:
        """Each cell's part of the deviance."""
        prior = 1.0 if block.weights is None else block.weights
        shares = (residuals**2 * prior / (self.TUNING * self.sigma) ** 2).clip(max=1)
        return np.asarray((1 - (1 - shares) ** 3) * (self.TUNING * self.sigma) ** 2 / 3)


FAMILIES = {
    kind.name: kind for kind in (Family, Poisson, QuasiPoisson, Binomial, Gamma, NegativeBinomial)
}


def residuals_of(family: Family, kind: str, block: Block, mean: Array) -> Array:
    raw = block.values - mean
    if kind == "response":
        return raw
    root = 1.0 if block.weights is None else np.sqrt(block.weights)
    with np.errstate(all="ignore"):
        if kind == "working":
            return raw / family.slope(mean)
        if kind == "pearson":
            return raw * root / np.sqrt(family.variance(mean))
        return np.sign(raw) * root * np.sqrt(family.unit_deviance(block.values, mean).clip(0))
