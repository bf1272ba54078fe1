"""Products of a tall matrix with itself, whether it is dense or in compressed rows."""

from functools import reduce
from operator import iadd

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import even_slices, ordered_map
from tablekit._core.typing import Matrix
from tablekit._kernels import levels

SCATTERED = 15  # operations that BLAS does in the time of one at a scattered place


def compressed(matrix: Matrix) -> Matrix:
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix.tocsr()


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def cost(matrix: Matrix) -> float:
    """Of either product, in operations of BLAS."""
    full = float(matrix.shape[0]) * matrix.shape[1] ** 2
    if isinstance(matrix, np.ndarray):
        return full
    counts = np.diff(matrix.indptr).astype(float)
    return min(full, SCATTERED * float(counts @ counts))


def _stays_sparse(matrix: Matrix) -> bool:
    return cost(matrix) < float(matrix.shape[0]) * matrix.shape[1] ** 2


def _runs(rows: slice, width: int) -> list[slice]:
    """That stay in cache, but are long enough to outweigh a square result."""
    runs = even_slices(rows.stop - rows.start, max(2**16 // max(width, 1), 2 * width))
    return [slice(rows.start + run.start, rows.start + run.stop) for run in runs]


def _shares(matrix: Matrix) -> list[slice]:
    """A few, each worth a thread and a square result of its own."""
    count = np.clip(cost(matrix) / max(2e7, 400.0 * matrix.shape[1] ** 2), 1, 8)
    return even_slices(matrix.shape[0], -(-matrix.shape[0] // int(count)))


def sandwich(matrix: Matrix, weights: Array, workers: int) -> Array:
    """``matrix.T @ diag(weights) @ matrix``, for weights that are not negative."""
    width, sparse = matrix.shape[1], _stays_sparse(matrix)

    def share(rows: slice) -> Array:
        out = np.zeros((width, width))
        if sparse:
            starts = matrix.indptr[rows.start : rows.stop + 1]
            levels.sandwich(starts, matrix.indices, matrix.data, weights[rows], out)
            return out
        for run in _runs(rows, width):
            rooted = dense(matrix[run]) * np.sqrt(weights[run])[:, None]
            out += rooted.T @ rooted
        return out

    return reduce(iadd, ordered_map(share, _shares(matrix), workers))


def forms(matrix: Matrix, symmetric: Array, workers: int) -> Array:
    """The diagonal of ``matrix @ symmetric @ matrix.T``."""
    sparse = _stays_sparse(matrix)

    def share(rows: slice) -> Array:
        if sparse:
            starts = matrix.indptr[rows.start : rows.stop + 1]
            return levels.forms(starts, matrix.indices, matrix.data, symmetric)
        parts = (dense(matrix[run]) for run in _runs(rows, matrix.shape[1]))
        return np.concatenate([np.einsum("ij,ij->i", own @ symmetric, own) for own in parts])

    return np.concatenate(list(ordered_map(share, _shares(matrix), workers)))
