import datetime
import decimal
import json
import os
import pickle
import sys
from contextlib import nullcontext

import cftime
import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import saved
from numpy.testing import assert_allclose

import tablekit as tk

EXAMPLES = saved.examples()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_saved_or_pickled_fit_gives_the_same_answers(tmp_path, name):
    fit, data = EXAMPLES[name]
    fit.save(tmp_path / "fit.npz")
    for again in (tk.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))):
        assert_allclose(saved.answers(again, data), saved.answers(fit, data), rtol=1e-9)
        assert repr(again) in again.summary()
        with pytest.raises(ValueError, match="leaves its data behind"):
            again.residuals()


@pytest.mark.parametrize("folder", sorted(saved.FOLDER.glob("format*")), ids=lambda path: path.name)
def test_files_of_every_released_format_open(folder):
    with np.load(folder / "answers.npz") as answers:
        for name, expected in answers.items():
            fit = tk.load(folder / f"{name}.npz")
            assert_allclose(saved.answers(fit, EXAMPLES[name][1]), expected, rtol=1e-6, atol=1e-9)


def test_the_data_stay_behind(tmp_path, rng):
    x = rng.normal(size=(600, 500))
    for fit in (tk.bilinear(x), tk.smooth_table(x, k=8)):
        fit.save(tmp_path / "fit.npz")
        assert max((tmp_path / "fit.npz").stat().st_size, len(pickle.dumps(fit))) < x.nbytes / 20


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["é", "$x$", None]),
        pd.Index([1, "a", (2, 3)], tupleize_cols=False),
        pd.Index([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pd.Index([1, 2, None], "Int64"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["p", "q"]),
        pd.CategoricalIndex(["lo", "hi", "mid"], ["lo", "mid", "hi"], True, name="size"),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.interval_range(0, 3),
        pd.to_datetime(["2020-01-01", "2020-06-01", "2021-01-01"]).tz_localize(
            "dateutil/Asia/Baku"
        ),
        pd.to_timedelta([1, 2, 5], "h"),
        pd.to_datetime(["2020-01-01", "2020-06-01", "2021-01-01"]).tz_localize("Europe/Paris"),
        pd.to_datetime(
            ["2020-01-01T00:00+02:00", "2020-06-01T00:00+02:00", "2021-01-01T00:00+02:00"]
        ),
    ],
)
def test_labels_come_back_whole(tmp_path, index):
    fit = tk.additive(pd.DataFrame(np.eye(3), index))
    fit.save(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(tk.load(tmp_path / "fit.npz").fitted(), fit.fitted())


DAYS = pd.date_range("2020-03-28", periods=3, tz="UTC")
TENTHS = [decimal.Decimal(i) / 10 for i in (1, 2, 3)]
AWKWARD = {
    "named_offset": DAYS.tz_convert(datetime.timezone(datetime.timedelta(hours=-7), "PDT")),
    "offset": DAYS.tz_convert(datetime.timezone(datetime.timedelta(hours=5.5))),
    "dateutil": DAYS.tz_convert("dateutil/Europe/London"),
    "arrow_decimal": pd.Index(TENTHS, pd.ArrowDtype(pa.decimal128(5, 1))),
    "arrow_dictionary": pd.Index(
        list("abc"), pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
    ),
}
MORE = {
    "dateutil offset": DAYS.tz_convert(dateutil.tz.tzoffset("X", 3600)),
    "dateutil UTC": DAYS.tz_convert(dateutil.tz.UTC),
    "misleading name": DAYS.tz_convert(datetime.timezone(datetime.timedelta(hours=9), "CET")),
    "objects": DAYS.tz_convert("Europe/London").astype(object),
    "categories": pd.CategoricalIndex(AWKWARD["named_offset"]),
    "intervals": pd.IntervalIndex.from_arrays(AWKWARD["offset"], AWKWARD["offset"]),
    "arrow times": DAYS.astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo"))),
    "arrow durations": (DAYS - DAYS[0]).astype(pd.ArrowDtype(pa.duration("us"))),
    "arrow bytes": pd.Index([b"a", b"b", b"c"], pd.ArrowDtype(pa.binary(1))),
}


@pytest.mark.parametrize("index", (AWKWARD | MORE).values(), ids=AWKWARD | MORE)
def test_whatever_is_saved_opens(tmp_path, index):
    tk.additive(pd.DataFrame(np.eye(3), index)).save(tmp_path / "fit.npz")
    assert list(map(str, tk.load(tmp_path / "fit.npz").row.index)) == list(map(str, index))


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_labels_as_the_first_release_wrote_them(name):
    # That release kept the name of this offset, but not its size.
    lost = name == "named_offset"
    with pytest.warns(UserWarning, match="'PDT'.*UTC") if lost else nullcontext():
        fit = tk.load(saved.FOLDER / "labels1" / f"{name}.npz")
    assert list(map(str, fit.row.index)) == list(map(str, DAYS if lost else AWKWARD[name]))
    assert_allclose(fit.row, [-3, 0, 3])


def test_a_smooth_from_the_first_release_learns_its_zone():
    fit = tk.load(saved.FOLDER / "labels1" / "hours_in_tokyo.npz")
    assert_allclose(fit.predict(["2024-07-01 05:00"]), 5)


def test_labels_that_cannot_come_back_are_refused(tmp_path):
    for labels, message in (
        ([cftime.datetime(2000, 2, day, calendar="360_day") for day in (29, 30)], "convert_cal"),
        (np.array([(1, "a"), (2, "b")], [("p", int), ("q", object)]), "cannot be saved"),
    ):
        with pytest.raises(TypeError, match=message):
            tk.additive(tk.Table(np.eye(2), labels=[labels, None])).save(tmp_path / "fit.npz")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_again_keeps_the_permissions(tmp_path, mode):
    path, fit = tmp_path / "fit.npz", tk.additive(np.eye(2))
    fit.save(path)
    os.chmod(path, mode)
    fit.save(path)
    assert path.stat().st_mode & 0o777 == mode


def test_bad_files(tmp_path):
    path = tmp_path / "fit.npz"
    tk.additive(np.eye(3)).save(path)
    whole = path.read_bytes()
    for content in (
        b"",
        whole[: len(whole) // 2],
        b"a,b\n1,2\n",
        whole.replace(b"additive", b"addition"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole tablekit fit"):
            tk.load(path)
    np.savez(path, x=1)
    with pytest.raises(ValueError, match="another kind"):
        tk.load(path)
    np.savez(path, tablekit=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(ValueError, match="upgrade tablekit"):
        tk.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "fit.npz"
    tk.additive(np.eye(2)).save(path)
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        tk.additive(np.eye(3)).save(path)
    assert list(tmp_path.iterdir()) == [path] and len(tk.load(path).row) == 2


def test_a_saved_fit_asks_for_what_it_left_behind(rng):
    counts = rng.poisson(20, (5, 5))
    poisson, weighted, long = pickle.loads(pickle.dumps([
        tk.bilinear(counts, family="poisson", exposure=counts + 1),
        tk.additive(counts, weights=counts),
        tk.smooth_table(pd.DataFrame(counts).stack()),
    ]))  # fmt: skip
    with pytest.raises(ValueError, match="pass exposure="):
        poisson.residuals(counts)
    with pytest.raises(ValueError, match="had weights"):
        weighted.anova(counts)
    with pytest.raises(ValueError, match="pass x"):
        long.predict()
    with pytest.raises(ValueError, match=r"refit needs .* fit afresh with lam=fit\.lam"):
        long.refit(counts.ravel())


@pytest.mark.parametrize(
    ("name", "member"),
    [("table", "mass"), ("points", "gram"), ("points", "rhs"), ("thin_plate", "knots")],
)
def test_arrays_of_the_wrong_size_never_reach_a_kernel(tmp_path, name, member):
    EXAMPLES[name][0].save(path := tmp_path / "fit.npz")
    with np.load(path) as file:
        arrays = {key: one[:1] if key.endswith(member) else one for key, one in file.items()}
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match="not a whole tablekit fit"):
        tk.load(path)
