from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tablekit import linalg


def band_of(matrix, width):
    return np.array([np.pad(np.diag(matrix, -o), (0, o)) for o in range(width + 1)])


def positive(rng, n, width):
    lower = np.triu(np.tril(rng.normal(size=(n, n))), -width)
    return lower @ lower.T + np.eye(n)


@pytest.mark.parametrize(
    ("n", "width"), [(1, 0), (6, 0), (30, 2), (30, 15), (30, 16), (40, 39), (300, 100), (500, 260)]
)
def test_banded_cholesky(rng, n, width):
    matrix, rhs = positive(rng, n, width), rng.normal(size=(n, 2))
    rows = np.triu(np.tril(rng.normal(size=(n, n)), width))
    factor = linalg.BandedCholesky(band_of(matrix, width))
    for own, dense in (
        (factor, matrix),
        (factor.updated(sparse.csr_array(rows)), matrix + rows.T @ rows),
    ):
        assert_allclose(own.band, band_of(np.linalg.cholesky(dense), width), atol=1e-10)
        assert_allclose(dense @ own.solve(rhs), rhs, atol=1e-10)
        assert_allclose(own.inverse_band(), band_of(np.linalg.inv(dense), width), atol=1e-10)
        assert own.logdet == pytest.approx(np.linalg.slogdet(dense)[1])


def test_an_update_keeps_what_a_sum_would_lose(rng):
    differences, y = 1e12 * np.diff(np.eye(50), axis=0), rng.normal(size=50)
    factor = linalg.BandedCholesky([np.ones(50), np.zeros(50)]).updated(differences)
    assert_allclose(factor.solve(y), y.mean())


def test_bad_bands():
    with pytest.raises(np.linalg.LinAlgError, match="row 1"):
        linalg.BandedCholesky([[1, 1], [2, 0]])
    with pytest.raises(ValueError, match="within the band"):
        linalg.BandedCholesky([[1, 1]]).updated([[1, 1]])


def test_kronecker_products(rng):
    matrices, x = (
        [rng.normal(size=shape) for shape in ((2, 3), (5, 4), (1, 2))],
        rng.normal(size=(3, 4, 2)),
    )
    assert_allclose(linalg.kron_apply(matrices, x).ravel(), reduce(np.kron, matrices) @ x.ravel())
    squares = [positive(rng, n, width) for n, width in ((4, 1), (3, 2), (5, 2))]
    band = linalg.kron_band([band_of(square, width) for square, width in zip(squares, (1, 2, 2))])
    assert_allclose(band, band_of(reduce(np.kron, squares), 27))


def test_penalised_solve(rng):
    masses, roots = (
        [positive(rng, n, 2) for n in (6, 5)],
        [np.diff(np.eye(n), 2, axis=0) for n in (6, 5)],
    )
    rough, rhs = [root.T @ root for root in roots], rng.normal(size=(6, 5))
    matrix = np.kron(*masses) + 2 * np.kron(rough[0], masses[1]) + 7 * np.kron(masses[0], rough[1])
    assert_allclose(
        matrix @ linalg.KroneckerSolver(masses, roots).solve(rhs, [2, 7]).ravel(), rhs.ravel()
    )
