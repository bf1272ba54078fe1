"""Fitting the bilinear model: by a partial SVD where that is exact, else by alternation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.families import Bisquare, Family
from tablekit._core.reweighting import reweight
from tablekit._core.table import Table, as_table
from tablekit.tables.canonical import MAINS, centred, centred_factors, singular_form
from tablekit.tables.cells import least_filled
from tablekit.tables.connectivity import Components, find_components
from tablekit.tables.least_squares import Design, complete_effects
from tablekit.tables.low_rank.alternation import Alternation
from tablekit.tables.low_rank.identifiability import null_direction
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.low_rank.ridge_cv import validate
from tablekit.tables.model import Model
from tablekit.tables.terms import Data, Terms

TOL = 1e-7
MAX_ITER = 2000


class Options(NamedTuple):
    main: str = "both"
    ridge: float | None = None  # None is automatic
    family: Family = Family()
    tol: float = TOL
    max_iter: int = MAX_ITER


class Solution(NamedTuple):
    model: Model
    n_obs: int
    components: Components
    converged: bool
    n_iter: int
    diverged: bool = False


def two_way(table: Any, weights: Any = None, exposure: Any = None) -> Table:
    table = as_table(table, weights, exposure)
    if len(table.shape) != 2:
        raise ValueError(f"table must have two axes, but has shape {table.shape}")
    return table


def largest_rank(levels: Sequence[int], main: str) -> int:
    return min(n - MAINS[main][1 - axis] for axis, n in enumerate(levels))


def check_rank(rank: int, levels: Sequence[int], main: str) -> None:
    size = f"{levels[0]} x {levels[1]}"
    if main == "both" and rank and min(levels) <= 2:
        raise ValueError(
            f"main='both' needs more than two rows and columns with data, and the table has "
            f"{size}; use additive, or another main"
        )
    if rank > (most := largest_rank(levels, main)):
        raise ValueError(
            f"rank={rank} is too large for {size} levels with data; use at most {most}"
        )
    checks.require_memory(20 * rank * sum(levels), f"rank={rank}", "lower the rank")


def solve(
    data: Data, rank: int, options: Options, tick: Callable[[], None] = lambda: None
) -> Solution:
    source, main, family = data.source, options.main, options.family
    check_rank(rank, source.shape, main)
    if type(family) is Family and (terms := complete_effects(source, data.workers)):
        return _by_svd(data, terms, rank, options, tick)
    zeros = [np.zeros(n, bool) for n in source.shape]
    if not family.linear:
        list(source.map(lambda block: family.check(block, "table"), data.workers))
        zeros = _levels_of_zeros(data, MAINS[main])
        data = data.without_levels(zeros)
    design = Design.of(data)
    components = find_components(data.source, design.present, design.n_obs, data.workers)
    filled = least_filled(data, design)
    problem = Alternation(data, design, MAINS[main], rank, family, tick)
    problem.ridge, problem.holes = options.ridge or 0.0, filled < 1
    check_rank(rank, problem.levels, main)
    checks.require_memory(3 * (rank + 1) ** 2 * max(source.shape), f"rank={rank}", "lower it")
    point = problem.start()
    if options.ridge is None and problem.holes and rank:
        point = _with_chosen_ridge(problem, point)
    point, converged, n_iter = reweight(problem, point, options.tol, options.max_iter, tick)
    ambiguity, counted = components.ambiguity(), design.present
    # Rows that each fill over half the table overlap enough to pin one another down.
    pinned = filled == 1 or filled > 0.5 + (rank + 1) / min(problem.levels)
    if rank and not problem.ridge and not pinned and (null := null_direction(problem, point)):
        ambiguity = null[0]
        counted = [there & ~short for there, short in zip(design.present, null[1])]
        counted = counted if all(levels.any() for levels in counted) else design.present
    terms = centred_factors(problem.terms(point), MAINS[main], counted)
    terms = centred(terms, design.present, components if main == "both" else Components(1), counted)
    d, vectors = singular_form(terms.factors, MAINS[main], counted)
    for effect, vector, there, zero in zip(terms.effects, vectors, design.present, zeros):
        vector[:, ~there] = np.nan
        effect[zero], vector[:, zero] = -np.inf, 0
    model = Model(
        "robust bilinear" if isinstance(family, Bisquare) else "bilinear",
        Terms(terms.overall, terms.effects),
        d,
        vectors,
        main,
        family.name,
        problem.ridge,
        ambiguity,
        Terms(0.0, [1.0 * ~levels for levels in counted])
        if counted is not design.present
        else None,
    )
    return Solution(model, design.n_obs, components, converged, n_iter, problem.diverged)


def _with_chosen_ridge(problem: Alternation, start: Array) -> Array:
    """Set the ridge by formula where that is safe, else by validation; return where to start."""
    if problem.is_clear(start):
        problem.tuning = True
        return start
    problem.ridge, _, terms = validate(problem)
    if isinstance(problem.family, Bisquare):
        return start
    # The fold has its own constant, which one of the main effects takes up.
    effects = list(terms.effects)
    effects[problem.mains[1]] = effects[problem.mains[1]] + (terms.overall - problem.overall)
    return problem.revived(problem.point(terms._replace(effects=effects)))


def _by_svd(
    data: Data, terms: Terms, rank: int, options: Options, tick: Callable[[], None]
) -> Solution:
    mains, shape = MAINS[options.main], data.source.shape
    effects = [e if main else np.zeros(len(e)) for e, main in zip(terms.effects, mains)]
    terms = Terms(terms.overall if any(mains) else 0.0, effects)
    d, vectors, converged, steps = np.empty(0), [np.empty((0, n)) for n in shape], True, [0]

    def count() -> None:
        steps[0] += 1
        tick()

    if rank:
        tol = options.tol / 10
        factors, converged = leading_components(data, terms, rank, tol, options.max_iter, count)
        d, vectors = singular_form(factors, mains, [np.ones(n, bool) for n in shape])
    ridge = options.ridge or 0.0
    model = Model("bilinear", terms, (d - ridge).clip(0), vectors, options.main, ridge=ridge)
    return Solution(model, data.source.size, Components(1), converged, steps[0])


def _levels_of_zeros(data: Data, mains: Sequence[bool]) -> list[Array]:
    """Levels whose counts are all zero. Their effect is minus infinity, whatever the rest is."""
    sums = data.sums(Terms.none(2), (0, 1), totals=True)
    return [(p[0] == 0) & (w[0] > 0) & main for p, w, main in zip(sums.pulls, sums.weights, mains)]
