"""The thin plate on cubic splines, against the exact one and its own equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator, make_smoothing_spline

import tablekit as tk
from tablekit.terms.spline_plate import SplinePlate


@pytest.fixture
def points(rng):
    x = rng.random((900, 2)) * [2, 1] + [500, -3]
    return x, rng.normal(np.sin(3 * x[:, 0]) * np.cos(4 * x[:, 1]), 0.2)


def test_it_is_near_the_exact_plate_whichever_way_it_is_turned(points):
    x, y = points
    fit = tk.thin_plate(x, y)
    exact = RBFInterpolator(x, y, smoothing=8 * np.pi * fit.lam[0])(x)
    turned = tk.thin_plate(x @ [[0.8, 0.6], [-0.6, 0.8]], y)
    assert fit.solver == "banded" and turned.lam == pytest.approx(fit.lam, rel=0.15)
    for own in (fit, turned):
        assert np.std(own.fitted() - exact) < 0.25 * fit.standard_error().mean()


def test_on_a_line_it_is_the_smoothing_spline(rng):
    x = np.linspace(0, 1, 600)
    y = rng.normal(np.sin(6 * x), 0.2)
    fit = tk.thin_plate(x, y)
    assert_allclose(fit.fitted(), make_smoothing_spline(x, y, lam=fit.lam[0])(x), atol=1e-4)


@pytest.mark.parametrize("lam", [None, 1e9])
def test_dense_algebra_gives_the_fit_and_its_errors(points, lam):
    x, y = points
    fit = tk.thin_plate(x, y, lam=lam)
    design = fit.design().toarray()
    if lam:  # a plane, without the twist that a tensor product leaves free
        design, penalty = np.column_stack([np.ones(len(x)), x - x.mean(axis=0)]), 0
    else:
        penalty = fit.lam[0] * fit.penalties()[0].toarray()
    hat = design @ np.linalg.solve(design.T @ design + penalty, design.T)
    assert_allclose(fit.fitted(), hat @ y, atol=1e-6)
    assert fit.edf == pytest.approx(hat.trace(), rel=1e-5)
    assert_allclose(fit.standard_error() ** 2, fit.scale * hat.diagonal(), rtol=1e-4)


def test_it_saves_refits_and_has_slopes(points, tmp_path):
    x, y = points
    fit, at = tk.thin_plate(x, y), x[:5] + 0.3
    fit.save(tmp_path / "fit.npz")
    loaded = tk.load(tmp_path / "fit.npz")
    assert isinstance(loaded, tk.ThinPlateFit) and str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.interval(at), fit.interval(at))
    assert_allclose(fit.refit(2 * y).fitted(), 2 * fit.fitted(), atol=1e-8)
    assert_allclose(loaded.domain[1].levels, [x[:, 1].min(), x[:, 1].max()])
    slopes = (fit.predict(at + np.array([1e-5, 0])) - fit.predict(at)) / 1e-5
    assert_allclose(fit.predict(at, derivative=(1, 0)), slopes, atol=1e-3)
    assert_allclose(fit.sample(at, 2000).std(axis=0), fit.standard_error(at), rtol=0.1)


def test_counts_and_outliers(points, rng):
    x, y = points
    truth = np.sin(3 * x[:, 0]) * np.cos(4 * x[:, 1])
    counted = tk.thin_plate(x, rng.poisson(np.exp(3 + truth)), family="poisson")
    assert np.std(counted.predict(link=True) - truth) < 0.1
    robust = tk.thin_plate(x, y + 30 * (rng.random(len(y)) < 0.05), robust=True)
    assert np.std(robust.fitted() - truth) < 0.1


def test_an_axis_keeps_the_knots_that_the_other_axis_s_waves_need(rng):
    x = rng.random((6000, 2))
    truth = np.sin(150 * x[:, 0]) * np.sin(20 * x[:, 1])
    assert np.std(tk.thin_plate(x, rng.normal(truth, 0.1)).fitted() - truth) < 0.12


def test_points_on_a_line_in_a_plane_are_refused(rng):
    t = rng.random(500)
    with pytest.raises(ValueError, match="line"):
        tk.thin_plate(np.column_stack([t, 2 * t]), t)


@pytest.mark.parametrize("n_groups", [20, 900])  # the plate is banded, and then dense
def test_in_a_gam_it_is_near_the_radial_plate(rng, n_groups, tmp_path):
    x, group = rng.random((2000, 2)), rng.integers(n_groups, size=2000)
    data = {"a": x[:, 0], "b": x[:, 1], "g": group}
    y = rng.normal(0.4 * np.sin(5 * x).prod(axis=1) + rng.normal(0, 0.5, n_groups)[group], 0.5)
    fit, radial = (tk.gam(data, y, [tk.s("a", "b", k=k), tk.re("g"), "a"]) for k in (None, 100))
    ours, theirs = fit["s(a, b)"], radial["s(a, b)"]
    assert isinstance(ours._term, SplinePlate)
    assert np.std((fit.fitted() - radial.fitted()) / radial.standard_error()) < 0.15
    assert_allclose(fit.standard_error(), radial.standard_error(), rtol=0.15)
    assert_allclose([ours.edf, ours.lam[0]], [theirs.edf, theirs.lam[0]], rtol=0.2)
    assert_allclose(np.log(ours.pvalue), np.log(theirs.pvalue), rtol=0.1)
    fit.save(tmp_path / "fit.npz")
    again = tk.load(tmp_path / "fit.npz")
    assert again.summary() == fit.summary()
    assert_allclose(again.standard_error(data), fit.standard_error())
