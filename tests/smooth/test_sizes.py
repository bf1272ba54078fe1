"""Bases that grow as the residuals ask, and noise that they must not follow."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import tablekit as tk
from tablekit.engine.sizing import findings
from tablekit.engine.sizing.binning import binned

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.accuracy import sizes
from benchmarks.accuracy.scoring import score

SLICE = ["weekly cycle", "two axes, 30 points", "three axes", "one fast axis", "gam, one fast term"]


@pytest.mark.parametrize("name", SLICE)
def test_default_sizes_are_near_the_best_given_one(name):
    found = score(sizes.SCENARIOS[f"size, {name}"], range(1000, 1004))
    assert found.median < 1.35 and found.worst < 2
    assert not found.warned or "30 points" in name  # so few may meet the cap


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_noise_about_a_plane_keeps_the_first_size_and_gives_no_warning(ndim):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x = rng.random((200, ndim))
        assert tk.smooth_points(x, x[:, 0] + rng.standard_t(4, 200)).coef.size <= 100


def test_a_long_cycle_in_a_gam_gets_a_core_of_its_own(rng):
    hour, z = np.arange(30_000.0), rng.random(30_000)
    truth = np.sin(2 * np.pi * hour / 20) + z**2
    fit = tk.gam({"hour": hour, "z": z}, rng.normal(truth, 0.2), [tk.s("hour"), tk.s("z")])
    assert np.std(fit.fitted() - truth) < 0.11


@pytest.mark.parametrize("seed", range(3))
def test_a_cycle_that_reml_prices_out_is_followed_or_named(seed):
    day = np.arange(700.0)
    truth = np.sin(2 * np.pi * day / 7) + day / 700
    y = np.random.default_rng(seed).normal(truth, 0.3)
    fit = tk.smooth_points(day, y)
    assert np.std(fit.fitted() - truth) < 0.25 and "GCV" in str(fit.summary())
    for options in ({"correlation": tk.AR1("day")}, {}):
        with pytest.warns(tk.CorrelationWarning, match=r"'day' .* period of about (7|6\.9)"):
            tk.gam({"day": day, "z": day * 0.618 % 1}, y, [tk.s("day"), tk.s("z", k=3)], **options)


def test_waves_finer_than_the_first_bins_are_found(rng):
    a, b = np.indices((400, 400))
    truth = 0.5 * np.sin(a) * np.sin(b)
    assert np.std(tk.smooth_table(rng.normal(truth, 0.1)).fitted() - truth) < 0.08


def test_a_cap_that_binds_warns(rng):
    x = np.column_stack([np.linspace(0, 1, 20_000), rng.integers(2, size=20_000) * 1.0])
    with pytest.warns(tk.BasisSizeWarning, match="k=1500 for axis 0"):
        tk.smooth_points(x, rng.normal(np.sin(3500 * x[:, 0]), 0.05))


def wandering(rng, shape, rho=0.7):
    return lfilter([1], [1, -rho], rng.normal(0, (1 - rho**2) ** 0.5, shape))


def test_correlated_noise_is_named_once_in_a_series_and_along_a_tables_lines(rng):
    wave = np.sin(np.linspace(0, 6, 400))
    for values, axis in ((wave + wandering(rng, 400), 0), (wave + wandering(rng, (12, 400)), 1)):
        with pytest.warns(tk.CorrelationWarning, match=f"axis {axis}.*correlation=") as caught:
            tk.smooth_table(values)
        assert len(caught) == 1


def test_a_season_and_a_trend_leave_the_weather_alone(rng):
    day = np.arange(3650.0)
    season, trend = 10 * np.cos(2 * np.pi * day / 365), day / 3650
    terms = [tk.s("of_year", basis=tk.Cyclic(period=(0, 365))), tk.s("day")]
    with pytest.warns(tk.CorrelationWarning, match="'day'"):
        fit = tk.gam({"day": day, "of_year": day}, season + trend + 4 * wandering(rng, 3650), terms)
    assert fit["s(day)"].edf < 5 and np.std(fit.fitted() - season - trend) < 0.7


def test_a_dispersion_that_is_not_one_is_used_unless_k_is_given(rng, tmp_path):
    x = rng.random(500)
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(3 + np.sin(6 * x))))
    with pytest.warns(tk.DispersionWarning, match="is used") as caught:
        fit = tk.smooth_points(x, counts, family="poisson")
    quasi = tk.smooth_points(x, counts, family="quasipoisson")
    assert_allclose(fit.standard_error(), quasi.standard_error())
    assert (
        len(caught) == 1 and fit.aic > tk.smooth_points(x, counts, family="negative_binomial").aic
    )
    fit.save(tmp_path / "fit.npz")
    assert_allclose(tk.load(tmp_path / "fit.npz").interval(x), fit.interval(x))
    with pytest.warns(tk.DispersionWarning, match="still taken as 1"):
        assert tk.smooth_points(x, counts, k=10, family="poisson").scale == 1


def test_proportions_without_their_trials_are_followed(rng):
    x = np.linspace(0, 1, 50)
    truth = 0.3 + 0.1 * np.sin(6 * x)
    with pytest.warns(tk.DispersionWarning, match="trials"):
        fit = tk.smooth_points(x, rng.binomial(500, truth) / 500, family="binomial")
    assert np.std(fit.fitted() - truth) < 0.015


@pytest.mark.parametrize("level", [-3, 0, 4])
def test_true_poisson_counts_seldom_warn(level):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for seed in range(20):
            x = (rng := np.random.default_rng(seed)).random(300)
            tk.smooth_points(x, rng.poisson(np.exp(level + 2 * np.sin(6 * x))), family="poisson")
    assert not caught


def _hours(rng, daily):
    hour = np.arange(17_520.0)
    truth = np.sin(2 * np.pi * hour / 8760) + daily * np.sin(2 * np.pi * hour / 24)
    return hour, truth, truth + lfilter([1], [1, -0.6], rng.normal(0, 0.3, hour.size))


def test_noise_that_ar1_models_leaves_nothing_over(rng):
    hour, truth, y = _hours(rng, daily=0)
    fit = tk.smooth_points(hour, y, correlation=tk.AR1(0))
    assert fit.coef.size <= 1000 and np.std(fit.fitted() - truth) < 0.05
    assert "nothing along any axis" in str(fit.summary())


def test_a_cycle_that_ar1_takes_for_noise_is_named_and_the_cure_works(rng, tmp_path):
    hour, truth, y = _hours(rng, daily=1)
    with pytest.warns(tk.CorrelationWarning, match="Cyclic"):
        fit = tk.smooth_points(hour, y, correlation=tk.AR1(0))
    fit.save(tmp_path / "fit.npz")
    assert "a cycle along" in str(tk.load(tmp_path / "fit.npz").summary())
    terms = [tk.s("hour"), tk.s("clock", basis=tk.Cyclic(period=(0, 24)))]
    cured = tk.gam({"hour": hour, "clock": hour % 24}, y, terms, correlation=tk.AR1("hour"))
    assert abs(cured.rho - 0.6) < 0.03 and np.std(cured.fitted() - truth) < 0.05


def test_a_pilot_is_enough_for_a_smooth_truth_and_gives_the_same_answer(rng):
    x = rng.random((8000, 2))
    y = rng.normal(sizes.hills(*x.T), 0.5)
    fit, large = tk.smooth_points(x, y), tk.smooth_points(x, y, k=57)
    assert fit.coef.size < 600
    assert np.abs((fit.fitted() - large.fitted()) / large.standard_error()).mean() < 0.05
    assert_allclose(fit.standard_error(), large.standard_error(), rtol=0.1)


def test_a_narrow_hill_is_found_beyond_the_pilot(rng):
    x = rng.random((8000, 2))
    truth = 2 * np.exp(-((x - 0.5) ** 2).sum(axis=1) / 0.0005)
    y = rng.normal(truth, 0.1)
    errors = [np.std(tk.smooth_points(x, y, k=k).fitted() - truth) for k in (None, 57)]
    assert errors[0] < 1.05 * errors[1]


def test_k_may_be_numpys_integers(rng):
    y = rng.normal(size=(9, 8, 7))
    assert tk.smooth_table(y, k=np.array([7, 7, 7], np.int8)).coef.shape == (7, 7, 7)


@pytest.mark.parametrize("holes", [0, 0.1])
@pytest.mark.parametrize("layout", ["C", "F", "float32", "strided"])
@pytest.mark.parametrize(
    "basis", [tk.Cubic(), tk.Cyclic(period=(0.3, 1.3)), tk.PSpline(degree=2), tk.Factor()]
)
def test_bins_of_a_table_hold_the_sums_of_its_residuals(monkeypatch, basis, layout, holes):
    rng, seen = np.random.default_rng(0), []
    coords = [rng.permutation(np.arange(n) / n) for n in (31, 9001)]
    wide = rng.normal(np.sin(6 * coords[0])[:, None], 1, (31, 9100)) + 1e3
    wide[rng.random(wide.shape) < holes] = np.nan
    y = wide[:, :9001]
    y = {"C": y.copy(), "F": np.asfortranarray(y), "float32": y.astype("f")}.get(layout, y)

    def recorded(source, fitted, lattices, *others):
        seen[:] = zip(lattices, found := binned(source, fitted, lattices, *others))
        return found

    monkeypatch.setattr(findings, "binned", recorded)
    labelled = isinstance(basis, tk.Factor)
    given = [None if labelled else coords[0], coords[1]]
    fit = tk.smooth_table(y, bases=[basis, None], coords=given, k=[None, None if labelled else 40])
    coords[0] = np.arange(31.0) if labelled else coords[0]
    assert seen
    for (rulers, shape, _), sums in seen:
        axes = zip(rulers, coords, shape)
        bins = [np.minimum(own.places(x) * n, n - 1).astype(int) for own, x, n in axes]
        for found, cells in zip(sums, [np.nan_to_num(fit.residuals()), 1.0 * ~np.isnan(y)]):
            expected = np.zeros(shape)
            np.add.at(expected, np.ix_(*bins), cells)
            assert_allclose(found, expected, atol=1e-7)


def years_by_months(seed):
    """A trend and a season, in noise that is correlated from month to month."""
    t, noise = np.arange(360) / 12, np.random.default_rng(seed).normal(size=360)
    truth = t + t**2 / 60 + 3 * np.sin(2 * np.pi * t) + 0.8 * np.sin(4 * np.pi * t)
    return (truth + lfilter([0.25], [1, -0.8], noise)).reshape(30, 12)


@pytest.mark.parametrize("seed", [2, 4, 11])
def test_the_search_leaves_interpolation_for_a_likelier_fit(seed):
    y = years_by_months(seed)
    fit = tk.smooth_table(y, k=y.shape)
    given = (tk.smooth_table(y, k=y.shape, lam=[lam, None]) for lam in np.geomspace(1e-5, 1e3, 9))
    assert fit.edf < 120 and fit.score < min(other.score for other in given) + 0.01


@pytest.mark.parametrize("seed", [0, 5, 8])
def test_correlated_noise_in_short_lines_is_named_and_not_followed(seed):
    with pytest.warns(tk.CorrelationWarning, match="along axis 1") as caught:
        fit = tk.smooth_table(years_by_months(seed))
    assert len(caught) == 1 and fit.edf < 180 and fit.scale**0.5 > 0.15


@pytest.mark.parametrize("seed", range(3))
def test_a_step_in_a_table_is_not_taken_for_correlated_noise(seed):
    i, j = np.indices((40, 14))
    truth = (i > 17) + 3 * np.exp(-((i - 20) ** 2 + (j - 3) ** 2) / 9)
    with warnings.catch_warnings(action="ignore", category=tk.BasisSizeWarning):
        fit = tk.smooth_table(np.random.default_rng(seed).normal(truth, 0.02))
    assert np.std(fit.fitted() - truth) < 0.022


@pytest.mark.parametrize("holes", [0, 0.05])
def test_a_fast_wave_across_a_small_table_is_followed(rng, holes):
    i, j = np.indices((25, 20))
    truth = np.sin(1.8 * i + 1.6 * j)
    y = np.where(rng.random(truth.shape) < holes, np.nan, rng.normal(truth, 0.05))
    with pytest.warns(tk.BasisSizeWarning, match="as fine as their spacing"):
        fit = tk.smooth_table(y)
    assert np.nanstd(fit.fitted() - truth + 0 * y) < 0.06
    assert "no noise to measure along axis 0" in fit.summary()


def test_waves_that_a_term_of_a_gam_leaves_are_warned_of(rng):
    a, b = np.indices((25, 20)).reshape(2, -1)
    data, y = {"a": a, "b": b, "x": rng.random(500)}, rng.normal(np.sin(1.8 * a + 1.6 * b), 0.05)
    with pytest.warns(tk.BasisSizeWarning, match="mostly waves"):
        tk.gam(data, y, [tk.te("a", "b"), tk.s("x")])


@pytest.mark.parametrize("options", [{"robust": True}, {"family": "gamma"}])
def test_waves_are_not_interpolated_under_other_losses(rng, options):
    i, j = np.indices((25, 20))
    with pytest.warns(tk.BasisSizeWarning, match="mostly waves"):
        fit = tk.smooth_table(rng.normal(3 + np.sin(1.8 * i + 1.6 * j), 0.05), **options)
    assert np.isfinite(fit.standard_error()).all()


@pytest.mark.parametrize("shape", [(25, 20), (9, 40), (60, 60)])
def test_rounding_is_not_taken_for_waves(shape):
    i, j = np.indices(shape)
    for y in np.full(shape, 0.7), i + 2.0 * j:
        assert "nothing along any axis" in tk.smooth_table(y).summary()


def test_a_tiny_table_that_is_interpolated_is_warned_of(rng):
    i, j = np.indices((5, 5))
    with pytest.warns(tk.BasisSizeWarning, match="as fine as their spacing"):
        tk.smooth_table(rng.normal(3 * np.sin(i) * np.cos(j), 0.2))
