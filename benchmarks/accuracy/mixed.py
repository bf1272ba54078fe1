"""Whether intervals for effects keep their coverage, and tests their size, with random terms."""

from functools import partial
from typing import NamedTuple

import numpy as np

import tablekit as tk


class Rates(NamedTuple):
    covered: float  # true effects, by 95% intervals
    rejected: float  # by a 5% test of a difference that is truly zero


def _covered(effects, errors, truth):
    return np.mean(np.abs(np.asarray(effects) - truth) <= 1.96 * np.asarray(errors))


def _response(rng, family, eta):
    if family == "binomial":
        return 1.0 * (rng.random(len(eta)) < 1 / (1 + np.exp(-eta)))
    return rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))


def crossed(rng, family="gaussian", solver="auto"):
    """Levels of very unequal counts; the treatment belongs to the second factor's levels."""
    data, eta, truth = {}, 0, {}
    for name, size in (("a", 300), ("b", 100)):
        data[name] = np.unique_inverse((size * rng.random(3000) ** 2).astype(int)).inverse_indices
        truth[name] = rng.normal(0, 0.7, data[name].max() + 1)
        eta = eta + truth[name][data[name]]
    data |= {"treated": data["b"] % 2 == 1, "y": _response(rng, family, eta)}
    terms = ["treated", tk.re("a"), tk.re("b")]
    fit = tk.gam(data, "y", terms, family=family, solver=solver, workers=1)
    own = [(fit[f"re({name})"], truth[name]) for name in "ab"]
    covered = [_covered(term.effects, term.standard_errors, true) for term, true in own]
    return np.mean(covered), fit["treated"].pvalue < 0.05


def split_plots(rng):
    """Eight plots of twenty plants each: the treatment has six degrees of freedom, not 150."""
    plot = np.arange(160) // 20
    data = {"plot": plot, "treated": plot % 2 == 1, "y": rng.normal(rng.normal(size=8)[plot])}
    fit = tk.gam(data, "y", ["treated", tk.re("plot")], workers=1)
    return np.nan, fit["treated"].difference(True, False).pvalue < 0.05


def table(rng, random=(), rank=0, missing=0.5):
    effects = [rng.normal(size=n) for n in (60, 30)]
    effects = [e if a in random else e - e.mean() for a, e in enumerate(effects)]
    effects[1][:2] = effects[1][:2].mean() if 1 not in random else effects[1][:2]
    u, v = (side - side.mean() for side in map(rng.standard_normal, (60, 30)))
    values = rng.normal(np.add.outer(*effects) + rank * np.outer(u, v))
    values[rng.random(values.shape) < missing] = np.nan
    fitter = partial(tk.bilinear, rank=rank) if rank else tk.additive
    fit = fitter(values, random=random, workers=1)
    covered = np.mean([_covered(*own) for own in zip(fit.effects, fit.standard_errors, effects)])
    return covered, np.nan if 1 in random else fit.difference(1, 0, 1).pvalue < 0.05


SCENARIOS = {
    "mixed, crossed": crossed,
    "mixed, crossed, iterative": partial(crossed, solver="iterative"),
    "mixed, crossed, counts": partial(crossed, family="poisson"),
    "mixed, crossed, binary": partial(crossed, family="binomial"),
    "mixed, eight plots": split_plots,
    "mixed, table, fixed": table,
    "mixed, table, random rows": partial(table, random=[0]),
    "mixed, table, complete, random": partial(table, random=[0, 1], missing=0),
    "mixed, bilinear, fixed": partial(table, rank=1),
    "mixed, bilinear, random rows": partial(table, random=[0], rank=1),
}


def rates(name, seeds):
    return Rates(*np.mean([SCENARIOS[name](np.random.default_rng(seed)) for seed in seeds], axis=0))
