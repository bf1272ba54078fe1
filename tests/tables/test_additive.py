import naive
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import tablekit as tk


def test_known_mean():
    assert tk.additive(tk.datasets.city_temperatures()).overall == pytest.approx(56.00119, abs=1e-5)


@pytest.mark.parametrize("shape", [(7,), (6, 9), (300, 3), (4, 5, 6), (3, 2, 4, 3)])
@pytest.mark.parametrize("holes", [0, 0.15])
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_dense_least_squares(rng, shape, holes, weighted):
    x = np.where(rng.random(shape) < holes, np.nan, rng.normal(5, size=shape))
    weights = rng.uniform(0.1, 4, shape) if weighted else None
    fit = tk.additive(x, weights=weights)
    assert_allclose(fit.fitted(), naive.additive(x, weights), atol=1e-8)
    assert_allclose([np.nansum(effect) for effect in fit.effects], 0, atol=1e-10)


@pytest.mark.parametrize("shape", [(1500, 700), (9, 100_000), (90, 80, 70)])
@pytest.mark.parametrize("order", "CF")
def test_many_blocks(rng, shape, order):
    x = np.asarray(rng.normal(size=shape), order=order)
    fit = tk.additive(x)
    assert_allclose(fit.row, x.reshape(len(x), -1).mean(axis=1) - x.mean(), atol=1e-12)
    assert_allclose(fit.residuals() + fit.fitted(), x, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "axes"), [("abc", ["a", "b", "c"]), ("ab", ["a", "b"]), ("nested", ["nest", "a", "b"])]
)
@pytest.mark.filterwarnings("ignore::tablekit.DisconnectedWarning")
def test_equals_lm(from_r, name, axes):
    table = tk.Table.from_long(problems.unbalanced(), axes=axes, value="y", weight="w")
    fit = tk.additive(table)
    anova, (df, ss, _, statistic, pvalue) = fit.anova(), from_r[f"lm {name} anova"]
    if name == "ab":
        # Replicates split the residual as the interaction does in R.
        assert_allclose(
            [anova.df, anova.ss, anova.statistic, anova.pvalue], [df, ss, statistic, pvalue]
        )
    else:
        assert_allclose(fit.fitted(), from_r[f"lm {name} fitted"], atol=1e-8)
        assert_allclose([*anova.df[:3], anova.df[3:].sum()], df)
        assert_allclose([*anova.ss[:3], anova.ss[3:].sum()], ss)


def test_confounded_effects_are_nan():
    fit = tk.additive(tk.Table.from_long(problems.unbalanced(), axes=["nest", "a", "b"], value="y"))
    assert np.isnan(fit.effects[0]).all() and np.isnan(fit.effects[1]).all()
    assert np.isfinite(fit.effects[2]).all()
    assert np.isnan(fit.predict([0, 1], 0, 0)).tolist() == [False, True]


@pytest.mark.parametrize("n_axes", [2, 3])
def test_a_long_chain_meets_its_normal_equations(rng, n_axes):
    row = rng.integers(6000, size=60_000)
    codes = [
        row,
        row // 3 + rng.integers(2, size=len(row)),
        row // 5 + rng.integers(3, size=len(row)),
    ]
    columns = dict(enumerate(codes), y=rng.normal(np.sin(row / 50) + codes[1] / 100))
    fit = tk.additive(tk.Table.from_long(columns, axes=list(range(n_axes)), value="y"))
    assert fit.converged and fit.n_iter < 50
    for code in codes[:n_axes]:
        assert_allclose(np.bincount(code, fit.residuals()), 0, atol=1e-6)


def test_says_when_the_equations_do_not_hold(rng):
    x = np.where(rng.random((30, 30)) < 0.7, np.nan, rng.normal(size=(30, 30)))
    with pytest.warns(tk.ConvergenceWarning):
        assert not tk.additive(x, max_iter=1).converged


@pytest.mark.parametrize("fitter", [tk.additive, tk.median_polish, tk.bilinear])
def test_disconnected_blocks(rng, fitter):
    x = np.full((9, 8), np.nan)
    x[:5, :4], x[5:, 4:] = rng.normal(size=(5, 4)), rng.normal(size=(4, 4))
    with pytest.warns(tk.DisconnectedWarning) as caught:
        fit = fitter(x)
    assert (len(caught), fit.n_components) == (1, 2)
    assert (np.isnan(fit.fitted()) == np.isnan(x)).all()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_sparse_keeps_zeros_and_duplicates(layout):
    rows, columns, values = [0, 0, 0, 1, 1], [0, 0, 1, 0, 1], [0.0, 2.0, 0.0, 5.0, 4.0]
    matrix = {
        "coo": sparse.coo_array((values, (rows, columns))),
        "csr": sparse.csr_array((values, columns, [0, 3, 5])),
        "csc": sparse.csr_array((values, columns, [0, 3, 5])).T,
    }[layout]
    assert_allclose(
        tk.additive(tk.Table.from_sparse(matrix)).residuals(), [-1, 1, 0, 0, 0], atol=1e-12
    )
    assert matrix.nnz == 5


def test_predict_pairs_labels():
    table = tk.datasets.city_temperatures()
    fit = tk.additive(table)
    assert_allclose(
        fit.predict(["Feb", "Jan"], ["Laredo", "Atlanta"]), fit.fitted()[[1, 0], [0, 2]]
    )
    with pytest.raises(ValueError, match="'Paris'"):
        fit.predict("Jan", "Paris")


@pytest.mark.parametrize("holes", [0, 0.1])
def test_nonadditivity_is_the_f_test_of_squared_fitted_values(rng, holes):
    x = np.exp(rng.normal(size=(9, 1)) / 3 + rng.normal(size=7) / 3 + rng.normal(0, 0.02, (9, 7)))
    x[rng.random(x.shape) < holes] = np.nan
    seen, fitted = ~np.isnan(x), naive.additive(x)
    design = np.column_stack([naive.indicators(np.nonzero(seen), x.shape), fitted[seen] ** 2])
    left = np.sum((x[seen] - design @ np.linalg.lstsq(design, x[seen])[0]) ** 2)
    ss, df = np.nansum((x - fitted) ** 2) - left, seen.sum() - 16
    test = tk.nonadditivity(x)
    assert_allclose([test.ss, test.pvalue], [ss, stats.f.sf(ss * df / left, 1, df)], rtol=1e-5)
    assert abs(test.power) < 0.2
