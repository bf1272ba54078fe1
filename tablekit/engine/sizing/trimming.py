"""A smaller basis for a very smooth truth.

A penalty shrinks the modes that such a truth lacks, but some of their noise stays in the fit.
"""

from collections.abc import Callable
from typing import cast

import numpy as np

from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit._kernels import kronecker
from tablekit.engine.irls import Fitted
from tablekit.engine.sizing.findings import Finding, on_lattice
from tablekit.terms.tensor import Tensor


def if_better(
    large: Fitted,
    found: Finding,
    term: Tensor,
    fit: Callable[[], Fitted],
    source: Source,
    workers: int,
) -> Fitted | None:
    """The `fit` of a smaller `term`, if AIC prefers it."""
    scale, edf = 1.0 if large.family.known_scale else large.pearson, large.solution.edf
    # That noise is a fifth of the fit's edf. Much more than that is signal, and a fit is spared.
    if not _beyond_reach(large, found, term) < 0.6 * scale * edf or not (small := fit()).converged:
        return None
    after, before = (_deviance(own, large.family, source, workers) for own in (small, large))
    return small if (after - before) / scale < 2 * (edf - small.solution.edf) else None


def _beyond_reach(large: Fitted, found: Finding, term: Tensor) -> float:
    """About the weighted sum of squares of that part of a fit which a term cannot follow."""
    rulers, sizes = [axis.ruler for axis in found.axes], term.penalty.shape
    places = [ruler.centres(min(3 * k, ruler.n_values)) for ruler, k in zip(rulers, sizes)]
    values = on_lattice(large, cast(Tensor, large.model.terms[0]), places)
    maps = [
        None if k >= len(x) else np.linalg.qr(rows.dense())[0]
        for rows, x, k in zip(term.rows(places), places, sizes)
    ]
    kept = kronecker.apply(maps, kronecker.apply(maps, values, True))
    return float(np.mean((values - kept) ** 2)) * large.solution.equations.weight


def _deviance(fitted: Fitted, loss: Loss, source: Source, workers: int) -> float:
    if loss.least_squares:
        return fitted.pearson * (fitted.n_obs - fitted.solution.edf)
    eta = fitted.model.predictor(fitted.solution.coef)
    return sum(source.map(lambda block: loss.working(block, eta(block)).deviance, workers))
