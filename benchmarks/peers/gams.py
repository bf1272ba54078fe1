"""Models of several terms beside their peers. A case returns (our call, its time, its answer)."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tablekit as tk
from benchmarks.peers.timing import best, best_in_r
from benchmarks.suite import inputs

SUPERGLM = """
import sys, numpy as np, pandas as pd
from superglm import *
from timing import best
frame = pd.DataFrame(dict(np.load(sys.argv[1])))
y = frame.pop("y").to_numpy()
frame = frame.astype({{name: "category" for name in ("g", "level") if name in frame}})
def fit():
    curves = {{name: Spline(kind="cr", k=20) for name in frame if name.startswith("x")}}
    return SuperGLM({}, discrete=True).fit_reml(frame, y).predict(frame)
seconds, answer = best(fit)
np.savez(sys.argv[1], seconds=seconds, answer=answer)
"""


def best_in_superglm(data, model):
    """It needs a newer Python than tablekit does, which TABLEKIT_SUPERGLM may name."""
    python = os.environ.get("TABLEKIT_SUPERGLM", sys.executable)
    if subprocess.run([python, "-c", "import superglm"], capture_output=True).returncode:
        raise ModuleNotFoundError("superglm", name="superglm")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), **data)
        command = [python, "-c", SUPERGLM.format(model), path]
        subprocess.run(command, cwd=Path(__file__).parent, check=True)
        with np.load(path) as out:
            return float(out["seconds"]), out["answer"]


def best_in_bam(formula, data, family="gaussian", setup="g <- factor(g)"):
    """On its own threads or those of BLAS, whichever is faster."""
    call = f"bam({formula}, family = {family}, discrete = TRUE, nthreads = threads)"
    runs = (
        best_in_r(
            "mgcv",
            call,
            setup=f"{setup}; threads <- {threads}",
            answer="fitted(result)",
            env={"OPENBLAS_NUM_THREADS": str(os.cpu_count() // threads)},
            **data,
        )
        for threads in {1, os.cpu_count()}
    )
    return min(runs, key=lambda run: run[0])


def curves(count):
    return [tk.s(f"x{i}", k=20) for i in range(count)]


def many_rows(family):
    data, terms = inputs.several_terms(1_000_000, 8, family=family), [*curves(8), tk.fe("g"), "z"]
    model = f"family={family!r}, features=curves | dict(g=Categorical(), z=Numeric())"
    return lambda: tk.gam(data, "y", terms, family=family).fitted(), *best_in_superglm(data, model)


def many_smooths():
    data = inputs.several_terms(100_000, 20)
    formula = "y ~ " + " + ".join(f"s(x{i}, bs = 'cr', k = 20)" for i in range(20))
    return lambda: tk.gam(data, "y", curves(20)).fitted(), *best_in_bam(formula, data)


def counts():
    data = inputs.surface_and_terms(200_000, 0, counts=True)
    terms = [tk.te("a", "b", k=25), tk.s("x", k=10), tk.fe("g")]
    peer = best_in_bam("y ~ te(a, b, k = 25) + s(x, bs = 'cr', k = 10) + g", data, "poisson")
    return lambda: tk.gam(data, "y", terms, family="poisson").fitted(), *peer


def covariates():
    data, alone = inputs.surface_and_terms(200_000, 10), inputs.surface_and_terms(200_000, 0)
    points, terms = np.c_[alone["a"], alone["b"]], [f"z{i}" for i in range(10)]
    seconds, _ = best(lambda: tk.smooth_points(points, alone["y"], k=100).fitted())
    return lambda: tk.gam(data, "y", [tk.te("a", "b", k=100), *terms]).fitted(), seconds, None


CASES = [
    ("gam 1e6: 8 smooths, a factor and a slope", "superglm", partial(many_rows, "gaussian")),
    ("gam 1e6: the same, binary", "superglm", partial(many_rows, "binomial")),
    ("gam 2e5 counts: 25 x 25, a smooth and a factor", "bam", counts),
    ("gam 1e5: 20 smooths", "bam", many_smooths),
    ("gam 2e5: 100 x 100 and 10 covariates", "the tensor alone", covariates),
]
