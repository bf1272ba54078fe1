"""Isotropic smoothing by thin plate regression splines."""

from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.fit import bound_to
from tablekit._core.labels.axes import Axes
from tablekit._core.sources.source import Source
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit.engine.basis_size import HUNGRY, STARVED, warn_of_cap
from tablekit.engine.irls import MAX_ITER, TOL
from tablekit.engine.radial_equations import in_modes, radial_equations
from tablekit.models import inputs
from tablekit.models.positions import split_columns
from tablekit.models.results.thin_plate import ThinPlateFit, fit_in_modes
from tablekit.terms.radial_basis import nullity, truncated_basis

_ALL_KNOTS = 2000  # up to this many distinct points all serve as knots, as in mgcv
_LARGEST_AUTOMATIC = 800
_TOO_WIDE = (
    "x spans too wide a range for a thin plate to resolve its close points; "
    "drop the far ones, transform x, or use smooth_points"
)


def thin_plate(
    x: Any,
    y: Any,
    *,
    k: int | None = None,
    lam: float | None = None,
    method: str = "reml",
    weights: Any = None,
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
    method, weights, tol, max_iter, workers, progress
        As in `smooth_table`.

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
    checks.choice("method", method, ("reml", "gcv"))
    tol, max_iter = checks.stopping(tol, max_iter)
    wanted = inputs.read_lam(Axes.bare((1,)), lam)
    columns, threads = split_columns(x), count_workers(workers)
    table, scales = inputs.read_points(columns, y, [False] * len(columns.columns), weights, None)
    free = nullity(len(scales))
    with table._naming_cells(), serial_blas, reporting(progress, "thin plate") as tick:
        points, n_obs = _distinct_points(table._source, threads)
        if len(points) <= free:
            raise ValueError(
                f"thin_plate needs more than {free} distinct points, and x has {len(points)}"
            )
        if k is not None and checks.integer("k", k, free + 1) > len(points):
            raise ValueError(f"k={k} is more than the {len(points)} distinct points; lower it")
        most = k or min(len(points), max(free + 2, min(n_obs // 2, free + _LARGEST_AUTOMATIC)))
        size = k or min(most, free + 200)
        while True:
            basis, root = truncated_basis(_knots(points, size), size)
            if not len(root):
                raise ValueError(_TOO_WIDE)
            equations = radial_equations(basis, table._source, threads, True)
            model = *in_modes(basis, root, equations.gram), wanted, method, (tol, max_iter, tick)
            fit = fit_in_modes(equations, *model, _scales=scales, **bound_to(table, workers))
            if len(fit.coef) < size // 2 and fit.edf > HUNGRY * len(fit.coef):
                raise ValueError(_TOO_WIDE)
            if size == most or fit.edf < HUNGRY * size:
                break
            size = min(2 * size, most)
    if (
        k is None
        and size < len(points)
        and fit.edf > STARVED * size
        and fit.scale > 1e-6 * equations.squares / n_obs
    ):
        warn_of_cap(size, "the thin plate")
    if not fit.converged:
        checks.warn_unconverged("the thin plate", fit.n_iter)
    return fit


def _distinct_points(source: Source, workers: int) -> tuple[Array, int]:
    points = np.concatenate(
        list(source.map(lambda block: np.column_stack(block.observed().codes), workers))
    )
    checks.require_observations(len(points), "y")
    order = np.argsort(points[:, 0])
    if (np.diff(points[order, 0]) == 0).any():
        order = np.lexsort(points.T[::-1])
    points = points[order]
    return points[np.append(True, (points[1:] != points[:-1]).any(axis=1))], len(points)


def _knots(points: Array, k: int) -> Array:
    """All the points, or one from each stretch of their sorted order."""
    count = len(points) if len(points) <= _ALL_KNOTS else min(len(points), max(1000, 4 * k))
    checks.require_memory(4.0 * count**2, f"k={k}", "lower k, or use smooth_points")
    edges = np.arange(count + 1) * len(points) // count
    return points[np.random.default_rng(0).integers(edges[:-1], edges[1:])]
