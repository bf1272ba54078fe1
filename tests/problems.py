"""Inputs whose answers from R are stored in `reference/`.

They come from NumPy's legacy generator, whose streams never change.
"""

import numpy as np

POLISH_SHAPES = [
    (1, 1), (1, 9), (8, 1), (2, 2), (3, 5), (12, 7), (16, 17), (5, 160), (161, 6), (40, 333),
    (257, 130), (3, 2500), (700, 700),
]  # fmt: skip
POLISH_KINDS = ["plain", "ties", "holes", "tied holes"]


def polish_table(shape, kind):
    rng = np.random.RandomState(shape[0] * 7 + shape[1] + POLISH_KINDS.index(kind))
    x = rng.standard_t(4, shape) + rng.normal(size=(shape[0], 1)) + rng.normal(size=shape[1])
    if "tie" in kind:
        x = np.round(2 * x)
    if "holes" in kind and min(shape) > 2:
        x[rng.rand(*shape) < 0.25] = np.nan
    return x


def grouped_rows():
    rng = np.random.RandomState(1)
    groups = rng.permutation(np.repeat(np.arange(30), rng.randint(3, 14, 30)))
    x = np.round(rng.normal(size=(len(groups), 9)) + rng.normal(size=(len(groups), 1)), 1)
    x[rng.rand(*x.shape) < 0.1] = np.nan
    return x, groups


def unbalanced():
    """Three crossed factors and a fourth nested in the first, with weights."""
    rng = np.random.RandomState(2)
    a, b, c = rng.randint(12, size=150), rng.randint(7, size=150), rng.randint(40, size=150)
    y = rng.normal(a / 4 + np.sin(b) + c % 3)
    return {"a": a, "b": b, "c": c, "nest": a // 4, "y": y, "w": rng.uniform(0.2, 3, 150)}


def holed_table(seed):
    rng = np.random.RandomState(seed)
    x = rng.normal(size=(18, 11)) + 3 * rng.normal(size=(18, 1)) + rng.normal(size=11)
    x += 1.5 * rng.normal(size=(18, 2)) @ rng.normal(size=(2, 11))
    x[rng.rand(18, 11) < 0.15] = np.nan
    return x, rng.uniform(0.5, 2, x.shape)


def mortality():
    rng = np.random.RandomState(3)
    age, year = np.linspace(0, 1, 25)[:, None], np.linspace(-1, 1, 18)
    exposure = rng.uniform(2000, 4000, (25, 18))
    return rng.poisson(exposure * np.exp(-7.3 + 5 * age - (0.8 - 0.5 * age) * year)) * 1.0, exposure


def scattered(ndim, n=800):
    """Points, responses, weights, and new points that reach beyond the data."""
    rng = np.random.RandomState(ndim)
    x, w = rng.rand(n, ndim), rng.uniform(0.3, 3, n)
    truth = np.sin(2 * np.pi * x[:, 0]) * np.cos(3 * x[:, -1]) + np.sin(4 * x[:, ndim // 2])
    new = rng.uniform(-0.2, 1.2, (60, ndim))
    return x, truth + 0.3 * rng.normal(size=n) / np.sqrt(w), w, new


def responses(family):
    """Points, responses, weights and exposure."""
    rng = np.random.RandomState(4)
    x, ones = rng.rand(1500, 2), np.ones(1500)
    eta = np.sin(5 * x[:, 0]) * np.cos(4 * x[:, 1])
    exposure, trials = rng.uniform(1, 6, 1500), rng.randint(1, 12, 1500)
    if family in ("binomial", "binary"):
        trials = trials if family == "binomial" else ones.astype(int)
        return x, rng.binomial(trials, 1 / (1 + np.exp(-2 * eta))) / trials, trials * 1.0, None
    if family == "gamma":
        return x, rng.gamma(4, np.exp(eta) / 4), ones, None
    crowding = 1 if family == "poisson" else rng.gamma(3, 1 / 3, 1500)
    return x, rng.poisson(exposure * np.exp(eta) * crowding) * 1.0, ones, exposure
