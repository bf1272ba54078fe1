"""The spectrum of binned residuals: what a larger basis would gain, and what AR(1) noise would.

Frequencies count half waves across an axis. Gains are falls in twice the negative log-likelihood.
"""

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.sizing.binning import Binned

SIGNIFICANT = 16.0  # a gain that noise seldom reaches, at the best of all the bands
_MATERIAL = 0.15  # of the squared error, which a larger basis must remove
_MEDIAN_POWER = 0.455  # of noise: chi-squared with one degree of freedom
_SLOWEST = 8  # the frequency of four whole waves, the fewest that make a cycle
_RHOS = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.78, 0.85, 0.9, 0.94, 0.97])


@cache
def _edges(n: int) -> Array:
    """Of bands that grow by a third."""
    return np.unique(
        np.append((4 / 3) ** np.arange(math.log(n, 4 / 3)), [0, n]).round().astype(np.intp)
    )


def _cosines(values: Array) -> Array:
    from scipy.fft import dctn

    return np.asarray(dctn(values, norm="ortho"))


class Leftover(NamedTuple):
    """The best band of frequencies beyond a basis."""

    gain: float = 0.0
    reach: tuple[int, ...] = ()  # the frequency on each axis at which it ends
    unused: bool = False  # whether any band has a strong wave, be there knots for it or not


class Cycle(NamedTuple):
    power: float  # the squared error that it leaves, at unit scale
    frequency: float


class Correlation(NamedTuple):
    gain: float = 0.0
    rho: float = 0.0
    edf: float = np.inf  # that a curve has once the noise is allowed for


class Spectrum:
    """Of residuals with `freedom` degrees of freedom and this variance at unit weight."""

    def __init__(self, sums: Binned, variance: float, freedom: float) -> None:
        self.sums, self.variance, self.freedom = sums, variance, freedom
        seen = sums.weights > 0
        self.occupancy = max(int(np.count_nonzero(seen)), 1) / seen.size
        sd = np.sqrt(sums.weights if self.occupancy == 1 else np.where(seen, sums.weights, 1))
        sd *= math.sqrt(variance)
        self.scores = np.divide(sums.pulls, sd, out=sd).astype(np.float32)
        self.power = _cosines(self.scores)
        self.power **= 2
        self.power /= self.occupancy
        squares = np.square(self.scores).ravel()
        # Empty bins, outliers and uneven noise all make neighbouring frequencies move together.
        self.total = float(squares.sum())
        spread = self.total**2 / (float(squares @ squares) + 1e-300)
        self.independence = min(3 * spread / squares.size, 1)

    def is_level(self, edf: float) -> bool:
        """Whether the bins vary as much as the residuals do, less what the fit took from them.

        Structure finer than the bins adds to one of the two and not to the other.
        """
        count = self.occupancy * self.power.size
        allowed = 3 * math.sqrt(2 * count / self.independence) + edf / 2
        return abs(self.total - (count - edf)) < allowed

    def is_mostly_waves(self, edf: float) -> bool:
        """Whether the noise is under half the variance, by the median of what the fit left."""
        taken = min(edf / self.power.size, 1)
        return bool(np.quantile(self.power, (1 + taken) / 2) < _MEDIAN_POWER / 2)

    def lagged(self, axis: int) -> float:
        """The correlation of neighbouring bins."""
        lines = np.moveaxis(self.scores, axis, 0)
        return float((lines[1:] * lines[:-1]).sum()) / (self.total + 1e-300)

    def beyond(self, covered: Sequence[float], most: Sequence[float], edf: float) -> Leftover:
        """The basis has the frequencies below `covered`, and could have those below the `most`."""
        power, tops = self.power, []
        for axis, (n, have, top) in enumerate(zip(self.power.shape, covered, most)):
            edges = _edges(n)
            ends = np.unique(
                np.append(edges[1:], math.ceil(min(have, n))).clip(max=math.ceil(min(top, n)))
            )
            power = power[(slice(None),) * axis + (slice(ends[-1]),)]
            power = np.add.reduceat(power, np.append(0, ends[:-1]), axis).cumsum(axis, float)
            tops.append(ends)
        counts = reduce(np.multiply.outer, tops) * 1.0
        inside = np.ix_(
            *(np.searchsorted(ends, np.minimum(ends, have)) for ends, have in zip(tops, covered))
        )
        outer_power, outer_counts = power - power[inside], counts - counts[inside]
        power, counts = np.array([outer_power, power]), np.array([outer_counts, counts])
        mean = power / counts.clip(1)
        # Structure in bins that are mostly empty is spread over more frequencies than it needs.
        counts *= self.occupancy
        rest = (self.freedom - counts * mean) / (self.freedom - counts).clip(1e-9)
        usable = (mean > 1) & (counts < 0.8 * self.freedom)
        mean = np.where(usable, mean, 1)
        rest = np.where(usable, rest.clip(1e-3 / mean), 1)
        gains = -counts * np.log(mean) - (self.freedom - counts) * np.log(rest)
        # The error is the fit's variance and the band's signal, of which shrinking keeps a share.
        signal = counts * (mean / rest - 1)
        gains *= signal * (1 - rest / mean) > _MATERIAL * (edf + signal)
        # Correlated noise raises a wide band a little; a wave is well above its noise.
        gains[1] *= signal[1] > 1.5 * counts[1]
        outside, anywhere = gains * (self.independence / self.occupancy)
        best = np.unravel_index(outside.argmax(), outside.shape)
        reach = tuple(int(ends[i]) for ends, i in zip(tops, best))
        return Leftover(float(outside[best]), reach, bool(anywhere.max() > SIGNIFICANT))

    def cycle(self, axis: int, edf: float) -> Cycle | None:
        """One frequency that stands above its neighbours, and outweighs the fit's variance."""
        line = self.power[tuple(slice(None) if i == axis else 0 for i in range(self.power.ndim))]
        if len(line) < 4 * _SLOWEST or 3 * line[_SLOWEST - 1 :].max() < edf:
            return None
        totals, places = np.append(0, line.cumsum(dtype=float)), np.arange(_SLOWEST, len(line) - 1)

        def within(reach: int) -> tuple[Array, Array]:
            low, high = (places - reach).clip(0), (places + reach + 1).clip(max=len(line))
            return totals[high] - totals[low], high - low

        # A wave of any phase lies mostly in three cosines.
        (peaks, _), (near, n_near), (wide, n_wide) = map(within, (1, 4, 24))
        gains = (n_wide - n_near) * np.log1p(peaks / (wide - near).clip(1e-30))
        peaks *= gains * self.independence > SIGNIFICANT + 3 * math.log(len(line))
        if not (power := float(peaks.max())) > edf:
            return None
        own = places[peaks.argmax()] + np.arange(-1, 2)
        return Cycle(power, float(line[own] @ own) / power)

    def correlations(self, fit: Array, axes: Sequence[int]) -> dict[int, Correlation]:
        """Along some axes, given the `fit` at the bins, which may have taken up the noise."""
        amounts = _cosines(self.scores + fit * np.sqrt(self.sums.weights.mean() / self.variance))
        found = {}
        for axis in axes:
            lines = np.moveaxis(amounts, axis, 0)
            # The differences between neighbouring lines have their noise, and little of the signal.
            rough = lines[(slice(None), *(slice(n // 2, None) for n in lines.shape[1:]))]
            own = _by_whittle(rough.reshape(len(rough), -1))
            found[axis] = own._replace(gain=own.gain * self.independence * lines.size / rough.size)
        return found


def _by_whittle(amounts: Array) -> Correlation:
    """AR(1) against white noise, each beside a spline's prior. Columns are lines' cosines."""
    (n, n_lines), edges = amounts.shape, _edges(len(amounts))[2:]
    if len(edges) < 6:
        return Correlation()
    line = _cosines(np.linspace(-1, 1, n))
    amounts = amounts - np.outer(line, line @ amounts / (line @ line))
    # The noise's spectrum changes most at high frequencies, so bands stay narrow there.
    edges = np.union1d(edges, np.linspace(edges[0], n, 12).astype(np.intp))
    counts, middles = np.diff(edges) * n_lines, np.sqrt(edges[:-1] * (edges[1:] - 1.0))
    power = np.add.reduceat(np.einsum("ij,ij->i", amounts, amounts), edges[:-1])
    cutoffs = np.geomspace(0.5, 2 * n, int(8 * math.log(4 * n)))
    signal = (cutoffs[:, None] / middles) ** 4
    rho = _RHOS[:, None, None]
    noise = (1 - rho) ** 2 / (1 - 2 * rho * np.cos(np.pi * middles / n) + rho**2)
    total = signal + noise
    fits = np.log(total) @ counts + counts.sum() * np.log((1 / total) @ power + 1e-300)
    i, j = np.unravel_index(fits.argmin(), fits.shape)
    edf = 2 + (signal[j] / total[i, j]) @ counts / n_lines
    # A cycle raises the correlation too, but leaves a spectrum that AR(1) is far from.
    free = counts @ np.log(power / counts + 1e-300) + counts.sum() * math.log(counts.sum())
    misfit = max(fits[i, j] - free - len(counts), 0)
    return Correlation(fits[0].min() - fits[i, j] - misfit, float(_RHOS[i]), edf)
