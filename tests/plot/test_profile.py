import numpy as np
import pytest
from numpy.testing import assert_allclose

import tablekit as tk

ROWS, COLUMNS = np.array([1.0, 4, 2, 9, 6]), np.array([3.0, 0, 8, 5, 1, 2])
ADDITIVE = np.add.outer(ROWS, COLUMNS)
BILINEAR = ADDITIVE + np.outer([-2, -1, 0, 1, 2], [0.5, -1, 0.1, 2, -0.4, 1])


def drawn(ax):
    return ax.lines[0].get_xdata(), np.array([line.get_ydata() for line in ax.lines])


def ticks(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def test_raw_columns_sit_at_their_means():
    temps = tk.datasets.city_temperatures()
    ax = tk.plot.profile(temps)
    x, y = drawn(ax)
    order = temps.values.mean(axis=0).argsort()
    assert_allclose(x, temps.values.mean(axis=0)[order])
    assert_allclose(y, temps.values[:, order])
    assert ticks(ax) == list(temps.labels[1][order])
    assert [line.get_label() for line in ax.lines] == list(temps.labels[0])


@pytest.mark.parametrize("median", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_additive_lines_are_horizontal_and_evenly_spaced(median, dtype):
    table = (ADDITIVE / 7).astype(dtype)
    x, y = drawn(tk.plot.profile(table, standardize=True, median=median))
    assert_allclose(np.ptp(y, axis=1), 0, atol=1e-6)
    assert_allclose(x, np.arange(6))


def test_bilinear_lines_are_straight_and_not_parallel():
    x, y = drawn(tk.plot.profile(BILINEAR, standardize=True))
    assert_allclose(x, np.sort(tk.bilinear(BILINEAR).v[:, 0]))
    slopes, heights = np.polyfit(x, y.T, 1)
    assert_allclose(y, np.outer(slopes, x) + heights[:, None], atol=1e-9)
    assert np.diff(np.sort(slopes)).min() > 1
    assert_allclose(heights, BILINEAR.mean(axis=1) - BILINEAR.mean(), atol=1e-9)


def test_medians_show_the_one_odd_point():
    phones = tk.datasets.phones().to_pandas().copy()
    phones.loc["Africa", 1951] = 89

    def departures(median):
        ax = tk.plot.profile(np.log(phones), standardize=True, median=median)
        y = drawn(ax)[1]
        return np.abs(y - np.median(y, axis=1, keepdims=True)), ticks(ax).index("1951")

    gaps, year = departures(median=True)
    assert gaps[5, year] > 2
    assert np.sort(gaps, axis=None)[-2] < 0.35
    gaps, year = departures(median=False)
    assert (gaps[:, year] > 0.3).sum() >= 6  # means spread it over the whole year


def test_given_order_and_columns_as_lines():
    x, y = drawn(tk.plot.profile(BILINEAR, order="given"))
    assert_allclose(x, np.arange(6))
    assert_allclose(y, BILINEAR)
    ours = drawn(tk.plot.profile(BILINEAR, standardize=True, lines="columns"))
    for one, other in zip(ours, drawn(tk.plot.profile(BILINEAR.T, standardize=True))):
        assert_allclose(one, other)


def test_missing_cells_are_gaps_and_empty_levels_are_left_out():
    table = ADDITIVE.copy()
    table[0, 3] = table[2] = table[:, 1] = np.nan
    y = drawn(tk.plot.profile(table, standardize=True))[1]
    assert y.shape == (4, 5)
    assert np.isnan(y).sum() == 1
    assert_allclose(np.nanstd(y, axis=1), 0, atol=1e-6)


def test_replicates_are_averaged():
    data = {"a": [0, 0, 0, 1, 1], "b": [0, 0, 1, 0, 1], "y": [1, 3, 4, 5, 6]}
    table = tk.Table.from_long(data, axes=["a", "b"], value="y")
    assert_allclose(drawn(tk.plot.profile(table, order="given"))[1], [[2, 4], [5, 6]])


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (2, 5)])
@pytest.mark.parametrize("standardize", [False, True])
def test_tables_too_small_for_a_product(shape, standardize):
    ax = tk.plot.profile(BILINEAR[: shape[0], : shape[1]], standardize=standardize)
    assert drawn(ax)[1].shape == shape


def test_thousands_of_rows_are_one_collection():
    ax = tk.plot.profile(np.random.default_rng(0).normal(size=(2000, 5)))
    (lines,) = ax.collections
    assert len(lines.get_segments()) == 2000
    assert not ax.lines
    assert 2 <= len(ax.texts) <= 10


def test_bad_input():
    with pytest.raises(ValueError, match="lines='both'"):
        tk.plot.profile(ADDITIVE, lines="both")
    with pytest.raises(ValueError, match="order='up'"):
        tk.plot.profile(ADDITIVE, order="up")
    with pytest.raises(ValueError, match="two axes"):
        tk.plot.profile(ROWS)
    with pytest.raises(TypeError, match="ax must be"):
        tk.plot.profile(ADDITIVE, ax="left")
