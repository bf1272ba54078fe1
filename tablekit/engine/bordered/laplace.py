"""Laplace's approximation, for random effects outside the Gaussian family.

The likelihood with the random effects integrated out has the log determinant of their own matrix,
which depends on the weights and so on the fit. Reweighting alone ignores that, and finds variances
that are far too small for binary data in small groups. The determinant is taken by chains, as if
crossed terms did not meet.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss, Working
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.engine.bordered.arranging import in_chains
from tablekit.engine.levels.core import HELD, LevelsCore
from tablekit.engine.levels.forest import Forest, ForestFactor
from tablekit.engine.levels.gram import Reach
from tablekit.engine.levels.nesting import Nesting
from tablekit.linalg._krylov import conjugate_gradients

if TYPE_CHECKING:
    from tablekit.engine.bordered.model import BorderedModel, Sums


@dataclass(frozen=True)
class _Slopes(Loss):
    """Its right-hand side is the gradient of the log determinant."""

    family: Loss
    leverages: Callable[[Block], Array]

    def working(self, block: Block, eta: Array) -> Working:
        weights, slopes = self.family.weights_and_slopes(self.family.mean(eta, block.exposure))
        weights = weights if block.weights is None else weights * block.weights
        return Working(self.leverages(block) * slopes + 0 * block.values, weights, 0.0)


def _factors(
    model: BorderedModel, nesting: Nesting, equations: Sums, lam: Array
) -> list[tuple[Array | slice, ForestFactor]]:
    """Of the random terms' own matrix, for the border and the core; with their places."""
    factors: list[tuple[Array | slice, ForestFactor]] = []
    border, core = [i for i in model.random if i < model.n_border_terms], model.core
    if border:
        forest = Forest(in_chains((model.terms[i] for i in border), nesting))
        order = [model.terms.index(tier.term) for tier in forest.tiers]
        places = np.concatenate([np.r_[model.slices[i]] for i in order])
        data = equations.gram.border[places.repeat(np.diff(forest.starts)), places[forest.paths]]
        penalties = forest.ridges.at(np.concatenate([lam[model.lam_slices[i]] for i in order]))
        factors.append((places, ForestFactor(forest, data, penalties)))
    if isinstance(core, LevelsCore):
        held = core.forest.ridges.at(np.where(core.random, lam[-len(core.random) :], HELD))
        factor = ForestFactor(core.forest, equations.gram.core.forest, held)  # type: ignore[union-attr]
        factors.append((slice(model.n_border, None), factor))
    return factors


def tilted(
    model: BorderedModel,
    source: Source,
    workers: int,
    at: tuple[Array, Loss],
    equations: Sums,
    lam: Array,
) -> tuple[Sums, Array]:
    """The equations with the determinant's gradient in them, and what that adds to the objective.

    The random effects stay at their mode, so the other coefficients feel the gradient both directly
    and through that mode, as in lme4's `glmer`.
    """
    factors = _factors(
        model, Nesting(source, model.columns, workers, model.parents), equations, lam
    )

    def leverages(block: Block) -> Array:
        own = (f.leverages(*Reach.of(f.forest, model.columns, block.codes)) for _, f in factors)
        return np.asarray(sum(own))

    slopes = at[0], _Slopes(at[1], leverages)
    gradient = model.accumulate(source, workers, slopes, equations.gram)[0].rhs
    random, penalties = np.zeros((2, *model.shape))
    for term, own, place in zip(model.terms, model.slices, model.lam_slices):
        if term.random:
            random[own], penalties[own] = 1, term.ridges.at(lam[place])

    def precondition(residual: Array) -> Array:
        out = np.zeros_like(residual)
        for own, factor in factors:
            out[own] = factor.solve(residual[own])
        return out * random

    def times(coef: Array) -> Array:
        return np.asarray(model.times(equations.gram, coef) + penalties * coef)

    mode, sizes = np.zeros(model.shape), list[Array]()
    for size in conjugate_gradients(times, precondition, mode, direct := gradient.copy()):
        sizes.append(size)
        if size <= 1e-12 * sizes[0] or len(sizes) > 200:
            break
    direct *= 1 - random
    return replace(equations, rhs=equations.rhs - direct / 2, tilt=gradient - direct), direct
