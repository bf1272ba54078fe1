"""The result of a tensor-product smooth."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.display import Report, Summary, text
from tablekit._core.refusals import refuse_if
from tablekit._core.threads import serial_blas
from tablekit._core.typing import PerAxis, TableLike
from tablekit.engine.model import TensorModel, Writer
from tablekit.engine.solvers.iterative import IterativeSolution
from tablekit.linalg._tensor import sparse_kron
from tablekit.models.positions import Positions
from tablekit.models.results import beyond
from tablekit.models.results.decomposition import Decomposition, decompose
from tablekit.models.results.export import to_nd_b_spline
from tablekit.models.results.summaries import facts_of, headline_of
from tablekit.models.results.surface import Surface
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Basis, Factor, Whittaker
from tablekit.terms.rows import design_matrix
from tablekit.terms.tensor_basis import TensorBasis

if TYPE_CHECKING:
    from scipy.interpolate import NdBSpline
    from scipy.sparse import csr_array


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
        that depends on the bases and on how they are solved, or GCV.
        NaN if `lam` was fixed.
    rho : float or None
        The correlation at one step, under `AR1`.
    n_obs, n_iter : int
    converged : bool
    solver : str
    """

    _model: TensorModel

    @property
    def _bases(self) -> Sequence[AxisBasis]:
        return self._model.structure.bases

    @cached_property
    def _covariance(self) -> Array:
        with serial_blas:
            return self._solution.covariance()

    @property
    def bases(self) -> tuple[Basis, ...]:
        """The basis of each axis, with its size and knots filled in."""
        return tuple(basis.spec for basis in self._bases)

    def _space(self, positions: Positions, derivative: PerAxis) -> TensorBasis:
        orders = self._orders(derivative)
        refuse_if(any(n and b.pieces is None for n, b in zip(orders, self._bases)), "derivative")
        return TensorBasis(self._bases, positions.levels, orders, np.nan)

    def _positions(
        self, x: TableLike, exposure: TableLike = None, offset: TableLike = None
    ) -> Positions:
        positions = super()._positions(x, exposure, offset)
        for axis, basis in enumerate(self._bases):
            if x is not None and isinstance(basis.spec, Whittaker):
                at = np.asarray((positions.levels or positions.table._source.codes)[axis])
                between = ~basis.find_levels(at)[1] & ~np.isnan(at)
                if between.any():
                    raise ValueError(
                        f"x has {at[between][0]:g} on {self._axes.title(axis)}, but a Whittaker "
                        "smooth is defined at its levels only; use Cubic to predict between them"
                    )
        return positions

    def _evaluator(self, positions: Positions, derivative: PerAxis, coef: Array) -> Writer:
        return partial(self._space(positions, derivative).write, coef)

    def _variances(self, positions: Positions, derivative: PerAxis) -> Writer:
        space = self._space(positions, derivative)
        solution, count = self._solution, positions.table._source.size
        if isinstance(solution, IterativeSolution) and count <= solution.EXACT_VARIANCES:
            straight: Writer = partial(solution.write_variances, space)
        else:
            straight = partial(space.write, self._covariance, squared=True)
        return beyond.widened(straight, self._splines(space.derivative), positions.levels)

    def _drawn(self, positions: Positions, coef: Array, rng: np.random.Generator) -> Writer:
        straight, splines = self._evaluator(positions, None, coef), self._splines(())
        return beyond.bent(straight, splines, positions.levels, self.scale, rng)

    def _splines(self, orders: Sequence[int]) -> list[beyond.Spline]:
        columns = range(len(self._bases))
        return beyond.splines_of(self._model.terms, [self._solution.lam], columns, orders)

    def _exact_axes(self) -> list[bool]:
        return [isinstance(spec, Factor) for spec in self.bases]

    def _periods(self) -> list[tuple[float, float] | None]:
        return [getattr(spec, "period", None) for spec in self.bases]

    def decompose(self, x: TableLike = None) -> Decomposition:
        """Split the smooth, on the link scale, into a mean, main effects and an interaction.

        Averages are over the positions in `x` (by default the data's own), each axis by itself.
        On a table or grid an effect has one value per level; otherwise one per point.
        """
        positions = self._positions(x)
        with serial_blas:
            return decompose(
                self._coef, positions, self._space(positions, None), self._filled, self._threads
            )

    def design(self, x: TableLike = None, *, derivative: PerAxis = None) -> csr_array:
        """The sparse matrix that maps ``coef.ravel()`` to the linear predictor at `x`, raveled."""
        positions = self._positions(x)
        source, space = positions.table._source, self._space(positions, derivative)
        entries = math.prod(b.pieces.powers.shape[2] if b.pieces else 1 for b in self._bases)
        checks.require_memory(3.0 * source.size * entries, "the design matrix", "pass fewer points")
        if source.long:
            return design_matrix(space.rows([np.asarray(code) for code in source.codes]))
        return sparse_kron([rows.sparse() for rows in space.rows([slice(None)] * source.ndim)])

    def penalties(self) -> list[csr_array]:
        """One sparse penalty per axis, before `lam`, in the order of ``coef.ravel()``."""
        return [self._model.structure.sparse(axis) for axis in range(len(self._bases))]

    def to_scipy(self) -> NdBSpline:
        """The smooth, on the link scale, as a `scipy.interpolate.NdBSpline`.

        It agrees with `predict` outside the knots too. With a `Cyclic` axis it is NaN outside them.
        Dates count in days from 1970.
        """
        refuse_if(any(basis.pieces is None for basis in self._bases), "to_scipy")
        shortened = [basis.places is not None for basis in self._bases]
        return to_nd_b_spline(self._coef, [basis.pieces for basis in self._bases], shortened)

    def summary(self) -> Summary:
        """A report of the bases, the smoothing parameters and the fit."""
        axes = Report({
            "axis": [text(axis if name is None else name) for axis, name in enumerate(self.names)],
            "basis": [type(spec).__name__ for spec in self.bases],
            "k": self._coef.shape,
            "lam": self._lam,
        })  # fmt: skip
        shapes = enumerate(getattr(self._model.terms[0], "shapes", ()))
        held = [f"{shape} along {self._axes.title(axis)}" for axis, shape in shapes if shape]
        return Summary(f"{self!r}\n\n{axes}\n\n{facts_of(self, shape='; '.join(held))}")

    def __repr__(self) -> str:
        return headline_of(self, f"{' x '.join(map(str, self._coef.shape))} coefficients")
