"""A time without a zone is read in the fit's, as pandas reads it."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk
from tablekit._core.labels import times

ZONE = "America/Los_Angeles"
# The clocks go back on the second day, so one hour comes twice.
INDEX = pd.date_range("2024-11-02", periods=72, freq="h", tz=ZONE, name="t")
HOURS = np.arange(72.0)
SERIES = pd.Series(HOURS, INDEX)
WHEN = "2024-11-03 15:00"
POLARS = pl.Series("t", INDEX.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
POLARS = POLARS.dt.convert_time_zone(ZONE)
COLUMNS = {
    "pandas": INDEX,
    "dateutil": INDEX.tz_convert(f"dateutil/{ZONE}"),
    "categorical": pd.Categorical(INDEX),
    "pandas on Arrow": INDEX.astype(pd.ArrowDtype(pa.timestamp("us", ZONE))),
    "Arrow": pa.chunked_array([pa.array(INDEX)]),
    "Polars": POLARS,
    "objects": list(INDEX.to_pydatetime()),
}
SPELLINGS = [
    [WHEN],
    ["2024-11-03T23:00Z"],
    [datetime.datetime.fromisoformat(WHEN)],
    np.array([WHEN], "M8[m]"),
    pd.to_datetime([WHEN]),
    pd.to_datetime([WHEN]).tz_localize(ZONE).tz_convert("Asia/Tokyo"),
    pl.Series([datetime.datetime.fromisoformat(WHEN)]),
]


def long(column):
    return tk.Table.from_long({"t": column, "y": HOURS}, axes="t", value="y")


FITS = {
    "points": lambda column: tk.smooth_points({"t": column}, HOURS, k=4),
    "thin plate": lambda column: tk.thin_plate({"t": column}, HOURS, k=6),
    "coords": lambda column: tk.smooth_table(HOURS, coords=[column], k=4),
    "labels": lambda column: tk.smooth_table(tk.Table(HOURS, labels=[column]), k=4),
    "levels": lambda column: tk.smooth_table(long(column), bases=tk.Whittaker(), lam=1.0),
    "factor": lambda column: tk.smooth_points({"t": column}, HOURS, bases=tk.Factor()),
    "additive": lambda column: tk.additive(long(column)),
}


@pytest.mark.parametrize("fitter", FITS.values(), ids=FITS)
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_every_spelling_of_a_time(tmp_path, fitter, column):
    fit = fitter(column)
    fit.save(tmp_path / "fit.npz")
    assert_allclose(fit.fitted(), HOURS, atol=1e-5)
    for one in fit, tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        for when in SPELLINGS:
            assert_allclose(one.predict(when), SERIES.loc[WHEN], atol=1e-5)
        assert_allclose(one.predict(column), HOURS, atol=1e-5)


def test_dates_grids_and_gaps():
    fit = tk.smooth_table(SERIES, k=4)
    assert_allclose(fit.predict([datetime.date(2024, 11, 4), None]), [49, np.nan])
    assert_allclose(fit.predict(tk.grid(t=pd.to_datetime([WHEN]))), 40)
    assert_allclose(fit.predict(np.array(["2024-11-04", "NaT"], "M8[D]")), [49, np.nan])


def test_a_time_that_clocks_repeat_or_skip_is_refused():
    fit = tk.smooth_table(SERIES, k=4)
    for when, fault in ("2024-11-03 01:30", "showed twice"), ("2025-03-09 02:30", "skipped"):
        with pytest.raises(ValueError, match=f"{ZONE} {fault}"):
            fit.predict([when])


def test_knots_and_bounds_are_read_in_the_zone():
    ends = ["2024-11-02", "2024-11-05"]
    aware = pd.to_datetime(ends).tz_localize(ZONE)
    for basis in (
        lambda at: tk.Cubic(knots=at),
        lambda at: tk.PSpline(bounds=at),
        lambda at: tk.Cyclic(period=at),
    ):
        k = basis(ends).k or 6
        fits = [tk.smooth_table(np.sin(SERIES), bases=basis(at), k=k) for at in (ends, aware)]
        assert_array_equal(fits[0].coef, fits[1].coef)


@pytest.mark.parametrize("zone", [ZONE, "Australia/Lord_Howe", "Pacific/Apia", "Asia/Kolkata"])
def test_clock_times_agree_with_pandas(zone):
    clock = pd.date_range("2011", "2012-06", freq="47min")
    expected = clock.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
    clock, expected = clock[expected.notna()], expected.dropna()
    assert_array_equal(times.from_clock(clock.to_numpy(), expected.tz, "x"), times.in_utc(expected))
