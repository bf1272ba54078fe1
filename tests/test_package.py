"""Importing, and the examples in docstrings and docs."""

import doctest
import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import tablekit as tk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def python(code, *flags):
    return subprocess.run(
        [sys.executable, *flags, "-c", code], cwd=ROOT, capture_output=True, text=True
    )


def test_import_loads_no_extras():
    loaded = python("import sys, tablekit, tablekit.plot; print(*sys.modules)", "-P").stdout.split()
    assert "tablekit" in loaded
    assert not {"matplotlib", "pandas", "polars", "xarray", "dask", "sklearn", "tqdm"} & set(loaded)


@pytest.mark.parametrize(
    ("module", "call", "extra"),
    [
        ("matplotlib", "tk.plot.profile([[1, 2], [3, 5]])", "plot"),
        ("pandas", "tk.Table([1]).to_pandas()", "pandas"),
        ("sklearn", "tk.sklearn", "sklearn"),
        ("tqdm", "tk.additive([1], progress=True)", "progress"),
    ],
)
def test_a_missing_extra_is_named(module, call, extra):
    code = f"import sys; sys.modules[{module!r}] = None; import tablekit as tk; {call}"
    assert f".[{extra}]" in python(code, "-P").stderr


def test_the_source_folder_explains_itself():
    # Without `site`, an editable install does not redirect the import.
    code = f"import sys; sys.path.append({sysconfig.get_path('platlib')!r}); import tablekit"
    assert "source folder" in python(code, "-S").stderr


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    yield doctest.DocTestRunner(optionflags=FLAGS)
    importlib.import_module("matplotlib.pyplot").close("all")


def test_docstring_examples(runner):
    for module in pkgutil.walk_packages(tk.__path__, "tablekit."):
        if "_kernels" not in module.name:
            for test in doctest.DocTestFinder().find(
                importlib.import_module(module.name), extraglobs={"np": np, "tk": tk}
            ):
                runner.run(test)
    assert runner.failures == 0 and runner.tries > 40


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ">>>" in page.read_text()], ids=lambda page: page.name
)
def test_examples_in_the_docs(runner, page):
    session = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    outcome = runner.run(doctest.DocTestParser().get_doctest(session, {}, page.name, str(page), 0))
    assert outcome.attempted and not outcome.failed


def test_signatures_can_be_inspected_though_some_types_are_never_imported():
    found = [
        getattr(module, name) for module in (tk, tk.plot, tk.linalg) for name in module.__all__
    ]
    methods = [member for one in found for _, member in inspect.getmembers(one, inspect.isfunction)]
    signatures = [inspect.signature(one) for one in found + methods if inspect.isfunction(one)]
    assert len(signatures) > 100
