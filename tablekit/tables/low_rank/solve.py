"""Fitting the bilinear model: by a partial SVD where that is exact, else by alternation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Loss
from tablekit._core.table import Table, as_table
from tablekit._core.typing import TableLike
from tablekit.tables.canonical import MAINS, centred, centred_factors, singular_form
from tablekit.tables.cells import least_filled
from tablekit.tables.connectivity import Components, find_components
from tablekit.tables.least_squares import Design, complete_effects
from tablekit.tables.low_rank.alternation import Alternation, Run, levels_of_zeros
from tablekit.tables.low_rank.identifiability import null_direction
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.low_rank.ridge import Strength, for_even_noise, has_even_noise, suitable_rule
from tablekit.tables.low_rank.ridge_cv import revived, validate
from tablekit.tables.low_rank.search import Search
from tablekit.tables.low_rank.shrinkage import Shrinkage, given_product
from tablekit.tables.model import Model
from tablekit.tables.terms import Data, Terms

TOL = 1e-7
MAX_ITER = 2000
_TURNS = 10  # at most; two or three are usual
_TRIAL_STEPS = 20  # by which a fit of counts that runs away has lost its hold on some rate


class Options(NamedTuple):
    main: str = "both"
    ridge: float | None = None  # None is automatic
    family: Loss = Gaussian()
    tol: float = TOL
    max_iter: int = MAX_ITER
    shrinkage: Shrinkage = Shrinkage()


class Solution(NamedTuple):
    model: Model
    n_obs: int
    components: Components
    converged: bool
    n_iter: int
    diverged: bool = False


def two_way(table: TableLike, weights: TableLike = None, exposure: TableLike = None) -> Table:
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


def with_finite_rates(
    data: Data, family: Loss, mains: Sequence[bool], shrinkage: Sequence[float]
) -> tuple[Data, list[Array]]:
    """Checked counts, without the levels whose effect is minus infinity; and those levels."""
    if family.linear:
        return data, [np.zeros(n, bool) for n in data.source.shape]
    family.check_all(data.source, "table", data.workers)
    zeros = levels_of_zeros(data, mains, shrinkage)
    data = data.without_levels(zeros)
    if any(marks.any() for marks in zeros) and not data.sums(Terms.none(2), ()).n_obs:
        raise ValueError("every count in table is zero, so there are no rates to fit")
    return data, zeros


def solve(
    data: Data, rank: int, options: Options, tick: Callable[[], None] = lambda: None
) -> Solution:
    source, main, family = data.source, options.main, options.family
    check_rank(rank, source.shape, main)
    shrinkage, random = options.shrinkage, any(options.shrinkage.ridges)
    if family.least_squares and not random and (complete := complete_effects(source, data.workers)):
        return _by_svd(data, complete.terms, rank, options, tick)
    data, zeros = with_finite_rates(data, family, MAINS[main], shrinkage.ridges)
    design = Design.of(data)
    components = find_components(data.source, design.present, design.n_obs, data.workers)
    filled = least_filled(data, design)
    check_rank(rank, design.levels, main)
    checks.require_memory(3 * (rank + 1) ** 2 * max(source.shape), f"rank={rank}", "lower it")
    problem = Alternation(data, design, MAINS[main], rank, family, tick, shrinkage.ridges)
    problem.complete = filled == 1
    run = _minimise(problem, options)
    if random and not run.problem.diverged and _count_kept(run.problem, run.point):
        run, shrinkage = _with_settled_variances(run, options)
    problem, point, converged, n_iter = run
    kept = _count_kept(problem, point)
    if random and not kept:
        components = Components(1)  # a random axis links them all
    point = problem.point(problem.leading(point, kept)) if kept < rank else point
    ambiguity, counted = components.ambiguity(), design.present
    # Rows that each fill over half the table overlap enough to pin one another down.
    pinned = filled == 1 or filled > 0.5 + (rank + 1) / min(problem.levels)
    if rank and not problem.ridge and not pinned and (null := null_direction(problem, point)):
        ambiguity = null[0]
        counted = [there & ~short for there, short in zip(design.present, null[1])]
        counted = counted if all(levels.any() for levels in counted) else design.present
    terms = centred_factors(problem.terms(point), MAINS[main], counted)
    blockwise = main == "both" and not random
    terms = centred(terms, design.present, components if blockwise else Components(1), counted)
    factors = [np.pad(factor, ((0, rank - kept), (0, 0))) for factor in terms.factors]
    d, vectors = singular_form(factors, MAINS[main], counted)
    d[kept:] = 0
    for axis, (effect, vector, zero) in enumerate(zip(terms.effects, vectors, zeros)):
        empty = ~design.present[axis]
        effect[empty] = vector[:, empty] = 0 if shrinkage.ridges[axis] else np.nan
        effect[zero], vector[:, zero] = -np.inf, 0
    model = Model(
        "robust bilinear" if family.robust else "bilinear",
        Terms(terms.overall, terms.effects),
        d,
        vectors,
        main,
        problem.family,
        float(problem.ridge),
        ambiguity,
        Terms(0.0, [1.0 * (there & ~own) for there, own in zip(design.present, counted)])
        if not all(map(np.array_equal, counted, design.present))
        else None,
        shrinkage.variances * random,
        shrinkage.ridges * random,
    )
    return Solution(model, design.n_obs, components, converged, n_iter, problem.diverged)


def _minimise(problem: Alternation, options: Options) -> Run:
    search = Search(problem, options.max_iter)
    if (
        options.ridge is not None
        or not problem.rank
        or (problem.complete and problem.family.linear)
    ):
        best = search.best(problem.variant(ridge=options.ridge or 0.0))
    else:
        best = _at_chosen_ridge(problem, search)
    if best.problem.diverged or best.n_iter >= options.max_iter:
        return best._replace(converged=best.converged and not problem.rank)
    last = best.problem.variant(ridge_rule=best.problem.ridge_rule).run(
        best.point, options.tol, options.max_iter - best.n_iter
    )
    return last._replace(n_iter=best.n_iter + last.n_iter)


def _with_settled_variances(run: Run, options: Options) -> tuple[Run, Shrinkage]:
    """Take turns between the variances given the product, and the fit given the variances."""
    shrinkage = options.shrinkage
    for _ in range(_TURNS):
        before, shrinkage = shrinkage, given_product(run, shrinkage)
        if shrinkage is before:
            break
        problem = run.problem.variant(shrinkage=shrinkage.ridges, ridge_rule=run.problem.ridge_rule)
        again = problem.run(run.point, options.tol, options.max_iter)
        run = again._replace(n_iter=run.n_iter + again.n_iter)
        if np.allclose(shrinkage.ridges, before.ridges, rtol=0.02, atol=0):
            break
    return run, shrinkage


def _at_chosen_ridge(problem: Alternation, search: Search) -> Run:
    """By formula where the components are strong or the noise is even, else by validation."""
    if problem.complete:
        first = problem.run(search.spectral, 1e-3, min(search.max_iter, _TRIAL_STEPS))
        if Strength.of(problem, first.point).needs_no_ridge:
            return first if search.mixed else search.best(problem, first.point)
    pilot, strong = search.pilot(problem)
    if strong.rank == problem.rank:
        rule = suitable_rule(pilot)
        if not search.mixed:
            # Under a heavier ridge another minimum may be the lowest.
            ridge = rule(pilot.problem, pilot.point, pilot.deviance)
            pilot = search.best(problem.variant(ridge=ridge), pilot.point)
        return pilot._replace(problem=pilot.problem.variant(ridge_rule=rule))
    plain = problem.family.least_squares and problem.design.n_obs > problem.n_fitted
    if plain and search.mixed:
        ridge, fitted = for_even_noise(pilot), pilot.problem
        largest_weak = fitted.mean_weight * fitted.sizes(pilot.point)[strong.rank] + fitted.ridge
        if ridge > largest_weak or has_even_noise(fitted, strong):
            return search.best(problem.variant(ridge=ridge), pilot.point)
    ridge, _, terms = validate(pilot.problem, strong)
    problem = problem.variant(ridge=ridge)
    return search.best(problem, revived(problem, problem.point(terms)), pilot.point)


def _count_kept(problem: Alternation, point: Array) -> int:
    """How many components the ridge leaves. Alternation takes the others towards zero only."""
    kept = problem.rank
    if problem.ridge and not problem.ridge_rule:  # a rule is followed for strong components only
        allowed = problem.objective(point) * (1 + 1e-12) + problem.rounding
        while (
            kept and problem.objective(problem.point(problem.leading(point, kept - 1))) <= allowed
        ):
            kept -= 1
    return kept


def _by_svd(
    data: Data, terms: Terms, rank: int, options: Options, tick: Callable[[], None]
) -> Solution:
    mains, shape = MAINS[options.main], data.source.shape
    terms = terms.with_mains(mains)
    d, vectors, converged, steps = np.empty(0), [np.empty((0, n)) for n in shape], True, [0]

    def count() -> None:
        steps[0] += 1
        tick()

    if rank:
        tol = options.tol / 10
        factors, converged = leading_components(
            data, terms, rank, tol, options.max_iter, count, complete=True
        )
        d, vectors = singular_form(factors, mains, [np.ones(n, bool) for n in shape])
    ridge = options.ridge or 0.0
    model = Model("bilinear", terms, (d - ridge).clip(0), vectors, options.main, ridge=ridge)
    return Solution(model, data.source.size, Components(1), converged, steps[0])
