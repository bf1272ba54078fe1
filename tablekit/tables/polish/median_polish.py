"""Median polish of one table."""

import numpy as np

from tablekit._core import checks
from tablekit._core.fit import bound_to
from tablekit._core.table import as_table
from tablekit._core.threads import Progress, count_workers
from tablekit._core.typing import TableLike
from tablekit.tables.connectivity import Components, find_components
from tablekit.tables.fit import TableFit
from tablekit.tables.model import Model
from tablekit.tables.polish.sweeps import ONE_CALL, require_unit_weights, run


def median_polish(
    table: TableLike,
    *,
    first: str = "rows",
    tol: float = 0.01,
    max_iter: int = 100,
    workers: int | None = None,
    progress: Progress = None,
) -> TableFit:
    """Fit ``m + a_i + b_j + ...`` by sweeping out medians, as R's ``medpolish(na.rm=TRUE)``.

    An iteration reads the table once for each axis, and neither copies nor changes it.

    Parameters
    ----------
    table : table_like
        Any number of axes; dense, long or sparse. NaN marks a missing cell.
    first : {"rows", "columns"}
        Sweep the axes in order, or in reverse order.
    tol : float
        Stop when the sum of absolute residuals changes by less than this share of itself.
        Zero runs until no effect changes.
    max_iter : int
    workers : int, optional
        Threads; by default one for each usable CPU.
    progress : bool or callable, optional
        Show a bar, or call this with the number of sweeps so far.

    Returns
    -------
    TableFit

    Examples
    --------
    >>> fit = tk.median_polish(tk.datasets.city_temperatures())
    >>> round(fit.overall, 2), fit.col.round(2)[[0, 4]]
    (56.55, array([17.55, -5.25]))
    """
    reverse = checks.choice("first", first, ("rows", "columns")) == "columns"
    tol, max_iter = checks.stopping(tol, max_iter)
    table = as_table(table)
    source = table._source
    threads = 1 if workers is None and source.size <= ONE_CALL else count_workers(workers)
    with table._naming_cells():
        require_unit_weights(source, threads)
        source = source.for_strips()
        terms, converged, n_iter, n_obs = run(source, reverse, tol, max_iter, threads, progress)
        components = Components(1)
        if table._long or n_obs < source.size:
            present = [~np.isnan(effect) for effect in terms.effects]
            components = find_components(source, present, n_obs, threads)
    components.warn()
    if not converged:
        checks.warn_unconverged("median polish", n_iter)
    return TableFit(
        _model=Model("median polish", terms, ambiguity=components.ambiguity()),
        converged=converged,
        n_iter=n_iter,
        n_obs=n_obs,
        n_components=components.number,
        **bound_to(table, workers),
    )
