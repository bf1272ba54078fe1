"""Which way maps lie, and what their colours and heights span."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import LogNorm
from numpy.testing import assert_allclose

import tablekit as tk

RNG = np.random.default_rng(0)
AGE, YEAR = (one.ravel() for one in np.mgrid[0:100:5, 2000:2006])
DEATHS = RNG.poisson(2e4 * np.exp(AGE / 10 - 11))
LONG = {"age": AGE, "year": YEAR, "deaths": DEATHS, "people": np.full(len(AGE), 2e4)}
TABLE = tk.Table.from_long(LONG, axes=["age", "year"], value="deaths", exposure="people")
SMOOTH = tk.smooth_table(TABLE, k=3, family="poisson")


def drawn(picture, *arguments, **options):
    return picture(*arguments, ax=plt.subplots()[1], **options)


def mesh_of(*arguments, **options):
    return drawn(tk.plot.surface, *arguments, **options).collections[0]


def test_rates_are_on_a_log_scale_where_zero_is_not_missing():
    rates = DEATHS.reshape(20, 6) / 2e4
    for mesh in mesh_of(TABLE), mesh_of(rates):
        assert isinstance(mesh.norm, LogNorm)
        assert_allclose(mesh.get_array()[rates > 0], rates[rates > 0])
        assert (rates == 0).any() and (mesh.norm(mesh.get_array()[rates == 0]) < 0).all()
    assert isinstance(mesh_of(SMOOTH).norm, LogNorm)
    assert not isinstance(mesh_of(TABLE, log=False).norm, LogNorm)
    assert not isinstance(mesh_of(RNG.random((9, 9))).norm, LogNorm)


def test_replicated_counts_are_pooled():
    data = {"a": [0, 0, 1], "b": [0, 0, 0], "n": [1, 9, 2], "e": [1, 99, 4]}
    table = tk.Table.from_long(data, axes=["a", "b"], value="n", exposure="e")
    assert_allclose(mesh_of(table).get_array(), [[0.1], [0.5]])


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize(("what", "method"), [("mean", "predict"), ("standard_error",) * 2])
def test_link_and_what(link, what, method):
    ax = drawn(tk.plot.surface, SMOOTH, at={"year": 2001}, link=link, what=what)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, getattr(SMOOTH, method)(tk.grid(x, [2001]), link=link)[:, 0])
    assert ax.get_yscale() == ("linear" if link else "log")


def test_colours_span_the_data_and_not_the_margin():
    points = RNG.normal(size=(60, 2)) @ [[1, 1], [0.05, -0.05]]
    fit = tk.thin_plate(points, points[:, 0] - points[:, 1], k=5, lam=1)
    mesh, sites = drawn(tk.plot.surface, fit).collections
    assert mesh.get_array().max() > 3 * fit.fitted().max()
    cell = np.ptp(points) / 100
    assert_allclose(mesh.get_clim(), [fit.fitted().min(), fit.fitted().max()], atol=cell)
    assert_allclose(np.sort(sites.get_offsets(), axis=0), np.sort(points, axis=0))


@pytest.mark.parametrize("fit", [SMOOTH, tk.additive(TABLE, family="poisson")])
def test_counts_show_deviance_residuals_and_ages_run_upwards(fit):
    ax = drawn(tk.plot.residuals, fit)
    assert_allclose(ax.collections[0].get_array().ravel(), fit.residuals(kind="deviance"))
    assert_allclose(ax.get_ylim(), [-2.5, 97.5])


def test_identifiers_are_evenly_spaced_and_still_run_upwards():
    table = tk.Table(RNG.random((600, 2)), labels=[np.r_[:500, 10**5 : 10**6 : 9000], None])
    ax = drawn(tk.plot.surface, table)
    assert_allclose(ax.get_ylim(), [-0.5, 599.5])


def test_the_callers_log_axis_is_kept():
    ax = plt.subplots(subplot_kw={"xscale": "log"})[1]
    assert tk.plot.surface(SMOOTH, at={"age": 50}, ax=ax).get_xscale() == "log"


def test_a_cube_is_sliced_to_a_map():
    labels = {"time": [1, 2, 3], "Lon": [0, 10, 20, 30], "Lat": [70, 60, 50]}
    cube = tk.Table(RNG.normal(size=(3, 4, 3)), labels=labels)
    fit = tk.additive(cube)
    for ax, values in [
        (drawn(tk.plot.surface, cube), cube.values[1]),
        (drawn(tk.plot.residuals, fit, at={"time": 3}), fit.residuals()[2]),
    ]:
        assert_allclose(ax.collections[0].get_array(), values.T[::-1])
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("Lon", "Lat")
        assert_allclose(ax.get_aspect(), 2)


def test_bad_options():
    with pytest.raises(ValueError, match="what='error'"):
        tk.plot.surface(SMOOTH, what="error")
    with pytest.raises(ValueError, match="for a fit"):
        tk.plot.surface(TABLE, link=True)
    with pytest.raises(ValueError, match="above zero"):
        tk.plot.surface(SMOOTH, link=True, log=True)
    with pytest.raises(ValueError, match="three or more axes"):
        tk.plot.residuals(SMOOTH, at={"age": 5})
