"""Generalised least squares, with rho chosen by REML around the choice of `lam`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit.engine import tensor_equations
from tablekit.engine.correlated.equations import Whitening
from tablekit.engine.correlated.search import RhoSearch
from tablekit.engine.correlated.sums import summer_of
from tablekit.engine.descent import Selected
from tablekit.engine.least_squares import AnyModel, LeastSquares, Settings, first_equations
from tablekit.engine.model import TensorModel
from tablekit.engine.solvers.protocol import AnyEquations, Request, Solution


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
        return float(np.vdot(white, white))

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
        self.rho, _, selected = RhoSearch(self, self.whitening).run()
        if self.settings.method == "reml":
            return selected
        last = super().select(selected.solution.equations)
        return last._replace(converged=last.converged and selected.converged)
