"""Shapes, against a dense quadratic programme and the conditions of an optimum."""

import pickle

import numpy as np
import pytest
from scipy.interpolate import make_interp_spline
from scipy.linalg import null_space
from scipy.optimize import isotonic_regression, nnls
from scipy.special import expit

import tablekit as tk

SIGNS = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
FINE = np.linspace(0, 1, 201)


def points(n=300, axes=1, seed=0):
    """Filling the unit box, with a wave that breaks every shape."""
    rng = np.random.default_rng(seed)
    x = rng.random((n, axes))
    x[0], x[1] = 0, 1
    return x, rng.normal(np.sin(9 * x[:, 0]) * np.cos(2 * x[:, -1]) + x[:, -1], 0.3)


def holds(values, shape, axis=0):
    order, sign = SIGNS[shape]
    values = np.asarray(values)
    rounding = 1e-14 * np.abs(values).max()  # all the range that a constant has
    return (sign * np.diff(values, order, axis)).min() >= -1e-9 * np.ptp(values) - rounding


def differences(sizes, shapes):
    blocks = []
    for axis, shape in enumerate(shapes):
        if shape:
            order, sign = SIGNS[shape]
            units = np.eye(np.prod(sizes)).reshape(*sizes, -1)
            blocks.append(sign * np.diff(units, order, axis).reshape(-1, units.shape[-1]))
    return np.vstack(blocks)


def penalty_of(fit):
    return sum(lam * own.toarray() for lam, own in zip(fit.lam, fit.penalties()))


def programme(design, weights, y, penalty, rows):
    """The coefficients, by the dual's least squares; and the edf of the face that they lie on."""
    gram = design.T * weights @ design
    root = np.linalg.inv(np.linalg.cholesky(gram + penalty))
    white, normals = root @ design.T @ (weights * y), root @ rows.T
    forces = nnls(normals, -white, maxiter=10_000)[0]
    face = null_space(rows[forces > 0])
    edf = np.trace(np.linalg.solve(face.T @ (gram + penalty) @ face, face.T @ gram @ face))
    return root.T @ (white + normals @ forces), edf


@pytest.mark.parametrize(
    ("k", "shapes"),
    [((k,), (shape,)) for shape in SIGNS for k in (12, 80)]
    + [((7, 6), pair) for pair in [("increasing", None), (None, "concave"), ("convex",) * 2]],
)
def test_equals_a_dense_programme(k, shapes):
    x, y = points(axes=len(k))
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    options = {"k": k, "bases": tk.PSpline(), "shape": shapes}
    fit = tk.smooth_points(x, y, weights=weights, **options)
    design = fit.design().toarray()
    coef, edf = programme(design, weights, y, penalty_of(fit), differences(k, shapes))
    np.testing.assert_allclose(fit.coef.ravel(), coef, atol=1e-6)
    assert fit.edf == pytest.approx(edf, abs=1e-3)
    assert fit.scale == pytest.approx(weights @ fit.residuals() ** 2 / (len(y) - fit.edf))
    for solver in "dense", "banded":
        term = tk.te(*range(len(k)), lam=fit.lam, **options)
        gam = tk.gam(dict(enumerate(x.T)), y, [term], weights=weights, solver=solver)
        np.testing.assert_allclose(gam.fitted(), design @ coef, atol=1e-6)
        assert gam[term].edf + 1 == pytest.approx(edf, abs=1e-3)


def test_no_penalty_is_isotonic_regression():
    y = np.random.default_rng(0).normal(np.linspace(0, 2, 500))
    fit = tk.smooth_table(y, bases=tk.Whittaker(), lam=0, shape="increasing")
    expected = isotonic_regression(y)
    np.testing.assert_allclose(fit.fitted(), expected.x, atol=1e-6)
    assert fit.edf == pytest.approx(len(expected.weights), abs=1e-3)


def test_a_cubic_is_the_best_of_all_convex_ones():
    x, y = points()
    knots = np.linspace(0, 1, 9) ** 2
    fit = tk.smooth_points(x, y, bases=tk.Cubic(knots=knots), lam=0, shape="convex")
    spline = make_interp_spline(knots, np.eye(9), bc_type="natural")
    design = spline(x[:, 0])
    coef, _ = programme(design, 1, y, 0, spline(knots[1:-1], 2))
    np.testing.assert_allclose(fit.fitted(), design @ coef, atol=1e-6)


@pytest.mark.parametrize("shape", SIGNS)
@pytest.mark.parametrize("basis", [tk.Cubic(), tk.Cubic(3), tk.PSpline(30, degree=1, order=1)])
def test_holds_along_a_curve(basis, shape):
    x, y = points()
    fit = tk.smooth_points(x**3, 1e6 * y, bases=basis, shape=shape)
    assert fit.converged
    assert holds(fit.predict(np.linspace(-0.5, 1.5, 2001)), shape)


@pytest.mark.parametrize("lam", [None, 1e-7, 1e9])
@pytest.mark.parametrize("shapes", [("increasing", None), ("convex", "decreasing")])
def test_holds_to_the_edges_of_a_surface(shapes, lam):
    fit = tk.smooth_points(*points(axes=2), k=(8, 5), lam=lam, shape=shapes)
    values = fit.predict(tk.grid(FINE, FINE))
    assert fit.converged
    assert all(holds(values, shape, axis) for axis, shape in enumerate(shapes) if shape)


@pytest.mark.parametrize("other", [tk.Factor(), tk.Cyclic(5, period=(0, 9)), tk.Whittaker()])
def test_holds_among_uneven_levels(other):
    at = np.linspace(0, 1, 20) ** 2
    table = np.random.default_rng(0).normal(np.sin(6 * at)[:, None], 0.3, (20, 8))
    bases = tk.Whittaker(), other
    fit = tk.smooth_table(table, coords=(at, None), bases=bases, shape=("concave", None))
    assert holds(np.diff(fit.fitted(), axis=0) / np.diff(at)[:, None], "decreasing")


@pytest.mark.parametrize("solver", ["diagonal", "iterative"])
def test_solvers_agree(solver):
    table = np.random.default_rng(0).normal(size=(12, 10))
    options = {"k": 6, "lam": 1, "shape": "increasing"}
    fitted = tk.smooth_table(table, solver=solver, **options).fitted()
    np.testing.assert_allclose(fitted, tk.smooth_table(table, **options).fitted(), atol=1e-3)
    assert holds(fitted, "increasing", 0)
    assert holds(fitted, "increasing", 1)


@pytest.mark.parametrize(
    "family", ["poisson", "quasipoisson", "binomial", "gamma", "negative_binomial"]
)
@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_families_reach_the_optimum(family):
    (x, eta), rng = points(), np.random.default_rng(1)
    draws = {"binomial": rng.binomial(1, expit(2 * eta)), "gamma": rng.gamma(4, np.exp(eta))}
    y = draws.get(family, rng.poisson(3 * np.exp(eta)))
    fit = tk.smooth_points(x, y, bases=tk.PSpline(12), shape="convex", family=family, tol=1e-7)
    mean = fit.fitted()
    divisor = {"gamma": mean, "negative_binomial": 1 + mean / (fit.theta or 1)}.get(family, 1)
    gradient = penalty_of(fit) @ fit.coef - fit.design().T @ ((y - mean) / divisor)
    rows = differences((12,), ["convex"])
    assert holds(fit.coef, "convex")
    # What is left of the gradient pushes only against inequalities that bind.
    assert nnls(rows[rows @ fit.coef < 1e-8].T, gradient)[1] < 1e-3


def test_robust_fits_converge_and_resist():
    for seed in range(8):
        rng, truth = np.random.default_rng(seed), np.maximum(4 * FINE - 2, 0)
        y = rng.normal(truth, 0.2) + 20 * (rng.random(len(FINE)) < 0.1)
        fit = tk.smooth_points(FINE, y, k=15, shape="increasing", robust=True)
        assert fit.converged
        assert holds(fit.fitted(), "increasing")
        assert np.abs(fit.fitted() - truth).mean() < 0.1  # half the noise; outliers add 2


def test_a_shape_that_does_not_bind_changes_nothing():
    y = np.random.default_rng(0).normal(np.exp(FINE), 0.01)
    free, held = (tk.smooth_points(FINE, y, k=8, shape=own) for own in (None, "increasing"))
    assert np.array_equal(free.coef, held.coef)
    assert free.edf == held.edf


def test_a_shape_that_binds_leaves_the_variances_alone(rng):
    data = {"x": rng.random(1000), "g": rng.integers(30, size=1000)}
    y = rng.normal(3 * data["x"] + np.sin(14 * data["x"]) + rng.normal(size=30)[data["g"]], 0.2)
    free, held = (
        tk.gam(data, y, [tk.s("x", k=20, shape=own), tk.re("g")]) for own in (None, "increasing")
    )
    assert held.scale > 2 * free.scale
    assert held["re(g)"].variance == pytest.approx(free["re(g)"].variance, rel=1e-6)


def test_the_wrong_shape_gives_the_mean():
    y = np.random.default_rng(0).normal(FINE, 0.01)
    fit = tk.smooth_points(FINE, y, shape="decreasing")
    np.testing.assert_allclose(fit.fitted(), y.mean(), atol=1e-8)
    assert fit.edf == pytest.approx(1, abs=1e-3)


def test_a_true_shape_helps_and_intervals_cover_flat_stretches():
    truth, errors, covered = 2 * expit(20 * (FINE - 0.5)), np.zeros(2), []
    for y in np.random.default_rng(0).normal(truth, 0.3, (40, len(FINE))):
        free, held = (tk.smooth_points(FINE, y, k=20, shape=own) for own in (None, "increasing"))
        errors += [np.sum((fit.fitted() - truth) ** 2) for fit in (free, held)]
        low, high = held.interval()
        covered.append((low < truth) & (truth < high))
    assert errors[1] < errors[0]
    assert np.mean(covered) > 0.95
    assert np.mean(covered, axis=0)[:60].min() > 0.85  # three standard errors under 0.95


def several_terms():
    (x, y), rng = points(400, 2), np.random.default_rng(1)
    labels = {"g": rng.choice(["a", "b"], 400), "block": rng.integers(0, 20, 400)}
    data = {"x": x[:, 0], "z": x[:, 1], "w": rng.normal(size=400), **labels}
    data["y"] = y + rng.normal(size=20)[data["block"]] + data["w"] * np.sin(5 * data["z"])
    terms = [tk.s("x", k=8, by="g", shape="convex"), tk.s("z", k=8, by="w", shape="decreasing")]
    return tk.gam(data, "y", [*terms, tk.re("block"), "x"]), data


def test_several_terms():
    fit, _ = several_terms()
    for level in "ab":
        assert holds(fit["s(x, by=g)"].predict({"x": FINE, "g": [level]}), "convex")
    assert holds(fit["s(z, by=w)"].predict({"z": FINE, "w": [1.0]}), "decreasing")
    assert 1 + sum(fit[name].edf for name in fit) == pytest.approx(fit.edf)
    assert "s(x, by=g)" in str(fit.summary())


def test_saving_and_pickling(tmp_path):
    (gam, data), (x, y) = several_terms(), points(axes=2)
    smooth = tk.smooth_points(x, y, k=6, shape=("increasing", None))
    for fit, at in (gam, data), (smooth, x):
        fit.save(tmp_path / "fit")
        for again in tk.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
            assert np.array_equal(again.predict(at), fit.predict(at))
            np.testing.assert_allclose(again.standard_error(at), fit.standard_error(at))
            assert str(again.summary()) == str(fit.summary())


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_refit_keeps_the_shape(family):
    (x, y), other = points(), np.exp(points(seed=1)[1])
    options = {"k": 10, "shape": "concave", "family": family}
    fit = tk.smooth_points(x, np.exp(y), **options)
    again, afresh = fit.refit(other), tk.smooth_points(x, other, lam=fit.lam, **options)
    np.testing.assert_allclose(again.coef, afresh.coef, atol=1e-6)
    assert again.edf == pytest.approx(afresh.edf, abs=1e-3)


@pytest.mark.parametrize(
    ("basis", "shape", "cause"),
    [
        (tk.Cyclic(period=(0, 2)), "increasing", "is Cyclic"),
        (tk.Factor(), "convex", "is a Factor"),
        (tk.PSpline(degree=0), "convex", "degree 0"),
        (None, "monotone", "'monotone' is not known"),
        (None, True, "True is not known"),
    ],
)
def test_impossible_shapes(basis, shape, cause):
    with pytest.raises(ValueError, match=cause):
        tk.smooth_table(FINE, bases=basis, shape=shape)
    with pytest.raises(ValueError, match=rf"in the term s\(x\).*{cause}"):
        tk.gam({"x": FINE}, FINE**2, [tk.s("x", basis=basis, shape=shape)])


def test_a_thin_plate_takes_no_shape():
    with pytest.raises(ValueError, match="thin plate"):
        tk.s("x", "z", shape="convex")


@pytest.mark.parametrize("solver", ["dense", "banded"])
@pytest.mark.parametrize("other", ["x", tk.te("x", "z", k=4)])
def test_a_trend_that_another_term_can_undo(other, solver):
    x, y = points(axes=2)
    with pytest.raises(ValueError, match=r"shape of s\(x\) would hold nothing"):
        tk.gam(dict(zip("xz", x.T)), y, [tk.s("x", shape="increasing"), other], solver=solver)


def test_summaries_name_the_shapes():
    x, y = points(axes=2)
    alone = tk.smooth_points(x, y, k=5, shape=(None, "convex"))
    assert "convex along axis 1" in alone.summary()
    terms = [tk.s("a", k=5), tk.s("b", k=5, by="g", shape="increasing")]
    data = {"a": x[:, 0], "b": x[:, 1], "g": np.resize(["p", "q"], len(y))}
    assert "increasing along 'b'" in tk.gam(data, y, terms).summary()
    assert "shape" not in tk.gam(data, y, terms[:1]).summary()
