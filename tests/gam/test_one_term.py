"""Offsets, likelihoods and intervals for observations, in the models of one term."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import tablekit as tk

GRID = np.linspace(0, 1, 15), np.linspace(0, 1, 10)
POINTS = np.stack(np.meshgrid(*GRID, indexing="ij"), axis=-1).reshape(-1, 2)
FAMILIES = ["gaussian", "poisson", "quasipoisson", "negative_binomial", "binomial", "gamma"]


def table(y, **options):
    shaped = {k: v.reshape(15, 10) if np.ndim(v) else v for k, v in options.items()}
    return tk.smooth_table(y.reshape(15, 10), coords=GRID, k=5, **shaped)


MODELS = {
    "table": table,
    "points": lambda y, **options: tk.smooth_points(POINTS, y, k=5, **options),
    "plate": lambda y, **options: tk.thin_plate(POINTS, y, k=20, **options),
}


def inverse_link(family, eta):
    return {"gaussian": np.asarray, "binomial": special.expit}.get(family, np.exp)(eta)


def distribution(family, mean, weights, scale=0.2, theta=4.0):
    if family == "gaussian":
        return stats.norm(mean, np.sqrt(scale / weights))
    if family == "gamma":
        return stats.gamma(weights / scale, scale=mean * scale / weights)
    if family == "binomial":
        return stats.binom(weights.astype(int), mean)
    return (
        stats.poisson(mean) if family == "poisson" else stats.nbinom(theta, theta / (theta + mean))
    )


def problem(family, rng):
    offset, weights = rng.normal(0, 0.5, 150), rng.integers(5, 20, 150).astype(float)
    weights = weights if family in ("gaussian", "gamma", "binomial") else np.ones(150)
    eta = 1.5 * (family != "binomial") + np.sin(4 * POINTS[:, 0]) * POINTS[:, 1] + offset
    y = distribution(family, inverse_link(family, eta), weights).rvs(random_state=rng)
    return y / (weights if family == "binomial" else 1), offset, weights


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("model", MODELS)
def test_fit_and_likelihood_with_an_offset(rng, model, family):
    y, offset, weights = problem(family, rng)
    fit = MODELS[model](y, family=family, offset=offset, weights=weights, tol=1e-6)
    design, theta = fit.design().toarray(), getattr(fit, "theta", None)
    mean = inverse_link(family, design @ fit.coef.ravel() + offset)
    assert_allclose(np.ravel(fit.fitted()), mean, 1e-9)

    slope = {"gaussian": 1, "binomial": mean * (1 - mean)}.get(family, mean)
    variance = {"gamma": mean**2, "negative_binomial": mean + mean**2 / (theta or 1)}.get(
        family, slope
    )
    penalty = sum(lam * one.toarray() for lam, one in zip(np.ravel(fit.lam), fit.penalties()))
    inverse = np.linalg.inv(design.T * (weights * slope**2 / variance) @ design + penalty)
    errors = np.sqrt(fit.scale * np.sum(design @ inverse * design, axis=1))
    score = design.T @ (weights * slope / variance * (y - mean)) - penalty @ fit.coef.ravel()
    assert np.abs(design @ inverse @ score / errors).max() < 1e-3  # Newton has nowhere to go
    assert_allclose(np.ravel(fit.standard_error(link=True)), errors, 1e-3)

    def log_likelihood(mean, scale=1.0):
        own = distribution(family.removeprefix("quasi"), mean, weights, scale, theta)
        if family in ("gaussian", "gamma"):
            return own.logpdf(y).sum()
        return own.logpmf(np.round(y * weights)).sum()

    def deviance(mean):
        return 2 * (log_likelihood(y) - log_likelihood(mean))

    null = optimize.minimize_scalar(
        lambda c: deviance(inverse_link(family, c + offset)), (0, 1)
    ).fun
    assert_allclose(
        [fit.deviance, fit.deviance_explained], [deviance(mean), 1 - deviance(mean) / null]
    )
    best = log_likelihood(mean, fit.deviance / 150 if family == "gaussian" else fit.scale)
    best = np.nan if family == "quasipoisson" else best
    count = fit.edf + (family not in ("poisson", "binomial"))
    assert_allclose([fit.log_likelihood, fit.aic], [best, 2 * (count - best)])


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "quasipoisson"])
@pytest.mark.parametrize("model", MODELS)
def test_intervals_for_observations(rng, model, family):
    y, offset, weights = problem(family, rng)
    fit = MODELS[model](y, family=family, offset=offset, weights=weights)
    at = {"offset": offset.reshape(np.shape(fit.fitted()))}
    low, high = map(np.ravel, fit.interval(level=0.9, kind="observation", **at))
    # The predictive distribution, as a mixture over the posterior of the mean.
    means = fit.sample(size=300, rng=1, **at).reshape(300, -1)
    own = distribution(family, means, weights, fit.scale, getattr(fit, "theta", None))
    trials = weights if family == "binomial" else 1
    inside = (own.cdf(high * trials + 1e-9) - own.cdf(low * trials - 1e-9)).mean(axis=0)
    # Counts can only overshoot the level; the draws leave an error of about 0.005.
    assert inside.min() > 0.88 and inside.mean() < (
        0.91 if family in ("gaussian", "gamma") else 0.96
    )


@pytest.mark.parametrize("model", MODELS)
def test_robust_with_an_offset(rng, model):
    y, offset, _ = problem("gaussian", rng)
    spoiled = y + 20 * (np.arange(150) % 13 == 0)
    fit, shifted = MODELS[model](spoiled, robust=True, offset=offset), MODELS[model](y - offset)
    assert np.std((fit.predict() - shifted.predict()) / shifted.standard_error()) < 1
    assert_allclose(
        np.ravel(fit.residuals()), spoiled - offset - np.ravel(fit.predict()), atol=1e-9
    )
    assert_allclose(fit.deviance, np.sum(fit.residuals("deviance") ** 2))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma", "binomial"])
@pytest.mark.parametrize("smooth", [tk.smooth_points, tk.thin_plate])
@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_pictures_allow_for_an_offset(rng, tmp_path, smooth, family):
    x, offset = np.linspace(0, 1, 60), rng.normal(size=60)
    y = inverse_link(family, np.sin(4 * x) + offset)
    fit = smooth(x, y, k=12, lam=1e-6, family=family, offset=offset)
    fit.save(tmp_path / "fit.npz")
    for one, given in (
        (fit, {}),
        (tk.load(tmp_path / "fit.npz"), {"data": (x, y), "offset": offset}),
    ):
        dots = tk.plot.residuals(one, ax=Figure().subplots(), **given).collections[0].get_offsets()
        assert_allclose(dots[:, 1], fit.residuals(kind="deviance"), atol=1e-12)
        # These data have no noise, so without their offset they lie on the curve.
        dots = tk.plot.surface(one, ax=Figure().subplots(), **given).collections[0].get_offsets()
        assert_allclose(dots[:, 1], inverse_link(family, np.sin(4 * x)), atol=1e-9)
