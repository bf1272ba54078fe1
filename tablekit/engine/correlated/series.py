"""The observations in the order of their series, and the rows that whiten them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit._kernels import pairs as kernels


class Pairs(NamedTuple):
    """Combinations of two observations each; see `src/pairs.pyx`. `later` ascends."""

    later: Array
    earlier: Array
    own: Array
    carried: Array

    def take(self, run: slice) -> Pairs:
        return Pairs(*(part[run] for part in self))

    def of(self, values: Array) -> Array:
        """For observations along the last axis."""
        return kernels.combined(np.atleast_2d(values), *self).reshape(*values.shape[:-1], -1)


def gathered(source: Source, values: Callable[[Block], Array], workers: int) -> Array:
    """Something of every cell or row, flat and in C order."""
    out = np.empty(source.values.shape)
    for place, piece in source.map(lambda block: (block.place, values(block)), workers):
        out[place] = piece
    return out.ravel()


def in_steps(gaps: Array, latest: float) -> Array:
    """Gaps between times no larger than `latest`, as multiples of the typical one."""
    if not len(gaps):
        return gaps

    def snapped(step: float) -> Array:
        steps = gaps / step
        whole = np.rint(steps)
        return np.where(np.abs(steps - whole) <= 4 * EPS * latest / step * whole, whole, steps)

    if gaps.max() - gaps.min() <= 4 * EPS * latest:
        return np.ones(len(gaps))
    # Where most of an even series is missing, its step is still the commonest gap.
    steps = snapped(gaps.min())
    if (steps == np.rint(steps)).all() and np.unique_counts(steps).counts.argmax() == 0:
        return steps
    return snapped(float(np.quantile(gaps, 0.5, method="lower")))


@dataclass(frozen=True, eq=False)
class Series:
    """AR(1) errors, bound to some data. Arrays have an entry for each observation, in order."""

    rho: float | None  # None if it is to be chosen
    order: Array  # where each lies among the source's cells
    steps: Array  # from the one before; 0 at the start of a series
    codes: Sequence[Array]  # the coordinates on each of the source's axes
    roots: Array | None  # of the weights

    @property
    def copies(self) -> int:
        """How many observations each entry stands for."""
        return 1

    def __len__(self) -> int:
        return len(self.order) * self.copies

    @cached_property
    def linked(self) -> Array:
        """The observations that follow another."""
        return np.flatnonzero(self.steps)

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(self.steps == 0)

    @cached_property
    def gaps(self) -> tuple[Array, Array]:
        """The distinct ones, and how often each occurs."""
        steps = self.steps[self.linked]
        if len(steps) and steps.min() == steps.max():
            return steps[:1], np.array([len(steps) * self.copies])
        steps, counts = np.unique(steps, return_counts=True)
        return steps, counts * self.copies

    @cached_property
    def _few_gaps(self) -> tuple[Array, Array]:
        """Like `gaps`, with neighbouring ones merged."""
        steps, counts = self.gaps
        firsts = np.arange(0, len(steps), 1 + len(steps) // 256)
        totals = np.add.reduceat(counts, firsts)
        return np.add.reduceat(steps * counts, firsts) / totals, totals

    def changes(self, column: int) -> bool:
        """Whether a coordinate does, within any series."""
        x = self.codes[column]
        return bool(((x[1:] != x[:-1]) & (self.steps[1:] > 0)).any())

    def residuals(self, source: Source, eta: Callable[[Block], Array], workers: int) -> Array:
        return gathered(source, lambda block: block.values - eta(block), workers)[self.order]

    def innovations(
        self, source: Source, eta: Callable[[Block], Array], rho: float, workers: int
    ) -> Array:
        """Whitened residuals, laid out as the data are, and still with their weights' variances."""
        white = self.whitened(rho).of(self.residuals(source, eta, workers))
        return self._laid_out(white if self.roots is None else white / self.roots, source)

    def _laid_out(self, values: Array, source: Source) -> Array:
        out = np.full(source.values.shape, np.nan)
        out.flat[self.order] = values
        return out

    def pairs(self, later: Array, earlier: Array, own: Array, carried: Array) -> Pairs:
        """Weights scale each error's variance, and leave the correlations as they are."""
        if self.roots is None:
            return Pairs(later, earlier, own, carried)
        return Pairs(later, earlier, own * self.roots[later], carried * self.roots[earlier])

    def alone(self, rows: Array) -> Pairs:
        return self.pairs(rows, rows, np.ones(len(rows)), np.zeros(len(rows)))

    def differenced(self, rows: Array) -> Pairs:
        return self.pairs(rows, rows - 1, np.ones(len(rows)), np.full(len(rows), -1.0))

    def whitened(self, rho: float, rows: Array | None = None) -> Pairs:
        """What is new in some observations, or in all, scaled to the errors' own variance."""
        rows = np.arange(len(self.order)) if rows is None else rows
        return self.pairs(rows, *kernels.whitened(rho, self.steps, rows))

    def logdet(self, rho: float) -> float:
        """Of the correlation matrix."""
        steps, counts = self.gaps
        return float(counts @ np.log(1 - kernels.decay(rho**2, steps)))

    def worth(self, rho: float) -> float:
        """How many gaps of one step would say as much about rho as these do."""
        (steps, counts), rho = self._few_gaps, max(abs(rho), 1e-6)  # short gaps: infinite at 0
        kept = kernels.decay(rho**2, steps)
        return float(counts @ (steps**2 * kept / (1 - kept))) * (1 - rho**2) / rho**2

    def error(self, rho: float) -> float:
        """The standard error of rho, if the mean were known."""
        return math.sqrt((1 - rho**2) / self.worth(rho))

    def warn_if_wandering(self, rho: float) -> None:
        """Near one, the errors' variance grows as 1 / (1 - rho), and so is as uncertain as that."""
        if self.rho is None and rho > 0 and 1 - rho < 2 * self.error(rho):
            checks.warn(
                f"rho is {rho:.4g}, which these data cannot tell from 1, so the scale and the "
                "standard errors of the level may be far out; give rho, or fit the differences",
                checks.CorrelationWarning,
            )

    def log_likelihood(self, residuals: Array) -> float:
        """Once rho is known, at the scale where it is highest."""
        assert self.rho is not None
        white, n = self.whitened(self.rho).of(residuals), len(self)
        weights = 0.0 if self.roots is None else np.log(self.roots).sum()
        with np.errstate(divide="ignore"):
            misfit = n * (np.log(2 * np.pi * np.vdot(white, white) / n) + 1)
        return float(weights - (misfit + self.logdet(self.rho)) / 2)


@dataclass(frozen=True, eq=False)
class TableSeries(Series):
    """The lines of a complete table without weights, which are all alike.

    Arrays describe one line, `codes` has each axis's levels, and residuals are lines x levels.
    """

    axis: int

    @property
    def copies(self) -> int:
        return math.prod(map(len, self.codes)) // len(self.order)

    def changes(self, column: int) -> bool:
        return column == self.axis and super().changes(column)

    def residuals(self, source: Source, eta: Callable[[Block], Array], workers: int) -> Array:
        cells = gathered(source, lambda block: block.values - eta(block), workers)
        lines = np.moveaxis(cells.reshape(source.shape), self.axis, -1)
        return lines.take(self.order, -1).reshape(self.copies, -1)

    def _laid_out(self, values: Array, source: Source) -> Array:
        across = [n for axis, n in enumerate(source.shape) if axis != self.axis]
        lines = values.take(np.argsort(self.order), -1).reshape(*across, -1)
        return np.moveaxis(lines, -1, self.axis)
