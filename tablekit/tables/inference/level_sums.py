"""Each level's terms, what multiplies them, and the sums of its cells against that."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.tables.canonical import MAINS
from tablekit.tables.model import Model
from tablekit.tables.terms import Data


def coefficients(model: Model, axis: int) -> Array:
    """Levels x terms: the effect if the axis has one, then the symmetric scores."""
    kept, effect = model.n_kept, model.mains.effects[axis]
    scores = np.sqrt(model.d[:kept, None]) * model.vectors[axis][:kept] if kept else ()
    terms = np.vstack([effect, *scores])[1 - MAINS[model.main][axis] :]
    return np.where(model.determined(axis), terms, 0.0).T


def features(model: Model, axis: int) -> Array:
    """What multiplies those terms at each level of the other axis."""
    mains = MAINS[model.main]
    scores = coefficients(model, 1 - axis)[:, int(mains[1 - axis]) :]
    return np.hstack([np.ones((len(scores), int(mains[axis]))), scores])


class LevelSums(NamedTuple):
    grams: Array  # levels x terms x terms: X'WX
    pulls: Array  # levels x terms: X'Wr, which is zero unless a penalty holds the terms back

    @classmethod
    def of(cls, data: Data, model: Model, axis: int) -> LevelSums:
        own = np.ascontiguousarray(features(model, axis).T)
        grams = np.empty((data.source.shape[axis], len(own), len(own)))
        if not len(own):
            return cls(grams, np.empty(grams.shape[:2]))
        i, j = np.tril_indices(len(own))
        sums = data.sums(model.finite_terms, [axis], own, own[i] * own[j], family=model.family)
        grams[:, i, j] = grams[:, j, i] = sums.weights[0].T
        return cls(grams, sums.pulls[0].T)
