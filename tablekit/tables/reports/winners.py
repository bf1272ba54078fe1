"""Which row is fitted highest in each column, without forming the table."""

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.source import BLOCK


def winners(rows: Array, columns: Array) -> Array:
    """The position of the largest entry in each column of ``rows @ columns.T``.

    Rows are tried from the farthest out to the most ordinary, and a column is settled once
    Cauchy and Schwarz's bound shows that no later row can beat its leader.
    """
    rows = rows - rows.mean(axis=0)
    # The bound is tightest where the cloud of rows is round.
    _, sizes, turn = np.linalg.svd(rows, full_matrices=False)
    sizes = sizes.clip(1e-8 * sizes[0] + 1e-150)
    radii = np.linalg.norm(rows @ turn.T / sizes, axis=1)
    reaches = np.linalg.norm(columns @ turn.T * sizes, axis=1)
    order = np.argsort(-radii, kind="stable")
    leaders, heights = np.zeros(len(columns), np.intp), np.full(len(columns), -np.inf)
    start, unsettled = 0, np.arange(len(columns))
    while start < len(rows) and len(unsettled):
        tried = order[start : start + max(8, BLOCK // len(unsettled))]
        values = columns[unsettled] @ rows[tried].T
        best, highest = tried[values.argmax(axis=1)], values.max(axis=1)
        better = highest > heights[unsettled]
        leaders[unsettled[better]], heights[unsettled[better]] = best[better], highest[better]
        unsettled = unsettled[heights[unsettled] < radii[tried[-1]] * reaches[unsettled]]
        start += len(tried)
    return leaders
