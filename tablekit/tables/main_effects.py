"""Fitting the additive model: by least squares, from margins, or through the engine."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Binomial, Gaussian
from tablekit._core.losses.loss import Loss
from tablekit._core.threads import serial_blas
from tablekit.tables import least_squares
from tablekit.tables.canonical import centred
from tablekit.tables.cells import least_filled
from tablekit.tables.connectivity import Components, find_components
from tablekit.tables.inference.balanced import Balanced, with_random_effects
from tablekit.tables.inference.errors import Errors
from tablekit.tables.inference.statistics import Statistics
from tablekit.tables.least_squares import Design, NormalEquations, complete_effects
from tablekit.tables.low_rank import solve as low_rank
from tablekit.tables.model import OPEN, Model
from tablekit.tables.terms import Data, Terms


class Options(NamedTuple):
    family: Loss = Gaussian()
    random: Sequence[bool] = ()
    tol: float | None = None  # for the method's own
    max_iter: int = least_squares.MAX_ITER
    names: Sequence[str] = ()  # of the axes, for messages


class Solution(NamedTuple):
    model: Model
    n_obs: int
    components: Components = Components(1)
    converged: bool = True
    n_iter: int = 0
    errors: Errors | None = None
    statistics: Statistics | None = None


def solve(data: Data, options: Options, tick: Callable[[], None] = lambda: None) -> Solution:
    source, family, random = data.source, options.family, options.random
    # The engine says why any other complete table has no variance.
    spare = source.size > sum(source.shape) - source.ndim + 1
    closed = family.least_squares and (not any(random) or (spare and min(source.shape) > 1))
    if closed and (complete := complete_effects(source, data.workers)):
        tick()
        if not any(random):
            return Solution(Model("additive", complete.terms), source.size)
        model, deviance = with_random_effects(data, *complete, random)
        statistics = Statistics.of_squares(deviance, source.size, Balanced(model).edf)
        return Solution(model, source.size, statistics=statistics)
    with serial_blas:
        if family.least_squares and not any(random):
            return _by_least_squares(data, options, tick)
        family.check_all(source, "table", data.workers)
        design = Design.of(data)
        plain = family.counts and not family.tunes and not any(random) and source.ndim == 2
        # Rows and columns that are well filled soon agree, and no cell need then be held.
        if plain and least_filled(data, design) > 0.5:
            given = low_rank.Options("both", 0.0, family, options.tol or 1e-9, options.max_iter)
            found = low_rank.solve(data, 0, given, tick)
            return Solution(found.model._replace(method="additive", vectors=()), *found[1:5])
        return _by_engine(data, design, options, tick)


def _by_least_squares(data: Data, options: Options, tick: Callable[[], None]) -> Solution:
    source, design = data.source, Design.of(data)
    components = find_components(source, design.present, design.n_obs, data.workers)
    equations = NormalEquations(data, design, range(source.ndim))
    tol = least_squares.TOL if options.tol is None else options.tol
    terms, converged, n_iter = equations.solve(tol, options.max_iter, tick)
    ambiguity, aliased = components.ambiguity(), None
    if source.ndim > 2:
        ambiguity, aliased = _aliasing(equations.null_vector(), design.present, components)
    terms = centred(terms, design.present, components)
    model = Model("additive", terms, ambiguity=ambiguity, undetermined=aliased)
    return Solution(model, design.n_obs, components, converged, n_iter)


def _aliasing(
    null: Terms, present: Sequence[Array], components: Components
) -> tuple[Terms | None, Terms | None]:
    """Beyond two axes, linked levels can still be confounded, as when one factor nests another.

    Returns terms that are not zero at the cells left open, and at the effects left open.
    """
    moved = centred(null, present, components)
    if components.number > 1 or any(np.nanmax(np.abs(effect)) > OPEN for effect in moved.effects):
        return null, moved
    return None, None


def _infinite_effects(data: Data, family: Loss, fixed: Sequence[bool]) -> list[Array]:
    """Minus infinity for fixed levels with only zeros, infinity for only successes, else zero."""
    effects = [np.zeros(n) for n in data.source.shape]
    binomial, axes = isinstance(family, Binomial), np.flatnonzero(fixed).tolist()
    while family.counts or binomial:
        rest, found = data.where_finite(effects), False
        for end, effect in [(0.0, -np.inf), (1.0, np.inf)][: 1 + binomial]:
            sums = rest.sums(Terms.none(len(effects), end), axes, totals=True)
            if not sums.deviance:
                raise ValueError(
                    "the values in table are all at the ends of their range, so no fit is finite"
                )
            for axis, pulls, weights in zip(axes, sums.pulls, sums.weights):
                levels = (pulls[0] == 0) & (weights[0] > 0)
                effects[axis][levels], found = effect, found or levels.any()
        # Without those levels, others may be left with only zeros or only successes.
        if not found:
            break
    return effects


def _by_engine(data: Data, design: Design, options: Options, tick: Callable[[], None]) -> Solution:
    from tablekit.engine.least_squares import TOL, Settings
    from tablekit.tables.inference import general, linear

    shape, family = data.source.shape, options.family
    random = options.random or [False] * len(shape)
    infinite = _infinite_effects(data, family, [not one for one in random])
    if any(effect.any() for effect in infinite):
        design = Design.of(data := data.where_finite(infinite))
    tol = TOL if options.tol is None else options.tol
    settings = Settings(family=family, tol=tol, max_iter=options.max_iter)
    found = linear.fit_additive(
        data, design.n_obs, dict(enumerate(random)), settings, options.names, tick
    )
    fitted, components, present = found.fitted, Components(1), design.present
    if not any(random):
        components = find_components(data.source, present, design.n_obs, data.workers)
    ambiguity, aliased = components.ambiguity(), None
    if len(shape) > 2:
        null = found.model.null(fitted.solution.equations, np.random.default_rng(0))[:, 0]
        ambiguity, aliased = _aliasing(
            linear.as_effects(found.model, null, shape), present, components
        )
    overall, effects, _ = centred(found.terms, present, components)
    for axis, (own, ends) in enumerate(zip(found.terms.effects, infinite)):
        if random[axis]:
            overall, effects[axis] = overall - own[present[axis]].mean(), own  # type: ignore[index]
        effects[axis][ends != 0] = ends[ends != 0]
    model = Model(
        "additive",
        Terms(float(overall), effects),
        family=fitted.family,
        ambiguity=ambiguity,
        undetermined=aliased,
        variances=found.variances * any(random),
        shrinkage=found.shrinkage * any(random),
    )
    blocks = components.among(present)
    errors = general.General.of(found.model, fitted.solution, (), blocks, data.workers)
    statistics = None
    if family.least_squares:
        # The engine's scale, which keeps the variances whole when there is next to no noise.
        statistics = Statistics.of(data, model, design.n_obs, errors.edf)._replace(
            scale=fitted.pearson
        )
    outcome = fitted.converged, fitted.n_iter
    return Solution(model, design.n_obs, components, *outcome, errors, statistics)
