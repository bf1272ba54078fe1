"""Smooths against mgcv, SciPy and dense algebra."""

import naive
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, make_smoothing_spline

import tablekit as tk


def assert_like_mgcv(fit, new, stored, within):
    mean, error = stored[:-1].reshape(2, -1)
    assert np.max(np.abs(fit.predict(new, link=True) - mean) / error) < within
    assert_allclose(fit.standard_error(new, link=True), error, rtol=within)
    assert fit.edf == pytest.approx(stored[-1], rel=within)


@pytest.mark.parametrize(
    ("name", "ndim", "options"),
    [
        ("te 2", 2, {"k": [9, 7]}),
        ("te 3", 3, {"k": [6, 5, 5]}),
        ("te gcv", 2, {"k": [9, 7], "method": "gcv"}),
        ("te cyclic", 2, {"bases": [tk.Cyclic(8, period=(0, 1)), tk.Cubic(7)]}),
    ],
)
def test_tensor_products_equal_mgcv(from_r, name, ndim, options):
    x, y, weights, new = problems.scattered(ndim)
    fit = tk.smooth_points(x, y, weights=weights, penalty="knots", **options)
    assert_like_mgcv(fit, new, from_r[name], 0.01)


@pytest.mark.parametrize(
    ("name", "ndim", "options"),
    [("s 2", 2, {"k": 60}), ("s 3", 3, {"k": 90}), ("s gcv", 2, {"k": 60, "method": "gcv"})],
)
def test_thin_plate_equals_mgcv(from_r, name, ndim, options):
    x, y, weights, new = problems.scattered(ndim)
    assert_like_mgcv(tk.thin_plate(x, y, weights=weights, **options), new, from_r[name], 0.01)


@pytest.mark.parametrize(
    "family", ["poisson", "quasipoisson", "binomial", "binary", "gamma", "negative_binomial"]
)
def test_families_are_near_mgcv(from_r, family):
    x, y, weights, exposure = problems.responses(family)
    options = {
        "family": family.replace("binary", "binomial"),
        "weights": weights,
        "exposure": exposure,
    }
    assert_like_mgcv(
        tk.smooth_points(x, y, k=8, penalty="knots", **options), x[:200], from_r[family], 0.15
    )


def test_a_table_equals_mgcv_given_its_penalties(from_r):
    fit = tk.smooth_table(from_r["table"], k=[9, 7])
    assert fit.solver == "diagonal"
    assert_allclose(fit.fitted().ravel(), from_r["table fitted"], atol=1e-4)


@pytest.mark.parametrize("penalty", ["integral", "levels", "knots"])
@pytest.mark.parametrize(("shape", "k"), [((40,), [9]), ((14, 11), [7, 4]), ((8, 7, 6), [5, 3, 4])])
@pytest.mark.parametrize("holes", [0, 0.2])
def test_equals_dense_algebra(rng, penalty, shape, k, holes):
    coords = [rng.permutation(np.cumsum(rng.uniform(0.5, 1.5, n))) / n for n in shape]
    x = np.stack(np.meshgrid(*coords, indexing="ij"), -1).reshape(-1, len(shape))
    y = rng.normal(np.sin(5 * x).prod(axis=1), 0.05)
    y[rng.random(len(y)) < holes] = np.nan
    fit = tk.smooth_table(y.reshape(shape), coords=coords, k=k, penalty=penalty, tol=1e-6)
    design, penalties = naive.tensor_model(x, k, penalty)
    fitted, error, edf = naive.penalised(design, penalties, fit.lam, y)
    assert_allclose(fit.fitted().ravel(), fitted, atol=1e-9)
    assert_allclose(fit.standard_error().ravel(), error, rtol=1e-7)
    assert fit.edf == pytest.approx(edf)
    seen = ~np.isnan(y)
    assert_allclose(
        fit.lam,
        naive.reml_lam(design[seen], penalties, y[seen], 2 ** len(k), 2 * fit.lam),
        rtol=1e-3,
    )


def test_equals_scipys_smoothing_spline(rng):
    x = np.sort(rng.uniform(0, 10, 50))
    y = rng.normal(np.sin(x))
    assert_allclose(
        tk.smooth_points(x, y, k=50, lam=0.3).predict(x), make_smoothing_spline(x, y, lam=0.3)(x)
    )


def test_the_integral_penalty_is_the_integral(rng):
    x = rng.random((400, 2)) * [3, 0.5]
    fit = tk.smooth_points(
        x, rng.normal(size=400), bases=[tk.Cubic(6), tk.Cyclic(5, period=(0, 0.5))], lam=1e-4
    )
    ends = [(x[:, 0].min(), x[:, 0].max()), (0, 0.5)]
    middles = [low + (high - low) * (np.arange(1000) + 0.5) / 1000 for low, high in ends]
    for penalty, derivative in zip(fit.penalties(), ([2, 0], [0, 2])):
        integral = (
            np.mean(fit.predict(tk.grid(*middles), derivative=derivative) ** 2)
            * np.ptp(x[:, 0])
            * 0.5
        )
        assert fit.coef.ravel() @ penalty @ fit.coef.ravel() == pytest.approx(integral, rel=1e-4)


@pytest.mark.parametrize("k", [7, None])
def test_a_table_equals_its_cells_as_points(from_r, k):
    table = from_r["table"]
    as_points = tk.smooth_points(np.indices(table.shape).reshape(2, -1).T, table.ravel(), k=k)
    assert_allclose(
        tk.smooth_table(table, k=k, penalty="integral").fitted().ravel(),
        as_points.fitted(),
        atol=1e-9,
    )


@pytest.mark.parametrize(("degree", "order"), [(3, 2), (2, 1), (1, 3), (0, 1), (5, 2)])
def test_p_splines_equal_their_definition(rng, degree, order):
    x, y, k = rng.random(200), rng.normal(size=200), 12
    design = BSpline.design_matrix(x, np.arange(-degree, k + 1) / (k - degree), degree).toarray()
    root = np.diff(np.eye(k), order, axis=0)
    fit = tk.smooth_points(
        x, y, bases=tk.PSpline(k, degree=degree, order=order, bounds=(0, 1)), lam=2.0
    )
    assert_allclose(fit.fitted(), naive.penalised(design, [root.T @ root], [2], y)[0], atol=1e-10)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_whittaker_equals_its_definition(rng, order):
    y, basis = rng.normal(size=30), tk.Whittaker(order)
    root = np.diff(np.eye(30), order, axis=0)
    expected = naive.penalised(np.eye(30), [root.T @ root], [5], y)[0]
    assert_allclose(
        tk.smooth_table(y, bases=basis, lam=5, coords=np.arange(30) * 0.7).fitted(), expected
    )
    x = np.sort(rng.random(30))
    limit = np.polynomial.Polynomial.fit(x, y, order - 1)(x)
    assert_allclose(tk.smooth_table(y, bases=basis, lam=1e30, coords=x).fitted(), limit, atol=1e-9)


def test_a_factor_gives_separate_curves(rng):
    table = rng.normal(size=(4, 25))
    table[2] = np.nan
    fit = tk.smooth_table(table, bases=[tk.Factor(), tk.Cubic(8)], lam=3.0)
    assert_allclose(fit.fitted()[3], tk.smooth_table(table[3], k=8, lam=3.0).fitted())
    assert np.isnan(fit.fitted()[2]).all()


def test_thin_plate_at_full_rank_equals_scipys(rng):
    from scipy.interpolate import RBFInterpolator

    x, y, new = 5 * rng.random((60, 2)), rng.normal(size=60), 5 * rng.random((9, 2))
    expected = RBFInterpolator(x, y, smoothing=8 * np.pi * 0.1)(new)
    assert_allclose(tk.thin_plate(x, y, k=60, lam=0.1).predict(new), expected, atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_intervals_cover_the_truth(rng, family):
    covered = []
    for _ in range(40):
        x = rng.random((1000, 2))
        eta = 1 + np.sin(6 * x[:, 0]) * np.cos(4 * x[:, 1])
        truth = eta if family == "gaussian" else np.exp(eta)
        y = rng.normal(truth, 0.3) if family == "gaussian" else rng.poisson(truth)
        low, high = tk.smooth_points(x, y, k=10, family=family).interval()
        covered.append(np.mean((low < truth) & (truth < high)))
    assert 0.93 < np.mean(covered) < 0.98
