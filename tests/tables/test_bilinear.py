import naive
import numpy as np
import pandas as pd
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tablekit as tk

MAINS = ["both", "rows", "columns", "none"]


def planted(rng, n, m, rank=2):
    mains = rng.normal(size=(n, 1)) + rng.normal(size=m)
    return mains + rng.normal(size=(n, rank)) @ rng.normal(size=(rank, m))


def test_known_values():
    fit = tk.bilinear(tk.datasets.city_temperatures())
    assert fit.d == pytest.approx([28.8231], abs=1e-4)
    assert (fit.v.argmin(), fit.v.argmax()) == (0, 6)
    phones = tk.bilinear(np.log(tk.datasets.phones()))
    assert phones.d == pytest.approx([0.42], abs=1e-4)
    assert phones.labels[0][phones.u.argmax()] == "Asia"
    assert tk.bilinear(tk.datasets.bilinear_example(), 2).d == pytest.approx(
        [3.13, 0.06], abs=0.005
    )


@pytest.mark.parametrize("main", MAINS)
@pytest.mark.parametrize(
    ("shape", "rank"), [((8, 6), 0), ((8, 6), 5), ((400, 150), 3), ((7, 9000), 2)]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_complete_table_equals_the_svd(rng, main, shape, rank, weighted):
    x = rng.normal(planted(rng, *shape, 3), 0.3)
    fit = tk.bilinear(
        x, rank, main=main, weights=np.full(shape, 2.0) if weighted else None, tol=1e-9
    )
    fitted, d = naive.bilinear(x, rank, main)
    assert_allclose(fit.d, d, rtol=1e-7)
    assert_allclose(fit.fitted(), fitted, atol=1e-5)
    assert_allclose([fit.u.T @ fit.u, fit.v.T @ fit.v], [np.eye(rank)] * 2, atol=1e-10)
    if main in ("both", "columns"):
        assert_allclose(fit.u.sum(axis=0), 0, atol=1e-10)
    sums = {"rows": fit.u.sum(axis=0), "columns": fit.v.sum(axis=0)}
    assert (sums.get(main, (np.arange(shape[1]) - (shape[1] - 1) / 2) @ fit.v) > 0).all()


def test_components_of_very_different_sizes_and_none_at_all(rng):
    u, v = (np.linalg.qr(rng.normal(size=(n, 3)))[0] for n in (400, 300))
    assert_allclose(
        tk.bilinear(u * [1e6, 1, 1e-4] @ v.T, 3, main="none").d, [1e6, 1, 1e-4], rtol=1e-5
    )
    flat = tk.bilinear(np.add.outer(np.arange(400.0), np.arange(300.0)), 2)
    assert flat.converged and flat.d.max() < 1e-9
    assert_allclose(flat.u.T @ flat.u, np.eye(2), atol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_no_worse_than_gnm(from_r, seed):
    x, weights = problems.holed_table(seed)
    fit = tk.bilinear(x, 1 + seed % 2, weights=weights, ridge=0)
    assert np.nansum(weights * fit.residuals() ** 2) <= from_r[f"gnm {seed}"][0] * (1 + 1e-8)


@pytest.mark.parametrize("main", MAINS)
def test_ridge_fit_is_a_fixed_point_of_soft_thresholding(rng, main):
    x = rng.normal(planted(rng, 20, 15))
    x[rng.random(x.shape) < 0.2] = np.nan
    fit = tk.bilinear(x, 2, main=main, ridge=1.5, tol=1e-10)
    filled = np.where(np.isnan(x), fit.fitted(), x)
    assert_allclose(fit.d, naive.bilinear(filled, 2, main)[1] - 1.5, rtol=1e-6)
    assert_allclose(tk.bilinear(filled, 2, main=main, ridge=1.5).fitted(), fit.fitted(), atol=1e-6)


def test_default_ridge_does_not_run_away():
    x = [[1, 2, 3], [2, 3, 1], [3, 1, np.nan]]
    assert 0 < tk.bilinear(x).predict(2, 2) < 4
    with pytest.warns(tk.ConvergenceWarning, match="diverges"):
        assert not tk.bilinear(x, ridge=0).converged


def test_example_with_holes_stays_on_the_scale_of_the_data(rng):
    x = tk.datasets.bilinear_example().values
    errors = []
    for _ in range(200):
        holed = x.copy()
        holed.flat[rng.choice(30, 3, replace=False)] = np.nan
        errors.append(np.abs(tk.bilinear(holed, 2).fitted() - x).max())
    assert max(errors) < np.ptp(x) and np.median(errors) < 0.2


def test_sparse_noise_predicts_no_worse_than_additive(rng):
    cells = rng.choice(400 * 300, 9000, replace=False)
    i, j = np.divmod(cells, 300)
    y = rng.normal(rng.normal(size=400)[i] + rng.normal(size=300)[j])
    table = tk.Table.from_sparse(sparse.coo_array((y[:8000], (i[:8000], j[:8000]))))
    errors = [
        np.mean((f(table).predict(i[8000:], j[8000:]) - y[8000:]) ** 2)
        for f in (tk.bilinear, tk.additive)
    ]
    assert errors[0] <= 1.002 * errors[1]


def test_a_row_with_one_observation(rng):
    x = rng.normal(planted(rng, 12, 8, 1), 0.1)
    x[3, 1:] = np.nan
    shrunk = tk.bilinear(x)
    assert_allclose(shrunk.u[3], 0, atol=1e-6)
    exact = tk.bilinear(x, ridge=0)
    assert (np.isnan(exact.fitted()) == np.isnan(x)).all()
    assert exact.fitted()[3, 0] == pytest.approx(x[3, 0])
    assert np.isnan(exact.row[3]) and np.isnan(exact.u[3]).all()
    assert_allclose(exact.d, tk.bilinear(np.delete(x, 3, 0)).d)


def test_blocks_that_share_one_row_leave_their_product_open(rng):
    x = rng.normal(planted(rng, 11, 10, 1), 0.1)
    x[:5, 5:] = x[6:, :5] = np.nan
    assert (np.isnan(tk.bilinear(x, ridge=0).fitted()) == np.isnan(x)).all()


def test_robust_fit_shows_the_outlier():
    clean = np.log(tk.datasets.phones().values)
    x = clean.copy()
    x[5, 0] = np.log(89)
    fit = tk.bilinear(x, robust=True)
    assert fit.residuals()[5, 0] < -2 and fit.d[0] < 0.6
    assert np.median(np.abs(fit.fitted() - tk.bilinear(clean).fitted())) < 0.01
    assert np.isnan(fit.anova().pvalue).all()


@pytest.mark.parametrize("shape", [(60, 40), (300, 200)])
def test_robust_fit_is_nearly_as_good_as_clean_data(rng, shape):
    truth = planted(rng, *shape)
    clean = rng.normal(truth, 0.5)
    dirty = clean + (rng.random(shape) < 0.1) * rng.uniform(10, 50, shape) * rng.choice(
        [-1, 1, 1], shape
    )
    errors = [
        np.std(f.fitted() - truth)
        for f in (tk.bilinear(dirty, 2, robust=True), tk.bilinear(clean, 2))
    ]
    assert errors[0] < 1.3 * errors[1]


@pytest.mark.parametrize("main", ["rows", "both"])
def test_poisson_equals_gnm(from_r, main):
    deaths, exposure = problems.mortality()
    assert (deaths == 0).any()
    fit = tk.bilinear(deaths, main=main, family="poisson", exposure=exposure)
    assert_allclose(
        np.log(fit.fitted() / exposure).ravel("F"), from_r[f"gnm poisson {main}"], atol=1e-4
    )
    null = exposure * deaths.sum() / exposure.sum()
    assert fit.anova().deviance.sum() == pytest.approx(
        2 * np.sum(deaths * np.log(deaths.clip(1e-9) / null))
    )


def test_lee_carter_signs():
    deaths, exposure = problems.mortality()
    loadings, index = tk.bilinear(deaths, main="rows", family="poisson", exposure=exposure).scores(
        "sum"
    )
    assert (loadings > 0).all() and loadings.sum() == pytest.approx(1)
    assert index[0] > 0 > index[-1] and index.sum() == pytest.approx(0, abs=1e-8)


def test_a_poisson_row_of_zeros_harms_nothing():
    deaths, exposure = problems.mortality()
    options = {"main": "rows", "family": "poisson"}
    without = tk.bilinear(deaths[1:], exposure=exposure[1:], **options)
    deaths[0] = 0
    fit = tk.bilinear(deaths, exposure=exposure, **options)
    assert fit.converged and (fit.fitted()[0] == 0).all()
    assert_allclose(fit.row[1:], without.row, atol=1e-6)
    assert_allclose(fit.v, without.v, atol=1e-6)


@pytest.mark.parametrize("scaling", ["symmetric", "rows", "columns"])
def test_scores_multiply_to_the_interaction(rng, scaling):
    fit = tk.bilinear(rng.normal(size=(7, 6)), 2)
    rows, columns = fit.scores(scaling)
    assert_allclose(rows @ columns.T, fit.u * fit.d @ fit.v.T)


def test_anova_of_a_replicated_trial(rng):
    y = rng.normal(planted(rng, 6, 5)[:, :, None], 0.5, (6, 5, 3))
    i, j, _ = np.indices(y.shape).reshape(3, -1)
    anova = tk.bilinear(
        tk.Table.from_long({"g": i, "e": j, "y": y.ravel()}, axes=["g", "e"], value="y"), 2
    ).anova()
    assert anova.term.tolist() == ["g", "e", "component 1", "component 2", "residual", "error"]
    assert anova.df.tolist() == [5, 4, 8, 6, 6, 60]
    assert_allclose(anova.ss[2:4], 3 * naive.bilinear(y.mean(axis=2), 2)[1] ** 2)
    assert_allclose([anova.ss.sum(), anova.ss[-1]], [y.var() * 90, y.var(axis=2).sum() * 3])


@pytest.mark.parametrize(
    ("shape", "rank", "message"),
    [((5, 4), 4, "at most 3"), ((2, 9), 1, "more than two"), ((3, 3, 3), 1, "two axes")],
)
def test_impossible_ranks(rng, shape, rank, message):
    with pytest.raises(ValueError, match=message):
        tk.bilinear(rng.normal(size=shape), rank)


@pytest.mark.parametrize("long", [False, True])
def test_robust_with_holes_spares_clean_data(long):
    rng = np.random.default_rng(14)
    truth = 3 * np.outer(rng.normal(size=12), rng.normal(size=8))
    x = truth + 0.1 * rng.normal(size=truth.shape)
    x[rng.random(x.shape) < 0.15] = np.nan
    fit = tk.bilinear(pd.DataFrame(x).stack(future_stack=True) if long else x, robust=True)
    assert np.std(np.ravel(fit.fitted()) - truth.ravel()) < 0.2


@pytest.mark.filterwarnings("ignore::tablekit.DisconnectedWarning")
def test_each_disconnected_block_gets_its_interaction(rng):
    x = np.full((12, 12), np.nan)
    x[:6, :6], x[6:, 6:] = planted(rng, 6, 6, 1), planted(rng, 6, 6, 1)
    assert np.nanmax(np.abs(tk.bilinear(x, ridge=0).residuals())) < 1e-6


def test_degrees_of_freedom_are_never_negative():
    assert tk.bilinear([[1, 2, 3], [2, 3, 1], [3, 1, np.nan]], 2).anova().df.min() == 0


@pytest.mark.parametrize("ridge", ["auto", 0])
def test_joint_regression_on_a_rolling_trial(rng, ridge):
    """Slopes are near one, and each variety is grown in three of twenty years."""
    for _ in range(5):
        x = rng.normal(8 + np.outer(rng.normal(1, 0.15, 160), rng.normal(0, 2, 80)), 0.3)
        x[abs(np.arange(160)[:, None] // 8 - np.arange(80) // 4) > 1] = np.nan
        fits = tk.bilinear(x, main="rows", ridge=ridge), tk.additive(x)
        ours, additive = (np.nansum(fit.residuals() ** 2) for fit in fits)
        assert ours < additive and (fits[0].u > 0).all()


def test_sparse_counts_get_a_ridge_and_strong_ones_none(rng):
    for _ in range(5):
        product = np.outer(rng.normal(0, 0.7, 20), rng.normal(0, 0.7, 10))
        few, many = (
            tk.bilinear(rng.poisson(np.exp(m + product)), family="poisson") for m in (0, 6)
        )
        assert few.converged and few.ridge > 0 and few.d[0] < 2 * np.linalg.norm(product)
        assert many.ridge == 0


@pytest.mark.parametrize("main", MAINS)
def test_unit_weights_leave_the_anova_as_it_is(main):
    x = tk.datasets.city_temperatures().values
    fits = tk.bilinear(x, 2, main=main), tk.bilinear(x, 2, main=main, weights=np.ones(x.shape))
    assert_allclose(*(fit.anova().ss for fit in fits), rtol=1e-7)


@pytest.mark.parametrize("holes", [0, 0.2])
def test_the_anova_of_a_penalised_fit_is_sequential(rng, holes):
    x = np.where(rng.random((20, 15)) < holes, np.nan, rng.normal(planted(rng, 20, 15)))
    anova = tk.bilinear(x, 2, ridge=2).anova()
    left = [np.nansum(tk.bilinear(x, rank, ridge=2).residuals() ** 2) for rank in range(3)]
    assert_allclose(anova.ss[2:], [*-np.diff(left), left[-1]], rtol=1e-6)
    assert anova.ss.sum() == pytest.approx(np.nansum((x - np.nanmean(x)) ** 2))
    assert np.isnan(anova.pvalue).all()


def test_no_p_values_without_convergence(rng):
    x = np.where(rng.random((20, 15)) < 0.3, np.nan, rng.normal(planted(rng, 20, 15)))
    with pytest.warns(tk.ConvergenceWarning):
        fit = tk.bilinear(x, ridge=0, max_iter=1)
    assert fit.n_iter == 1 and np.isnan(fit.anova().pvalue).all()


def test_the_sign_of_a_gge_fit_ignores_the_order_of_the_columns(rng):
    x = rng.normal(planted(rng, 12, 7))
    forward, backward = (tk.bilinear(one, 2, main="columns") for one in (x, x[:, ::-1]))
    assert_allclose(forward.u, backward.u, atol=1e-9)


@pytest.mark.parametrize("holes", [0, 0.2])
def test_a_component_that_is_shrunk_away_is_zero_and_said_to_be(rng, holes):
    x = np.where(rng.random((30, 20)) < holes, np.nan, rng.normal(5 * planted(rng, 30, 20, 1)))
    fit = tk.bilinear(x, 3, ridge=15)
    assert fit.d[0] > 0 and fit.d[1:].tolist() == [0, 0]
    assert_allclose(fit.fitted(), tk.bilinear(x, 1, ridge=15).fitted(), atol=1e-4)
    assert_allclose(fit.u.T @ fit.u, np.eye(3), atol=1e-10)
    assert "shrunk components 2 to 3 to zero" in fit.summary() and "u2" not in fit.summary()
    assert fit.anova().ss[3:5].tolist() == fit.anova().df[3:5].tolist() == [0, 0]


def test_few_spare_cells_do_not_let_the_ridge_erase_strong_components(rng):
    for _ in range(10):
        truth = 3 * planted(rng, 12, 8)
        x = np.where(rng.random(truth.shape) < 0.4, np.nan, rng.normal(truth, 0.3))
        assert np.nanstd(tk.bilinear(x, 2).residuals()) < 0.5 * np.nanstd(
            tk.additive(x).residuals()
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_saturated_and_empty_tables_of_counts():
    x = np.array([[3, 5, np.nan], [np.nan, 4, 9], [np.nan, np.nan, 2]])
    assert np.nanmax(np.abs(tk.bilinear(x, family="poisson").residuals())) < 1e-4
    assert tk.select_rank(np.where(np.eye(4), 2.0, np.nan)).rank == 0
    with pytest.raises(ValueError, match="every count"):
        tk.bilinear(np.zeros((4, 4)), family="poisson")


def test_a_level_of_zero_counts_has_an_effect_of_minus_infinity():
    fit = tk.bilinear([[3, 0, 5, 2], [4, 0, 9, 1], [7, 0, 2, 6], [1, 0, 4, 8]], family="poisson")
    assert fit.col[1] == -np.inf and np.isnan(fit.v[1]).all()


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, lambda x: x + 1e11])
@pytest.mark.parametrize(
    ("shape", "rank"), [((403, 301), 3), ((301, 402), 2), ((30, 3001), 1), ((20_001, 5), 1)]
)
def test_large_complete_tables_equal_the_dense_svd(rng, form, shape, rank):
    x = form(rng.normal(size=shape) + np.outer(*(rng.normal(size=n) for n in shape)))
    centred = x.astype(float) - x[0, 0]
    centred -= centred.mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    fit = tk.bilinear(x, rank)
    assert fit.converged
    assert_allclose(fit.d, np.linalg.svd(centred, compute_uv=False)[:rank], rtol=1e-7)
