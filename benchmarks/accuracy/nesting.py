"""A bilinear fit must never end above a model that is nested in it."""

import numpy as np

import tablekit as tk
from benchmarks.accuracy.problems import MAINS, measurements

PATTERNS = ["few", "random", "sparse", "banded", "wide band", "rolling", "triangular", "blocks"]


def objective(table, fit, main, ridge):
    """Of a fit, as a member of the model `main`: effects which that lacks join the product."""
    penalty = 0.0
    if ridge:
        fitted = np.add.outer(*fit.effects) + fit.overall + fit.u * fit.d @ fit.v.T
        fitted = fitted[np.ix_(*(np.isfinite(effect) for effect in fit.effects))]
        for axis, has in enumerate(MAINS[main]):
            fitted = fitted - has * fitted.mean(axis=1 - axis, keepdims=True)
        penalty = 2 * ridge * np.linalg.svd(fitted, compute_uv=False).sum()
    return np.nansum(fit.residuals(table) ** 2) + penalty


def excess(rng):
    """Fit a random gappy table with a model that may be wrong for it.

    Returns the fit, and the share of its objective by which a nested model is lower.
    """
    (main, true_main), (rank, true_rank) = rng.choice(list(MAINS), 2), rng.integers(1, 4, 2)
    shape, size = tuple(rng.integers(10, 41, 2)), rng.choice([0.01, 1, 3, 10])
    table = measurements(rng, shape, rng.choice(PATTERNS), true_main, true_rank, size).table
    fit = tk.bilinear(table, rank, main=main, ridge=[0, 0.1, 3, "auto", "auto"][rng.integers(5)])
    values = []
    for other, has in MAINS.items():
        # Each main effect that `main` lacks costs it a component.
        lacking = sum(theirs > ours for theirs, ours in zip(has, MAINS[main]))
        if (k := rank - (other == main) - lacking) >= 0:
            nested = tk.bilinear(table, k, main=other, ridge=fit.ridge)
            values.append(objective(table, nested, main, fit.ridge))
    own = objective(table, fit, main, fit.ridge)
    return fit, (own - min(values)) / (own + 1e-3 * np.isfinite(table).sum())
