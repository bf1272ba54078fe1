"""Working residuals, summed in bins along the axes of each term."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, CodedBlock, DenseBlock, WholeAxes
from tablekit._core.sources.source import BLOCK, Source
from tablekit.engine.correlated.series import Series
from tablekit.engine.irls import Fitted
from tablekit.engine.model import TensorModel
from tablekit.engine.sizing.ruler import Ruler
from tablekit.engine.tensor_equations import weighed
from tablekit.terms.rows import Rows, contract, expand
from tablekit.terms.tensor_basis import TensorBasis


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


Part = tuple[Any, Array]  # a window of a lattice, and what goes there
# From a block, its weights times residuals and its weights, to those two parts of each lattice.
Binner = Callable[..., list[Part]]


def _bins(places: Array, count: int) -> Array:
    return np.asarray((places * count).astype(np.intp).clip(0, count - 1))


def _of_rows(
    lattices: Sequence[Lattice], columns: list[Hashable], levels: Sequence[Array] | None
) -> Binner:
    rulers = {id(own): (own, columns.index(own.column)) for one in lattices for own in one.rulers}
    known = {key: own.places(levels[axis]) for key, (own, axis) in rulers.items() if levels}

    def parts(block: CodedBlock, pulls: Array, weights: Array | None) -> list[Part]:
        found: list[Part] = []
        places = {
            key: known[key][block.codes[axis]] if known else own.places(block.codes[axis])
            for key, (own, axis) in rulers.items()
        }
        for own, shape, by in lattices:
            pair = pulls, weights
            if by is not None:
                factor = np.nan_to_num(block.codes[columns.index(by)])
                pair = pulls * factor, factor**2 * (1 if weights is None else weights)
            bins = [_bins(places[id(ruler)], n) for ruler, n in zip(own, shape)]
            cells, size = np.ravel_multi_index(bins, shape), math.prod(shape)
            found += [(..., np.bincount(cells, one, size).reshape(shape)) for one in pair]
        return found

    return parts


class _Grid:
    """The bins of a table's levels, in each of some lattices."""

    def __init__(self, lattices: Sequence[Lattice], levels: Sequence[Array]) -> None:
        self.lattices, self.memo = lattices, WholeAxes(list(map(len, levels)))
        self.places = [ruler.places(x) for ruler, x in zip(lattices[0].rulers, levels)]

    def _along(self, axis: int, count: int, part: slice) -> tuple[slice, Rows | None]:
        """The bins that some levels reach, and the map to them."""
        bins = _bins(self.places[axis][part], count)
        window, rows = Rows(bins, np.ones((len(bins), 1)), count).window()
        return window, None if (np.diff(bins) == 1).all() else rows

    def parts(self, block: DenseBlock, *arrays: Array) -> list[Part]:
        """The arrays are transposed if the block is flipped."""
        found: list[Part] = []
        for lattice in self.lattices:
            axes = enumerate(zip(lattice.shape, block.place))
            window, rows = zip(*(self.memo.get(self._along, a, n, part) for a, (n, part) in axes))
            for array in arrays:
                sums = contract(array, rows[::-1]).T if block.flipped else contract(array, rows)
                found.append((window, sums))
        return found


def _totals(shapes: Sequence[tuple[int, ...]], blocks: Iterable[list[Part]]) -> list[Array]:
    totals = [np.zeros(shape) for shape in shapes]
    for parts in blocks:
        for total, (window, part) in zip(totals, parts):
            total[window] += part
    return totals


def _of_complete_table(
    source: Source, space: TensorBasis, coef: Array, grid: _Grid, workers: int
) -> list[Binned]:
    """The sums of the data, less those of the fit, which need not be found at any cell."""

    def sums(block: DenseBlock) -> list[Part]:
        values = block.values.T if block.flipped else block.values
        return grid.parts(block, values.astype(float, copy=False))

    shapes, rows = [one.shape for one in grid.lattices], space.rows([slice(None)] * source.ndim)
    found, cells = [], source.large_block
    for total in _totals(shapes, source.map(sums, workers, cells=cells)):
        axes = [(_bins(places, n), n) for places, n in zip(grid.places, total.shape)]
        total -= expand(coef, [own.summed(*axis) for own, axis in zip(rows, axes)])
        counts = (np.bincount(bins, minlength=n) * 1.0 for bins, n in axes)
        found.append(Binned(total, reduce(np.multiply.outer, counts)))
    return found


def binned(
    source: Source, fitted: Fitted, lattices: Sequence[Lattice], series: Series | None, workers: int
) -> list[Binned]:
    """In one pass. Correlated residuals are whitened, which keeps a wave's frequency."""
    model, family, coef = fitted.model, fitted.family, free_coefficients(fitted)
    levels = model.levels if isinstance(model, TensorModel) else None
    plain = fitted.n_obs == source.size and source.weights is None and family.least_squares
    if isinstance(model, TensorModel) and levels and not source.long:
        grid = _Grid(lattices, levels)
        if plain and series is None and source.offset is None:
            return _of_complete_table(source, model.space, coef, grid, workers)
        parts: Binner = grid.parts
    else:
        parts = _of_rows(lattices, list(getattr(model, "columns", range(source.ndim))), levels)
    eta = model.predictor(coef)
    white = None if series is None else series.innovations(source, eta, fitted.rho or 0.0, workers)

    def sums(block: Block) -> list[Part]:
        residuals, weights, _ = family.working(block, eta(block))
        residuals = residuals if white is None else white[block.place]
        if plain and source.long:
            return parts(block, residuals, None)
        if isinstance(block, DenseBlock) and block.flipped:
            residuals, weights = residuals.T, weights if weights is None else weights.T
        weights = weights if weights is None else np.ascontiguousarray(weights)
        return parts(block, *weighed(np.ascontiguousarray(residuals), weights, True)[:2])

    largest = max(math.prod(lattice.shape) for lattice in lattices)
    cells = max(BLOCK // min(len(lattices), 8), largest // 2) if source.long else BLOCK
    shapes = [lattice.shape for lattice in lattices for _ in Binned._fields]
    totals = _totals(shapes, source.map(sums, workers, cells=cells))
    return list(map(Binned, totals[::2], totals[1::2]))
