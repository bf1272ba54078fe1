import datetime
import json
import pickle

import numpy as np
import pandas as pd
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
