import hashlib
import os
import subprocess
import sys

import naive
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk
from tablekit._kernels import polish
from tablekit._kernels.cpu import levels


def flat(fit):
    return np.concatenate([[fit.overall], *fit.effects])


@pytest.mark.parametrize("kind", problems.POLISH_KINDS)
@pytest.mark.parametrize("shape", problems.POLISH_SHAPES)
def test_equals_r(from_r, shape, kind):
    x, expected = problems.polish_table(shape, kind), from_r[f"polish {shape} {kind}"]
    assert_allclose(flat(tk.median_polish(x)), expected, atol=1e-9, rtol=0)
    assert_array_equal(flat(tk.median_polish(np.asfortranarray(x))), flat(tk.median_polish(x)))


def test_known_values():
    fit = tk.median_polish(tk.datasets.city_temperatures())
    assert_allclose([fit.overall, fit.col[0], fit.col[4]], [56.55, 17.55, -5.25])


def test_bit_identical_across_cpu_levels_and_workers():
    x = problems.polish_table((700, 700), "holes")
    code = """import hashlib, sys, numpy as np, tablekit as tk
x = np.frombuffer(sys.stdin.buffer.read()).reshape(700, 700)
for workers in (1, 3):
    fits = [tk.median_polish(a, workers=workers) for a in (x, x[:, :50], x[:9, :11])]
    print(hashlib.sha1(b"".join(fit.residuals().tobytes() for fit in fits)).hexdigest())"""
    fits = [tk.median_polish(a) for a in (x, x[:, :50], x[:9, :11])]
    expected = hashlib.sha1(b"".join(fit.residuals().tobytes() for fit in fits)).hexdigest()
    for level in levels():
        env = {**os.environ, "TABLEKIT_CPU": level}
        out = subprocess.check_output(
            [sys.executable, "-P", "-c", code], input=x.tobytes(), env=env
        )
        assert out.decode().split() == [expected] * 2


PATTERNS = {
    "sorted": lambda i, n: i * 1.0,
    "organ pipe": lambda i, n: np.minimum(i, n - i) * 1.0,
    "two values": lambda i, n: i % 2 * 1.0,
    "constant": lambda i, n: i * 0.0,
    "periodic": lambda i, n: i % 16 * 1.0,
    "mostly zero": lambda i, n: (i % 7 == 0) * i * 1.0,
    "mostly missing": lambda i, n: np.where(i % 97 == 0, np.sin(i), np.nan),
    "huge": lambda i, n: np.sin(i) * 1e300,
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("length", [3, 16, 17, 255, 257, 1000, 50_001])
@pytest.mark.parametrize("order", "CF")
def test_medians_of_patterned_lines(pattern, length, order):
    line = PATTERNS[pattern](np.arange(length), length)
    x = np.array([np.roll(line, 3 * shift) for shift in range(37)], order=order)
    medians, deviation, count, infinite = polish.row_medians(x, np.zeros(length), np.inf)
    assert_array_equal(medians, np.nanmedian(x, axis=1))
    assert (count, infinite) == (np.count_nonzero(~np.isnan(x)), False)
    assert_allclose(deviation, np.nansum(np.abs(x - medians[:, None])))


def test_columns_first_is_the_transpose(rng):
    x = rng.normal(size=(300, 400))
    fit, flipped = tk.median_polish(x, first="columns"), tk.median_polish(x.T)
    assert_array_equal(fit.row, flipped.col)
    assert fit.overall == flipped.overall


@pytest.mark.parametrize("shape", [(9,), (5, 6, 7), (3, 4, 2, 5), (70, 80, 60)])
def test_any_number_of_axes_dense_or_long(rng, shape):
    x = np.where(rng.random(shape) < 0.05, np.nan, rng.normal(size=shape))
    overall, effects = naive.polish(x)
    columns = dict(enumerate(np.indices(shape).reshape(len(shape), -1)), y=x.ravel())
    long = tk.Table.from_long(columns, axes=list(range(len(shape))), value="y")
    for table in (x, long):
        assert_allclose(
            flat(tk.median_polish(table)), np.concatenate([[overall], *effects]), atol=1e-12
        )


def test_stops_at_rounding():
    fit = tk.median_polish([[1, 2], [3, np.nan]])
    assert fit.converged
    assert_allclose(fit.fitted(), [[1, 2], [3, 4]])


@pytest.mark.parametrize("n", [30, 400])
def test_a_sentinel_does_not_end_the_polish(rng, n):
    i, j = np.indices((n, n))
    x = np.where(abs(i - j) <= 3, rng.normal(i / 3 + np.sin(j), 0.1), np.nan)
    without, wild = x.copy(), x.copy()
    without[10, 10], wild[10, 10] = np.nan, 1e9
    expected, fit = tk.median_polish(without), tk.median_polish(wild)
    assert abs(fit.n_iter - expected.n_iter) <= 2 < fit.n_iter
    assert np.nanmedian(np.abs(fit.residuals() - expected.residuals())) < 0.02


def test_zero_tolerance_runs_to_a_fixed_point(rng):
    residuals = tk.median_polish(rng.normal(size=(21, 15)), tol=0, max_iter=5000).residuals()
    assert_allclose(np.median(residuals, axis=0), 0, atol=1e-13)
    assert_allclose(np.median(residuals, axis=1), 0, atol=1e-13)


def test_warns_once_when_out_of_iterations(rng):
    with pytest.warns(tk.ConvergenceWarning) as caught:
        assert not tk.median_polish(rng.normal(size=(9, 9)), max_iter=1).converged
    assert [warning.filename for warning in caught] == [__file__]


def test_zero_weights_are_missing(rng):
    x, keep = rng.normal(size=(8, 9)), rng.random((8, 9)) < 0.8
    expected = tk.median_polish(np.where(keep, x, np.nan))
    assert_array_equal(flat(tk.median_polish(tk.Table(x, weights=keep))), flat(expected))
