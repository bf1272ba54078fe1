"""Whether a gam's tests keep their size and its intervals their coverage, over seeds."""

from typing import NamedTuple

import numpy as np

import tablekit as tk

ROWS = 200
SCENARIOS = {
    f"gam, {family}, {f'k={k}' if k else 'default k'}": (family, k)
    for family in ("gaussian", "poisson")
    for k in (None, 10)
}


class Rates(NamedTuple):
    rejected: float  # by a 5% test of a smooth that is truly zero
    means: float  # covered by 95% intervals
    observations: float


def problem(family, rng):
    data = dict(zip(("x", "z", "idle"), rng.random((3, ROWS))))
    data["g"] = rng.choice(["a", "b", "c"], ROWS)
    mean = 2 + np.sin(2 * np.pi * data["x"]) / 2 + data["z"] ** 2 + 0.3 * (data["g"] == "b")
    mean = mean if family == "gaussian" else np.exp(mean)
    data["y"] = rng.normal(mean, 0.5) if family == "gaussian" else rng.poisson(mean)
    return data, mean


def trial(family, k, seed):
    rng = np.random.default_rng(seed)
    (data, _), (new, mean) = problem(family, rng), problem(family, rng)
    terms = [tk.s(name, k=k) for name in ("x", "z", "idle")]
    fit = tk.gam(data, "y", [*terms, "g"], family=family, workers=1)

    def covered(kind, truth):
        low, high = fit.interval(new, kind=kind)
        return np.mean((low <= truth) & (truth <= high))

    return fit["s(idle)"].pvalue < 0.05, covered("mean", mean), covered("observation", new["y"])


def rates(name, seeds):
    return Rates(*np.mean([trial(*SCENARIOS[name], seed) for seed in seeds], axis=0))
