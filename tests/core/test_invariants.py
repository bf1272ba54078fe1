"""Properties that hold for any table."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tablekit as tk

FITS = {
    "polish": tk.median_polish,
    "additive": tk.additive,
    "bilinear": lambda table, **options: tk.bilinear(table, tol=1e-10, **options),
    "smooth": lambda table, **options: tk.smooth_table(table, k=5, tol=1e-6, **options),
}
every_fit = pytest.mark.parametrize("name", FITS)


@st.composite
def tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, m = draw(st.integers(8, 20)), draw(st.integers(8, 20))
    x = rng.normal(5 * np.outer(np.sin(np.linspace(0, 5, n)), np.cos(np.linspace(0, 4, m))))
    x[rng.random((n, m)) < draw(st.sampled_from([0, 0.1]))] = np.nan
    return x


def same(a, b):
    assert_allclose(a, b, atol=2e-4)


@every_fit
@given(tables(), st.sampled_from([-1e6, 0, 3.5]), st.sampled_from([-2, 1e-9, 1e9]))
def test_shift_and_scale(name, x, shift, scale):
    same(FITS[name]((x + shift) * scale).fitted() / scale - shift, FITS[name](x).fitted())


@every_fit
@given(tables(), st.randoms())
def test_permutation(name, x, random):
    rows, columns = (random.sample(range(n), n) for n in x.shape)
    shuffled = tk.Table(x[np.ix_(rows, columns)], labels=[rows, columns])
    same(FITS[name](shuffled).fitted(), FITS[name](x).fitted()[np.ix_(rows, columns)])


@every_fit
@given(tables())
def test_transposition(name, x):
    options = {"first": "columns"} if name == "polish" else {}
    same(FITS[name](x.T, **options).fitted().T, FITS[name](x).fitted())


@every_fit
@given(tables())
def test_a_missing_cell_equals_a_zero_weight(name, x):
    weighted = tk.Table(np.nan_to_num(x, nan=1e9), weights=~np.isnan(x))
    same(FITS[name](weighted).fitted(), FITS[name](x).fitted())


@every_fit
@given(tables())
def test_dense_equals_long_equals_sparse(name, x):
    i, j = np.nonzero(~np.isnan(x))
    expected = FITS[name](x).residuals()[i, j]
    long = tk.Table.from_long({"i": i, "j": j, "y": x[i, j]}, axes=["i", "j"], value="y")
    same(FITS[name](long).residuals(), expected)
    same(
        FITS[name](tk.Table.from_sparse(sparse.coo_array((x[i, j], (i, j))))).residuals(), expected
    )


@every_fit
@pytest.mark.parametrize("holes", [0, 0.2])
def test_workers_do_not_change_a_bit(rng, name, holes):
    x = rng.normal(np.outer(np.linspace(-1, 2, 1100), np.sin(np.linspace(0, 5, 900))))
    x[rng.random(x.shape) < holes] = np.nan
    assert_array_equal(*(FITS[name](x, workers=workers).fitted() for workers in (1, 3)))
