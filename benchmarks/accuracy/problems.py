"""Seeded tables with a known truth."""

from typing import NamedTuple

import numpy as np

MAINS = {"both": (1, 1), "rows": (1, 0), "columns": (0, 1), "none": (0, 0)}


class Problem(NamedTuple):
    table: np.ndarray
    rank: int
    options: dict  # the arguments that name the model
    effects: list  # the true terms, on the link scale; the rows' carry the constant
    factors: list
    clean: np.ndarray | None = None  # the table with its outliers missing

    @property
    def truth(self):
        return np.add.outer(*self.effects) + self.factors[0].T @ self.factors[1]


def observed(pattern, rng, n, m):
    """Which cells have data."""
    i, j = (np.indices((n, m)) + 0.5) / np.reshape([n, m], (2, 1, 1))
    chance = rng.random((n, m))
    popularity = np.outer(rng.lognormal(0, 0.7, n), rng.lognormal(0, 0.7, m))
    return {
        "complete": chance < 1,
        "few": chance < 0.9,
        "random": chance < 0.6,
        "sparse": chance < 0.25,
        "banded": abs(i - j) < 0.1,
        "wide band": abs(i - j) < 0.2,
        # Rows enter in ten cohorts, and stay for three tenths of the columns.
        "rolling": abs(np.floor(10 * i) - np.floor(10 * j)) <= 1,
        "triangular": i + j < 1.15,
        "blocks": (np.floor(3 * i) == np.floor(3 * j)) | (chance < 0.04),
        "ring": np.minimum(abs(i - j), 1 - abs(i - j)) < 0.15,
        "checks": (np.floor(4 * i) == np.floor(4 * j)) | (np.arange(n)[:, None] % (n // 5) == 0),
        "popular": chance < 0.25 * popularity,
    }[pattern]


def _terms(rng, shape, rank, main, size, spread, level, tails=None):
    """Effects of standard deviation `spread`, and products of root mean square `size`, falling."""
    has, factors = MAINS[main], []
    for axis, n in enumerate(shape):
        draws = rng.standard_t(tails, (n, rank)) if tails else rng.normal(size=(n, rank))
        factors.append(np.linalg.qr(draws - has[1 - axis] * draws.mean(axis=0))[0].T * n**0.5)
    factors[0] *= size * 0.7 ** np.arange(rank)[:, None]
    effects = [there * rng.normal(level, spread, n) for there, n in zip(has, shape)]
    return effects, factors


def measurements(rng, shape, pattern, main="both", rank=1, size=7.0, tails=None, uneven=0.0):
    """Unit noise or, if `uneven`, noise whose known precision varies by that much in its log."""
    terms = _terms(rng, shape, rank, main, size, 3, 5, tails)
    problem = Problem(None, rank, {"main": main}, *terms)
    weights = rng.lognormal(0, uneven, shape)
    table = rng.normal(problem.truth, weights**-0.5)
    table[~observed(pattern, rng, *shape)] = np.nan
    options = problem.options | ({"weights": weights} if uneven else {})
    return problem._replace(table=table, options=options)


def trial(rng, shape, pattern, main="rows", rank=1):
    """Joint regression: slopes near one on environments that differ widely."""
    (level, _), factors = _terms(rng, shape, rank, "both", 1.0, 1.5, 25)
    factors[0][0] = rng.normal(1, 0.15, shape[0])
    factors[1][0] *= 6
    problem = Problem(None, rank, {"main": main}, [level, np.zeros(shape[1])], factors)
    table = np.where(observed(pattern, rng, *shape), rng.normal(problem.truth), np.nan)
    if main == "rows":
        return problem._replace(table=table)
    return problem._replace(table=table.T, effects=problem.effects[::-1], factors=factors[::-1])


def counts(rng, shape, mean, pattern="complete", main="both", rank=1, size=0.5, crowding=None):
    """Counts about `mean`; with `crowding`, overdispersed by a gamma of that shape."""
    terms = _terms(rng, shape, rank, main, size, 0.7, np.log(mean) / sum(MAINS[main]))
    problem = Problem(None, rank, {"main": main, "family": "poisson"}, *terms)
    extra = rng.gamma(crowding, 1 / crowding, shape) if crowding else 1
    table = rng.poisson(np.exp(problem.truth) * extra).astype(float)
    return problem._replace(table=np.where(observed(pattern, rng, *shape), table, np.nan))


def population(rng, people, ages=91, years=23):
    """Lee and Carter's model, for a population of a given size."""
    age, year = np.linspace(0, 90, ages), np.linspace(-0.22, 0.22, years)
    effects = [-9.3 + 0.085 * age + 4 * np.exp(-age), np.zeros(years)]
    alive = np.exp(-((age / 75) ** 5))
    exposure = np.outer(people * alive / alive.sum(), np.ones(years))
    options = {"main": "rows", "family": "poisson", "exposure": exposure}
    problem = Problem(None, 1, options, effects, [(age / 90 - 1.5)[None], year[None]])
    return problem._replace(table=rng.poisson(np.exp(problem.truth) * exposure).astype(float))


def spoiled(rng, shape, outliers, reach=(10, 50), pattern="complete", step=0.0, **model):
    """`outliers` is a share of the cells, or their number. Values may be rounded to a `step`."""
    problem = measurements(rng, shape, pattern, **model)
    table = step * np.round(problem.table / step) if step else problem.table
    cells = np.flatnonzero(~np.isnan(table))
    count = outliers if outliers >= 1 else round(outliers * len(cells))
    wild, clean = rng.choice(cells, count, replace=False), table.copy()
    table.flat[wild] += rng.uniform(*reach, count) * rng.choice([-1, 1, 1], count)
    clean.flat[wild] = np.nan
    return problem._replace(table=table, options=problem.options | {"robust": True}, clean=clean)
