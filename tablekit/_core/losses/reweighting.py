"""The one loop that turns weighted least squares into other losses, for tables and smoothers."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from tablekit._core.checks import Array

MEMORY = 6  # steps that extrapolation looks back on


class Proposal(NamedTuple):
    point: Array
    gain: float  # the fall in the objective that the weighted fit expects
    settled: bool = True  # false while a penalty or a scale is still being tuned
    hopeless: bool = False


class Problem(Protocol):
    rounding: float  # a gain no larger than this is noise

    def linearise(self, point: Array) -> tuple[float, Any]:
        """The deviance at a point, and the weighted problem there."""

    def propose(self, point: Array, working: Any) -> Proposal:
        """Solve the weighted problem. This may tune the penalty."""

    def penalty(self, point: Array) -> float: ...

    def retune(self, point: Array, n_iter: int) -> bool:
        """Update the loss itself, such as a robust scale. Returns whether it changed."""


class Outcome(NamedTuple):
    point: Array
    converged: bool
    n_iter: int


def reweight(
    problem: Problem,
    point: Array,
    tol: float,
    max_iter: int,
    tick: Callable[[], None],
    reach: float = np.inf,
) -> Outcome:
    """Step until the fit moves by less than `tol` times the size of its residuals.

    Extrapolation goes at most `reach` steps ahead.
    """
    deviance, working = problem.linearise(point)
    history: list[tuple[Array, Array]] = []
    last_gain, slow = np.inf, False
    for n_iter in range(1, max_iter + 1):
        proposal = problem.propose(point, working)
        tick()
        objective = max(deviance + problem.penalty(point), 0.0)  # below it by rounding only
        if proposal.hopeless:
            return Outcome(proposal.point, False, n_iter)
        retuned = problem.retune(proposal.point, n_iter)
        small = proposal.gain <= tol**2 * objective + problem.rounding
        if small and proposal.settled and not retuned:
            return Outcome(proposal.point, True, n_iter)
        if retuned:
            point, history = proposal.point, []
            deviance, working = problem.linearise(point)
            continue
        history = [*history[1 - MEMORY :], (proposal.point, proposal.point - point)]
        # Newton's own convergence beats extrapolation, so that waits until progress is slow.
        slow = slow or (n_iter > 2 and proposal.gain > 0.02 * last_gain)
        # A gain that follows a change of the penalty says nothing of the rate.
        last_gain = proposal.gain if proposal.settled else np.inf
        allowed = (
            objective * (1 + 1e-11) + problem.rounding + 0.1 * (objective * problem.rounding) ** 0.5
        )
        for candidate in candidates(point, history, slow and proposal.settled, reach):
            deviance, working = problem.linearise(candidate)
            if deviance + problem.penalty(candidate) <= allowed:
                point = candidate
                break
            del history[:-1]
        else:
            return Outcome(point, small, n_iter)
    return Outcome(point, False, max_iter)


def candidates(
    point: Array, history: list[tuple[Array, Array]], extrapolate: bool, reach: float
) -> Iterator[Array]:
    """Points to try, boldest first: Anderson's extrapolation, the step, then its halves."""
    target, step = history[-1]
    if extrapolate and len(history) > 1:
        targets, steps = (np.diff(part, axis=0) for part in zip(*history))
        mix = np.linalg.lstsq(steps @ steps.T, steps @ step, rcond=1e-12)[0]
        leap = mix @ targets
        length, most = float(np.linalg.norm(leap)), reach * float(np.linalg.norm(step))
        yield target - leap * (most / length if length > most else 1)
    yield target
    for halving in range(1, 25):
        yield point + step / 2**halving
