"""Choosing lam: where to start. This knows nothing of what a solver's terms mean."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import ordered_map
from tablekit.engine.descent import Descent, Selected
from tablekit.engine.equations import Undetermined
from tablekit.engine.solvers.pencil import Pencil
from tablekit.engine.solvers.protocol import Solution

_SCAN_STEP = 2.5  # in log lam; valleys are wider than this
_STAND_INS = 4
_GRID = np.linspace(0, 1, 65)
Height = Callable[[Array], tuple[float, float]]  # at some `lam`: the criterion, and its complexity


class Start(NamedTuple):
    rho: Array  # log lam
    least: float = -np.inf  # that the criterion may reach from here
    solution: Solution | None = None  # if it has been made


def _vertex(before: float, value: float, after: float) -> float:
    """Of the parabola through evenly spaced values, in steps from the middle one."""
    return (before - after) / (2 * (before - 2 * value + after))


class Search(Descent):
    """It finds the valleys to descend from."""

    def _settled(self) -> Selected | None:
        """The answer, if there is nothing to choose."""
        criterion = self.criterion
        if not len(self.free):
            return Selected(self.solver.factor(self.lam), True, 0)
        if criterion.squares <= 4 * criterion.rounding or criterion.n_obs <= criterion.nullity:
            return Selected(self.at(self.high), True, 0)  # the unpenalised part is all there is
        return None

    def _starts(self, start: Array | None) -> list[Start]:
        if start is not None:
            return [Start(np.log(start[self.free]).clip(self.low, self.high))]
        if (rho := self._shortcut()) is not None and (found := self.attempt(rho)):
            return [Start(rho, solution=found)]
        guess = self.guess.clip(self.low, self.high)
        if self.variances.all():
            return [Start(guess)]
        light, heavy = (np.where(self.variances, guess, end) for end in (self.light, self.heavy))
        line = np.linspace(light, heavy, max(1 + math.ceil((heavy - light).max() / _SCAN_STEP), 3))
        line[:, self.variances] = guess[self.variances]
        return self._valleys(line, self._in_full, {}, self.solver.scan_workers) or [Start(heavy)]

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
        return np.array([rho[best] + _vertex(*values[best - 1 : best + 2]) * (high - low) / 2])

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
            starts = [start for line in lines for start in line] + self._edges(best.solution)
            best = self._best_of(sorted(starts, key=lambda start: start.least), best, max_iter)
        return best

    def _best_of(
        self,
        starts: Sequence[Start],
        best: Selected | None,
        max_iter: int,
        check: bool = True,
    ) -> Selected:
        """Without `check`, Newton's last step is not followed by a gradient."""
        value = self.criterion.value
        for rho, least, made in starts[:3]:
            if best is None or least < value(best.solution):
                if self.criterion.method == "reml":
                    found = self._newton(rho, made or self.at(rho), max_iter, check)
                else:
                    found = self._simplex(rho, max_iter)
                if best is None or value(found.solution) < value(best.solution) - 0.01:
                    best = found
        assert best is not None
        return best

    def _in_full(self, lam: Array) -> tuple[float, float]:
        return self._height(self.solver.factor(lam))

    def _height(self, at: Solution) -> tuple[float, float]:
        """The criterion, and the part of it that is complexity."""
        reml = self.criterion.method == "reml"
        return self.criterion.value(at), at.complexity if reml else np.nan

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

    def _rivals(self, found: Solution, cheaper: Height | None, axis: int) -> list[Start]:
        rho = np.log(found.lam[self.free])
        below = max(0, math.floor((rho[axis] - self.light[axis]) / _SCAN_STEP + 0.5))
        above = max(0, math.floor((self.heavy[axis] - rho[axis]) / _SCAN_STEP + 0.5))
        line = rho[None].repeat(below + above + 1, axis=0)
        line[:, axis] += _SCAN_STEP * np.arange(-below, above + 1)
        along = found.along(int(self.free[axis])) if self.criterion.method == "reml" else None

        def height(lam: Array) -> tuple[float, float]:
            if along is None:
                return (cheaper or self._in_full)(lam)
            return self.criterion.restricted(at := along(lam)), at.complexity

        return self._valleys(line, height, {below: self._height(found)})

    def _edges(self, found: Solution) -> list[Start]:
        """Near interpolation only the ratios of `lam` matter, and lines through it see nothing.

        So each axis is scanned with the others light.
        """
        smooth, starts = np.flatnonzero(~self.variances), []
        rho = np.log(found.lam[self.free])
        below = len(smooth) > 1 and (rho < self.light)[smooth].any()
        if below and 2 * (found.nullity + found.traces.sum()) > self.criterion.n_obs:
            corner, height = np.where(self.variances, rho, self.light), self._stand_in_height(found)
            for axis in smooth:
                steps = np.arange(0, self.heavy[axis] - self.light[axis] + _SCAN_STEP, _SCAN_STEP)
                line = corner + np.outer(steps, np.arange(len(rho)) == axis)
                starts += self._valleys(line, height or self._in_full, {})
        return starts

    def _valleys(
        self,
        line: Array,
        height: Height,
        known: dict[int, tuple[float, float]],
        workers: int = 1,
    ) -> list[Start]:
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
                    rho = rho + (line[1] - line[0]) * _vertex(before, value, after)
                    depth = 0.2 * (before - 2 * value + after)
                valleys.append((value, Start(rho, value - depth - 1)))
        return [start for _, start in sorted(valleys, key=lambda valley: valley[0])]
