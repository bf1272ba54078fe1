"""AR(1) errors, against dense generalised least squares and nlme."""

import pickle

import numpy as np
import pandas as pd
import pytest
from nlme import STORED
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.stats import Covariance, multivariate_normal
from scipy.stats import t as student

import tablekit as tk
from tablekit._core.threads import serial_blas
from tablekit.engine.solvers.lines import LinesSolution

R = dict(np.load(STORED))
DATA = pd.DataFrame(R["data"]).sample(frac=1, random_state=0)
DATA = DATA.assign(site=DATA.g // 3, shift=DATA.t % 4, crew=DATA.g % 3)
FEW = DATA[DATA.g < 4]
ONE = DATA[DATA.g == 0]


@pytest.fixture(autouse=True)
def _small_matrices_need_no_threads():
    with serial_blas:
        yield


def covariance(times, series, rho, weights=1.0, step=1.0):
    times, series = np.asarray(times), np.asarray(series)
    correlations = rho ** np.abs((times[:, None] - times) / step) * (series[:, None] == series)
    roots = np.sqrt(np.asarray(weights) * np.ones(len(times)))
    return correlations / roots / roots[:, None]


class Dense:
    def __init__(self, design, penalty, y, noise):
        self.design, self.y, self.noise, self.penalty = design, np.asarray(y), noise, penalty
        pulled = np.linalg.solve(noise, design).T
        self.inverse = np.linalg.pinv(pulled @ design + penalty, 1e-13, hermitian=True)
        self.coef = self.inverse @ pulled @ self.y
        self.fitted, self.edf = design @ self.coef, np.trace(self.inverse @ pulled @ design)
        self.squares = (self.y - self.fitted) @ np.linalg.solve(noise, self.y - self.fitted)
        self.scale = self.squares / (len(self.y) - self.edf)

    @classmethod
    def of(cls, fit, y, noise, rows=slice(None)):
        penalty = sum(lam * own.toarray() for lam, own in zip(fit.lam, fit.penalties()))
        return cls(fit.design().toarray()[rows], penalty, y, noise)

    def check(self, fit, rows=slice(None)):
        errors = np.sqrt(self.scale * np.sum(self.design @ self.inverse * self.design, axis=1))
        assert_allclose(np.ravel(fit.fitted())[rows], self.fitted, atol=1e-7)
        assert_allclose(np.ravel(fit.standard_error())[rows], errors, rtol=1e-6)
        assert_allclose([fit.edf, fit.scale], [self.edf, self.scale], rtol=1e-6)
        root = Covariance.from_cholesky(np.linalg.cholesky(self.noise * self.squares / len(self.y)))
        normal = multivariate_normal(self.fitted, root)
        assert_allclose(fit.log_likelihood, normal.logpdf(self.y))


def check_saved(fit, at, tmp_path):
    fit.save(tmp_path / "fit.npz")
    for other in tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)):
        assert (other.rho, other.aic) == (fit.rho, fit.aic)
        assert other.summary() == fit.summary()
        assert_allclose(other.standard_error(at), fit.standard_error(at))


@pytest.mark.parametrize("rho", [0.7, -0.4, None])
@pytest.mark.parametrize(
    ("columns", "options", "solver"),
    [
        (["t"], {"k": 30}, "banded"),
        (["t"], {"bases": tk.Whittaker()}, "banded"),
        (["t"], {"bases": tk.Cyclic(period=(0, 13), k=9)}, "banded"),
        (["t"], {"bases": tk.PSpline(12, degree=2)}, "banded"),
        (["g", "t"], {"bases": [tk.Factor(), tk.Cubic(8)]}, "banded"),
        (["t", "g"], {"k": [9, 4]}, "banded"),
        (["x"], {"k": 20}, "dense"),
        (["t", "x"], {"bases": [tk.Cyclic(period=(0, 31), k=7), tk.Cubic(5)]}, "dense"),
    ],
)
def test_points(columns, options, solver, rho, tmp_path):
    correlation = tk.AR1(FEW.t.sort_index(), by=FEW.g, rho=rho)
    fit = tk.smooth_points(
        FEW[columns], FEW.wave, weights=FEW.w, correlation=correlation, **options
    )
    assert fit.solver == solver and rho in (fit.rho, None)
    Dense.of(fit, FEW.wave, covariance(FEW.t, FEW.g, fit.rho, FEW.w)).check(fit)
    check_saved(fit, FEW[columns], tmp_path)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("missing", [0, 0.15])
def test_tables(axis, missing, tmp_path):
    rng = np.random.default_rng(0)
    coords = [rng.permutation(n) for n in (9, 3, 7)]
    places = np.stack(np.meshgrid(*coords, indexing="ij")).reshape(3, -1)
    y = rng.normal(np.sin(places[0] / 2) + np.cos(places[2]), 0.3)
    kept = rng.random(len(y)) >= missing
    table, bases = (
        np.where(kept, y, np.nan).reshape(9, 3, 7),
        [tk.Cubic(6), tk.Factor(), tk.Cubic(5)],
    )
    fit = tk.smooth_table(table, coords=coords, bases=bases, correlation=tk.AR1(axis, rho=0.6))
    places[1] = np.indices(table.shape)[1].ravel()  # a Factor's levels lie at their positions
    lines = np.delete(places, axis, 0).T @ [100, 1]
    Dense.of(fit, y[kept], covariance(places[axis, kept], lines[kept], 0.6), kept).check(fit, kept)
    check_saved(fit, None, tmp_path)


@pytest.mark.parametrize(("axis", "rho"), [(0, 0.6), (1, None)])
@pytest.mark.parametrize("other", [tk.Cubic(20), tk.Whittaker(), tk.Cyclic(20, period=(0, 30))])
def test_a_complete_table_is_solved_line_by_line(other, axis, rho, tmp_path):
    rng = np.random.default_rng(0)
    times, bases = rng.permutation(np.delete(np.arange(33), [4, 20, 21])), [other] * 2
    coords, bases[axis] = [times, times], tk.Cubic(26)
    places = np.stack(np.meshgrid(*coords, indexing="ij")).reshape(2, -1)
    noise = np.linalg.cholesky(covariance(places[axis], places[1 - axis], 0.6))
    y = 2 * np.sin(places.sum(axis=0) / 4.8) + noise @ rng.normal(size=900)
    options = {"coords": coords, "bases": bases, "correlation": tk.AR1(axis, rho=rho)}
    fit = tk.smooth_table(y.reshape(30, 30), **options)
    assert isinstance(fit._solution, LinesSolution)
    Dense.of(fit, y, covariance(places[axis], places[1 - axis], fit.rho)).check(fit)
    check_saved(fit, None, tmp_path)
    by_cell = tk.smooth_table(y.reshape(30, 30), weights=np.ones((30, 30)), **options)
    assert_allclose([fit.rho, fit.score], [by_cell.rho, by_cell.score], rtol=1e-6)


def test_long_and_wide_tables_agree():
    long = tk.Table.from_long(DATA, axes=["g", "t"], value="wave")
    fits = [tk.smooth_table(own, k=6, correlation=tk.AR1("t")) for own in (long, long.to_pandas())]
    assert_allclose(fits[0].coef, fits[1].coef, atol=1e-5)


def test_thin_plate_on_uneven_times(tmp_path):
    correlation = tk.AR1("u", by=FEW.g)
    fit = tk.thin_plate(FEW[["u", "x"]], FEW.wave, k=20, correlation=correlation)
    step = FEW.sort_values("u").groupby("g").u.diff().quantile(0.5, "lower")
    Dense.of(fit, FEW.wave, covariance(FEW.u, FEW.g, fit.rho, step=step)).check(fit)
    check_saved(fit, FEW, tmp_path)


def dummies(*columns):
    return pd.get_dummies(pd.MultiIndex.from_frame(DATA[list(columns)]).to_flat_index()).to_numpy()


@pytest.mark.parametrize("solver", ["auto", "dense", "banded", "sparse"])
@pytest.mark.parametrize("rho", [0.5, None])
def test_random_terms(solver, rho, tmp_path):
    """Nested, crossed, with slopes, and changing within a series."""
    random = [tk.re("g"), tk.re("site"), tk.re("crew"), tk.re("g", by="x"), tk.re("shift")]
    blocks = [dummies("g"), dummies("site"), dummies("crew")]
    blocks += [dummies("g") * DATA[["x"]].to_numpy(), dummies("shift")]
    y = DATA.wave + np.hstack(blocks) @ np.random.default_rng(1).normal(size=35)
    y += 3 * DATA.site + 2 * DATA.crew  # so that no variance ends at zero
    options = {"weights": "w", "solver": solver, "correlation": tk.AR1("t", by="g", rho=rho)}
    fit = tk.gam(DATA, y, ["x", tk.s("t", k=12), *random], **options)
    curve = tk.smooth_points(DATA.t, y, k=12)
    ridges = [
        np.eye(z.shape[1]) * fit.scale / fit[term].variance for z, term in zip(blocks, random)
    ]
    penalty = block_diag(0, fit["s(t)"].lam * curve.penalties()[0].toarray(), *ridges)
    design = np.hstack([DATA[["x"]], curve.design().toarray(), *blocks])
    Dense(design, penalty, y, covariance(DATA.t, DATA.g, fit.rho, DATA.w)).check(fit)
    check_saved(fit, DATA, tmp_path)


def test_many_short_series():
    """Enough of them for sparse cross products, and for a pass in several shares."""
    rng = np.random.default_rng(0)
    g, t = np.indices((3000, 3)).reshape(2, -1)
    data = {"g": g, "t": t, "item": rng.integers(200, size=9000)}
    y = rng.normal(size=3000)[g] + lfilter([1], [1, -0.5], rng.normal(size=9000))
    fit = tk.gam(data, y, [tk.fe("item"), tk.re("g")], correlation=tk.AR1("t", by="g"))
    within = fit.scale * covariance(t[:3], g[:3], fit.rho) + fit["re(g)"].variance
    design = sparse.csr_array((np.ones(9000), (np.arange(9000), data["item"])))
    pulled = design.T @ sparse.kron(sparse.eye(3000), np.linalg.inv(within))
    inverse, means = np.linalg.inv((pulled @ design).toarray()), fit["item"].means()
    assert_allclose(means["mean"], inverse @ (pulled @ y), atol=1e-8)
    assert_allclose(means["standard_error"], np.sqrt(inverse.diagonal()))


def test_lines_summed_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("tablekit.engine.correlated.sums._BANDS_AT_ONCE", 1)
    fit = tk.smooth_points(FEW[["g", "t"]], FEW.wave, k=[4, 8], correlation=tk.AR1("t", by="g"))
    Dense.of(fit, FEW.wave, covariance(FEW.t, FEW.g, fit.rho)).check(fit)


def test_structured_terms_agree_with_dense_ones():
    terms = [tk.fs("t", "g", k=5), tk.s("x", "w", k=8), tk.s("t", by="crew", k=6), tk.fe("shift")]
    fits = [
        tk.gam(DATA, "wave", terms, solver=solver, correlation=tk.AR1("u", by="g", rho=0.5))
        for solver in ("sparse", "dense")
    ]
    assert_allclose(fits[0].fitted(), fits[1].fitted(), atol=2e-3)  # as the searches' tolerance


@pytest.mark.parametrize(
    ("name", "response", "terms", "along", "weights"),
    [
        ("slope", "y", [], "t", None),
        ("negative", "alternating", [], "t", None),
        ("weights", "y", [], "t", "w"),
        ("uneven", "y", [], "u", None),
        ("random", "y", [tk.re("g")], "t", None),
        ("smooth", "wave", [tk.s("t", k=12), tk.re("g")], "t", None),
    ],
)
def test_against_nlme(name, response, terms, along, weights):
    fit = tk.gam(DATA, response, ["x", *terms], weights=weights, correlation=tk.AR1(along, by="g"))
    slope, error = fit["x"].effects.item(), fit["x"].standard_errors.item()
    assert_allclose([fit.rho, fit.scale**0.5, slope, error], R[name], rtol=2e-3)
    assert f"{fit.rho:.2f}"[:-1] in fit.summary().partition("rho")[2]


def test_a_slope_has_the_t_test():
    fit = tk.gam(DATA, "y", ["w"], correlation=tk.AR1("t", by="g"))
    dense = Dense(np.c_[DATA.w, DATA.w**0], 0, DATA.y, covariance(DATA.t, DATA.g, fit.rho))
    ratio = dense.coef[0] / np.sqrt(dense.scale * dense.inverse[0, 0])
    assert_allclose(fit["w"].pvalue, 2 * student.sf(abs(ratio), len(DATA) - 2))
    assert_allclose(fit.aic, 2 * (4 - fit.log_likelihood))


def test_rho_beside_a_given_variance():
    design, y, same = np.c_[FEW.x, FEW.x**0], FEW.y, np.equal.outer(*[FEW.g.to_numpy()] * 2)

    def restricted(point):
        total = np.exp(point[1]) * covariance(FEW.t, FEW.g, np.tanh(point[0])) + 3 * same
        dense = Dense(design, 0, y, total)
        return np.linalg.slogdet(total)[1] - np.linalg.slogdet(dense.inverse)[1] + dense.squares

    fit = tk.gam(FEW, "y", ["x", tk.re("g", variance=3)], correlation=tk.AR1("t", by="g"))
    best = minimize(restricted, [0.5, 0.0], tol=1e-3).x
    assert_allclose([fit.rho, fit.scale], [np.tanh(best[0]), np.exp(best[1])], rtol=5e-3)


@pytest.mark.parametrize("method", ["reml", "gcv"])
def test_no_other_rho_scores_better(method):
    def fit(rho, method):
        correlation = tk.AR1(0, by=DATA.g, rho=rho)
        return tk.smooth_points(DATA.t, DATA.wave, k=20, method=method, correlation=correlation)

    chosen = fit(None, method)
    assert_allclose(chosen.score, fit(chosen.rho, method).score, rtol=1e-6)
    scores = [fit(rho, "reml").score for rho in (*(chosen.rho + np.r_[0, -0.01, 0.01]), 0, 0.99)]
    assert np.argmin(scores) == 0


@pytest.mark.parametrize(("rho", "period"), [(0.0, 40), (0.9, 4000)])
def test_a_long_series_tells_waves_from_noise(rho, period):
    t = np.arange(6000)
    noise = lfilter([np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(0).normal(size=6000))
    y = 3 * np.sin(2 * np.pi * t / period) + noise
    fit = tk.smooth_points(t, y, k=1500, correlation=tk.AR1(0))
    assert fit.solver == "banded" and fit.converged and abs(fit.rho - rho) < 0.1


def test_a_hole_that_rho_cannot_cross():
    t = ONE.t + 80 * (ONE.t > 20)
    fit = tk.smooth_points(t, ONE.wave, bases=tk.PSpline(25), correlation=tk.AR1(0, rho=0.5))
    Dense.of(fit, ONE.wave, covariance(t, ONE.g, 0.5)).check(fit)


def test_dates_offsets_and_missing_rows():
    expected = tk.gam(DATA, "y", ["x"], correlation=tk.AR1("t", by="g"))
    when = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(DATA.t, "min")
    data = DATA.assign(when=when, y=DATA.y + DATA.w)
    data = pd.concat(
        [data, data[:5].assign(y=np.nan), data[:5].assign(when=when[:5].shift(5))],
        ignore_index=True,
    )
    fit = tk.gam(data, "y", ["x"], offset="w", correlation=tk.AR1("when", by=["site", "crew"]))
    assert_allclose([fit.rho, fit.aic], [expected.rho, expected.aic])
    assert fit.residuals().isna().sum() == 10


@pytest.mark.parametrize("columns", [["t"], ["t", "x"]])
def test_refit_keeps_rho(columns):
    fit = tk.smooth_points(FEW[columns], FEW.wave, k=6, correlation=tk.AR1("t", by=FEW.g))
    again = fit.refit(FEW.y)
    Dense.of(fit, FEW.y, covariance(FEW.t, FEW.g, fit.rho)).check(again)
    with pytest.raises(ValueError, match="same cells"):
        fit.refit(FEW.y.where(FEW.t != 3))


def test_without_noise_or_correlation():
    assert tk.smooth_points(ONE.t, ONE.y).rho is None
    fit = tk.smooth_points(ONE.t, 1e6 + ONE.t, correlation=tk.AR1(0))
    assert fit.rho == 0 and fit.converged
    assert_allclose(fit.residuals(), 0, atol=1e-8)
    t = np.arange(600)
    with pytest.warns(tk.CorrelationWarning, match="cannot tell from 1"):
        assert tk.smooth_points(t, np.sin(t / 100), k=300, correlation=tk.AR1(0)).converged


def test_times_that_differ_by_rounding_are_repeats(rng):
    t = np.append(np.arange(200) * 0.1, 0.3)
    with pytest.raises(ValueError, match="repeated time"):
        tk.smooth_points(t, rng.normal(size=201), correlation=tk.AR1(0, rho=0.7))


def test_a_shape_holds_where_the_series_makes_the_smooth_dense(rng):
    x = rng.random(200)
    y, series = rng.normal(np.sin(6 * x), 0.2), tk.AR1(range(200))
    fit = tk.smooth_points(x, y, k=20, shape="increasing", correlation=series)
    assert fit.solver == "dense" and np.diff(fit.predict(np.linspace(0, 1, 500))).min() > -1e-9


@pytest.mark.parametrize(
    ("correlation", "options", "message"),
    [
        (tk.AR1("t"), {}, "repeated time within one series, at observation .* by="),
        (tk.AR1("u"), {"family": "gamma"}, "AR1 needs family='gaussian'"),
        (tk.AR1("u"), {"robust": True}, "AR1 .* robust"),
        (tk.AR1("u"), {"solver": "iterative"}, "AR1 .* solver"),
        (tk.AR1("time"), {}, "AR1 needs the column 'time'"),
        (tk.AR1([1, 2]), {}, "2 entries"),
        (tk.AR1("t", by=["g", "t"]), {}, "no series has two"),
        (0.5, {}, "must be like tk.AR1"),
    ],
)
def test_refusals(correlation, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tk.gam(DATA, "w", ["x"], correlation=correlation, **options)


def test_other_refusals():
    with pytest.raises(ValueError, match="between -1 and 1"):
        tk.AR1("t", rho=1)
    with pytest.raises(ValueError, match="each line"):
        tk.smooth_table(np.eye(5), correlation=tk.AR1(0, by=1))
    t, x = np.arange(600_000), np.random.default_rng(0).integers(300_000, size=600_000)
    with pytest.raises(ValueError, match=r"GB.*Under AR1, re\(x\) must be dense"):
        tk.gam({"t": t, "x": x}, t % 7, [tk.re("x")], correlation=tk.AR1("t"))
