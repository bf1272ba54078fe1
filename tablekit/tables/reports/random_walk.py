"""Forecasts of a random walk with drift that is seen through noise of known variance.

Given the variance of a step, the differences of the series have a tridiagonal covariance, and the
forecast is generalised least squares. That variance is then averaged over, under Jeffreys's prior.
Without noise this gives Student's interval exactly. With noise it stays honest where a point
estimate of the variance would often be zero.
"""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array

_NODES = 40
_WIDEST = 30.0  # in the log of the variance, either side of the differences' own
_NEGLIGIBLE = 12.0  # a fall in the log posterior


class _Given(NamedTuple):
    """What a series says for one variance of a step, or in arrays for several."""

    log_posterior: Array
    variance: Array
    last: Array  # the walk at its last observation
    last_variance: Array  # if the drift were known
    lag: Array  # how far an error in the drift moves `last`
    drift: Array
    drift_variance: Array


class Walk(NamedTuple):
    times: Array  # whole steps, ascending; three or more
    values: Array
    noise: Array  # the variance of each value

    def forecast(self, times: Array, level: float) -> tuple[Array, Array]:
        """The mean at later times, and the half-width of an interval about it."""
        ahead = (times - self.times[-1])[:, None]
        given = self._posterior()
        weights = np.exp(given.log_posterior - given.log_posterior.max())
        weights /= weights.sum()
        means = given.last + ahead * given.drift
        variances = ahead * given.variance + given.last_variance.clip(0)
        variances += (ahead + given.lag) ** 2 * given.drift_variance
        mean = means @ weights
        return mean, _half_width(means - mean[:, None], np.sqrt(variances), weights, level)

    def _posterior(self) -> _Given:
        """On a grid, and then on a finer one over the part that matters."""
        spread = np.var(np.diff(self.values) / np.diff(self.times)) + np.median(self.noise)
        logs = np.log(max(spread, 1e-200)) + np.linspace(-_WIDEST, _WIDEST, _NODES)
        heights = self._given(np.exp(logs)).log_posterior
        likely, gap = logs[heights >= heights.max() - _NEGLIGIBLE], logs[1] - logs[0]
        return self._given(np.exp(np.linspace(likely[0] - gap, likely[-1] + gap, _NODES)))

    def _given(self, variances: Array) -> _Given:
        from scipy.linalg.lapack import dptsv

        gaps, changes, noise = np.diff(self.times).astype(float), np.diff(self.values), self.noise
        # Taking out the plain drift first keeps the digits of a walk that is nearly straight.
        slope = changes.sum() / gaps.sum()
        sides = np.column_stack([gaps, changes - slope * gaps, np.zeros(len(gaps))])
        sides[-1, 2] = noise[-1]
        products, logdets = np.empty((3, 3, len(variances))), np.empty(len(variances))
        for node, variance in enumerate(variances):
            pivots, _, solved, _ = dptsv(
                gaps * variance + noise[1:] + noise[:-1], -noise[1:-1], sides
            )
            products[..., node], logdets[node] = sides.T @ solved, np.log(pivots).sum()
        (precision, pull, lag), (_, squares, last_noise), (_, _, explained) = products
        drift = pull / precision
        log_likelihood = -(logdets + np.log(precision) + squares - drift * pull) / 2
        return _Given(
            log_posterior=log_likelihood + self._log_prior(variances),
            variance=variances,
            last=self.values[-1] - last_noise + lag * drift,
            last_variance=noise[-1] - explained,
            lag=lag,
            drift=slope + drift,
            drift_variance=1 / precision,
        )

    def _log_prior(self, variances: Array) -> Array:
        """Jeffreys's, for the log of the variance, as if the noise were even."""
        count = len(self.times)
        spectrum = np.median(self.noise) * (2 - 2 * np.cos(np.pi * np.arange(2, count) / count))
        shares = variances[:, None] / (variances[:, None] + spectrum)
        return np.asarray(np.log(np.sum(shares**2, axis=1)) / 2)


def _half_width(offsets: Array, deviations: Array, weights: Array, level: float) -> Array:
    """For each row's mixture of normal distributions, by bisection on the log scale."""
    from scipy.special import ndtr, ndtri

    normal, tail = -ndtri((1 - level) / 2), 1 - level
    low, high = normal * deviations.min(axis=1), (normal * deviations + np.abs(offsets)).max(axis=1)
    for _ in range(40):
        middle = (np.sqrt(low) * np.sqrt(high))[:, None]
        outside = ndtr((offsets - middle) / deviations) + ndtr((-offsets - middle) / deviations)
        short = outside @ weights > tail
        low, high = np.where(short, middle[:, 0], low), np.where(short, high, middle[:, 0])
    return np.asarray(high)
