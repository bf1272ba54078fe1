"""Penalised least squares for one model, with `lam` chosen: the step that every loss repeats."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit.engine.correlated.series import Series
from tablekit.engine.criterion import Criterion
from tablekit.engine.descent import Selected
from tablekit.engine.model import Model
from tablekit.engine.selection import Search
from tablekit.engine.solvers.protocol import AnyEquations, Request, Solution, Solver

TOL = 1e-3
MAX_ITER = 200
AnyModel = Model[Any]  # whose Gram matrix only it reads


@dataclass(frozen=True, eq=False)
class Settings:
    method: str = "reml"
    family: Loss = field(default_factory=Gaussian)
    solver: str = "auto"
    tol: float = TOL
    max_iter: int = MAX_ITER
    seed: int = 0
    spent: float = 0.0  # degrees of freedom that another fit has taken from these data
    correlation: Series | None = None


def first_equations(
    source: Source, model: AnyModel, workers: int, known: AnyEquations | None = None
) -> tuple[AnyModel, AnyEquations]:
    """About the unpenalised fit, with a second pass if moving there cancelled too many digits.

    Also returns the model as those equations determine it.
    """
    raw = model.accumulate(source, workers, None, known and known.gram)[0]
    model = model.determined(raw)
    equations = model.detrended(raw)
    if equations.squares < 1e-3 * raw.squares:
        again = model.accumulate(source, workers, (equations.origin, Gaussian()), raw.gram)[0]
        equations = model.detrended(again)
    return model, equations


class LeastSquares:
    """The first `equations` settle the `model`'s overlaps, and which solver serves it."""

    rho: float | None = None

    def __init__(
        self,
        model: AnyModel,
        settings: Settings,
        workers: int,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.settings, self.workers, self.tick = model, settings, workers, tick
        self.solver_name = settings.solver
        self.least_scale = 0.0  # below which the noise cannot be told beside the random effects

    def equations(self, source: Source) -> AnyEquations:
        self.model, equations = first_equations(source, self.model, self.workers)
        settings = self.settings
        request = Request(settings.solver, settings.method, not settings.family.least_squares)
        self.solver_name = self.model.choose_solver(equations, request)
        if settings.spent:
            return replace(equations, n_obs=equations.n_obs - settings.spent)
        return equations

    def new_responses(self, source: Source, earlier: AnyEquations) -> AnyEquations:
        """Equations that share the Gram matrix of `earlier` ones."""
        return first_equations(source, self.model, self.workers, earlier)[1]

    def squares(self, source: Source, solution: Solution, family: Loss) -> float:
        """Of the weighted residuals, by a pass over the data."""
        at, gram = (solution.coef, family), solution.equations.gram
        return self.model.accumulate(source, self.workers, at, gram)[0].squares

    def score(self, solution: Solution) -> float:
        return self.criterion(solution.equations).score(solution)

    def solver(self, equations: AnyEquations, earlier: Solution | None = None) -> Solver:
        solver = self.model.solver(self.solver_name, equations, self.workers, self.settings.seed)
        solver.resume(earlier)
        return solver

    def criterion(self, equations: AnyEquations, scale: float | None = None) -> Criterion:
        return Criterion(
            method=self.settings.method,
            squares=equations.squares,
            n_obs=equations.n_obs,
            nullity=self.model.nullity,
            rounding=equations.rounding,
            known_scale=1.0 if self.settings.family.known_scale else scale,
        )

    @property
    def ties_scale(self) -> bool:
        """Whether a variance is given, so that its `lam` must follow an estimated scale."""
        return bool(self.model.tied.any()) and not self.settings.family.known_scale

    def search(
        self,
        equations: AnyEquations,
        earlier: Solution | None = None,
        slack: float = 1.0,
        solver: Solver | None = None,
    ) -> Search:
        model, log_range = self.model, self.model.log_range(equations)
        wanted, scale = model.wanted, self.least_scale or None
        if self.ties_scale:
            scale = earlier.dispersion if earlier else equations.squares / equations.n_obs
            scale = max(
                scale, self.least_scale, 1e-13 * equations.squares / equations.n_obs, 1e-300
            )
            wanted = np.where(model.tied, scale * wanted, wanted)
        criterion = self.criterion(equations, scale)
        return Search(
            solver=solver or self.solver(equations, earlier),
            criterion=criterion,
            lam=model.capped(wanted, log_range),
            log_range=log_range,
            tol=self.settings.tol * slack,
            tick=self.tick,
            starts=model.starts(equations, criterion.known_scale),
        )

    def _by_iteration(self, equations: AnyEquations) -> Selected | None:
        """In the banded solver's place, if a few steps settle it."""
        settings = self.settings
        usual = (settings.solver, settings.method) == ("auto", "reml") and settings.tol >= TOL
        if not (usual and self.solver_name == "banded" and settings.correlation is None):
            return None
        if not (solver := self.model.quicker_than_banded(equations, self.workers, settings.seed)):
            return None
        found = self.search(equations, solver=solver).run(min(settings.max_iter, 8))
        return found if found.converged and found.solution.solved else None

    def select(
        self, equations: AnyEquations, start: Solution | None = None, thorough: bool = True
    ) -> Selected:
        """The whole choice of `lam`, for weights that will not change."""
        if quick := self._by_iteration(equations):
            return quick
        max_iter = self.settings.max_iter
        lam = start.lam if start else None
        selected = self.search(equations, start).run(max_iter, lam, thorough)
        if least := self.model.least_scale(selected.solution):
            self.least_scale = least
            selected = self.search(equations, start).run(max_iter, lam, thorough)
        for _ in range(max_iter if self.ties_scale else 0):
            before = selected.solution
            selected = self.search(equations, before).run(max_iter, before.lam, thorough=False)
            tol = max(self.settings.tol, before.noise) / math.sqrt(equations.n_obs)
            if not abs(selected.solution.dispersion - before.dispersion) > tol * before.dispersion:
                return selected
        return selected._replace(converged=False) if self.ties_scale else selected

    def rough_fit(self, source: Source, earlier: Solution | None = None) -> Solution:
        """A start needs only the right region of lam."""
        return self.search(self.equations(source), earlier).step().solution
