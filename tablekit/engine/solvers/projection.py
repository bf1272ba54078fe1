"""The best coefficients that obey ``C @ coef >= 0``, given the best of all and their system A.

They are the nearest in the norm of A. An interior-point method finds them, since an active set
stalls among the many redundant inequalities of a surface. Each of its steps solves
``A + C' D C``: the system with a spring of stiffness D on each inequality.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.typing import Matrix

Linear = Callable[[Array], Array]  # of a stack of flat coefficients
_TOL = 1e-13  # of the squared distance moved, and of the worst violation
_STALLED_TOL = 1e-9  # of that distance, once rounding has stopped all progress
_MAX_STEPS = 100


class Springs(Protocol):
    """A factor of ``A + C' D C``."""

    def pull(self, gaps: Array) -> tuple[Array, Array]:
        """The move when the springs are stretched by `gaps`, and the forces left in them."""

    def lost(self, times: Linear) -> Array:
        """The degrees of freedom that they take, shared among each term's coefficients."""


Stiffener = Callable[[Array], Springs]  # from D


class Projection(NamedTuple):
    move: Array
    springs: Springs  # by now rigid where an inequality binds, and slack elsewhere
    solved: bool


class DenseSprings:
    """For any system, through ``C inv(A) C' + inv(D)``, which has a row for each inequality."""

    def __init__(self, answers: Array, among: Array, stiffness: Array) -> None:
        from scipy.linalg.lapack import dpotrf

        self.answers, ridge, failed = answers, 16 * EPS, True
        # Redundant inequalities make it singular, to within the error of the answers.
        while failed and ridge < 1:
            matrix = among.copy()
            matrix.flat[:: len(matrix) + 1] += 1 / stiffness + ridge * among.diagonal()
            self.factor, failed = dpotrf(matrix.T, lower=1, overwrite_a=1)
            ridge *= 30

    @classmethod
    def on(cls, rows: Matrix, solve: Linear) -> Stiffener:
        count, size = rows.shape
        what = f"a shape with {count:,} inequalities among {size:,} coefficients"
        checks.require_memory(4.0 * count * (size + count), what, "lower k")
        answers = solve(rows.toarray())
        among = rows @ answers.T
        among = (among + among.T) / 2
        return lambda stiffness: cls(answers, among, stiffness)

    def pull(self, gaps: Array) -> tuple[Array, Array]:
        from scipy.linalg.lapack import dpotrs

        forces = dpotrs(self.factor, gaps, lower=1)[0]
        return forces @ self.answers, forces

    def lost(self, times: Linear) -> Array:
        from scipy.linalg import solve_triangular

        white = solve_triangular(self.factor, self.answers, lower=True, check_finite=False)
        return np.asarray(np.einsum("ij,ij->j", white, times(white)))


def _failure(rows: Matrix, coef: Array, move: Array) -> float:
    """By how much the worst inequality fails after a move, beyond rounding."""
    rounding = 8 * EPS * (abs(rows) @ np.abs(coef) + np.abs(move).max())
    return float(-(rows @ coef + rows @ move + rounding).min(initial=0))


def project(
    rows: Matrix, coef: Array, solve: Linear, stiffener: Callable[[Matrix], Stiffener]
) -> Projection | None:
    """None if the coefficients obey already. Most inequalities never bind, and are left out."""
    working, move, found = np.zeros(rows.shape[0], bool), np.zeros(len(coef)), None
    worst = _failure(rows, coef, move)
    negligible = _TOL * worst
    while worst > negligible:
        # Those that nearly fail are the next to, once their neighbours are held.
        working |= rows @ coef + rows @ move < worst
        own = rows[working]
        found = _interior_point(own, coef, solve, stiffener(own))
        worst = _failure(rows[~working], coef, move := found.move)
    return found


def _interior_point(rows: Matrix, coef: Array, solve: Linear, stiffen: Stiffener) -> Projection:
    """Mehrotra's predictor and corrector."""
    start = rows @ coef
    excess, worst = (-start).clip(0), -start.min()
    pushed = rows.T @ excess
    # Of the squared distance: meeting one combination of the inequalities takes this much.
    lower_bound = (excess @ excess) ** 2 / (pushed @ solve(pushed[None])[0])
    slack = np.maximum(np.abs(start), worst)
    # The move is always the answer to the `applied` forces, which catch up with the others.
    forces, applied, move = lower_bound / slack, np.zeros(len(start)), np.zeros(rows.shape[1])
    gap = np.inf
    for _ in range(_MAX_STEPS):
        springs, moved = stiffen(stiffness := forces / slack), rows @ move
        before, gap, actual, owed = gap, slack @ forces, start + moved, forces - applied
        tol = _STALLED_TOL if gap > before / 2 else _TOL
        near = gap <= tol * max(applied @ moved, lower_bound)
        if near and _failure(rows, coef, move) <= _TOL * worst:
            return Projection(move, springs, True)
        aim = np.zeros(len(start))  # for each product of a slack and its force
        for predicting in (True, False):
            step, pulls = springs.pull(aim / forces - actual + owed / stiffness)
            d_forces = pulls - owed
            d_slack = aim / forces - slack - d_forces / stiffness
            fall = -min((d_forces / forces).min(), (d_slack / slack).min())
            length = 1 / max(fall / (1 if predicting else 0.995), 1)
            if predicting:
                left = (slack + length * d_slack) @ (forces + length * d_forces)
                aim = (left / gap) ** 3 * gap / len(start) - d_slack * d_forces
        move, applied = move + length * step, applied + length * pulls
        slack, forces = slack + length * d_slack, forces + length * d_forces
    return Projection(move, springs, False)
