"""What selection and fits know of a solver."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Matrix
from tablekit.engine.equations import Equations
from tablekit.engine.solvers.pencil import Pencil
from tablekit.engine.solvers.projection import DenseSprings, Linear, Projection, Stiffener, project

AnyEquations = Equations[Any]  # whose Gram matrix only its own solver reads
BELOW, ABOVE = 16.0, 14.0  # how far beyond the scanned range log lam may go


class Request(NamedTuple):
    """What decides among the solvers, beside the problem."""

    solver: str
    method: str
    reweighted: bool


class Evidence(Protocol):
    """What the restricted likelihood takes from a solution."""

    @property
    def explained(self) -> float:
        """The fall in the penalised sum of squares."""

    @property
    def complexity(self) -> float:
        """log det A, less the log pseudo-determinant of the penalty, up to a constant."""


class Solver:
    exact = True  # whether traces and determinants are

    @property
    def scan_workers(self) -> int:
        """How many factorisations are worth running at once."""
        return 1

    def resume(self, earlier: Solution | None) -> None:
        """Take what helps from the solution of similar equations, if there is one."""

    def factor(self, lam: Array) -> Solution:
        raise NotImplementedError

    @property
    def has_stand_in(self) -> bool:
        return False

    def stand_in(self, near: Solution | None) -> Solver:
        """A far cheaper solver whose evidence is about right, and more so `near` a solution."""
        raise NotImplementedError

    def pencil(self, lam: float) -> Pencil | None:
        """If there is one penalty, and diagonalising it costs less than a search."""
        return None


class Cone(NamedTuple):
    """The coefficients that obey ``rows @ coef >= 0``."""

    rows: Matrix
    times: Linear  # X'WX


class ShapedSolver(Solver):
    """Another solver, whose solutions are held to a cone."""

    def __init__(self, free: Solver, cone: Cone) -> None:
        self.free, self.cone, self.exact = free, cone, free.exact

    @property
    def scan_workers(self) -> int:
        return self.free.scan_workers

    def resume(self, earlier: Solution | None) -> None:
        self.free.resume(earlier)

    @property
    def has_stand_in(self) -> bool:
        return self.free.has_stand_in

    def stand_in(self, near: Solution | None) -> Solver:
        return self.free.stand_in(near)

    def pencil(self, lam: float) -> Pencil | None:
        return self.free.pencil(lam)

    def factor(self, lam: Array) -> Solution:
        solution = self.free.factor(lam)
        solution.cone = self.cone
        return solution


@dataclass(eq=False)
class _Held:
    """What a cone makes of the solution of some equations."""

    equations: AnyEquations
    projection: Projection | None
    lost: Array | None = None


class Solution:
    """The system ``A = X'WX + sum of lam P`` at one `lam`.

    A `cone` changes `coef`, `edf` and `squares` alone. So the criterion for `lam` stays smooth, and
    errors do not vanish where a shape holds the fit flat.
    """

    equations: AnyEquations
    lam: Array
    exact: bool
    noise = 1e-9  # in its traces, and so the least tolerance that it can meet
    cone: Cone | None = None
    _held: _Held | None = None

    @property
    def solved(self) -> bool:
        """Whether every solve met its tolerance."""
        return True

    @property
    def step(self) -> Array:
        """The solution, from the equations' origin."""
        raise NotImplementedError

    @property
    def explained(self) -> float:
        raise NotImplementedError

    @property
    def complexity(self) -> float:
        raise NotImplementedError

    @property
    def nullity(self) -> int:
        raise NotImplementedError

    @property
    def traces(self) -> Array:
        """The degrees of freedom that each penalty accounts for."""
        raise NotImplementedError

    @property
    def roughness(self) -> Array:
        """Each penalty at the solution."""
        raise NotImplementedError

    @property
    def total_roughness(self) -> float:
        raise NotImplementedError

    @property
    def information(self) -> Array:
        """``u_d' (pinv(P) - inv(A)) u_e``, with the penalty gradients ``u_d = lam_d P_d c``."""
        raise NotImplementedError

    @property
    def penalty_gradients(self) -> Array:
        """For a core: the ``u_d``, stacked."""
        raise NotImplementedError

    def surprise(self, scale: float) -> Array:
        """For as many of the first `lam` as it is cheap for: the criterion's Hessian, less the
        `information` over the scale, and less the gradient on the diagonal.
        """
        return np.empty((0, 0))

    @property
    def drift(self) -> Array | float:
        """The slope in each log `lam` of the equations' `tilt` times the solution."""
        return 0.0

    def solve(self, rhs: Array) -> Array:
        """For a stack of right-hand sides, each shaped like the coefficients."""
        raise NotImplementedError

    def covariance(self) -> Array:
        """For a tensor product: the inverse, folded to a tensor band."""
        raise NotImplementedError

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """A stack of draws whose covariance is the inverse."""
        raise NotImplementedError

    def with_rhs(self, equations: AnyEquations) -> Self:
        """The same factorisation, for equations that share its matrix."""
        raise NotImplementedError

    def along(self, axis: int) -> Callable[[Array], Evidence] | None:
        """A cheaper way to the evidence where only this `lam` differs, if there is one."""
        return None

    def stiffener(self, rows: Matrix) -> Stiffener:
        """A function from D to a factor of ``A + rows' D rows``."""
        return DenseSprings.on(rows, self._solve_flat)

    def _solve_flat(self, rhs: Array) -> Array:
        return self.solve(rhs.reshape(-1, *self.equations.rhs.shape)).reshape(rhs.shape)

    @property
    def projection(self) -> Projection | None:
        """Onto the cone, if the solution lies outside it. Only a chosen `lam` pays for this."""
        if self.cone is None:
            return None
        if self._held is None or self._held.equations is not self.equations:  # see `with_rhs`
            free = (self.equations.origin + self.step).ravel()
            found = project(self.cone.rows, free, self._solve_flat, self.stiffener)
            self._held = _Held(self.equations, found)
        return self._held.projection

    def lost(self, coefficients: slice = slice(None)) -> float:
        """The degrees of freedom that the cone takes from the coefficients of some terms."""
        if not (self.cone and (found := self.projection) and (held := self._held)):
            return 0.0
        if held.lost is None:
            held.lost = found.springs.lost(self.cone.times)
        return float(held.lost[coefficients].sum())

    @property
    def coef(self) -> Array:
        coef, found = np.asarray(self.equations.origin + self.step), self.projection
        return coef + found.move.reshape(coef.shape) if found else coef

    @property
    def edf(self) -> float:
        return self.nullity + float(self.traces.sum()) - self.lost()

    @property
    def squares(self) -> float:
        """Of the weighted residuals, which cancellation spoils if the fit is nearly exact."""
        squares = self.equations.squares - self.explained - self.total_roughness
        if not (self.cone and (found := self.projection)):
            return squares
        pushed = self.cone.times((2 * self.step.ravel() + found.move)[None])[0]
        return squares + float(found.move @ (pushed - 2 * self.equations.rhs.ravel()))

    @property
    def inflation(self) -> float:
        """How many times the dispersion is that without the cone, at which `lam` was chosen."""
        if not self.projection:
            return 1.0
        squares = self.equations.squares - self.explained - self.total_roughness
        freedom = max(self.equations.n_obs - self.edf - self.lost(), 1e-6)
        return self.dispersion * freedom / max(squares, 1e-300)

    @property
    def dispersion(self) -> float:
        return self.squares / max(self.equations.n_obs - self.edf, 1e-6)
