"""Kronecker products, and penalised systems that they diagonalise."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.threads import serial_blas
from tablekit._kernels import kronecker
from tablekit.linalg._banded import checked_band
from tablekit.linalg._tensor import TensorLayout

_MAX_AXES = 32


def _check_axes(count: int, argument: str) -> None:
    if not 0 < count <= _MAX_AXES:
        raise ValueError(f"{argument} must have from 1 to {_MAX_AXES} entries, not {count}")


def kron_apply(matrices: Sequence[ArrayLike | None], x: ArrayLike) -> Array:
    """``kron(A1, A2, ...) @ x.ravel()`` without forming the product, shaped like a grid.

    `x` has one axis per matrix. None stands for an identity.

    Examples
    --------
    >>> tk.linalg.kron_apply([[[1, 1]], None], [[1, 2], [10, 20]])
    array([[11., 22.]])
    """
    _check_axes(len(matrices), "matrices")
    x = np.ascontiguousarray(x, float)
    dense = [a if a is None else np.ascontiguousarray(a, float) for a in matrices]
    if x.ndim != len(dense) or not x.size:
        raise ValueError(f"x must have {len(dense)} axes, none empty, but has shape {x.shape}")
    for axis, a in enumerate(dense):
        if a is not None and (a.shape[1:] != (x.shape[axis],) or not a.size):
            raise ValueError(
                f"matrices[{axis}] has shape {a.shape}, but needs {x.shape[axis]} columns"
            )
    with serial_blas:
        return kronecker.apply(dense, x)


def kron_band(bands: Sequence[ArrayLike]) -> Array:
    """The band of a Kronecker product of symmetric band matrices, all in SciPy's lower form.

    Examples
    --------
    >>> tk.linalg.kron_band([[[1, 2]], [[4, 4], [1, 0]]])
    array([[4., 4., 8., 8.],
           [1., 0., 2., 0.]])
    """
    _check_axes(len(bands), "bands")
    parts = [checked_band(band, f"bands[{axis}]") for axis, band in enumerate(bands)]
    sizes, widths = zip(*(part.shape for part in parts))
    layout = TensorLayout(sizes, widths, [False] * len(parts), list(range(len(parts))))
    checks.require_memory(
        2.0 * layout.size * layout.bandwidth, "the band", "put the widest axis last"
    )
    tensor = np.zeros(layout.shape)
    kronecker.add_product(tensor.ravel(), parts, 1.0)
    return layout.assemble(tensor)[:, : layout.bandwidth + 1].T.copy()


class Modes(NamedTuple):
    """The solutions of ``S u = value M u``, with ``U' M U = I``. None is an identity."""

    values: Array
    vectors: Any = None
    inverse: Array | None = None


def _singular(matrix: Array, squared: bool) -> tuple[Array, Array]:
    """The values, falling, and right vectors of a tall matrix.

    It is quicker to take the large ones from the `squared` matrix, at 100 times the rounding.
    """
    if not squared:
        return np.linalg.svd(matrix, False)[1:]
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    count = np.searchsorted(values, 1e-4 * values[-1])
    slight, rest = vectors[:, :count], vectors[:, count:].T
    small, turn = _singular(matrix @ slight, False)
    large, turned = np.sqrt(values[count:]), turn @ slight.T
    return np.append(large[::-1], small), np.vstack([rest[::-1], turned])


def modes_of(root: Array, mass: Array, nullity: int | None = None) -> Modes:
    """From a square root of S, which keeps the small values that S itself would lose."""
    from scipy.linalg import lapack

    size = len(mass)
    lower, failed = lapack.dpotrf(mass, lower=1)
    if failed:
        raise np.linalg.LinAlgError("a mass matrix is not positive definite")
    whitening = lapack.dtrtri(lower, lower=1)[0]
    scaled = np.zeros((max(size, len(root)), size))
    np.matmul(root, whitening.T, out=scaled[: len(root)])
    singular, turn = _singular(scaled, squared=nullity is not None and size > 40)
    if nullity is None:
        nullity = int(np.count_nonzero(singular <= size * checks.EPS * singular[0]))
    if nullity < size and singular[size - nullity - 1] < 1e-9 * singular[0]:
        # Clustered knots grade the matrix, and only Jacobi's method then resolves the small end.
        singular, _, turn, work, *_ = lapack.dgejsv(scaled, joba=2, jobu=3, jobv=0)
        singular, turn = singular * work[0] / work[1], turn.T
    singular[size - nullity :] = 0
    return Modes(singular**2, whitening.T @ turn.T, turn @ lower.T)


class KroneckerSolver:
    """Solves ``(M1 x M2 x ... + sum_d lam_d M1 x ... x S_d x ...) c = b`` for any `lam`.

    Here ``x`` is the Kronecker product. One decomposition per axis makes the system diagonal, so a
    solve costs the number of unknowns times the sum of the axes' sizes.

    Parameters
    ----------
    masses : sequence of array_like
        A positive definite matrix `M` for each axis.
    roots : sequence of array_like
        A matrix `E` for each axis, with ``S = E.T @ E``; for example, differences.

    Attributes
    ----------
    values, vectors : list of ndarray
        Each axis's solutions of ``S u = value M u``, as `cython_api` takes them.

    Examples
    --------
    >>> solver = tk.linalg.KroneckerSolver([np.eye(2)] * 2, [[[1, -1]]] * 2)
    >>> solver.solve([[4, 1], [0, 1]], lam=[1e30, 0])
    array([[2., 1.],
           [2., 1.]])
    """

    def __init__(self, masses: Sequence[ArrayLike], roots: Sequence[ArrayLike]) -> None:
        _check_axes(len(masses), "masses")
        pairs = [
            (np.atleast_2d(np.asarray(e, float)), np.asarray(m, float))
            for e, m in zip(roots, masses, strict=True)
        ]
        for axis, (root, mass) in enumerate(pairs):
            if root.ndim != 2 or mass.shape != (root.shape[1],) * 2:
                raise ValueError(
                    f"masses[{axis}] must be square, with as many columns as roots[{axis}]"
                )
        modes = [modes_of(*pair) for pair in pairs]
        self.values, self.vectors = [m.values for m in modes], [m.vectors for m in modes]

    def solve(self, rhs: ArrayLike, lam: ArrayLike) -> Array:
        """The solution for `rhs`, which has one axis per matrix, and one `lam` or one per axis."""
        rhs, shape = np.asarray(rhs, float), tuple(map(len, self.values))
        lam = np.broadcast_to(lam, len(shape)).astype(float)
        if rhs.shape != shape:
            raise ValueError(f"rhs must have shape {shape}, not {rhs.shape}")
        if not (np.isfinite(lam) & (lam >= 0)).all():
            raise ValueError(f"lam must be finite and not negative, not {lam}")
        with serial_blas:
            return kronecker.solve(self.vectors, self.values, lam, 1.0, rhs)
