"""Replicates, pooled into one value for each cell."""

import numpy as np

from tablekit._core.sources.source import CodedSource
from tablekit.tables.terms import Data


def pooled(data: Data) -> Data:
    """Each cell's weighted mean value and exposure, with its total weight."""
    source = data.source
    if not source.long:
        return data
    values, weights, rows, columns = data.observations()
    cells, cell = np.unique_inverse(rows.astype(np.int64) * source.shape[1] + columns)
    if len(cells) == len(cell):
        return data
    totals, exposure = np.bincount(cell, weights), None
    if source.exposure is not None:
        parts = source.map(lambda block: block.observed().exposure, data.workers)
        exposure = np.bincount(cell, weights * np.concatenate(list(parts))) / totals
    codes = tuple(code.astype(np.int32) for code in np.divmod(cells, source.shape[1]))
    means = np.bincount(cell, weights * values) / totals
    return Data(CodedSource(source.shape, means, totals, exposure, codes), data.workers)
