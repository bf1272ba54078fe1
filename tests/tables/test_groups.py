import numpy as np
import pandas as pd
import polars as pl
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk


def as_long(x, groups):
    i, j = np.indices(x.shape).reshape(2, -1)
    return {"protein": groups[i], "peptide": i, "run": j, "y": x.ravel()}


LONG = {"groups": "protein", "axes": ["peptide", "run"], "value": "y"}


@pytest.mark.filterwarnings("ignore::tablekit.ConvergenceWarning")
@pytest.mark.parametrize("first", ["rows", "columns"])
@pytest.mark.parametrize("form", [None, dict, pd.DataFrame, pl.DataFrame])
def test_each_group_equals_r(from_r, first, form):
    x, groups = problems.grouped_rows()
    if form:
        fit = tk.median_polish_groups(form(as_long(x, groups)), **LONG, first=first, max_iter=10)
    else:
        fit = tk.median_polish_groups(x, groups, first=first, max_iter=10)
    owner, overall, row, col = map(np.asarray, (fit.row_labels[0], fit.overall, fit.row, fit.col))
    order = 1 if first == "rows" else -1
    ours = [part for g in range(30) for part in ([overall[g]], *(row[owner == g], col[g])[::order])]
    assert_allclose(np.concatenate(ours), from_r[f"groups {first}"], atol=1e-9)
    row = row[np.argsort(fit.row_labels[1])]
    expected = x - row[:, None] - np.asarray(fit.summaries)[groups]
    assert_allclose(np.ravel(fit.residuals()), expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_a_stack_equals_its_tables(rng, dtype):
    stack = (10 * rng.normal(size=(400, 11, 30))).astype(dtype)
    fit = tk.median_polish_groups(stack)
    for g in (0, 123, 399):
        alone = tk.median_polish(stack[g])
        assert_array_equal(fit.row[g], alone.row)
        assert_allclose(fit.residuals()[g], alone.residuals(), atol=1e-12)
        assert fit.n_iter[g] == alone.n_iter


def test_labels_align_and_come_back(rng):
    frame = pd.DataFrame(rng.normal(size=(6, 3)), list("abcdef"), ["x", "y", "z"])
    genes = pd.Series(["p", "q", "p", "q", "p", "q"], frame.index, name="gene")
    fit = tk.median_polish_groups(frame, genes[::-1])
    alone = tk.median_polish(frame.loc[["a", "c", "e"]])
    assert_allclose(fit.summaries.loc["p"], alone.overall + alone.col)
    assert fit.summaries.index.name == "gene"
    assert "2 groups" in fit.summary()


def test_status_per_group_and_one_warning():
    nan = np.nan
    x = [[1, nan], [nan, 2], [nan, nan], [1, 2], [3, 4], [5, nan], [nan, 1]]
    groups = np.array([0, 0, 1, 2, 2, 3, 3])
    for arguments in (
        {"values": x, "groups": groups},
        {"values": as_long(np.array(x), groups), **LONG},
    ):
        with pytest.warns(tk.DisconnectedWarning, match="2 groups") as caught:
            fit = tk.median_polish_groups(**arguments)
        assert len(caught) == 1
        assert fit.n_components.tolist() == [2, 0, 1, 2]
        assert fit.n_obs.tolist() == [2, 0, 4, 2]
        assert np.isnan(fit.summaries[1]).all()


@pytest.mark.parametrize(
    ("groups", "message"), [([0, 1], "full shape"), ([0, None, 1], "position 1"), (None, "stack")]
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        tk.median_polish_groups(np.ones((3, 2)), groups)
