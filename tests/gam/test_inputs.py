"""However the data and the terms are given, the fit is the same; or the error says why not."""

import itertools
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk

TERMS = [tk.s("x", k=8), tk.s("z", k=5, by="g"), "u", tk.fe("n")]


def answers(fit):
    parts = [fit.fitted(), fit.standard_error(), fit.residuals(), fit.edf, fit.aic, fit.intercept]
    for _, term in sorted(fit.terms.items()):
        parts += [term.predict(), term.standard_error(), term.edf, term.pvalue]
    return np.concatenate([np.ravel(np.asarray(part)) for part in parts])


def test_the_order_of_terms_changes_nothing(data):
    terms = [tk.s("x", k=6), "x", tk.te("x", "z", k=4), "g"]
    first, *others = (answers(tk.gam(data, "y", order)) for order in itertools.permutations(terms))
    for other in others:
        assert_array_equal(other, first)


def test_nor_do_their_names_or_the_solver(data):
    def fit(names, solver):
        terms = [tk.s("x", k=8, name=names[0]), tk.te("x", "z", k=5, name=names[1]), "g", "z"]
        return tk.gam(data, "y", terms, solver=solver, tol=1e-6)

    one = fit("ab", "dense")
    for names, solver in (("ba", "dense"), ("ab", "banded")):
        other = fit(names, solver)
        assert_allclose(other.fitted(), one.fitted(), atol=1e-4)  # 0.2% of an error
        assert_allclose(other[names[0]].predict(), one["a"].predict(), atol=1e-3)


def as_dict(data):
    return {name: data[name].to_numpy("U1" if name == "g" else None) for name in data}


def mapped(data, folder):
    for name, column in as_dict(data).items():
        np.save(folder / name, column)
    return {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in data}


def lazy(data, folder=None):
    return {name: da.from_array(column, 150) for name, column in as_dict(data).items()}


FORMS = {
    "dict": lambda data, _: as_dict(data),
    "lists": lambda data, _: data.to_dict("list"),
    "categorical": lambda data, _: data.astype({"g": pd.CategoricalDtype(list("abcd"))}),
    "nullable": lambda data, _: data.convert_dtypes(),
    "polars": lambda data, _: pl.from_pandas(data),
    "arrow": lambda data, _: pa.Table.from_pandas(data),
    "memory map": mapped,
    "dask": lazy,
}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.filterwarnings("ignore::tablekit.DispersionWarning")
def test_every_form_of_data_gives_the_same_fit(data, tmp_path, form, family):
    data.loc[3, "x"] = data.loc[8, "v"] = np.nan
    given = FORMS[form](data, tmp_path)
    fit, plain = (tk.gam(d, "count", TERMS, family=family, offset="v") for d in (given, data))
    assert_allclose(answers(fit), answers(plain), 1e-6, 1e-8)  # sums in another order
    assert_allclose(np.asarray(fit.predict(given)), plain.predict(data), 1e-6)


def test_a_cluster_gives_the_same_fit(data):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    plain = tk.gam(data, "y", TERMS)
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster):
        fit = tk.gam(lazy(data), "y", TERMS)
        assert_allclose(np.asarray(fit.fitted()), plain.fitted(), 1e-6)
        assert_allclose(np.asarray(fit["n"].standard_error()), plain["n"].standard_error(), 1e-6)
        assert_array_equal(fit["n"].levels, plain["n"].levels)


@pytest.mark.parametrize("column", ["y", "x", "u", "g", "n"])
def test_a_row_with_a_missing_value_is_as_good_as_absent(data, column):
    gone = (data.x > 0.9) | (data.index < 5)
    holed = data.assign(**{column: data[column].mask(gone)})
    fit, plain = tk.gam(holed, "y", TERMS), tk.gam(data[~gone], "y", TERMS)
    assert fit.n_obs == plain.n_obs and fit.residuals().isna().equals(gone)
    assert_allclose(fit.residuals()[~gone], plain.residuals(), atol=1e-6)
    assert_allclose(fit["s(x)"].predict(data), plain["s(x)"].predict(data), atol=1e-6)


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_design(rng):
    def peak(n):
        data = {f"x{i}": rng.random(n) for i in range(8)}
        terms, y = [tk.s(name, k=10) for name in data], rng.normal(data["x0"])
        return peak_of(lambda: tk.gam(data, y, terms, workers=1))

    assert peak(600_000) - peak(300_000) < 3 * 8 * 300_000


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([tk.s("trth")], r"s\(trth\).*did you mean 'truth'"),
        (["Count"], "term Count.*did you mean 'count'"),
        ([tk.s("x", by="gg")], r"s\(x, by=gg\).*did you mean 'g'"),
        ([tk.s("g")], r"s\(g\).*use fe\('g'\)"),
        ([tk.te("x", "g")], r"te\(x, g\).*use fe\('g'\)"),
        ([tk.s("x"), tk.s("x")], r"s\(x\) is repeated; drop one"),
        (["g", tk.fe("g")], "g is repeated"),
        ([tk.te("x", "z"), tk.te("z", "x")], r"te\(z, x\) is repeated"),
        ([tk.s("n", k=9)], r"s\(n\)"),
        ([tk.s("x", lam=-1)], r"s\(x\).*lam"),
        ([tk.s("x", "z", k=2)], r"s\(x, z\).*k"),
        (["void"], "column 'void' of the term void has no observations"),
        (["y"], "response 'y' is among the terms"),
    ],
)
def test_errors_name_the_term_and_the_cure(data, terms, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tk.gam(data.assign(void=np.nan), "y", terms)


HUGE = tk.PSpline(3000)


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ([tk.fe("a"), tk.fe("b", by="x")], r"in fe\(b, by=x\)"),
        ([tk.s("x", by="a")], r"s\(x, by=a\)"),
        ([tk.te("x", "z", "u", bases=HUGE)], r"te\(x, z, u\)"),
        ([tk.te("x", "z", bases=HUGE), tk.te("x", "u", bases=HUGE)], r"te\(x, [zu]\)"),
        ([tk.te("x", "z", bases=HUGE, by="u")], r"te\(x, z, by=u\)"),
        ([tk.s("x", "z", k=60_000)], r"s\(x, z\)"),
    ],
)
def test_a_model_too_large_is_refused_at_once(rng, monkeypatch, terms, name):
    monkeypatch.setattr(tk._core.checks, "memory_limit", lambda: 3e10)
    n = 60_000
    data = dict(zip("xzuy", rng.random((4, n))))
    data |= {"a": np.arange(n).astype(str), "b": rng.permutation(n)}

    def refused():
        with pytest.raises(ValueError, match=r"GB of memory.*lower k") as caught:
            tk.gam(data, "y", terms)
        assert caught.match(name)

    assert peak_of(refused) < 50 * 8 * n


def test_text_that_was_not_read_is_named(rng):
    days = np.arange("2020-01-01", "2020-03-01", dtype="M8[D]").astype(str)
    frame = pd.DataFrame({"day": days, "ill": np.tile(["Yes", "No"], 30), "y": rng.random(60)})
    with pytest.raises(TypeError, match="looks like dates"):
        tk.gam(frame, "y", ["day"])
    with pytest.raises(TypeError, match="two classes"):
        tk.gam(frame, "ill", ["y"], family="binomial")
    with pytest.raises(ValueError, match="no formulas"):
        tk.gam(frame, "y", "y ~ s(day)")
