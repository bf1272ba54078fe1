"""Each level of an axis as a regression on the other axis's terms, which are taken as known."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.fit import Inference
from tablekit.tables.inference.level_sums import LevelSums, coefficients, features
from tablekit.tables.model import Model
from tablekit.tables.reports.requirements import is_plain
from tablekit.tables.reports.smoothed_terms import smoothed_covariances

if TYPE_CHECKING:
    from tablekit.tables.inference.general import General

_SINGULAR = 1e-10  # an eigenvalue of a correlation matrix that is rounding alone


def inverses(grams: Array) -> Array:
    """Of a stack of Gram matrices; NaN for those that are singular."""
    roots = np.sqrt(np.einsum("lii->li", grams)).clip(1e-150)
    sizes = roots[:, :, None] * roots[:, None, :]
    values, vectors = np.linalg.eigh(grams / sizes)
    values = np.where(values > _SINGULAR, values, np.nan)
    return np.asarray(vectors / values[:, None, :] @ vectors.swapaxes(1, 2) / sizes)


class Regressions(NamedTuple):
    model: Model
    axis: int
    sums: LevelSums

    @classmethod
    def of(cls, fit: Inference, axis: int) -> Regressions:
        model, ridges = fit._model, _ridges(fit._model, axis)
        if "level_sums" in fit._known:
            sums = fit._known["level_sums"][axis]
        elif fit._table is not None:
            sums = LevelSums.of(fit._finite_data(), model, axis)
        elif is_plain(fit) or not len(ridges):
            own, pulls = features(model, axis), coefficients(model, axis) * ridges
            sums = LevelSums(np.tile(own.T @ own, (len(pulls), 1, 1)), pulls)
        else:
            sums = _from_saved_sums(model, cast("General", fit._errors), axis)
        return cls(model, axis, sums)

    @property
    def n_terms(self) -> int:
        return int(self.sums.pulls.shape[1])

    @property
    def covariances(self) -> Array:
        """Of each level's terms as they were fitted, at unit scale."""
        model, axis, grams = self.model, self.axis, self.sums.grams
        if not (model.smoothness and self.n_terms):
            return inverses(grams + np.diag(_ridges(model, axis)))
        lam = model.symmetric_lam(axis)[1 - MAINS[model.main][axis] :]
        if smooth := model.smooth_axes[axis]:
            return smoothed_covariances(smooth, grams, lam)
        return inverses(grams + np.diag(lam))


def _ridges(model: Model, axis: int) -> Array:
    shrinkage = model.shrinkage[axis] if model.shrinkage else 0.0
    # A random effect of no variance has an infinite ridge.
    effect = [min(shrinkage, 1e100)] * MAINS[model.main][axis]
    return np.array(effect + [model.ridge] * model.n_kept)


def _from_saved_sums(model: Model, errors: General, axis: int) -> LevelSums:
    """Levels of one axis share no cell, so one product gives a column of every level's matrix."""
    if model.smoothness:
        raise ValueError(
            "forecast needs sums for each level, which this smooth fit was saved without; fit again"
        )
    multipliers = [None] * MAINS[model.main][axis] + [(1 - axis, k) for k in range(model.n_kept)]
    terms, equations = [errors._selected(axis, by) for by in multipliers], errors.equations
    products = np.transpose([errors.model.times(equations.gram, own.sum(axis=0)) for own in terms])
    grams = np.stack([own @ products for own in terms], axis=1)
    return LevelSums(grams, np.transpose([own @ equations.rhs for own in terms]))
