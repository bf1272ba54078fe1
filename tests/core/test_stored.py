"""Arrays in files mean what their own libraries take them to mean."""

import tracemalloc

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import tablekit as tk

X = np.random.default_rng(0).normal(5, size=(12, 6)).round(2)
X[X > 6.2] = np.nan
ENCODINGS = {
    "fill": {"_FillValue": -999.0},
    "single precision": {"_FillValue": 1e20, "dtype": "f4"},
    "missing value": {"missing_value": -1.0, "_FillValue": None},
    "packed": {"_FillValue": -99, "dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0},
}
ZARR_3 = hasattr(zarr, "create_array")


@pytest.fixture(params=["netCDF4", "h5py", "zarr", "zarr format 2"])
def store(request, tmp_path):
    def write(values, encoding=ENCODINGS["fill"]):
        data, path = xr.DataArray(values).to_dataset(name="v"), str(tmp_path / "file")
        if request.param.startswith("zarr"):
            options = {"zarr_format": 2} if ZARR_3 and request.param != "zarr" else {}
            data.to_zarr(path, encoding={"v": encoding}, consolidated=False, **options)
            return zarr.open(path, mode="r")["v"]
        data.to_netcdf(path, encoding={"v": encoding})
        file = (pytest.importorskip("h5py").File if request.param == "h5py" else netCDF4.Dataset)(
            path
        )
        request.addfinalizer(file.close)
        return file["v"]

    return write


@pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=ENCODINGS)
def test_fill_values_are_missing(store, encoding):
    held = store(X, encoding)
    for fitter in (
        tk.additive,
        tk.median_polish,
        lambda x: tk.median_polish_groups(x, np.arange(12) % 2),
        lambda x: tk.additive(np.log(tk.Table(x))),
        lambda x: tk.additive(np.eye(12, 6), weights=x),
    ):
        assert_allclose(fitter(held).residuals(), fitter(X).residuals(), atol=1e-5)


def test_fill_values_among_points(store):
    x, other = X.ravel(), np.arange(72.0)
    held = store(x)
    assert_allclose(tk.smooth_points(held, other).coef, tk.smooth_points(x, other).coef)
    assert_allclose(tk.smooth_points(other, held).coef, tk.smooth_points(other, x).coef)
    with pytest.raises(ValueError, match="coordinate nan"):
        tk.smooth_table(other, coords=[held])


def test_zarrs_own_fill_value_is_data():
    assert tk.additive(zarr.array(np.eye(4))).n_obs == 16


@pytest.fixture(scope="module", params=["netcdf4", "zarr"])
def large(request, tmp_path_factory):
    """An array, and the same in a file."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "file"
    x = rng.normal(np.outer(np.linspace(-3, 3, 2400), np.linspace(0, 2, 2000))).round(1)
    data = xr.DataArray(x, {"b": np.arange(2000)}, ("a", "b"), name="v")
    if request.param == "zarr":
        data.to_dataset().to_zarr(path, encoding={"v": {"chunks": (400, 400)}}, consolidated=False)
    else:
        data.to_netcdf(path)
    options = {"consolidated": False} if request.param == "zarr" else {}
    with xr.open_dataset(path, engine=request.param, **options) as file:
        yield data, file.v


def test_a_data_array_stays_in_its_file(large):
    data, stored = large
    tracemalloc.start()
    fit = tk.additive(stored, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 3
    xr.testing.assert_allclose(fit.residuals(), tk.additive(data).residuals())


@pytest.mark.parametrize(
    "result",
    [
        lambda x: tk.median_polish(x, max_iter=1).row,
        lambda x: tk.median_polish_groups(x, np.arange(600) % 2, max_iter=1).residuals(),
        lambda x: tk.additive(tk.Table(x).T).row,
        lambda x: (tk.Table(x) * 2).to_xarray(),
        lambda x: tk.smooth_table(x, k=4).refit(x.T[::-1].T).coef,
        lambda x: tk.additive(x).residuals(x.T),
    ],
)
@pytest.mark.filterwarnings("ignore::tablekit.ConvergenceWarning")
def test_a_data_array_in_a_file_equals_one_in_memory(large, result):
    data, stored = (one[:600] for one in large)
    assert_allclose(result(stored), result(data), atol=1e-9)


@pytest.fixture(params=["h5py", "zarr"])
def with_attributes(request, tmp_path):
    def write(values, attributes):
        if request.param == "zarr":
            held = zarr.array(values)
        else:
            file = pytest.importorskip("h5py").File(tmp_path / "file", "w")
            request.addfinalizer(file.close)
            held = file.create_dataset("v", data=values)
        held.attrs.update(attributes)
        return held

    return write


@pytest.mark.parametrize("name", ["_FillValue", "missing_value"])
@pytest.mark.parametrize(
    ("dtype", "cell", "marker", "missing"),
    [
        ("u1", 0, np.nan, False),
        ("u1", 241, -9999, False),
        ("u1", 241, [-9999, 241], True),
        ("i2", 0, 0.5, False),
        ("f4", 0, 1e-60, False),
        ("f4", 0, 1e60, False),
        ("f4", -99.9, -99.9, True),
        ("f8", 0, "NaN", False),
        ("f8", 0, "none", False),
        ("i2", -9999, "-9999", True),
        ("i8", 2**63 - 1, str(2**63 - 1), True),
        ("i8", 2**63 - 2, str(2**63 - 1), False),
    ],
)
def test_a_marker_matches_only_itself(with_attributes, name, dtype, cell, marker, missing):
    held = with_attributes(np.array([[cell, 1, 2], [3, 4, 6]], dtype), {name: marker})
    assert tk.additive(held).n_obs == 6 - missing


def test_an_unreadable_marker_is_named(with_attributes):
    with pytest.raises(ValueError, match="missing_value is '-99 or -88'"):
        tk.additive(with_attributes(X, {"missing_value": "-99 or -88"}))


@pytest.mark.parametrize(
    "more", [{}, {"scale_factor": 0.5}, {"_FillValue": -1}, {"_FillValue": 255}], ids=str
)
def test_unsigned_integers_stored_as_signed(with_attributes, more):
    x = np.array([[255, 1, 200], [3, 128, 6]], "u1")
    held = with_attributes(x.view("i1"), {"_Unsigned": "true", **more})
    expected = np.where(
        (x == 255) & ("_FillValue" in more), np.nan, x * more.get("scale_factor", 1)
    )
    fit = tk.additive(held)
    assert_allclose(fit.fitted() + fit.residuals(), expected)
