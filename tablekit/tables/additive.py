"""The additive model."""

from collections.abc import Hashable, Iterable

from tablekit._core import checks
from tablekit._core.fit import bound_to
from tablekit._core.losses.families import read_family
from tablekit._core.refusals import refuse_if
from tablekit._core.table import as_table
from tablekit._core.threads import Progress, count_workers, reporting
from tablekit._core.typing import TableLike
from tablekit.tables.fit import TableFit
from tablekit.tables.inference.fit import Known
from tablekit.tables.least_squares import MAX_ITER
from tablekit.tables.main_effects import Options, solve
from tablekit.tables.terms import Data

RandomAxes = Hashable | Iterable[Hashable]


def additive(
    table: TableLike,
    *,
    random: RandomAxes = None,
    family: str = "gaussian",
    weights: TableLike = None,
    exposure: TableLike = None,
    theta: float | None = None,
    tol: float | None = None,
    max_iter: int = MAX_ITER,
    workers: int | None = None,
    progress: Progress = None,
) -> TableFit:
    """Fit ``m + a_i + b_j + ...``. Each fixed axis's effects sum to zero.

    A complete Gaussian table takes one pass. With holes or weights, least squares takes two for
    each iteration. Random effects and other families hold the sums of the cells in memory.

    Parameters
    ----------
    table : table_like
        Any number of axes; dense, long or sparse. NaN marks a missing cell.
    random : bool, or names or numbers of axes, optional
        The axes whose effects are drawn from a normal distribution; True for all. Its variance is
        estimated by REML, and each effect is shrunk, the more so the fewer its observations.
    family, exposure, theta : optional
        As in `smooth_table`. The model is for the link of the mean.
    weights : array_like, optional
        The precision of each cell or observation, or the trials behind a proportion.
    tol : float, optional
        For least squares, the share of their first imbalance to which the normal equations must
        hold (1e-10). Otherwise as in `smooth_table` (1e-3).
    max_iter, workers, progress
        As in `median_polish`.

    Returns
    -------
    TableFit

    Examples
    --------
    >>> fit = tk.additive([[1, 2, 3], [3, 4, None]])
    >>> fit.fitted().round(6)
    array([[1., 2., 3.],
           [3., 4., 5.]])
    >>> tk.additive([[1, 2, 4], [3, 5, 5]], random=True).row.round(2)
    array([-0.92,  0.92])
    """
    checked, max_iter = checks.stopping(1e-3 if tol is None else tol, max_iter)
    loss = read_family(family, theta, exposure, checked)
    table = as_table(table, weights, exposure)
    refuse_if(table._source.exposure is not None and not loss.counts, "exposure")
    axes = table._axes
    names = list(map(axes.title, range(len(axes.shape)))) if random is not None else ()
    options = Options(loss, axes.named(random, "random"), tol, max_iter, names)
    with table._naming_cells(), reporting(progress, "additive") as tick:
        found = solve(Data(table._source, count_workers(workers)), options, tick)
    found.components.warn()
    if not found.converged:
        checks.warn_unconverged("the additive fit", found.n_iter)
    known = Known(errors=found.errors) if found.errors else Known()
    if found.statistics:
        known["statistics"] = found.statistics
    return TableFit(
        _model=found.model,
        _known=known,
        converged=found.converged,
        n_iter=found.n_iter,
        n_obs=found.n_obs,
        n_components=found.components.number,
        **bound_to(table, workers),
    )
