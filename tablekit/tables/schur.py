"""The normal equations of an additive fit as a sparse matrix, for poorly connected tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.source import CodedSource
from tablekit._kernels import graph
from tablekit.tables.terms import Data, Terms

if TYPE_CHECKING:
    from scipy import sparse

_MAX_FLOPS = 2e10
_MAX_ENTRIES = 1e8
_DENSE_RANK = 3000  # levels up to which a rank is found exactly


def complement(
    data: Data, totals: Sequence[Array], largest: int, others: Sequence[int]
) -> sparse.csr_array | None:
    """The equations of the other axes once the largest is solved out; None if too large."""
    from scipy import sparse

    source, shape = data.source, data.source.shape
    n_obs = totals[largest].sum()  # if there are no weights

    # A well-filled dense table would more than double in memory, and is seldom slow.
    if not source.long and data.sums(Terms.none(source.ndim), ()).n_obs > max(
        1e6, source.size / 200
    ):
        return None
    weights, codes = None, list(source.codes)
    # Long data in memory, with nothing missing, need no copy.
    if not (isinstance(source, CodedSource) and source.weights is None and n_obs == source.size):
        _, observed, *codes = data.observations()
        weights = None if source.weights is None else observed
    codes = [np.ascontiguousarray(code, np.int32) for code in codes]

    def cross(a: int, b: int) -> sparse.csr_array:
        if a == b:
            return sparse.diags_array(totals[a], format="csr")
        sums, columns, starts = graph.pair_sums(codes[a], codes[b], weights, shape[a], shape[b])
        starts = starts.astype(np.int32 if len(sums) < 2**31 else np.intp)
        return sparse.csr_array((sums, columns, starts), (shape[a], shape[b]))

    links = sparse.hstack([cross(largest, axis) for axis in others], "csr")
    degrees = np.diff(links.indptr).astype(float)
    if (
        degrees @ degrees > _MAX_FLOPS / 20
        or min(degrees @ degrees, links.shape[1] ** 2) > _MAX_ENTRIES
    ):
        return None
    scaled = links.copy()
    scaled.data /= np.repeat(
        np.where(totals[largest] > 0, totals[largest], 1), np.diff(links.indptr)
    )
    own = sparse.block_array([[cross(a, b) for b in others] for a in others], format="csr")
    return own - links.T.tocsr() @ scaled


def factorise(
    data: Data, totals: Sequence[Array], largest: int, others: Sequence[int]
) -> Callable[[Array], Array] | None:
    """A near inverse of the complement, or None if its factor would be too full."""
    from scipy import sparse
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from scipy.sparse.linalg import splu

    singular = complement(data, totals, largest, others)
    if singular is None:
        return None
    weights = np.concatenate([totals[axis] for axis in others])
    matrix = (singular + sparse.diags_array(np.where(weights > 0, 1e-9 * weights, 1))).tocsr()
    # Levels that meet most others go last, where they spoil no band.
    degrees = np.diff(matrix.indptr)
    hub = degrees > 10 * np.median(degrees) + 20
    plain = np.flatnonzero(~hub)
    banded = reverse_cuthill_mckee(matrix[plain][:, plain], symmetric_mode=True)
    order = np.concatenate([plain[banded], np.flatnonzero(hub)])
    matrix = matrix[order][:, order]
    firsts = np.minimum.reduceat(matrix.indices, matrix.indptr[:-1])
    heights = np.cumsum(np.bincount(firsts, minlength=len(order)) - 1.0)
    if heights @ heights > _MAX_FLOPS or heights.sum() > _MAX_ENTRIES:
        return None
    factor = splu(matrix.tocsc(), "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
    back = np.argsort(order)

    def solve(residual: Array) -> Array:
        return np.asarray(factor.solve(residual[order])[back])

    # One shifted solve would blow up the rounding that lies in the null space; this removes it.
    return lambda residual: solve(singular @ solve(residual))


def rank(data: Data, totals: Sequence[Array], axes: Sequence[int]) -> float:
    """How many effects of these axes the data determine; NaN if there are too many to tell."""
    largest = max(axes, key=lambda axis: len(totals[axis]))
    others = [axis for axis in axes if axis != largest]
    weights = np.concatenate([totals[axis] for axis in others])
    matrix = complement(data, totals, largest, others) if len(weights) <= _DENSE_RANK else None
    if matrix is None:
        return np.nan
    scale = 1 / np.sqrt(np.where(weights > 0, weights, 1))
    values = np.linalg.eigvalsh(scale[:, None] * matrix.toarray() * scale)
    return float(np.count_nonzero(totals[largest]) + np.count_nonzero(values > 1e-11))
