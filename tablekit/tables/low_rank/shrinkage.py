"""Random main effects in a bilinear fit. Their variances are the engine's, given the product."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit.tables.canonical import centred_factors
from tablekit.tables.least_squares import Design
from tablekit.tables.low_rank import starts
from tablekit.tables.low_rank.alternation import Run
from tablekit.tables.low_rank.ridge import Strength, product_edf
from tablekit.tables.terms import Data, Evaluator, Terms


class Shrinkage(NamedTuple):
    """For each axis: NaN and zero if it is fixed."""

    variances: tuple[float, ...] = (np.nan, np.nan)
    ridges: tuple[float, ...] = (0.0, 0.0)
    edf: float = 0.0  # of the main effects


def of_main_effects(
    data: Data,
    mains: Sequence[bool],
    random: Sequence[bool],
    family: Loss,
    names: Sequence[str] = (),
    spent: float = 0.0,
) -> Shrinkage:
    from tablekit.engine.least_squares import Settings
    from tablekit.tables.inference.linear import fit_additive

    design, axes = Design.of(data), {axis: random[axis] for axis in (0, 1) if mains[axis]}
    settings = Settings(family=Gaussian() if family.linear else family, spent=spent)
    found = fit_additive(data, design.n_obs, axes, settings, names)
    # A heavier ridge would shrink no further, and would cost the level of the whole fit its digits.
    most = 1e6 * found.fitted.solution.equations.weight / np.array(design.levels)
    ridges = tuple(np.minimum(found.shrinkage, most).tolist())
    return Shrinkage(found.variances, ridges, found.fitted.solution.edf)


def given_product(run: Run, before: Shrinkage) -> Shrinkage:
    """Left in, a strong component would pass for noise, and the effects be shrunk too much.

    Taken out, a weak one would take part of the effects with it.
    """
    if not (rank := Strength.of(run.problem, run.point).n_strong):
        return before
    problem = run.problem.variant(rank=rank)
    point = problem.point(run.problem.leading(run.point, rank))
    factors = centred_factors(problem.terms(point), problem.mains, problem.present).factors
    data = starts.pulled_to(problem, point).data if problem.family.robust else problem.data
    product = Evaluator.on(data.source, Terms(0.0, (None, None), factors))

    def less_product(block: Block) -> Block:
        if problem.family.linear:
            return block._replace(values=product.residuals(block))
        rates = np.exp(product.values(block))
        return block._replace(exposure=rates if block.exposure is None else rates * block.exposure)

    spent = min(product_edf(problem, point), 0.8 * (problem.design.n_obs - before.edf))
    random = [ridge > 0 for ridge in before.ridges]
    return of_main_effects(
        data.through(less_product), problem.mains, random, problem.family, (), spent
    )
