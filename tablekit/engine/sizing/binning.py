"""Working residuals, summed in bins along the axes of each term."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, DenseBlock
from tablekit._core.sources.source import BLOCK, Source
from tablekit.engine.correlated.series import Series
from tablekit.engine.irls import Fitted
from tablekit.engine.model import TensorModel
from tablekit.engine.tensor_equations import weighed
from tablekit.terms import spacing
from tablekit.terms.pieces import Pieces
from tablekit.terms.rows import Rows, contract

_EXACT = 256  # distinct values, up to which each has a place of its own on a ruler


class Ruler(NamedTuple):
    """Maps a column to the range 0 to 1, in which its knots are evenly spaced."""

    column: Hashable
    marks: Array  # evenly spaced in that range
    n_values: int  # the column's distinct values
    period: float = 0.0

    @classmethod
    def by_rank(cls, column: Hashable, distinct: Array) -> "Ruler":
        """Between a few quantiles it is linear, so that a smooth curve stays smooth."""
        distinct = spacing.merged(distinct) if len(distinct) <= _EXACT else distinct
        count = len(distinct)
        n_marks = count if count <= _EXACT else min(count // 32, _EXACT)
        ranks = np.linspace(0, count - 1, n_marks)
        below = ranks.astype(np.intp).clip(max=max(count - 2, 0))
        gaps = distinct[np.minimum(below + 1, count - 1)] - distinct[below]
        return cls(column, distinct[below] + (ranks - below) * gaps, count)

    @property
    def broken(self) -> bool:
        """By a void, across which a smooth curve jumps from one rank to the next."""
        return spacing.Voids.of(self.marks, len(self.marks)) is not None

    def places(self, x: Array) -> Array:
        """With half a value's width to spare at each end. A missing value is at 0."""
        marks, count = self.marks, len(self.marks) - 1
        if not count:
            return np.zeros(x.shape)
        spare = 0.5 / self.n_values
        step = (1 - 2 * spare * (not self.period)) / count
        powers = np.column_stack([np.full(count, step), spare + step * np.arange(count)])
        frames = np.column_stack([marks[:-1], 1 / np.diff(marks)])
        line = Pieces(
            marks[1:-1], frames, np.zeros(count, np.intp), powers[..., None], 1, self.period
        )
        return line.rows(np.ravel(x).astype(float, copy=False)).values.reshape(x.shape)

    def wavelength(self, frequency: float) -> float:
        """In the column's units, were its values evenly spaced."""
        spare = 1 if self.period else self.n_values / (self.n_values - 1)
        return float(2 * spare * (self.marks[-1] - self.marks[0]) / frequency)

    def centres(self, n_bins: int) -> Array:
        shares = ((np.arange(n_bins) + 0.5) / n_bins * self.n_values - 0.5) / max(
            self.n_values - (not self.period), 1
        )
        return np.asarray(np.interp(shares, np.linspace(0, 1, len(self.marks)), self.marks))


class Lattice(NamedTuple):
    rulers: Sequence[Ruler]
    shape: tuple[int, ...]
    by: Hashable = None  # a column that multiplies the term


class Binned(NamedTuple):
    """Sums of weight times residual, and of weight."""

    pulls: Array
    weights: Array


def free_coefficients(fitted: Fitted) -> Array:
    """Without any shape, since a wrong one leaves structure that no basis would remove."""
    return np.asarray(fitted.solution.equations.origin + fitted.solution.step)


def binned(
    source: Source, fitted: Fitted, lattices: Sequence[Lattice], series: Series | None, workers: int
) -> list[Binned]:
    """In one pass. Correlated residuals are whitened, which keeps a wave's frequency."""
    model, family = fitted.model, fitted.family
    eta = model.predictor(free_coefficients(fitted))
    levels = model.space.levels if isinstance(model, TensorModel) else None
    columns = list(getattr(model, "columns", range(source.ndim)))
    rulers = {id(ruler): ruler for lattice in lattices for ruler in lattice.rulers}
    white = None if series is None else series.innovations(source, eta, fitted.rho or 0.0, workers)

    def locator(ruler: Ruler) -> Callable[[Block], Array]:
        axis = columns.index(ruler.column)
        if levels is None:
            return lambda block: ruler.places(block.codes[axis])
        places = ruler.places(levels[axis])
        return lambda block: np.asarray(places[block.codes[axis]])

    locators = {key: locator(ruler) for key, ruler in rulers.items()}

    def sums(block: Block) -> list[tuple[Any, Array]]:
        """Two parts of each lattice, with their places."""
        residuals, weights, _ = family.working(block, eta(block))
        if white is not None:
            residuals = white[block.place]
        given = (own if own is None else own.ravel() for own in (residuals, weights))
        *plain, _, _, count = weighed(next(given), next(given), True)  # type: ignore[arg-type]
        even = weights is None and count == residuals.size
        places, found = {key: locate(block) for key, locate in locators.items()}, []
        for own, shape, by in lattices:
            bins = [
                (places[id(ruler)].ravel() * n).astype(np.intp).clip(0, n - 1)
                for ruler, n in zip(own, shape)
            ]
            pair = plain
            if by is not None:
                factor = np.nan_to_num(block.codes[columns.index(by)])
                pair = [plain[0] * factor, plain[1] * factor**2]
            if isinstance(block, DenseBlock):
                axes = (Rows(at, np.ones((len(at), 1)), n).window() for at, n in zip(bins, shape))
                window, rows = zip(*axes)
                # An axis with a bin for each level needs no sums.
                merging = [None if (np.diff(own.first) == 1).all() else own for own in rows]
                parts = [
                    contract(one.reshape(residuals.shape), merging) for one in pair[: 2 - even]
                ]
                if even:
                    parts.append(reduce(np.multiply.outer, [np.bincount(r.first) for r in rows]))
                found += [(window, part) for part in parts]
            else:
                cells, size = np.ravel_multi_index(bins, shape), math.prod(shape)
                found += [(..., np.bincount(cells, one, size).reshape(shape)) for one in pair]
        return found

    largest = max(math.prod(lattice.shape) for lattice in lattices)
    cells = max(BLOCK // min(len(lattices), 8), largest // 2) if source.long else BLOCK
    totals = [np.zeros(lattice.shape) for lattice in lattices for _ in Binned._fields]
    for parts in source.map(sums, workers, cells=cells):
        for total, (window, part) in zip(totals, parts):
            total[window] += part
    return list(map(Binned, totals[::2], totals[1::2]))
