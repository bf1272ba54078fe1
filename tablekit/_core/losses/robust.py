"""The bisquare loss, its scale, and data with their outliers pulled in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Fitting, Loss, Working
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit._kernels import dense

# For Gaussian noise, the bisquare's weighted squares over this many times its total weight
# estimate the variance that makes the weighted fit's standard errors right.
BISQUARE_COUNT = 0.8603
_SAMPLE = 2**17  # cells that a scale is taken from
# Shares of the data at one value. The accuracy suite's 'mostly zero' and 'rounded' need them.
_FLAT, _COMMON = (0.25, 0.8), 0.1
_SCALE_UPDATES = 8  # after which the scale is frozen, so that the fit can settle


@dataclass(frozen=True)
class Bisquare(Gaussian):
    """Tukey's loss, at a given robust standard deviation."""

    TUNING: ClassVar[float] = 4.685
    least_squares = False
    robust = True
    sigma: float = 1.0
    least: float = field(default=0.0, compare=False)  # below which `retune` does not take sigma

    def log_likelihood(self, block: Block, mean: Array, scale: float) -> float:
        return np.nan

    def working(self, block: Block, eta: Array) -> Working:
        residuals = np.subtract(block.values, eta, out=eta)
        weights = np.empty_like(residuals)
        order: Literal["C", "F"] = "C" if residuals.flags.c_contiguous else "F"
        prior = None if block.weights is None else block.weights.ravel(order)
        cutoff = self.TUNING * self.sigma
        loss = dense.bisquare(residuals.ravel(order), prior, cutoff, weights.ravel(order))
        return Working(residuals, weights, loss)

    def losses(self, block: Block, residuals: Array) -> Array:
        """Each cell's part of the deviance."""
        prior, cutoff = 1.0 if block.weights is None else block.weights, self.TUNING * self.sigma
        shares = (residuals**2 * prior / cutoff**2).clip(max=1)
        return np.asarray((1 - (1 - shares) ** 3) * cutoff**2 / 3)

    def retune(self, fitting: Fitting) -> Loss:
        if fitting.n_iter > _SCALE_UPDATES:
            return self
        sigma = robust_sigma(fitting.source, fitting.eta, fitting.edf, fitting.workers)
        sigma = max(sigma, self.least)
        rests = fitting.n_iter and abs(sigma - self.sigma) <= 0.01 * sigma
        return self if rests else Bisquare(sigma, self.least)


def pulled_in(fit: Callable[[Block], Array], reach: float, block: Block) -> Block:
    """The block with no value farther from the fit than `reach`, at unit weight."""
    centre = fit(block)
    bound = reach if block.weights is None else reach / np.sqrt(block.weights.clip(1e-300))
    moved = np.subtract(block.values, centre, out=np.empty_like(centre))
    np.clip(moved, -bound, bound, out=moved)
    return block._replace(values=np.add(moved, centre, out=moved))


def sampled(source: Source, fit: Callable[[Block], Array] | None, workers: int) -> Array:
    """Rows of values, fitted values and root weights, at a fixed sample of the cells present."""
    share = _SAMPLE / source.size

    def sample(block: Block) -> Array:
        values = block.values
        places: tuple[Array | slice, ...] = (slice(None),)
        if share < 1:
            # Steps of the golden ratio never fall in with the period of a row.
            spots = np.arange(1 + int(share * values.size)) * 0.6180339887498949 % 1
            places = np.unravel_index((spots * values.size).astype(np.intp), values.shape)
        own = values[places].ravel()
        rows = np.ones((3, len(own)))
        rows[0], rows[1] = own, fit(block)[places].ravel() if fit else 0
        if block.weights is not None:
            rows[2] = np.sqrt(block.weights[places].ravel())
        return rows[:, ~np.isnan(own)]

    return np.hstack(list(source.map(sample, workers)))


def robust_sigma(
    source: Source,
    fit: Callable[[Block], Array],
    n_fitted: float,
    workers: int,
    settled: bool = True,
) -> float:
    """The standard deviation of the residuals that are not outliers, allowing for the fit.

    Until the fit is `settled` only their median counts, since outliers may still seem near it.
    """
    values, fitted, roots = sampled(source, fit, workers)
    if not len(values):
        return 1.0
    sizes, few = np.abs(values - fitted) * roots, values[:: 1 + len(values) // 4096]
    freedom = max(1 - n_fitted / (len(values) * max(source.size / _SAMPLE, 1)), 1 / len(values))
    centre = np.median(few)
    # A flat stretch with no noise, such as zeros before an onset, says nothing of the rest.
    apart = np.abs(values - centre) > 1e-6 * np.quantile(np.abs(few - centre), 0.9)
    if _FLAT[0] < 1 - apart.mean() < _FLAT[1]:
        sizes = sizes[apart]
    sigma = 1.4826 * np.median(sizes) / freedom**0.5
    # Where much is fitted, the median runs low, and sound cells would be rejected.
    kept = sizes[sizes <= Bisquare.TUNING * sigma]
    squares = kept @ kept / max(len(kept) - (1 - freedom) * len(sizes), 1)
    sigma = max(sigma, settled * np.sqrt(squares))
    floor = max(_rounding_step(few) / 12**0.5, 64 * EPS * abs(centre), 1e-100)
    return float(max(sigma, floor * np.median(roots[:4096])))


def _rounding_step(values: Array) -> float:
    """The least gap between common values that the others avoid, as they do not a sensor's limits.

    Rounded data can be fitted exactly, which would shrink the scale until all else were outliers.
    """
    distinct, counts = np.unique(values, return_counts=True)
    common = np.flatnonzero(counts > max(_COMMON * len(values), 3))
    below = np.cumsum(counts)
    between = below[common[1:] - 1] - below[common[:-1]]
    gaps = np.diff(distinct[common])[between < _COMMON * counts[common[1:]]]
    return float(min(gaps, default=0))
