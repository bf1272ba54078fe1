import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk
from tablekit.plot._content.checks import quantiles_of, unbiased
from tablekit.plot._data.fits import family_of

X = np.random.default_rng(0).random(4000)
MEAN, SIZES = np.exp(2 * X - 1), np.resize([1.0, 4.0], len(X))
RESPONSES = {
    "gaussian": lambda rng: rng.normal(X, SIZES**-0.5),
    "poisson": lambda rng: rng.poisson(MEAN * SIZES) / SIZES,
    "quasipoisson": lambda rng: rng.negative_binomial(MEAN * SIZES / 2, 1 / 3) / SIZES,
    "negative_binomial": lambda rng: rng.negative_binomial(2, 2 / (2 + MEAN)),
    "gamma": lambda rng: rng.gamma(SIZES, MEAN / SIZES),
    "binomial": lambda rng: rng.binomial(SIZES.astype(int), MEAN / (1 + MEAN)) / SIZES,
}


@pytest.fixture
def rng():
    return np.random.default_rng(1)  # not the stream that made X


def gap(y, family):
    """Between the residuals' quantiles and the expected ones, and their unbiased mean."""
    weights = None if family == "negative_binomial" else SIZES
    fit = tk.gam({"x": X}, y, ["x"], family=family, weights=weights)
    seen, loss = fit.observations(kind="deviance"), family_of(fit)
    shown = quantiles_of(seen, loss, "deviance", "")
    return np.abs(shown.found - shown.expected).mean(), unbiased(seen, loss, "deviance")[1].mean()


@pytest.mark.parametrize("family", RESPONSES)
def test_the_right_family_follows_the_line(family, rng):
    # Each has a standard error of about 0.02, or 0.03 with a dispersion of 3.
    assert np.abs(gap(RESPONSES[family](rng), family)).max() < 0.1


def test_overdispersion_leaves_the_line(rng):
    with pytest.warns(tk.DispersionWarning):
        assert gap(RESPONSES["quasipoisson"](rng), "poisson")[0] > 0.3


def test_panels_hold_the_residuals(rng):
    data = {"x": X[:300], "z": X[300:600], "w": X[600:900], "y": rng.poisson(MEAN[:300]) * 1.0}
    data["y"][7] = np.nan
    fit = tk.gam(data, "y", ["w", tk.s("x", k=4), tk.te("x", "z", k=3)], family="poisson")
    saved = pickle.loads(pickle.dumps(fit))
    with pytest.raises(ValueError, match="data="):
        tk.plot.check(saved)
    quantiles, *clouds = tk.plot.check(saved, data=data, ax=plt.subplots(2, 2)[1])
    residuals = np.delete(fit.residuals(kind="deviance"), 7)
    assert_allclose(quantiles.collections[0].get_offsets()[:, 1], np.sort(residuals))
    for ax, x in zip(clouds, [fit.fitted(), data["x"], data["z"]], strict=True):
        assert_allclose(ax.collections[0].get_offsets(), np.c_[np.delete(x, 7), residuals])


def test_a_large_table_keeps_its_outlier_and_shows_its_trend(rng):
    values = rng.normal(size=(400, 300))
    values[123, 45] = 40
    fit = tk.median_polish(tk.Table(values, labels={"age": 50 + np.arange(400), "site": None}))
    axes = tk.plot.check(fit, ax=plt.subplots(3)[1])
    for ax in axes:
        dots = ax.collections[0].get_offsets()
        assert len(dots) <= 20_000 and dots[:, 1].max() == fit.residuals().max()
    assert dots[dots[:, 1].argmax(), 0] == 173
    assert np.abs(axes[2].lines[0].get_ydata()).max() < 0.1  # five errors of a mean of 3000


def test_a_sample_is_fixed_and_independent_of_data_from_seed_zero():
    fit = tk.smooth_points(X, MEAN, k=4)
    (x,), response, fitted, *_ = fit.observations(size=400)
    assert_array_equal(x, fit.observations(size=400).coordinates[0])
    assert_allclose([response, fitted], [np.exp(2 * x - 1), fit.predict(x)])
    assert len(x) == 400 and abs(x.mean() - 0.5) < 0.07  # five standard errors
    assert len(fit.observations(within={0: (0, 0.5)}).response) == np.sum(X <= 0.5)
