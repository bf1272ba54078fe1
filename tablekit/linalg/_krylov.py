"""Conjugate gradients and Lanczos iteration, on operators that are given as functions."""

from collections.abc import Callable, Iterator

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels import stencil

Operator = Callable[[Array], Array]
LANES = 4  # columns that the kernels work on at once


def _dot(a: Array, b: Array) -> Array:
    return a @ b if a.ndim == 1 else stencil.dots(a, b)


def _add_scaled(scale: Array, a: Array, b: Array, out: Array) -> None:
    if a.ndim == 1:
        np.add(scale * a, b, out=out)
    else:
        stencil.add_scaled(scale, a, b, out)


def conjugate_gradients(
    apply: Operator, precondition: Operator, x: Array, residual: Array
) -> Iterator[Array]:
    """Improve `x` and its `residual` in place (one vector, or four columns), for as long as asked.

    Before each step this yields the squared size of the residual under the preconditioner.
    """
    direction = precondition(residual)
    size = _dot(residual, direction)
    while True:
        yield size
        image = apply(direction)
        curvature = _dot(direction, image)
        length = np.where(curvature > 0, size, 0) / np.where(curvature > 0, curvature, 1)
        _add_scaled(length, direction, x, x)
        _add_scaled(-length, image, residual, residual)
        search = precondition(residual)
        size, before = _dot(residual, search), size
        _add_scaled(size / np.where(before > 0, before, 1), direction, search, direction)


def inverse_root(apply: Operator, start: Array, tol: float, max_iter: int) -> tuple[Array, bool]:
    """The inverse square root of a definite operator times four columns, by Lanczos iteration.

    It stops when a solve would have left residuals of `tol`; also returns whether it did.
    """
    from scipy.linalg import eigh_tridiagonal

    lengths = np.sqrt(_dot(start, start))
    basis, diagonal, beside = [start / lengths], list[Array](), list[Array]()
    pivot = left = np.ones(start.shape[1])
    while True:
        image = apply(basis[-1])
        if beside:
            _add_scaled(-beside[-1], basis[-2], image, image)
        diagonal.append(_dot(basis[-1], image))
        _add_scaled(-diagonal[-1], basis[-1], image, image)
        pivot = diagonal[-1] - (beside[-1] ** 2 / pivot if beside else 0)
        beside.append(np.sqrt(_dot(image, image)).clip(1e-150))
        left = left * beside[-1] / pivot
        if (solved := bool(np.abs(left).max() <= tol)) or len(basis) == max_iter:
            break
        basis.append(image / beside[-1])
    mixes = []
    for own, off in zip(np.transpose(diagonal), np.transpose(beside)):
        values, vectors = eigh_tridiagonal(own, off[:-1])
        mixes.append(vectors @ (vectors[0] / np.sqrt(np.where(values > 0, values, np.inf))))
    total = np.zeros_like(start)
    for vector, mix in zip(basis, np.transpose(mixes) * lengths):
        _add_scaled(mix.copy(), vector, total, total)
    return total, solved


def leading_eigenvectors(
    apply: Operator, start: Array, tol: float, floor: float, max_iter: int, tick: Callable[[], None]
) -> tuple[Array, Array, bool]:
    """The largest eigenvalues of a semidefinite operator on rows, as many as `start` has rows.

    Block Lanczos with full orthogonalisation and restarts. Residuals below `floor` are rounding.
    """
    count, n = start.shape
    basis = np.linalg.qr(start.T)[0].T
    images = apply(basis)
    projected = basis @ images.T
    for _ in range(max_iter):
        tick()
        values, vectors = np.linalg.eigh(projected)
        values, vectors = values[::-1], vectors[:, ::-1].T
        leading = vectors[:count] @ basis
        residuals = vectors[:count] @ images - values[:count, None] * leading
        sizes = np.linalg.norm(residuals, axis=1)
        unsettled = sizes > tol * values[:count] + 1e-14 * values[0] + floor
        if not unsettled.any() or len(basis) == n:
            return values[:count], leading, True
        if len(basis) >= 30 + 6 * count:
            kept = 10 + 2 * count
            basis, images = vectors[:kept] @ basis, vectors[:kept] @ images
            projected = np.diag(values[:kept])
        fresh = residuals[unsettled][: n - len(basis)]
        for _ in range(2):
            fresh = np.linalg.qr((fresh - fresh @ basis.T @ basis).T)[0].T
        basis, images = np.vstack([basis, fresh]), np.vstack([images, apply(fresh)])
        # eigh reads the lower triangle only.
        known, projected = projected, np.zeros((len(basis), len(basis)))
        projected[: len(known), : len(known)], projected[len(known) :] = known, fresh @ images.T
    return values[:count], leading, False
