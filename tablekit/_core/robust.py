"""Robust scales, and data with their outliers pulled in."""

from collections.abc import Callable

import numpy as np

from tablekit._core.blocks import Block
from tablekit._core.checks import EPS, Array
from tablekit._core.sources import Source

_SAMPLE = 2**17  # cells that a scale is taken from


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
    source: Source, fit: Callable[[Block], Array], n_fitted: float, workers: int
) -> float:
    """The median absolute residual as a standard deviation, allowing for what was fitted."""
    values, fitted, roots = sampled(source, fit, workers)
    if not len(values):
        return 1.0
    sizes, few = np.abs(values - fitted) * roots, values[:: 1 + len(values) // 4096]
    freedom = max(1 - n_fitted / (len(values) * max(source.size / _SAMPLE, 1)), 0.25)
    # Tied data can be fitted exactly, which would shrink the scale until all else were outliers.
    distinct, counts = np.unique(few, return_counts=True)
    *_, second, first = np.argsort(np.append(counts, 0), kind="stable")
    floor = 0.0
    if len(distinct) > 1 and counts[second] > max(0.1 * len(few), 3):
        floor = (
            abs(distinct[first] - distinct[second]) / 12**0.5
        )  # what rounding to that step hides
    centre = np.median(few)
    apart = np.abs(values - centre) > 1e-6 * np.quantile(np.abs(few - centre), 0.9)
    if 0.2 < apart.mean() < 0.75:
        sizes = sizes[apart]
    floor = max(floor, 64 * EPS * abs(centre), 1e-100) * np.median(roots[:4096])
    return float(max(1.4826 * np.median(sizes) / freedom**0.5, floor))
