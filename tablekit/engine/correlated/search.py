"""Choosing rho: the restricted likelihood is minimised over it, with `lam` chosen at each."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tablekit.engine.correlated.equations import Whitening
from tablekit.engine.descent import Selected
from tablekit.engine.equations import Undetermined
from tablekit.engine.least_squares import LeastSquares
from tablekit.engine.solvers.protocol import Solution

_MOST = 1 - 1e-6  # beyond this, the level of a series is lost in rounding
_SLACK = 20  # times `tol`: the standard errors to which rho is found, and `lam` on the way


class Trial(NamedTuple):
    rho: float
    value: float
    selected: Selected


def _by_reml(fitter: LeastSquares, slack: float) -> LeastSquares:
    settings = replace(fitter.settings, method="reml", tol=slack * fitter.settings.tol)
    other = LeastSquares(fitter.model, settings, fitter.workers, fitter.tick)
    other.solver_name = fitter.solver_name
    return other


class RhoSearch:
    def __init__(self, fitter: LeastSquares, whitening: Whitening) -> None:
        self.exact, self.fitter = _by_reml(fitter, 1), _by_reml(fitter, _SLACK)
        self.whitening, self.series = whitening, whitening.series
        # A sign cannot alternate in less than a step.
        self.least = -_MOST if self.series.gaps[0][0] > 0.5 else 0.0

    def run(self) -> Trial:
        """Waves may be signal or noise, so the search starts from each of those readings."""
        as_signal, as_noise = self._starts()
        best = self._descend(self._trial(as_signal))
        if abs(as_noise - as_signal) > self.series.error(as_signal):
            rival = self._descend(self._trial(as_noise), best)
            best = min(best, rival, key=lambda trial: trial.value)
        polished = self._polished(best)
        # A gain of this size is another valley in `lam`, which has a rho of its own.
        if polished.value < best.value - 0.1:
            polished = self._polished(self._descend(polished))
        return polished

    def _starts(self) -> list[float]:
        """What the residuals suggest under light penalties, and under heavy ones."""
        # Across less than a step, the correlation has no slope at zero.
        rho, starts = 0.0 if self.series.gaps[0][0] >= 1 else 0.5, []
        search = self.fitter.search(self.whitening.at(rho))
        for end in search.light, search.high:
            try:
                starts.append(self._target(self._scored(rho, Selected(search.at(end), True, 0))))
            except Undetermined:
                starts.append(rho)
        return [max(start, self.least) for start in starts]

    def _trial(self, rho: float, near: Trial | None = None) -> Trial:
        start = near.selected.solution if near else None
        return self._scored(rho, self.fitter.select(self.whitening.at(rho), start, thorough=False))

    def _polished(self, trial: Trial) -> Trial:
        solution, converged, n_iter = trial.selected
        found = self.exact.select(solution.equations, solution)
        value = self._scored(trial.rho, found).value
        # Data without noise can leave the last digits of `lam` to rounding.
        rests = found.converged or trial.value - value <= self._roundoff(solution)
        selected = Selected(found.solution, converged and rests, n_iter + found.n_iter)
        return Trial(trial.rho, value, selected)

    def _roundoff(self, solution: Solution) -> float:
        return self.fitter.criterion(solution.equations).roundoff(solution)

    def _scored(self, rho: float, selected: Selected) -> Trial:
        return Trial(rho, self._value(rho, selected.solution, selected.solution), selected)

    def _value(self, rho: float, solution: Solution, near: Solution) -> float:
        """Where a variance is given, `lam` stands for the scale, which is then that of `near`."""
        scale = max(near.dispersion, 1e-300) if self.fitter.ties_scale else None
        criterion = self.fitter.criterion(solution.equations, scale)
        spread = (criterion.n_obs - criterion.nullity) * math.log(scale or 1)
        return criterion.restricted(solution) + spread + self.series.logdet(rho)

    def _resolution(self, trial: Trial) -> float:
        """The least change in rho that matters, and whose effect stands above rounding."""
        rounding = self._roundoff(trial.selected.solution)
        share = max(self.fitter.settings.tol, math.sqrt(rounding))
        return min(share * self.series.error(trial.rho), (1 - abs(trial.rho)) / 100)

    def _target(self, trial: Trial) -> float:
        """Where the slope of the criterion points, were it n log(1 + rho² - 2 rho target)."""
        rho, solution, nudge = trial.rho, trial.selected.solution, self._resolution(trial)
        # At its optimum `lam` has no part in the slope.
        nudged = self.fitter.solver(self.whitening.at(rho + nudge), solution).factor(solution.lam)
        slope = (self._value(rho + nudge, nudged, solution) - trial.value) / nudge
        slope = slope / (2 * self.series.worth(rho))
        slope -= nudge / (1 - rho**2) / 2  # which the curvature adds over the nudge
        target = rho - slope * (1 - rho**2) / max(1 - 2 * slope * rho, 0.1)
        # No step goes more than 99% of the way to a bound.
        return float(np.clip(target, 0.01 * rho - 0.99, 0.01 * rho + 0.99))

    def _descend(self, trial: Trial, known: Trial | None = None) -> Trial:
        """By secants, within a bracket. It gives up when it heads for a minimum that is `known`."""
        low, high, last, best = -1.0, 1.0, None, trial
        for n_iter in range(1, self.fitter.settings.max_iter + 1):
            rho = trial.rho
            step = pull = self._target(trial) - rho
            low, high = (rho, high) if pull > 0 else (low, rho)
            if last:
                # `lam` follows rho, which makes the way longer than the slope says.
                shrink = (last[1] - pull) / (rho - last[0])
                step = pull / shrink if shrink > 0 else math.copysign(2 * (rho - last[0]), pull)
            elif abs(step) < self.series.error(rho) and not (known and known.value < trial.value):
                # Only a second slope can show that a gentle one is near its end.
                step = math.copysign(self.series.error(rho), pull)
            end = high if pull > 0 else low
            step = step if abs(step) < 0.9 * abs(end - rho) else (end - rho) / 2
            moved = min(max(rho + step, self.least), _MOST)
            if known and best.value > known.value and abs(moved - known.rho) < abs(moved - rho):
                return best
            if abs(moved - rho) <= self._resolution(trial):
                best = trial if trial.value < best.value + 0.01 else best
                return best._replace(selected=best.selected._replace(n_iter=n_iter))
            last, trial = (rho, pull), self._trial(moved, trial)
            best = min(best, trial, key=lambda one: one.value)
        return best._replace(selected=Selected(best.selected.solution, False, n_iter))
