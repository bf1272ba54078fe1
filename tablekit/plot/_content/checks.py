"""Residuals against what the family expects of them, and along other quantities."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Binomial, Gamma, NegativeBinomial
from tablekit._core.losses.links import Log
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import CodedBlock
from tablekit.models.results.observations import Observations, fixed_rng
from tablekit.plot._data.rulers import Ruler
from tablekit.plot._data.thinning import with_tails

_MOST_QUANTILES = 2000
_SIMULATED = 2**20  # residuals in all, unless the data alone are more
_FEWEST_SETS, _MOST_SETS = 40, 200  # of simulated data, for a band
_MOST_BINS, _FEWEST = 40, 60  # for the running mean; and the observations that it needs
_TAILS = np.array([0.025, 0.975])


class Quantiles(NamedTuple):
    quantity: str
    reference: str
    expected: Array
    found: Array
    band: Array | None  # the lower and upper bounds, rank by rank


class Trend(NamedTuple):
    name: str
    x: Array
    y: Array


class Scatter(NamedTuple):
    quantity: str
    x: Array
    y: Array
    ruler: Ruler | None = None  # None for fitted values
    log: bool = False
    trend: Trend | None = None


def quantiles_of(seen: Observations, family: Loss, kind: str, quantity: str) -> Quantiles:
    ordered = np.sort(seen.residuals)
    ranks = with_tails(len(ordered), _MOST_QUANTILES)
    if family.linear:
        expected, band = _normal(ordered, ranks)
        return Quantiles(quantity, "normal quantile", expected, ordered[ranks], band)
    # Residuals of small counts are far from normal even when the model is right.
    rng, count = fixed_rng(), int(np.clip(_SIMULATED // len(ordered), 1, _MOST_SETS))
    rows = CodedBlock((), (), _simulate(seen, family, count, rng), seen.weights)
    sets = np.sort(family.residuals(kind, rows, seen.fitted), axis=1)[:, ranks]
    spread = np.quantile(sets, _TAILS, axis=0) if count >= _FEWEST_SETS else None
    name = f"simulated quantile ({family.name.replace('_', ' ')})"
    return Quantiles(quantity, name, np.median(sets, axis=0), ordered[ranks], spread)


def _normal(ordered: Array, ranks: Array) -> tuple[Array, Array]:
    """Quantiles of the normal that has the same quartiles, so that outliers do not tilt it."""
    from scipy.special import betaincinv, ndtri

    low, high = np.quantile(ordered, [0.25, 0.75])
    deviation = (high - low) / (2 * ndtri(0.75)) or ordered.std()
    # The order statistics of a uniform sample have beta distributions.
    shares = betaincinv(ranks + 1, len(ordered) - ranks, np.r_[0.5, _TAILS][:, None])
    quantiles = (low + high) / 2 + deviation * ndtri(shares)
    return quantiles[0], quantiles[1:]


def _simulate(seen: Observations, family: Loss, count: int, rng: np.random.Generator) -> Array:
    """Sets of responses from the fit, as rows. Weights are precisions, or trials."""
    mean, shape = seen.fitted, (count, len(seen.fitted))
    weights = np.ones(len(mean)) if seen.weights is None else seen.weights
    if isinstance(family, Binomial):
        trials = np.ceil(weights).astype(np.int64)
        return rng.binomial(trials, mean, shape) / trials
    dispersion = 1.0
    if not family.known_scale:
        squares = weights * (seen.response - mean) ** 2 / family.variance(mean).clip(1e-300)
        dispersion = squares.mean() or 1.0
    if isinstance(family, Gamma):
        return rng.gamma(weights / dispersion, mean * dispersion / weights, shape).clip(1e-300)
    if isinstance(family, NegativeBinomial):
        mean = rng.gamma(family.theta * weights, mean / (family.theta * weights), shape)
    elif dispersion > 1:
        mean = rng.gamma(mean * weights / (dispersion - 1), (dispersion - 1) / weights, shape)
    unit = min(dispersion, 1.0) / weights
    return np.asarray(unit * rng.poisson(mean / unit, shape))


def against_fitted(seen: Observations, family: Loss, quantity: str) -> Scatter:
    log = isinstance(family.link, Log) and bool((seen.fitted > 0).any())
    return Scatter(quantity, seen.fitted, seen.residuals, log=log)


def unbiased(seen: Observations, family: Loss, kind: str) -> tuple[str, Array]:
    """Residuals that average zero if the fit is right, which deviance residuals do not."""
    if family.linear or kind != "deviance":
        return "mean", seen.residuals
    rows = CodedBlock((), (), seen.response, seen.weights)
    return "mean Pearson residual", np.nan_to_num(family.residuals("pearson", rows, seen.fitted))


def thinned(scatter: Scatter, shown: Array, name: str, averaged: Array) -> Scatter:
    """With only the dots that are `shown`, and the means of `averaged` in bins of equal counts."""
    x, trend = scatter.x, None
    if len(x) >= _FEWEST:
        count = min(_MOST_BINS, int(1.5 * np.cbrt(len(x))))
        edges = np.unique(np.quantile(x[shown], np.arange(1, count) / count))
        bins = np.searchsorted(edges, x)
        sizes, across, up = (np.bincount(bins, own) for own in (None, x, averaged))
        trend = Trend(name, *(own[sizes > 0] / sizes[sizes > 0] for own in (across, up)))
    return scatter._replace(x=x[shown], y=scatter.y[shown], trend=trend)
