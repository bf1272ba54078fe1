"""Fitting a smooth on given bases: one weighted fit, or the reweighting of many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.losses.families import Gamma, Gaussian
from tablekit._core.losses.loss import Fitting, Loss
from tablekit._core.losses.reweighting import Proposal, reweight
from tablekit._core.sources.source import Source
from tablekit.engine import solvers
from tablekit.engine.robust_start import resistant_start
from tablekit.engine.selection import Criterion, Search, Selected
from tablekit.engine.solvers.protocol import Solver
from tablekit.engine.tensor_equations import Equations, Undetermined, accumulate, gaussian_equations
from tablekit.terms.axis_basis import Compiled
from tablekit.terms.tensor_basis import Space
from tablekit.terms.tensor_penalty import Penalty

TOL = 1e-3
MAX_ITER = 200
# For Gaussian noise, the bisquare's weighted squares over this many times its total weight
# estimate the variance that makes the weighted fit's standard errors right.
_BISQUARE_COUNT = 0.8603
_ROBUST_CHOICES = 1


@dataclass(frozen=True, eq=False)
class Settings:
    lam: Array  # NaN where it is to be chosen
    method: str = "reml"
    family: Loss = field(default_factory=Gaussian)
    solver: str = "auto"
    tol: float = TOL
    max_iter: int = MAX_ITER
    seed: int = 0

    @property
    def reweighted(self) -> bool:
        return not self.family.least_squares


class Fitted(NamedTuple):
    solution: Any
    family: Loss
    pearson: float  # per residual degree of freedom
    score: float
    n_obs: int
    converged: bool
    n_iter: int
    solver: str


class Smoother:
    """A smooth on one source; for other losses than squares, a problem for `reweight`."""

    def __init__(
        self,
        source: Source,
        space: Space,
        settings: Settings,
        workers: int,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.source, self.space, self.settings = source, space, settings
        self.workers, self.tick, self.family = workers, tick, settings.family
        self.structure = Penalty(space.bases)
        self.wanted = np.zeros(len(space.bases))
        self.wanted[self.structure.axes] = settings.lam[self.structure.axes]
        self.at: Any = None
        self.n_proposals, self.n_choices, self.rounding = 0, 0, 0.0
        self.far = not self.family.linear

    def run(self) -> Fitted:
        source, settings, family = self.source, self.settings, self.family
        if not settings.reweighted:
            _, converged, n_iter = self._select(self._gaussian(source), settings.max_iter)
            return self._finish(converged, n_iter)
        if family.robust:
            resistant_start(source, self.space, self._rough_fit, self.workers)
        else:
            argument = "table" if self.space.levels else "y"
            list(source.map(lambda block: family.check(block, argument), self.workers))
            self._rough_fit(source.through(family.start, weighted=True))
        equations = self.at.equations
        self.rounding = equations.rounding if family.linear else 4 * EPS * equations.weight
        coef = (equations.origin + self.at.step).ravel()
        if isinstance(family, Gamma):
            # The mean of the logs can lie far below the log of the mean. The basis sums to one.
            working = self.linearise(coef)[1]
            coef += math.log1p(working.rhs.sum() / working.weight)
        self.retune(coef, 0)
        tol = settings.tol / math.sqrt(self.n_obs)
        _, converged, n_iter = reweight(self, coef, tol, settings.max_iter, self.tick)
        return self._finish(converged, n_iter)

    def _gaussian(self, source: Source) -> Equations:
        settings, penalty = self.settings, self.structure
        equations = gaussian_equations(source, self.space, penalty, self.workers)
        self.kind = solvers.choose(
            settings.solver, equations, penalty, settings.method, settings.reweighted
        )
        self.n_obs, self.first_weight = int(equations.n_obs), equations.weight
        return equations

    def _rough_fit(self, source: Source) -> Any:
        """A start needs only the right region of lam."""
        return self._select(self._gaussian(source), 1, thorough=False).at

    def reusing(self, solution: Any, equations: Equations, solver: str) -> Fitted:
        """A Gaussian fit on the factorisation of an earlier one."""
        self.at, self.kind = solution.with_rhs(equations), solvers.SOLVERS[solver]
        self.n_obs = int(equations.n_obs)
        return self._finish(True, 0)

    def _solver(self, equations: Equations) -> Solver:
        settings, penalty = self.settings, self.structure
        solver = self.kind(equations, penalty, self.workers, settings.seed)
        solver.resume(self.at)
        self.criterion = Criterion(
            settings.method,
            equations.squares,
            equations.n_obs,
            penalty.nullity(self.wanted),
            equations.rounding,
            self.family.known_scale,
        )
        return solver

    def _select(
        self, equations: Equations, max_iter: int, start: Array | None = None, thorough: bool = True
    ) -> Selected:
        settings, penalty = self.settings, self.structure
        solver = self._solver(equations)
        # Loosening late ends the rare cycle between lam and the weights.
        tol = settings.tol * 1.3 ** max(self.n_proposals - 20, 0)
        lam, log_range = (
            penalty.capped(self.wanted, equations.weight),
            penalty.log_range(equations.weight),
        )
        search = Search(
            solver.factor,
            self.criterion,
            lam,
            log_range,
            tol,
            self.tick,
            solver.exact,
            solver.scan_workers,
        )
        selected = search.run(max_iter, start, thorough)
        self.at = selected.at
        return selected

    def linearise(self, point: Array) -> tuple[float, Equations]:
        coef = point.reshape(self.structure.shape)
        equations, deviance = accumulate(
            self.source, self.space, self.structure, self.workers, coef, self.family
        )
        if self.family.robust:
            mean_prior = self.first_weight / self.n_obs
            equations = replace(equations, n_obs=_BISQUARE_COUNT * equations.weight / mean_prior)
        return deviance, equations

    def propose(self, point: Array, working: Equations) -> Proposal:
        self.n_proposals += 1
        before = self.at
        # Weights that vanish mean a fit on its way to infinity: all zeros, or separated classes.
        if not working.weight > 1e-10 * self.first_weight:
            return Proposal(point, 0.0, hopeless=True)
        try:
            structure = self.structure
            equations = working.about(structure, before.equations.origin).detrended(structure)
            settled = self._follow(equations)
        except Undetermined:
            self.at = before
            return Proposal(point, 0.0, hopeless=True)
        coef = equations.origin + self.at.step
        move = coef - working.origin
        gain = float(np.vdot(move, equations.times(self.structure, move)))
        self.far = not self.family.linear and gain > 0.1 * working.squares and not self.n_choices
        return Proposal(coef.ravel(), gain, settled)

    def _follow(self, equations: Equations) -> bool:
        """Solve under new weights, moving lam a step if that is safe. Returns whether it rests."""
        lam, robust = self.at.lam, self.family.robust
        # Far from the fit, working data mislead lam. And a robust fit that kept choosing would
        # smooth away the top of a peak, reject it, smooth more, and so on to its foot.
        frozen = robust and self.n_choices >= _ROBUST_CHOICES
        if frozen or (self.far and self.n_proposals < 20):
            self.at = self._solver(equations).factor(lam)
            return frozen
        self.n_choices += 1
        # Once the weights are near their end, look again for a better valley.
        again = self.n_choices == 2 and not robust
        rests = self._select(equations, 4 if again or robust else 1, lam, again).converged
        return rests and self.n_choices >= 2

    def penalty(self, point: Array) -> float:
        step = point.reshape(self.structure.shape) - self.at.equations.origin
        return self.structure.value(self.at.lam, step)

    def retune(self, point: Array, n_iter: int) -> bool:
        coef, family = point.reshape(self.structure.shape), self.family
        eta = partial(self.space.values, coef)
        self.family = family.retune(Fitting(self.source, eta, self.at.edf, n_iter, self.workers))
        return self.family is not family

    def _finish(self, converged: bool, n_iter: int) -> Fitted:
        at, equations = self.at, self.at.equations
        squares = equations.squares - at.explained - at.total_roughness
        if squares < 1e-8 * equations.squares:
            coef = equations.origin + at.step
            squares = accumulate(
                self.source, self.space, self.structure, self.workers, coef, self.family
            )[0].squares
        freedom = equations.n_obs - at.edf
        pearson = float(squares / freedom) if freedom > 1e-6 else np.nan
        score = self.criterion.score(at) if np.isnan(self.wanted).any() else np.nan
        return Fitted(
            at,
            self.family,
            pearson,
            score,
            self.n_obs,
            converged and at.solved,
            n_iter,
            self.kind.name,
        )


def axis_edf(fitted: Fitted, bases: Sequence[Compiled], axis: int) -> float:
    """How many degrees of freedom the fit would spend along one axis alone."""
    at = fitted.solution
    if len(at.penalty.axes) == 1:
        return float(at.edf * bases[axis].size / at.penalty.layout.size)
    density = at.equations.weight / at.penalty.volume
    return float(np.sum(density / (density + at.lam[axis] * bases[axis].modes.values)))
