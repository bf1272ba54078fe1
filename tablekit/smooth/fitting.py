"""Fitting a smooth on given bases: one weighted fit, or the reweighting of many."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.blocks import Block
from tablekit._core.checks import EPS, Array
from tablekit._core.families import Bisquare, Family, NegativeBinomial, present_sum
from tablekit._core.reweighting import Proposal, pulled_in, reweight, robust_sigma
from tablekit._core.sources import Source
from tablekit.smooth import solvers
from tablekit.smooth.compiled import Compiled
from tablekit.smooth.equations import Equations, Undetermined, accumulate, gaussian_equations
from tablekit.smooth.penalty import Penalty
from tablekit.smooth.selection import Criterion, Search, Selected
from tablekit.smooth.space import Space

TOL = 1e-3
MAX_ITER = 200
# For Gaussian noise, the bisquare's weighted squares over this many times its total weight
# estimate the variance that makes the weighted fit's standard errors right.
_BISQUARE_COUNT = 0.8603
_SCALE_UPDATES = 8
_LARGEST_THETA = 1e6


@dataclass(frozen=True, eq=False)
class Settings:
    lam: Array  # NaN where it is to be chosen
    method: str = "reml"
    family: Family = field(default_factory=Family)
    estimate_theta: bool = False
    solver: str = "auto"
    tol: float = TOL
    max_iter: int = MAX_ITER
    seed: int = 0

    @property
    def reweighted(self) -> bool:
        return type(self.family) is not Family


class Fitted(NamedTuple):
    solution: Any
    family: Family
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
        self.n_proposals, self.rounding = 0, 0.0

    def run(self) -> Fitted:
        source, settings = self.source, self.settings
        if not self.family.linear:
            family, argument = self.family, "table" if self.space.levels else "y"
            list(source.map(lambda block: family.check(block, argument), self.workers))
            source = source.through(self.family.starting, weighted=True)
        equations = gaussian_equations(source, self.space, self.structure, self.workers)
        self.kind = solvers.choose(
            settings.solver, equations, self.structure, settings.method, settings.reweighted
        )
        self.n_obs, self.first_weight = int(equations.n_obs), equations.weight
        if not settings.reweighted:
            _, converged, n_iter = self._select(equations, settings.max_iter)
            return self._finish(converged, n_iter)
        self.rounding = equations.rounding if self.family.linear else 4 * EPS * equations.weight
        # The start needs only the right region of lam.
        self._select(equations, 1, thorough=False)
        if isinstance(self.family, Bisquare):
            self._resist_outliers()
        coef = (self.at.equations.origin + self.at.step).ravel()
        self.retune(coef, 0)
        tol = settings.tol / math.sqrt(self.n_obs)
        _, converged, n_iter = reweight(self, coef, tol, settings.max_iter, self.tick)
        return self._finish(converged, n_iter)

    def reusing(self, solution: Any, equations: Equations, solver: str) -> Fitted:
        """A Gaussian fit on the factorisation of an earlier one."""
        self.at, self.kind = solution.with_rhs(equations), solvers.SOLVERS[solver]
        self.n_obs = int(equations.n_obs)
        return self._finish(True, 0)

    def _select(
        self, equations: Equations, max_iter: int, start: Array | None = None, thorough: bool = True
    ) -> Selected:
        settings, penalty = self.settings, self.structure
        solver = self.kind(equations, penalty, self.workers, settings.seed)
        solver.resume(getattr(self, "at", None))
        self.criterion = Criterion(
            settings.method,
            equations.squares,
            equations.n_obs,
            penalty.nullity(self.wanted),
            equations.rounding,
            self.family.known_scale,
        )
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

    def _resist_outliers(self) -> None:
        """Refit to data pulled in to the last fit, until its scale settles: the start decides."""
        sigma = np.inf
        for _ in range(40):
            fit = partial(self.space.values, self.at.equations.origin + self.at.step)
            before, sigma = sigma, robust_sigma(self.source, fit, self.at.edf, self.workers)
            if sigma > 0.97 * before:
                break
            clipped = self.source.through(partial(pulled_in, fit, 1.5 * sigma))
            self._select(
                gaussian_equations(clipped, self.space, self.structure, self.workers),
                1,
                thorough=False,
            )

    def linearise(self, point: Array) -> tuple[float, Equations]:
        coef = point.reshape(self.structure.shape)
        equations, deviance = accumulate(
            self.source, self.space, self.structure, self.workers, coef, self.family
        )
        if isinstance(self.family, Bisquare):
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
            equations = working.about(self.structure, before.equations.origin).detrended(
                self.structure
            )
            # Once the weights are near their end, look again for a better valley.
            again = self.n_proposals == 3
            settled = self._select(equations, 4 if again else 1, before.lam, again).converged
        except Undetermined:
            self.at = before
            return Proposal(point, 0.0, hopeless=True)
        coef = equations.origin + self.at.step
        move = coef - working.origin
        gain = float(np.vdot(move, equations.times(self.structure, move)))
        return Proposal(coef.ravel(), gain, settled and self.n_proposals >= 3)

    def penalty(self, point: Array) -> float:
        step = point.reshape(self.structure.shape) - self.at.equations.origin
        return self.structure.value(self.at.lam, step)

    def retune(self, point: Array, n_iter: int) -> bool:
        coef, family = point.reshape(self.structure.shape), self.family
        if isinstance(family, Bisquare) and n_iter <= _SCALE_UPDATES:
            sigma = robust_sigma(
                self.source, partial(self.space.values, coef), self.at.edf, self.workers
            )
            if not n_iter or abs(sigma - family.sigma) > 0.01 * sigma:
                self.family = Bisquare(sigma)
        elif isinstance(family, NegativeBinomial) and self.settings.estimate_theta:
            theta = self._better_theta(coef, family)
            if abs(math.log(theta / family.theta)) > self.settings.tol:
                self.family = NegativeBinomial(theta)
        return self.family is not family

    def _better_theta(self, coef: Array, family: NegativeBinomial) -> float:
        """One Newton step in log theta on the restricted likelihood, with the mean held."""
        from scipy.special import betaln

        space, thetas = self.space, family.theta * np.exp([-0.05, 0, 0.05])

        def likelihoods(block: Block) -> Array:
            y = block.values.astype(float)
            mean = family.mean(space.values(coef, block), block.exposure)
            sums = np.empty((2, 3))
            for i, theta in enumerate(thetas):
                crowding = np.log1p(mean / theta)
                own = (
                    -betaln(theta, y + 1)
                    - np.log(theta + y)
                    - y * np.log(theta)
                    - (theta + y) * crowding
                )
                sums[:, i] = present_sum(own, block), np.sum(crowding, where=~np.isnan(y))
            return sums

        likelihood, crowding = sum(self.source.map(likelihoods, self.workers))  # type: ignore[misc]
        # The determinant moves with the log weights, each as much as its leverage.
        low, middle, high = likelihood + 0.5 * self.at.edf / self.n_obs * crowding
        slope, bend = (high - low) / 0.1, (2 * middle - low - high) / 0.05**2
        if abs(slope) < 0.01 * self.settings.tol * max(bend, 100):
            return family.theta
        step = slope / max(bend, abs(slope) / 2)
        return min(max(family.theta * math.exp(step), 1e-4), _LARGEST_THETA)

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
