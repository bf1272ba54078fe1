"""Places to start a bilinear fit from. Each kind finds minima that the others miss."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.robust import pulled_in
from tablekit.tables.low_rank.alternation import Alternation, Baseline
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.terms import Evaluator, Terms

_SPARE = 2  # components
_DESCENT = 10  # ridges on the way down, with two steps at each
_STAGES = 100  # of growth, at most

Start = Callable[[Alternation, float, np.random.Generator], Array]


def _joined(terms: Terms, factors: list[Array]) -> Terms:
    if terms.factors:
        factors = [np.vstack(pair) for pair in zip(terms.factors, factors)]
    return terms._replace(factors=factors)


def _wake(factors: Sequence[Array]) -> None:
    """Give random scores to levels that have none, as in a block that a start did not reach."""
    for factor in factors:
        peak = np.abs(factor).max(axis=1, keepdims=True)
        faint = np.abs(factor) < 1e-9 * peak
        factor += faint * 0.3 * peak * np.random.default_rng(0).normal(size=factor.shape)


def extended(problem: Alternation, baseline: Baseline) -> tuple[Array, float]:
    """Add the singular vectors of the residuals, up to the rank.

    Also returns the largest singular value: a ridge of that size leaves nothing more to add.
    """
    data, design, terms = baseline
    count = problem.rank - terms.rank
    if not count:
        return problem.balanced(problem.point(terms)), 0.0
    factors = leading_components(data, terms, count, 0.02, 12, problem.tick)[0]
    largest = float(np.linalg.norm(factors[0][0]) * np.linalg.norm(factors[1][0]))
    _wake(factors)
    # Weight times residual overstates levels that have much weight.
    left, right = (
        factor / np.where(total > 0, total, np.inf) for factor, total in zip(factors, design.totals)
    )
    sums = data.sums(terms, [0], right, right**2)
    along, energy = np.sum(sums.pulls[0] * left, axis=1), np.sum(sums.weights[0] * left**2, axis=1)
    left *= (along / np.where(energy > 0, energy, np.inf))[:, None]
    return problem.balanced(problem.point(_joined(terms, [left, right]))), largest


def spectral(problem: Alternation) -> tuple[Array, float]:
    """Main effects, and the singular vectors of what they leave; and the largest singular value."""
    return extended(problem, problem.baseline)


def pulled_to(problem: Alternation, point: Array) -> Alternation:
    """Least squares on data that are within two robust standard deviations of a fit."""
    fit = Evaluator.on(problem.data.source, problem.terms(point.copy())).values
    clipped = problem.data.through(partial(pulled_in, fit, 2 * problem.robust_scale(point)))
    return problem.variant(data=clipped, family=Gaussian())


def additive(problem: Alternation) -> Array | None:
    """The additive fit, with components for the main effects that the model lacks, if it can."""
    lacking = [axis for axis in (0, 1) if not problem.mains[axis]]
    if not 0 < len(lacking) <= problem.rank:
        return None
    both = problem.variant(mains=(True, True), rank=0, ridge=0.0, rescaling=True)
    start = both.point(problem.baseline.with_mains(both.mains).terms)
    overall, effects, _ = both.terms(both.run(start, 1e-6, 50).point)
    effects = [effects[0] + overall * (len(lacking) == 2), effects[1]]
    terms = Terms(overall * (len(lacking) < 2), [e * has for e, has in zip(effects, problem.mains)])
    for axis in lacking:
        pair = [effects[a] if a == axis else np.ones(n) for a, n in enumerate(problem.shape)]
        terms = _joined(terms, [factor[None] for factor in pair])
    return extended(problem, problem.baseline._replace(terms=terms))[0]


def _random(problem: Alternation, rank: int, size: float, rng: np.random.Generator) -> Array:
    factors = [rng.normal(size=(rank, n)) * (size / n) ** 0.5 for n in problem.shape]
    return problem.point(problem.baseline.terms._replace(factors=factors))


def _descend(problem: Alternation, point: Array, top: float, axis: int) -> None:
    """Lower the ridge in steps to the problem's own, beginning with a solve for `axis`."""
    for ridge in np.geomspace(max(top, problem.ridge), problem.ridge, _DESCENT):
        heavy = problem.variant(ridge=ridge)
        for turn in range(4):
            heavy.half_step(point, (axis + turn) % 2)


def truncated(problem: Alternation, largest: float, rng: np.random.Generator) -> Array:
    """The leading components of a fit with some to spare, which can pass round a barrier."""
    rank = min(problem.rank + _SPARE, min(problem.levels) - 1)
    point = _random(problem, max(rank, problem.rank), largest / problem.mean_weight, rng)
    _descend(problem, point, largest / 2, problem.first)
    return problem.point(problem.leading(problem.balanced(point), problem.rank))


def grown(problem: Alternation, largest: float, rng: np.random.Generator) -> Array:
    """Fit a small, well-filled block, then take in the levels next to it, a few at a time.

    Where levels are linked in a chain, a fit of everything at once lets distant parts settle on
    signs and rotations that do not agree.
    """
    long, short, rank = problem.first, 1 - problem.first, problem.rank
    counting = problem.data.through(lambda block: block._replace(weights=None))

    def links(axis: int, others: Array) -> Array:
        marks = others[None].astype(float)
        return counting.sums(Terms.none(2), [axis], marks, marks).weights[0][0]

    def within() -> Alternation:
        return problem.variant(data=problem.data.without_levels([~marks for marks in inside]))

    counts = [links(axis, problem.present[1 - axis]) for axis in (0, 1)]
    inside = [np.zeros(n, bool) for n in problem.shape]
    inside[short][rng.choice(len(counts[short]), p=counts[short] / counts[short].sum())] = True
    inside[long] = links(long, inside[short]) > 0
    point = _random(problem, rank, largest / problem.mean_weight, rng)
    for stage in range(_STAGES):
        waiting = np.flatnonzero(problem.present[short] & ~inside[short])
        shares = links(short, inside[long])[waiting] / counts[short][waiting]
        if not shares.any():
            break
        # A nucleus has just enough levels to fix the model; later ones join a few at a time.
        count = max(problem.levels[short] // 20, 1) if stage else 2 * rank + 2
        order = np.argsort(-shares, kind="stable")[:count]
        least = 0.5 * float(shares.max()) * bool(stage)
        enough: Array = shares[order] >= least
        joining: Array = order[enough]
        joining = waiting[joining]
        inside[short][joining] = True
        if stage:
            within().half_step(point, short)
        inside[long] = links(long, inside[short]) >= np.minimum(counts[long], rank + 2)
        if stage:
            part = within()
            for turn in range(6):
                part.half_step(point, (long + turn) % 2)
        else:
            _descend(within(), point, largest / 10, long)
    _wake(problem.terms(point).factors)
    return problem.balanced(point)


def without_effect(
    axis: int, problem: Alternation, largest: float, rng: np.random.Generator
) -> Array:
    """As `truncated`, in the nested model that lacks this axis's main effect."""
    mains = [has and own != axis for own, has in enumerate(problem.mains)]
    baseline = problem.baseline.with_mains(mains)
    nested = problem.variant(mains=mains, baseline=baseline, overall=baseline.terms.overall)
    run = nested.run(truncated(nested, largest, rng), 1e-2, 20)
    return problem.balanced(problem.point(nested.terms(run.point)))
