import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk


def test_labels_survive_ufuncs_and_transposition():
    phones = tk.datasets.phones()
    frame = (2 * np.log(phones)).T.to_pandas()
    assert frame.loc[1951, "Africa"] == 2 * np.log(895)
    assert (frame.index.name, frame.columns.name) == ("year", "continent")
    assert_array_equal((phones - phones.to_pandas()[::-1]).values, 0)
    assert phones.to_xarray().sel(year=1961, continent="Asia") == 9053
    assert phones.to_polars().row(1) == ("N.Amer", 1956, 60423)


def test_holds_its_array_without_a_copy():
    x = np.ones((3, 4), np.float32)
    assert tk.Table(x).values is x
    assert np.shares_memory(tk.Table(pd.DataFrame(x, copy=False)).values, x)


def test_pandas_in_pandas_out():
    frame = tk.datasets.city_temperatures().to_pandas()
    fit = tk.bilinear(frame, 2)
    assert fit.col.idxmax() == "Laredo" and fit.v[1].idxmax() == "Caribou"
    pd.testing.assert_frame_equal(fit.fitted() + fit.residuals(), frame)


def test_xarray_in_xarray_out(rng):
    cube = xr.DataArray(rng.normal(size=(8, 7, 6)), {"x": np.arange(8) / 2}, ["x", "y", "z"])
    assert tk.additive(cube).effects[2].dims == ("z",)
    weights = xr.DataArray(rng.uniform(1, 2, cube.shape), cube.coords, cube.dims)
    fit = tk.smooth_table(
        cube, k={"x": 5, "y": 4, "z": 3}, weights=weights.transpose("z", "x", "y")
    )
    xr.testing.assert_allclose(fit.fitted() + fit.residuals(), cube)
    assert_allclose(fit.coef, tk.smooth_table(cube, k=[5, 4, 3], weights=weights.values).coef)
    assert fit.predict(tk.grid(z=[0], y=[1, 2], x=[0.3])).sizes == {"x": 1, "y": 2, "z": 1}


def test_a_wide_polars_frame():
    fit = tk.additive(pl.DataFrame({"a": [1, 2, None], "b": [3.0, 4.0, 5.0]}))
    assert fit.predict(2, "a") == pytest.approx(3)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
def test_long_levels_are_sorted_and_null_labels_missing(frame):
    data = {
        "a": ["q", "p", None, "q", "p"],
        "b": [20, 10, 10, 10, 20],
        "y": [4.0, 1.0, 99.0, 3.0, 2.0],
    }
    table = tk.Table.from_long(frame(data), axes=["a", "b"], value="y")
    assert [list(labels) for labels in table.labels] == [["p", "q"], [10, 20]]
    fit = tk.additive(table)
    assert_allclose(fit.fitted(), [4, 1, np.nan, 3, 2])
    assert fit.n_obs == 4 and "5 observations" in repr(table)


def test_long_levels_keep_their_categorical_order():
    order, sizes = ["small", "unused", "large"], ["large", "small"]
    for frame in (
        pd.DataFrame({"size": pd.Categorical(sizes, order), "y": [2, 1]}),
        pl.DataFrame({"size": pl.Series(sizes, dtype=pl.Enum(order)), "y": [2, 1]}),
    ):
        fit = tk.additive(tk.Table.from_long(frame, axes="size", value="y"))
        assert list(fit.labels[0]) == ["small", "large"]
        assert_allclose(fit.row, [-0.5, 0.5])


def test_long_errors_name_the_column():
    with pytest.raises(ValueError, match="'b'"):
        tk.Table.from_long({"a": [1], "y": [1]}, axes=["a", "b"], value="y")
    with pytest.raises(TypeError, match="column 'a' mixes"):
        tk.Table.from_long({"a": [1, "x"], "y": [1, 2]}, axes="a", value="y")


def test_labels_stay_text_in_notebooks():
    table = tk.Table(np.eye(3), labels=[["<b>", "a&b", "c"], None], names=["<i>", "j"])
    fit = tk.additive(table)
    for shown in (table, fit.summary(), fit.anova()):
        html = shown._repr_html_()
        assert "&lt;i&gt;" in html and "<i>" not in html and "<b>" not in html


def test_a_huge_table_prints_briefly():
    assert len(repr(tk.Table(np.broadcast_to(1.0, (10**6, 10**6)))).splitlines()) < 25


def test_fits_are_frozen():
    fit = tk.bilinear(np.eye(4))
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.converged = False
    with pytest.raises(ValueError, match="read-only"):
        fit.row[0] = 1


def test_ufuncs_work_in_float64_and_by_label():
    assert (tk.Table(np.uint8([255])) + 1).values == 256
    frame = tk.datasets.phones().to_pandas()
    assert_allclose((tk.Table(frame) - frame.mean()[::-1]).values, frame - frame.mean())
    wide = pl.DataFrame({"a": [1, 5], "b": [7, 3]})
    assert_array_equal((tk.Table(wide) - wide.select("b", "a")).values, 0)


def test_a_stacked_series_is_a_long_table():
    frame = tk.datasets.city_temperatures().to_pandas()
    pd.testing.assert_series_equal(
        tk.additive(frame.stack()).residuals(), tk.additive(frame).residuals().stack()
    )


def test_odd_label_columns():
    ids = pl.DataFrame({"a": [2**60 + 1, 2**60 + 2, None], "y": [1, 2, 3]})
    assert tk.Table.from_long(ids, axes="a", value="y").labels[0].tolist() == [2**60 + 1, 2**60 + 2]
    assert tk.Table.from_long(
        {"a": pd.cut([1, 2, 9], 2), "y": [1, 2, 3]}, axes="a", value="y"
    ).shape == (2,)
    with pytest.raises(ValueError, match="too many"):
        tk.Table.from_long({i: [1] for i in range(66)}, axes=range(65), value=65)
