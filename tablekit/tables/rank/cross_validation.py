"""The rank that predicts held-out cells best."""

import math
from functools import cache, partial

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import Report
from tablekit.tables.canonical import MAINS
from tablekit.tables.least_squares import Design
from tablekit.tables.low_rank.alternation import Alternation, Run
from tablekit.tables.low_rank.ridge_cv import validate
from tablekit.tables.low_rank.search import Search
from tablekit.tables.low_rank.solve import Options
from tablekit.tables.rank.result import RankSelection
from tablekit.tables.terms import Data, Terms

_PROBED = 12  # components that cross-validation fits at once, to see how far to look


def pilot_fit(base: Alternation, rank: int, max_iter: int) -> tuple[Run, Terms]:
    problem = base.variant(rank=rank)
    return Search(problem, max_iter).pilot(problem)


def by_cross_validation(
    data: Data, design: Design, options: Options, alpha: float, last: int
) -> RankSelection:
    base = Alternation(
        data, design, MAINS[options.main], 0, options.family, shrinkage=options.shrinkage.ridges
    )

    pilot = cache(partial(pilot_fit, base, max_iter=options.max_iter))

    # Components of like size look like noise until all are fitted. That takes this many or more.
    masking = design.n_obs / np.sqrt(design.levels).sum() ** 2 / 2
    spare = [
        k
        for k in range(min(last, _PROBED) + 1)
        if base.variant(rank=k).n_fitted < 0.75 * design.n_obs
    ]
    probed = spare[-1] if spare and spare[-1] > masking else 0
    losses: dict[int, Array] = {}

    def fit_in_full(k: int) -> Array:
        run, strong = pilot(k)
        return validate(run.problem, strong).losses

    def beats(k: int, other: int) -> bool:
        if k not in losses:
            # Beyond the strong components the ridge is heavy, and the start matters little.
            run, strong = pilot(probed)
            losses[k] = validate(run.problem.variant(rank=k), strong).losses
        return _clearly_better(losses[k] + 1e-9 * losses[0].mean(), losses[other], alpha)

    losses[0] = fit_in_full(0)
    if not len(losses[0]):
        return RankSelection(0, "cross_validation", Report({"component": [0], "error": [np.nan]}))
    rank, ahead = 0, pilot(probed)[1].rank
    for k in range(1, last + 1):
        losses[k] = fit_in_full(k)
        if beats(k, rank) and losses[k].mean() <= min(loss.mean() for loss in losses.values()):
            rank = k
        if k >= max(rank + 2, ahead):
            break
    # Many weak components, as in ratings, can help together where no one or two do.
    if probed and (many := min(last, _PROBED)) not in losses and beats(many, rank):
        least, rank = rank, many
        while (
            rank // 2 > max(least, ahead) and beats(rank // 2, least) and not beats(many, rank // 2)
        ):
            rank //= 2
    columns = {"component": sorted(losses), "error": [losses[k].mean() for k in sorted(losses)]}
    return RankSelection(rank, "cross_validation", Report(columns))


def _clearly_better(losses: Array, others: Array, alpha: float) -> bool:
    """A paired test. Its level is split, since the ridge was chosen on these same cells."""
    from scipy.special import ndtri

    gains, margin = others - losses, ndtri(1 - alpha / 5)
    return len(gains) > 1 and bool(gains.mean() > margin * gains.std() / math.sqrt(len(gains)))
