import naive
import numpy as np
import pandas as pd
import problems
import pytest
from numpy.testing import assert_allclose

import tablekit as tk

SMOOTHERS = {
    "points": lambda x, y, **options: tk.smooth_points(x, y, k=8, **options),
    "thin plate": lambda x, y, **options: tk.thin_plate(x, y, k=30, **options),
}
both = pytest.mark.parametrize("smoother", SMOOTHERS.values(), ids=SMOOTHERS)


@pytest.fixture
def data():
    return problems.scattered(2, 400)[:2]


@both
def test_units_and_offsets(data, smoother):
    x, y = data
    fit = smoother(x, y)
    for moved_x, added in ((1.7e9 + 3e7 * x, 0), (1e-6 * x, 0), (x, 1e7), (x, 1e7 * x[:, 0])):
        moved = smoother(moved_x, y + added)
        assert_allclose(moved.fitted() - added, fit.fitted(), atol=1e-5)
        assert_allclose(moved.standard_error(), fit.standard_error(), rtol=1e-4)


@both
@pytest.mark.parametrize("slopes", [(0, 0), (2, -3)])
def test_constant_and_planar_data(data, smoother, slopes):
    x, y = data[0], 5 + data[0] @ slopes
    fit = smoother(x, y)
    assert fit.converged and fit.edf < 4.001 and fit.scale < 1e-20
    assert_allclose(fit.fitted(), y, atol=1e-10)


def test_noise_free_data():
    x = np.linspace(0, 1, 300)
    for y in (np.sin(6 * x), np.outer(np.sin(6 * x), np.cos(3 * x))):
        fit = tk.smooth_table(y)
        assert fit.converged
        assert_allclose(fit.fitted(), y, atol=1e-4)


@pytest.mark.parametrize("solver", ["banded", "iterative"])
@pytest.mark.parametrize("lam", [1e14, 1e30, 1e300])
def test_huge_lam_gives_the_limit(data, solver, lam):
    fit = tk.smooth_points(*data, k=20, lam=lam, solver=solver)
    line = tk.smooth_points(*data, k=2)
    assert_allclose(fit.fitted(), line.fitted(), atol=1e-6)
    assert_allclose(fit.standard_error(data[0][:9]), line.standard_error(data[0][:9]), rtol=1e-4)
    assert fit.edf == pytest.approx(4, abs=1e-4) and fit.lam.tolist() == [lam, lam]


def test_one_huge_lam_leaves_the_other_to_be_chosen(data):
    fit, line = tk.smooth_points(*data, k=12, lam=[None, 1e30]), tk.smooth_points(*data, k=[12, 2])
    assert_allclose(fit.fitted(), line.fitted(), atol=1e-4)


def test_zero_lam(data):
    x, y = data
    design = naive.tensor_model(x, [5, 5], "knots")[0]
    assert_allclose(
        tk.smooth_points(x, y, k=5, lam=0).fitted(), design @ np.linalg.lstsq(design, y)[0]
    )
    with pytest.raises(ValueError, match="raise lam"):
        tk.smooth_points(x, y, k=25, lam=0)


@pytest.mark.parametrize("lam", [None, 1e30])
def test_a_long_series_that_is_a_line(rng, lam):
    x = np.arange(100_000.0)
    y = rng.normal(1e-5 * x)
    fit, line = tk.smooth_table(y, bases=tk.Whittaker(), lam=lam), tk.smooth_table(y, k=2)
    assert fit.converged and fit.edf < (2.0001 if lam else 3)
    assert_allclose(fit.fitted(), line.fitted(), atol=1e-7 if lam else 0.02)
    assert_allclose(fit.standard_error(), line.standard_error(), rtol=1e-4 if lam else 0.6)


def waves(seed, amplitude):
    x = np.linspace(0, 1, 500)
    truth = np.sin(2 * np.pi * x) + amplitude * np.sin(50 * np.pi * x)
    return x, np.random.default_rng(seed).normal(truth, 0.1)


def test_defaults_find_both_waves():
    assert 80 < tk.smooth_points(*waves(0, 0.3)).edf < 140


@pytest.mark.parametrize("amplitude", [0.1, 0.13, 0.15, 0.17, 0.2])
def test_the_better_of_two_minima(amplitude):
    x, y = waves(1, amplitude)
    model = naive.tensor_model(x[:, None], [120], "integral")
    best = min(naive.reml(*model, [lam], y, 2) for lam in np.geomspace(1e-8, 1, 60))
    assert naive.reml(*model, tk.smooth_points(x, y, k=120).lam, y, 2) < best + 0.01


def test_a_fine_wave_along_one_axis(rng):
    x = rng.random((4000, 2))
    truth = np.sin(3 * x[:, 1]) + 0.25 * np.sin(50 * np.pi * x[:, 0])
    assert np.std(tk.smooth_points(x, rng.normal(truth, 0.3), k=[120, 10]).fitted() - truth) < 0.1


def test_k_grows_and_says_when_it_cannot(rng):
    x = np.linspace(0, 1, 20_000)
    assert tk.smooth_table(rng.normal(np.sin(2500 * x), 0.1)).coef.size > 1000
    with pytest.warns(tk.BasisSizeWarning, match="larger k"):
        tk.smooth_table(rng.normal(np.sin(40 * x[::500]), 0.01))


@pytest.mark.filterwarnings("ignore::tablekit.BasisSizeWarning")
def test_a_small_table_is_not_interpolated():
    fit = tk.smooth_table(tk.datasets.city_temperatures().values)
    assert fit.edf <= 42 and fit.standard_error().min() > 0.3


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_an_axis_with_few_values(rng, levels):
    x = np.column_stack([rng.random(600), rng.integers(levels, size=600)])
    truth = np.sin(5 * x[:, 0]) * (1 + x[:, 1] ** 2)
    assert np.std(tk.smooth_points(x, rng.normal(truth, 0.2)).fitted() - truth) < 0.06


@pytest.mark.parametrize("width", [1e-2, 1e-6, 1e-9])
@pytest.mark.parametrize("ndim", [1, 2])
def test_two_tight_clusters(rng, width, ndim):
    x = rng.random((600, ndim))
    side = np.arange(600) % 2
    x[:, 0] = side + width * x[:, 0]
    truth = 2 * side + (ndim - 1) * np.sin(5 * x[:, -1])
    fit = tk.smooth_points(x, rng.normal(truth, 0.2), k=12)
    assert fit.converged and np.std(fit.fitted() - truth) < 0.05
    assert 0.005 < fit.standard_error().mean() < 0.05


@both
def test_duplicated_points_act_as_weights(data, smoother):
    x, y = data
    doubled = smoother(np.tile(x, (2, 1)), np.tile(y, 2), lam=0.01)
    assert_allclose(
        doubled.predict(x), smoother(x, y, lam=0.01, weights=np.full(400, 2)).fitted(), atol=1e-9
    )


def test_points_along_a_line_are_refused(rng):
    x = rng.random(100)
    for smoother in SMOOTHERS.values():
        with pytest.raises(ValueError, match="line"):
            smoother(np.column_stack([x, 2 * x]), x)


def test_january_is_not_december(rng):
    months, y = np.arange(1, 13), rng.normal(size=12)
    with pytest.raises(ValueError, match=r"period=\(1, 13\)"):
        tk.smooth_table(y, coords=months, bases=tk.Cyclic(period=(1, 12)))
    fit = tk.smooth_table(y, coords=months, bases=tk.Cyclic(6, period=(1, 13)), lam=0.1)
    assert_allclose(fit.predict([0.5, 25]), fit.predict([12.5, 1]))


@both
@pytest.mark.parametrize("where", ["x", "y"])
def test_one_nan_is_one_missing_point(data, smoother, where):
    x, y = data
    expected = smoother(x[1:], y[1:]).fitted()
    (x[:, 1] if where == "x" else y)[0] = np.nan
    fit = smoother(x, y)
    assert_allclose(fit.fitted()[1:], expected, atol=1e-8)
    assert np.isnan(fit.residuals()[0])


@both
@pytest.mark.parametrize("where", ["x", "y"])
def test_infinity_is_named(data, smoother, where):
    x, y = data
    (x[:, 1] if where == "x" else y)[7] = np.inf
    with pytest.raises(ValueError, match=f"{where} has inf at .* 7"):
        smoother(x, y)


def test_too_many_axes_are_refused_at_once(rng):
    with pytest.raises(ValueError, match=r"would need [\d,.]+ GB"):
        tk.smooth_points(rng.random((100, 9)), rng.random(100), k=40)


def test_labels_give_the_coordinates(rng):
    values, years = rng.normal(size=(8, 4)), [1951, 1956, 1957, 1970]
    days = pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 1, 2, 5, 9, 30, 31, 40], "D")
    expected = tk.smooth_table(values, coords=[(days - days[0]).days, years], k=4, lam=2.0)
    for index in (days, days.strftime("%Y-%m-%d"), days.tz_localize("UTC"), days.to_period("D")):
        fit = tk.smooth_table(pd.DataFrame(values, index, list(map(str, years))), k=4, lam=2.0)
        assert_allclose(fit.fitted(), expected.fitted(), atol=1e-9)
        assert_allclose(
            fit.predict(tk.grid(["2020-01-04"], [1960])), expected.predict(tk.grid([3], [1960]))
        )


def test_other_labels_need_an_order():
    frame = tk.datasets.city_temperatures().to_pandas()
    with pytest.raises(ValueError, match=r"'Jan'.*coords"):
        tk.smooth_table(frame)
    frame.index = pd.CategoricalIndex(frame.index, frame.index, ordered=True)
    fit = tk.smooth_table(frame[::-1], bases=[tk.Cubic(6), tk.Factor()])
    expected = tk.smooth_table(frame.to_numpy(), bases=[tk.Cubic(6), tk.Factor()]).fitted()
    assert_allclose(fit.fitted()[::-1], expected)
    assert fit.predict({"month": ["Mar"], "city": ["Boston"]}) == pytest.approx([expected[2, 4]])


def test_dates_and_numbers_are_not_confused(rng):
    days = pd.date_range("2020-01-01", periods=20)
    fit = tk.smooth_table(
        pd.Series(rng.normal(size=20), [f"a{i}" for i in range(20)]), coords=[days], lam=1.0
    )
    for at in (days[:2], ["a0", "a1"], ["2020-01-01T01:00+01:00", "2020-01-02T00:00:00Z"]):
        assert_allclose(fit.predict(at), fit.fitted().iloc[:2])
    with pytest.raises(TypeError, match="fitted to dates"):
        fit.predict([2020.5])


def test_series_in_a_dict_align_by_label(data):
    frame = pd.DataFrame({"a": data[0][:, 0], "b": data[0][:, 1], "y": data[1]})
    fit = tk.smooth_points({"a": frame.a, "b": frame.b[::-1]}, frame.y[::-1], k=6)
    assert_allclose(fit.fitted(), tk.smooth_points(*data, k=6).fitted())
    assert fit.predict(frame.iloc[3][["b", "a"]]) == pytest.approx([fit.fitted()[3]])


def test_a_level_with_one_point_is_named(rng):
    x = {"t": rng.random(41), "site": ["a"] * 40 + ["b"]}
    with pytest.raises(ValueError, match="level 'b' of axis 'site'"):
        tk.smooth_points(x, rng.random(41), bases={"site": tk.Factor()})


@pytest.mark.parametrize("far", [1e4, 1e6])
def test_thin_plate_refuses_what_it_cannot_resolve(far):
    x, y = waves(0, 0)
    with pytest.raises(ValueError, match="too wide a range"):
        tk.thin_plate(np.append(x, far), np.append(y, 0), k=30)


def test_a_pinned_point_does_not_flatten_a_thin_plate(rng):
    x = rng.random((120, 2))
    y = rng.normal(np.sin(4 * x[:, 0]) + x[:, 1], 0.1)
    edfs = [tk.thin_plate(x, y, weights=np.r_[pin, np.ones(119)]).edf for pin in (1e6, 1e11)]
    assert edfs[1] == pytest.approx(edfs[0], rel=0.02)


def test_a_thin_plate_without_a_penalty_refuses_points_on_a_line(rng):
    x = rng.random(50)
    with pytest.raises(ValueError, match="do not determine"):
        tk.thin_plate(np.c_[x, 2 * x], x, lam=0, k=10)
