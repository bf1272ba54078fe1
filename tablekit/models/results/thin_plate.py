"""A fitted thin plate spline."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.display import Summary, text
from tablekit._core.fit import bound_to
from tablekit._core.sources.blocks import Block
from tablekit._core.threads import even_slices, serial_blas
from tablekit.engine.irls import TOL
from tablekit.engine.radial_equations import RUN, RadialEquations, radial_equations
from tablekit.engine.selection import Criterion, Search
from tablekit.engine.solvers.diagonal import Diagonalised
from tablekit.models.positions import Sites, coordinates_of
from tablekit.models.results.surface import Surface, Writer
from tablekit.terms.radial_basis import RadialBasis
from tablekit.terms.tensor_penalty import Spectrum


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThinPlateFit(Surface):
    """A fitted thin plate spline: a `SmoothFit` without `decompose` and `to_scipy`.

    Its one basis is orthonormal under the data's weights, and makes the penalty diagonal.
    """

    _basis: RadialBasis
    _roughness: Array
    _evaluating = serial_blas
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
                finish(basis.times(x[run], weights, orders)) for run in even_slices(len(x), RUN)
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
            basis.times(points[run], basis.mixing, orders) for run in even_slices(len(points), RUN)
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
                equations = radial_equations(self._basis, table._source, self._threads, False)
                fits.append(
                    fit_in_modes(
                        equations, *model, _scales=self._scales, **bound_to(table, self._workers)
                    )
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


def fit_in_modes(
    equations: RadialEquations,
    basis: RadialBasis,
    roughness: Array,
    lam: Array,
    method: str,
    control: Any,
    **rest: Any,
) -> ThinPlateFit:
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
