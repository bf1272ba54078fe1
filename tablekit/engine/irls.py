"""Fitting a model on given bases: one weighted fit, or the reweighting of many."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.losses.loss import Fitting, Loss, less_offset
from tablekit._core.losses.reweighting import Proposal, reweight
from tablekit._core.losses.robust import BISQUARE_COUNT, Bisquare
from tablekit._core.sources.source import Source
from tablekit.engine.correlated.fitter import Correlated
from tablekit.engine.descent import Selected
from tablekit.engine.equations import Undetermined
from tablekit.engine.least_squares import AnyModel, LeastSquares, Settings
from tablekit.engine.robust_scale import Resisted, keeping_sound_cells
from tablekit.engine.robust_start import first_fit, resistant_start
from tablekit.engine.solvers.protocol import AnyEquations, Solution

# A level of zero counts falls by equal steps for ever. Followed far, its variance would swamp
# the digits of every other term's.
_REACH = 4.0


class Fitted(NamedTuple):
    model: AnyModel
    solution: Solution
    family: Loss
    pearson: float  # per residual degree of freedom
    score: float
    n_obs: int
    converged: bool
    n_iter: int
    solver: str
    rho: float | None = None


class _Schedule:
    """When `lam` is chosen again as the weights move."""

    def __init__(self, fitter: LeastSquares, family: Loss) -> None:
        self.fitter, self.robust = fitter, family.robust
        self.n_steps, self.n_choices, self.far = 0, 0, not family.linear

    def follow(self, equations: AnyEquations, before: Solution) -> tuple[Solution, bool]:
        """Solve under new weights, moving lam a step if that is safe; and whether it rests."""
        self.n_steps += 1
        # Far from the fit, working data mislead lam. And a robust fit that kept choosing would
        # smooth away the top of a peak, reject it, smooth more, and so on to its foot.
        frozen = self.robust and self.n_choices > 0
        if frozen or (self.far and self.n_steps < 20):
            return self.fitter.solver(equations, before).factor(before.lam), frozen
        self.n_choices += 1
        # Loosening late ends the rare cycle between lam and the weights.
        search = self.fitter.search(equations, before, 1.3 ** max(self.n_steps - 20, 0))
        # Once the weights are near their end, look again for a better valley.
        again = self.n_choices == 2 and not self.robust
        if again or self.robust:
            selected = search.run(4, before.lam, thorough=again)
        else:
            selected = search.step(before.lam)
        return selected.solution, selected.converged and self.n_choices >= 2

    def note(self, gain: float, squares: float) -> None:
        self.far = not self.robust and gain > 0.1 * squares and not self.n_choices


class _Reweighted:
    """A model under another loss than squares, as a problem for `reweight`."""

    slope: Array | None = None  # of the linear term that Laplace's correction adds

    def __init__(
        self,
        source: Source,
        fitter: LeastSquares,
        start: Solution,
        family: Loss,
        first: AnyEquations,
    ) -> None:
        """The `first` equations have the weights and the count from before any reweighting."""
        self.source, self.fitter, self.model, self.solution = source, fitter, fitter.model, start
        self.family, self.first = family, first
        self.schedule = _Schedule(fitter, self.family)
        self.rounding = (
            start.equations.rounding if self.family.linear else 4 * EPS * self.first.weight
        )

    def start(self) -> Array:
        coef = self.solution.coef.ravel()
        if self.family.biased_start:
            working, constant = self.linearise(coef)[1], self.model.constant.ravel()
            coef = coef + constant * math.log1p(constant @ working.rhs.ravel() / working.weight)
        self.retune(coef, 0)
        return coef

    def linearise(self, point: Array) -> tuple[float, AnyEquations]:
        at = point.reshape(self.model.shape), self.family
        equations, deviance = self.model.accumulate(self.source, self.fitter.workers, at)
        if self.family.robust:
            kept = equations.weight / self.first.weight * self.first.n_obs
            equations = replace(equations, n_obs=BISQUARE_COUNT * kept)
        return deviance, equations

    def propose(self, point: Array, working: AnyEquations) -> Proposal:
        model = self.model
        # Weights that vanish mean a fit on its way to infinity: all zeros, or separated classes.
        if not working.weight > 1e-10 * self.first.weight:
            return Proposal(point, 0.0, hopeless=True)
        try:
            equations = model.detrended(model.about(working, self.solution.equations.origin))
            if not self.schedule.far:
                given = self.source, self.fitter.workers, (point, self.family), equations
                equations, self.slope = model.tilted(*given, self.solution.lam)
            self.solution, settled = self.schedule.follow(equations, self.solution)
        except Undetermined:
            return Proposal(point, 0.0, hopeless=True)
        coef = self.solution.coef
        move = coef - working.origin
        gain = float(np.vdot(move, model.times(equations.gram, move)))
        self.schedule.note(gain, working.squares)
        return Proposal(coef.ravel(), gain, settled)

    def penalty(self, point: Array) -> float:
        if not self.model.allows(point):
            # Extrapolation can leave a shape, and no step back would look like a gain.
            return np.inf
        step = point.reshape(self.model.shape) - self.solution.equations.origin
        linear = 0.0 if self.slope is None else float(self.slope @ step)
        return self.model.penalty(self.solution.lam, step) + linear

    def retune(self, point: Array, n_iter: int) -> bool:
        family = self.family
        if family.tunes:
            eta = self.model.predictor(point.reshape(self.model.shape))
            fitting = Fitting(self.source, eta, self.solution.edf, n_iter, self.fitter.workers)
            self.family = family.retune(fitting)
        return self.family is not family


def fit_model(
    source: Source,
    model: AnyModel,
    settings: Settings,
    workers: int,
    tick: Callable[[], None] = lambda: None,
) -> Fitted:
    family, source = settings.family, _on_its_scale(source, settings.family)
    kind = LeastSquares if settings.correlation is None else Correlated
    fitter = kind(model, settings, workers, tick)
    if family.least_squares:
        selected = fitter.select(fitter.equations(source))
        return _finished(source, fitter, selected, family, selected.solution.equations.n_obs)
    if family.robust:
        first = first_fit(source, fitter)

        def resisted(data: Source, least: float, start: Solution | None) -> Resisted:
            start = start or resistant_start(data, fitter, first, least)
            selected, loss = _reweighted(
                data, fitter, start, Bisquare(least=least), first.equations
            )
            return Resisted(selected, cast(Bisquare, loss))

        selected, family = keeping_sound_cells(source, fitter, first.lam, resisted)
    else:
        family.check_all(source, model.response, workers)
        first = fitter.rough_fit(source.through(family.start, weighted=True))
        selected, family = _reweighted(source, fitter, first, family, first.equations)
    return _finished(source, fitter, selected, family, first.equations.n_obs)


def _reweighted(
    source: Source, fitter: LeastSquares, start: Solution, family: Loss, first: AnyEquations
) -> tuple[Selected, Loss]:
    """Also returns the loss, as tuned."""
    problem, settings = _Reweighted(source, fitter, start, family, first), fitter.settings
    tol = settings.tol / math.sqrt(first.n_obs)
    reach = np.inf if family.linear else _REACH
    outcome = reweight(problem, problem.start(), tol, settings.max_iter, fitter.tick, reach)
    return Selected(problem.solution, outcome.converged, outcome.n_iter), problem.family


def refit(source: Source, fitter: LeastSquares, earlier: Solution) -> Fitted:
    """New responses at the same `lam`. Least squares reuses the earlier factorisation."""
    settings = fitter.settings
    if not settings.family.least_squares:
        return fit_model(source, fitter.model, settings, fitter.workers)
    source = _on_its_scale(source, settings.family)
    if settings.correlation is not None:
        fitter = Correlated(fitter.model, settings, fitter.workers)
    equations = fitter.new_responses(source, earlier.equations)
    selected = Selected(earlier.with_rhs(equations), True, 0)
    return _finished(source, fitter, selected, settings.family, equations.n_obs)


def _on_its_scale(source: Source, family: Loss) -> Source:
    return source.through(less_offset) if family.linear and source.offset is not None else source


def _finished(
    source: Source, fitter: LeastSquares, selected: Selected, family: Loss, n_obs: float
) -> Fitted:
    solution, model = selected.solution, fitter.model
    equations = solution.equations
    squares = solution.squares
    if squares < 1e-8 * equations.squares or equations.tilt is not None:
        squares = fitter.squares(source, solution, family)
    freedom, chosen = equations.n_obs - solution.edf, np.isnan(model.wanted).any()
    held = solution.projection
    return Fitted(
        model=model,
        solution=solution,
        family=family,
        pearson=max(float(squares / freedom), fitter.least_scale) if freedom > 1e-6 else np.nan,
        score=fitter.score(solution) if chosen else np.nan,
        n_obs=int(n_obs),
        converged=selected.converged and solution.solved and (not held or held.solved),
        n_iter=selected.n_iter,
        solver=fitter.solver_name,
        rho=fitter.rho,
    )
