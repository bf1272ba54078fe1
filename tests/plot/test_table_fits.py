import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tablekit as tk

TEMPS = tk.datasets.city_temperatures()


def slope(ax):
    x, y = ax.lines[0].get_data()
    return (y[1] - y[0]) / (x[1] - x[0])


@pytest.mark.parametrize("method", [tk.additive, tk.median_polish, tk.bilinear])
def test_heat_map_is_the_residuals_on_a_centred_scale(method):
    values = TEMPS.values.copy()
    values[2, 3] = np.nan
    fit = method(values)
    ax = tk.plot.residuals(fit)
    mesh = ax.collections[0]
    assert_allclose(mesh.get_array().filled(np.nan), fit.residuals(), atol=1e-12)
    assert mesh.norm.vmin == -mesh.norm.vmax
    assert ax.yaxis_inverted()


def test_a_huge_sparse_table_is_never_made_dense():
    n = 50_000
    rows, columns = np.r_[:n, [0] * n], np.r_[[0] * n, :n]
    values = np.random.default_rng(0).normal(5, size=2 * n)
    table = tk.Table.from_sparse(sparse.coo_array((values, (rows, columns))))
    fit = tk.additive(table)
    assert max(tk.plot.residuals(fit).collections[0].get_array().shape) <= 500
    assert len(tk.plot.diagnostic(fit).collections[0].get_offsets()) == 20_000


def test_a_long_table_keeps_its_levels_where_there_is_room():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(142, 12)))
    drawn = tk.plot.residuals(tk.additive(frame.stack())).collections[0].get_array()
    assert_allclose(drawn, tk.additive(frame).residuals())


def test_a_large_figure_has_more_room():
    fit = tk.additive(np.random.default_rng(0).normal(size=(700, 5)))
    ax = tk.plot.residuals(fit, ax=plt.subplots(figsize=(4, 12))[1])
    assert ax.collections[0].get_array().shape == (700, 5)


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("outlier", [-30, 30])
def test_merged_cells_keep_the_extreme(long, outlier):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 12)))
    frame.iloc[1234, 5] = outlier
    fit = tk.additive(frame.stack() if long else frame)
    mesh, marks = tk.plot.residuals(fit).collections
    residuals = np.asarray(fit.residuals())
    assert_allclose(
        [mesh.get_array().min(), mesh.get_array().max()], [residuals.min(), residuals.max()]
    )
    assert_allclose(marks.get_offsets()[-1], [5, 1234], atol=3)


def test_three_axes_are_drawn_against_fitted_values():
    fit = tk.additive(np.random.default_rng(0).normal(size=(3, 4, 5)))
    points = tk.plot.residuals(fit).collections[0].get_offsets()
    assert_allclose(points, np.c_[fit.fitted().ravel(), fit.residuals().ravel()])


@pytest.mark.parametrize("draw", [tk.plot.residuals, tk.plot.diagnostic])
def test_a_saved_fit_takes_its_data_back(draw):
    fit = pickle.loads(pickle.dumps(tk.additive(TEMPS)))
    with pytest.raises(ValueError, match="data="):
        draw(fit)
    assert draw(fit, data=TEMPS).collections


def test_diagnostic_agrees_with_tukeys_test():
    fit = tk.additive(TEMPS)
    ax = tk.plot.diagnostic(fit)
    x, y = ax.collections[0].get_offsets().data.T
    assert_allclose(x, np.outer(fit.row, fit.col).ravel() / fit.overall)
    assert_allclose(y, fit.residuals().ravel())
    assert_allclose([x @ y / (x @ x), 1 - tk.nonadditivity(TEMPS).power], slope(ax))


@pytest.mark.parametrize("method", [tk.additive, tk.median_polish])
def test_a_product_suggests_the_logarithm(method):
    ax = tk.plot.diagnostic(method(np.outer([1, 2, 4, 7, 9], [2, 3, 5, 6, 11])))
    assert ax.lines[0].get_label() == "slope 1.00, suggested power 0.00"


@pytest.mark.parametrize("scaling", ["symmetric", "rows", "columns"])
def test_biplot_products_are_the_interaction(scaling):
    fit = tk.bilinear(TEMPS, 3)
    ax = tk.plot.biplot(fit, components=(3, 1), scaling=scaling)
    rows, columns = (dots.get_offsets().data for dots in ax.collections[:2])
    assert_allclose(rows @ columns.T, (fit.u * fit.d * [1, 0, 1]) @ fit.v.T, atol=1e-12)
    assert ax.get_aspect() == 1


@pytest.mark.parametrize("main", ["both", "rows", "columns", "none"])
def test_one_component_is_drawn_against_means(main):
    fit = tk.bilinear(TEMPS, main=main)
    ax = tk.plot.biplot(fit)
    for axis, scores in enumerate(fit.scores()):
        expected = np.c_[fit.fitted().mean(axis=1 - axis), scores]
        assert_allclose(ax.collections[axis].get_offsets(), expected)


def test_bad_input():
    for draw in tk.plot.residuals, tk.plot.diagnostic, tk.plot.biplot:
        with pytest.raises(TypeError, match="fit must be"):
            draw(TEMPS)
    with pytest.raises(ValueError, match="kind='raw'"):
        tk.plot.residuals(tk.additive(TEMPS), kind="raw")
    with pytest.raises(ValueError, match="overall value of 0"):
        tk.plot.diagnostic(tk.additive(TEMPS - TEMPS.values.mean()))
    with pytest.raises(ValueError, match="row and column effects"):
        tk.plot.diagnostic(tk.bilinear(TEMPS, main="rows"))
    with pytest.raises(ValueError, match="no components"):
        tk.plot.biplot(tk.additive(TEMPS))
    for components in 0, 3, (1, 1), (1, 2, 2):
        with pytest.raises(ValueError, match="components"):
            tk.plot.biplot(tk.bilinear(TEMPS, 2), components=components)


def test_the_biplot_says_that_a_component_was_shrunk_away():
    ax = tk.plot.biplot(tk.bilinear(TEMPS, 2, ridge=20))
    assert "shrunk" not in ax.get_xlabel() and "shrunk to zero" in ax.get_ylabel()
