"""Residuals against what the family expects of them, and along other quantities."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Binomial, Gamma, NegativeBinomial
from tablekit._core.losses.links import Log
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import CodedBlock
from tablekit.models.results.observations import Observations
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._drawing.canvas import with_largest, with_tails

_MOST_QUANTILES = 2000
_SIMULATED = 2**20  # residuals in all, unless the data alone are more
_FEWEST_SETS, _MOST_SETS = 40, 200  # of simulated data, for a band
_MOST_BINS, _EACH = 40, 20  # for the running mean; and the fewest observations in a bin
_TAILS = np.array([0.025, 0.975])


class Quantiles(NamedTuple):
    quantity: str
    reference: str
    expected: Array
    found: Array
    band: Array | None  # the lower and upper bounds, rank by rank


class Scatter(NamedTuple):
    quantity: str
    x: Array
    y: Array
    ruler: Ruler | None = None  # None for fitted values
    log: bool = False
    trend: tuple[Array, Array] | None = None


def quantiles_of(seen: Observations, family: Loss, kind: str, quantity: str) -> Quantiles:
    ordered = np.sort(seen.residuals)
    ranks = with_tails(len(ordered), _MOST_QUANTILES)
    if family.linear:
        expected, band = _normal(ordered, ranks)
        return Quantiles(quantity, "normal quantile", expected, ordered[ranks], band)
    # Residuals of small counts are far from normal even when the model is right.
    rng, count = np.random.default_rng(0), int(np.clip(_SIMULATED // len(ordered), 1, _MOST_SETS))
    rows = CodedBlock((), (), _simulate(seen, family, count, rng), seen.weights)
    sets = np.sort(family.residuals(kind, rows, seen.fitted), axis=1)[:, ranks]
    spread = np.quantile(sets, _TAILS, axis=0) if count >= _FEWEST_SETS else None
    name = f"quantile under the {family.name.replace('_', ' ')} fit"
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
    log = isinstance(family.link, Log)
    placed = seen.fitted > 0 if log else slice(None)  # a level with only zeros is fitted exactly
    return Scatter(quantity, seen.fitted[placed], seen.residuals[placed], log=log)


def with_trend(scatter: Scatter) -> Scatter:
    """With the mean residual in bins of equal counts, and no more dots than can be seen."""
    x, y = scatter.x, scatter.y
    shown, count = with_largest(np.abs(y)), min(_MOST_BINS, len(x) // _EACH)
    trend = None
    if count > 2 and not (scatter.ruler and scatter.ruler.factor):
        edges = np.unique(np.quantile(x[shown], np.arange(1, count) / count))
        bins = np.searchsorted(edges, x)
        sizes, across, up = (np.bincount(bins, own) for own in (None, x, y))
        trend = across[sizes > 0] / sizes[sizes > 0], up[sizes > 0] / sizes[sizes > 0]
    return scatter._replace(x=x[shown], y=y[shown], trend=trend)
