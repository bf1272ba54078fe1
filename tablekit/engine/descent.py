"""Descending to the nearest minimum of the criterion for lam."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.criterion import Criterion
from tablekit.engine.equations import Undetermined
from tablekit.engine.solvers.protocol import ABOVE, BELOW, Solution, Solver
from tablekit.engine.variance_components import Starts

_LONGEST_STEP = 4.0


class Selected(NamedTuple):
    solution: Solution
    converged: bool
    n_iter: int


class Descent:
    """The search over the axes whose `lam` is NaN, between `light` and `heavy` (logs)."""

    def __init__(
        self,
        solver: Solver,
        criterion: Criterion,
        lam: Array,
        log_range: tuple[Array, Array],
        tol: float,
        tick: Callable[[], None],
        starts: Starts | None = None,
    ) -> None:
        self.solver, self.criterion, self.lam = solver, criterion, lam
        self.tol, self.tick = tol, tick
        self.free = np.flatnonzero(np.isnan(lam))
        self.light, self.heavy = (end[self.free] for end in log_range)
        self.low, self.high = self.light - BELOW, self.heavy + ABOVE
        # Variances are not scanned: they have good starts, and seldom a second minimum.
        starts = starts or Starts(np.zeros(len(lam)), np.zeros(len(lam)))
        self.guess, self.counts = (own[self.free] for own in starts)
        self.variances = self.counts > 0

    def _lam_at(self, rho: Array) -> Array:
        lam = self.lam.copy()
        lam[self.free] = np.exp(rho)
        return lam

    def at(self, rho: Array) -> Solution:
        return self.solver.factor(self._lam_at(rho))

    def attempt(self, rho: Array) -> Solution | None:
        """As `at`, or None where lam is too small to hold what the data leave open."""
        try:
            return self.at(rho)
        except Undetermined:
            return None

    def _newton(self, rho: Array, at: Solution, max_iter: int, check: bool) -> Selected:
        criterion, free = self.criterion, self.free
        last, values = None, []
        for n_iter in range(max_iter + 1):
            gradient = criterion.gradient(at)[free]
            self.tick()
            tol = max(self.tol, at.noise)
            # Roughly, how many times `tol` standard errors a step would move the fit.
            sizes, freedom = np.abs(gradient), np.maximum(at.traces[free], 1)
            units = tol * np.sqrt(freedom)
            excess = sizes / units
            bounded, hessian = np.where(gradient > 0, rho <= self.low, rho >= self.high), None
            if self.variances.any():
                hessian = self._expected(at)
                # A variance is read to four digits, even where its own error is far larger.
                errors = np.sqrt(hessian.diagonal().clip(1e-300))
                digits = (errors / 30).clip(0.03, 1) if check and self.solver.exact else 1
                finest = np.maximum(tol * digits, at.noise)
                own = sizes / finest / errors
                excess[self.variances] = (own * (sizes > 1e-10))[self.variances]
                bounded |= self.variances & (gradient < 0) & (rho > self.high - 1)
            excess[bounded] = 0
            if (worst := max(excess.tolist())) <= 1 or n_iter == max_iter:
                return Selected(at, worst <= 1, n_iter)
            values.append(criterion.value(at))
            # Eight steps that gain nothing show a minimum whose gradient is lost in rounding.
            if self.solver.exact and n_iter >= 8 and values[-9] - values[-1] < 1e-4:
                return Selected(at, True, n_iter)
            hessian = criterion.hessian(at)[free[:, None], free] if hessian is None else hessian
            near = last is not None and max(map(abs, last[0].tolist())) < 1.5
            if near and (observed := self._observed(at, hessian, gradient, excess)) is not None:
                hessian, near = observed, False
            step = _step(hessian, gradient, excess, last if near else None, self.variances)
            allowed = values[-1] + 1e-3 + criterion.roundoff(at)
            promised, rises = -(gradient @ step) / 2, []
            for _ in range(6):
                change = step.copy()
                change[self.variances] = -np.log1p(-step[self.variances])
                moved = (rho + change).clip(self.low, self.high)
                trial = self.attempt(moved)
                if trial and (not self.solver.exact or criterion.value(trial) <= allowed):
                    break
                rises.append(criterion.value(trial) - values[-1] if trial else 0.0)
                step /= 3
            else:
                # The shortest steps change the value by rounding alone, which hides a small gain.
                hidden = bool(promised / 3 < max(rises[-3:]) < 2)
                return Selected(at, worst <= 100 or hidden, n_iter)
            last, rho, at = (moved - rho, gradient), moved, trial
            if n_iter + 1 == max_iter and not check:
                break
        return Selected(at, False, max_iter)

    def _expected(self, at: Solution) -> Array:
        """The Hessian, made the expected one for variances: balanced data then take one step."""
        criterion, free, traces = self.criterion, self.free, at.traces[self.free]
        ratios = at.roughness[free] / criterion.scale(at) / traces.clip(1e-300)
        roots = np.sqrt(np.where(self.variances, ratios.clip(0.01, 1e6), 1))
        hessian = criterion.hessian(at)[free[:, None], free] / roots / roots[:, None]
        own = np.flatnonzero(self.variances)
        hessian[own, own] = np.maximum(hessian[own, own], traces[own] ** 2 / self.counts[own] / 2)
        return np.asarray(hessian)

    def _observed(
        self, at: Solution, average: Array, gradient: Array, excess: Array
    ) -> Array | None:
        """The true Hessian, if the solution has it for every smooth, and it shows a minimum."""
        from scipy.linalg.lapack import dpotrf

        surprise = at.surprise(self.criterion.scale(at))
        count = int(np.searchsorted(self.free, len(surprise)))
        if not count or not self.variances[count:].all() or at.equations.tilt is not None:
            return None
        own, hessian = np.ix_(self.free[:count], self.free[:count]), average.copy()
        slopes = np.diag((gradient * (1 + self.variances))[:count])
        hessian[:count, :count] = self.criterion.hessian(at)[own] + surprise[own] + slopes
        moving = excess > 0.01
        return None if dpotrf(hessian[np.ix_(moving, moving)])[1] else hessian

    def _simplex(self, rho: Array, max_iter: int) -> Selected:
        from scipy.optimize import minimize

        def value(rho: Array) -> float:
            self.tick()
            at = self.attempt(rho.clip(self.low, self.high))
            return self.criterion.value(at) if at else np.inf

        options = {
            "initial_simplex": np.vstack([rho, rho + np.eye(len(rho))]),
            "xatol": np.inf,
            "fatol": max(self.tol**2, 1e-9),
            "maxiter": 10 * max(max_iter, 20) * len(rho),
        }
        result = minimize(value, rho, method="Nelder-Mead", options=options)
        found = result.x.clip(self.low, self.high)
        return Selected(self.at(found), bool(result.success), int(result.nit))


def _step(
    hessian: Array,
    gradient: Array,
    excess: Array,
    last: tuple[Array, Array] | None,
    variances: Array,
) -> Array:
    """Newton's step, with the curvature that the last step met put in by the BFGS formula.

    For `variances` it is the share by which the variance falls, so that it can reach zero.
    """
    from scipy.linalg.lapack import dposv

    if last is not None:
        moved, change = last[0], gradient - last[1]
        expected = hessian @ moved
        if (met := moved @ change) > 0 and (foreseen := moved @ expected) > 0:
            hessian = (
                hessian
                + change[:, None] * (change / met)
                - expected[:, None] * (expected / foreseen)
            )
    # Towards a straight line the gradient falls by e for each unit, and the curvature far faster.
    reach = np.where(variances, np.inf, np.minimum(1 + np.log1p(excess), _LONGEST_STEP))
    least = np.abs(gradient) / reach
    diagonal = np.where(excess > 0.01, np.maximum(hessian.diagonal(), least), 1e200)
    hessian.flat[:: len(gradient) + 1] = diagonal
    # A variance that is two standard errors from zero does not go there in one step.
    most = np.where(variances, np.where(diagonal > 8, 0.9, 1 - 1e-10), np.inf)
    step, loose = np.zeros(len(gradient)), np.ones(len(gradient), bool)
    while True:
        pull = -(gradient + hessian @ (step * ~loose))[loose]
        _, solved, failed = dposv(hessian[loose][:, loose], pull)
        step[loose] = pull / diagonal[loose].clip(1e-300) if failed else solved
        if step[worst := int(np.argmax(step / most))] <= most[worst]:
            break
        # The others must not count on a fall that cannot happen.
        step[worst], loose[worst] = most[worst], False
        if not loose.any():
            break
    return np.asarray(step / max(1, np.abs(step[~variances]).max(initial=0) / _LONGEST_STEP))
