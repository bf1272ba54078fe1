import numpy as np
import pytest
from numpy.testing import assert_allclose

import tablekit as tk


def noisy(rng, n, m, rank):
    return rng.normal(2 * rng.normal(size=(n, rank)) @ rng.normal(size=(rank, m)))


@pytest.mark.parametrize("method", ["auto", "cross_validation"])
@pytest.mark.parametrize(("shape", "rank"), [((25, 15), 0), ((25, 15), 2), ((400, 300), 5)])
def test_finds_the_planted_rank(rng, method, shape, rank):
    assert tk.select_rank(noisy(rng, *shape, rank), method=method).rank == rank


def test_holes_call_for_cross_validation(rng):
    x = np.where(rng.random((40, 30)) < 0.2, np.nan, noisy(rng, 40, 30, 2))
    assert tk.select_rank(x).method == "cross_validation"
    assert len(tk.bilinear(x, "auto").d) == 2
    with pytest.raises(ValueError, match="complete table"):
        tk.select_rank(x, method="bootstrap")


def test_published_maize_p_values(rng):
    """Forkman and Piepho (2014): 9 genotypes, 20 environments. The test needs only the sizes."""
    d = [5922.59, 3070.19, 2552.58, 2320.23, 1758.36, 1313.37, 792.362, 757.12]
    u, v = (np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, 8))])[0][:, 1:] for n in (9, 20))
    selection = tk.select_rank(u * d @ v.T)
    assert_allclose(selection.pvalue[:5], [0, 0.156, 0.272, 0.046, 0.111], atol=0.012)
    assert selection.rank == 1


def test_bootstrap_equals_direct_simulation(rng):
    x = rng.normal(size=(90, 70))
    selection = tk.select_rank(x, main="none", max_rank=1)
    squares = np.linalg.svd(rng.normal(size=(1500, 90, 70)), compute_uv=False) ** 2
    direct = np.mean(squares[:, 0] / squares.sum(axis=1) >= selection.evidence.statistic[0])
    assert selection.pvalue[0] == pytest.approx(direct, abs=0.04)


def test_gollob_agrees_with_the_anova(rng):
    x = noisy(rng, 10, 8, 1)
    assert_allclose(
        tk.select_rank(x, method="gollob").pvalue[1], tk.bilinear(x, 2).anova().pvalue[3]
    )


@pytest.mark.parametrize("holes", [0, 0.05])
def test_strong_components_of_one_size_do_not_mask_each_other(rng, holes):
    x = rng.normal(50 * np.kron(np.eye(5), np.ones((4, 2))))
    assert tk.select_rank(np.where(rng.random(x.shape) < holes, np.nan, x)).rank == 4


def test_masking_in_a_table_too_large_to_list(rng):
    x = rng.normal(50 * np.kron(np.eye(14), np.ones((300, 1))) @ np.eye(14, 15))
    x[:, :14] -= x[:, :14].mean(axis=0)
    assert tk.select_rank(x, main="none").rank == 13


@pytest.mark.parametrize(("holes", "count"), [(0, 200), (0.1, 40)])
def test_noise_seldom_gets_a_component(rng, holes, count):
    tables = np.where(rng.random((count, 7, 6)) < holes, np.nan, rng.normal(size=(count, 7, 6)))
    # Three standard errors above 6%.
    allowed = 0.06 + 3 * (0.06 / count) ** 0.5
    assert np.mean([tk.select_rank(x).rank > 0 for x in tables]) < allowed


def counts(rng, mean, theta=None, strength=0.0, shape=(16, 12)):
    """With uneven levels and exposure, and one component of this size on the log scale."""
    exposure = rng.lognormal(0, 0.5, shape)
    product = np.outer(*(rng.permutation(np.linspace(-1, 1, n)) for n in shape))
    log_rates = (
        rng.normal(0, 0.7, (shape[0], 1)) + rng.normal(0, 0.7, shape[1]) + strength * product
    )
    means = mean * exposure * np.exp(log_rates)
    return rng.poisson(rng.gamma(theta, means / theta) if theta else means), exposure


def rank_of_counts(y, exposure, **options):
    return tk.select_rank(y, family="poisson", exposure=exposure, **options).rank


@pytest.mark.parametrize(("mean", "theta"), [(20, None), (0.2, None), (20, 1)])
def test_counts_without_interaction_seldom_get_one(rng, mean, theta):
    ranks = [rank_of_counts(*counts(rng, mean, theta), max_rank=1, rng=rng) for _ in range(40)]
    assert np.mean(ranks) < 0.05 + 3 * (0.05 / 40) ** 0.5


@pytest.mark.parametrize(
    ("mean", "theta", "strength"), [(20, None, 0.5), (1, None, 2), (20, 3, 1.5)]
)
def test_a_component_of_counts_is_found(rng, mean, theta, strength):
    tables = (counts(rng, mean, theta, strength) for _ in range(10))
    assert sum(rank_of_counts(*table, max_rank=1) for table in tables) >= 8


def test_one_row_of_counts_is_enough_for_a_component(rng):
    means = np.full((20, 15), 50.0)
    means[0] *= np.exp(np.linspace(-1, 1, 15))
    assert rank_of_counts(rng.poisson(means), None, alpha=0.001) == 1


def test_counts_in_any_form_get_one_answer(rng):
    y, exposure = counts(rng, 20, strength=1)
    y[3], exposure[5, 5] = 0, 0
    dense = tk.select_rank(y, family="poisson", exposure=exposure)
    # Each cell as two records, which share its count and its exposure.
    half, (row, column) = rng.binomial(y, 0.5), np.tile(np.indices(y.shape).reshape(2, -1), 2)
    long = {
        "i": row,
        "j": column,
        "y": np.ravel([half, y - half]),
        "e": np.ravel([exposure / 2] * 2),
    }
    table = tk.Table.from_long(long, axes=["i", "j"], value="y", exposure="e")
    split = tk.select_rank(table, family="poisson")
    assert (dense.method, dense.rank, split.rank) == ("permutation", 1, 1)
    assert_allclose(split.evidence.statistic, dense.evidence.statistic, rtol=0.02)
    assert len(tk.bilinear(y, "auto", family="poisson", exposure=exposure).d) == 1


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (np.ones((4, 4)), {"exposure": 2}, "needs a count family"),
        (np.ones((4, 4)), {"method": "permutation"}, "does not suit family='gaussian'"),
        (np.ones((4, 4)), {"family": "poisson", "method": "gollob"}, "use method='auto'"),
        (np.zeros((4, 4)), {"family": "poisson"}, "every count in table is zero"),
        (-np.eye(4), {"family": "poisson"}, "-1 at row 0, column 0"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(ValueError, match=message):
        tk.select_rank(table, **options)
