"""What the observed cells leave open in a bilinear fit without a ridge."""

from collections.abc import Callable

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._kernels import coded
from tablekit.linalg._krylov import conjugate_gradients
from tablekit.tables.low_rank.alternation import Alternation
from tablekit.tables.terms import Terms


def null_direction(problem: Alternation, point: Array) -> tuple[Terms, list[Array]] | None:
    """A random change of the fit that moves no observed cell, if there may be one.

    Also marks the levels whose own observations are too few for their parameters.
    """
    data, terms = problem.data, problem.terms(point)
    features = [problem.features(point, axis) for axis in (0, 1)]
    starts = [1 - main for main in problem.mains]

    def as_terms(change: Array) -> Terms:
        left, right = problem.sides(change)
        factors = (
            np.vstack([left[1:], terms.factors[0]]),
            np.vstack([terms.factors[1], right[1:]]),
        )
        return Terms(0.0, [left[0], right[0]], factors)

    def by_side(function: Callable[[int, Array], Array], change: Array) -> Array:
        out = np.zeros_like(change)
        for axis, (side, given) in enumerate(zip(problem.sides(out), problem.sides(change))):
            side[starts[axis] :] = function(axis, given[starts[axis] :])
        return out

    def apply(change: Array) -> Array:
        moved = as_terms(change)
        return by_side(
            lambda axis, _: -data.sums(moved, [axis], features[axis], observed=False).pulls[0],
            change,
        )

    plain = problem.variant(family=Gaussian())
    grams = [plain.side_sums(point, axis).weights[0] for axis in (0, 1)]

    def precondition(change: Array) -> Array:
        return by_side(lambda a, g: coded.solve_levels(grams[a], np.zeros(len(g)), g), change)

    change = by_side(lambda _, side: side, np.random.default_rng(0).normal(size=len(point)))
    scale = np.sqrt(np.mean(terms.factors[0] ** 2) + np.mean(terms.factors[1] ** 2))
    for side in problem.sides(change):
        side[1:] /= scale or 1
    short = [
        (side[s:] == 0).any(axis=0) for side, s in zip(problem.sides(precondition(change)), starts)
    ]
    first = None
    for n_iter, size in enumerate(conjugate_gradients(apply, precondition, change, -apply(change))):
        first = first or size
        if size <= 1e-22 * first:
            return as_terms(change), short
        if n_iter > 2000:
            break
    return None
