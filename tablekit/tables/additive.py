"""The additive model, by least squares."""

from collections.abc import Sequence

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.fit import bound_to
from tablekit._core.refusals import refuse_if
from tablekit._core.table import as_table
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit._core.typing import TableLike
from tablekit.tables.canonical import centred
from tablekit.tables.connectivity import Components, find_components
from tablekit.tables.fit import TableFit
from tablekit.tables.least_squares import MAX_ITER, TOL, Design, NormalEquations, complete_effects
from tablekit.tables.model import OPEN, Model
from tablekit.tables.terms import Data, Terms


def additive(
    table: TableLike,
    *,
    weights: TableLike = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    workers: int | None = None,
    progress: Progress = None,
) -> TableFit:
    """Fit ``m + a_i + b_j + ...`` by least squares. Each axis's effects sum to zero.

    A complete table takes one pass. With holes or weights an iteration takes two, and the normal
    equations are checked against the data at the end.

    Parameters
    ----------
    table : table_like
        Any number of axes; dense, long or sparse. NaN marks a missing cell.
    weights : array_like, optional
        The precision of each cell or observation.
    tol : float
        The share of their first imbalance to which the normal equations must hold.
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
    """
    tol, max_iter = checks.stopping(tol, max_iter)
    table = as_table(table, weights)
    source, threads = table._source, count_workers(workers)
    refuse_if(source.exposure is not None, "exposure")
    with table._naming_cells(), reporting(progress, "additive") as tick:
        if terms := complete_effects(source, threads):
            tick()
            return TableFit(
                _model=Model("additive", terms), n_obs=source.size, **bound_to(table, workers)
            )
        with serial_blas:
            data = Data(source, threads)
            design = Design.of(data)
            components = find_components(source, design.present, design.n_obs, threads)
            equations = NormalEquations(data, design, range(source.ndim))
            terms, converged, n_iter = equations.solve(tol, max_iter, tick)
            ambiguity, aliased = components.ambiguity(), None
            if source.ndim > 2:
                ambiguity, aliased = _aliasing(equations.null_vector(), design.present, components)
    components.warn()
    if not converged:
        checks.warn_unconverged("the additive fit", n_iter)
    terms = centred(terms, design.present, components)
    return TableFit(
        _model=Model("additive", terms, ambiguity=ambiguity, undetermined=aliased),
        converged=converged,
        n_iter=n_iter,
        n_obs=design.n_obs,
        n_components=components.number,
        **bound_to(table, workers),
    )


def _aliasing(
    null: Terms, present: Sequence[Array], components: Components
) -> tuple[Terms | None, Terms | None]:
    """Beyond two axes, linked levels can still be confounded, as when one factor nests another.

    Returns terms that are not zero at the cells left open, and at the effects left open.
    """
    moved = centred(null, present, components)
    if components.number > 1 or any(np.nanmax(np.abs(effect)) > OPEN for effect in moved.effects):
        return null, moved
    return None, None
