"""The result of a tensor-product smooth."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.display import Report, Summary, text
from tablekit._core.refusals import refuse_if
from tablekit._core.table import Table
from tablekit._core.threads import cached, serial_blas
from tablekit.engine import solvers
from tablekit.engine.irls import Fitted, Settings, Smoother
from tablekit.engine.tensor_equations import Equations, gaussian_equations
from tablekit.linalg._tensor import sparse_kron
from tablekit.models.positions import Sites
from tablekit.models.results.decomposition import Decomposition, decompose
from tablekit.models.results.export import to_nd_b_spline
from tablekit.models.results.surface import Surface, Writer
from tablekit.terms.axis_basis import Compiled
from tablekit.terms.bases import Factor, Whittaker
from tablekit.terms.rows import design_matrix
from tablekit.terms.tensor_basis import Space
from tablekit.terms.tensor_penalty import Penalty


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SmoothFit(Surface):
    """A fitted tensor-product smooth.

    Attributes
    ----------
    edf : float
        The effective degrees of freedom.
    scale : float
        The residual variance at unit weight, or the dispersion; 1 where the family fixes it.
    score : float
        The criterion that chose `lam`: the negative restricted log-likelihood, up to a constant
        that depends on the bases, or GCV. NaN if `lam` was fixed.
    n_obs, n_iter : int
    converged : bool
    solver : str
    """

    _bases: Sequence[Compiled]
    _equations: Equations
    _settings: Settings
    _capped: bool = False
    _pearson: float = np.nan  # the Pearson statistic per residual degree of freedom
    solver: str

    @classmethod
    def _of(cls, fitted: Fitted, settings: Settings, **rest: Any) -> "SmoothFit":
        at = fitted.solution
        if not fitted.converged:
            cure = "raise max_iter or tol"
            if fitted.family.known_scale:
                cure += "; all-zero counts and separated classes have no finite fit"
            checks.warn_unconverged("the smooth", fitted.n_iter, cure)
        fit = cls(
            _coef=at.equations.origin + at.step,
            _lam=np.where((settings.lam > 0) & (at.lam > 0), settings.lam, at.lam),
            _family=fitted.family,
            _equations=at.equations,
            _settings=settings,
            _pearson=fitted.pearson,
            edf=at.edf,
            scale=1.0 if fitted.family.known_scale else fitted.pearson,
            score=fitted.score,
            n_obs=fitted.n_obs,
            converged=fitted.converged,
            n_iter=fitted.n_iter,
            solver=fitted.solver,
            **rest,
        )
        vars(fit)["_solution"] = at
        return fit

    @cached
    def _solution(self) -> Any:
        """The factorisation, which a saved fit makes again."""
        penalty = Penalty(self._bases)
        solver = solvers.SOLVERS[self.solver](
            self._equations, penalty, self._threads, self._settings.seed
        )
        with serial_blas:
            return solver.factor(penalty.capped(self._lam, self._equations.weight))

    @cached
    def _covariance(self) -> Array:
        with serial_blas:
            return self._solution.covariance()

    @property
    def bases(self) -> tuple[Any, ...]:
        """The basis of each axis, with its size and knots filled in."""
        return tuple(basis.spec for basis in self._bases)

    @property
    def approximate(self) -> bool:
        """Whether `lam`, `edf` and standard errors rest on stochastic traces."""
        return not solvers.SOLVERS[self.solver].exact

    @property
    def theta(self) -> float | None:
        """The negative binomial's shape."""
        return getattr(self._family, "theta", None)

    def _space(self, sites: Sites, derivative: Any) -> Space:
        orders = self._orders(derivative)
        refuse_if(any(n and b.pieces is None for n, b in zip(orders, self._bases)), "derivative")
        return Space(self._bases, sites.levels, orders, np.nan)

    def _sites(self, x: Any, exposure: Any = None) -> Sites:
        sites = super()._sites(x, exposure)
        for axis, basis in enumerate(self._bases):
            if x is not None and isinstance(basis.spec, Whittaker):
                at = np.asarray((sites.levels or sites.table._source.codes)[axis])
                between = ~basis.find_levels(at)[1] & ~np.isnan(at)
                if between.any():
                    raise ValueError(
                        f"x has {at[between][0]:g} on {self._axes.title(axis)}, but a Whittaker "
                        "smooth is defined at its levels only; use Cubic to predict between them"
                    )
        return sites

    def _evaluator(self, sites: Sites, derivative: Any, coef: Array) -> Writer:
        return partial(self._space(sites, derivative).write, coef)

    def _variances(self, sites: Sites, derivative: Any) -> Writer:
        space = self._space(sites, derivative)
        if self.approximate and sites.table._source.size <= self._solution.EXACT_VARIANCES:
            return partial(self._solution.write_variances, space)
        return partial(space.write, self._covariance, squared=True)

    def _draws(self, count: int, rng: np.random.Generator) -> Array:
        return self._solution.draw(count, rng)

    def _exact_axes(self) -> list[bool]:
        return [isinstance(spec, Factor) for spec in self.bases]

    def _periods(self) -> list[tuple[float, float] | None]:
        return [getattr(spec, "period", None) for spec in self.bases]

    def decompose(self, x: Any = None) -> Decomposition:
        """Split the smooth, on the link scale, into a mean, main effects and an interaction.

        Averages are over the positions in `x` (by default the data's own), each axis by itself.
        On a table or grid an effect has one value per level; otherwise one per point.
        """
        sites = self._sites(x)
        with serial_blas:
            return decompose(
                self._coef, sites, self._space(sites, None), self._filled, self._threads
            )

    def design(self, x: Any = None, *, derivative: Any = None) -> Any:
        """The sparse matrix that maps ``coef.ravel()`` to the linear predictor at `x`, raveled."""
        sites = self._sites(x)
        source, space = sites.table._source, self._space(sites, derivative)
        entries = math.prod(b.pieces.powers.shape[2] if b.pieces else 1 for b in self._bases)
        checks.require_memory(3.0 * source.size * entries, "the design matrix", "pass fewer points")
        if source.long:
            return design_matrix(space.rows([np.asarray(code) for code in source.codes]))
        return sparse_kron([rows.sparse() for rows in space.rows([slice(None)] * source.ndim)])

    def penalties(self) -> list[Any]:
        """One sparse penalty per axis, before `lam`, in the order of ``coef.ravel()``."""
        penalty = Penalty(self._bases)
        return [penalty.sparse(axis) for axis in range(len(self._bases))]

    def refit(self, y: Any) -> Any:
        """Fit new responses at the same `lam`; a Gaussian fit reuses its factorisation.

        `y` has the shape of the data, or one more axis at the end for a list of fits.
        Cells that were missing stay missing.
        """
        tables, several = self._responses(y)
        with serial_blas:
            fits = [self._refitted(table) for table in tables]
        return fits if several else fits[0]

    def _refitted(self, table: Table) -> "SmoothFit":
        settings = replace(
            self._settings,
            lam=self._lam,
            family=self._family.frozen(),
            solver=self.solver,
        )
        smoother = Smoother(
            table._source, Space(self._bases, self._levels), settings, self._threads
        )
        with table._naming_cells():
            if settings.reweighted:
                fitted = smoother.run()
            else:
                equations = gaussian_equations(
                    table._source,
                    smoother.space,
                    self._solution.penalty,
                    self._threads,
                    self._equations,
                )
                fitted = smoother.reusing(self._solution, equations, self.solver)
        self._require_same_gaps(fitted.n_obs)
        kept = ("_axes", "_workers", "_form", "_bases", "_levels", "_scales", "_support")
        return self._of(
            fitted, settings, _table=table, **{name: getattr(self, name) for name in kept}
        )

    def to_scipy(self) -> Any:
        """The smooth, on the link scale, as a `scipy.interpolate.NdBSpline`.

        It agrees with `predict` outside the knots too. With a `Cyclic` axis it is NaN outside them.
        Dates count in days from 1970.
        """
        refuse_if(any(basis.pieces is None for basis in self._bases), "to_scipy")
        return to_nd_b_spline(self._coef, [basis.pieces for basis in self._bases])

    def summary(self) -> Summary:
        """A report of the bases, the smoothing parameters and the fit."""
        axes = Report({
            "axis": [text(axis if name is None else name) for axis, name in enumerate(self.names)],
            "basis": [type(spec).__name__ for spec in self.bases],
            "k": self._coef.shape,
            "lam": self._lam,
        })  # fmt: skip
        family, facts = self._family, {"edf": text(self.edf)}
        if family.linear:
            facts["residual sd"] = text(self.scale**0.5)
        else:
            facts["dispersion"] = (
                text(self._pearson) + " (Pearson; fixed at 1 in the fit)" * family.known_scale
            )
        if self.theta is not None:
            facts["theta"] = text(self.theta)
        if self.score == self.score:
            facts[f"{self._settings.method.upper()} score"] = text(self.score)
        facts["solver"] = self.solver + " (stochastic traces)" * self.approximate
        if self._capped:
            facts["note"] = "k is at its automatic cap, and a larger one would follow finer detail"
        lines = "\n".join(f"{name:<12} {value}" for name, value in facts.items())
        return Summary(f"{self!r}\n\n{axes}\n\n{lines}")

    def __repr__(self) -> str:
        loss = "robust" if self._family.robust else self._family.name
        size = " x ".join(map(str, self._coef.shape))
        state = "" if self.converged else ", NOT converged"
        facts = f"{self.n_obs:,} observations, {size} coefficients, edf {self.edf:.1f}"
        return f"SmoothFit: {loss}, {facts}{state}"
