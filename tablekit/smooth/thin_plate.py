"""Isotropic smoothing by thin plate regression splines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.axes import Axes
from tablekit._core.blocks import Block, CodedBlock
from tablekit._core.checks import EPS, Array
from tablekit._core.display import Summary, text
from tablekit._core.fit import bound_to
from tablekit._core.sources import Source
from tablekit._core.threads import Progress, count_workers, even_slices, reporting, serial_blas
from tablekit.linalg._kronecker import modes_of
from tablekit.smooth import inputs
from tablekit.smooth.equations import Undetermined
from tablekit.smooth.fitting import MAX_ITER, TOL
from tablekit.smooth.penalty import Spectrum
from tablekit.smooth.radial_basis import RadialBasis, nullity, truncated_basis
from tablekit.smooth.selection import Criterion, Search
from tablekit.smooth.sites import Sites, coordinates_of, split_columns
from tablekit.smooth.sizing import HUNGRY, STARVED, warn_of_cap
from tablekit.smooth.solvers.diagonal import Diagonalised
from tablekit.smooth.surface import Surface, Writer

_ALL_KNOTS = 2000  # up to this many distinct points all serve as knots, as in mgcv
_LARGEST_AUTOMATIC = 800
_TOO_WIDE = (
    "x spans too wide a range for a thin plate to resolve its close points; "
    "drop the far ones, transform x, or use smooth_points"
)
_RUN = 256  # points whose radial functions stay in cache
_BLOCK = 2**12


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
) -> "ThinPlateFit":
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
            equations = _equations(basis, table._source, threads, True)
            model = *_in_modes(basis, root, equations.gram), wanted, method, (tol, max_iter, tick)
            fit = _fit(equations, *model, _scales=scales, **bound_to(table, workers))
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


def _points(block: CodedBlock) -> Array:
    return np.column_stack(block.codes)


def _distinct_points(source: Source, workers: int) -> tuple[Array, int]:
    points = np.concatenate(list(source.map(lambda block: _points(block.observed()), workers)))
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


def _sums(
    source: Source,
    workers: int,
    function: Callable[[Array, Array, Array], Sequence[Any]],
    run_length: int,
) -> list[Any]:
    """Totals of ``function(x, y, root of weight)`` over runs of points."""

    def one(block: CodedBlock) -> list[Any]:
        block = block.observed()
        x, root = (
            _points(block),
            np.ones(len(block.values)) if block.weights is None else block.weights**0.5,
        )
        runs = (
            function(x[run], block.values[run], root[run])
            for run in even_slices(len(x), run_length)
        )
        return _added(runs)

    return _added(source.map(one, workers, cells=_BLOCK))


def _added(parts: Any) -> list[Any]:
    totals = list(next(parts))
    for part in parts:
        totals = [total + own for total, own in zip(totals, part)]
    return totals


class _Equations(NamedTuple):
    """For the data less their best polynomial, whose coefficients are `trend`."""

    gram: Any  # of the mixed functions; None if it was not asked for
    rhs: Array  # of the raw functions
    squares: float
    trend: Array
    total: float  # the squares of the data themselves
    n_obs: int


def _equations(basis: RadialBasis, source: Source, workers: int, with_gram: bool) -> _Equations:
    def of_trend(x: Array, y: Array, weight: Array) -> Sequence[Any]:
        design, y = basis.polynomials(basis.scaled(x)) * weight[:, None], y * weight
        return design.T @ design, y @ design, y @ y, len(y)

    def of_all(x: Array, y: Array, weight: Array) -> Sequence[Any]:
        radial, polynomials = basis.raw(x)
        left = (y - polynomials @ trend) * weight
        rhs = np.append(left * weight @ radial, left * weight @ polynomials)
        if not with_gram:
            return 0, rhs, left @ left
        design = basis.mixed(radial, polynomials, basis.mixing) * weight[:, None]
        return design.T @ design, rhs, left @ left

    with np.errstate(invalid="ignore", over="ignore"):
        gram, rhs, total, n_obs = _sums(source, workers, of_trend, _BLOCK)
    if not math.isfinite(total):
        source.refuse_infinite(workers, "y")
    scale = 1 / np.sqrt(gram.diagonal().clip(1e-300))
    if np.linalg.eigvalsh(gram * scale * scale[:, None])[0] < 1e-12:
        raise Undetermined("the points lie on a line or a plane, or one is very far from the rest")
    trend = np.linalg.solve(gram, rhs)
    return _Equations(*_sums(source, workers, of_all, _RUN), trend, total, n_obs)  # type: ignore[call-arg]


def _in_modes(basis: RadialBasis, root: Array, gram: Array) -> tuple[RadialBasis, Array]:
    """The same span, in functions that the data make orthonormal and the penalty diagonal."""
    scale = 1 / np.sqrt(gram.diagonal())
    gram = gram * scale * scale[:, None]
    # Knots that nearly coincide leave directions that only the penalty holds.
    gram[np.diag_indices(len(root))] += 1e-13
    modes = modes_of(root * scale, gram, root.shape[1] - len(root))
    return basis._replace(mixing=basis.mixing * scale @ modes.vectors), modes.values


def _fit(
    equations: _Equations,
    basis: RadialBasis,
    roughness: Array,
    lam: Array,
    method: str,
    control: Any,
    **rest: Any,
) -> "ThinPlateFit":
    _, raw, squares, trend, total, n_obs = equations
    rhs, free, (tol, max_iter, tick) = raw @ basis.mixing, len(trend), control
    pilot = np.linalg.solve(basis.mixing[-free:, -free:], trend)
    criterion = Criterion(method, float(squares), n_obs, free, (256 * EPS) ** 2 * total)
    log_range = -np.log(roughness[[0]]) - 1, -np.log(roughness[[-free - 1]]) + 2

    def factor(lam: Array) -> Diagonalised:
        return Diagonalised(
            1.0, Spectrum([roughness], lam.clip(max=math.exp(log_range[1][0] + 40))), rhs, lam
        )

    at, converged, n_iter = Search(factor, criterion, lam, log_range, tol, tick).run(max_iter)
    edf = float(np.sum(1 / at.diagonal))
    left = max(squares - at.explained - at.roughness.sum(), 0.0)
    return ThinPlateFit(
        _coef=at.amounts + np.pad(pilot, (len(rhs) - free, 0)),
        _lam=at.lam,
        _basis=basis,
        _roughness=roughness,
        edf=edf,
        scale=float(left / (n_obs - edf)) if n_obs - edf > 1e-6 else np.nan,
        score=criterion.score(at) if np.isnan(lam[0]) else np.nan,
        n_obs=n_obs,
        converged=converged,
        n_iter=n_iter,
        **rest,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThinPlateFit(Surface):
    """A fitted thin plate spline: a `SmoothFit` without `decompose` and `to_scipy`.

    Its one basis is orthonormal under the data's weights, and makes the penalty diagonal.
    """

    _basis: RadialBasis
    _roughness: Array
    solver = "diagonal"
    approximate = False

    @property
    def bases(self) -> tuple[str]:
        """A description of the basis."""
        return (f"thin plate, k={len(self._coef)}",)

    @property
    def _deviations(self) -> Array:
        return np.asarray((1 + np.minimum(self._lam[0] * self._roughness, 1e300)) ** -0.5)

    def _writer(
        self, sites: Sites, derivative: Any, weights: Array, finish: Callable[[Array], Array]
    ) -> Writer:
        basis, levels, orders = self._basis, sites.levels, self._orders(derivative)

        def write(block: Block, out: Array) -> None:
            x = np.column_stack(
                [one.ravel() for one in np.broadcast_arrays(*coordinates_of(block, levels))]
            )
            runs = [
                finish(basis.times(x[run], weights, orders)) for run in even_slices(len(x), _RUN)
            ]
            out[...] = np.concatenate(runs).reshape(out.shape)

        return write

    def _evaluator(self, sites: Sites, derivative: Any, coef: Array) -> Writer:
        return self._writer(sites, derivative, self._basis.mixing @ coef, lambda values: values)

    def _variances(self, sites: Sites, derivative: Any) -> Writer:
        spread = self._basis.mixing * self._deviations
        return self._writer(sites, derivative, spread, lambda rows: np.sum(rows**2, axis=1))

    def _draws(self, count: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((count, len(self._coef))) * self._deviations

    def design(self, x: Any = None, *, derivative: Any = None) -> Any:
        """The matrix that maps `coef` to the smooth at `x`. It is sparse in format only."""
        from scipy import sparse

        sites, basis, orders = self._sites(x), self._basis, self._orders(derivative)
        source = sites.table._source
        checks.require_memory(
            3.0 * source.size * len(self._coef), "the design matrix", "pass fewer points"
        )
        given = source.codes if sites.levels is None else np.meshgrid(*sites.levels, indexing="ij")
        points = np.column_stack([np.ravel(one) for one in given])
        runs = [
            basis.times(points[run], basis.mixing, orders) for run in even_slices(len(points), _RUN)
        ]
        return sparse.csr_array(np.concatenate(runs))

    def penalties(self) -> list[Any]:
        """The one penalty, before `lam`."""
        from scipy import sparse

        return [sparse.diags_array(self._roughness, format="csr")]

    def refit(self, y: Any) -> Any:
        """Fit new responses at the same `lam`, as `SmoothFit.refit`."""
        tables, several = self._responses(y)
        fits = []
        for table in tables:
            with table._naming_cells(), serial_blas:
                model = self._basis, self._roughness, self._lam, "reml", (TOL, 1, lambda: None)
                equations = _equations(self._basis, table._source, self._threads, False)
                fits.append(
                    _fit(equations, *model, _scales=self._scales, **bound_to(table, self._workers))
                )
            self._require_same_gaps(fits[-1].n_obs)
        return fits if several else fits[0]

    def summary(self) -> Summary:
        """A report of the fit."""
        facts = {
            "lam": self._lam[0],
            "edf": self.edf,
            "residual sd": self.scale**0.5,
            "score": self.score,
        }
        return Summary(
            f"{self!r}\n\n"
            + "\n".join(f"{name:<12} {text(v)}" for name, v in facts.items() if v == v)
        )

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT converged"
        facts = f"{self.n_obs:,} observations, k={len(self._coef)}, edf {self.edf:.1f}"
        return f"ThinPlateFit: {facts}{state}"
