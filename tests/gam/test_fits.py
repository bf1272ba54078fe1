"""What a fitted gam offers, against dense algebra and known truths."""

import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tablekit as tk

TERMS = [tk.s("x", k=10), tk.s("z", k=6), "u", "g"]
SOLVERS = pytest.mark.parametrize("solver", ["dense", "banded"])


def least_squares(y, *columns):
    design = np.column_stack([np.ones(len(y)), *columns]).astype(float)
    return design @ np.linalg.lstsq(design, y, rcond=None)[0]


def spline(x, k):
    fit = tk.smooth_points(x.to_numpy(), x.to_numpy(), k=k, lam=1.0)
    return fit.design().toarray(), fit.penalties()[0].toarray()


@SOLVERS
@pytest.mark.parametrize("lam", [0.0, 0.01, 1e12])
def test_fixed_lam(data, lam, solver):
    solver = solver if lam or solver == "dense" else "sparse"
    fit = tk.gam(data, "y", [tk.s("x", k=8, lam=lam), "u", "g"], solver=solver)
    basis, penalty = spline(data.x, 8) if lam < 1e9 else (np.vander(data.x, 2), np.zeros((2, 2)))
    design = np.c_[basis, data.u, data.g == "b", data.g == "c"]
    hat = design @ np.linalg.solve(design.T @ design + lam * np.pad(penalty, (0, 3)), design.T)
    assert_allclose(fit.fitted(), hat @ data.y, atol=1e-7)
    assert_allclose(fit.standard_error() ** 2, fit.scale * hat.diagonal(), 1e-6)
    assert_allclose([fit.edf, 1 + sum(fit.anova()["edf"])], np.trace(hat), 1e-6)
    assert_allclose(fit["s(x)"].lam, lam)
    if lam == 0:
        full = np.sum(fit.residuals() ** 2)
        rise = np.sum((data.y - least_squares(data.y, design[:, 8:])) ** 2) - full
        assert_allclose(fit.anova()["statistic"][0], rise / 7 / fit.scale, 1e-6)


def test_gcv_finds_the_least_score(data):
    def score(lam):
        fit = tk.gam(data, "y", [tk.s("x", k=10, lam=lam[0]), tk.s("z", k=6, lam=lam[1]), "u", "g"])
        return 400 * fit.deviance / (400 - fit.edf) ** 2

    fit = tk.gam(data, "y", TERMS, method="gcv")
    lam = np.r_[fit["s(x)"].lam, fit["s(z)"].lam]
    assert_allclose(fit.score, score(lam), 1e-8)
    assert all(score(lam * f) > fit.score for f in ([2, 1], [0.5, 1], [1, 2], [1, 0.5]))


@SOLVERS
def test_robust_fits_ignore_outliers(data, solver):
    spoiled = data.assign(y=data.y + 30 * (data.index % 10 == 0) + 5 * data.v)
    fit = tk.gam(spoiled, "y", TERMS, robust=True, solver=solver, offset=5 * data.v)
    clean = tk.gam(data[data.index % 10 > 0], "y", TERMS)
    # The bisquare is 95% efficient, so the two differ by about a quarter of an error.
    assert np.std((fit.predict(data) - clean.predict(data)) / clean.standard_error(data)) < 0.6
    assert_allclose(fit.standard_error(data).mean(), clean.standard_error(data).mean(), 0.15)
    assert np.isnan(fit.aic) and "robust" in fit.summary()


@SOLVERS
def test_terms_add_up_and_can_be_excluded(data, solver):
    terms = [*TERMS, "x", tk.s("v", k=5, by="g"), tk.fe("n", by="u")]
    fit = tk.gam(data, "y", terms, solver=solver)
    parts = {name: term.predict() for name, term in fit.terms.items()}
    assert_allclose(fit.intercept + sum(parts.values()), fit.fitted(), atol=1e-9)
    assert_allclose(
        [parts["s(z)"].sum(), parts["s(x)"] @ data.x, sum(fit["g"].effects)], 0, 0, 1e-8
    )
    without = fit.predict(data.drop(columns="z"), exclude="s(z)")
    assert_allclose(without, fit.fitted() - parts["s(z)"], atol=1e-9)
    assert_allclose(fit.predict(data, exclude=list(parts)), fit.intercept)
    for exclude in (None, ["s(z)", "g"]):
        draws = fit.sample(data[:30], 1500, exclude=exclude, rng=1)
        # Five standard errors of a sample's deviation.
        assert_allclose(draws.std(axis=0), fit.standard_error(data[:30], exclude=exclude), 0.09)


def test_unseen_levels(data):
    fit = tk.gam(data[(data.g != "a") | (data.n > 0)], "y", [tk.s("x", by="g"), tk.fe("g", "n")])
    for new in ({"g": ["b", "q"], "n": [0, 0]}, {"g": ["b", "a"], "n": [0, 0]}):
        new["x"] = [0.5, 0.5]
        with pytest.raises(ValueError, match=r"term (fe|s)\(.*unseen='nan'"):
            fit.predict(new)
        for values in (fit.predict(new, unseen="nan"), *fit.interval(new, unseen="nan")):
            assert np.isnan(values).tolist() == [False, True]


def test_grids(data):
    fit = tk.gam(data, "count", TERMS, family="poisson")
    axes = {"g": ["c", "a"], "x": [0.1, 0.5, 1.2], "z": [0.3], "u": [0.0, 1.0]}
    rows = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    for ask in (fit.predict, fit.standard_error, fit["s(x)"].predict, fit["g"].standard_error):
        assert_allclose(np.ravel(ask(tk.grid(**axes))), ask(rows))
    assert fit.sample(tk.grid(**axes), 3).shape == (3, 2, 3, 1, 2)


@pytest.mark.parametrize(
    "term",
    [tk.s("x"), tk.s("x", by="g"), tk.s("x", by="v"), tk.te("x", "z"), tk.s("x", "z", k=20), "x"],
    ids=str,
)
def test_derivatives(data, term):
    own, at = tk.gam(data, "y", [term, "u"])[term], data[:20].assign(x=np.linspace(0.1, 0.9, 20))
    slope = (own.predict(at.assign(x=at.x + 1e-5)) - own.predict(at.assign(x=at.x - 1e-5))) / 2e-5
    assert_allclose(own.predict(at, derivative={"x": 1}), slope, 1e-5, 1e-6)
    assert (own.standard_error(at, derivative={"x": 1}) > 0).all()


def test_one_smooth_has_the_derivative_errors_of_smooth_points(data):
    term, alone = tk.gam(data, "y", [tk.s("x", k=9)])["s(x)"], tk.smooth_points(data.x, data.y, k=9)
    assert_allclose(term.standard_error(derivative=1), alone.standard_error(derivative=1), 1e-3)


@pytest.mark.parametrize("solver", ["dense", "banded", "iterative"])
def test_saving_and_pickling(data, tmp_path, solver):
    data["day"] = pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(data.index, "D")
    terms = [tk.te("x", "z", k=5), tk.s("u", k=5, by="g"), tk.s("u", "v", k=9, by="z"), "day"]
    terms += [tk.fe("g", "n"), tk.fe("g", by="v")]
    fit = tk.gam(data, "count", terms, family="poisson", offset="v", solver=solver)
    fit.save(tmp_path / "fit.npz")
    for again in (tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert again.summary() == fit.summary()
        assert_allclose(again.residuals(data, kind="deviance"), fit.residuals("deviance"))
        assert_allclose(again.standard_error(data), fit.standard_error(), 1e-6)
        assert_allclose(again["fe(g, n)"].means()["mean"], fit["fe(g, n)"].means()["mean"])


def test_five_thousand_levels(rng):
    level, x = np.arange(20_000) % 5000, rng.random(20_000)
    y = rng.normal(2 * x + rng.normal(0, 0.1, 5000)[level])
    fit = tk.gam({"level": level, "x": x}, y, [tk.fe("level"), "x"])
    (mean_x, mean_y) = (np.bincount(level, one) / 4 for one in (x, y))
    within = x - mean_x[level]
    slope, squares = within @ y / (within @ within), within @ within
    assert_allclose(fit["x"].effects, slope)
    means = fit["level"].means()
    assert_allclose(means["mean"], mean_y + slope * (x.mean() - mean_x), atol=1e-9)
    variances = fit.scale * (1 / 4 + (x.mean() - mean_x) ** 2 / squares)
    assert_allclose(means["standard_error"], np.sqrt(variances))
    rise = np.sum((y - least_squares(y, x)) ** 2) - fit.deviance
    assert_allclose(fit["level"].pvalue, stats.f.sf(rise / 4999 / fit.scale, 4999, 14_999), 1e-6)


@pytest.mark.parametrize("solver", ["dense", "sparse"])
@pytest.mark.parametrize("zeros", ["a", "c"])
@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_a_level_of_zero_counts_leaves_the_others_right(data, solver, zeros):
    data.loc[data.g == zeros, "count"] = 0
    knots = np.linspace(0, 1, 8)
    terms = [tk.s("x", basis=tk.Cubic(knots=knots)) if solver == "dense" else "x", "g"]
    with pytest.warns(UserWarning, match="a level of g has only zeros"):
        fit = tk.gam(data, "count", terms, family="poisson", solver=solver)
    rest = data[data.g != zeros]
    plain = tk.gam(rest, "count", terms, family="poisson")
    assert fit.fitted()[data.g == zeros].max() < 1e-4
    assert_allclose(fit.predict(rest), plain.fitted(), 1e-3)
    assert_allclose(fit.standard_error(rest), plain.standard_error(), 1e-3)
    assert_allclose(
        fit["g"].difference(*plain["g"].levels),
        plain["g"].difference(*plain["g"].levels),
        1e-2,
        1e-9,
    )
    assert fit["g"].pvalue > 0 and fit.summary()
    assert_allclose(fit[terms[0]].standard_error(rest), plain[terms[0]].standard_error(), 0.3, 0.01)


def test_dates_are_slopes_per_day(data):
    dated = data.assign(u=pd.Timestamp("2024-03-01") + pd.to_timedelta(data.u, "h"))
    fit, plain = tk.gam(dated, "y", TERMS), tk.gam(data, "y", TERMS)
    # Days since 1970 keep an hour to ten digits.
    assert_allclose(fit["u"].effects, 24 * plain["u"].effects, 1e-6)
    assert_allclose(fit["u"].standard_errors, 24 * plain["u"].standard_errors, 1e-6)
    assert_allclose(fit.standard_error(dated), plain.standard_error(), 1e-6)
    assert_allclose(fit["g"].means()["standard_error"], plain["g"].means()["standard_error"], 1e-3)
    assert_allclose(*(f.standard_error(exclude="s(z)") for f in (fit, plain)), 1e-3)


def test_k_grows_for_the_term_that_needs_it(rng):
    data = dict(zip("abcdefgh", rng.random((8, 4000))))
    truth = np.sin(100 * data["a"]) + data["b"] ** 2
    fit = tk.gam(data, rng.normal(truth, 0.2), [tk.s(name) for name in data])
    assert fit["s(a)"].bases[0].k > 1.5 * fit["s(b)"].bases[0].k
    assert np.std(fit.fitted() - truth) < 1.5 * 0.2 * (fit.edf / 4000) ** 0.5


AWKWARD = {
    "constant slope": (["one"], True),
    "constant smooth": ([tk.s("one")], None),
    "constant smooth with k": ([tk.s("one", k=5)], None),
    "constant margin": ([tk.te("x", "one")], None),
    "constant multiplier": ([tk.s("v", k=5, by="zero")], True),
    "one level": ([tk.fe("one")], None),
    "collinear slopes": (["u", "twice"], True),
    "collinear smooths": ([tk.s("u", k=6), tk.s("twice", k=6)], None),
    "collinear margins": ([tk.te("u", "twice", k=13)], True),
    "collinear plate": ([tk.s("u", "twice", k=10)], True),
    "lonely level": (["rare"], None),
    "lonely by level": ([tk.s("z", k=6, by="rare")], True),
    "lonely by level, default k": ([tk.s("z", by="rare")], True),
    "lonely plate": ([tk.s("z", "v", k=8, by="rare")], True),
    "lonely factor axis": ([tk.te("z", "rare", bases=[tk.Cubic(40), tk.Factor()])], True),
    "nested factors": (["g", tk.fe("g", "n")], True),
}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_awkward_columns_do_not_stop_the_fit(data, name, family):
    data = data.assign(
        one=0.1, zero=0.0, twice=2 * data.u + 1, rare=data.g.mask(data.index == 7, "r")
    )
    data.loc[7, "count"] = 3
    terms, warns = AWKWARD[name]
    with pytest.warns(UserWarning, match="open") if warns else nullcontext():
        fit = tk.gam(data, "count", [tk.s("x", k=8), *terms], family=family)
    plain = tk.gam(data, "count", [tk.s("x", k=8)], family=family)
    assert fit.converged and np.isfinite([fit.fitted(), fit.standard_error()]).all()
    assert fit.deviance < 1.01 * plain.deviance and fit.summary()
    assert_allclose(1 + sum(fit.anova()["edf"]), fit.edf)


def test_no_terms(data):
    fit = tk.gam(data, "y", [])
    assert_allclose([fit.intercept, fit.scale], [data.y.mean(), data.y.var()])
    assert_allclose(fit.standard_error(data), data.y.sem())
    assert fit.summary()


def test_a_slope_keeps_its_digits_when_the_first_rows_are_left_out(data):
    unused = pd.concat([data.assign(u=0.0, y=np.nan)] * 3)
    fit = tk.gam(pd.concat([unused, data.assign(u=data.u + 1e7)], ignore_index=True), "y", TERMS)
    assert_allclose(fit["u"].effects, tk.gam(data, "y", TERMS)["u"].effects, 1e-6)


def test_rounding_is_not_significant(data):
    assert (tk.gam(data, np.ones(400), TERMS).anova()["pvalue"] > 0.05).all()
    pvalues = tk.gam(data, 3 * data.u, TERMS).anova()["pvalue"]
    assert (pvalues > 0.05).tolist() == [True, True, False, True]


def test_columns_named_by_numbers(data):
    assert tk.gam(pd.DataFrame(data[["x", "y"]].to_numpy()), 1, [0])[0].edf == 1


@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_bounds_for_single_trials_and_no_exposure(data):
    at = {"x": [0.25, 0.25, np.nan]}
    fit = tk.gam(data, "count", [tk.s("x")], family="poisson")
    low, high = fit.interval(at, kind="observation", exposure=[0, 1, 1])
    assert low[0] == high[0] == 0 < low[1] < high[1] and np.isnan(high[2])
    fit = tk.gam(data, data.u < 0.99, ["x"], family="binomial")
    assert_allclose(fit.interval(at, 0.9, kind="observation"), [[1, 1, np.nan]] * 2)


@pytest.mark.parametrize("basis", [tk.Whittaker(), tk.Cubic(300)], ids=repr)
def test_a_long_axis_is_tested_without_all_its_modes(rng, monkeypatch, basis):
    t = np.arange(300.0) ** 1.2
    y = rng.normal(0.3 * np.sin(t / 100))
    exact = tk.gam({"t": t}, y, [tk.s("t", basis=basis)])["s(t)"].pvalue
    monkeypatch.setattr("tablekit.models.results.significance._MODES", 60)
    monkeypatch.setattr("tablekit.terms.tensor_penalty.LARGEST_MODES", 100)
    # The modes that are left out hold a few hundredths of a degree of freedom.
    assert_allclose(tk.gam({"t": t}, y, [tk.s("t", basis=basis)])["s(t)"].pvalue, exact, 0.05)


@pytest.mark.parametrize("own", [tk.s("x", by="g"), tk.fe("g", by="x")], ids=repr)
def test_levels_with_their_own_curves_are_compared_at_the_same_x(rng, own):
    g = np.repeat(["a", "b"], 200)
    x = rng.normal(1.0 * (g == "b"))
    fit = tk.gam({"x": x, "g": g, "y": rng.normal(2 * x)}, "y", [own, "g"])
    expected = [fit.predict({"x": x, "g": level}).mean() for level in "ab"]
    assert_allclose(fit["g"].means().mean, expected, atol=1e-9)
    draws = np.subtract(*(fit.sample({"x": x, "g": level}, 400).mean(axis=1) for level in "ab"))
    estimate, error, _ = fit["g"].difference("a", "b")
    assert estimate == pytest.approx(expected[0] - expected[1]) and abs(estimate) < 3 * error
    assert error == pytest.approx(draws.std(), rel=0.12)  # three errors of 400 draws


@pytest.mark.parametrize("other", ["z", tk.s("z")], ids=repr)
def test_predictions_that_break_a_collinearity_are_nan(rng, other):
    x = rng.random(300)
    fit = tk.gam({"x": x, "z": 2 * x, "y": rng.normal(np.sin(6 * x), 0.1)}, "y", [tk.s("x"), other])
    on, far, off = fit.predict({"x": [0.1, 1e3, 0.1], "z": [0.2, 2e3, 1.8]})
    assert on == pytest.approx(np.sin(0.6), abs=0.1) and np.isfinite(far) and np.isnan(off)
