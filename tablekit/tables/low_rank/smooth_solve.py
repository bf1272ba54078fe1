"""Fitting the bilinear model with smooth axes: its starts, and the form in which it is reported."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.least_squares import TOL
from tablekit.tables.canonical import MAINS, centred, singular_form
from tablekit.tables.connectivity import Components
from tablekit.tables.least_squares import Design, complete_effects
from tablekit.tables.low_rank.alternation import LONGEST_STEP, Alternation
from tablekit.tables.low_rank.complete import CompleteAlternation
from tablekit.tables.low_rank.curves import Curves
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.low_rank.ridge import Strength
from tablekit.tables.low_rank.search import Search
from tablekit.tables.low_rank.smoothing import Smoothing
from tablekit.tables.low_rank.solve import (
    Options,
    Solution,
    check_rank,
    largest_rank,
    with_finite_rates,
)
from tablekit.tables.model import Model, Smoothness
from tablekit.tables.smooth_axes import SmoothAxis
from tablekit.tables.terms import Data, Terms


def solve_smooth(
    data: Data,
    rank: int,
    options: Options,
    axes: Sequence[SmoothAxis | None],
    tick: Callable[[], None],
) -> Solution:
    mains, family, smooth = MAINS[options.main], options.family, [bool(one) for one in axes]
    check_rank(rank, data.source.shape, options.main)
    sizes = [one.basis.size if one else n for one, n in zip(axes, data.source.shape)]
    if rank > (most := largest_rank(sizes, options.main)):
        raise ValueError(
            f"rank={rank} is too large for these bases; use at most {most}, or raise k"
        )
    data, zeros = with_finite_rates(data, family, mains, smooth)
    margins = complete_effects(data.source, data.workers) if family.least_squares else None
    if margins:
        problem, plain, strong = _by_svd(CompleteAlternation(data, margins, mains, rank, tick))
    else:
        design = Design.of(data)
        check_rank(rank, design.levels, options.main)
        # The start has no splines to keep a level of zero counts finite, so it gets a light ridge.
        held = [one * (not family.linear) / LONGEST_STEP**2 for one in smooth]
        problem = Alternation(data, design, mains, rank, family, tick, held)
        problem, plain, strong = _by_pilot(problem, options.max_iter)
    starts = [plain]
    if strong.rank < rank:
        starts.append(_in_slow_waves(problem, strong, axes))
    while (best := _best_of(problem, starts, axes, options)).outgrown:
        axes = [
            one._replace(basis=one.full(), full=None)
            if one and one.full and a in best.outgrown
            else one
            for a, one in enumerate(axes)
        ]
    model = _reported(best, options.main, axes, zeros)
    return Solution(model, problem.design.n_obs, Components(1), best.converged, best.n_iter)


def _best_of(
    problem: Alternation,
    starts: Sequence[Terms],
    axes: Sequence[SmoothAxis | None],
    options: Options,
) -> Smoothing:
    """Take each start until `lam` settles, and finish the one that should predict best."""
    curves = [
        Curves(one.basis, one.coordinates, one.full is not None) if one else Curves.unordered(n)
        for one, n in zip(axes, problem.shape)
    ]
    fits = [Smoothing(problem, curves, [bool(one) for one in axes], start) for start in starts]
    best = fits[0]
    if len(fits) > 1:
        for fit in fits:
            fit.run(1.0, options.max_iter)
            if fit.outgrown:
                return fit
        # A fit that has spent every observation knows nothing of the noise.
        fits = [fit for fit in fits if fit.edf < problem.design.n_obs - 1] or fits
        scale = min(fit.scale for fit in fits)
        best = min(fits, key=lambda fit: fit.score(scale))
    best.run(options.tol, options.max_iter)
    return best


def _by_svd(problem: Alternation) -> tuple[Alternation, Terms, Terms]:
    """As `_by_pilot`, for a complete table."""
    terms, factors = problem.baseline.terms, [np.empty((0, n)) for n in problem.shape]
    if problem.rank:
        given = problem.data, terms, problem.rank, 0.1, 12, problem.tick
        factors = leading_components(*given, complete=True)[0]
    d = np.linalg.norm(factors[0], axis=1) * np.linalg.norm(factors[1], axis=1)
    count = Strength.of_svd(problem, d).n_strong
    strong = terms._replace(factors=[factor[:count] for factor in factors])
    return problem, terms._replace(factors=factors), strong


def _by_pilot(problem: Alternation, max_iter: int) -> tuple[Alternation, Terms, Terms]:
    """The problem at its robust scale, a fit without splines, and the strong part of that."""
    pilot, strong = Search(problem, max_iter).pilot(problem)
    return problem.variant(family=pilot.problem.family), problem.terms(pilot.point), strong


def _slow_waves(axis: SmoothAxis, totals: Array, rank: int) -> Array:
    """Rows of cosines along the order of the levels, orthonormal under their total weights."""
    there = totals > 0
    places = np.argsort(np.argsort(axis.coordinates[there], kind="stable")) + 0.5
    count = min(math.isqrt(len(places)) + rank + 1, len(places))
    roots, waves = np.sqrt(totals[there]), np.zeros((count, len(totals)))
    cosines = np.cos(np.outer(places * np.pi / len(places), np.arange(count)))
    waves[:, there] = np.linalg.qr(roots[:, None] * cosines)[0].T / roots
    return waves


def _in_slow_waves(problem: Alternation, strong: Terms, axes: Sequence[SmoothAxis | None]) -> Terms:
    """The strong components, and the leading ones of what they leave among slow waves.

    A smooth component that is lost in the noise of the whole table stands out among those.
    """
    totals, count = problem.baseline.design.totals, problem.rank - strong.rank
    waves = [one and _slow_waves(one, own, problem.rank) for one, own in zip(axes, totals)]
    along = int(axes[0] is None)
    across, ours, theirs = 1 - along, waves[along], waves[1 - along]
    assert isinstance(ours, np.ndarray)
    pulls = problem.data.sums(strong, [across], ours, family=problem.family).pulls[0]
    roots = np.sqrt(np.where(totals[across] > 0, totals[across], np.inf))
    left, d, right = np.linalg.svd(pulls / roots if theirs is None else pulls @ theirs.T, False)
    new = {
        along: (left * d).T[:count] @ ours * totals[0].sum(),
        across: right[:count] / roots if theirs is None else right[:count] @ theirs,
    }
    # Only the directions matter, and for counts a linearised size may be far too large.
    factors = [np.vstack([strong.factors[axis], 0.1 * new[axis]]) for axis in (0, 1)]
    effects = [
        effect if own is None else own @ (effect * total) @ own
        for effect, own, total in zip(strong.effects, waves, totals)
    ]
    return Terms(strong.overall, effects, factors)


def _reported(
    fit: Smoothing, main: str, axes: Sequence[SmoothAxis | None], zeros: Sequence[Array]
) -> Model:
    problem, counted = fit.problem, fit.counted
    known = [own | bool(axis) for own, axis in zip(counted, axes)]
    terms = centred(fit.terms, known, Components(1), counted)
    d, vectors = singular_form(terms.factors, problem.mains, counted)
    # As in the engine, so few standard errors count for nothing.
    d[problem.mean_weight * d**2 <= TOL**2 * fit.scale] = 0
    order = np.argsort(-(terms.factors[0] ** 2 @ counted[0]), kind="stable")
    lam = fit.lam[:, [0, *(1 + order)]]
    sides, fitted = [], list(axes)
    for number, (axis, n, zero) in enumerate(zip(axes, problem.shape, zeros)):
        side, coef = np.hsplit(np.vstack([terms.effects[number], vectors[number]]), [n])
        side[:, ~known[number][:n]] = np.nan
        side[0, zero], side[1:, zero] = -np.inf, 0
        sides.append(np.ascontiguousarray(side))
        fitted[number] = axis and axis._replace(coef=coef, full=None)
        if problem.mains[number] and not axis:
            lam[number, 0] = 0
    return Model(
        "robust bilinear" if problem.family.robust else "bilinear",
        Terms(terms.overall, [side[0] for side in sides]),
        d,
        [side[1:] for side in sides],
        main,
        problem.family,
        smoothness=Smoothness(fitted, lam, fit.edf),
    )
