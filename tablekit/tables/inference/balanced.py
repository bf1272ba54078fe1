"""Complete tables of equal weights, whose variances and errors all follow from their margins."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit.tables.model import Model
from tablekit.tables.terms import Data, Terms


def with_random_effects(
    data: Data, terms: Terms, squares: float, random: Sequence[bool]
) -> tuple[Model, float]:
    """The REML fit and its deviance, from the fixed fit and the squares about its mean.

    An axis whose mean square is below the residual's has no variance, and joins the residual.
    """
    shape, size = data.source.shape, data.source.size
    between = [float(effect @ effect) * size / len(effect) for effect in terms.effects]
    if (deviance := squares - sum(between)) < 1e-6 * squares:
        deviance = data.deviance(terms)  # the difference has lost its digits
    means = {a: between[a] / (shape[a] - 1) for a in range(len(shape)) if random[a]}
    within, df = max(deviance, EPS**2 * squares, 1e-300), size - sum(shape) + len(shape) - 1
    for axis in sorted(means, key=means.__getitem__):
        if means[axis] <= within / df:
            within, df = within + between[axis], df + shape[axis] - 1
    variances, shrinkage, effects = [np.nan] * len(shape), [0.0] * len(shape), list(terms.effects)
    for axis, mean in means.items():
        kept = 1 - within / df / mean if mean > within / df else 0.0
        variances[axis] = kept * mean * shape[axis] / size
        shrinkage[axis] = within / df / variances[axis] if kept else np.inf
        effects[axis] = kept * effects[axis]
        deviance += (1 - kept) ** 2 * between[axis]
    terms = Terms(terms.overall, effects)
    model = Model("additive", terms, variances=tuple(variances), shrinkage=tuple(shrinkage))
    return model, deviance


class Balanced(NamedTuple):
    """`Errors` for a model that has every main effect, and no ridge."""

    model: Model
    approximate: bool = False

    @property
    def _shape(self) -> list[int]:
        return [len(effect) for effect in self.model.mains.effects]

    @property
    def _ridges(self) -> Array:
        return np.array(self.model.shrinkage or [0.0] * len(self._shape))

    @property
    def _of_contrasts(self) -> Array:
        """For each axis, the variance of a contrast of unit length."""
        return np.asarray(1 / (math.prod(self._shape) / np.array(self._shape) + self._ridges))

    @property
    def _of_deviations(self) -> Array:
        """And of one effect less the mean of all."""
        return np.asarray(self._of_contrasts * (1 - 1 / np.array(self._shape)))

    @property
    def _of_averages(self) -> Array:
        """And of that mean, which the data cannot tell from the overall term."""
        return np.asarray(1 / np.where(self._ridges > 0, self._ridges, np.inf) / self._shape)

    @property
    def edf(self) -> float:
        rank = len(self.model.d)
        product = rank * (sum(self._shape) - 2 - rank)
        return float(1 + math.prod(self._shape) * self._of_deviations.sum() + product)

    def of_effects(self, axis: int) -> Array:
        return np.full(self._shape[axis], (self._of_deviations + self._of_averages)[axis])

    def of_means(self, axis: int) -> Array:
        others = 1 / math.prod(self._shape) + np.delete(self._of_averages, axis).sum()
        return np.full(self._shape[axis], self._of_deviations[axis] + others)

    def of_difference(self, axis: int, i: int, j: int, n_obs: int) -> tuple[float, float]:
        df = n_obs - self.edf
        if not self._ridges[axis]:
            # A random axis with a variance takes all its degrees of freedom from the residual.
            shrunk = (np.array(self._shape) - 1) - n_obs * self._of_deviations
            df -= shrunk[np.isfinite(self._ridges)].sum()
        return float(2 * self._of_contrasts[axis] * (i != j)), df

    def of_cells(self, codes: Sequence[Array]) -> Array:
        parts = zip(codes, self._of_deviations, self._of_averages)
        variances = sum(np.where(code < 0, new, known) for code, known, new in parts)
        if len(self.model.d):
            u, v = (np.sum(own**2, axis=0)[code] for own, code in zip(self.model.vectors, codes))
            rows, columns = 1 - 1 / np.array(self._shape)
            variances += u * columns + v * rows - u * v
        return np.asarray(variances + 1 / math.prod(self._shape))
