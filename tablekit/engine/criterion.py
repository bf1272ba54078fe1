"""What the choice of `lam` minimises, and its derivatives."""

import math
from dataclasses import dataclass

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.solvers.protocol import Evidence, Solution


@dataclass(frozen=True)
class Criterion:
    """Twice the negative restricted log-likelihood, or GCV on a like scale, up to a constant."""

    method: str
    squares: float
    n_obs: float
    nullity: int
    rounding: float
    known_scale: float | None = None

    def deviance(self, at: Evidence) -> float:
        """The penalised sum of squares, kept above the noise of its own subtraction."""
        return max(self.squares - at.explained, 0.0) + 1e-13 * self.squares + self.rounding + 1e-300

    def roundoff(self, at: Solution) -> float:
        """How much of the value may be rounding."""
        return 1e-14 * self.squares / self.scale(at) + 20 * at.noise

    def scale(self, at: Evidence) -> float:
        return self.known_scale or self.deviance(at) / max(self.n_obs - self.nullity, 1)

    def misfit(self, deviance: Array | float) -> Array | float:
        if self.known_scale:
            return deviance / self.known_scale
        return (self.n_obs - self.nullity) * np.log(deviance)

    def restricted(self, at: Evidence) -> float:
        return float(self.misfit(self.deviance(at)) + at.complexity)

    def value(self, at: Solution) -> float:
        if self.method == "reml":
            return self.restricted(at)
        score = self.prediction_error(at)
        return self.n_obs * (score if self.known_scale else math.log(score))

    def score(self, at: Solution) -> float:
        """The value as it is reported."""
        return float(self.value(at) / 2) if self.method == "reml" else self.prediction_error(at)

    def prediction_error(self, at: Solution) -> float:
        """GCV or, when the scale is known, its counterpart UBRE."""
        deviance, edf = self.deviance(at), self.nullity + at.traces.sum()
        squares = max(deviance - at.roughness.sum(), 1e-6 * deviance)
        if self.known_scale:
            return float((squares / self.known_scale + 2 * edf) / self.n_obs - 1)
        return float(self.n_obs * squares / max(self.n_obs - edf, 1e-3) ** 2)

    def gradient(self, at: Solution) -> Array:
        return at.roughness / self.scale(at) - at.traces + at.drift

    def hessian(self, at: Solution) -> Array:
        """The average of the observed and the expected information."""
        information = at.information
        if not self.known_scale:
            information = information - at.roughness[:, None] * (at.roughness / self.deviance(at))
        return information / self.scale(at)
