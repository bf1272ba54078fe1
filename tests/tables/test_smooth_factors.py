"""Bilinear fits whose effects and vectors are splines."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.special import xlogy

import tablekit as tk

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.accuracy.problems import population
from benchmarks.accuracy.scoring import score
from benchmarks.accuracy.tables import SCENARIOS, curves


def problem(shape=(30, 20), holes=0.3, seed=0, **model):
    return curves(np.random.default_rng(seed), shape, holes, **{"size": 0.7} | model)


def every(fit):
    return np.indices((len(fit.row), len(fit.col))).reshape(2, -1)


def assert_same_fit(a, b, noise=1.0):
    """`lam` is settled to a tenth of a standard error, which is a small part of the noise."""
    assert np.sqrt(np.nanmean((np.asarray(a) - b) ** 2)) < 0.02 * noise


@pytest.mark.parametrize("holes", [0.0, 0.3])
@pytest.mark.parametrize("main", ["both", "rows", "columns", "none"])
def test_each_side_is_a_penalised_fit_given_the_other(main, holes):
    """At rank 0 or without effects, nothing is turned, and the dense equations must hold."""
    table, rank = problem(holes=holes, main=main).table, int(main == "none")
    weights = np.random.default_rng(1).uniform(0.5, 2, table.shape) if holes else None
    bases = dict.fromkeys((0, 1), tk.Whittaker())
    fit = tk.bilinear(table, rank, main=main, smooth=bases, weights=weights, tol=1e-10)
    pulls = np.nan_to_num(fit.residuals()) * (1 if weights is None else weights)
    vectors = [fit.u[:, 0], fit.v[:, 0]] if rank else []
    bends = [np.diff(np.eye(n), 2, axis=0) for n in table.shape]
    for axis, (bend, lam) in enumerate(zip(bends, fit.lam)):
        if lam[0] == lam[0]:
            expected = lam[0] * bend.T @ bend @ fit.effects[axis]
            assert_allclose(pulls.sum(axis=1 - axis), expected, atol=1e-6)
        if rank:
            own, other = vectors[axis], vectors[1 - axis]
            left = (pulls.T if axis else pulls) @ other / fit.d[0] - lam[1] * bend.T @ bend @ own
            # What is left is a ridge: the other side's penalty, as nearly as REML has settled.
            theirs = fit.lam[1 - axis][1] * np.sum(np.diff(other, 2) ** 2)
            assert np.linalg.norm(left - theirs * own) < 0.2 * theirs
            if axis:  # which was solved last
                assert_allclose(left, (left @ own) * own, atol=1e-6)


def test_lam_is_that_of_smooth_table():
    table = problem((40, 25), main="rows", size=0.01).table + np.sin(np.arange(40) / 5)[:, None]
    fit = tk.bilinear(table, 0, main="rows", smooth=0)
    rows = np.indices(table.shape)[0].ravel()
    smooth = tk.smooth_points(rows, table.ravel(), k=40)
    assert_allclose([fit.lam[0][0], fit.edf], [np.ravel(smooth.lam)[0], smooth.edf], rtol=0.05)
    assert_allclose([fit.scale, fit.aic], [smooth.scale, smooth.aic], rtol=1e-3)
    errors = smooth.standard_error(np.arange(40.0))
    assert_allclose(fit.standard_error(np.arange(40), 0), errors, rtol=0.02)


@pytest.mark.parametrize(
    ("main", "smooth"), [("both", True), ("rows", 0), ("columns", True), ("none", 0)]
)
def test_form_and_invariances(main, smooth):
    table = problem(main=main, rank=2).table
    fit = tk.bilinear(table, 2, main=main, smooth=smooth)
    assert fit.converged and fit.d[0] > fit.d[1] > 0
    for vectors, centred in (
        (fit.u, main in ("both", "columns")),
        (fit.v, main in ("both", "rows")),
    ):
        assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-10)
        assert not centred or np.abs(vectors.sum(axis=0)).max() < 1e-10
    scaled = tk.bilinear(1e6 * table, 2, main=main, smooth=smooth)
    assert_same_fit(scaled.fitted() / 1e6, fit.fitted())
    assert_allclose(scaled.lam, fit.lam, rtol=0.05)  # the tolerance of its search
    other = {"rows": "columns", "columns": "rows"}.get(main, main)
    assert_same_fit(
        tk.bilinear(table.T, 2, main=other, smooth=smooth or 1).fitted().T, fit.fitted()
    )


@pytest.mark.parametrize("main", ["both", "rows"])
def test_complete_weighted_and_long_tables_agree(main):
    pd = pytest.importorskip("pandas")
    table = problem(holes=0.0, main=main, rank=2).table
    fit = tk.bilinear(table, 2, main=main, smooth=True)
    weighted = tk.bilinear(table, 2, main=main, smooth=True, weights=np.full(table.shape, 3.0))
    assert_same_fit(weighted.fitted(), fit.fitted())
    age, year = every(fit)
    frame = pd.DataFrame({"age": 5 * age, "year": 1990 + year, "y": table.ravel()})
    frame = frame.sample(frac=1, random_state=0)
    long = tk.bilinear(
        tk.Table.from_long(frame, axes=["age", "year"], value="y"), 2, main=main, smooth=True
    )
    assert_same_fit(long.predict(frame).sort_index(), fit.fitted().ravel())


def test_predictions_between_levels_follow_the_natural_spline():
    table, rng = problem(rank=2).table, np.random.default_rng(0)
    x, order = np.cumsum(rng.uniform(0.5, 1.5, 30)), rng.permutation(30)
    table[[0, 11]] = table[:, 4] = np.nan
    fit = tk.bilinear(table[order], 2, smooth=0, coords=[x[order], None])
    assert np.isfinite(fit.u).all() and np.isnan(fit.v[4]).all() and np.isnan(fit.col[4])
    between, fitted = np.linspace(x[0], x[-1], 50), fit.fitted()
    expected = CubicSpline(x, fitted[np.argsort(order), 3], bc_type="natural")(between)
    assert_allclose(fit.predict(between, 3), expected, atol=1e-9)
    assert_allclose(fit.predict(tk.grid(None, [3]))[:, 0], fitted[:, 3])
    assert_allclose(fit.standard_error(x + 1e-7, 3), fit.standard_error(x, 3), rtol=1e-5)
    assert np.isnan(fit.predict([np.nan, 2.0], [3, 99], unseen="nan")).all()


def test_dates_and_a_cyclic_basis():
    pd = pytest.importorskip("pandas")
    days = pd.date_range("2020-01-01", periods=30, freq="2D", name="day")
    frame = pd.DataFrame(problem().table, days, pd.Index(range(20), name="hour"))
    fit = tk.bilinear(frame, smooth={"day": tk.Cubic(12), "hour": tk.Cyclic(period=(0, 20))})
    assert fit.predict("2020-01-04", 21.5) == pytest.approx(fit.predict("2020-01-04", 1.5))
    assert fit.predict(days[3], 2) == pytest.approx(fit.fitted().iloc[3, 2])
    assert "smooth day and hour" in repr(fit.summary())


def test_a_long_axis_gets_more_knots_if_it_needs_them():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 500)
    truth = np.outer(np.sin(400 * x), np.linspace(-1, 2, 12))
    fit = tk.bilinear(rng.normal(truth, 0.1), main="none", smooth=True)
    assert np.std(fit.fitted() - truth) < 0.1 / 12**0.5  # the error without smoothing


def test_exact_data_and_spare_components():
    truth = problem().truth
    assert_allclose(tk.bilinear(truth, smooth=True).fitted(), truth, atol=1e-6)
    fit = tk.bilinear(np.full((9, 7), 3.0), 2, smooth=True)
    assert fit.converged and not fit.d.any() and fit.predict(1.5, 2.5) == pytest.approx(3)


def test_zero_counts_are_infinite_only_off_the_smooth_axis():
    drawn = problem(mean=2)
    drawn.table[7] = drawn.table[:, 3] = 0
    fit = tk.bilinear(drawn.table, smooth=0, **drawn.options)
    assert np.isfinite(fit.row).all() and fit.col[3] == -np.inf and fit.predict(2.5, 3) == 0


def test_outliers_do_not_spoil_a_robust_fit():
    drawn = problem((50, 30))
    wild = drawn.table + 30 * (np.random.default_rng(1).random((50, 30)) < 0.05)
    ours, clean = tk.bilinear(wild, smooth=True, robust=True), tk.bilinear(drawn.table, smooth=True)
    # The bisquare's efficiency is 95%, and it has 95% of the cells.
    assert np.std(ours.fitted() - drawn.truth) < 1.25 * np.std(clean.fitted() - drawn.truth)


@pytest.mark.parametrize("model", [{}, {"main": "rows", "rough": [1]}])
def test_edf_scale_and_errors_against_simulation(model):
    drawn, rng, rows = problem(**model), np.random.default_rng(0), []
    seen, smooth = ~np.isnan(drawn.table), 0 if "rough" in model else True
    for _ in range(15):
        noise = np.where(seen, rng.normal(size=seen.shape), np.nan)
        fit = tk.bilinear(drawn.truth + noise, drawn.rank, smooth=smooth, **drawn.options)
        off = fit.fitted() - drawn.truth
        covered = np.abs(off.ravel()) < 1.96 * fit.standard_error(*every(fit))
        rows.append([np.nansum(off * noise) / fit.edf, fit.scale, covered.mean()])
    # Stein's identity. Each bound is three standard errors of the mean over these draws.
    assert (np.abs(np.mean(rows, axis=0) - [1, 1, 0.95]) < [0.2, 0.06, 0.035]).all()


@pytest.mark.parametrize("name", ["smooth factors, 200 x 150", "rough factors, 100 x 60, weak"])
def test_errors_beside_the_plain_fit(name):
    found = score(SCENARIOS[name], range(1000, 1005))
    assert found.silent + found.warned < 2 / 5


def test_lee_carter_for_a_small_population_predicts_later_years():
    for seed in range(3):
        drawn = population(np.random.default_rng(seed), 28e3, years=33)
        exposure, seen = drawn.options["exposure"], drawn.table[:, :23].any(axis=1)
        options, losses = drawn.options | {"exposure": exposure[:, :23]}, []
        for smooth in (None, 0):
            fit = tk.bilinear(drawn.table[:, :23], smooth=smooth, **options)
            mean = (fit.forecast(10).mean * exposure[:, 23:])[seen]
            losses.append(np.sum(mean - xlogy(drawn.table[seen, 23:], mean)))
        assert losses[1] < losses[0]


@pytest.mark.parametrize(
    "smooth", [True, 1, {0: tk.PSpline(9), 1: tk.Whittaker()}, {0: tk.Cubic(bounds=(-5, 80))}]
)
def test_saved_fits_round_trip(tmp_path, smooth):
    drawn = problem(mean=3, size=0.4)
    labelled = tk.Table(drawn.table, labels=[np.arange(30) * 2, None], names=["age", "year"])
    fit = tk.bilinear(labelled, smooth=smooth, **drawn.options)
    fit.save(tmp_path / "fit.npz")
    at = (4 if smooth == 1 and smooth is not True else 4.5), [2, 7]
    for back in (tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert_array_equal(back.lam, fit.lam)
        assert (back.edf, back.aic, repr(back)) == (fit.edf, fit.aic, repr(fit))
        assert_allclose(back.interval(*at), fit.interval(*at), rtol=1e-8)
        assert_allclose(back.score_errors()[0], fit.score_errors()[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smooth": True}, "'variety' have no order .* give coords"),
        ({"smooth": "depth"}, "smooth names the axis 'depth'"),
        ({"smooth": {"year": "cubic"}}, "a basis like"),
        ({"smooth": "year", "random": "variety"}, "random cannot be combined"),
        ({"smooth": "year", "ridge": 1}, "leave ridge out"),
        ({"coords": {"year": range(20)}}, "not smooth; name it in smooth"),
        ({"smooth": {"year": tk.Cubic(2)}, "rank": 2}, "at most 1, or raise k"),
    ],
)
def test_refusals(options, message):
    labels = [[f"v{i}" for i in range(30)], None]
    with pytest.raises((ValueError, TypeError), match=message):
        tk.bilinear(tk.Table(problem().table, labels=labels, names=["variety", "year"]), **options)


def test_what_a_smooth_fit_refuses():
    fit = tk.bilinear(problem().table, smooth={0: tk.Whittaker()})
    with pytest.raises(ValueError, match="compare fits by aic"):
        fit.anova()
    with pytest.raises(ValueError, match="at its levels only"):
        fit.predict(0.5, 1)
    assert np.isnan(fit.predict(0.5, 1, unseen="nan"))
