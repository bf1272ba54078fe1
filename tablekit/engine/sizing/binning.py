"""Working residuals, summed in bins along the axes of each term."""

import math
from collections.abc import Callable, Hashable, Sequence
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
from tablekit.terms.rows import Rows, contract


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
Binner = Callable[[Any, Array, Array | None], list[Part]]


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


def _of_grid(lattices: Sequence[Lattice], levels: Sequence[Array]) -> Binner:
    places = [ruler.places(x) for ruler, x in zip(lattices[0].rulers, levels)]

    def along(axis: int, count: int, part: slice) -> tuple[slice, Rows | None, Array]:
        """The bins that some levels reach, the map to them, and how many levels each has."""
        bins = _bins(places[axis][part], count)
        window, rows = Rows(bins, np.ones((len(bins), 1)), count).window()
        return window, None if (np.diff(bins) == 1).all() else rows, np.bincount(rows.first)

    memo = WholeAxes(list(map(len, levels)))

    def parts(block: DenseBlock, pulls: Array, weights: Array | None) -> list[Part]:
        found: list[Part] = []
        for lattice in lattices:
            axes = enumerate(zip(lattice.shape, block.place))
            window, rows, counts = zip(*(memo.get(along, a, n, part) for a, (n, part) in axes))
            totals = (
                reduce(np.multiply.outer, counts) if weights is None else contract(weights, rows)
            )
            found += [(window, contract(pulls, rows)), (window, totals)]
        return found

    return parts


def binned(
    source: Source, fitted: Fitted, lattices: Sequence[Lattice], series: Series | None, workers: int
) -> list[Binned]:
    """In one pass. Correlated residuals are whitened, which keeps a wave's frequency."""
    model, family = fitted.model, fitted.family
    eta = model.predictor(free_coefficients(fitted))
    levels = model.levels if isinstance(model, TensorModel) else None
    white = None if series is None else series.innovations(source, eta, fitted.rho or 0.0, workers)
    if levels is None or source.long:
        parts = _of_rows(lattices, list(getattr(model, "columns", range(source.ndim))), levels)
    else:
        parts = _of_grid(lattices, levels)
    complete = fitted.n_obs == source.size

    def sums(block: Block) -> list[Part]:
        residuals, weights, _ = family.working(block, eta(block))
        residuals = np.ascontiguousarray(residuals if white is None else white[block.place])
        if weights is None and complete:
            return parts(block, residuals, None)
        weights = weights if weights is None else np.ascontiguousarray(weights)
        return parts(block, *weighed(residuals, weights, True)[:2])

    largest = max(math.prod(lattice.shape) for lattice in lattices)
    cells = max(BLOCK // min(len(lattices), 8), largest // 2) if source.long else BLOCK
    totals = [np.zeros(lattice.shape) for lattice in lattices for _ in Binned._fields]
    for found in source.map(sums, workers, cells=cells):
        for total, (window, part) in zip(totals, found):
            total[window] += part
    return list(map(Binned, totals[::2], totals[1::2]))
