import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose

import tablekit as tk


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("size", [3, 1e6])
def test_outliers_spoil_neither_fit_nor_lam(rng, ndim, size):
    errors = []
    for _ in range(5):
        x = rng.random((2000, ndim))
        truth = np.sin(6 * x[:, 0]) * np.cos(4 * x[:, -1])
        clean = rng.normal(truth, 0.3)
        dirty = clean + (rng.random(2000) < 0.1) * size * rng.uniform(1, 3, 2000)
        fits = tk.smooth_points(x, dirty, k=15, robust=True), tk.smooth_points(x, clean, k=15)
        errors.append([np.mean((fit.fitted() - truth) ** 2) for fit in fits])
        assert fits[0].edf == pytest.approx(fits[1].edf, rel=0.25)
    robust, plain = np.sqrt(np.mean(errors, axis=0))
    assert robust < 1.3 * plain


@pytest.mark.parametrize("order", "CF")
def test_a_table_of_counts_meets_its_score_equations(order):
    deaths, exposure = (np.asarray(a, order=order) for a in problems.mortality())
    exposure[3:6, 4:9] = 0
    fit = tk.smooth_table(deaths, k=7, family="poisson", exposure=exposure, tol=1e-6)
    pull = fit.design().T @ np.nan_to_num(fit.residuals()).ravel()
    assert_allclose(
        pull, sum(lam * p @ fit.coef.ravel() for lam, p in zip(fit.lam, fit.penalties())), atol=1e-5
    )
    assert_allclose(fit.predict() * exposure, fit.fitted())
    assert "dispersion" in fit.summary()


def test_residual_kinds_and_intervals():
    x, y, trials, _ = problems.responses("binomial")
    fit = tk.smooth_points(x, y, k=6, family="binomial", weights=trials)
    mean = fit.fitted()
    assert_allclose(fit.residuals("working"), (y - mean) / (mean * (1 - mean)))
    assert_allclose(
        fit.residuals(kind="pearson"), (y - mean) * np.sqrt(trials / (mean * (1 - mean)))
    )
    saturated = y**y * (1 - y) ** (1 - y) / (mean**y * (1 - mean) ** (1 - y))
    assert_allclose(fit.residuals("deviance") ** 2, 2 * trials * np.log(saturated), atol=1e-10)
    far = [[1.5, -0.3]]
    low, high = fit.interval(far, 0.9)
    reach = 1.6448536 * fit.standard_error(far, link=True)
    assert_allclose(np.log(low / (1 - low)), fit.predict(far, link=True) - reach)
    assert 0 < low < high <= 1


def test_theta_is_estimated_or_kept():
    x, y, _, exposure = problems.responses("negative_binomial")
    options = {"k": 8, "family": "negative_binomial", "exposure": exposure}
    assert tk.smooth_points(x, y, **options).theta == pytest.approx(3, rel=0.2)
    assert tk.smooth_points(x, y, theta=1.5, **options).theta == 1.5


def test_a_region_of_zeros_ends_finite(rng):
    x = rng.random((2000, 2))
    fit = tk.smooth_points(x, rng.poisson(30 * (x[:, 0] - 0.5).clip(0)), k=12, family="poisson")
    assert fit.converged and np.isfinite(fit.coef).all()
    assert fit.predict([[0.2, 0.5]]) < 0.01


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_no_finite_fit_is_reported_honestly(rng, family):
    x = rng.random(200)
    with pytest.warns(tk.ConvergenceWarning, match="separated"):
        fit = tk.smooth_points(x, (x > 0.5) * (family == "binomial"), k=8, family=family)
    assert not fit.converged and np.isfinite(fit.fitted()).all()


@pytest.mark.parametrize(
    ("family", "bad"), [("poisson", -1), ("binomial", 1.5), ("gamma", 0), ("poisson", np.inf)]
)
def test_impossible_responses_are_refused_by_position(family, bad):
    table = np.full((5, 5), 0.5)
    table[3, 1] = bad
    with pytest.raises(ValueError, match="row 3, column 1"):
        tk.smooth_table(table, family=family)
    if family == "poisson":
        with pytest.raises(ValueError, match="row 3, column 1"):
            tk.bilinear(table, family=family)


X = np.linspace(0, 1, 400)


@pytest.mark.parametrize("wild", [1e2, 1e9, 1e20, 9.97e36])
def test_robust_ignores_a_lone_value_even_at_the_edge(wild):
    rng = np.random.default_rng(11)
    x = np.sort(rng.random(400))
    y = rng.normal(np.sin(6 * x), 0.1)
    y[0] = wild
    assert_allclose(tk.smooth_points(x, y, robust=True).fitted(), np.sin(6 * x), atol=0.15)


def test_robust_keeps_a_hill_and_the_corners_of_saturated_data(rng):
    x = rng.random((800, 2))
    y = rng.normal(10 * np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.005), 0.1)
    tops = [tk.smooth_points(x, y, k=20, robust=on).predict([[0.5, 0.5]]) for on in (True, False)]
    assert_allclose(*tops, rtol=0.02)
    t = np.linspace(0, 1, 1000)
    y = rng.normal(200 * np.sin(6 * t), 1).clip(0, 100)
    fit = tk.smooth_points(t, y + 50 * (rng.random(1000) < 0.05), robust=True)
    assert np.std(fit.fitted() - (200 * np.sin(6 * t)).clip(0, 100)) < 0.3


@pytest.mark.parametrize("run", [slice(0, 2), slice(200, 205), slice(-3, None)])
@pytest.mark.parametrize("value", [-999, 5])
def test_robust_rejects_a_short_run_of_outliers(rng, run, value):
    x = np.linspace(0, 1, 500)
    y = rng.normal(np.sin(6 * x), 0.1)
    y[run] = value
    assert_allclose(tk.smooth_points(x, y, robust=True).fitted(), np.sin(6 * x), atol=0.2)


def test_robust_keeps_the_signal_when_most_data_fit_exactly(rng):
    rise, peak = 5 * np.sin(8 * (X - 0.6).clip(0)), np.exp(-(((X - 0.5) / 0.05) ** 2))
    for y, truth in ((rng.normal(rise, 0.1 * (X > 0.6)), rise), (peak, peak)):
        assert_allclose(tk.smooth_points(X, y, robust=True).fitted(), truth, atol=0.2)
    assert (
        tk.smooth_points(X, np.round(rng.normal(1.3 * np.sin(6 * X), 0.15)), robust=True).edf < 30
    )


@pytest.mark.parametrize("seed", range(4))
def test_gamma_with_high_dispersion(seed):
    y = np.random.default_rng(seed).gamma(0.15, np.exp(np.sin(6 * X)) / 0.15)
    fit = tk.smooth_points(X, y, family="gamma")
    assert fit.edf < 10 and np.std(fit.predict(link=True) - np.sin(6 * X)) < 0.6


def test_robust_counts_a_noisy_stretch_but_not_a_burst(rng):
    truth, wild = np.sin(6 * X), rng.random(400) < 0.05
    uneven = rng.normal(truth, 0.02 + X**3)
    fit = tk.smooth_points(X, uneven + 12 * wild, k=8, robust=True)
    plain = tk.smooth_points(X[~wild], uneven[~wild], k=8)
    assert_allclose(fit.fitted(), plain.predict(X), atol=0.12)
    assert fit.scale > 0.6 * plain.scale
    burst = rng.normal(truth, np.where(abs(X - 0.5) < 0.03, 20, 0.1))
    assert_allclose(tk.smooth_points(X, burst, robust=True).fitted(), truth, atol=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_robust_resists_many_outliers_on_one_side(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(np.sin(6 * X), 0.1) + (rng.random(400) < 0.3) * rng.uniform(3, 6, 400)
    assert_allclose(tk.smooth_points(X, y, robust=True).fitted(), np.sin(6 * X), atol=0.15)


def test_a_noisy_stretch_lets_no_outliers_in_elsewhere(rng):
    x = np.linspace(0, 1, 1000)
    truth, quiet = np.sin(6 * x), x < 0.7
    y = rng.normal(truth, np.where(x > 0.8, 0.5, 0.05)) + quiet * (rng.random(1000) < 0.08)
    fit = tk.smooth_points(x, y, robust=True)
    assert fit.scale > 0.03
    assert_allclose(fit.fitted()[quiet], truth[quiet], atol=0.03)
