"""Isotropic smoothing by thin plate regression splines."""

from tablekit._core.fit import bound_to
from tablekit._core.labels.axes import Axes
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit._core.typing import TableLike
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.equations import Undetermined
from tablekit.engine.irls import Fitted, fit_model
from tablekit.engine.least_squares import MAX_ITER, TOL, Settings
from tablekit.engine.sizing.growth import fit_growing
from tablekit.engine.sizing.sizers import Budget, ThinPlateSizer
from tablekit.models import inputs
from tablekit.models.correlation import AR1, along_points
from tablekit.models.positions import split_columns
from tablekit.models.results.thin_plate import ThinPlateFit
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

    Use it when the axes share a unit, as on a map. The cost is about ``n * k * max(1000, 4 * k)``.

    Parameters
    ----------
    x : array_like or dataframe, shape (n,) or (n, axes)
    y : array_like, shape (n,)
    k : int, optional
        The rank, including the unpenalised polynomials. By default, enough for the data.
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
        model = BorderedModel(terms, [wanted], axes)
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
        sizer = ThinPlateSizer("the thin plate", axes, points, k, Budget(n_obs))
        fitted, settings, left = fit_growing([sizer], run, source, settings, threads)
    return ThinPlateFit._of(
        fitted, settings, _scales=scales, _left=left, **bound_to(table, workers)
    )
