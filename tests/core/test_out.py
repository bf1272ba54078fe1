"""`out=` never overwrites an input, however that was opened, and takes whatever is separate."""

import os
import shutil

import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk

X = np.random.default_rng(0).uniform(1, 9, (12, 6))
RESIDUALS = tk.additive(X).residuals()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused():
    return pytest.raises(ValueError, match="out overlaps the data")


def check(data, same, separate):
    """As values, as weights, and as the data of a fit that is asked about others."""
    for fit in tk.additive(data), tk.smooth_table(X, weights=data, k=3):
        for call in fit.residuals, fit.fitted, lambda out, fit=fit: fit.residuals(X + 1, out=out):
            with refused():
                call(out=same)
    assert_array_equal(same[...], X)
    tk.additive(data).residuals(out=separate)
    assert_allclose(separate[...], RESIDUALS, atol=1e-12)


def test_wrong_kinds_of_out():
    fit = tk.additive(X)
    for out in np.empty(3), np.empty(X.shape, int), pd.DataFrame(X):
        with pytest.raises(ValueError, match=r"floating-point array of shape \(12, 6\)"):
            fit.residuals(out=out)
    with pytest.raises(TypeError, match="out is a Dask array"):
        fit.residuals(out=da.zeros(X.shape))


@pytest.mark.parametrize(
    "wrap", [np.asarray, np.ma.array, xr.DataArray, tk.Table, lambda x: pd.DataFrame(x, copy=False)]
)
def test_interleaved_arrays_in_memory(wrap):
    both = np.stack([X, X], axis=-1)
    check(wrap(both[..., 0]), both[..., 0], both[..., 1])
    check(wrap(both[..., 0]), xr.DataArray(both[..., 0]), xr.DataArray(both[..., 1]))


@pytest.mark.parametrize("path", ["x.npy", "./x.npy", "soft.npy", "hard.npy"])
@pytest.mark.parametrize("wrap", [lambda x: x, np.asarray, xr.DataArray])
def test_two_maps_of_one_file(path, wrap):
    np.save("x.npy", [X, X, X])
    os.symlink("x.npy", "soft.npy")
    os.link("x.npy", "hard.npy")
    data, planes = np.load("x.npy", "r")[1], np.load(path, "r+")
    check(wrap(data), planes[1], planes[2])
    later = np.memmap(path, float, "r+", planes.offset + X.nbytes, (2, *X.shape))
    check(wrap(data), later[0], later[1])
    with refused():
        tk.additive(data).residuals(out=planes.reshape(-1, 6)[1:13])
    tk.additive(data).residuals(out=np.load(path, "c")[1])


ZARR = {
    "relative": lambda: zarr.open("t.zarr/x", mode="r"),
    "absolute": lambda: zarr.open(os.path.abspath("t.zarr/x"), mode="r"),
    "url": lambda: zarr.open(f"file://{os.path.abspath('t.zarr/x')}", mode="r"),
    "link": lambda: zarr.open("link/x", mode="r"),
    "group": lambda: zarr.open("t.zarr", mode="r")["x"],
    "dask": lambda: da.from_zarr("t.zarr/x"),
    "dask, inlined": lambda: (da.from_zarr("t.zarr/x", inline_array=True) + 0).rechunk(5),
    "xarray": lambda: xr.open_zarr("t.zarr", chunks=None, consolidated=False).x,
    "xarray and dask": lambda: xr.open_zarr("link", consolidated=False).x.rename("z") * 1,
}


@pytest.mark.parametrize("opened", ZARR.values(), ids=ZARR)
def test_zarr(opened):
    xr.Dataset({name: (("a", "b"), X) for name in "xy"}).to_zarr("t.zarr", consolidated=False)
    os.symlink("t.zarr", "link")
    check(opened(), *(zarr.open(f"t.zarr/{name}", mode="r+") for name in "xy"))


def test_zarr_in_memory():
    first, equal = zarr.array(X), zarr.array(X)
    check(first, zarr.open(first.store, mode="r+"), equal)
    check(da.from_zarr(first), first, zarr.array(X))


NETCDF = {
    "variable": lambda file: file["x"],
    "dask": lambda file: da.from_array(file["x"], 6, name=False, lock=True),
    "xarray": lambda file: xr.open_dataset(xr.backends.NetCDF4DataStore(file)).x,
    "xarray and dask": lambda file: NETCDF["xarray"](file).chunk(6),
}


@pytest.mark.parametrize("opened", NETCDF.values(), ids=NETCDF)
def test_netcdf(opened):
    xr.Dataset({name: (("a", "b"), X) for name in "xy"}).to_netcdf("t.nc")
    with netCDF4.Dataset("t.nc", "r+") as file:
        check(opened(file), file["x"], file["y"])


@pytest.mark.parametrize("engine", ["netcdf4", "scipy", None])
def test_a_netcdf_file_that_is_opened_again(engine):
    xr.Dataset({name: (("a", "b"), X) for name in "xy"}).to_netcdf("t.nc", engine="scipy")
    shutil.copy("t.nc", "copy.nc")
    with xr.open_dataset("t.nc", engine=engine) if engine else netCDF4.Dataset("t.nc") as file:
        fit = tk.additive(file["x"])
    with netCDF4.Dataset("./t.nc", "r+") as again, netCDF4.Dataset("copy.nc", "r+") as copy:
        with refused():
            fit.residuals(out=again["x"])
        for out in again["y"], copy["x"]:
            fit.residuals(out=out)
            assert_allclose(out[...], RESIDUALS)


@pytest.mark.parametrize("name", ["x", "hard", "soft", "virtual"])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: da.from_array(x, 6, name=False)])
def test_hdf5(name, wrap):
    h5py = pytest.importorskip("h5py")
    with h5py.File("t.h5", "w") as file, h5py.File(os.path.abspath("t.h5"), "r+") as again:
        file["x"] = file["y"] = X
        file["hard"], file["soft"] = file["x"], h5py.SoftLink("/x")
        layout = h5py.VirtualLayout(X.shape, float)
        layout[...] = h5py.VirtualSource(file["x"])
        file.create_virtual_dataset("virtual", layout)
        check(wrap(file[name]), again["x"], again["y"])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("smooth", [tk.smooth_points, tk.thin_plate])
def test_the_arrays_of_points(rng, smooth, dtype):
    x, y, weights, new, free = rng.uniform(1, 2, (40, 5)).astype(dtype).T
    fit = smooth(x, y, weights=weights, k=5)
    for out in x, y, weights:
        for call in fit.fitted, fit.predict, lambda out: fit.standard_error(new, out=out):
            with refused():
                call(out=out)
    for at in new, tk.grid(new), pd.Series(new, copy=False):
        with refused():
            fit.predict(at, out=new)
    with refused():
        fit.residuals((x, new), out=new)
    assert_allclose(fit.predict(new, out=free), fit.predict(new), rtol=1e-6)


def test_inputs_that_were_copied_are_spared_too(rng):
    coords, y, exposure = np.arange(20.0), rng.poisson(9, 20), np.full(20, 2.0)
    backwards = pd.Series(exposure, range(19, -1, -1), copy=False)
    fit = tk.smooth_table(pd.Series(y), coords=coords, family="poisson", exposure=backwards, k=4)
    for out in coords, exposure:
        with refused():
            fit.predict(out=out)
    with refused():
        tk.additive(tk.Table.from_long({"a": coords, "y": y}, axes="a", value="y")).fitted(
            out=coords
        )


def test_a_transformed_table_is_separate_from_its_source():
    x = X.copy()
    tk.additive(np.log(tk.Table(x))).residuals(out=x)
    assert_allclose(x, tk.additive(np.log(X)).residuals())


def test_points_from_a_file_that_has_been_closed():
    h5py = pytest.importorskip("h5py")
    with h5py.File("t.h5", "w") as file:
        file["x"] = file["free"] = X[:, 0]
        fit = tk.smooth_points(file["x"], X[:, 1], k=3)
    with h5py.File("t.h5", "r+") as file:
        fit.fitted(out=file["free"])
        with refused():
            fit.fitted(out=file["x"])


@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_a_small_data_array_needs_its_file_no_more(engine):
    xr.DataArray(X).to_netcdf("t.nc", engine=engine)
    with xr.open_dataarray("t.nc", engine=engine) as data:
        fit = tk.additive(data)
    fit.fitted(out=np.empty(X.shape))
    xr.DataArray(X).to_netcdf("t.nc", engine=engine)  # refused if the file is held
    os.remove("t.nc")
    assert_allclose(fit.fitted(out=np.empty(X.shape)), X - RESIDUALS)


def test_a_group_in_a_closed_file():
    xr.DataArray(X, name="x").to_netcdf("t.nc", group="g/h")
    with xr.open_dataarray("t.nc", group="g/h") as data:
        fit = tk.additive(data)
    with netCDF4.Dataset("t.nc", "r+") as file, refused():
        fit.fitted(out=file["g/h/x"])


def test_anonymous_hdf5_datasets():
    with pytest.importorskip("h5py").File("t.h5", "w") as file:
        data, other = (file.create_dataset(None, data=X) for _ in range(2))
        check(data, data, other)
