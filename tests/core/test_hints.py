"""Totals, averages and identifiers among the data get a warning, and ordinary data get none."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tablekit as tk


def long(frame):
    return frame.stack().rename("v").rename_axis(["r", "c"]).reset_index()


FORMS = {
    "rows": lambda frame: tk.Table(frame),
    "columns": lambda frame: tk.Table(frame.T),
    "stacked": lambda frame: tk.Table(frame.stack()),
    "long": lambda frame: tk.Table.from_long(long(frame)[::-1], axes=["c", "r"], value="v"),
    "Polars": lambda frame: tk.Table.from_long(
        pl.DataFrame(long(frame).to_dict("list")), axes=["r", "c"], value="v"
    ),
}
every_form = pytest.mark.parametrize("read", FORMS.values(), ids=FORMS)


def table(rng, n=5):
    values = rng.normal(10 + rng.normal(size=(n, 1)) + rng.normal(size=8))
    return pd.DataFrame(values, [f"{'az'[i % 2]}{i}" for i in range(n)], list("stuvwxyz"))


def messages(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    return [str(one.message) for one in caught]


SUMMARIES = {
    "Total": lambda frame: frame.sum(),
    " grand total": lambda frame: frame.sum(),
    "All": lambda frame: frame.sum(),
    "Mean": lambda frame: frame.mean().round(1),
    "AVERAGE": lambda frame: np.average(frame, 0, np.linspace(2, 3, len(frame))),
}


@every_form
@pytest.mark.parametrize("n", [5, 100])
@pytest.mark.parametrize("label", SUMMARIES)
def test_a_summary_is_noticed(rng, read, label, n):
    frame = table(rng, n)
    frame.loc[label] = SUMMARIES[label](frame)
    (message,) = messages(read, frame)
    assert repr(label) in message and "fitted as data; drop it" in message


def test_a_total_after_very_many_levels(rng):
    frame = table(rng, 11_000)
    frame.loc["Total"] = frame.sum()
    assert len(messages(FORMS["stacked"], frame)) == 1


@every_form
def test_margins_on_both_axes_and_with_holes(rng, read):
    frame = table(rng)
    frame.iloc[1, 2] = np.nan
    frame["Mean"] = frame.mean(axis=1)
    frame.loc["Total"], frame.loc["Mean"] = frame.sum(), frame.mean()
    assert len(messages(read, frame)) == 3


def test_the_margins_of_a_pivot_table(rng):
    data = long(table(rng)).assign(k=1)
    wide = data.pivot_table("v", ["r", "k"], "c", margins=True)
    assert len(messages(tk.Table, wide)) == 2


@every_form
def test_a_grade_named_average_is_data(rng, read):
    def grades():
        values = rng.normal(np.add.outer([0, 3, 6], rng.normal(size=8)))
        return pd.DataFrame(values, ["Poor", "Average", "Good"], list("stuvwxyz"))

    assert sum(len(messages(read, grades())) for _ in range(100)) <= 1


def test_ordinary_levels_are_data(rng):
    for levels in (
        ["none", "some", "all"],
        ["ALL", "AML", "CLL"],
        ["Total"],
        ["Totalitarian", "Meant", "Summer"],
        ["total", "sum", "mean", *map(str, range(500))],
    ):
        FORMS["long"](table(rng, len(levels)).set_axis(levels))


@pytest.mark.parametrize(
    ("name", "column", "noticed"),
    [
        ("id", [1043, 1007, 1290, 1100, 1011], True),
        ("subject_ID", [2, 1, 2, 3, 1], True),
        ("userId", [7, 3, 9, 1, 2], True),
        ("Year", [2003, 2001, 2002, 2005, 2004], True),
        ("id", [0.3, 1.2, 0.7, 2.1, 0.2], False),
        ("age", [31, 25, 47, 52, 38], False),
        ("no", [31, 25, 47, 52, 38], False),
        ("paid", [31, 25, 47, 52, 38], False),
        ("Madrid", [1, 2, 3, 4, 5], False),
    ],
)
def test_a_first_column_of_labels(rng, name, column, noticed):
    frame = table(rng).reset_index(drop=True)
    frame.insert(0, name, column)
    for one in frame, frame.iloc[[3, 0, 4, 1, 2]], pl.DataFrame(frame.to_dict("list")):
        assert ["like row labels" in text for text in messages(tk.Table, one)] == [True] * noticed


GRADES = ["Bad", "Poor", "Average", "Good", "Excellent"]


def scale(rng):
    values = rng.normal(np.outer(range(1, 6), rng.uniform(1, 9, 8)), 0.01)
    return pd.DataFrame(values, GRADES, list("stuvwxyz"))


@every_form
def test_the_middle_of_an_even_scale_is_data(rng, read):
    assert not messages(read, scale(rng))


def test_categories_give_the_order(rng):
    data = long(scale(rng)).sort_values("r")
    for frame in (
        data.astype({"r": pd.CategoricalDtype(GRADES)}),
        data.astype({"r": pd.CategoricalDtype(GRADES, ordered=True)}),
        pl.DataFrame(data.to_dict("list")).cast({"r": pl.Enum(GRADES)}),
    ):
        assert not messages(lambda x: tk.Table.from_long(x, axes=["r", "c"], value="v"), frame)


@every_form
def test_a_mean_beside_other_summaries(rng, read):
    frame = table(rng)
    frame.loc["Mean"], frame.loc["Total"] = frame.mean(), frame.sum()
    frame.loc["SD"] = frame[:5].mean()
    for one in frame, frame[::-1]:
        assert any("an average" in text for text in messages(read, one))


def test_a_mean_in_shuffled_rows(rng):
    frame = table(rng, 30)
    frame.loc["Mean"] = frame.mean()
    assert len(messages(tk.Table, frame.stack().sample(frac=1, random_state=0))) == 1
