"""Smooths with a shape beside their peers. Run by itself, this compares errors with scam's."""

import numpy as np
from scipy.special import expit

import tablekit as tk
from benchmarks.peers.gams import best_in_superglm
from benchmarks.peers.timing import run_r

TRUTHS = {
    "line": ("increasing", lambda x: 2 * x),
    "logarithm": ("increasing", lambda x: np.log(x + 0.05) / 1.5),
    "sigmoid": ("increasing", lambda x: 2 * expit(20 * (x - 0.5))),
    "hinge": ("increasing", lambda x: 4 * np.maximum(x - 0.5, 0)),
    "ripple": ("increasing", lambda x: 2 * x + np.sin(4 * np.pi * x) / (2 * np.pi)),
    "decay": ("decreasing", lambda x: 2 * np.exp(-5 * x)),
    "parabola": ("convex", lambda x: 8 * (x - 0.5) ** 2),
    "vee": ("convex", lambda x: 4 * np.abs(x - 0.5)),
    "root": ("concave", lambda x: 2 * np.sqrt(x)),
}
IN_SCAM = {"increasing": "mpi", "decreasing": "mpd", "convex": "cx", "concave": "cv"}


def increasing():
    rng = np.random.default_rng(0)
    x = rng.random(100_000)
    data = {"x": x, "y": rng.normal(TRUTHS["sigmoid"][1](x), 0.3)}
    spline = "Spline(kind='cr', k=20, constraint=Constraint.fit.increasing)"
    peer = best_in_superglm(data, f"family='gaussian', features=dict(x={spline})")
    return lambda: tk.gam(data, "y", [tk.s("x", k=20, shape="increasing")]).fitted(), *peer


def samples(truth, n=200, seeds=50):
    """As columns: x, the truth there, and y."""
    rng = np.random.default_rng(0)
    x = rng.random((n, seeds))
    return x, truth(x), rng.normal(truth(x), 0.3)


def in_scam(x, y, shape, k):
    fit = f"scam(b ~ s(a, k = {k}, bs = '{IN_SCAM[shape]}'), data = list(a = x[, i], b = y[, i]))"
    code = f"out <- sapply(seq_len(ncol(x)), function(i) fitted({fit}))"
    return run_r("scam", code, x=x, y=y).reshape(x.shape, order="F")


def compare_errors(k=20):
    print(f"| Truth | Shape | Error over scam's, k={k} | With k chosen |\n" + "|---" * 4 + "|")
    for name, (shape, truth) in TRUTHS.items():
        x, mean, y = samples(truth)
        theirs, ratios = np.linalg.norm(in_scam(x, y, shape, k) - mean), []
        for size in (k, None):
            ours = [tk.smooth_points(*pair, k=size, shape=shape).fitted() for pair in zip(x.T, y.T)]
            ratios.append(f"{np.linalg.norm(ours - mean.T) / theirs:.2f}")
        print(f"| {name} | {shape} | {' | '.join(ratios)} |", flush=True)


CASES = [("gam 1e5: one increasing smooth", "superglm", increasing)]

if __name__ == "__main__":
    compare_errors()
