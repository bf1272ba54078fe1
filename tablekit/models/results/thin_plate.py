"""A fitted thin plate spline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.display import Summary, text
from tablekit._core.typing import PerAxis, TableLike
from tablekit.engine.bordered import covariance
from tablekit.engine.bordered.design import Design
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.model import Writer
from tablekit.models.positions import Positions
from tablekit.models.results.summaries import facts_of, headline_of
from tablekit.models.results.surface import Surface
from tablekit.terms.rows import design_matrix
from tablekit.terms.tensor import Tensor
from tablekit.terms.thin_plate import ThinPlate

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ThinPlateFit(Surface):
    """A fitted thin plate spline: a `SmoothFit` without `decompose` and `to_scipy`.

    Its `coef` is flat, whether the basis is radial or a tensor of splines.
    """

    _model: BorderedModel

    @property
    def _term(self) -> ThinPlate | Tensor:
        (term,) = self._model.terms
        assert isinstance(term, ThinPlate | Tensor)
        return term

    @property
    def bases(self) -> tuple[str]:
        """A description of the basis."""
        splines = ", on cubic splines" * isinstance(self._term, Tensor)
        return (f"thin plate, k={len(self._coef)}{splines}",)

    def _design(self, derivative: PerAxis) -> Design:
        return Design(self._model.terms, self._model.columns, self._orders(derivative))

    def _evaluator(self, positions: Positions, derivative: PerAxis, coef: Array) -> Writer:
        return self._design(derivative).writer(coef, positions.levels)

    def _variances(self, positions: Positions, derivative: PerAxis) -> Writer:
        design = self._design(derivative)
        return covariance.of_values(self._solution, design, slice(None), positions.levels)

    def design(self, x: TableLike = None, *, derivative: PerAxis = None) -> csr_array:
        """The matrix that maps `coef` to the smooth at `x`; for a radial basis, sparse in name."""
        from scipy import sparse

        (table, levels), design = self._positions(x), self._design(derivative)
        size = table._source.size
        checks.require_memory(
            3.0 * size * design.n_entries, "the design matrix", "pass fewer points"
        )
        given: Sequence[Array] = table._source.codes
        given = given if levels is None else np.meshgrid(*levels, indexing="ij")
        points = [np.ravel(one) for one in given]
        runs = (design.factors(0, [one[run] for one in points]) for run in design.runs(size))
        return sparse.vstack(list(map(design_matrix, runs)), format="csr")

    def penalties(self) -> list[csr_array]:
        """The one penalty, before `lam`."""
        from scipy import sparse

        if isinstance(self._term, Tensor):
            return [self._term.penalty.sparse(0)]
        return [sparse.diags_array(self._term.roughness, format="csr")]

    def summary(self) -> Summary:
        """A report of the fit."""
        return Summary(f"{self!r}\n\n{facts_of(self, lam=text(self._lam[0]))}")

    def __repr__(self) -> str:
        return headline_of(self, f"k={len(self._coef)}", plain="")
