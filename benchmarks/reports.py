"""How well errors of scores, forecasts and the rank of counts are calibrated, in simulation.

Run ``python benchmarks/reports.py errors``, ``coverage`` or ``rank``.
"""

import sys
from itertools import product

import numpy as np

import tablekit as tk

STEP, AHEAD = 0.05, 10


def generators(count):
    return map(np.random.default_rng, range(count))


def observed(rng, truth, noise, counts, holes=0.0):
    """Data whose noise on the link scale is about `noise`, and the options that fit them."""
    options = {"family": "poisson", "exposure": noise**-2} if counts else {}
    x = rng.poisson(np.exp(truth) / noise**2) if counts else rng.normal(truth, noise)
    return np.where(holes, np.nan, x), options


def errors():
    """The root mean square of each score's error, over its spread in 500 tables of 15 x 12."""
    x, t = np.linspace(-1, 1, 15), np.linspace(-1, 1, 12)
    first, second = np.outer(1 + x / 2, t), np.outer(np.sin(3 * x), np.cos(4 * t)) / 2
    scattered = np.add.outer(np.arange(15), 2 * np.arange(12)) % 5 == 0
    cases = {
        "joint regression": (1, "rows", "mean", False, False, {}),
        "the same, 20% holes": (1, "rows", "mean", False, scattered, {}),
        "the same, robust": (1, "rows", "mean", False, False, {"robust": True}),
        "AMMI, rank 2": (2, "both", "symmetric", False, False, {}),
        "the same, 20% holes, random rows": (
            2,
            "both",
            "symmetric",
            False,
            scattered,
            {"random": 0},
        ),
        "Poisson Lee-Carter, rank 2": (2, "rows", "columns", True, False, {}),
    }
    for name, (rank, main, scaling, counts, holes, more) in cases.items():
        truth = x[:, None] + first + second * (rank == 2)
        truth = truth + 2 * np.outer(x, t) * (main == "both")
        scores, squares = [], []
        for rng in generators(500):
            data, options = observed(rng, truth, 0.1, counts, holes)
            fit = tk.bilinear(data, rank, main=main, **options, **more)
            rows, columns = fit.scores(scaling)
            signs = np.sign(np.sum(columns * np.c_[t, np.cos(4 * t)][:, :rank], axis=0))
            scores.append(np.vstack([rows, columns]) * signs)
            if len(squares) < 100:
                squares.append(np.vstack(fit.score_errors(scaling)) ** 2)
        ratios = np.sqrt(np.mean(squares, axis=0)) / np.std(scores, axis=0)
        print(f"{name:34}", np.quantile(ratios, [0, 0.5, 1]).round(2), flush=True)


def covered(rng, columns, rank, noise, counts):
    """At the first and last step. `noise` is the index's standard error, in steps of the walk."""
    x = np.linspace(-1, 1, 20)
    loadings = np.c_[1 + x / 2 + rng.normal(0, 0.2, 20), 1.7 * np.sin(3 * x)][:, :rank]
    index = np.cumsum(rng.normal([-STEP, 0][:rank], STEP, (columns + AHEAD, rank)), axis=0)
    truth = x[:, None] / 2 + loadings @ (index - index[:columns].mean(axis=0)).T
    data, options = observed(rng, truth[:, :columns], noise * STEP * 20**0.5, counts)
    # Choosing a ridge for counts would take most of the time.
    later = tk.bilinear(data, rank, main="rows", ridge=0, **options).forecast(AHEAD)
    future = np.exp(truth[:, columns:]) if counts else truth[:, columns:]
    return np.mean((later.low <= future) & (future <= later.high), axis=0)[[0, -1]]


def coverage():
    for counts, columns, rank in product((False, True), (8, 15, 40), (1, 2)):
        shares = [
            100 * np.mean([covered(rng, columns, rank, noise, counts) for rng in generators(n)], 0)
            for noise, n in ((0.1, 400), (1, 150))
        ]
        print(f"{counts=} {columns=} {rank=}", *np.round(shares, 1), flush=True)


def counted(rng, shape, mean, theta, filled, strength):
    """`strength` is the component's size over that of the largest in noise."""
    exposure = rng.lognormal(0, 0.3, shape)
    means = exposure * np.outer(*(rng.lognormal(0, 0.7, n) for n in shape))
    means *= mean / means.mean()
    u, v = (rng.normal(size=n) for n in shape)
    pattern = np.outer(u - u.mean(), v - v.mean())
    information = filled * np.sum(means / (1 + means / theta) * pattern**2)
    means *= np.exp(pattern * strength * np.sqrt(shape).sum() / information**0.5)
    y = rng.poisson(rng.gamma(theta, means / theta))
    return np.where(rng.random(shape) < filled, y, np.nan), exposure


def rank():
    """The shares of tables that get rank 0, 1 and more."""
    cases = [
        ((20, 15), 20, 1e9, 1),
        ((6, 5), 20, 1e9, 1),
        ((20, 15), 1, 1e9, 1),
        ((60, 40), 0.3, 1e9, 1),
        ((20, 15), 20, 2, 1),
        ((30, 20), 20, 1e9, 0.5),
    ]
    for case, (strength, count) in product(cases, [(0, 200), (1.5, 50)]):
        tables = ((*counted(rng, *case, strength), rng) for rng in generators(count))
        ranks = [tk.select_rank(y, family="poisson", exposure=e, rng=r).rank for y, e, r in tables]
        print(case, strength, np.bincount(np.minimum(ranks, 2), minlength=3) / count, flush=True)


if __name__ == "__main__":
    {"errors": errors, "coverage": coverage, "rank": rank}[sys.argv[1]]()
