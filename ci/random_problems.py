"""Fit many random small problems, awkward ones included, against the naive versions.

``python ci/random_problems.py [count]`` fails on a wrong answer or an unexpected error, and when a
function too often refuses its input or does not converge. Names of checks may follow the count.
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator
from scipy.stats import binom

import tablekit as tk

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "")]
import naive

from benchmarks.accuracy import nesting


def table(rng, ndim=2, least=1, holes=(0, 0, 0.1, 0.4, 0.7)):
    shape = tuple(rng.integers(least, 14 if ndim < 3 else 6, ndim))
    x = rng.normal(size=shape) * rng.choice([1, 1, 0.01, 0])
    x += np.prod(np.broadcast_arrays(*np.ix_(*(rng.normal(size=n) + 1 for n in shape))), axis=0)
    x = np.round(x) if rng.random() < 0.3 else x
    x[rng.random(shape) < rng.choice(holes)] = np.nan
    return np.asarray(x, order=rng.choice(["C", "F"]))


def near(ours, truth, share=1e-6):
    assert_allclose(ours, truth, atol=share * (1 + np.nanmax(np.abs(truth), initial=0)), rtol=0)


def polished_residuals(x):
    overall, effects = naive.polish(x)
    return x - overall - sum(np.ix_(*effects))


def median_polish(rng):
    x = table(rng, rng.integers(1, 4))
    fit = tk.median_polish(x)
    near(fit.residuals(), polished_residuals(x))
    return fit


def median_polish_groups(rng):
    x = table(rng)
    groups = rng.integers(3, size=len(x))
    fit = tk.median_polish_groups(x, groups)
    for group in fit.groups:
        near(fit.residuals()[groups == group], polished_residuals(x[groups == group]))
    return fit


def additive(rng):
    x = table(rng, rng.integers(1, 5))
    weights = np.exp(2 * rng.normal(size=x.shape)) if rng.random() < 0.5 else None
    fit = tk.additive(x, weights=weights)
    near(fit.fitted(), naive.additive(x, weights))
    return fit


def bilinear(rng):
    """The fit must be stationary and, for a complete table, its SVD."""
    x, rank = table(rng, least=3, holes=(0, 0.1, 0.3, 0.5)), int(rng.integers(3))
    main = str(rng.choice(["both", "rows", "columns", "none"]))
    fit = tk.bilinear(x, rank, main=main)
    residuals, u, v = (np.nan_to_num(part) for part in (fit.residuals(), fit.u, fit.v))
    if fit.converged:
        near((residuals @ v - fit.ridge * u) * fit.d, 0 * u, 1e-4 * (1 + fit.d.sum()) ** 2)
        near(residuals.sum(axis=1) * (main in ("both", "rows")), np.zeros(len(x)), 1e-4)
    if not np.isnan(x).any():
        near(fit.d, naive.bilinear(x, rank, main)[1])
    return fit


def nested_bilinear(rng):
    fit, excess = nesting.excess(rng)
    assert excess < 1e-5, f"{fit} is above a nested model by {excess:.2g} of its objective"
    # Without a ridge many of these have no minimum, and say so.
    return fit if fit.ridge else None


def robust_bilinear(rng):
    x = table(rng, least=4, holes=(0, 0.1))
    fit = tk.bilinear(x, robust=True)
    assert np.isfinite(fit.residuals()[~np.isnan(x)]).all()
    return fit


def poisson_bilinear(rng):
    x = table(rng, least=4, holes=(0, 0.1))
    counts = rng.poisson(np.exp(2 + np.nan_to_num(x).clip(-4, 4))) + 0 * x
    fit = tk.bilinear(counts, main="rows", family="poisson")
    if fit.converged:
        near(np.nansum(fit.residuals(), axis=1), np.zeros(len(x)), 1e-3)
    return fit


def select_rank(rng):
    x = table(rng, least=3, holes=(0, 0, 0, 0.1))
    selection = tk.select_rank(x, max_rank=2)
    assert 0 <= selection.rank <= 2
    if selection.method == "bootstrap":
        near(selection.evidence.d, naive.bilinear(x, len(selection.pvalue))[1])


def nonadditivity(rng):
    x = table(rng, least=3, holes=(0, 0.2))
    test, seen, fitted = tk.nonadditivity(x), ~np.isnan(x), naive.additive(x)
    if tk.additive(x).n_components == 1:
        design = np.column_stack([naive.indicators(np.nonzero(seen), x.shape), fitted[seen] ** 2])
        left = x[seen] - design @ np.linalg.lstsq(design, x[seen], 1e-10)[0]
        near(test.ss, np.nansum((x - fitted) ** 2) - left @ left)


def check_smooth(fit, x, y, penalty):
    design, penalties = naive.tensor_model(x, fit.coef.shape, penalty)
    seen = design[~np.isnan(y)]
    # Beyond this the naive version is the less accurate of the two; and it knows nothing of voids.
    sound = (
        np.linalg.cond(seen.T @ seen + sum(lam * p for lam, p in zip(fit.lam, penalties))) < 1e11
    )
    if sound and all(basis.places is None for basis in fit._bases):
        near(np.ravel(fit.fitted()), naive.penalised(design, penalties, fit.lam, y)[0], 1e-5)
    assert np.isfinite(fit.fitted()).all()
    return fit


def smooth_table(rng):
    y = table(rng, rng.integers(1, 4), least=2, holes=(0, 0.1, 0.4))
    x = np.indices(y.shape, float).reshape(y.ndim, -1).T
    return check_smooth(tk.smooth_table(y), x, y.ravel(), "levels")


def points(rng, ndim):
    x = rng.normal(size=(rng.integers(5, 150), ndim)) ** rng.choice([1, 1, 3])
    x = np.round(x, 1) if rng.random() < 0.3 else x
    return x, np.sin(x).prod(axis=1) + rng.normal(size=len(x)) * rng.choice([0, 0.1, 3])


def smooth_points(rng):
    x, y = points(rng, rng.integers(1, 4))
    return check_smooth(
        tk.smooth_points(x, y, method=str(rng.choice(["reml", "reml", "gcv"]))), x, y, "integral"
    )


def smooth_other_losses(rng):
    x, eta = points(rng, rng.integers(1, 3))
    mean, family = (
        np.exp(eta.clip(-4, 4)),
        str(rng.choice(["poisson", "binomial", "gamma", "negative_binomial", "gaussian"])),
    )
    y = {
        "gamma": rng.gamma(3, mean),
        "binomial": rng.random(len(x)) < mean / (1 + mean),
        "gaussian": eta,
    }.get(family, rng.poisson(mean))
    fit = tk.smooth_points(x, y, family=family, robust=family == "gaussian")
    assert np.isfinite(fit.fitted()).all()
    if fit.converged and family in ("poisson", "binomial"):
        assert abs(fit.residuals().sum()) < 0.01 * np.sqrt(1 + y.sum())
    return fit


def thin_plate(rng):
    x, y = points(rng, 2)
    x, y = np.unique(x[:40], axis=0), y[: len(np.unique(x[:40], axis=0))]
    fit = tk.thin_plate(x, y, k=len(x))
    if 1e-6 < fit.lam[0] < 1e6:
        near(fit.fitted(), RBFInterpolator(x, y, smoothing=8 * np.pi * fit.lam[0])(x), 1e-4)
    return fit


CHECKS = [
    *(median_polish, median_polish_groups, additive, bilinear, robust_bilinear, poisson_bilinear),
    *(nested_bilinear, select_rank, nonadditivity),
    *(smooth_table, smooth_points, smooth_other_losses, thin_plate),
]
REFUSALS = (
    "no observations",
    "too few",
    "too large for",
    "more than two",
    "straight-line part",
    "a line or",
)
# The shares that are refused, since some tables are too small or empty, and that do not converge.
USUAL = {
    median_polish: (0.02, 0.012),
    median_polish_groups: (0.01, 0.03),
    additive: (0.015, 0),
    nested_bilinear: (0.002, 0.01),
    smooth_table: (0.035, 0),
    smooth_points: (0.008, 0.003),
    smooth_other_losses: (0, 0.006),
}
RARE = 0.002


def outcome(check, seed):
    try:
        fit = check(np.random.default_rng(seed))
    except Exception as error:
        if isinstance(error, ValueError) and any(text in str(error) for text in REFUSALS):
            return "refused"
        print(f"{check.__name__}, seed {seed}: {' '.join(repr(error).split())[:200]}")
        return "FAILED"
    return "right" if np.all(getattr(fit, "converged", True)) else "not converged"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    warnings.filterwarnings("error", category=RuntimeWarning, module="tablekit")
    count, failed = int(sys.argv[1]) if len(sys.argv) > 1 else 2000, False
    for check in CHECKS:
        if check.__name__ in sys.argv or len(sys.argv) < 3:
            outcomes = Counter(outcome(check, seed) for seed in range(count))
            print(check.__name__, dict(outcomes), flush=True)
            failed |= "FAILED" in outcomes
            for kind, usual in zip(("refused", "not converged"), USUAL.get(check, (0, 0))):
                # Chance gives more than this once in a thousand runs.
                if outcomes[kind] > binom.isf(1e-3, count, max(usual, RARE)):
                    print(f"{check.__name__}: too many are {kind}; {usual:.1%} is usual")
                    failed = True
    sys.exit(failed)
