"""Finding the lowest minimum of a bilinear fit, by racing several starts."""

from functools import partial

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.robust import Bisquare
from tablekit.tables.low_rank import rejections, starts
from tablekit.tables.low_rank.alternation import Alternation, Baseline, Run
from tablekit.tables.low_rank.ridge import Strength, pilot_ridge
from tablekit.tables.terms import Terms

_TOL, _STEPS = 1e-3, 100  # enough to tell minima apart
_ROUGH = 0.03  # and to tell how strong the components are
_ROUNDS = 4  # of random starts, at most
_SAME = 0.002  # objectives within this share are taken for one minimum
_MIXED = 0.25  # the rank times the second singular value of the weights


def is_well_mixed(baseline: Baseline, rank: int) -> bool:
    """Whether the weights are so nearly a row times a column that one start is enough.

    If they are exactly that, the fit is an SVD, and has no other minimum. Their scaled second
    singular value measures how far they are from it (Bhojanapalli and Jain, 2014).
    """
    totals = baseline.design.totals
    vector, size = np.random.default_rng(0).normal(size=len(totals[0])), 0.0
    for axis in (1, 0, 1):
        given = totals[1 - axis]
        vector -= vector @ given / given.sum()
        vector /= np.sqrt(vector**2 @ given) or 1
        sums = baseline.data.sums(Terms.none(2), [axis], vector[None], vector[None]).weights[0][0]
        vector = sums / np.where(totals[axis] > 0, totals[axis], np.inf)
        size = np.sqrt(vector**2 @ totals[axis])
    return bool(rank * size < _MIXED)


class Race:
    """Runs of one problem from several starts, each to a loose tolerance."""

    def __init__(self, problem: Alternation, tol: float, max_iter: int) -> None:
        self.problem = problem.variant(ridge_rule=problem.ridge_rule, rescaling=True)
        self.tol, self.max_iter = tol, min(max_iter, _STEPS)
        self.runs: list[Run] = []

    def enter(self, point: Array) -> Array:
        self.runs.append(self.problem.run(point, self.tol, self.max_iter))
        return point

    @property
    def sigma(self) -> float:
        """The smallest robust scale, since a poor fit inflates its own."""
        return min(getattr(run.problem.family, "sigma", 0.0) for run in self.runs)

    def objectives(self) -> Array:
        common = self.problem.variant(ridge=min(run.problem.ridge for run in self.runs))
        values = np.zeros(len(self.runs))
        if self.sigma:
            common.family = Bisquare(self.sigma)
            values += [rejections.hidden_loss(run, self.sigma) for run in self.runs]
        values += [common.objective(run.point) for run in self.runs]
        return np.nan_to_num(values, nan=np.inf)

    def leader(self) -> Run:
        return self.runs[int(self.objectives().argmin()) if len(self.runs) > 1 else 0]

    def is_decided(self) -> bool:
        """Whether two starts have found the lowest minimum so far."""
        first, second, *_ = np.sort(self.objectives())
        exact = self.problem.rounding + self.tol**2 * self.problem.unexplained
        return bool(second <= first * (1 + _SAME) + exact)


class Search:
    """The starts for one table. They are made once, and serve again at another ridge."""

    def __init__(self, problem: Alternation, max_iter: int) -> None:
        self.max_iter = max_iter
        self.spectral, self.largest = starts.spectral(problem)
        self.mixed = not problem.rank or is_well_mixed(problem.baseline, problem.rank)
        self.rng = np.random.default_rng(0)
        self.others: list[Array] | None = None

    def best(self, problem: Alternation, *given: Array) -> Run:
        """The best run from the other starts, and from those `given` or else the spectral one."""
        race = Race(problem, _ROUGH if self.mixed else _TOL, self.max_iter)
        for point in [*(given or [self.spectral]), *(self.others or ())]:
            race.enter(point)
        if not problem.rank or not self.largest:
            return race.leader()
        doubtful = problem.family.robust and not rejections.are_outvoted(race.runs[0])
        if self.others is None:
            self.others = [race.enter(self._least_squares(problem))] if doubtful else []
            if not self.mixed:
                nested = starts.additive(race.problem)
                self.others += [] if nested is None else [race.enter(nested)]
                self.others += self._explore(race)
        elif not self.mixed and not race.is_decided():
            self.others += self._explore(race)
        for appeal in (rejections.annealed, rejections.resampled) if doubtful else ():
            race.enter(appeal(race.leader(), race.sigma))
        return race.leader()

    def pilot(self, problem: Alternation) -> tuple[Run, Terms]:
        """The best run under a light ridge, and those of its components that are strong."""
        if not problem.rank:
            run = self.best(problem)
            return run, problem.terms(run.point)
        run = self.best(problem.variant(ridge_rule=pilot_ridge))
        return run, problem.leading(run.point, Strength.of(run.problem, run.point).n_strong)

    def _least_squares(self, robust: Alternation) -> Array:
        plain = Alternation(
            robust.data,
            robust.design,
            robust.mains,
            robust.rank,
            Gaussian(),
            robust.tick,
            robust.shrinkage,
        ).variant(ridge_rule=pilot_ridge)
        return robust.point(plain.terms(Search(plain, self.max_iter).best(plain).point))

    def _explore(self, race: Race) -> list[Array]:
        rng, points = self.rng, []
        for turn in range(_ROUNDS):
            # Starts that disagree show a hard table, where a smaller model may see further.
            smaller: list[starts.Start] = [partial(starts.without_effect, turn % 2)] if turn else []
            for make in (starts.grown, starts.truncated, *smaller):
                leader, point, *_ = race.leader()
                ridge = pilot_ridge(leader, point, leader.deviance(point))
                if leader.family.robust:
                    leader = starts.pulled_to(leader, point)
                points.append(race.enter(make(leader.variant(ridge=ridge), self.largest, rng)))
            if race.is_decided():
                break
        return points
