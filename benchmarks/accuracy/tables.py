"""Scenarios for `bilinear` and `select_rank`.

The oracle starts at the truth, is told which cells are outliers, and takes whichever ridge of a
wide menu comes nearest to the truth.
"""

import numpy as np

import tablekit as tk
from benchmarks.accuracy import problems
from benchmarks.accuracy.problems import counts, measurements, population, spoiled, trial
from benchmarks.accuracy.scoring import Outcome
from tablekit._core.losses.families import FAMILIES
from tablekit._core.table import as_table
from tablekit._core.threads import serial_blas
from tablekit.tables.least_squares import Design
from tablekit.tables.low_rank.alternation import Alternation
from tablekit.tables.terms import Data, Terms

POOR = 1.05  # times the objective that a start at the truth reaches
WILD = 10  # standard deviations


class Oracle:
    def __init__(self, problem):
        options = problem.options
        table = problem.table if problem.clean is None else problem.clean
        self.family = FAMILIES[options.get("family", "gaussian")]()
        # Levels without data, or without a count, have no finite fit.
        known = table > 0 if self.family.counts else ~np.isnan(table)
        self.scored = np.outer(known.any(axis=1), known.any(axis=0))
        source = as_table(table, options.get("weights"), options.get("exposure"))._source
        data = Data(source, 1).without_levels([~known.any(axis=1), ~known.any(axis=0)])
        mains = problems.MAINS[options["main"]]
        self.fitter = Alternation(data, Design.of(data), mains, problem.rank, self.family)
        start = self.fitter.point(Terms(0.0, problem.effects, problem.factors))
        self.start, self.problem = self.fitter.balanced(start), problem

    def at(self, ridge):
        """The linear predictor and the objective."""
        with serial_blas:
            fitter, point, *_ = self.fitter.variant(ridge=ridge).run(self.start, 3e-4, 300)
        overall, effects, (left, right) = fitter.terms(point)
        return overall + np.add.outer(*effects) + left.T @ right, fitter.objective(point)

    def error(self, eta):
        """For counts, the root of the deviance that the error costs on average."""
        exposure = self.problem.options.get("exposure")
        means = (self.family.mean(one, exposure) for one in (self.problem.truth, eta))
        return np.sqrt(np.nanmean(self.family.unit_deviance(*means)[self.scored]))

    def best(self):
        size = self.fitter.sizes(self.start)[0]
        top = self.fitter.mean_weight * size + 2 * np.sqrt(self.fitter.unexplained)
        ridges = np.geomspace(min(sum(self.fitter.levels) / size, top) / 8, top, 12)
        return min((self.at(ridge)[0] for ridge in ridges), key=self.error)


def default_fit(problem):
    fit = tk.bilinear(problem.table, problem.rank, **problem.options)
    product = np.nan_to_num(fit.u * fit.d @ fit.v.T)
    return fit, fit.overall + np.add.outer(*fit.effects) + product


def fitting(draw, *arguments, **options):
    def scenario(rng):
        problem = draw(rng, *arguments, **options)
        (fit, eta), oracle = default_fit(problem), Oracle(problem)
        best = oracle.best()
        if problem.clean is None:
            fitter = oracle.fitter
            means = oracle.family.mean(eta, problem.options.get("exposure"))
            losses = oracle.family.unit_deviance(problem.table, means)[oracle.scored]
            weights = np.broadcast_to(problem.options.get("weights", 1), fitter.shape)
            objective = np.nansum(losses * weights[oracle.scored]) + 2 * fit.ridge * fit.d.sum()
            wrong = objective > POOR * oracle.at(fit.ridge)[1]
        else:
            seen = oracle.scored & ~np.isnan(problem.table)
            ours, least = (np.abs(one - problem.truth)[seen].max() for one in (eta, best))
            wrong = ours > WILD >= least
        return Outcome(oracle.error(eta) / oracle.error(best), wrong)

    return scenario


def overfitting(shape, pattern, rank):
    """One strong component, and the user asks for more."""

    def draw(rng):
        problem = measurements(rng, shape, pattern, rank=rank)
        problem.factors[0][1:] *= 0.01
        noise = rng.normal(size=shape)
        return problem._replace(table=problem.truth + noise + 0 * problem.table)

    return fitting(draw)


def ranking(shape, rank, pattern="complete"):
    """Components of one size; the error is that of the fit at the rank that is chosen."""

    def scenario(rng):
        problem = measurements(rng, shape, pattern, rank=rank)
        problem.factors[0][:] /= 0.7 ** np.arange(rank)[:, None] / 3
        problem = problem._replace(table=rng.normal(problem.truth) + 0 * problem.table)
        chosen = tk.select_rank(problem.table).rank
        fits = (default_fit(problem._replace(rank=k))[1] for k in (chosen, rank))
        ours, best = (np.sqrt(np.nanmean((eta - problem.truth) ** 2)) for eta in fits)
        return Outcome(ours / best, chosen < rank)

    return scenario


def _waves(rng, n, count):
    """Random curves, each of five cosines whose sizes fall with their frequency."""
    frequencies = np.arange(1, 6)[:, None]
    angles = np.pi * frequencies * np.linspace(0, 1, n) + rng.uniform(0, 7, (count, 5, 1))
    return np.sum(rng.normal(size=(count, 5, 1)) / frequencies * np.cos(angles), axis=1)


def curves(rng, shape, pattern=0.3, main="both", rank=1, size=0.3, rough=(), mean=None):
    """Terms of root mean square `size` in unit noise, or in the log of counts about `mean`.

    They are smooth except along the `rough` axes. `pattern` may be the share of holes.
    """
    has, effects, factors = problems.MAINS[main], [], []
    for axis, n in enumerate(shape):
        draws = rng.normal(size=(rank + 1, n)) if axis in rough else _waves(rng, n, rank + 1)
        effects.append(has[axis] * size * draws[0] / draws[0].std())
        draws = draws[1:].T - has[1 - axis] * draws[1:].mean(axis=1)
        factors.append(np.linalg.qr(draws)[0].T * n**0.5)
    factors[0] *= size * 0.7 ** np.arange(rank)[:, None]
    options = {"main": main}
    if mean:
        options |= {"family": "poisson", "exposure": np.full(shape, float(mean))}
    problem = problems.Problem(None, rank, options, effects, factors)
    table = rng.poisson(mean * np.exp(problem.truth)) if mean else rng.normal(problem.truth)
    named = isinstance(pattern, str)
    seen = problems.observed(pattern, rng, *shape) if named else rng.random(shape) >= pattern
    return problem._replace(table=np.where(seen, table, np.nan))


def spare_component(rng, shape, **options):
    return curves(rng, shape, **options)._replace(rank=2)


def smoothing(draw, *arguments, smooth=True, most=1.1, **options):
    """The error is set against the plain fit's, and is wrong above the `most` times that."""

    def scenario(rng):
        problem = draw(rng, *arguments, **options)
        ours = default_fit(problem._replace(options=problem.options | {"smooth": smooth}))[1]
        oracle = Oracle(problem._replace(rank=len(problem.factors[0])))
        ratio = oracle.error(ours) / oracle.error(default_fit(problem)[1])
        return Outcome(ratio, ratio > most)

    return scenario


SCENARIOS = {
    "few holes, 20 x 10": fitting(measurements, (20, 10), "few", size=3),
    "few holes, 20 x 10, weak": fitting(measurements, (20, 10), "few", size=0.6),
    "few holes, 7 x 6": fitting(measurements, (7, 6), "few", size=2),
    "few holes, 5 x 4": fitting(measurements, (5, 4), "few", size=1),
    "random holes, 12 x 8": fitting(measurements, (12, 8), "random"),
    "random holes, 12 x 8, rank 2": fitting(measurements, (12, 8), "random", rank=2),
    "few holes, 30 x 6, rank 3": fitting(measurements, (30, 6), "few", rank=3),
    "random holes, rank 3": fitting(measurements, (40, 25), "random", rank=3),
    "random holes, rank 2, weak": fitting(measurements, (60, 40), "random", rank=2, size=0.6),
    "random holes, noise alone": fitting(measurements, (60, 40), "random", size=0.01),
    "few holes, 10 x 8, noise alone": fitting(measurements, (10, 8), "few", size=0.01),
    "random holes, uneven weights": fitting(measurements, (30, 20), "random", size=1, uneven=1.5),
    "sparse, rank 2": fitting(measurements, (50, 30), "sparse", rank=2),
    "sparse, columns": fitting(measurements, (50, 30), "sparse", "columns", size=2),
    "popular levels, rank 2": fitting(measurements, (80, 50), "popular", rank=2, size=2),
    "popular levels, weak": fitting(measurements, (150, 80), "popular", size=0.6),
    "band": fitting(measurements, (100, 40), "banded"),
    "band, weak": fitting(measurements, (100, 40), "banded", size=1),
    "band, rank 2": fitting(measurements, (100, 60), "banded", rank=2),
    "band, rows": fitting(measurements, (60, 120), "banded", "rows"),
    "band, none, rank 2": fitting(measurements, (100, 40), "banded", "none", 2),
    "band, rank too high": overfitting((100, 40), "banded", 2),
    "wide band, rank 3": fitting(measurements, (60, 40), "wide band", rank=3),
    "ring": fitting(measurements, (60, 30), "ring"),
    "rolling, rank 2": fitting(measurements, (80, 40), "rolling", rank=2),
    "rolling trial": fitting(trial, (80, 40), "rolling"),
    "rolling trial, columns, rank 2": fitting(trial, (120, 40), "rolling", "columns", 2),
    "sparse trial": fitting(trial, (100, 24), "sparse"),
    "trial linked by checks": fitting(measurements, (60, 24), "checks"),
    "triangle, rank 2": fitting(measurements, (20, 15), "triangular", rank=2),
    "triangle, none": fitting(measurements, (15, 15), "triangular", "none", size=2),
    "blocks, rank 2": fitting(measurements, (45, 30), "blocks", rank=2),
    "counts near 0.4": fitting(counts, (20, 10), 0.4),
    "counts near 1": fitting(counts, (20, 10), 1),
    "counts near 3, 10 x 8": fitting(counts, (10, 8), 3),
    "counts near 1, 80 x 50, rank 2": fitting(counts, (80, 50), 1, rank=2),
    "counts near 2, noise alone": fitting(counts, (20, 10), 2, size=0.01),
    "counts near 10": fitting(counts, (20, 10), 10),
    "counts near 1000, rank 2": fitting(counts, (20, 12), 1000, rank=2),
    "counts, overdispersed": fitting(counts, (30, 20), 20, crowding=3),
    "counts, random holes, rows": fitting(counts, (30, 20), 5, "random", "rows"),
    "counts, band": fitting(counts, (80, 40), 50, "banded"),
    "deaths among 28,000": fitting(population, 28e3),
    "deaths among 300,000": fitting(population, 3e5),
    "deaths among 10 million": fitting(population, 1e7),
    "robust, clean, 20 x 5": fitting(spoiled, (20, 5), 0, size=20),
    "robust, clean, 12 x 8": fitting(spoiled, (12, 8), 0, size=30),
    "robust, clean, weak": fitting(spoiled, (12, 8), 0, size=1),
    "robust, clean, heavy-tailed scores": fitting(spoiled, (80, 60), 0, size=30, tails=2),
    "robust, clean, band": fitting(spoiled, (100, 40), 0, pattern="banded"),
    "robust, one outlier, 20 x 5": fitting(spoiled, (20, 5), 1, size=20),
    "robust, one outlier, 12 x 8": fitting(spoiled, (12, 8), 1, size=30),
    "robust, one huge outlier, 20 x 5": fitting(spoiled, (20, 5), 1, (100, 1000), size=20),
    "robust, one huge outlier, 12 x 8": fitting(spoiled, (12, 8), 1, (100, 1000), size=30),
    "robust, one huge outlier, 6 x 5": fitting(spoiled, (6, 5), 1, (100, 1000), size=1.5),
    "robust, 5%, rank 2": fitting(spoiled, (30, 20), 0.05, rank=2),
    "robust, 5%, holes, rows": fitting(spoiled, (40, 25), 0.05, pattern="random", main="rows"),
    "robust, 5%, wide band": fitting(spoiled, (80, 50), 0.05, pattern="wide band"),
    "robust, 5%, weak, holes": fitting(spoiled, (40, 25), 0.05, pattern="few", size=0.6),
    "robust, 10%, rounded": fitting(spoiled, (40, 25), 0.1, step=4, size=2),
    "robust, 20%": fitting(spoiled, (50, 30), 0.2, size=3),
    "rank 2 of 6 x 5": ranking((6, 5), 2),
    "rank 4 of 20 x 10": ranking((20, 10), 4),
    "rank 4 of 30 x 15, holes": ranking((30, 15), 4, "few"),
    "rank 2 of a band": ranking((60, 40), 2, "wide band"),
    "smooth factors, 200 x 150": smoothing(curves, (200, 150), most=0.3),
    "smooth factors, 300 x 100, rank 2": smoothing(curves, (300, 100), rank=2, most=0.3),
    "smooth factors, 400 x 300, rank 3": smoothing(curves, (400, 300), rank=3, most=0.3),
    "smooth factors, 500 x 60, none": smoothing(curves, (500, 60), main="none", most=0.3),
    "smooth factors, 200 x 150, faint": smoothing(curves, (200, 150), size=0.12, most=0.3),
    "smooth factors, rank too high": smoothing(spare_component, (200, 150), most=0.3),
    "smooth factors, 100 x 60": smoothing(curves, (100, 60)),
    "smooth factors, 30 x 20, rank 2": smoothing(curves, (30, 20), rank=2, size=0.7),
    "smooth factors, rows only": smoothing(curves, (200, 30), rank=2, rough=[1], smooth=0),
    "smooth factors, wide band": smoothing(curves, (100, 60), "wide band", size=1),
    "smooth factors, counts near 1": smoothing(curves, (100, 60), mean=1),
    "smooth factors, deaths among 28,000": smoothing(population, 28e3),
    "smooth ages, deaths among 28,000": smoothing(population, 28e3, smooth=0),
    "rough factors, 200 x 150": smoothing(curves, (200, 150), rough=[0, 1]),
    "rough factors, 100 x 60, weak": smoothing(curves, (100, 60), rough=[0, 1]),
    "rough factors, 100 x 60, rank 2": smoothing(curves, (100, 60), rank=2, size=0.6, rough=[0, 1]),
    "rough factors, 60 x 40, rank 3": smoothing(curves, (60, 40), rank=3, size=3, rough=[0, 1]),
    "rough factors, 30 x 20": smoothing(curves, (30, 20), size=1, rough=[0, 1]),
    "rough factors, none": smoothing(curves, (100, 60), main="none", size=0.5, rough=[0, 1]),
    "rough factors, counts": smoothing(curves, (60, 40), main="rows", rough=[0, 1], mean=5),
}
