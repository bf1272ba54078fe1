from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tablekit as tk
from tablekit._core.losses.robust import Bisquare

MAINS = {"both": (1, 1), "rows": (1, 0), "columns": (0, 1), "none": (0, 0)}


def planted(rng, n=8, m=6):
    u = np.c_[rng.normal(1, 0.5, n), rng.normal(0.5, 1, n)]
    return rng.normal(size=(n, 1)) + u * [3, 1.5] @ rng.normal(size=(2, m))


def flat(pair):
    return np.concatenate(pair, axis=None)


def test_digbys_slopes_and_their_errors():
    wheat = pd.read_csv(Path(__file__).parents[1] / "reference" / "digby.csv")
    table = tk.Table.from_long(wheat, axes=["gen", "env"], value="yield")
    fit = tk.bilinear(table, main="rows", ridge=0)
    slopes, index = fit.scores("mean")
    # Digby's table 2, as agridat quotes it. His slopes average 0.996.
    published = np.array([0.953, 0.739, 1.082, 1.024, 1.142, 0.877, 1.089, 0.914, 1.196, 0.947])
    assert_allclose(slopes[1], published / published.mean(), atol=1e-3)
    assert_allclose(slopes @ index.T, fit.u * fit.d @ fit.v.T)
    # R's gnm(yield ~ gen + Mult(gen, env)), by the delta method from its vcov.
    by_gnm = [
        0.06697,
        0.06648,
        0.08206,
        0.08196,
        0.06783,
        0.06818,
        0.069,
        0.11606,
        0.06932,
        0.08186,
    ]
    assert_allclose(fit.score_errors("mean")[0][1], by_gnm, atol=1e-5)


def by_differences(fit, weights, scaling):
    """The covariance of the fitted table, carried through a numerical derivative of the scores."""
    (n, m), (row, column), main = weights.shape, MAINS[fit._model.main], fit._model.main
    left, right = np.c_[np.ones((n, column)), fit.u], np.c_[np.ones((m, row)), fit.v]
    u, d, _ = np.linalg.svd(np.c_[np.kron(np.eye(n), right), np.kron(left, np.eye(m))])
    tangent = u[:, : np.count_nonzero(d > 1e-9)]
    precision = tangent.T * weights.ravel() @ tangent
    roots = tangent @ np.linalg.cholesky(fit.scale * np.linalg.inv(precision))
    fitted = fit.predict(tk.grid(range(n), range(m)), link=True)

    def scores(change):
        return flat(tk.bilinear(fitted + change.reshape(n, m), 2, main=main).scores(scaling))

    moves = [(scores(1e-6 * root) - scores(0 * root)) / 1e-6 for root in roots.T]
    return np.linalg.norm(moves, axis=0)


@pytest.mark.parametrize("kind", ["complete", "holes and weights", "counts"])
@pytest.mark.parametrize(
    ("main", "scaling"),
    [("both", "symmetric"), ("rows", "mean"), ("columns", "rows"), ("none", "sum")],
)
def test_errors_equal_a_numerical_delta_method(rng, kind, main, scaling):
    truth = planted(rng)
    x, weights = rng.normal(truth, 0.1), np.ones(truth.shape)
    if kind == "counts":
        x = rng.poisson(1000 * np.exp(truth / 8))
        fit = tk.bilinear(x, 2, main=main, family="poisson", exposure=1000, ridge=0)
        weights = fit.fitted()
    elif kind == "complete":
        fit = tk.bilinear(x, 2, main=main)
    else:
        weights = rng.uniform(0.5, 2, x.shape) * (1 - np.eye(*x.shape, 3))
        fit = tk.bilinear(x, 2, main=main, weights=weights, ridge=0)
    expected = by_differences(fit, weights, scaling)
    assert_allclose(flat(fit.score_errors(scaling)), expected, rtol=1e-3)


def test_errors_are_the_spread_in_simulation(rng):
    truth = planted(rng, 12, 10)
    fits = [tk.bilinear(rng.normal(truth, 0.3), 2, main="rows") for _ in range(300)]
    spread = np.std([flat(fit.scores("columns")) for fit in fits], axis=0)
    errors = np.mean([flat(fit.score_errors("columns")) for fit in fits[:100]], axis=0)
    # A spread from 300 draws is itself uncertain by 4%.
    assert_allclose(errors, spread, rtol=0.15)
    assert np.mean(errors / spread) == pytest.approx(1, abs=0.04)


def test_what_has_no_score_has_no_error(rng):
    x = rng.normal(planted(rng), 0.1)
    x[2] = np.nan
    rows, columns = tk.bilinear(x, 4, ridge=0.5).score_errors()
    assert np.isnan(rows[2]).all() and np.isnan(columns[:, -1]).all()
    assert np.isfinite(columns[:, 0]).all()
    assert tk.additive(x).score_errors()[0].shape == (8, 0)


def test_a_ridge_that_is_only_rounding_leaves_errors(tmp_path):
    x = np.array([[0, np.nan, 1], [1, 1, np.nan], [3, np.nan, np.nan]])
    fit = tk.bilinear(x, 2, family="poisson")
    fit.save(tmp_path / "fit.npz")
    assert np.isfinite(fit.score_errors()[0][:, 0]).all()


def test_a_component_of_no_size_does_not_overflow(tmp_path):
    x = np.tile([0.0, 1, 2], (6, 1))
    fit = tk.bilinear(x, main="columns", robust=True, random=True)
    fit.save(tmp_path / "fit.npz")
    # Its size is zero or rounding, by the BLAS. Either way its unit vector must be unknown.
    errors = fit.score_errors()[0]
    assert fit.d[0] < 1e-15 and (np.isnan(errors) | (np.isfinite(errors) & (errors > 0.1))).all()
    assert (np.isnan(errors) == (fit.d[0] == 0)).all()


def test_a_fit_that_rejects_every_cell_says_so_and_can_be_saved(rng, tmp_path):
    fit = tk.bilinear(rng.normal(planted(rng), 0.1), robust=True)
    fit = replace(fit, _model=fit._model._replace(family=Bisquare(1e-12)))
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match="rejects every cell"):
        fit.score_errors()


def test_slopes_need_rows_that_do_not_cancel(rng):
    fit = tk.bilinear(planted(rng))
    for method in fit.scores, fit.score_errors:
        with pytest.raises(ValueError, match=r"scaling='mean'.*main='rows'"):
            method("mean")
