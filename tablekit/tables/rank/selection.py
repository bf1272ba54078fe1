"""Which way of choosing a rank suits a table."""

import math

from tablekit._core import checks
from tablekit._core.losses.families import FAMILIES
from tablekit._core.refusals import refuse_if
from tablekit._core.threads import count_workers, serial_blas
from tablekit._core.typing import Seed, TableLike
from tablekit.tables import cells
from tablekit.tables.canonical import MAINS
from tablekit.tables.least_squares import Design
from tablekit.tables.low_rank.alternation import levels_of_zeros
from tablekit.tables.low_rank.solve import Options, largest_rank, two_way
from tablekit.tables.rank.cross_validation import by_cross_validation
from tablekit.tables.rank.result import RankSelection
from tablekit.tables.rank.significance import by_permutation, by_tests
from tablekit.tables.terms import Data

_MOST = 50  # components that are examined unless more are asked for
_LISTED = 8  # components that a small table reports even past the first that fails
_METHODS = ("auto", "bootstrap", "gollob", "permutation", "cross_validation")


def select_rank(
    table: TableLike,
    *,
    main: str = "both",
    family: str = "gaussian",
    exposure: TableLike = None,
    method: str = "auto",
    alpha: float = 0.05,
    max_rank: int | None = None,
    rng: Seed = None,
    workers: int | None = None,
) -> RankSelection:
    """Weigh the evidence for each component of `bilinear`, and recommend a rank.

    Parameters
    ----------
    table : table_like
    main : {"both", "rows", "columns", "none"}
    family : {"gaussian", "poisson"}
        With ``"poisson"`` the components are those of the log rate. Counts may be overdispersed.
    exposure : array_like, optional
        What each count is a rate of.
    method : {"auto", "bootstrap", "gollob", "permutation", "cross_validation"}
        The parametric bootstrap of Forkman and Piepho (2014) and Gollob's liberal F test need a
        complete, balanced table of measurements. The permutation test takes any table of counts.
        All three recommend the last significant component. Cross-validation takes any table, and
        accepts a rank if the held-out error falls significantly. ``"auto"`` is the bootstrap or
        the permutation test where one applies.
    alpha : float
        The level of each test. Those that follow a failure share a fifth of it.
    max_rank : int, optional
        The last component to examine; by default the 50th.
    rng : seed or Generator, optional
        For the bootstrap and the permutations.
    workers : int, optional

    Returns
    -------
    RankSelection

    Examples
    --------
    >>> tk.select_rank(tk.datasets.bilinear_example()).pvalue[0] < 0.001
    np.True_
    """
    loss = FAMILIES[checks.choice("family", family, ("gaussian", "poisson"))]()
    options = Options(checks.choice("main", main, MAINS), family=loss)
    checks.choice("method", method, _METHODS)
    alpha = checks.probability("alpha", alpha)
    max_rank = max_rank if max_rank is None else checks.integer("max_rank", max_rank, 0)
    table = two_way(table, exposure=exposure)
    refuse_if(table._source.exposure is not None and not loss.counts, "exposure")
    with table._naming_cells(), serial_blas:
        data = Data(table._source, count_workers(workers))
        return evidence(data, options, method, alpha, max_rank, rng)


def evidence(
    data: Data,
    options: Options,
    method: str = "auto",
    alpha: float = 0.05,
    max_rank: int | None = None,
    rng: Seed = None,
) -> RankSelection:
    counts = options.family.counts
    if method in (("bootstrap", "gollob") if counts else ("permutation",)):
        raise ValueError(
            f"method={method!r} does not suit family={options.family.name!r}; use method='auto'"
        )
    if counts:
        data = _without_levels_of_zeros(data, options)
    design, rng = Design.of(data), checks.generator(rng)
    levels = design.levels
    # The last possible component fits whatever is left, so nothing can test it.
    last = max(largest_rank(levels, options.main) - 1, 0)
    possible, last = last, min(last, _MOST if max_rank is None else max_rank)
    summary = None
    if design.n_obs >= math.prod(levels) and options.family.least_squares:
        summary = cells.summarise(data, design.n_obs)
    if counts and method != "cross_validation":
        selection = by_permutation(data, design, options, alpha, last, rng)
    elif (
        method != "cross_validation"
        and summary
        and summary.weight
        and summary.number == math.prod(levels)
    ):
        listed = last if max_rank is not None else _LISTED if data.source.size < 2**15 else 0
        method = "bootstrap" if method == "auto" else method
        selection = by_tests(data, design, summary, options.main, method, alpha, last, listed, rng)
    elif method not in ("auto", "cross_validation"):
        raise ValueError(
            f"method={method!r} needs a complete table with equal weight in every cell; "
            "use method='cross_validation'"
        )
    else:
        selection = by_cross_validation(data, design, options, alpha, last)
    if max_rank is None and selection.rank == _MOST < possible:
        checks.warn(f"all {_MOST} components examined are supported; raise select_rank's max_rank")
    return selection


def _without_levels_of_zeros(data: Data, options: Options) -> Data:
    options.family.check_all(data.source, "table", data.workers)
    if not Design.of(data).mean:
        raise ValueError("every count in table is zero, so there are no rates to fit")
    # Such a level shows no interaction, whichever term of the model takes it to zero.
    return data.without_levels(levels_of_zeros(data, (True, True), (0.0, 0.0)))
