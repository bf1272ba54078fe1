"""Coordinates that are very far apart, or that differ by rounding only."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tablekit as tk

pytestmark = pytest.mark.filterwarnings("error")

NOISE = 0.1
MOVES = {
    "one": lambda x, far: np.add.at(x, (0, 0), far),
    "corner": lambda x, far: np.add.at(x, 0, -far),
    "few": lambda x, far: np.add.at(x[:, 0], [0, 1, 2], [far, 2.3 * far, -(far**0.5)]),
    "half": lambda x, far: np.add.at(x, slice(len(x) // 2), far),
}
FITS = {
    "curve": (1, tk.smooth_points),
    "whittaker": (1, lambda x, y: tk.smooth_points(x, y, bases=tk.Whittaker())),
    "bounds": (1, lambda x, y: tk.smooth_points(x, y, bases=tk.Cubic(bounds=bounds_of(x)))),
    "gam": (1, lambda x, y: tk.gam({"x": x[:, 0], "i": np.arange(len(y))}, y, [tk.s("x"), "i"])),
    "surface": (2, lambda x, y: tk.smooth_points(x, y, k=14)),
}


def bounds_of(x):
    return x.min() - 1, 1.5 * x.max()


def problem(seed, ndim):
    rng = np.random.default_rng(seed)
    x = rng.random((250 * ndim, ndim))
    truth = np.sin(6 * x[:, 0]) * np.cos(4 * x[:, 1:].sum(axis=1))
    return x, truth, rng.normal(truth, NOISE)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("name", FITS)
def test_far_points_cost_no_accuracy(name, move):
    (ndim, smoother), squares = FITS[name], []
    for seed, far in enumerate([1e3, 1e6, 1e9]):
        x, truth, y = problem(seed, ndim)
        plain = smoother(x.copy(), y)
        MOVES[move](x, far)
        fit = smoother(x, y)
        leverages = fit.standard_error() ** 2 / fit.scale
        assert leverages.min() > 0 and leverages.max() < 1.01
        assert leverages.sum() == pytest.approx(fit.edf, rel=0.01)
        squares.append([np.mean((one.fitted() - truth)[3:] ** 2) for one in (fit, plain)])
    # Each of two clusters has half the data, and so twice the variance.
    assert np.divide(*np.sum(squares, axis=0)) < 1.3 * (2 if move == "half" else 1)


@pytest.mark.parametrize("move", ["one", "corner", "half"])
def test_a_line_through_far_points_is_a_line(move):
    x, truth, y = problem(0, 1)
    MOVES[move](x, 1e9)
    y += x[:, 0] - truth
    line = np.polynomial.Polynomial.fit(x[:, 0], y, 1)
    assert_allclose(tk.smooth_points(x, y, lam=1e60).fitted(), line(x[:, 0]), atol=1e-4)


def test_a_fit_across_voids_is_saved_exported_and_repeated(tmp_path):
    x, _, y = problem(0, 2)
    MOVES["few"](x, 1e4)
    fit, at = tk.smooth_points(x, y, k=12), np.r_[x[:9], [[500, 0.5], [-300, 2], [4e4, 0]]]
    fit.save(tmp_path / "fit.npz")
    for again in (tk.load(tmp_path / "fit.npz"), tk.smooth_points(x, y, bases=fit.bases)):
        assert_allclose(again.interval(at), fit.interval(at), rtol=1e-5)
    assert_allclose(fit.to_scipy()(at), fit.predict(at), rtol=1e-6)


TENTHS = np.arange(-20, 40)
SPELLINGS = {
    "product": [TENTHS * 0.1],
    "sum": [np.cumsum(np.full(60, 0.1)) - 2.1],
    "single": [np.float32(TENTHS / 10)],
    "neighbours": [np.nextafter(TENTHS / 10, 9), np.nextafter(TENTHS / 10, -9)],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_levels_that_differ_by_rounding_are_one(rng, tmp_path, spelling):
    x = np.concatenate([TENTHS / 10, *SPELLINGS[spelling]])
    y, basis = rng.normal(np.sin(x), NOISE), tk.Whittaker()
    expected = tk.smooth_points(x.round(4), y, bases=basis).fitted()
    fit = tk.smooth_points(x, y, bases=basis)
    fit.save(tmp_path / "fit.npz")
    assert fit.coef.size == len(TENTHS)
    for fitted in (
        tk.load(tmp_path / "fit.npz").predict(x),
        tk.smooth_table(y, coords=x, bases=basis).fitted(),
        tk.gam({"x": x}, y, [tk.s("x", basis=basis)]).fitted(),
    ):
        assert_allclose(fitted, expected, atol=1e-4)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_knots_do_not_fall_on_two_spellings_of_a_level(rng, spelling):
    x = np.tile(np.concatenate([TENTHS / 10, *SPELLINGS[spelling]]), 5)
    y = rng.normal(np.sin(3 * x), NOISE)
    fit, expected = tk.smooth_points(x, y), tk.smooth_points(x.round(4), y)
    assert_allclose((fit.fitted() - expected.fitted()) / expected.standard_error(), 0, atol=0.1)


def test_close_levels_far_from_zero_stay_apart(rng):
    seconds = np.append(0, 1.7e9 + np.arange(50))
    fit = tk.smooth_points(seconds, rng.normal(size=51), bases=tk.Whittaker(), lam=1)
    assert fit.coef.size == 51
    with pytest.raises(ValueError, match="at its levels only"):
        fit.predict([1.7e9 + 0.5])
