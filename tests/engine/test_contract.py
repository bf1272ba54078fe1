"""Every solver, and the sums that it is given, against dense algebra."""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import tablekit as tk
from tablekit._core.losses.families import Poisson
from tablekit.engine.model import TensorModel
from tablekit.linalg import BandedCholesky
from tablekit.terms.by import ByLevel
from tablekit.terms.tensor import Tensor

N = 300
CYCLE = tk.Cyclic(7, period=(0, 1))


def frame():
    rng = np.random.default_rng(0)
    data = dict(zip("xzuv", rng.random((4, N))))
    data |= {"g": rng.choice(list("abc"), N), "h": rng.choice(list("pqrstuv"), N)}
    data |= {"t": rng.integers(12, size=N) ** 1.5, "w": rng.uniform(0.5, 2, N)}
    data["y"] = rng.normal(np.sin(5 * data["x"]) * data["z"] + np.cos(6 * data["u"]), 0.3)
    data |= {"pair": np.arange(N) // 2, "other": rng.integers(50, size=N)}
    data["fine"] = np.char.add(data["h"], rng.integers(12, size=N).astype(str))
    data["coarse"] = data["h"] < "s"
    return data


def term_matrix(term, x):
    factors = [rows.dense() for rows in term.rows(x)]
    return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), factors)


def design_of(fit):
    codes = dict(zip(fit._model.columns, fit._table._source.codes))
    terms = fit._model.terms
    return np.hstack([term_matrix(t, [codes[c] for c in t.columns] or [np.ones(N)]) for t in terms])


def penalties_of(term):
    if isinstance(term, ByLevel):
        own = penalties_of(term.inner)
        return [np.kron(np.diag(level), one) for level in np.eye(term.levels.size) for one in own]
    term = getattr(term, "inner", term)
    if term.random:
        return [np.diag(one) for one in term.modes.roughness]
    if isinstance(term, Tensor):
        return [term.penalty.sparse(axis).toarray() for axis in range(term.n_lam)]
    return [np.diag(term.roughness)] if term.n_lam else []


def gam(terms, solver):
    return lambda data: tk.gam(data, "y", terms, weights="w", solver=solver)


def points(solver):
    return lambda d: tk.smooth_points(np.c_[d["x"], d["z"]], d["y"], k=(6, 5), solver=solver)


SURFACE = [tk.te("x", "z", k=(6, 5)), tk.s("u", k=6), "g", "v"]
NESTED = [tk.re("fine"), tk.fs("u", "h", k=4), tk.re("h", by="v"), tk.re("coarse")]
CROSSED = [tk.re("fine"), tk.re("h"), tk.re("other")]
FITS = {
    "diagonal": lambda d: tk.smooth_table(d["y"].reshape(20, 15), k=(6, 5), solver="diagonal"),
    "banded": points("banded"),
    "iterative": points("iterative"),
    "no core": gam([*SURFACE, tk.s("v", k=5, by="g"), tk.s("u", "t", k=9)], "dense"),
    "banded core": gam(SURFACE, "banded"),
    "cyclic core": gam([tk.te("u", "z", bases=[CYCLE, tk.Cubic(4)]), tk.s("x", k=6)], "banded"),
    "levels core": gam(["h", tk.s("x", k=6), tk.s("u", k=5), "g"], "sparse"),
    "nested": gam([*NESTED, tk.s("x", k=6), "v"], "sparse"),
    "nested, sparse cross": gam([tk.re("fine"), tk.re("h"), tk.fe("other"), tk.re("t")], "sparse"),
    "pooled": lambda d: tk.gam(d.update(w=np.ones(N)) or d, "y", [tk.re("pair"), tk.s("x", k=5)]),
    "random in the border": gam([*SURFACE, tk.re("h"), tk.fs("u", "g", k=4)], "banded"),
    "crossed": gam([*CROSSED, tk.re("other", by="v"), tk.s("x", k=6)], "iterative"),
    "crossed with fixed": gam([tk.re("fine"), tk.fe("other"), tk.re("pair"), "v"], "iterative"),
    "iterative core": gam(SURFACE, "iterative"),
}


class Dense(NamedTuple):
    """Among the coefficients that a solver keeps, which are the columns of `basis`."""

    basis: np.ndarray
    gram: np.ndarray
    rhs: np.ndarray
    penalties: np.ndarray

    def at(self, lam):
        own = lam[:, None, None] * self.penalties
        matrix = self.gram + own.sum(axis=0)
        inverse = np.linalg.inv(matrix)
        step = inverse @ self.rhs
        balanced = sum(one / np.linalg.norm(one) for one in own if one.any())
        span = np.linalg.svd(balanced)[0][:, : np.linalg.matrix_rank(balanced, 1e-11)]
        reduced = span.T @ own.sum(axis=0) @ span
        prior, gradients = span @ np.linalg.inv(reduced) @ span.T, own @ step
        return {
            "step": self.basis @ step,
            "explained": step @ self.rhs,
            "complexity": np.linalg.slogdet(matrix)[1] - np.linalg.slogdet(reduced)[1],
            "traces": np.einsum("dij,ji->d", own, prior - inverse),
            "edf": np.trace(inverse @ self.gram),
            "roughness": gradients @ step,
            "total_roughness": (gradients @ step).sum(),
            "information": gradients @ (prior - inverse) @ gradients.T,
            "covariance": self.basis @ inverse @ self.basis.T,
        }


@cache
def problem(name):
    data = frame()
    fit = FITS[name](data)
    model, equations = fit._model, fit._equations
    if isinstance(model, TensorModel):
        design, weights = fit.design().toarray(), np.ones(N)
        basis = np.eye(design.shape[1])
    else:
        assert (model.core is None) == (name == "no core")
        design, weights = design_of(fit), data["w"]
        kept = np.linalg.qr(model.border.from_modes(np.eye(len(model.border.kept))))[0]
        basis = block_diag(kept, np.eye(model.shape[0] - model.n_border))
    penalties = [
        block_diag(
            *(one if other is term else np.zeros((other.size,) * 2) for other in model.terms)
        )
        for term in model.terms
        for one in penalties_of(term)
    ]
    kept, residuals = design @ basis, data["y"] - design @ equations.origin.ravel()
    dense = Dense(
        basis, kept.T * weights @ kept, kept.T * weights @ residuals, basis.T @ penalties @ basis
    )
    lam = np.exp(np.mean(model.log_range(equations), axis=0)) * (model.wanted != 0)
    return fit, design, model.solver(fit.solver, equations, 1, 0), dense, lam


def assert_near(ours, truth, share, what=""):
    assert_allclose(np.ravel(ours), np.ravel(truth), 0, share * np.abs(truth).max(), err_msg=what)


@pytest.mark.parametrize("factor", [0.02, 1, 30])
@pytest.mark.parametrize("name", FITS)
def test_a_solution_is_that_of_dense_algebra(name, factor):
    _, _, solver, dense, lam = problem(name)
    solution, truth = solver.factor(lam * factor), dense.at(lam * factor)
    # The dense inverse keeps about seven digits; conjugate gradients stop at about three.
    share = 1e-6 if solver.exact else 1e-2
    for what in ("step", "explained", "roughness", "total_roughness", "information"):
        assert_near(getattr(solution, what), truth[what], share, what)
    for what in ("traces", "edf"):  # which the iterative solver takes from 32 probes
        # Their error falls only as the root of a trace, so a small one has the stated noise.
        rough = max(0.05, solution.noise / np.max(truth[what]))
        assert_near(getattr(solution, what), truth[what], 1e-6 if solver.exact else rough, what)
    rhs = np.random.default_rng(1).normal(size=(5, *solution.step.shape))
    assert_near(solution.solve(rhs), rhs.reshape(5, -1) @ truth["covariance"], share)


@pytest.mark.parametrize("name", FITS)
def test_complexity_and_the_profile_along_each_lam(name):
    _, _, solver, dense, lam = problem(name)
    solution, truth = solver.factor(lam), dense.at(lam)
    for axis in np.flatnonzero(solution.traces > 1e-9):
        moved = lam * np.where(np.arange(len(lam)) == axis, 0.05, 1)
        expected, along = dense.at(moved), solution.along(axis)
        change = expected["complexity"] - truth["complexity"]
        for found in [solver.factor(moved), *([along(moved)] if along else [])]:
            # The iterative solver's is that of evenly spread data, and only guides a scan.
            rough = 0.5 if name.startswith("crossed") else 0.2
            assert_near(
                found.complexity - solution.complexity, change, 1e-6 if solver.exact else rough
            )
            assert_near(found.explained, expected["explained"], 1e-6 if solver.exact else 1e-3)
    assert name != "no core" or along


@pytest.mark.parametrize("name", FITS)
def test_variances_and_draws(name):
    fit, design, solver, dense, lam = problem(name)
    solution, covariance = solver.factor(lam), dense.at(lam)["covariance"]
    variances = fit._table._source.fill(fit._model.variances(solution), 1).ravel()
    # Variances from 200 draws have a relative error of 0.1.
    truth = np.sum(design @ covariance * design, axis=1)
    assert_allclose(variances, truth, 1e-6 if solver.exact else 0.4)
    count = 20_000 if solver.exact else 1000
    draws = solution.draw(count, np.random.default_rng(2)).reshape(count, -1)
    values, vectors = (part[..., -len(dense.gram) :] for part in np.linalg.eigh(covariance))
    white = draws @ vectors / np.sqrt(values)
    # Five standard errors of a sample variance.
    assert_allclose(white.T @ white / count, np.eye(len(values)), atol=5 * (2 / count) ** 0.5)


TERMS = {
    "cyclic": [tk.s("x", basis=CYCLE), tk.te("u", "z", bases=[tk.Cubic(4), CYCLE])],
    "short cycle": [tk.s("x", basis=tk.Cyclic(3, period=(0, 1))), tk.s("z", k=2), tk.s("u", k=3)],
    "degree 1": [tk.s("x", basis=tk.PSpline(9, degree=1)), tk.s("z", k=5)],
    "degree 5": [tk.s("x", basis=tk.PSpline(9, degree=5)), tk.s("z", k=5), "g"],
    "degree 5 by 5": [tk.te("x", "z", bases=tk.PSpline(7, degree=5)), tk.s("u", k=5)],
    "three axes": [tk.te("x", "z", "u", k=(4, 3, 5)), "v", tk.fe("g", "h")],
    "whittaker": [tk.s("t", basis=tk.Whittaker()), tk.s("x", k=5)],
    "factor axis": [tk.te("x", "g", bases=[tk.Cubic(5), tk.Factor()]), "z"],
    "thin plates": [tk.s("x", "z", k=12), tk.s("u", "v", k=8), tk.s("t", k=5), "g"],
    "numeric by": [tk.s("x", k=6, by="v"), tk.fe("g", by="u"), tk.s("z", "t", k=8, by="v"), "h"],
    "factor by": [tk.s("x", k=6, by="g"), tk.s("z", "u", k=8, by="g"), "h"],
    "nested": [*NESTED, tk.s("x", basis=CYCLE), tk.s("z", "t", k=8)],
    "sparse cross": [tk.re("pair"), tk.re("other"), tk.re("fine"), tk.s("x", "t", k=5)],
    "crossed": [*CROSSED, tk.re("pair", variance=0.1), tk.s("x", k=5)],
}

STRUCTURED = {"nested": "sparse", "sparse cross": "sparse", "crossed": "iterative"}
STRUCTURED |= dict.fromkeys(["numeric by", "factor by"], "sparse")


@pytest.mark.parametrize("solver", ["dense", "structured"])
@pytest.mark.parametrize("name", TERMS)
def test_sums_are_those_of_a_dense_design(name, solver):
    if solver == "structured":
        solver = STRUCTURED.get(name, "banded")
    data = frame()
    data["y"] = np.round(np.exp(data["y"]))
    data["y"][5], data["x"][7], data["w"][9] = np.nan, np.nan, 0
    fit = tk.gam(data, "y", TERMS[name], weights="w", offset=data["v"], solver=solver)
    model, source = fit._model, fit._table._source
    used = ~np.isin(np.arange(N), [5, 7, 9])
    design, y, weights = design_of(fit)[used], data["y"][used], data["w"][used]
    coef = np.random.default_rng(1).normal(0, 0.1, model.shape) / np.abs(design).max(axis=0).clip(1)
    mean = np.exp(design @ coef + data["v"][used])
    for at, w, r in [(None, weights, y), ((coef, Poisson()), weights * mean, y / mean - 1)]:
        sums = model.accumulate(source, 2, at)[0]
        gram = [model.times(sums.gram, one) for one in np.eye(len(coef))]
        assert_near(gram, design.T * w @ design, 1e-12)
        assert_near(sums.rhs, design.T * w @ r, 1e-12)
        assert_near(sums.gram.totals, design.sum(axis=0), 1e-12)
        assert_allclose([sums.squares, sums.weight, sums.n_obs], [w @ r**2, w.sum(), N - 3])
    assert_near(fit.predict()[used], design @ fit._coef, 1e-10)


@pytest.mark.parametrize("width", [0, 1, 3, 17, 70])
@pytest.mark.parametrize("columns", [1, 2, 3, 4, 5, 9, 40])
def test_banded_solve_of_several_columns(rng, width, columns):
    lower = np.tril(np.triu(rng.normal(size=(150, 150)), -width)) / (1 + width)
    np.fill_diagonal(lower, rng.uniform(1, 2, 150))
    matrix, rhs = lower @ lower.T, rng.normal(size=(150, columns))
    factor = BandedCholesky([np.pad(matrix.diagonal(-i), (0, i)) for i in range(width + 1)])
    assert_near(factor.solve(rhs), np.linalg.solve(matrix, rhs), 1e-11)
    assert_near(factor.solve(rhs, half=True), np.linalg.solve(lower.T, rhs), 1e-11)
