"""Cholesky factors of symmetric band matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tablekit._core.checks import Array
from tablekit._core.threads import serial_blas
from tablekit._kernels import banded, rotations

if TYPE_CHECKING:
    from scipy import sparse


def empty_band(n: int, width: int) -> Array:
    """Zeros in the kernels' layout, for a matrix with `width` subdiagonals."""
    return np.zeros((n, width + 1 + banded.padding(width)))


def checked_band(band: ArrayLike, argument: str) -> Array:
    """A user's band in SciPy's lower form, as size x width with zeros past the matrix's end."""
    band = np.array(band, float)
    if band.ndim != 2 or not band.size:
        raise ValueError(f"{argument} must have shape (subdiagonals + 1, n), not {band.shape}")
    band = band[: band.shape[1]]
    for offset in range(1, len(band)):
        band[offset, -offset:] = 0
    if not np.isfinite(band).all():
        raise ValueError(f"{argument} must be finite")
    return band.T.copy()


class BandedCholesky:
    """The factor ``L L'`` of a positive definite band matrix, at a cost of ``n b**2``.

    Parameters
    ----------
    band : array_like, shape (b + 1, n)
        ``band[o, j]`` is entry ``(j + o, j)``, as in ``scipy.linalg.cholesky_banded(lower=True)``.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the matrix is not positive definite.

    Examples
    --------
    >>> factor = tk.linalg.BandedCholesky([[2, 2, 2], [-1, -1, 0]])
    >>> factor.solve([1, 0, 1])
    array([1., 1., 1.])
    >>> factor.inverse_band()
    array([[0.75, 1.  , 0.75],
           [0.5 , 0.5 , 0.  ]])
    """

    def __init__(self, band: ArrayLike) -> None:
        entries = checked_band(band, "band")
        storage = empty_band(len(entries), entries.shape[1] - 1)
        storage[:, : entries.shape[1]] = entries
        with serial_blas:
            self._factor(storage, entries.shape[1] - 1)

    def _factor(self, storage: Array, width: int) -> None:
        self._storage, self._width, self._stiff = storage, width, False
        if failed := banded.cholesky(storage, width):
            raise np.linalg.LinAlgError(f"the matrix is not positive definite at row {failed - 1}")

    @classmethod
    def _in_place(cls, storage: Array, width: int) -> BandedCholesky:
        factor = cls.__new__(cls)
        factor._factor(storage, width)
        return factor

    @property
    def band(self) -> Array:
        """``L``, in the layout of the input."""
        return self._storage[:, : self._width + 1].T.copy()

    @property
    def logdet(self) -> float:
        """The logarithm of the matrix's determinant."""
        return banded.logdet(self._storage)

    def solve(self, rhs: ArrayLike, *, half: bool = False) -> Array:
        """Solve for one right-hand side, or for each column of several.

        With `half`, solve ``L' x = rhs``: standard normal input then has the inverse as covariance.
        """
        rhs = np.asarray(rhs, float)
        if rhs.ndim not in (1, 2) or len(rhs) != len(self._storage):
            raise ValueError(f"rhs must have {len(self._storage)} rows, but has shape {rhs.shape}")
        x = rhs.T.copy()
        self._solve_rows(x.reshape(-1, len(rhs)), half)
        return x.T

    def _solve_rows(self, rows: Array, half: bool) -> None:
        banded.solve(self._storage, self._width, rows, not half)

    def inverse_band(self) -> Array:
        """The entries of the inverse within the band, at twice the cost of the factor."""
        with serial_blas:
            return self._inverse()[:, : self._width + 1].T.copy()

    def _inverse(self) -> Array:
        inverse = self._storage.copy()
        (rotations if self._stiff else banded).invert(inverse, self._width)
        return inverse

    def updated(self, rows: sparse.sparray | sparse.spmatrix | ArrayLike) -> BandedCholesky:
        """The factor of the matrix plus ``rows.T @ rows``, without forming that sum.

        This stays accurate when the rows are so large that the sum would lose the matrix.
        `rows` is a sparse matrix, each row of which spans no more than the band.
        """
        from scipy import sparse

        rows = sparse.csr_array(rows, dtype=float, copy=True)
        if rows.ndim != 2 or not np.isfinite(rows.data).all():
            raise ValueError("rows must be a finite matrix")
        rows.eliminate_zeros()
        rows = rows[np.diff(rows.indptr) > 0]
        starts, columns = rows.indptr.astype(np.intp), rows.indices.astype(np.intp)
        firsts = np.minimum.reduceat(columns, starts[:-1])
        spans = np.maximum.reduceat(columns, starts[:-1]) - firsts
        if rows.shape[1] != len(self._storage) or (spans > self._width).any():
            raise ValueError(f"rows must have {len(self._storage)} columns and lie within the band")
        order = np.argsort(firsts, kind="stable")
        factor = object.__new__(BandedCholesky)
        factor._storage = rotations.update(
            self._storage, self._width, order, firsts, starts, columns, rows.data
        )
        factor._width, factor._stiff = self._width, True
        return factor
