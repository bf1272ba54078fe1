"""Memory maps, Zarr and Dask give the answers of arrays in memory, in little memory."""

import os
import tracemalloc
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import tablekit as tk

FITS = {
    "polish": tk.median_polish,
    "groups": lambda x, **options: tk.median_polish_groups(
        x, np.arange(x.shape[0]) * 7 % 50, **options
    ),
    "additive": tk.additive,
    "bilinear": tk.bilinear,
    "smooth": lambda x, **options: tk.smooth_table(x, k=12, **options),
}
every_fit = pytest.mark.parametrize("name", FITS)


def table(n=900, m=700, holes=0.1):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, m), np.float32)
    x += np.outer(np.linspace(-3, 3, n, dtype="f4"), np.sin(np.linspace(0, 5, m, dtype="f4")))
    x[rng.random(x.shape, np.float32) < holes] = np.nan
    return x


@contextmanager
def two_workers(default=False):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=default) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with two_workers() as client:
        yield client


@every_fit
@pytest.mark.parametrize("holes", [0, 0.1])
@pytest.mark.parametrize("store", ["memmap", "zarr"])
def test_stores(tmp_path, name, holes, store):
    x = table(holes=holes)
    if store == "zarr":
        held, out = (
            zarr.open(f"{tmp_path}/{c}", mode="w", shape=x.shape, chunks=(c, 300), dtype="f4")
            for c in (250, 400)
        )
    else:
        held, out = (np.memmap(tmp_path / part, "f4", "w+", shape=x.shape) for part in "xy")
    held[...] = x
    assert FITS[name](held).residuals(out=out) is out
    assert_allclose(out[...], FITS[name](x).residuals(), atol=1e-5)


@every_fit
def test_dask_on_the_local_scheduler_stays_lazy(name):
    x = table(300, 200)
    lazy = xr.DataArray(da.from_array(x, (110, 90)), dims=["a", "b"])
    residuals = FITS[name](lazy).residuals()
    assert residuals.chunks and residuals.dims == ("a", "b")
    assert_allclose(residuals, FITS[name](x).residuals(), atol=1e-6)


@every_fit
def test_a_cluster_equals_memory(client, tmp_path, name):
    x = table(300, 200)
    da.from_array(x, (150, 100)).to_zarr(tmp_path / "x")
    with dask.config.set(scheduler=client):
        residuals = FITS[name](da.from_zarr(tmp_path / "x")).residuals().compute()
    assert_allclose(residuals, FITS[name](x).residuals(), atol=1e-6)


def test_a_polish_computes_each_local_chunk_once():
    x, computed = table(1500, 1200), []

    def counted(chunk):
        computed.append(chunk.shape)
        return chunk

    lazy = da.from_array(x, (500, 400)).map_blocks(counted, meta=np.empty((0, 0), x.dtype))
    assert_allclose(tk.median_polish(lazy).row, tk.median_polish(x).row)
    assert len(computed) == 9


def test_points_on_a_cluster(client, rng):
    x = rng.random((20_000, 2))
    y = rng.poisson(np.exp(np.sin(5 * x[:, 0]) + x[:, 1])).astype(float)
    x[5, 0] = y[9] = np.nan
    with dask.config.set(scheduler=client):
        fit = tk.smooth_points(
            da.from_array(x, (6000, 2)), da.from_array(y, 7000), k=8, family="poisson"
        )
        fitted = fit.fitted().compute()
    assert_allclose(fitted, tk.smooth_points(x, y, k=8, family="poisson").fitted(), rtol=1e-7)


@pytest.mark.parametrize("name", ["polish", "bilinear"])
def test_a_worker_dies_mid_fit(name):
    x = table(300, 200)

    def kill(step):
        if step == 2:
            os.kill(min(client.run(os.getpid).values()), 9)

    # A restarted worker is sent Dask's settings, which must therefore hold no client.
    with two_workers(default=True) as client:
        fit = FITS[name](da.from_array(x, (150, 100)), progress=kill)
    assert_allclose(fit.row, FITS[name](x).row, atol=1e-6)


def peak(call):
    call()  # imports are not the fit's memory
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@every_fit
@pytest.mark.parametrize("holes", [0, 0.1])
def test_a_table_is_never_copied(name, holes):
    x = table(5000, 4000, holes)
    assert peak(lambda: FITS[name](x, workers=1)) < x.nbytes / 8


@pytest.mark.parametrize("fitter", [tk.additive, tk.median_polish, tk.bilinear])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_long_tables_are_never_dense(rng, fitter):
    n = 200_000
    data = {
        "i": rng.integers(20_000, size=n),
        "j": rng.integers(20_000, size=n),
        "y": rng.normal(size=n),
    }
    assert (
        peak(lambda: fitter(tk.Table.from_long(data, axes=["i", "j"], value="y"), max_iter=5))
        < 30 * 8 * n
    )


def test_points_never_form_a_design_matrix(rng):
    x, y = rng.random((1_000_000, 2)), rng.normal(size=1_000_000)
    assert peak(lambda: tk.smooth_points(x, y, k=30, workers=1)) < 5 * y.nbytes
