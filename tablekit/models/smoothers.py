"""Tensor-product smooths of tables and of scattered points."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from tablekit._core.checks import Array
from tablekit._core.fit import bound_to
from tablekit._core.labels.axes import Axes, shown
from tablekit._core.refusals import refuse_if
from tablekit._core.table import as_table
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit._core.typing import PerAxis, Seed, TableLike
from tablekit.engine import solvers
from tablekit.engine.correlated.structure import keeps_band, tensor_model
from tablekit.engine.irls import Fitted, fit_model
from tablekit.engine.least_squares import MAX_ITER, TOL, Settings
from tablekit.engine.sizing.growth import fit_growing
from tablekit.engine.sizing.sizers import Budget, TensorSizer, planned_layout
from tablekit.engine.tensor_equations import UndeterminedLevel
from tablekit.models import inputs
from tablekit.models.correlation import AR1, along_axis, along_points
from tablekit.models.gam.building import MOST_DENSE
from tablekit.models.positions import Positions, split_columns
from tablekit.models.results.smooth import SmoothFit
from tablekit.terms import spacing
from tablekit.terms.bases import Basis, Factor, Placement, in_zone
from tablekit.terms.shape import read_shapes, shaped
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term

_FIRST_DENSE = 400  # coefficients that a smooth without a band starts with


def smooth_table(
    table: TableLike,
    *,
    coords: PerAxis = None,
    k: PerAxis = None,
    bases: PerAxis = None,
    lam: PerAxis = None,
    shape: PerAxis = None,
    method: str = "reml",
    penalty: str | None = None,
    weights: TableLike = None,
    family: str = "gaussian",
    exposure: TableLike = None,
    offset: TableLike = None,
    theta: float | None = None,
    robust: bool = False,
    correlation: AR1 | None = None,
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = None,
    workers: int | None = None,
    progress: Progress = None,
) -> SmoothFit:
    """Smooth a table with a tensor-product penalised spline, one `lam` per axis.

    The fit minimises the weighted sum of squares (or the deviance) plus, for each axis, `lam`
    times its roughness. A Gaussian fit reads the table once at a given `k`, and otherwise twice
    for each size that it tries; the rest of the cost depends on the number of coefficients alone.

    Options marked *per axis* take one value for all axes, a sequence, or a dict by axis name.

    Parameters
    ----------
    table : table_like
        Any number of axes, with levels in any order; dense or long. NaN marks a missing cell.
    coords : array_like, per axis, optional
        Where the levels lie. By default, labels that are or spell numbers or ISO dates; an ordered
        categorical's order; or, without labels, positions. Dates count in days.
    k : int, per axis, optional
        The number of coefficients. By default, enough for the data.
    bases : Cubic, Cyclic, PSpline, Whittaker or Factor, per axis, optional
    lam : float, per axis, optional
        Fixed smoothing parameters, in the data's units. Entries of None are chosen.
    shape : {"increasing", "decreasing", "convex", "concave"}, per axis, optional
        Which the fit then has along that axis, everywhere in the box, on the link scale.
    method : {"reml", "gcv"}
        How `lam` is chosen.
    penalty : {"levels", "integral", "knots"}, optional
        How one axis's roughness is summed over the others: along the table's own rows and
        columns (the default), over the whole box, or at the knots as mgcv's ``te`` does.
    weights : array_like, optional
        The precision of each cell; for ``"binomial"``, the number of trials.
    family : str
        ``"gaussian"``, ``"poisson"``, ``"quasipoisson"``, ``"binomial"``, ``"gamma"`` or
        ``"negative_binomial"``.
    exposure : array_like, optional
        What each count is a rate of.
    offset : array_like, optional
        Added to the smooth, on the link scale.
    theta : float, optional
        The negative binomial's shape; by default it is estimated.
    robust : bool
        Use the bisquare loss, so that outliers spoil neither the fit nor `lam`.
    correlation : AR1, optional
        Errors that are autoregressive along an axis.
    solver : {"auto", "diagonal", "banded", "iterative"}
    tol : float
        Stop when a step would move the fit by about this many standard errors.
    max_iter : int
    rng : seed or Generator, optional
        For the iterative solver's traces.
    workers, progress
        As in `median_polish`.

    Returns
    -------
    SmoothFit

    Examples
    --------
    >>> x = np.linspace(0, 3, 40)
    >>> truth = np.outer(np.sin(x), np.cos(x))
    >>> noisy = np.random.default_rng(0).normal(truth, 0.2)
    >>> fit = tk.smooth_table(noisy)
    >>> bool(np.std(fit.fitted() - truth) < 0.04), round(fit.scale**0.5, 1)
    (True, 0.2)
    """
    settings = inputs.read_settings(
        family=family,
        theta=theta,
        robust=robust,
        exposure=exposure,
        method=method,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        rng=rng,
    )
    table = as_table(table, weights, exposure)._with("offset", offset)
    refuse_if(table._source.exposure is not None and not settings.family.counts, "exposure")
    specs, wanted = _read_options(table._axes, k, bases, lam, penalty, solver, not table._long)
    with table._naming_cells():
        located = inputs.locate_table(table, specs, coords, count_workers(workers))
        settings = along_axis(correlation, settings, located.positions, count_workers(workers))
    shapes = read_shapes(table._axes, specs, shape)
    return _smooth(located, specs, wanted, shapes, penalty or "levels", settings, workers, progress)


def smooth_points(
    x: TableLike,
    y: TableLike,
    *,
    k: PerAxis = None,
    bases: PerAxis = None,
    lam: PerAxis = None,
    shape: PerAxis = None,
    method: str = "reml",
    penalty: str | None = None,
    weights: TableLike = None,
    family: str = "gaussian",
    exposure: TableLike = None,
    offset: TableLike = None,
    theta: float | None = None,
    robust: bool = False,
    correlation: AR1 | None = None,
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = None,
    workers: int | None = None,
    progress: Progress = None,
) -> SmoothFit:
    """Smooth scattered points with a tensor-product penalised spline, one `lam` per axis.

    No design matrix is formed: each point costs ``10**axes`` operations, once.

    Parameters
    ----------
    x : array_like or dataframe, shape (n,) or (n, axes)
        Numbers or dates; labels on a `Factor` axis. A point with NaN is missing.
    y : array_like, shape (n,)
    penalty : {"integral", "levels", "knots"}, optional
        The default is ``"integral"``.
    k, bases, lam, shape, method, weights, family, exposure, offset, theta, robust
        As in `smooth_table`.
    correlation, solver, tol, max_iter, rng, workers, progress
        Likewise.

    Returns
    -------
    SmoothFit

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 3, (2000, 2))
    >>> fit = tk.smooth_points(x, rng.normal(np.sin(x[:, 0]) * x[:, 1], 0.1), k=12)
    >>> fit.predict([[np.pi / 2, 2]]).round(1)
    array([2.])
    """
    settings = inputs.read_settings(
        family=family,
        theta=theta,
        robust=robust,
        exposure=exposure,
        method=method,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        rng=rng,
    )
    columns = split_columns(x)
    if not columns.columns:
        raise ValueError("x has no columns; it needs one for each axis")
    axes = Axes.of_points(columns.names)
    specs, wanted = _read_options(axes, k, bases, lam, penalty, solver, gridded=False)
    factors = [isinstance(spec, Factor) for spec in specs]
    table, scales = inputs.read_points(columns, y, factors, weights, exposure, offset)
    with table._naming_cells():
        table, settings = along_points(
            correlation, settings, table, columns, count_workers(workers)
        )
        distinct = inputs.distinct_coordinates(table._source, count_workers(workers))
    located = inputs.Located(Positions(table, None), scales, distinct)
    shapes = read_shapes(axes, specs, shape)
    return _smooth(
        located, specs, wanted, shapes, penalty or "integral", settings, workers, progress
    )


def _read_options(
    axes: Axes,
    k: PerAxis,
    bases: PerAxis,
    lam: PerAxis,
    penalty: str | None,
    solver: str,
    gridded: bool,
) -> tuple[list[Basis], Array]:
    specs = inputs.read_bases(axes, k, bases, penalty)
    if len(specs) > 2:
        sizes = [getattr(spec, "k", 1) or 2 for spec in specs]
        solvers.require_room(planned_layout(specs, sizes), solver, gridded)
    return specs, inputs.read_lam(axes, lam)


def _smooth(
    located: inputs.Located,
    specs: Sequence[Basis],
    lam: Array,
    shapes: Sequence[str | None],
    penalty: str,
    settings: Settings,
    workers: int | None,
    progress: Progress,
) -> SmoothFit:
    table, levels = located.positions
    source, threads = table._source, count_workers(workers)
    specs = [in_zone(spec, scale.zone) for spec, scale in zip(specs, located.scales)]
    longest = spacing.IN_PLAIN_CUBIC if len(specs) == 1 else spacing.IN_PRODUCT
    placements = [
        Placement(
            table._axes.title(axis),
            distinct,
            distinct if levels is None else levels[axis],
            penalty,
            longest,
        )
        for axis, distinct in enumerate(located.distinct)
    ]

    def budget() -> Budget:
        n_obs, series = inputs.count_observations(source, threads), settings.correlation
        if series is not None and not keeps_band(series, specs):
            return Budget(n_obs, _FIRST_DENSE, MOST_DENSE)
        # A complete table is quick at any size, and a robust fit rejects what it cannot follow.
        quick = levels is not None and n_obs == source.size and settings.family.least_squares
        return Budget(n_obs, pilot=not (quick or settings.family.robust))

    def run(terms: list[Term], settings: Settings) -> Fitted:
        model = tensor_model(
            shaped(cast(Tensor, terms[0]), shapes), lam, levels, settings.correlation
        )
        return fit_model(source, model, settings, threads, tick)

    lines = {
        placements[axis].title: partial(along_axis, AR1(axis), settings, located.positions, threads)
        for axis, spec in enumerate(specs)
        if levels and len(levels) > 1 and not isinstance(spec, Factor)
    }
    require_room = partial(solvers.require_room, asked=settings.solver, gridded=not source.long)
    with table._naming_cells(), serial_blas, reporting(progress, "smooth") as tick:
        sizer = TensorSizer("smooth", range(len(specs)), specs, placements, budget, require_room)
        try:
            fitted, settings, left = fit_growing([sizer], run, source, settings, threads, lines)
        except UndeterminedLevel as error:
            message, places = error.args
            named = []
            for axis, x in places.items():
                labels = located.scales[axis].labels if located.scales[axis].by_label else None
                named.append(
                    f"{shown(x if labels is None else labels[int(x)])} of {table._axes.title(axis)}"
                )
            raise ValueError(f"at level {', '.join(named)}, {message}; drop that level") from None
    shared = {"_levels": levels, "_scales": located.scales, "_left": left}
    return SmoothFit._of(fitted, settings, **shared, **bound_to(table, workers))
