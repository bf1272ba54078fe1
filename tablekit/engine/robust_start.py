"""The start of a robust smooth, which decides what it will take for outliers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.robust import pulled_in, robust_sigma, sampled
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.terms.tensor_basis import Space

_FILL = 1e12  # files mark missing cells with values beyond this
_ROUNDS = 60


def resistant_start(
    source: Source, space: Space, fit: Callable[[Source], Any], workers: int
) -> None:
    """Call `fit` on data that are pulled in to its last solution, until that settles.

    A feature that several points share stays in such data, while a lone value is worn away.
    """
    values = sampled(source, None, workers)[0]
    values = values if len(values) else np.zeros(1)
    centre = float(np.median(values))
    most, nearly_all = np.quantile(np.abs(values - centre), [0.75, 0.98], method="lower")
    # A first fit would bend to reach a few such values, or lose all its digits to many.
    absurd = min(1e3 * nearly_all or np.inf, max(_FILL, 1e6 * most))
    at = fit(source.through(partial(_without_absurd_values, absurd, centre)))
    sigma = edf = np.inf
    for _ in range(_ROUNDS):
        values_of = partial(space.values, at.equations.origin + at.step)
        before, sigma = sigma, robust_sigma(source, values_of, at.edf, workers)
        if sigma > 0.97 * before and at.edf > 0.97 * edf:
            return
        covariance, edf = at.covariance() if at.exact else None, at.edf
        at = fit(source.through(partial(_judged_by_others, space, values_of, covariance, sigma)))


def _without_absurd_values(absurd: float, centre: float, block: Block) -> Block:
    values = block.values.astype(float)
    values[(np.abs(values - centre) > absurd) & np.isfinite(values)] = centre
    return block._replace(values=values)


def _judged_by_others(
    space: Space,
    fit: Callable[[Block], Array],
    covariance: Array | None,
    sigma: float,
    block: Block,
) -> Block:
    """Pull each value in to the fit as it would be without that value, if it has much leverage."""
    tamed = pulled_in(fit, 1.5 * sigma, block)
    if covariance is None:
        return tamed
    leverage = Source.piece(partial(space.write, covariance, squared=True), block)
    weights = 1.0 if block.weights is None else block.weights.clip(1e-300)
    free = (1 - leverage * weights).clip(1e-6, 1)
    surprise = (tamed.values - fit(block)) / free
    excess = np.abs(surprise) - 3 * sigma / np.sqrt(free * weights)
    return block._replace(
        values=np.subtract(tamed.values, np.sign(surprise) * excess.clip(0), out=leverage)
    )
