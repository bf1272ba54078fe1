"""The schema of saved fits, and the upgrade of format 1."""

import datetime
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import saved
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import tablekit as tk

VARIETY = saved.variety()
OLD = saved.FOLDER / "variety1"


def header_of(path):
    with np.load(path) as arrays:
        return json.loads(arrays["tablekit"].tobytes(), parse_constant=pytest.fail)


def edited(path, edit):
    header = header_of(path)
    edit(header["fit"])
    with np.load(path) as arrays:
        entries = dict(arrays, tablekit=np.frombuffer(json.dumps(header).encode(), np.uint8))
    np.savez(path, **entries)
    return path


def members(node):
    if isinstance(node, dict):
        return set(node).union(*map(members, node.values()))
    return set().union(*map(members, node)) if isinstance(node, list) else set()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.npz"


@pytest.mark.parametrize("name", VARIETY)
def test_format_1_gives_its_old_answers_and_keeps_them_when_saved_again(path, name):
    fit = tk.load(OLD / f"{name}.npz")
    fit.save(path)
    with np.load(OLD / "answers.npz") as answers:
        for one in (fit, tk.load(path)):
            numbers, text = saved.everything(one, VARIETY[name][1])
            assert_allclose(numbers, answers[name], rtol=1e-6, atol=1e-9)
            assert text == answers[f"{name} text"]


@pytest.mark.parametrize("name", VARIETY)
def test_every_sort_of_fit_comes_back_through_documented_members(path, name):
    make, at = VARIETY[name]
    with warnings.catch_warnings(action="ignore"):
        fit = make()
    fit.save(path)
    again = tk.load(path)
    # The tolerance allows for a factorisation that is made again.
    assert_allclose(saved.everything(again, at)[0], saved.everything(fit, at)[0], 1e-7, 1e-12)
    assert saved.everything(again, at)[1] == saved.everything(fit, at)[1]
    assert fit.summary().startswith(again.summary())  # which lacks the ANOVA
    page = (saved.FOLDER.parents[1] / "docs" / "format.md").read_text()
    assert members(header_of(path)) <= set(re.findall(r'[`"]([$\w]+)[`"]', page))


@pytest.mark.parametrize(
    ("name", "clock"), [("zone", "2024-03-30 21:00"), ("offset", "2024-03-30 17:00")]
)
def test_format_1_reads_times_in_the_zone_of_its_labels(name, clock):
    fit = tk.load(OLD / f"{name}.npz")
    assert_array_equal(fit.predict([clock]), fit.predict(["2024-03-30T20:00Z"]))


@pytest.mark.parametrize(("name", "estimated"), [("negative_binomial", True), ("theta", False)])
def test_whether_theta_was_estimated_is_kept(path, name, estimated):
    for fit in (tk.load(OLD / f"{name}.npz"), VARIETY[name][0]()):
        fit.save(path)
        assert header_of(path)["fit"]["family"]["theta_estimated"] is estimated


def test_a_long_grouped_polish_finds_its_rows_again(path):
    make = VARIETY["long_groups"][0]
    fit, frame = make(), make.args[0]
    fit.save(path)
    for again in (tk.load(path), tk.load(OLD / "long_groups.npz")):
        assert_allclose(again.residuals(frame), fit.residuals(), atol=1e-12)


def test_a_quantity_keeps_its_name_and_units(path):
    fit = tk.smooth_table(xr.DataArray(np.eye(6), name="depth", attrs={"units": "m"}), lam=1)
    fit.save(path)
    xr.testing.assert_identical(tk.load(path).fitted(), fit.fitted())


def test_a_column_of_points_keeps_its_zone(path):
    zone = datetime.timezone(datetime.timedelta(hours=9))
    hours = pd.date_range("2024-07-01", periods=9, freq="h", tz=zone)
    tk.smooth_points(pd.DataFrame({"t": hours}), np.arange(9.0), lam=1).save(path)
    assert_allclose(tk.load(path).predict(["2024-07-01 05:00"]), 5)


@pytest.mark.parametrize("name", ["points_knots", "plate3", "undetermined", "long_groups", "mixed"])
def test_unknown_members_are_ignored(path, name):
    def add(node):
        for part in node.values() if isinstance(node, dict) else node:
            if isinstance(part, dict | list):
                add(part)
        if isinstance(node, dict):
            node["later"] = {"kind": "new", "values": [1, 2]}

    fit, at = tk.load(OLD / f"{name}.npz"), VARIETY[name][1]
    fit.save(path)
    again = tk.load(edited(path, add))
    assert_allclose(saved.everything(again, at)[0], saved.everything(fit, at)[0])


def test_absent_members_take_their_defaults(path):
    def strip(fit):
        del fit["method"], fit["solver"], fit["seed"], fit["statistics"]["score"]
        del fit["left"], fit["terms"][0]["bases"][0]["mass"]
        fit["columns"] = [{}, {}]

    fit, at = tk.load(OLD / "points_integral.npz"), VARIETY["points_integral"][1]
    fit.save(path)
    assert_allclose(tk.load(edited(path, strip)).standard_error(at), fit.standard_error(at))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda fit: fit.update(kind="new"), "kind of fit 'new'.*upgrade tablekit"),
        (lambda fit: fit["terms"][0].update(kind="new"), "kind of term 'new'.*upgrade"),
        (lambda fit: fit["terms"][0]["bases"][0].update(kind="new"), "kind of basis.*upgrade"),
        (lambda fit: fit["family"].update(name="new"), "family 'new'.*upgrade"),
        (lambda fit: fit["terms"].append(fit["terms"][0]), "not a whole"),
        (lambda fit: fit["terms"][0]["bases"].pop(), "not a whole"),
        (lambda fit: fit["terms"][0].update(coef={"$array": "lost"}), "not a whole"),
        (lambda fit: fit.pop("sums"), "not a whole"),
    ],
)
def test_what_cannot_be_read_says_why(path, edit, message):
    tk.load(OLD / "banded.npz").save(path)
    with pytest.raises(ValueError, match=message):
        tk.load(edited(path, edit))
