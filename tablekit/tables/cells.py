"""How observations fall into cells: replicates, balance and fullness."""

import math
from typing import NamedTuple

import numpy as np

from tablekit._core.sources.blocks import Block
from tablekit.tables.least_squares import Design
from tablekit.tables.terms import Data


class Cells(NamedTuple):
    number: int
    pure_error: float  # the sum of squares among replicates
    weight: float | None  # of every cell that is present, if they are all alike


def summarise(data: Data, n_obs: int) -> Cells:
    source = data.source
    if source.long:
        values, weights, cell, *others = data.observations()
        for code, n in zip(others, source.shape[1:]):
            cell = np.unique(cell.astype(np.int64) * n + code, return_inverse=True)[1]
        totals = np.bincount(cell, weights)
        means = np.bincount(cell, weights * values) / np.where(totals > 0, totals, 1)
        totals = totals[totals > 0]
        count, pure_error = len(totals), float(weights @ (values - means[cell]) ** 2)
        low, high = totals.min(), totals.max()
    elif source.weights is None:
        return Cells(n_obs, 0.0, 1.0)
    else:

        def extremes(block: Block) -> tuple[float, float]:
            weights = np.where(np.isnan(block.values), np.nan, block.weights)  # type: ignore[arg-type]
            return np.fmin.reduce(weights, None), np.fmax.reduce(weights, None)

        bounds = list(source.map(extremes, data.workers))
        count, pure_error, low, high = n_obs, 0.0, np.nanmin(bounds), np.nanmax(bounds)
    return Cells(count, pure_error, float(high) if high - low <= 1e-12 * high else None)


def least_filled(data: Data, design: Design) -> float:
    """The least share of its cells that a row or column has, leaving empty ones aside.

    Zero stands for any share below a half.
    """
    source, present, levels = data.source, design.present, design.levels
    if 2 * design.n_obs < math.prod(levels):
        return 0.0
    if source.long:
        filled = np.zeros(levels, bool)
        numbers = [np.cumsum(there) - 1 for there in present]
        for rows, columns in source.map(lambda block: block.observed().codes, data.workers):
            filled[numbers[0][rows], numbers[1][columns]] = True
        return float(min(filled.mean(axis=0).min(), filled.mean(axis=1).min()))
    if design.n_obs == math.prod(levels):
        return 1.0
    if source.weights is not None:
        design = Design.of(data.through(lambda block: block._replace(weights=None)))
    return min(design.totals[axis][present[axis]].min() / levels[1 - axis] for axis in (0, 1))
