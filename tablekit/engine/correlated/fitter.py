"""Generalised least squares, with rho chosen by REML around the choice of `lam`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit.engine import tensor_equations
from tablekit.engine.correlated.equations import Whitening
from tablekit.engine.correlated.sums import summer_of
from tablekit.engine.least_squares import AnyModel, LeastSquares, Settings, first_equations
from tablekit.engine.model import TensorModel
from tablekit.engine.selection import Selected
from tablekit.engine.solvers.protocol import AnyEquations, Request, Solution

_MOST = 1 - 1e-6  # beyond this, the level of a series is lost in rounding


class _Trial(NamedTuple):
    rho: float
    value: float
    selected: Selected


class Correlated(LeastSquares):
    """The model stays on the scale of the data; only its equations are whitened."""

    rho: float
    whitening: Whitening

    def __init__(
        self,
        model: AnyModel,
        settings: Settings,
        workers: int,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(model, settings, workers, tick)
        assert settings.correlation is not None
        self.series, self.rho = settings.correlation, settings.correlation.rho or 0.0

    def equations(self, source: Source) -> AnyEquations:
        model, plain = first_equations(source, self.model, self.workers)
        if isinstance(model, TensorModel):
            plain = replace(plain, gram=tensor_equations.band_of(model.structure, plain.gram))
        # Comparing values of rho takes exact determinants.
        self.solver_name = model.choose_solver(plain, Request("banded", "reml", False))
        summer = summer_of(model, self.series, plain.gram, self.workers)
        self.model = model
        self.whitening = Whitening(
            self.series, summer, plain, self._residuals(source, plain.origin)
        )
        return self.whitening.once(self.rho)

    def new_responses(self, source: Source, earlier: AnyEquations) -> AnyEquations:
        return replace(self.equations(source), gram=earlier.gram)

    def _residuals(self, source: Source, coef: Array) -> Array:
        return self.series.residuals(source, self.model.predictor(coef), self.workers)

    def squares(self, source: Source, solution: Solution, family: Loss) -> float:
        white = self.series.whitened(self.rho).of(self._residuals(source, solution.coef))
        return float(white @ white)

    def score(self, solution: Solution) -> float:
        logdet = self.series.logdet(self.rho) * (self.settings.method == "reml")
        return super().score(solution) + logdet / 2

    def select(
        self, equations: AnyEquations, start: Solution | None = None, thorough: bool = True
    ) -> Selected:
        # Without residuals there is nothing to correlate.
        exact = equations.squares <= 4 * equations.rounding
        if self.series.rho is not None or exact or equations.n_obs <= self.model.nullity + 1:
            return super().select(equations, start, thorough)
        reml = LeastSquares(
            self.model, replace(self.settings, method="reml"), self.workers, self.tick
        )
        reml.solver_name = self.solver_name
        self.rho, _, selected = _RhoSearch(reml, self.whitening).run()
        if self.settings.method == "reml":
            return selected
        last = super().select(selected.solution.equations)
        return last._replace(converged=last.converged and selected.converged)


class _RhoSearch:
    """Minimises the criterion over rho, with `lam` chosen at each."""

    def __init__(self, fitter: LeastSquares, whitening: Whitening) -> None:
        self.fitter, self.whitening, self.series = fitter, whitening, whitening.series
        self.n_links = len(self.series.linked)
        # A sign cannot alternate in less than a step.
        self.least = -_MOST if self.series.gaps[0][0] > 0.5 else 0.0

    def run(self) -> _Trial:
        """Slow waves may be signal or noise, so the search starts from each of those readings."""
        best = self._descend(self._trial(0.0))
        rival = self._descend(self._trial(self._all_noise()), best)
        best = min(best, rival, key=lambda trial: trial.value)
        other = self._trial(best.rho, best, thorough=True)
        return self._descend(other) if other.value < best.value - 0.01 else best

    def _all_noise(self) -> float:
        """Roughly rho, if the penalised terms were zero."""
        residuals, rows = self.whitening.residuals, self.series.linked
        later, earlier = (self.series.alone(own).of(residuals) for own in (rows, rows - 1))
        total = later @ later + earlier @ earlier
        return float(np.clip(2 * (later @ earlier) / total, self.least, _MOST)) if total else 0.0

    def _trial(self, rho: float, near: _Trial | None = None, thorough: bool = False) -> _Trial:
        start = near.selected.solution if near else None
        equations = start.equations if start and thorough else self.whitening.at(rho)
        selected = self.fitter.select(equations, start, thorough)
        return _Trial(rho, self._value(rho, selected.solution, selected.solution), selected)

    def _value(self, rho: float, solution: Solution, near: Solution) -> float:
        """Where a variance is given, `lam` stands for the scale, which is then that of `near`."""
        scale = near.dispersion if self.fitter.ties_scale else None
        criterion = self.fitter.criterion(solution.equations, scale)
        spread = (criterion.n_obs - criterion.nullity) * math.log(scale or 1)
        return criterion.restricted(solution) + spread + self.series.logdet(rho)

    def _error(self, rho: float) -> float:
        """The standard error of rho, if the mean were known."""
        return math.sqrt((1 - rho**2) / self.n_links)

    def _resolution(self, trial: _Trial) -> float:
        """The least change in rho whose effect stands above the criterion's rounding."""
        solution = trial.selected.solution
        rounding = self.fitter.criterion(solution.equations).noise(solution) - 1e-3
        share = max(10 * self.fitter.settings.tol, math.sqrt(max(rounding, 0)))
        return min(share * self._error(trial.rho), (1 - abs(trial.rho)) / 100)

    def _target(self, trial: _Trial) -> float:
        """Where the slope of the criterion points, were it n log(1 + rho² - 2 rho target)."""
        rho, solution, nudge = trial.rho, trial.selected.solution, self._resolution(trial)
        # At its optimum `lam` has no part in the slope.
        nudged = self.fitter.solver(self.whitening.at(rho + nudge), solution).factor(solution.lam)
        slope = (self._value(rho + nudge, nudged, solution) - trial.value) / nudge
        slope = slope / (2 * self.n_links) - nudge / (1 - rho**2) / 2
        target = rho - slope * (1 - rho**2) / max(1 - 2 * slope * rho, 0.1)
        # No step goes more than nine tenths of the way to a bound.
        return float(np.clip(target, 0.1 * rho - 0.9, 0.1 * rho + 0.9))

    def _descend(self, trial: _Trial, known: _Trial | None = None) -> _Trial:
        """By secants, within a bracket. It gives up on nearing a minimum that is `known`."""
        low, high, last, best = -1.0, 1.0, None, trial
        for n_iter in range(1, self.fitter.settings.max_iter + 1):
            rho = trial.rho
            step = pull = self._target(trial) - rho
            low, high = (rho, high) if pull > 0 else (low, rho)
            if last:
                # `lam` follows rho, which makes the way longer than the slope says.
                shrink = (last[1] - pull) / (rho - last[0])
                step = pull / shrink if shrink > 0 else math.copysign(2 * (rho - last[0]), pull)
            end = high if pull > 0 else low
            step = step if abs(step) < 0.9 * abs(end - rho) else (end - rho) / 2
            moved = min(max(rho + step, self.least), _MOST)
            if known and abs(moved - known.rho) < self._error(known.rho):
                return best
            if abs(moved - rho) <= self._resolution(trial):
                best = trial if trial.value < best.value + 0.01 else best
                return best._replace(selected=best.selected._replace(n_iter=n_iter))
            last, trial = (rho, pull), self._trial(moved, trial)
            best = min(best, trial, key=lambda one: one.value)
        return best._replace(selected=Selected(best.selected.solution, False, n_iter))
