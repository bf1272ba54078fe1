"""Polars, Arrow and xarray give what pandas gives, or an error that names the cause."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import tablekit as tk

X = np.random.default_rng(0).normal(9, size=(12, 6))
A, B = np.indices(X.shape).reshape(2, -1)
Y = X.ravel() + A**2 / 9
LETTERS = np.array(list("lkjihgfedcba"))
CATEGORICALS = {
    "numbers": pd.Categorical(A),
    "ordered numbers": pd.Categorical(A, range(11, -1, -1), ordered=True),
    "ordered text": pd.Categorical(LETTERS[A], list("lkjXYZihgfedcba"), ordered=True),
    "nulls": pd.Categorical.from_codes(A - 1, LETTERS, ordered=True),
}


def in_polars(frame):
    labels = [None if label != label else label for label in frame.a]
    a = pl.Series(labels, dtype=pl.Enum(list(frame.a.cat.categories)))
    return pl.DataFrame({"a": a, "b": B, "y": Y})


LIBRARIES = {
    "Arrow": pa.table,
    "Arrow in pieces": lambda frame: pa.concat_tables([pa.table(frame)[:9], pa.table(frame)[9:]]),
    "pandas on Arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": in_polars,
}


@pytest.mark.parametrize(
    ("library", "kind"),
    [(a, b) for a in LIBRARIES for b in CATEGORICALS if a != "Polars" or "numbers" not in b],
)
def test_categoricals_as_in_pandas(library, kind):
    frame = pd.DataFrame({"a": CATEGORICALS[kind], "b": B, "y": Y})
    frames = frame, LIBRARIES[library](frame)
    tables = [tk.Table.from_long(one, axes=["a", "b"], value="y") for one in frames]
    assert list(tables[0].labels[0]) == list(tables[1].labels[0])
    for smooth in (
        lambda i: tk.smooth_table(tables[i], k=4, lam=1.0),
        lambda i: tk.smooth_table(tables[i].to_pandas(), k=4, lam=1.0),
        lambda i: tk.smooth_points({"a": frames[i]["a"]}, Y, k=5, lam=1.0),
    ):
        assert_allclose(smooth(1).fitted(), smooth(0).fitted())


def test_values_in_an_arrow_dictionary():
    frame = pa.table({"a": A, "y": pa.array(Y).dictionary_encode()})
    assert_allclose(tk.Table.from_long(frame, axes="a", value="y").values, Y)


def test_a_lazy_frame_is_named():
    lazy = pl.DataFrame({"a": A, "y": Y}).lazy()
    for call in (
        lambda: tk.additive(lazy),
        lambda: tk.additive(X, weights=lazy),
        lambda: tk.Table.from_long(lazy, axes="a", value="y"),
        lambda: tk.smooth_points(lazy, Y),
        lambda: tk.smooth_points(A, Y).predict(lazy),
    ):
        with pytest.raises(TypeError, match=r"LazyFrame is lazy; call its collect\(\)"):
            call()


DAYS = pd.date_range("2020-01-01", periods=2)
NEW_YEAR = datetime.datetime(2020, 1, 1)


@pytest.mark.parametrize(
    ("labels", "first"),
    [
        (DAYS.as_unit("s"), NEW_YEAR),
        (np.array(["2020-01", "2020-02"], "M8[M]"), NEW_YEAR.date()),
        (np.array([3, 4], "m8[D]"), datetime.timedelta(3)),
        (DAYS.to_period("D"), NEW_YEAR),
        (DAYS.tz_localize("Asia/Tokyo"), DAYS.tz_localize("Asia/Tokyo")[0]),
        (DAYS.tz_localize("+05:30"), DAYS.tz_localize("+05:30")[0]),
        (pd.interval_range(0, 2), "(0, 1]"),
        (pd.Index([None, "a"]), None),
        (pd.Index([1, "a"]), "1"),
        (pd.MultiIndex.from_tuples([(1, "a"), (2, "b")]), "(1, 'a')"),
        (pd.CategoricalIndex(["lo", "hi"], ["lo", "hi"], ordered=True), "lo"),
    ],
)
def test_labels_in_polars(labels, first):
    column = tk.Table([1, 2], labels=[labels]).to_polars()[:, 0]
    assert column[0] == first and column.dtype != pl.Object


def test_cftime_is_named():
    months = xr.date_range("2000", periods=12, freq="MS", calendar="noleap", use_cftime=True)
    data = xr.DataArray(X, {"t": months}, ("t", "s"))
    assert tk.additive(data).row.indexes["t"].equals(months)
    with pytest.raises(ValueError, match=r"cftime dates.*noleap.*convert_calendar"):
        tk.smooth_table(data)
    assert tk.smooth_table(data.convert_calendar("standard", "t", use_cftime=False)).converged
    assert tk.smooth_table(data, coords={"t": range(12)}).converged


@pytest.fixture
def data():
    coords = {"t": ("t", np.arange(12), {"units": "s"}), "lat": ("t", np.arange(12.0)), "h": 2}
    return xr.DataArray(X, coords, ("t", "s"), "heat", {"units": "K", "valid_min": 0})


@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_results_in_the_datas_units_say_so(data, tmp_path):
    table, smooth = tk.additive(data), tk.smooth_table(data, k=3)
    counts = tk.smooth_table(data.copy(data=X.round()), family="poisson", exposure=2.0, k=3)
    points = tk.smooth_points(data.lat, data[:, 0], k=3)
    table.save(tmp_path / "fit.npz")
    for result in (
        *(table.fitted(), table.residuals(), tk.load(tmp_path / "fit.npz").fitted()),
        *(smooth.residuals(), smooth.standard_error(), smooth.predict(tk.grid([1], [2]))),
        *(*smooth.interval(), counts.fitted(), points.fitted(), points.predict(data.lat)),
        tk.Table(data).T.to_xarray(),
    ):
        assert (result.name, result.attrs) == ("heat", {"units": "K"})
    for result in (
        *(smooth.predict(derivative=1), smooth.supported(), tk.bilinear(data).u),
        *(counts.predict(), counts.predict(link=True, exposure=2.0), counts.residuals("pearson")),
        tk.additive(np.log(tk.Table(data))).fitted(),
    ):
        assert (result.name, result.attrs) == (None, {})


def test_effects_keep_the_coordinates_of_their_axis(data):
    fit = tk.bilinear(data)
    assert set(fit.row.coords) == {"t", "lat", "h"} and fit.row.t.attrs == {"units": "s"}
    assert set(fit.v.coords) == {"h", "component"}


def test_later_labels_on_the_data_leave_results_alone(data):
    fit = tk.additive(data)
    data["t"] = data.t + 1950
    assert fit.fitted().t[0] == fit.row.t[0] == 0
