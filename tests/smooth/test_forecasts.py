"""Forecasts: `Cubic(bounds=)`, and the errors beyond a spline's ends."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import spsolve

import tablekit as tk

AHEAD = np.array([-40.0, -10, -1, 100, 103, 110, 140])
PENALTIES = ["integral", "levels", "knots"]


@pytest.fixture
def series(rng):
    x = np.arange(100.0)
    return x, rng.normal(np.sin(x / 12), 0.2)


@pytest.fixture
def table(rng):
    row, col = np.indices((24, 30))
    return rng.normal(np.sin(row / 5) * np.cos(col / 8) + col / 20, 0.1)


def walk(x, y, lam, at):
    """The mean and variance of an integrated random walk with a free line, by kriging."""

    def kernel(s, t):
        s, t = s[:, None] - at.min(), t - at.min()
        early = np.minimum(s, t)
        return early**2 * (3 * np.maximum(s, t) - early) / (6 * lam)

    line = np.vander(x, 2)
    system = np.block([[kernel(x, x) + np.eye(len(x)), line], [line.T, np.zeros((2, 2))]])
    across = np.vstack([kernel(x, at), np.vander(at, 2).T])
    weights = np.linalg.solve(system, across)
    return y @ weights[:-2], kernel(at, at) - across.T @ weights


@pytest.mark.parametrize("k", [None, 25])
@pytest.mark.parametrize("bounds", [None, (-40, 140), (0, 110), (-0.01, 99.01)])
def test_a_curve_forecasts_as_an_integrated_random_walk(series, k, bounds):
    fit = tk.smooth_points(*series, k=k, bases=tk.Cubic(bounds=bounds))
    mean, covariance = walk(*series, fit.lam[0], AHEAD)
    errors = np.sqrt(fit.scale * covariance.diagonal())
    # The walk has a knot everywhere, and the fit only k of them.
    assert_allclose((fit.predict(AHEAD) - mean) / errors, 0, atol=0.05)
    assert_allclose(fit.standard_error(AHEAD), errors, rtol=0.03)


@pytest.mark.parametrize("derivative", [0, 1])
@pytest.mark.parametrize("basis", ["cubic", "p_spline"])
def test_errors_are_those_of_a_fit_padded_with_empty_levels(series, basis, derivative):
    x, y = series
    short, long = (
        (tk.Cubic(34), tk.Cubic(64)) if basis == "cubic" else (tk.PSpline(36), tk.PSpline(66))
    )
    fit = tk.smooth_table(y, coords=x, bases=short)
    padded = np.pad(y, 45, constant_values=np.nan)
    padded = tk.smooth_table(padded, coords=np.arange(-45, 145), bases=long)
    errors = (one.standard_error(AHEAD, derivative=derivative) for one in (fit, padded))
    assert_allclose(*errors, rtol=0.1)


def test_draws_bend_as_the_walk_does(series):
    fit = tk.smooth_points(*series, k=25)
    draws, covariance = fit.sample(AHEAD, 600, rng=0), walk(*series, fit.lam[0], AHEAD)[1]
    whitened = np.linalg.solve(np.linalg.cholesky(fit.scale * covariance), draws.T)
    # An entry's standard error is at most 0.06.
    assert_allclose(np.cov(whitened), np.eye(len(AHEAD)), atol=0.2)
    assert_allclose(fit.sample(AHEAD[-2:], 3, rng=0), fit.sample(AHEAD, 3, rng=0)[:, -2:])


def straight_errors(fit, path, at, **options):
    """From the same fit as an earlier release would have saved it."""
    fit.save(path)
    with np.load(path) as arrays:
        header = arrays["tablekit"].tobytes().replace(b'"ends"', b'"none"')
        entries = dict(arrays, tablekit=np.frombuffer(header, np.uint8))
    np.savez(path, **entries)
    return tk.load(path).standard_error(at, **options)


def test_a_surface_bends_as_its_prior_does(table, tmp_path):
    """Against the prior of a long strip of differences, less its line from the middle."""
    lam, step, length = [3.0, 40.0], 0.05, 3000
    fit = tk.smooth_table(table[:8], bases=[tk.Whittaker(), tk.PSpline(32)], lam=lam)
    at = tk.grid(np.arange(8), [39, 49])
    bend = fit.standard_error(at) ** 2 - straight_errors(fit, tmp_path / "fit.npz", at) ** 2
    across = np.diff(np.eye(8), 2, axis=0)
    along = sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(length - 2, length)).tocsc()
    (values, modes), one = np.linalg.eigh(across.T @ across), sparse.eye_array(length, format="csc")
    departures, roughness = np.zeros((length, 2)), lam[1] * along.T @ along / step**3
    for column, n in zip(departures.T, (200, 400)):
        column[length // 2 + np.array([n, 0, 1, -1])] = 1, -1, -n / 2, n / 2
    variances = [
        np.sum(departures * spsolve(roughness + held * one, departures), 0)
        for held in lam[0] * step * values.clip(1e-7)
    ]
    # The strip is discrete, and has ends.
    assert_allclose(bend, fit.scale * modes**2 @ variances, rtol=0.03)


@pytest.mark.parametrize("other", [tk.Cubic(6), tk.Cyclic(6, period=(0, 24)), tk.Factor()])
def test_draws_of_a_surface_have_its_errors(table, other):
    fit = tk.smooth_table(table, bases=[other, tk.Cubic(8)])
    at = tk.grid([0, 11, 40] if isinstance(other, tk.Cubic) else [0, 11], [-20, 10, 60])
    # That is 3.5 standard errors.
    assert_allclose(fit.sample(at, 300, rng=0).std(axis=0), fit.standard_error(at), rtol=0.15)


def test_errors_stay_as_they_were_within_the_data_and_for_mgcv(series, tmp_path):
    path = tmp_path / "fit.npz"
    for options, at in [
        ({"penalty": "knots"}, AHEAD),
        ({"bases": tk.Cubic(knots=[20, 40, 60, 80])}, series[0]),
        ({"k": 6, "lam": 0}, AHEAD),
    ]:
        fit = tk.smooth_points(*series, **options)
        assert_allclose(fit.standard_error(at), straight_errors(fit, path, at))


def test_a_missing_position_stays_missing(table):
    fit, at = tk.smooth_table(table, k=6), [[np.nan, 50], [3, np.nan], [3, 50]]
    for values in (fit.standard_error(at), fit.sample(at)[0]):
        assert_array_equal(np.isnan(values), [True, True, False])


@pytest.mark.parametrize("kind", ["plain", "numbers", "labels", "curves"])
def test_each_term_of_a_gam_bends(rng, tmp_path, kind):
    x, z, g = np.tile(np.linspace(0, 1, 100), 4), rng.normal(size=400), np.repeat(list("abcd"), 100)
    y = rng.normal(np.sin(np.repeat([3, 5, 7, 9], 100) * x) + z * np.sin(6 * x), 0.1)
    by = {"numbers": "z", "labels": "g"}.get(kind)
    term = tk.fs("x", "g", k=15) if kind == "curves" else tk.s("x", k=15, by=by)
    fit = tk.gam({"x": x, "z": z, "g": g}, y, [term])
    at = {"x": np.full(4, 2.0), "z": np.array([1, -2, 3, 0.5]), "g": list("abcd")}
    rate = fit.scale / fit[term].lam.ravel() * (at["z"] ** 2 if by == "z" else np.ones(4))
    turn = 1 / 14 / 12**0.5  # of the walk's slope within the last gap
    straight = straight_errors(fit, tmp_path / "fit.npz", at)
    assert_allclose(fit.standard_error(at) ** 2 - straight**2, rate * (1 / 3 + turn), rtol=0.03)
    old = tk.load(tmp_path / "fit.npz")[term]
    slopes = [one.standard_error(at, derivative=1) ** 2 for one in (fit[term], old)]
    assert_allclose(np.subtract(*slopes), rate * (1 + turn), rtol=0.03)
    draws = fit.sample(at, 300, rng=0)
    assert_allclose(draws.std(axis=0), fit.standard_error(at), rtol=0.15)
    if kind in ("labels", "curves"):
        assert abs(np.corrcoef(draws.T)[0, 1]) < 0.2


@pytest.mark.parametrize("k", [None, 10])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_bounds_hardly_change_the_fit_and_are_saved(table, tmp_path, penalty, k):
    plain = tk.smooth_table(table, k=k, penalty=penalty)
    fit = tk.smooth_table(table, k=k, penalty=penalty, bases=[None, tk.Cubic(bounds=(-5, 45))])
    assert np.mean(((fit.fitted() - plain.fitted()) / plain.standard_error()) ** 2) < 0.5**2
    fit.save(tmp_path / "fit.npz")
    again, at = tk.load(tmp_path / "fit.npz"), tk.grid([0, 30], [-9, 3, 40, 60])
    assert_allclose(again.interval(at), fit.interval(at), rtol=1e-6)
    assert again.bases[1].bounds == (-5, 45)
    same = tk.smooth_table(table, bases=again.bases, penalty=penalty, lam=fit.lam)
    assert_allclose(same.predict(at), fit.predict(at), atol=1e-6)


def test_a_surface_forecasts_as_one_padded_with_empty_levels(table):
    padded = np.pad(table, ((0, 0), (0, 15)), constant_values=np.nan)
    padded, at = tk.smooth_table(padded, k=[12, 23]), tk.grid(np.arange(24), [32, 38, 44])
    bases = [tk.Cubic(12), tk.Cubic(15, bounds=(0, 44))]
    fit, errors = tk.smooth_table(table, bases=bases), padded.standard_error(at)
    assert_allclose((fit.predict(at) - padded.predict(at)) / errors, 0, atol=0.1)
    assert_allclose(fit.standard_error(at), errors, rtol=0.05)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_bounds_take_dates_in_a_gam(table, zone):
    row, col = np.indices(table.shape).reshape(2, -1)
    days = pd.date_range("2020-01-01", periods=41, tz=zone)
    dated = [tk.Cubic(), tk.Cubic(bounds=("2020-01-01", "2020-02-10"))]
    fit = tk.gam({"a": row, "t": days[col]}, table.ravel(), [tk.te("a", "t", k=7, bases=dated)])
    counted = [tk.Cubic(), tk.Cubic(bounds=(0, 40))]
    expected = tk.smooth_points(np.c_[row, col], table.ravel(), k=7, bases=counted)
    ahead = fit.interval({"a": [3, 3], "t": days[[35, 40]]})
    assert_allclose(ahead, expected.interval([[3, 35], [3, 40]]), atol=1e-2)


def test_bad_bounds_are_named(series):
    with pytest.raises(ValueError, match="bounds must be 2 finite, increasing"):
        tk.Cubic(bounds=(1, 0))
    with pytest.raises(ValueError, match=r"do not enclose.*from 0 to 99"):
        tk.smooth_points(*series, bases=tk.Cubic(bounds=(100, 120)))
