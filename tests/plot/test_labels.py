import io
import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest

import tablekit as tk

AWKWARD = ["$5 to $6", "_hidden", "<b>", r"$\nonsense$"]
VALUES = np.random.default_rng(0).normal(9, size=(4, 4))
TABLE = tk.Table(VALUES, labels=[AWKWARD, AWKWARD], names=["_$a$", r"$\b$"])
TEMPS = tk.datasets.city_temperatures()
CROWD = tk.Table(
    np.random.default_rng(0).normal(size=(30, 90)),
    labels=[[f"line {i}" for i in range(30)], [f"column number {j}" for j in range(90)]],
)


def plain_texts(figure):
    """What is drawn as it stands; mathematics is set in pieces."""
    file = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return {text.text for text in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")}


def curves(ax):
    table = tk.Table(VALUES, labels=[AWKWARD, None], names=TABLE.names)
    return tk.plot.surface(tk.smooth_table(table, bases=[tk.Factor(), tk.Cubic(2)]), ax=ax)


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: tk.plot.profile(TABLE, ax=ax),
        lambda ax: tk.plot.residuals(tk.additive(TABLE), ax=ax),
        lambda ax: tk.plot.biplot(tk.bilinear(TABLE), ax=ax),
        lambda ax: tk.plot.surface(TABLE, ax=ax),
        lambda ax: tk.plot.surface(TABLE, at={0: "$5 to $6"}, ax=ax),
        lambda ax: tk.plot.terms(tk.additive(TABLE), "_$a$", ax=ax),
        curves,
    ],
)
def test_labels_stay_text(draw):
    figure, ax = plt.subplots()
    assert draw(ax) is ax
    assert set(AWKWARD) <= plain_texts(figure)


@pytest.mark.parametrize("draw", [tk.plot.profile, tk.plot.surface])
def test_labels_stay_text_on_a_shared_axis(draw):
    labels = ["$1_$2", r"\$3", "$4$", "5"]
    figure, axes = plt.subplots(1, 2, sharex=True, sharey=True, figsize=(12, 4))
    draw(tk.Table(VALUES, labels=[labels, labels]), ax=axes[1])
    axes[1].twinx()
    figure.add_subplot(3, 3, 1, sharex=axes[1])
    assert set(labels) <= plain_texts(figure)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: tk.plot.profile(TEMPS),
        lambda: tk.plot.profile(TEMPS, standardize=True, lines="columns"),
        lambda: tk.plot.profile(CROWD),
        lambda: tk.plot.biplot(tk.bilinear(TEMPS, 2)),
    ],
)
def test_labels_do_not_overlap_even_after_resizing(draw):
    ax = draw()
    for size in (6.4, 4.8), (4, 3.5):
        ax.figure.set_size_inches(size)
        ax.figure.draw_without_rendering()
        for texts in ax.texts, ax.get_xticklabels():
            boxes = [text.get_window_extent() for text in texts if text.get_visible()]
            assert len(boxes) >= 3
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_small_table_keeps_every_label():
    ax = tk.plot.profile(TEMPS, standardize=True, lines="columns")
    ax.figure.draw_without_rendering()
    assert sum(text.get_visible() for text in ax.texts) == 7
    assert len(ax.get_xticklabels()) == 12


def test_a_shared_axis_keeps_its_inner_labels_hidden():
    figure, axes = plt.subplots(2, sharex=True)
    for ax in axes:
        tk.plot.profile(TEMPS, ax=ax)
    figure.draw_without_rendering()
    assert [len(ax.get_xticklabels()) for ax in axes] == [0, 7]


def test_matplotlib_is_needed_only_to_draw():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import tablekit.plot; tablekit.plot.profile([[1, 2], [3, 5]])"
    )
    result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert "tablekit's 'plot' extra" in result.stderr
