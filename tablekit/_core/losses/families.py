"""The distributions that a response can have."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.dispersion import better_theta
from tablekit._core.losses.links import Log, Logit
from tablekit._core.losses.loss import Fitting, Loss, Working, present_sum
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import Block, refuse


def _log_ratio(y: Array, mean: Array) -> Array:
    """y log(y / mean), which is 0 at y = 0."""
    return y * np.log(np.maximum(y, 1e-150) / mean)


def _weights(block: Block) -> Array:
    return np.ones(block.values.shape) if block.weights is None else block.weights.clip(1e-300)


def _total(terms: Array, block: Block) -> float:
    """For families whose weights are precisions, and so are within the terms already."""
    return present_sum(terms, block._replace(weights=None))


@dataclass(frozen=True)
class Gaussian(Loss):
    name = "gaussian"
    linear = True
    least_squares = True

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        precisions = _weights(block) / scale
        squares = precisions * (block.values - mean) ** 2
        return _total(np.log(precisions / (2 * math.pi)) - squares, block) / 2

    def quantile(self, level: float, mean: Array, variance: Array, block: Block) -> Array:
        from scipy.special import ndtri

        return np.asarray(mean + ndtri(level) * np.sqrt(variance))

    def working(self, block: Block, eta: Array) -> Working:
        """Its deviance is left to the caller, who sums these squares anyway."""
        return Working(np.subtract(block.values, eta, out=eta), block.weights, np.nan)


@dataclass(frozen=True)
class _Counts(Loss):
    link = Log()
    counts = True

    def variance(self, mean: Array) -> Array:
        return mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (_log_ratio(y, mean) - (y - mean))

    def quantile(self, level: float, mean: Array, variance: Array, block: Block) -> Array:
        from scipy.stats import nbinom

        share = (mean / variance).clip(max=1 - 1e-9)
        return np.where(mean == 0, 0.0, nbinom.ppf(level, mean * share / (1 - share), share))

    def check(self, block: Block, argument: str) -> None:
        y = block.values
        cure = "counts must be finite and not negative; use NaN for a missing one"
        refuse((y < 0) | np.isinf(y), y, block.place, argument, cure)

    def guess(self, block: Block) -> Array:
        # A floor in step with the data serves rates and counts alike.
        least = np.min(block.values, where=block.values > 0, initial=1.0)
        return block.values + np.float64(0.25 * max(least, 1e-12))


@dataclass(frozen=True)
class Poisson(_Counts):
    name = "poisson"
    known_scale = True

    def weights_and_slopes(self, mean: Array) -> tuple[Array, float]:
        return mean, 1.0

    def dispersed(self) -> Loss:
        return DispersedPoisson()

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        from scipy.special import gammaln, xlogy

        y = block.values.astype(float)
        return present_sum(xlogy(y, mean) - mean - gammaln(y + 1), block)


@dataclass(frozen=True)
class QuasiPoisson(_Counts):
    name = "quasipoisson"


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    name = "negative_binomial"
    known_scale = True
    theta: float = 10.0
    tol: float | None = None  # to which theta is estimated; None if it is given

    @property
    def n_dispersions(self) -> int:
        return int(self.tunes)

    @property
    def tunes(self) -> bool:
        return self.tol is not None

    def variance(self, mean: Array) -> Array:
        return mean + mean * mean / self.theta

    def weights_and_slopes(self, mean: Array) -> tuple[Array, Array]:
        share = self.theta / (mean + self.theta)
        return mean * share, share

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        crowding = (y + self.theta) * np.log1p((y - mean) / (mean + self.theta))
        return 2 * (_log_ratio(y, mean) - crowding)

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        from scipy.special import betaln, xlogy

        y, theta = block.values.astype(float), self.theta
        own = xlogy(y, mean / (mean + theta)) - theta * np.log1p(mean / theta)
        return present_sum(own - betaln(theta, y + 1) - np.log(theta + y), block)

    def retune(self, fitting: Fitting) -> Loss:
        theta = (
            self.theta if self.tol is None else better_theta(self, self.theta, self.tol, fitting)
        )
        return self if theta == self.theta else replace(self, theta=theta)

    def frozen(self) -> Loss:
        return replace(self, tol=None)


@dataclass(frozen=True)
class Gamma(Loss):
    name = "gamma"
    biased_start = True  # it is a mean of logs
    link = Log()

    def variance(self, mean: Array) -> Array:
        return mean * mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * ((y - mean) / mean - np.log(y / mean))

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        from scipy.special import gammaln

        shape = _weights(block) / scale
        ratio = shape * block.values / mean
        return _total(shape * np.log(ratio) - ratio - np.log(block.values) - gammaln(shape), block)

    def quantile(self, level: float, mean: Array, variance: Array, block: Block) -> Array:
        from scipy.special import gammaincinv

        return np.asarray(gammaincinv(mean**2 / variance, level) * variance / mean)

    def check(self, block: Block, argument: str) -> None:
        y = block.values
        cure = "gamma responses must be finite and above 0; use NaN for a missing one"
        refuse((y <= 0) | np.isinf(y), y, block.place, argument, cure)


@dataclass(frozen=True)
class Binomial(Loss):
    name = "binomial"
    link = Logit()
    known_scale = True

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def weights_and_slopes(self, mean: Array) -> tuple[Array, Array]:
        return self.variance(mean), 1 - 2 * mean

    def dispersed(self) -> Loss:
        return DispersedBinomial()

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (_log_ratio(y, mean) + _log_ratio(1 - y, 1 - mean))

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        from scipy.special import betaln, xlogy

        trials = _weights(block)
        hits, misses = trials * block.values, trials * (1 - block.values)
        ways = -betaln(hits + 1, misses + 1) - np.log1p(trials)
        return _total(ways + xlogy(hits, mean) + xlogy(misses, 1 - mean), block)

    def quantile(self, level: float, mean: Array, variance: Array, block: Block) -> Array:
        """A share of the block's trials, from a binomial that is stretched to the variance."""
        from scipy.special import betainc

        trials = np.ceil(_weights(block))
        # As in a beta-binomial: doubt about the mean cannot widen a single trial.
        doubt = np.fmax(variance / self.variance(mean) - 1 / _weights(block), 0).clip(max=1)
        stretch = 1 + (trials - 1) * doubt
        low, high = np.full(mean.shape, -1.0), trials
        while (searching := high - low > 1).any():
            middle = (low + high) // 2
            hits = (middle + 0.5) / stretch - 0.5
            enough = betainc(trials / stretch - hits, hits + 1, 1 - mean) >= level
            high = np.where(searching & enough, middle, high)
            low = np.where(enough, low, middle)
        return np.where(np.isnan(variance), np.nan, high / trials)

    def check(self, block: Block, argument: str) -> None:
        y = block.values
        cure = "binomial responses are proportions from 0 to 1, with the trials as weights"
        refuse((y < 0) | (y > 1), y, block.place, argument, cure)

    def guess(self, block: Block) -> Array:
        trials = np.float64(1) if block.weights is None else block.weights
        return (trials * block.values + 0.5) / (trials + 1)


@dataclass(frozen=True)
class DispersedPoisson(Poisson):
    """Unlike the quasi-Poisson family it keeps its likelihood, so that AIC can reject it."""

    known_scale = False


@dataclass(frozen=True)
class DispersedBinomial(Binomial):
    known_scale = False


FAMILIES: dict[str, type[Loss]] = {
    kind.name: kind for kind in (Gaussian, Poisson, QuasiPoisson, Binomial, Gamma, NegativeBinomial)
}


def read_family(name: str, theta: float | None, exposure: object, tol: float) -> Loss:
    """`tol` is that to which a theta that is not given is estimated."""
    kind = FAMILIES[checks.choice("family", name, FAMILIES)]
    refuse_if(exposure is not None and not kind.counts, "exposure")
    refuse_if(theta is not None and kind is not NegativeBinomial, "theta")
    if theta is not None:
        return NegativeBinomial(checks.number("theta", theta, positive=True))
    return NegativeBinomial(tol=tol) if kind is NegativeBinomial else kind()
