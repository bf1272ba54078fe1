"""How well a table's fit accounts for its data."""

import math
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import present_sum
from tablekit._core.losses.robust import BISQUARE_COUNT, robust_sigma
from tablekit._core.sources.blocks import Block
from tablekit.tables.model import Model
from tablekit.tables.terms import Data, Evaluator, Terms


def level_counts(data: Data) -> list[Array]:
    unweighted = data.through(lambda block: block._replace(weights=None))
    sums = unweighted.sums(Terms.none(data.source.ndim), range(data.source.ndim), totals=True)
    return [total[0].astype(np.int64) for total in sums.weights]


class Statistics(NamedTuple):
    edf: float
    scale: float
    deviance: float
    log_likelihood: float

    @classmethod
    def of_squares(cls, deviance: float, n_obs: int, edf: float) -> Statistics:
        """For Gaussian data of equal weights."""
        scale = deviance / (n_obs - edf) if n_obs - edf > 1e-6 else np.nan
        spread = math.log(2 * math.pi * deviance / n_obs) if deviance > 0 else -np.inf
        return cls(edf, scale, deviance, -n_obs * (spread + 1) / 2)

    @classmethod
    def of(cls, data: Data, model: Model, n_obs: int, edf: float) -> Statistics:
        (source, workers), family = data, model.family
        eta = Evaluator.on(source, model.finite_terms).values
        if model.method == "median polish":
            scale = robust_sigma(source, eta, edf, workers) ** 2
            return cls(edf, scale, data.deviance(model.finite_terms), np.nan)
        if family.least_squares and source.weights is None:
            return cls.of_squares(data.deviance(model.finite_terms), n_obs, edf)

        def sums(block: Block) -> Array:
            mean = family.mean(eta(block), block.exposure)
            deviance = present_sum(family.unit_deviance(block.values, mean), block)
            residuals, weights, _ = family.working(block, eta(block))
            ones, working = 0 * block.values + 1.0, block._replace(weights=weights)
            kept = present_sum(ones, working), present_sum(ones, block)
            return np.array([deviance, present_sum(residuals**2, working), *kept])

        deviance, squares, kept, weight = sum(source.map(sums, workers), np.zeros(4)).tolist()
        freedom = (BISQUARE_COUNT * kept / weight if family.robust else 1) * n_obs - edf
        scale = 1.0 if family.known_scale else squares / freedom if freedom > 1e-6 else np.nan
        best = deviance / n_obs if family.linear else scale  # where the likelihood is highest

        def log_likelihood(block: Block) -> float:
            with np.errstate(all="ignore"):
                return family.log_likelihood(block, family.mean(eta(block), block.exposure), best)

        return cls(edf, scale, deviance, sum(source.map(log_likelihood, workers)))
