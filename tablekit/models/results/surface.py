"""What a fit of one smooth offers, whatever its basis."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.fit import frozen
from tablekit._core.sources.overlap import traces_of
from tablekit._core.table import Table
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Labelled, PerAxis, Seed, TableLike, Writable
from tablekit.engine.irls import refit
from tablekit.engine.least_squares import LeastSquares
from tablekit.models.positions import Positions, read_positions
from tablekit.models.results.base import ModelFit
from tablekit.models.results.domain import Domain, domains_of
from tablekit.models.results.support import Support


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Surface(ModelFit):
    _support: Support | None = None  # worked out when first needed

    @property
    def coef(self) -> Array:
        """The coefficients; for a tensor product, with one axis per basis."""
        return frozen(self._coef)

    @property
    def lam(self) -> Array:
        """The smoothing parameters, one per axis; zero where nothing is penalised."""
        return frozen(self._lam)

    @property
    def domain(self) -> tuple[Domain, ...]:
        """Where the smooth is defined: a `Domain` for each axis."""
        domains = domains_of(self._model.terms[0], range(len(self._scales)), self._scales)
        if self._levels is None:
            return tuple(domains)
        return tuple(replace(one, levels=frozen(x)) for one, x in zip(domains, self._levels))

    def _exact_axes(self) -> list[bool]:
        """The axes along which being near data counts for nothing."""
        return [False] * len(self._scales)

    def _periods(self) -> list[tuple[float, float] | None]:
        return [None] * len(self._scales)

    def _positions(
        self, x: TableLike, exposure: TableLike = None, offset: TableLike = None
    ) -> Positions:
        if x is not None:
            positions = read_positions(x, self._axes, self._scales)
        elif self._table is None and "long" in self._form:
            raise ValueError("a saved fit leaves its observations behind; pass x")
        else:
            positions = Positions(
                self._blank() if self._table is None else self._table, self._levels
            )
        return self._scaled(positions, exposure, offset)

    def _observations(self, data: TableLike, exposure: TableLike, values: bool) -> Positions:
        if self._levels is not None or data is None:
            return Positions((self._data if values else self._cells)(data, exposure), self._levels)
        if not isinstance(data, tuple) or len(data) not in (2, 3):
            raise TypeError("data for a fit to points is (x, y) or (x, y, weights)")
        table = self._positions(data[0], exposure).table._with("weights", (*data, None)[2])
        table = table._replacing(values=table._matching(data[1], "y"))._guarding(traces_of(data[1]))
        return Positions(table, None)

    def predict(
        self,
        x: TableLike = None,
        *,
        derivative: PerAxis = None,
        link: bool = False,
        exposure: TableLike = None,
        offset: TableLike = None,
        out: Writable | None = None,
    ) -> Labelled:
        """The mean, per unit of exposure and with no offset unless those are given.

        Parameters
        ----------
        x : points or `grid`, optional
            Points have one row each; a dataframe's columns are matched by name.
            By default, the data's own.
        derivative : int, per axis, optional
            The order of derivative along each axis.
        link : bool
            Give the linear predictor in place of the mean.
        exposure, offset, out : array_like, optional
        """
        return self._predicted(self._positions(x, exposure, offset), derivative, link, out)

    def standard_error(
        self,
        x: TableLike = None,
        *,
        derivative: PerAxis = None,
        link: bool = False,
        exposure: TableLike = None,
        offset: TableLike = None,
        out: Writable | None = None,
    ) -> Labelled:
        """The Bayesian standard error of `predict`, given `lam`. The arguments are the same."""
        return self._standard_error(self._positions(x, exposure, offset), derivative, link, out)

    def interval(
        self,
        x: TableLike = None,
        level: float = 0.95,
        *,
        kind: str = "mean",
        derivative: PerAxis = None,
        link: bool = False,
        exposure: TableLike = None,
        offset: TableLike = None,
    ) -> tuple[Labelled, Labelled]:
        """Lower and upper pointwise bounds for the mean, built on the link scale.

        ``kind="observation"`` includes the noise: at unit weight for new `x`, else at the data's.
        """
        return self._interval(self._positions(x, exposure, offset), level, kind, derivative, link)

    def sample(
        self,
        x: TableLike = None,
        size: int = 1,
        *,
        link: bool = False,
        exposure: TableLike = None,
        offset: TableLike = None,
        rng: Seed = None,
    ) -> Array:
        """Draws of the whole mean from its posterior, given `lam`, along a new first axis.

        The result is a plain array.
        """
        return self._sample(self._positions(x, exposure, offset), size, link, rng)

    def _known_support(self) -> Support:
        if self._support is None:
            positions = Positions(self._data(), self._levels)
            support = Support.of(
                positions, self._exact_axes(), self._periods(), self.n_obs, self._threads
            )
            object.__setattr__(self, "_support", support)
        return self._support  # type: ignore[return-value]

    def supported(self, x: TableLike = None) -> Labelled:
        """Whether data lie near each point.

        Near means within about 5% of each axis's range, or the data's own spacing if that is wider.
        """
        positions = self._positions(x)
        return self._filled(positions, self._known_support().writer(positions)) > 0

    def __getstate__(self) -> dict[str, object]:
        self._known_support()
        return super().__getstate__()

    def refit(self, y: TableLike) -> Self | list[Self]:
        """Fit new responses at the same `lam`; a Gaussian fit reuses its factorisation.

        `y` has the shape of the data, or one more axis at the end for a list of fits.
        Cells that were missing stay missing.
        """
        tables, several = self._responses(y)
        with serial_blas:
            fits = [self._refitted(table) for table in tables]
        return fits if several else fits[0]

    def _refitted(self, table: Table) -> Self:
        settings = replace(self._settings, family=self._family.frozen(), solver=self.solver)
        fitter = LeastSquares(self._model.at(self._lam), settings, self._threads)
        with table._naming_cells():
            fitted = refit(table._source, fitter, self._solution)
        if fitted.n_obs != self.n_obs:
            raise ValueError(
                "y is missing where the data were not; refit needs the same cells, so fit afresh"
            )
        kept = ("_axes", "_workers", "_form", "_levels", "_scales", "_support")
        return self._of(
            fitted, settings, _table=table, **{name: getattr(self, name) for name in kept}
        )

    def _responses(self, y: TableLike) -> tuple[list[Table], bool]:
        """New responses as tables that miss what the data missed; and whether there are several."""
        if self._table is None:
            raise ValueError(
                "refit needs the data's positions and weights, which a saved fit leaves behind; "
                "fit afresh with lam=fit.lam and the same basis"
            )
        table = self._data()
        source, shape = table._source, table._source.values.shape
        several = np.ndim(y) == len(shape) + 1 if not isinstance(y, Table) else False
        if several and checks.is_from(y, "pandas", "DataFrame"):
            given = [column for _, column in y.items()]
        else:
            y = y if hasattr(y, "shape") else np.asarray(y)
            given = [y[..., i] for i in range(y.shape[-1])] if several else [y]
        tables = []
        for one in given:
            values = table._matching(one, "y")
            if self.n_obs < source.size:
                gaps = source.fill(
                    lambda block, out: np.copyto(out, block.values * 0), self._threads
                )
                values = (
                    np.ma.filled(values.astype(float), np.nan)
                    if np.ma.isMaskedArray(values)
                    else values
                ) + gaps
            tables.append(table._replacing(values=values)._guarding(traces_of(one)))
        return tables, several
