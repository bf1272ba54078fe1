import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk
from tablekit.tables.reports.winners import winners


def wricke(x):
    return np.sum((x - x.mean(axis=0) - x.mean(axis=1, keepdims=True) + x.mean()) ** 2, axis=1)


@pytest.mark.parametrize("main", ["both", "rows", "columns", "none"])
def test_a_complete_table_by_the_textbook(rng, main):
    x = rng.normal(size=(9, 7))
    fit = tk.bilinear(x, 2, main=main)
    report, fitted = fit.stability(), fit.fitted()
    assert_allclose(report.mean, fitted.mean(axis=1))
    assert_allclose(report.ecovalence, wricke(x))
    assert_allclose(report.waas, np.average(np.abs(fit.u) * fit.d**0.5, axis=1, weights=fit.d**2))
    assert_array_equal(report.wins, np.bincount(fitted.argmax(axis=0), minlength=9))


def test_replicates_are_pooled_into_cells(rng):
    row, column = np.repeat(np.indices((6, 5)).reshape(2, -1), rng.integers(1, 4, 30), axis=1)
    plots = pd.DataFrame({"row": row, "column": column, "area": rng.uniform(1, 2, len(row))})
    plots["count"] = rng.poisson(3000 * plots.area * np.exp(row * column / 10))
    cells, options = plots.groupby(["row", "column"]), {"axes": ["row", "column"], "value": "count"}
    fit = tk.bilinear(tk.Table.from_long(plots, **options))
    assert_allclose(fit.stability().ecovalence, wricke(cells["count"].mean().unstack().to_numpy()))
    fit = tk.bilinear(tk.Table.from_long(plots, **options, exposure="area"), family="poisson")
    rates = (cells["count"].sum() / cells.area.sum()).unstack().to_numpy()
    assert_allclose(fit.stability().ecovalence, wricke(np.log(rates)), rtol=0.01)
    assert_allclose(fit.stability().mean, fit.means().mean)


def test_holes_do_not_make_a_row_look_steady(rng):
    x = rng.normal(size=(600, 12))
    x[:300][rng.random((300, 12)) < 0.5] = np.nan
    thin, full = np.nanmean(tk.additive(x).stability().ecovalence.reshape(2, -1), axis=1)
    assert thin == pytest.approx(full, rel=0.15)  # three standard errors


def test_empty_levels_win_nothing(rng):
    x = rng.normal(-5, 1, (6, 5))
    x[1], x[:, 2] = np.nan, np.nan
    for fit in tk.bilinear(x), tk.additive(x, random=True), tk.median_polish(x):
        report = fit.stability()
        assert report.wins.sum() == 4 and report.wins[1] == 0
        assert np.isnan([report.ecovalence[1], report.waas[1]]).all()


@pytest.mark.parametrize("width", [1, 3, 8])
def test_the_search_for_winners_misses_none(rng, width):
    rows, columns = rng.normal(2, np.arange(1, width + 1), (2, 2000, width))
    assert_array_equal(winners(rows, columns), (columns @ rows.T).argmax(axis=1))
