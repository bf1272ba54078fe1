import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose

import tablekit as tk

RNG = np.random.default_rng(0)
X = np.linspace(0, 6, 60)
Y = RNG.normal(np.sin(X), 0.2)
CUBE = tk.Table(
    RNG.normal(size=(6, 7, 5)),
    labels={"a": np.arange(6), "b": np.arange(7), "c": [10, 20, 30, 40, 50]},
)
RING = RNG.uniform(-1, 1, (900, 2))
RING = RING[np.hypot(*RING.T) > 0.5] * [1, 2] + [5, 0]
HEIGHT = RNG.normal(RING[:, 0] * RING[:, 1], 0.5)


def cells(ax):
    """The centres along y and x, and the values."""
    mesh = ax.collections[0]
    corners = mesh.get_coordinates()
    y, x = ((edges[1:] + edges[:-1]) / 2 for edges in (corners[:, 0, 1], corners[0, :, 0]))
    return np.asarray(y), np.asarray(x), mesh.get_array().filled(np.nan)


def saved(fit):
    return pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize("basis", [tk.Cubic(8), tk.PSpline(8), tk.Cyclic(8, period=(0, 6))])
def test_curve_band_and_data(basis):
    fit = tk.smooth_points(X, Y, bases=basis)
    ax = tk.plot.surface(fit, level=0.8)
    x, y = ax.lines[0].get_data()
    assert_allclose(x[[0, -1]], [0, 6], atol=1e-6)
    assert_allclose(y, fit.predict(x))
    data, band = ax.collections
    assert_allclose(data.get_offsets(), np.c_[X, Y])
    heights = band.get_paths()[0].vertices[:, 1]
    lower, upper = fit.interval(x, 0.8)
    assert_allclose([heights.min(), heights.max()], [lower.min(), upper.max()])


def test_counts_are_drawn_as_rates():
    exposure = np.linspace(5, 50, 60)
    counts = np.random.default_rng(0).poisson(exposure * np.exp(np.sin(X)))
    fit = tk.smooth_points(X, counts, k=8, family="poisson", exposure=exposure)
    assert_allclose(tk.plot.surface(fit).collections[0].get_offsets()[:, 1], counts / exposure)
    points = tk.plot.residuals(fit, kind="deviance").collections[0].get_offsets()
    assert_allclose(points[:, 1], fit.residuals(kind="deviance"))


def test_dates_on_a_whittaker_axis():
    days = pd.date_range("2021-03-01", periods=60, freq="2D")
    fit = tk.smooth_table(pd.Series(Y, days)[::-1], bases=tk.Whittaker())
    x, y = tk.plot.surface(fit).lines[0].get_data()
    assert_allclose(x, dates.date2num(days))
    assert_allclose(y, fit.fitted()[days])


@pytest.mark.parametrize(("smoother", "k"), [(tk.smooth_points, 5), (tk.thin_plate, 20)])
def test_map_of_a_saved_fit_is_blank_far_from_the_data(smoother, k):
    fit = saved(smoother(RING, HEIGHT, k=k))
    y, x, values = cells(tk.plot.surface(fit))
    assert_allclose([x[0], x[-1]], [RING[:, 0].min(), RING[:, 0].max()])
    grid = tk.grid(x, y)
    assert_allclose(values.T, np.where(fit.supported(grid), fit.predict(grid), np.nan), atol=1e-9)
    assert np.isnan(values[len(y) // 2, len(x) // 2])
    dots = tk.plot.residuals(fit, data=(RING, HEIGHT)).collections[0]
    assert_allclose(dots.get_array(), fit.residuals((RING, HEIGHT)))


def test_a_saved_curve_has_data_only_if_they_are_passed():
    fit = saved(tk.smooth_points(X, Y, k=8))
    assert len(tk.plot.surface(fit).collections) == 1
    assert len(tk.plot.surface(fit, data=(X, Y)).collections) == 2


def test_one_curve_per_level_of_a_factor():
    frame = pd.DataFrame({"group": ["p", "q", "r"] * 20, "x": X})
    fit = tk.smooth_points(frame, Y, bases=[tk.Factor(), tk.Cubic(6)])
    ax = tk.plot.surface(fit)
    assert [line.get_label() for line in ax.lines] == ["p", "q", "r"]
    x, y = ax.lines[1].get_data()
    assert_allclose(y, np.ravel(fit.predict(tk.grid(["q"], x))))
    points = tk.plot.surface(fit, at={"group": "q"}).collections[0].get_offsets()
    assert_allclose(points, np.c_[X, Y][1::3])


def test_slices():
    fit = tk.smooth_table(CUBE, k=3, lam=1)
    assert tk.plot.surface(fit).get_title() == "c = 30"
    a, c, values = cells(tk.plot.surface(fit, at={"b": 2.5}))
    assert_allclose(values, fit.predict(tk.grid(a, [2.5], c))[:, 0], atol=1e-12)
    assert_allclose(cells(tk.plot.surface(CUBE, at={2: 40}))[2], CUBE.values[:, :, 3])


def test_unsorted_uneven_coordinates_are_put_in_place():
    table = tk.Table(CUBE.values[:4, :3, 0], labels=[[10, 1, 4, 2], [3, 2, 1]])
    ax = tk.plot.surface(table)
    assert_allclose(cells(ax)[2], table.values[[1, 3, 2, 0], ::-1])
    assert_allclose(ax.collections[0].get_coordinates()[:, 0, 1], [0.5, 1.5, 3, 7, 13])
    fit = tk.smooth_table(table, k=2)
    assert_allclose(cells(tk.plot.residuals(fit))[2], fit.residuals()[[1, 3, 2, 0], ::-1])


def test_a_long_gap_stays_blank_where_levels_are_merged():
    table = tk.Table(RNG.normal(size=(1600, 3)), labels=[np.r_[:800, 1400:2200], [1, 2, 3]])
    mesh = tk.plot.surface(table).collections[0]
    heights = np.diff(mesh.get_coordinates()[:, 0, 1])
    assert heights[np.ma.getmaskarray(mesh.get_array())[:, 0]].sum() > 585


def test_years_that_are_skipped_leave_a_gap():
    years = np.setdiff1d(np.arange(1980, 2000), [1984, 1990, 1991, 1992])
    table = tk.Table(RNG.normal(size=(16, 3)), labels=[years, [1, 2, 3]])
    for ax in tk.plot.surface(table), tk.plot.residuals(tk.additive(table)):
        y, _, values = cells(ax)
        assert_allclose(y[~np.isnan(values[:, 0])], years)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_large_table_is_averaged(lazy):
    values = np.random.default_rng(0).normal(size=(2000, 3))
    table = pytest.importorskip("dask.array").from_array(values, 700) if lazy else values
    assert_allclose(cells(tk.plot.surface(table))[2], values.reshape(500, 4, 3).mean(axis=1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"at": 3}, TypeError, "at must be a dict"),
        ({"at": {"z": 1}}, ValueError, "the axes are"),
        ({"at": {"c": 33}}, ValueError, "the nearest is 30"),
        ({"at": {"c": [10, 20]}}, ValueError, "one position"),
        ({"at": {"a": 0, "b": 0, "c": 10}}, ValueError, "every axis"),
        ({"level": 95}, ValueError, "level"),
        ({"data": CUBE}, ValueError, "saved fit"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        tk.plot.surface(CUBE, **options)


def test_a_multi_index_keeps_its_order():
    frame = pd.DataFrame(CUBE.values[:4, :, 0], pd.MultiIndex.from_product([["b", "a"], [1, 2]]))
    assert_allclose(cells(tk.plot.surface(frame))[2], frame)


def test_a_table_fit_is_refused():
    with pytest.raises(TypeError, match="fitted"):
        tk.plot.surface(tk.additive(CUBE))
