"""Choosing lam. This knows nothing of what a solver's terms mean."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import ordered_map
from tablekit.engine.criterion import Criterion
from tablekit.engine.equations import Undetermined
from tablekit.engine.solvers.pencil import Pencil
from tablekit.engine.solvers.protocol import ABOVE, BELOW, Solution, Solver
from tablekit.engine.variance_components import Starts

_SCAN_STEP = 2.5  # in log lam; valleys are wider than this
_LONGEST_STEP = 4.0
_STAND_INS = 4
_GRID = np.linspace(0, 1, 65)
Height = Callable[[Array], tuple[float, float]]  # at some `lam`: the criterion, and its complexity


class Selected(NamedTuple):
    solution: Solution
    converged: bool
    n_iter: int


class Search:
    """The search over the axes whose `lam` is NaN, between `light` and `heavy` (logs)."""

    _made: tuple[Array, Solution] | None = None  # a start, and the solution that showed it sound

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
        made, self._made = self._made, None
        return made[1] if made and made[0] is rho else self.solver.factor(self._lam_at(rho))

    def attempt(self, rho: Array) -> Solution | None:
        """As `at`, or None where lam is too small to hold what the data leave open."""
        try:
            return self.at(rho)
        except Undetermined:
            return None

    def _settled(self) -> Selected | None:
        """The answer, if there is nothing to choose."""
        criterion = self.criterion
        if not len(self.free):
            return Selected(self.solver.factor(self.lam), True, 0)
        if criterion.squares <= 4 * criterion.rounding or criterion.n_obs <= criterion.nullity:
            return Selected(self.at(self.high), True, 0)  # the unpenalised part is all there is
        return None

    def _starts(self, start: Array | None) -> list[tuple[Array, float]]:
        if start is not None:
            return [(np.log(start[self.free]).clip(self.low, self.high), -np.inf)]
        if (rho := self._shortcut()) is not None and (found := self.attempt(rho)):
            self._made = rho, found
            return [(rho, -np.inf)]
        guess = self.guess.clip(self.low, self.high)
        if self.variances.all():
            return [(guess, -np.inf)]
        light, heavy = (np.where(self.variances, guess, end) for end in (self.light, self.heavy))
        line = np.linspace(light, heavy, max(1 + math.ceil((heavy - light).max() / _SCAN_STEP), 3))
        line[:, self.variances] = guess[self.variances]
        return self._valleys(line, self._in_full, {}, self.solver.scan_workers) or [(heavy, 0.0)]

    @property
    def _has_stand_in(self) -> bool:
        return self.criterion.method == "reml" and self.solver.has_stand_in

    def _shortcut(self) -> Array | None:
        """A start that spares the scan."""
        if self._has_stand_in:
            return self._by_stand_ins()
        if len(self.free) > 1 or self.criterion.method != "reml":
            return None
        pencil = self.solver.pencil(math.exp((self.light[0] + self.heavy[0]) / 2))
        return self._by_pencil(pencil) if pencil else None

    def _by_stand_ins(self) -> Array:
        """The choice of each is solved in earnest to make the next, until two agree."""
        search, criterion, near, edf = copy.copy(self), self.criterion, None, np.nan
        # The first takes the holes' share of the signal for noise, so it must not fit the scale.
        scale = criterion.known_scale or criterion.squares / criterion.n_obs
        search.criterion = replace(criterion, known_scale=scale)
        for _ in range(_STAND_INS):
            search.solver = self.solver.stand_in(near)
            found = search.run(20).solution
            rho, before, edf = np.log(found.lam[self.free]), edf, found.edf
            if abs(edf - before) < edf / 3 or not (near := self.attempt(rho)):
                break
            search.criterion = criterion
        return rho

    def _by_pencil(self, pencil: Pencil) -> Array | None:
        """The lowest point of a grid, and then of a finer one; None if rounding decides it."""
        criterion, low, high = self.criterion, self.light[0] - 2, self.high[0]
        for _ in range(2):
            rho = low + (high - low) * _GRID
            explained, complexity = pencil.evidence(rho)
            deviance = criterion.squares - explained
            if deviance[0] < 1e-6 * criterion.squares:
                return None
            values = criterion.misfit(deviance) + complexity
            if not (best := int(values.argmin())):
                return None
            if values[-1] < values[best] + 1e-7:
                return rho[-1:]
            low, high = rho[best - 1], rho[best + 1]
        before, value, after = values[best - 1 : best + 2].tolist()
        shift = (before - after) / (before - 2 * value + after)
        return np.array([rho[best] + shift * (high - low) / 4])

    def step(self, start: Array | None = None) -> Selected:
        """One step, for a caller that will come back with new weights."""
        return self._settled() or self._best_of(self._starts(start), None, 1, check=False)

    def run(self, max_iter: int, start: Array | None = None, thorough: bool = True) -> Selected:
        """From the valleys of a coarse scan or from `start`; if `thorough`, look for rivals."""
        if settled := self._settled():
            return settled
        best = self._best_of(self._starts(start), None, max_iter)
        if thorough and (len(self.free) > 1 or start is not None):
            # A fine wave along one axis shows only once the others are smoothed well.
            rivals = partial(self._rivals, best.solution, self._stand_in_height(best.solution))
            lines = ordered_map(
                rivals, np.flatnonzero(~self.variances).tolist(), self.solver.scan_workers
            )
            starts = sorted((start for line in lines for start in line), key=lambda start: start[1])
            best = self._best_of(starts, best, max_iter)
        return best

    def _best_of(
        self,
        starts: Sequence[tuple[Array, float]],
        best: Selected | None,
        max_iter: int,
        check: bool = True,
    ) -> Selected:
        """Without `check`, Newton's last step is not followed by a gradient."""
        value = self.criterion.value
        for rho, lower_bound in starts[:3]:
            if best is None or lower_bound < value(best.solution):
                reml = self.criterion.method == "reml"
                found = self._newton(rho, max_iter, check) if reml else self._simplex(rho, max_iter)
                if best is None or value(found.solution) < value(best.solution) - 0.01:
                    best = found
        assert best is not None
        return best

    def _in_full(self, lam: Array) -> tuple[float, float]:
        return self._height(self.solver.factor(lam))

    def _height(self, at: Solution) -> tuple[float, float]:
        """The criterion, and the part of it that is complexity."""
        return self.criterion.value(
            at
        ), at.complexity if self.criterion.method == "reml" else np.nan

    def _stand_in_height(self, found: Solution) -> Height | None:
        """Level with the real one at the `lam` that was found."""
        if not self._has_stand_in:
            return None
        solver = self.solver.stand_in(found)
        shift = found.complexity - solver.factor(found.lam).complexity

        def height(lam: Array) -> tuple[float, float]:
            value, complexity = self._height(solver.factor(lam))
            return value + shift, complexity + shift

        return height

    def _rivals(
        self, found: Solution, cheaper: Height | None, axis: int
    ) -> list[tuple[Array, float]]:
        rho = np.log(found.lam[self.free])
        below = max(0, math.floor((rho[axis] - self.light[axis]) / _SCAN_STEP + 0.5))
        above = max(0, math.floor((self.heavy[axis] - rho[axis]) / _SCAN_STEP + 0.5))
        line = rho[None].repeat(below + above + 1, axis=0)
        line[:, axis] += _SCAN_STEP * np.arange(-below, above + 1)
        along = found.along(self.free[axis]) if self.criterion.method == "reml" else None

        def height(lam: Array) -> tuple[float, float]:
            if along is None:
                return (cheaper or self._in_full)(lam)
            return self.criterion.restricted(at := along(lam)), at.complexity

        return self._valleys(line, height, {below: self._height(found)})

    def _valleys(
        self,
        line: Array,
        height: Height,
        known: dict[int, tuple[float, float]],
        workers: int = 1,
    ) -> list[tuple[Array, float]]:
        """The local minima along evenly spaced points, each with the least it may reach."""

        def measured(i: int) -> tuple[float, float] | None:
            try:
                return known[i] if i in known else height(self._lam_at(line[i]))
            except Undetermined:
                return None

        values, last = [], np.inf
        for i, found in enumerate(ordered_map(measured, range(len(line)), workers)):
            self.tick()
            if found is None:
                values.append(np.inf)
                continue
            value, complexity = found
            values.append(value)
            # Misfit only rises from here, and complexity falls by less and less.
            fall, last = last - complexity, complexity
            if value - min(values) > 3 * fall + 2 and i >= max(known, default=0):
                break
        padded, valleys = [np.inf, *values, np.inf], []
        for i, (before, value, after) in enumerate(zip(padded, values, padded[2:])):
            if value < before and value <= after and i not in known:
                rho, depth = line[i], 0.25 * min(before - value, after - value, 1e300)
                if before + after < np.inf:
                    bend = before - 2 * value + after
                    rho, depth = (
                        rho + (line[1] - line[0]) * (before - after) / (2 * bend),
                        0.2 * bend,
                    )
                valleys.append((rho, value - depth - 1, value))
        return [valley[:2] for valley in sorted(valleys, key=lambda valley: valley[2])]

    def _newton(self, rho: Array, max_iter: int, check: bool) -> Selected:
        criterion, free, at = self.criterion, self.free, self.at(rho)
        last, values = None, []
        for n_iter in range(max_iter + 1):
            gradient = criterion.gradient(at)[free]
            self.tick()
            tol = max(self.tol, at.noise)
            # Roughly, how many times `tol` standard errors a step would move the fit.
            excess = np.abs(gradient) / (tol * np.sqrt(np.maximum(at.traces[free], 1)))
            bounded, hessian = np.where(gradient > 0, rho <= self.low, rho >= self.high), None
            if self.variances.any():
                hessian = self._expected(at)
                # A variance is read to four digits, even where its own error is far larger.
                errors = np.sqrt(hessian.diagonal().clip(1e-300))
                digits = (errors / 30).clip(0.03, 1) if check and self.solver.exact else 1
                own = np.abs(gradient) / np.maximum(tol * digits, at.noise) / errors
                excess[self.variances] = (own * (np.abs(gradient) > 1e-10))[self.variances]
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
                moved = np.minimum(np.maximum(rho + change, self.low), self.high)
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
    diagonal = np.where(
        excess > 0.01, np.maximum(hessian.diagonal(), np.abs(gradient) / reach), 1e200
    )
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
