import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tablekit as tk
from tablekit.tables.reports.random_walk import Walk
from tablekit.tables.reports.smoothed_terms import smoothed_covariances


def walking(rng, n, m, rank=1):
    """A table whose index takes steps of 0.05, with no noise yet."""
    x = np.linspace(-1, 1, n)
    index = np.cumsum(rng.normal(-0.03, 0.05, (rank, m)), axis=1)
    return x[:, None] + np.c_[1 + x / 2, 1.7 * np.sin(3 * x)][:, :rank] @ index


@pytest.mark.parametrize(("main", "rank"), [("rows", 1), ("rows", 2), ("both", 2), ("none", 3)])
@pytest.mark.parametrize("m", [5, 60])
def test_without_noise_each_row_gets_students_interval(rng, main, rank, m):
    x = walking(rng, 7, m, min(rank, 2))
    x = x + np.cumsum(rng.normal(0, 0.05, m)) * (main == "both")
    later, ahead, changes = (
        tk.bilinear(x, rank, main=main).forecast(4, level=0.9),
        np.r_[1:5],
        np.diff(x),
    )
    assert_allclose(later.mean, x[:, -1:] + np.outer(changes.mean(axis=1), ahead), atol=1e-9)
    errors = np.outer(changes.std(axis=1, ddof=1), np.sqrt(ahead + ahead**2 / (m - 1)))
    assert_allclose(later.high - later.mean, stats.t.ppf(0.95, m - 2) * errors, rtol=1e-3)
    assert_allclose(later.mean - later.low, later.high - later.mean)


def test_a_noisy_walk_with_gaps_equals_dense_kriging(rng):
    times, noise = np.array([0, 1, 2, 5, 6, 8, 9]), rng.uniform(0.2, 2, 7)
    values, variance, later = rng.normal(times), 0.7, 12
    trend = np.c_[np.ones(7), times]
    covariance = variance * np.minimum.outer(times, times) + np.diag(noise)
    wanted = np.r_[variance * times, 1, later]
    solved = np.linalg.solve(np.block([[covariance, trend], [trend.T, np.zeros((2, 2))]]), wanted)
    given = Walk(times, values, noise)._given(np.array([variance]))
    assert_allclose(given.last + 3 * given.drift, solved[:7] @ values)
    found = 3 * variance + given.last_variance + (3 + given.lag) ** 2 * given.drift_variance
    assert_allclose(found, variance * later - solved @ wanted)


@pytest.mark.parametrize(("m", "rank", "counts"), [(8, 1, False), (30, 2, False), (20, 1, True)])
def test_intervals_cover_when_the_index_is_as_noisy_as_a_step(rng, m, rank, counts):
    covered = []
    for _ in range(40):
        past, future = np.split(walking(rng, 16, m + 8, rank), [m], axis=1)
        if counts:
            x, future = rng.poisson(25 * np.exp(past)), np.exp(future)
            fit = tk.bilinear(x, main="rows", family="poisson", exposure=25, ridge=0)
        else:
            fit = tk.bilinear(rng.normal(past, 0.2), rank, main="rows")
        later = fit.forecast(8)
        covered.append(np.mean((later.low < future) & (future < later.high)))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)  # three standard errors


def test_a_ridge_does_not_flatten_the_drift(rng):
    x = rng.normal(walking(rng, 20, 30), 0.02)
    plain, shrunk = (tk.bilinear(x, main="rows", ridge=ridge).forecast(20) for ridge in (0, 2))
    # The ridge takes about half of the index. What differs is the estimate of the noise.
    assert_allclose(shrunk.mean, plain.mean, rtol=0.02)


def test_empty_last_columns_are_steps_like_any_other(rng):
    x = rng.normal(walking(rng, 6, 12), 0.02)
    padded = tk.bilinear(np.c_[x, np.full((6, 2), np.nan)], main="rows", ridge=0).forecast(1)
    assert_allclose(padded.high, tk.bilinear(x, main="rows").forecast(3).high[:, 2:], rtol=1e-5)


@pytest.mark.parametrize(
    "basis", [tk.Cubic(), tk.Cubic(2), tk.Whittaker(), tk.Cyclic(7, period=(0, 12))]
)
def test_smooth_rows_have_the_covariance_of_a_dense_penalised_fit(rng, basis):
    fit = tk.bilinear(rng.normal(walking(rng, 12, 6), 0.1), main="rows", smooth={0: basis})
    axis, roots, lam = fit._model.smooth_axes[0], rng.normal(size=(12, 2, 3)), np.array([3, 1e3])
    grams = roots @ roots.swapaxes(1, 2)
    grams[4] = 0
    design = np.kron(axis.basis.rows(axis.coordinates).dense(), np.eye(2)).reshape(12, 2, -1)
    root = axis.basis.root.dense() if axis.basis.root else np.zeros((1, axis.basis.size))
    normal = np.sum(design.swapaxes(1, 2) @ grams @ design, axis=0)
    inverse = np.linalg.inv(normal + np.kron(root.T @ root, np.diag(lam)))
    expected = design @ inverse @ design.swapaxes(1, 2)
    assert_allclose(smoothed_covariances(axis, grams, lam), expected, atol=1e-8)


def test_smooth_rows_narrow_the_intervals_and_lend_them_to_an_empty_row(rng):
    x = rng.normal(walking(rng, 60, 20), 0.3)
    x[7] = np.nan
    plain, smooth = (tk.bilinear(x, main="rows", smooth=s).forecast(1) for s in (None, 0))
    widths = smooth.high - smooth.low
    assert np.median(widths) < 0.8 * np.nanmedian(plain.high - plain.low)
    assert_allclose(widths[7], widths[[6, 8]].mean(), rtol=0.02)


@pytest.mark.parametrize("smooth", [0, 1, True])
def test_a_saved_smooth_fit_forecasts(rng, tmp_path, smooth):
    fit = tk.bilinear(rng.normal(walking(rng, 12, 10), 0.02), main="rows", smooth=smooth)
    expected = fit.forecast(2).high
    fit.save(tmp_path / "fit.npz")
    for back in tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert (fit.has_data, back.has_data, back.family) == (True, False, "gaussian")
        assert_allclose(back.forecast(2).high, expected)


def test_a_column_known_only_through_rounding_counts_as_empty():
    x = np.full((6, 3), np.nan)
    x[[0, 1, 2, 3, 4, 4, 5, 5], [0, 2, 1, 2, 1, 2, 0, 2]] = 4, 3, 0, 6, 4, 4, 4, 20
    with pytest.raises(ValueError, match="three columns"):
        tk.bilinear(x, 2, main="rows", family="poisson").forecast(1)


@pytest.mark.filterwarnings("ignore::tablekit.ConvergenceWarning")
def test_rates_that_ran_to_zero_are_named():
    x = np.array([[2, 0, 0, 0, 1], [4, 0, np.nan, 1, 1], [np.nan, 0, 0, np.nan, 0]])
    with pytest.raises(ValueError, match="run away to rates of zero"):
        tk.bilinear(x, 2, main="rows", family="poisson", ridge=0).forecast(1)


def test_uneven_coords_are_refused_like_uneven_labels(rng):
    x = rng.normal(walking(rng, 6, 5), 0.02)
    fit = tk.bilinear(x, main="rows", smooth=1, coords=[None, [0, 1, 2, 3, 9]])
    with pytest.raises(ValueError, match="add the missing columns"):
        fit.forecast(1)


def forecast_of(labels, steps=2):
    x = walking(np.random.default_rng(0), 4, len(labels))
    return tk.bilinear(tk.Table(x, labels=[None, labels]), main="rows").forecast(steps)


def dates(*texts):
    return np.array(texts, "M8")


def no_freq(start, freq, **options):
    return pd.DatetimeIndex(list(pd.date_range(start, periods=6, freq=freq, **options)))


@pytest.mark.parametrize(
    "labels",
    [
        np.arange(1990, 2020, 5),
        pd.RangeIndex(6),
        pd.Index(range(6), dtype="Int64"),
        np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], np.float32),
        1.7e9 + np.arange(6) / 8,
        np.array(["1997", "1998", "1999", "2000", "2001", "2002"]),
        pd.Index(["Y06", "Y07", "Y08", "Y09", "Y10", "Y11"]),
        np.array(["7", "8", "9", "10", "11"]),
        np.array(["2019-10", "2019-11", "2019-12", "2020-01", "2020-02"]),
        dates("2019-10", "2019-11", "2019-12", "2020-01", "2020-02"),
        dates("2019-11-30", "2019-12-31", "2020-01-31", "2020-02-29", "2020-03-31"),
        dates("2019-11-30", "2019-12-30", "2020-01-30", "2020-02-29", "2020-03-30"),
        dates("2017-07-01", "2018-07-01", "2019-07-01", "2020-07-01", "2021-07-01").astype(object),
        np.arange(6).astype("m8[h]"),
        np.array([Decimal(i) / 4 for i in range(6)]),
        np.array([datetime.datetime(2020, 1, i, 9, tzinfo=datetime.UTC) for i in range(1, 7)]),
        pd.period_range("2019Q2", periods=6, freq="Q"),
        pd.interval_range(1990, 2020, 6),
        pd.date_range("2021-01-04", periods=7, freq="B"),
        no_freq("2021-01-07", "B"),
        no_freq("2021-01-01", "QS"),
        no_freq("2021-01-01", "W"),
        no_freq("2021-03-24", "D", tz="Europe/Paris"),
        no_freq("2021-03-27 22:00", "h", tz="Europe/Paris"),
    ],
    ids=lambda labels: str(labels[1]),
)
def test_labels_continue(labels):
    assert list(forecast_of(labels[:-2]).labels[1]) == list(labels[-2:])


def test_labels_outgrow_their_type():
    assert_array_equal(forecast_of(np.array([253, 254, 255], np.uint8)).labels[1], [256, 257])
    assert list(forecast_of(pd.CategoricalIndex([1, 2, 3])).labels[1]) == [4, 5]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1951, 1956, 1957, 1958], "from 1951 to 1956; add the missing columns as NaN"),
        ([0.5, 1.0, 2.0], "from 1.0 to 2.0; add the missing"),
        (dates("2020-01-01", "2020-02-01", "2020-04-01"), "from 2020-02-01 to 2020-04-01; add"),
        ([3, 2, 1], "from 3 to 2; sort the columns"),
        (["1", "10", "2"], "from '10' to '2'; sort the columns"),
        (["oak", "ash", "elm"], "such as 'oak'; label the columns with numbers"),
        (["2020Q2", "2020Q3", "2020Q4"], "label the columns with numbers, dates or periods"),
        ([1, 2], "three columns"),
    ],
)
def test_columns_that_cannot_be_continued(labels, message):
    with pytest.raises(ValueError, match=message):
        forecast_of(labels)
