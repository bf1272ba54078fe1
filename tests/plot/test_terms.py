import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose

import tablekit as tk
from tablekit.terms.term import Term, single

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.random((500, 3)), columns=["x", "z", "w"])
DATA["g"], DATA["id"] = RNG.choice(["$a$", "b", "c"], 500), RNG.integers(70, size=500)
DATA["t"] = pd.date_range("2021-03-27", periods=500, freq="h", tz="Europe/Paris")
DATA["y"] = RNG.normal(np.sin(5 * DATA.x) * DATA.z + RNG.normal(size=70)[DATA.id], 0.2)
TEMPS = tk.datasets.city_temperatures()
Z95 = 1.959964


def drawn(fit, name, **options):
    return tk.plot.terms(fit, name, ax=plt.subplots()[1], **options)


def only(term, data=DATA, **options):
    """The panel of a model's one term, and that term."""
    fit = tk.gam(data, "y", [term])
    return drawn(fit, term, **options), fit[term]


def extent(band):
    heights = band.get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def centres(ax):
    corners = np.asarray(ax.collections[0].get_coordinates())
    return [(edges[1:] + edges[:-1]) / 2 for edges in (corners[0, :, 0], corners[:, 0, 1])]


def test_a_curve_has_its_band_and_a_rug():
    ax, term = only(tk.s("x", k=6), level=0.8)
    x, y = ax.lines[0].get_data()
    assert_allclose(y, term.predict({"x": x}))
    low, high = term.interval({"x": x}, 0.8)
    assert_allclose(extent(ax.collections[0]), [low.min(), high.max()])
    rug = [tick[0, 0] for tick in ax.collections[1].get_segments()]
    assert np.isin(rug, DATA.x).all() and len(rug) > 300


def test_a_slope_in_time_is_drawn_about_the_mean():
    ax, term = only("t")
    x, y = ax.lines[0].get_data()
    assert_allclose(x[[0, -1]], dates.date2num(DATA.t.iloc[[0, -1]]), rtol=1e-12)
    assert_allclose(y, np.asarray(term.effects) * (x - x.mean()), atol=1e-9)


def test_times_keep_their_zone_across_a_change_of_clocks():
    ax, term = only(tk.s("t", basis=tk.Whittaker(), lam=10))
    assert_allclose(ax.lines[0].get_ydata(), term.predict())


def test_a_numeric_by_shows_the_slope():
    ax, term = only(tk.s("x", by="z", k=5))
    x, y = ax.lines[0].get_data()
    assert_allclose(y, term.predict({"x": x, "z": 1}))
    assert ax.get_ylabel() == "slope in z"


@pytest.mark.parametrize("spec", [tk.s("x", by="g", k=5), tk.fs("x", "g", k=5)])
def test_each_level_has_a_curve_that_ends_with_its_data(spec):
    ax, term = only(spec, DATA[(DATA.g != "b") | (DATA.x < 0.5)])
    for line, label in zip(ax.lines, ["$a$", "b", "c"], strict=True):
        x, y = line.get_data()
        assert_allclose(y, term.predict({"x": x, "g": label}))
        assert (x[-1] < 0.52) == (label == "b")


def test_many_curves_are_one_collection():
    ax, term = only(tk.fs("x", "id", k=3))
    curves = ax.collections[0].get_segments()
    assert len(curves) == 70 and not ax.lines
    assert_allclose(curves[9][:, 1], term.predict({"x": curves[9][:, 0], "id": 9}), atol=1e-12)


@pytest.mark.parametrize("spec", [tk.te("x", "z", k=4), tk.s("x", "z", k=10)])
def test_a_map_is_blank_far_from_the_points_that_it_marks(spec):
    data = DATA[DATA.x + DATA.z < 1.2]
    ax, term = only(spec, data)
    (x, z), values = centres(ax), ax.collections[0].get_array()
    assert values.mask[-1, -1] and not values.mask[0, 0]
    assert np.abs(values - np.asarray(term.predict(tk.grid(z=z, x=x)))).max() < 1e-9
    assert len(ax.collections[-1].get_offsets()) == len(data)


def test_three_columns_are_sliced():
    ax, term = only(tk.te("x", "z", "w", k=3), at={"z": 0.25})
    x, w = centres(ax)
    expected = term.predict(tk.grid(w=w, x=x, z=[0.25]))[..., 0]
    assert np.abs(ax.collections[0].get_array() - expected).max() < 1e-9
    assert ax.get_title().endswith("z = 0.25")


def test_the_maps_of_a_by_share_their_colours():
    fit = tk.gam(DATA, "y", [tk.te("x", "z", by="g", k=3, lam=1)])
    axes = tk.plot.terms(fit, ax=plt.subplots(3)[1])
    assert [ax.get_title().split(" = ")[1] for ax in axes] == ["$a$", "b", "c"]
    assert len({ax.collections[0].get_clim() for ax in axes}) == 1


def test_few_levels_are_named():
    ax, term = only("g")
    assert_allclose(ax.lines[0].get_xdata(), term.effects)
    lengths = [np.ptp(bar[:, 0]) for bar in ax.collections[0].get_segments()]
    assert_allclose(lengths, 2 * Z95 * term.standard_errors, rtol=1e-6)


def test_identifiers_are_ranked_and_ages_stay_in_place():
    ax, term = only(tk.re("id"))
    assert_allclose(ax.lines[0].get_ydata(), np.sort(term.effects)[::-1])
    assert ax.texts[0].get_text().split()[1] == str(term.effects.idxmax())
    ax, term = only(tk.re("id"), DATA.assign(y=DATA.z + DATA.id / 9))
    assert_allclose(ax.lines[0].get_xydata(), np.c_[term.levels, term.effects])


def test_thousands_of_levels_keep_their_extremes():
    fit = tk.median_polish(RNG.normal(size=(30_000, 3)))
    ranks, effects = drawn(fit, "row").lines[0].get_data()
    assert len(ranks) <= 1000 and (ranks[0], ranks[-1]) == (1, 30_000)
    assert_allclose(effects, -np.sort(-fit.row)[ranks.astype(int) - 1])


def test_effects_that_the_data_leave_open_say_so():
    with pytest.warns(UserWarning, match="open"):
        fit = tk.gam(DATA.assign(twice=2 * DATA.x), "y", ["x", "twice"])
    assert drawn(fit, "x").texts[0].get_text() == "not determined by the data"


def test_a_term_of_the_users_own():
    class Square(Term):
        name, columns, size = "square", ("x",), 1

        def rows(self, x, derivative=()):
            return [single(x[0] ** 2)]

    ax, term = only(Square())
    x, y = ax.lines[0].get_data()
    assert_allclose(y, np.asarray(term.effects) * x**2)


def test_a_loaded_fit_draws_what_it_can(tmp_path):
    fit = tk.gam(DATA, "y", [tk.s("x", k=5), "z"])
    fit.save(tmp_path / "fit.npz")
    loaded = tk.load(tmp_path / "fit.npz")
    curve, slope = tk.plot.terms(loaded)
    assert_allclose(
        curve.lines[0].get_ydata()[[0, -1]], drawn(fit, "s(x)").lines[0].get_ydata()[[0, -1]]
    )
    assert_allclose(slope.lines[0].get_xdata(), fit["z"].effects)
    again = drawn(loaded, "z", data=DATA[["x", "z"]])
    assert_allclose(again.lines[0].get_xdata()[[0, -1]], [DATA.z.min(), DATA.z.max()])


def test_a_table_shows_the_effects_that_it_has_and_its_vectors():
    fit = tk.bilinear(TEMPS, main="rows")
    axes = tk.plot.terms(pickle.loads(pickle.dumps(fit)), scaling="sum", ax=plt.subplots(3)[1])
    assert [ax.get_title() for ax in axes] == ["month", "u1", "v1"]
    for ax, values in zip(axes, [fit.row, *fit.scores("sum")]):
        assert_allclose(ax.lines[0].get_xdata(), np.ravel(values))
    lengths = [np.ptp(bar[:, 0]) for bar in axes[0].collections[0].get_segments()]
    assert_allclose(lengths, 2 * Z95 * fit.standard_errors[0], rtol=1e-6)


def test_one_smooth_is_drawn_on_the_link_scale():
    fit = tk.smooth_points(DATA.x, DATA.id, k=4, family="quasipoisson")
    (ax,) = tk.plot.terms(fit, ax=plt.subplots()[1])
    x, y = ax.lines[0].get_data()
    assert_allclose(y, fit.predict(x, link=True))


def test_bad_input():
    fit, table = tk.gam(DATA, "y", [tk.s("x", k=4), "g"]), tk.additive(TEMPS)
    for arguments, options, error, message in [
        ([TEMPS], {}, TypeError, "fit must be"),
        ([fit, "s(z)"], {}, KeyError, "did you mean"),
        ([table, "u1"], {}, KeyError, "month"),
        ([fit], {"ax": plt.subplots()[1]}, ValueError, "2 panels"),
        ([fit], {"at": {"x": 1}}, ValueError, "can be held"),
        ([table], {"scaling": "sum"}, ValueError, "bilinear"),
        ([table], {"at": {}}, ValueError, "for smooths"),
        ([tk.gam(DATA, "y", [])], {}, ValueError, "no terms"),
    ]:
        with pytest.raises(error, match=message):
            tk.plot.terms(*arguments, **options)
