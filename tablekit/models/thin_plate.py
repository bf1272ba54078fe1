"""Isotropic smoothing by thin plate regression splines."""

from dataclasses import replace

from tablekit._core.fit import bound_to
from tablekit._core.labels.axes import Axes
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit._core.typing import TableLike
from tablekit.engine.bordered.core import TensorCore
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.equations import Undetermined
from tablekit.engine.irls import Fitted, fit_model
from tablekit.engine.least_squares import MAX_ITER, TOL, Settings
from tablekit.engine.sizing.growth import fit_growing
from tablekit.engine.sizing.plates import ThinPlateSizer, on_splines
from tablekit.engine.sizing.sizers import Budget
from tablekit.models import inputs
from tablekit.models.correlation import AR1, along_points
from tablekit.models.positions import split_columns
from tablekit.models.results.thin_plate import ThinPlateFit
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term


def thin_plate(
    x: TableLike,
    y: TableLike,
    *,
    k: int | None = None,
    lam: float | None = None,
    method: str = "reml",
    weights: TableLike = None,
    family: str = "gaussian",
    exposure: TableLike = None,
    offset: TableLike = None,
    theta: float | None = None,
    robust: bool = False,
    correlation: AR1 | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    workers: int | None = None,
    progress: Progress = None,
) -> ThinPlateFit:
    """Smooth scattered points alike in every direction, as mgcv's ``s(x, z)``.

    Use it when the axes share a unit, as on a map. With a given `k`, or over two axes, the cost is
    about ``n * k * max(1000, 4 * k)``; otherwise it is about that of `smooth_points`.

    Parameters
    ----------
    x : array_like or dataframe, shape (n,) or (n, axes)
    y : array_like, shape (n,)
    k : int, optional
        The rank of mgcv's radial basis, including the unpenalised polynomials. By default the basis
        is large enough for the data; for over 400 points on one or two axes it is of cubic splines.
    lam : float, optional
        The weight of the bending energy, in the data's units.
    method, weights, family, exposure, offset, theta, robust, correlation
        As in `smooth_table`.
    tol, max_iter, workers, progress
        Likewise.

    Returns
    -------
    ThinPlateFit

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-2, 2, (500, 2))
    >>> fit = tk.thin_plate(x, rng.normal(np.cos(np.hypot(*x.T)), 0.05), k=50)
    >>> fit.predict([[0, 0]]).round(1)
    array([1.])
    """
    settings = inputs.read_settings(
        family=family,
        theta=theta,
        robust=robust,
        exposure=exposure,
        method=method,
        solver="auto",
        tol=tol,
        max_iter=max_iter,
        rng=None,
    )
    wanted = inputs.read_lam(Axes.bare((1,)), lam)
    columns, threads = split_columns(x), count_workers(workers)
    factors = [False] * len(columns.columns)
    table, scales = inputs.read_points(columns, y, factors, weights, exposure, offset)
    with table._naming_cells():
        table, settings = along_points(correlation, settings, table, columns, threads)
    source, axes = table._source, range(len(scales))

    def run(terms: list[Term], settings: Settings) -> Fitted:
        core = TensorCore(terms[0]) if isinstance(terms[0], Tensor) else None
        model = BorderedModel(terms, [wanted], axes, core)
        settings = replace(settings, solver="banded") if core else settings
        fitted = fit_model(source, model, settings, threads, tick)
        if fitted.model.nullity < model.nullity:
            if lam == 0:
                raise Undetermined.at(wanted, terms[0].size)
            raise Undetermined(
                "the points lie on a line or a plane, or one is very far from the rest"
            )
        return fitted

    with table._naming_cells(), serial_blas, reporting(progress, "thin plate") as tick:
        points, n_obs = inputs.distinct_points(source, threads, axes)
        name, budget = "the thin plate", Budget(n_obs, pilot=not settings.family.robust)
        banded = k is None and lam != 0 and correlation is None
        sizer = on_splines(name, axes, points, budget) if banded else None
        sizer = sizer or ThinPlateSizer(name, axes, points, k, budget)
        fitted, settings, left = fit_growing([sizer], run, source, settings, threads)
    return ThinPlateFit._of(
        fitted, settings, _scales=scales, _left=left, **bound_to(table, workers)
    )
