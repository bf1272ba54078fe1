"""Each level of an axis as a regression on the other axis's terms, which are taken as known."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.fit import Inference
from tablekit.tables.model import Model
from tablekit.tables.reports.requirements import determined, is_plain

if TYPE_CHECKING:
    from tablekit.tables.inference.general import General

_SINGULAR = 1e-10  # an eigenvalue of a correlation matrix that is rounding alone


def coefficients(model: Model, axis: int) -> Array:
    """Levels x terms: the effect if the axis has one, then the symmetric scores."""
    kept, effect = model.n_kept, model.mains.effects[axis]
    scores = np.sqrt(model.d[:kept, None]) * model.vectors[axis][:kept] if kept else ()
    terms = np.vstack([effect, *scores])[1 - MAINS[model.main][axis] :]
    return np.where(determined(model, axis), terms, 0.0).T


def features(model: Model, axis: int) -> Array:
    """What multiplies those terms at each level of the other axis."""
    mains = MAINS[model.main]
    scores = coefficients(model, 1 - axis)[:, int(mains[1 - axis]) :]
    return np.hstack([np.ones((len(scores), int(mains[axis]))), scores])


def inverses(grams: Array) -> Array:
    """Of a stack of Gram matrices; NaN for those that are singular."""
    roots = np.sqrt(np.einsum("lii->li", grams)).clip(1e-150)
    sizes = roots[:, :, None] * roots[:, None, :]
    values, vectors = np.linalg.eigh(grams / sizes)
    values = np.where(values > _SINGULAR, values, np.nan)
    return np.asarray(vectors / values[:, None, :] @ vectors.swapaxes(1, 2) / sizes)


class Regressions(NamedTuple):
    grams: Array  # levels x terms x terms: X'WX
    pulls: Array  # levels x terms: X'Wr, which is zero unless a penalty holds the terms back
    ridges: Array  # that penalty, for each term

    @classmethod
    def of(cls, fit: Inference, axis: int) -> Regressions:
        model, own = fit._model, features(fit._model, axis)
        shrinkage = model.shrinkage[axis] if model.shrinkage else 0.0
        # A random effect of no variance has an infinite ridge.
        ridges = [min(shrinkage, 1e100)] * MAINS[model.main][axis] + [model.ridge] * model.n_kept
        if not ridges:
            pulls = np.empty((fit._axes.shape[axis], 0))
            grams = np.empty((*pulls.shape, 0))
        elif fit._table is not None:
            grams, pulls = _from_data(fit, axis, own)
        elif is_plain(fit):
            pulls = coefficients(model, axis) * ridges
            grams = np.tile(own.T @ own, (len(pulls), 1, 1))
        else:
            grams, pulls = _from_saved_sums(model, cast("General", fit._errors), axis)
        return cls(grams, pulls, np.array(ridges))

    @property
    def covariances(self) -> Array:
        """Of each level's terms as they were fitted, at unit scale."""
        return inverses(self.grams + np.diag(self.ridges))


def _from_data(fit: Inference, axis: int, features: Array) -> tuple[Array, Array]:
    model, own = fit._model, np.ascontiguousarray(features.T)
    i, j = np.tril_indices(len(own))
    sums = fit._finite_data().sums(
        model.finite_terms, [axis], own, own[i] * own[j], family=model.family
    )
    grams = np.empty((fit._axes.shape[axis], len(own), len(own)))
    grams[:, i, j] = grams[:, j, i] = sums.weights[0].T
    return grams, sums.pulls[0].T


def _from_saved_sums(model: Model, errors: General, axis: int) -> tuple[Array, Array]:
    """Levels of one axis share no cell, so one product gives a column of every level's matrix."""
    if any(term.smooth for term in errors.model.terms):
        raise ValueError(
            "forecast needs sums for each level, which a saved smooth fit lacks; "
            "forecast before saving, or fit again"
        )
    multipliers = [None] * MAINS[model.main][axis] + [(1 - axis, k) for k in range(model.n_kept)]
    terms, equations = [errors._selected(axis, by) for by in multipliers], errors.equations
    products = np.transpose([errors.model.times(equations.gram, own.sum(axis=0)) for own in terms])
    grams = np.stack([own @ products for own in terms], axis=1)
    return grams, np.transpose([own @ equations.rhs for own in terms])
