"""Errors of scores, stability and forecasts, on every kind of fit and in every library."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import tablekit as tk

RNG = np.random.default_rng(0)
TRUTH = np.outer(RNG.normal(1, 0.5, 9), np.cumsum(RNG.normal(-0.1, 0.2, 8)))
X = RNG.normal(TRUTH + RNG.normal(size=(9, 1)), 0.05)
HOLES = np.where(np.eye(9, 8), np.nan, X)
COUNTS = RNG.poisson(200 * np.exp(X)) * (np.arange(9) > 0)[:, None]
FITS = {
    "complete": (X, lambda x: tk.bilinear(x, 2)),
    "no effects": (X, lambda x: tk.bilinear(x, 2, main="none")),
    "ridge": (X, lambda x: tk.bilinear(x, 2, main="columns", ridge=0.1)),
    "holes": (HOLES, lambda x: tk.bilinear(x, main="rows")),
    "weights": (X, lambda x: tk.bilinear(x, weights=1 + np.eye(9, 8))),
    "robust": (X, lambda x: tk.bilinear(x, main="rows", robust=True)),
    "random": (HOLES, lambda x: tk.bilinear(x, random=True)),
    "a row of zeros": (COUNTS, lambda x: tk.bilinear(x, main="rows", family="poisson")),
    "additive": (HOLES, tk.additive),
    "random additive": (X, lambda x: tk.additive(x, random=True)),
    "gamma": (np.exp(X), lambda x: tk.additive(x, family="gamma")),
    "rank 0": (X, lambda x: tk.bilinear(x, 0, main="columns")),
    "shrunk away": (X, lambda x: tk.bilinear(x, main="rows", ridge=100)),
}


def answers(fit, data=None):
    later, report = fit.forecast(3), fit.stability(data)
    columns = [report[name] for name in ("mean", "ecovalence", "waas", "wins")]
    return np.concatenate([*fit.score_errors(), later.low, later.high, *columns], axis=None)


@pytest.mark.parametrize("kind", FITS)
def test_a_saved_fit_gives_the_same(tmp_path, kind):
    data, fitter = FITS[kind]
    fit = fitter(data)
    fit.save(tmp_path / "fit.npz")
    later = fit.forecast(3)
    assert ((later.low < later.mean) & (later.mean < later.high))[1:].all()
    for copy in tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(answers(copy, data), answers(fit), rtol=1e-5)
        with pytest.raises(ValueError, match="pass them to this method"):
            copy.stability()


def test_every_library_gives_the_same_with_its_own_labels():
    labels = {"age": list("abcdefghi"), "year": np.arange(2000, 2008)}
    array = xr.DataArray(HOLES, labels, list(labels), name="rate")
    long = pl.from_pandas(array.to_dataframe().reset_index())
    tables = (
        HOLES,
        array.to_pandas(),
        array,
        tk.Table.from_long(long, axes=list(labels), value="rate"),
    )
    plain, frame, cube, records = fits = [tk.bilinear(x, main="rows", ridge=0) for x in tables]
    for fit in fits[1:]:
        assert_allclose(answers(fit), answers(plain), rtol=1e-5)
    expected = plain.forecast(2).high[1, 1]
    assert frame.forecast(2).high.loc["b", 2009] == pytest.approx(expected)
    assert cube.forecast(2).high.sel(age="b", year=2009) == pytest.approx(expected)
    row = records.forecast(2).report().to_polars().row(3, named=True)
    assert (row["age"], row["year"], row["high"]) == ("b", 2009, pytest.approx(expected))
    pd.testing.assert_index_equal(frame.score_errors()[1].index, frame.v.index)
    assert "9 x 2, 95% intervals" in repr(cube.forecast(2))


def test_a_large_saved_fit_says_what_it_lacks(rng):
    fit = tk.bilinear(
        rng.normal(size=(400, 1)) * np.arange(150) + rng.normal(size=(400, 150)), main="rows"
    )
    with pytest.raises(ValueError, match="use standard_errors once before saving"):
        pickle.loads(pickle.dumps(fit)).forecast(1)
    assert fit.standard_errors
    assert_allclose(pickle.loads(pickle.dumps(fit)).forecast(1).low, fit.forecast(1).low)


def test_cells_that_leave_the_scores_open():
    x = X.copy()
    x[:4, 4:] = x[4:, :4] = np.nan
    with pytest.warns(tk.DisconnectedWarning):
        apart = tk.bilinear(x, main="rows", ridge=0)
    x[3, 4] = X[3, 4]
    for fit, cure in (apart, "each block by"), (tk.bilinear(x, main="rows", ridge=0), "lower rank"):
        for report in fit.score_errors, fit.stability, partial(fit.forecast, 1):
            with pytest.raises(ValueError, match=cure):
                report()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.additive(np.ones((3, 3, 3))).forecast(1), "has 3 axes"),
        (lambda: tk.additive([1, 2, 3]).stability(), "has 1 axis"),
        (lambda: tk.median_polish(X).forecast(1), "use additive"),
        (lambda: tk.bilinear(X, 0, main="rows").forecast(1), "raise the rank"),
        (lambda: tk.additive(X * [1, 1, *[np.nan] * 6]).forecast(1), "three columns whose"),
        (lambda: tk.additive(X).forecast(0), "steps must be at least 1"),
        (lambda: tk.additive(X).forecast(1, level=95), "level must lie"),
        (lambda: tk.additive(X).forecast(10**12), "ask for fewer"),
    ],
)
def test_refusals_name_the_cure(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_rows_seen_once_have_no_slope_and_leave_the_others_alone(rng):
    index, slopes = rng.normal(0, 3, 12), rng.normal(1, 0.2, 40)
    x = rng.normal(np.outer(slopes, index), 0.1)
    once = np.where(np.arange(12) == rng.integers(12, size=(30, 1)), index, np.nan)
    fit = tk.bilinear(np.vstack([x, once]), main="rows")
    found, errors = fit.scores("mean")[0][:, 0], fit.score_errors("mean")[0][:, 0]
    np.testing.assert_allclose(found[:40], slopes / slopes.mean(), atol=0.05)
    assert np.isnan(found[40:]).all() and np.isfinite(errors[:40]).all()
    report = fit.stability()
    assert not report.wins[40:].any() and (report.count[40:] == 1).all()


def test_a_forecast_warns_of_counts_that_lack_fit(rng):
    rates = np.exp(rng.normal(6 + np.outer(rng.random(10), np.linspace(0, 1, 15)), 0.2))
    with pytest.warns(tk.DispersionWarning, match="select_rank"):
        tk.bilinear(rng.poisson(rates), main="rows", family="poisson").forecast(2)
