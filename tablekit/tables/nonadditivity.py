"""Tukey's test for nonadditivity."""

from dataclasses import dataclass

import numpy as np

from tablekit._core.checks import EPS
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import Block, masked
from tablekit._core.threads import count_workers, serial_blas
from tablekit._core.typing import TableLike
from tablekit.tables.canonical import centred
from tablekit.tables.connectivity import find_components
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.low_rank.solve import two_way
from tablekit.tables.terms import Data, Evaluator, Terms


@dataclass(frozen=True)
class Nonadditivity:
    """The sum of squares `ss` on one degree of freedom, its F `statistic` and `pvalue`.

    Raising the data to `power` (0 means the logarithm) should make them more additive.
    """

    ss: float
    statistic: float
    pvalue: float
    power: float
    df: int


def nonadditivity(table: TableLike, *, workers: int | None = None) -> Nonadditivity:
    """Test whether the residuals of the additive fit follow the product ``a_i b_j``.

    This is Tukey's (1949) one-degree-of-freedom test. With holes or weights, the product is first
    adjusted for the main effects, which keeps the test exact.

    Examples
    --------
    >>> test = tk.nonadditivity(tk.datasets.phones())
    >>> test.pvalue < 0.001, round(test.power, 1)
    (True, 0.1)
    """
    from scipy import special

    table = two_way(table)
    refuse_if(table._source.exposure is not None, "exposure")
    data = Data(table._source, count_workers(workers))
    with table._naming_cells(), serial_blas:
        design = Design.of(data)
        components = find_components(data.source, design.present, design.n_obs, data.workers)
        components.warn()
        df = design.n_obs - sum(design.levels) + components.number - 1
        if df < 1:
            raise ValueError("table has too few cells: the test needs two beyond the additive fit")
        terms = NormalEquations(data, design, (0, 1)).solve().terms
        terms = centred(terms, design.present, components)
        row, col = effects = [np.nan_to_num(effect) for effect in terms.effects]
        sums = data.sums(Terms(terms.overall, effects), [0], col[None])
        product = Evaluator.on(data.source, Terms(0.0, (None, None), [row[None], col[None]]))

        def products(block: Block) -> Block:
            return masked(block._replace(values=product.values(block)), np.isnan(block.values))

        regressor = data.through(products)
        spread = regressor.deviance(
            NormalEquations(regressor, Design.of(regressor), (0, 1)).solve().terms
        )
    along = float(sums.pulls[0][0] @ row)
    rounding = 64 * EPS * (abs(terms.overall) + np.abs(row).max() + np.abs(col).max())
    flat = min(np.abs(row).max(), np.abs(col).max()) <= rounding or spread <= 0
    if flat or sums.deviance <= rounding**2 * design.totals[0].sum():
        return Nonadditivity(0.0, 0.0, 1.0, 1.0, int(df))
    ss = min(along**2 / spread, sums.deviance)
    statistic = ss * df / (sums.deviance - ss) if ss < sums.deviance else np.inf
    pvalue = float(special.fdtrc(1, df, statistic))
    return Nonadditivity(ss, float(statistic), pvalue, 1 - terms.overall * along / spread, int(df))
