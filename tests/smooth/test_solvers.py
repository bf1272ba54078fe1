import numpy as np
import pytest
from numpy.testing import assert_allclose

import tablekit as tk
from tablekit._core import checks
from tablekit.engine.solvers import lines
from tablekit.engine.solvers.banded import BandedSolver


def image(rng, *shape):
    axes = np.ix_(*(np.linspace(0, 1, n) for n in shape))
    truth = np.sin(6 * axes[0]) * np.cos(4 * axes[-1]) + np.sin(20 * axes[0] * axes[1])
    truth = np.broadcast_to(truth, shape)
    return truth, rng.normal(truth, 0.3)


BASES = {
    "cubic": tk.Cubic(60),
    "cyclic": [tk.Cyclic(45, period=(0, 120)), tk.Cyclic(52, period=(0, 100))],
    "whittaker": tk.Whittaker(),
    "factor": [tk.Cubic(30), tk.Factor()],
}


@pytest.mark.parametrize("bases", BASES.values(), ids=BASES)
@pytest.mark.parametrize("lam", [[0.5, 2.0], [1e7, 0.1]])
def test_the_three_solvers_agree(rng, bases, lam):
    y, at = image(rng, 120, 100)[1], [[3, 4], [60, 99]]
    exact, *others = (
        tk.smooth_table(y, bases=bases, lam=lam, solver=s)
        for s in ("diagonal", "banded", "iterative")
    )
    for fit, tolerance in zip(others, (1e-6, 2e-3)):
        assert_allclose(fit.fitted(), exact.fitted(), atol=tolerance)
        assert_allclose(fit.standard_error(at), exact.standard_error(at), rtol=tolerance)
        assert fit.edf == pytest.approx(exact.edf, rel=tolerance)
        assert fit.converged and fit.approximate == (fit.solver == "iterative")


def test_iterative_p_splines(rng):
    y, bases = image(rng, 120, 100)[1], [tk.PSpline(81, order=3), tk.PSpline(80, degree=2, order=1)]
    y[40:90, 20:70] = np.nan
    fits = [tk.smooth_table(y, bases=bases, lam=3.0, solver=s) for s in ("banded", "iterative")]
    assert_allclose(fits[0].fitted(), fits[1].fitted(), atol=2e-3)


@pytest.mark.parametrize("gap", ["disc", "triangle"])
def test_iterative_reaches_into_gaps(rng, gap):
    truth, y = image(rng, 500, 400)
    i, j = np.ix_(np.linspace(0, 1, 500), np.linspace(0, 1, 400))
    disc = ((i - 0.6) ** 2 + (j - 0.4) ** 2 < 0.05) | (rng.random(y.shape) < 0.3)
    y[disc if gap == "disc" else i > j] = np.nan
    banded, iterative = (
        tk.smooth_table(y, k=90, solver=s).fitted() for s in ("banded", "iterative")
    )
    for where in (np.isnan(y), ~np.isnan(y)):
        assert np.linalg.norm((iterative - banded)[where]) < 0.05 * np.linalg.norm(
            (banded - truth)[where]
        )


@pytest.mark.parametrize(("ndim", "k"), [(3, 11), (4, 6)])
def test_iterative_serves_points_and_counts_in_more_dimensions(rng, ndim, k):
    x = rng.random((6000, ndim))
    y = rng.poisson(np.exp(2 + np.sin(4 * x).prod(axis=1)))
    banded, iterative = (
        tk.smooth_points(x, y, k=k, family="poisson", solver=s) for s in ("banded", "iterative")
    )
    assert iterative.converged
    assert np.std((iterative.fitted() - banded.fitted()) / banded.standard_error()) < 0.1


def test_sampled_standard_errors(rng):
    y = image(rng, 100, 90)[1]
    y[30:60, 20:50] = np.nan
    errors = [
        tk.smooth_table(y, k=30, lam=5.0, solver=s).standard_error()
        for s in ("iterative", "banded")
    ]
    assert np.abs(np.log(errors[0] / errors[1])).mean() < 0.06


def test_the_choice_follows_cost(rng):
    y = image(rng, 40, 40, 40)[1]
    assert tk.smooth_table(y, k=24, lam=1.0).solver == "diagonal"
    y[0, 0, 0] = np.nan
    assert [tk.smooth_table(y, k=k, lam=1.0).solver for k in (8, 24)] == ["banded", "iterative"]
    with pytest.raises(ValueError, match="complete"):
        tk.smooth_table(y, k=8, solver="diagonal")


def test_memory_never_changes_the_solver(monkeypatch, rng):
    x, y = rng.random((3000, 2)), rng.normal(size=3000)
    options = {"bases": tk.PSpline(125), "lam": 1.0}
    assert tk.smooth_points(x, y, **options).solver == "banded"
    monkeypatch.setattr(checks, "memory_limit", lambda: 1e8)
    with pytest.raises(ValueError, match=r"GB of memory.*solver='iterative'"):
        tk.smooth_points(x, y, **options)


@pytest.mark.parametrize("solver", ["auto", "diagonal", "banded", "iterative"])
def test_a_table_with_no_smooth_axis(solver):
    fit = tk.smooth_table(np.eye(5), bases=tk.Factor(), solver=solver)
    assert_allclose(fit.fitted(), np.eye(5), atol=1e-9)
    assert fit.edf == pytest.approx(25)
    assert fit.standard_error().shape == (5, 5)
    assert_allclose(fit.refit(2 * np.eye(5)).fitted(), 2 * np.eye(5), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_line_through_fewer_places_than_coefficients(seed):
    rng = np.random.default_rng(seed)
    x = np.round(rng.random(1000) * 8) / 8
    fit = tk.smooth_points(x, x + rng.normal(size=1000), bases=tk.PSpline(40))
    assert np.std(fit.fitted() - x) < 0.1


@pytest.mark.parametrize("bases", [tk.Cubic(36), tk.PSpline(36)])
def test_the_stand_in_finds_as_low_a_valley_as_a_scan(monkeypatch, rng, bases):
    x = rng.random((20_000, 2))
    y = rng.normal(0.4 * np.sin(38 * x).prod(axis=1), 1)
    data, terms = {"a": x[:, 0], "b": x[:, 1], "z": y[::-1]}, [tk.te("a", "b", bases=bases), "z"]

    def scores():
        return np.array([tk.smooth_points(x, y, bases=bases).score, tk.gam(data, y, terms).score])

    found = scores()
    monkeypatch.setattr(BandedSolver, "has_stand_in", False)
    assert (found < scores() + 0.01).all()


def test_few_holes_are_solved_by_iteration_and_still_have_exact_errors(rng):
    y = rng.normal(np.outer(np.sin(np.linspace(0, 30, 120)), np.cos(np.linspace(0, 20, 110))), 0.3)
    y[rng.random(y.shape) < 0.05] = np.nan
    fit, exact = (tk.smooth_table(y, k=55, solver=name) for name in ("auto", "banded"))
    assert "_solution" not in vars(fit) and not fit.approximate
    assert fit.edf == pytest.approx(exact.edf, rel=2e-3)
    assert np.abs((fit.fitted() - exact.fitted()) / exact.standard_error()).max() < 0.01
    given = tk.smooth_table(y, k=55, lam=fit.lam)
    errors = (one.standard_error() / one.scale**0.5 for one in (fit, given))
    assert_allclose(*errors, rtol=1e-9)


@pytest.mark.parametrize("lam", [None, [1e30, 1.0], [1.0, 1e30]])
@pytest.mark.parametrize("uneven", ["missing", "weights", "bounds", "cube"])
def test_lines_that_are_alike_give_the_whole_band_s_answer(monkeypatch, rng, uneven, lam):
    y, options = image(rng, 40, 50)[1], {"k": (22, 25), "lam": lam}
    if uneven == "weights":
        options["weights"] = np.outer(np.exp(rng.normal(size=40)), np.ones(50))
    elif uneven == "bounds":
        options["bases"] = [None, tk.Cubic(bounds=(0, 70))]
    elif uneven == "cube":
        y, options = image(rng, 12, 20, 14)[1], {"k": (6, 9, 7), "lam": lam and [*lam, None]}
    if uneven in ("missing", "cube"):
        y[:, [3, 10, 11]] = np.nan
    fit = tk.smooth_table(y, **options)
    assert isinstance(fit._solution, lines.LinesSolution)
    monkeypatch.setattr(lines, "_OVERHEAD", np.inf)
    whole = tk.smooth_table(y, **options)
    assert_allclose([fit.edf, fit.score], [whole.edf, whole.score], rtol=1e-4)
    assert_allclose(fit.standard_error(), whole.standard_error(), rtol=1e-3)
    assert_allclose(fit.refit(y**2).fitted(), whole.refit(y**2).fitted(), atol=1e-4)
    assert_allclose(fit.sample(size=300, rng=0).std(axis=0) / whole.standard_error(), 1, atol=0.25)


def test_one_hole_makes_the_lines_unlike(rng):
    y = image(rng, 40, 50)[1]
    y[:, 7] = y[20, 30] = np.nan
    assert not isinstance(tk.smooth_table(y, k=25)._solution, lines.LinesSolution)


def test_a_huge_lam_leaves_a_line_along_graded_knots(rng):
    x = np.geomspace(1e-6, 1, 24)
    y, options = rng.normal(x, 0.3, (20, 24)), {"k": (7, 24), "coords": [None, x], "lam": [1, 1e20]}
    fits = (tk.smooth_table(y, solver=name, **options) for name in ("banded", "diagonal"))
    assert_allclose(*(fit.fitted() for fit in fits), atol=1e-4)
