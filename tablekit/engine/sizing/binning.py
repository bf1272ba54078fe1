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
