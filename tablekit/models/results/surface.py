"""What every fitted smooth offers, whatever its basis."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.fit import Fit, frozen
from tablekit._core.losses.families import Gaussian
from tablekit._core.losses.loss import Loss
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.overlap import traces_of
from tablekit._core.sources.source import Source
from tablekit._core.table import Table
from tablekit._core.threads import serial_blas
from tablekit.models.positions import Sites, read_sites
from tablekit.models.results.support import Support
from tablekit.terms.coordinates import Scale

Writer = Callable[[Block, Array], None]
_KINDS = ("response", "working", "pearson", "deviance")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Surface(Fit):
    _evaluating: ClassVar[Any] = nullcontext()  # the context that evaluation needs
    _coef: Array
    _lam: Array
    _scales: Sequence[Scale]
    _levels: Sequence[Array] | None = None  # the coordinates of a table's levels
    _family: Loss = field(default_factory=Gaussian)
    _support: Support | None = None  # worked out when first needed
    edf: float
    scale: float
    score: float
    n_obs: int
    converged: bool
    n_iter: int

    @property
    def coef(self) -> Array:
        """The coefficients; for a tensor product, with one axis per basis."""
        return frozen(self._coef)

    @property
    def lam(self) -> Array:
        """The smoothing parameters, one per axis; zero where nothing is penalised."""
        return frozen(self._lam)

    @property
    def _counts(self) -> bool:
        return self._family.counts

    def _evaluator(self, sites: Sites, derivative: Any, coef: Array) -> Writer:
        """A function that writes the smooth with these coefficients, on the link scale."""
        raise NotImplementedError

    def _variances(self, sites: Sites, derivative: Any) -> Writer:
        """Likewise for its variance, at unit scale."""
        raise NotImplementedError

    def _draws(self, count: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _exact_axes(self) -> list[bool]:
        """The axes along which being near data counts for nothing."""
        return [False] * len(self._scales)

    def _periods(self) -> list[tuple[float, float] | None]:
        return [None] * len(self._scales)

    def _sites(self, x: Any, exposure: Any = None) -> Sites:
        refuse_if(exposure is not None and not self._family.counts, "exposure")
        if x is not None:
            table, levels = read_sites(x, self._axes, self._scales)
        elif self._table is None and "long" in self._form:
            raise ValueError("a saved fit leaves its observations behind; pass x")
        else:
            table, levels = self._blank() if self._table is None else self._table, self._levels
            table = table._replacing(exposure=None)
        return Sites(table._with("exposure", exposure), levels)

    def _own(self, data: Any, exposure: Any, values: bool, weighted: bool = False) -> Sites:
        """The data, with their exposure."""
        if self._levels is not None or data is None:
            table = self._data(data, exposure, weighted) if values else self._cells(data, exposure)
            return Sites(table, self._levels)
        if not isinstance(data, tuple) or len(data) not in (2, 3):
            raise TypeError("data for a fit to points is (x, y) or (x, y, weights)")
        table = self._sites(data[0], exposure).table._with("weights", (*data, None)[2])
        table = table._replacing(values=table._matching(data[1], "y"))._guarding(traces_of(data[1]))
        return Sites(self._complete(table, weighted), None)

    def _filled(self, sites: Sites, write: Writer, out: Any = None) -> Any:
        table = sites.table
        if not table._source.size:
            return table._labelled(np.empty(0))
        if out is not None:
            table = table._guarding(self._inputs)
        with table._naming_cells(), self._evaluating:
            return table._labelled(table._source.fill(write, self._threads, out))

    def _described(self, result: Any, sites: Sites, derivative: Any, link: bool) -> Any:
        """Name a result, unless a link, a derivative or a rate gives it other units."""
        if not (self._axes.quantity or self._axes.units):
            return result
        rate = ("exposure" in self._form) != (sites.table._source.exposure is not None)
        other = rate or any(self._orders(derivative)) or (link and not self._family.linear)
        return result if other else self._axes.described(result)

    def _means(
        self, sites: Sites, derivative: Any, link: bool, coef: Array | None = None
    ) -> Writer:
        family = self._family
        if not (family.linear or link or not any(self._orders(derivative))):
            return self._slopes(sites, derivative)
        evaluate = self._evaluator(sites, derivative, self._coef if coef is None else coef)
        offset = not any(self._orders(derivative))

        def write(block: Block, out: Array) -> None:
            evaluate(block, out)
            if not family.linear and not link:
                out[...] = family.mean(out, block.exposure)
            elif block.exposure is not None and offset:
                with np.errstate(divide="ignore"):
                    out += np.log(block.exposure)

        return write

    def _slopes(self, sites: Sites, derivative: Any) -> Writer:
        """A first derivative of the mean, by the chain rule."""
        if sum(self._orders(derivative)) > 1:
            raise ValueError(
                "higher derivatives are available on the link scale only; pass link=True"
            )
        family, level, slope = (
            self._family,
            self._means(sites, None, False),
            self._means(sites, derivative, True),
        )

        def write(block: Block, out: Array) -> None:
            slope(block, out)
            out *= family.link.slope(Source.piece(level, block))

        return write

    def _orders(self, derivative: Any) -> list[int]:
        orders = self._axes.per_axis("derivative", derivative)
        return [0 if order is None else checks.integer("derivative", order, 0) for order in orders]

    def fitted(self, data: Any = None, *, exposure: Any = None, out: Any = None) -> Any:
        """The fitted mean in the shape of the data, with gaps filled and exposure included.

        Parameters
        ----------
        data, exposure : optional
            What a saved fit has left behind: the table, or ``(x, y)`` or ``(x, y, weights)``.
        out : array, optional
            Where to write the result, such as a memory map.
        """
        sites = self._own(data, exposure, values=False)
        return self._axes.described(self._filled(sites, self._means(sites, None, False), out))

    def residuals(
        self, data: Any = None, *, kind: str = "response", exposure: Any = None, out: Any = None
    ) -> Any:
        """Residuals in the shape of the data.

        `kind` is ``"response"``, ``"working"``, ``"pearson"`` or ``"deviance"``, and may be given
        by position. The other arguments are those of `fitted`.
        """
        data, kind = (None, data) if isinstance(data, str) else (data, kind)
        checks.choice("kind", kind, _KINDS)
        sites = self._own(data, exposure, values=True, weighted=kind in ("pearson", "deviance"))
        family = self._family
        means = self._means(sites, None, False)

        def write(block: Block, out: Array) -> None:
            means(block, out)
            out[...] = family.residuals(kind, block, out)

        result = self._filled(sites, write, out)
        return self._axes.described(result) if kind == "response" else result

    def predict(
        self,
        x: Any = None,
        *,
        derivative: Any = None,
        link: bool = False,
        exposure: Any = None,
        out: Any = None,
    ) -> Any:
        """The mean, per unit of exposure unless one is given.

        Parameters
        ----------
        x : points or `grid`, optional
            Points have one row each; a dataframe's columns are matched by name.
            By default, the data's own.
        derivative : int, per axis, optional
            The order of derivative along each axis.
        link : bool
            Give the linear predictor in place of the mean.
        exposure, out : array_like, optional
        """
        sites = self._sites(x, exposure)
        result = self._filled(sites, self._means(sites, derivative, link), out)
        return self._described(result, sites, derivative, link)

    def _errors(self, sites: Sites, derivative: Any, link: bool) -> Writer:
        family, scale = self._family, self.scale
        plain = link or family.linear
        if not plain and any(self._orders(derivative)):
            raise ValueError(
                "a derivative has a standard error on the link scale only; pass link=True"
            )
        variances, means = self._variances(sites, derivative), self._means(sites, None, False)

        def write(block: Block, out: Array) -> None:
            variances(block, out)
            np.sqrt(np.maximum(out, 0, out=out), out=out)
            out *= (
                scale**0.5 if plain else scale**0.5 * family.link.slope(Source.piece(means, block))
            )

        return write

    def standard_error(
        self,
        x: Any = None,
        *,
        derivative: Any = None,
        link: bool = False,
        exposure: Any = None,
        out: Any = None,
    ) -> Any:
        """The Bayesian standard error of `predict`, given `lam`. The arguments are the same."""
        sites = self._sites(x, exposure)
        result = self._filled(sites, self._errors(sites, derivative, link), out)
        return self._described(result, sites, derivative, link)

    def interval(
        self,
        x: Any = None,
        level: float = 0.95,
        *,
        derivative: Any = None,
        link: bool = False,
        exposure: Any = None,
    ) -> tuple[Any, Any]:
        """Lower and upper pointwise bounds for the mean, built on the link scale."""
        from scipy.special import ndtri

        sites, family = self._sites(x, exposure), self._family
        reach = float(ndtri((1 + checks.probability("level", level)) / 2))
        plain = link or family.linear
        if not plain and any(self._orders(derivative)):
            raise ValueError("a derivative has an interval on the link scale only; pass link=True")
        centre, error = self._means(sites, derivative, True), self._errors(sites, derivative, True)

        def bound(sign: float) -> Any:
            def write(block: Block, out: Array) -> None:
                centre(block, out)
                out += sign * reach * Source.piece(error, block)
                if not plain:
                    out[...] = family.mean(out)

            return self._described(self._filled(sites, write), sites, derivative, link)

        return bound(-1), bound(1)

    def sample(
        self,
        x: Any = None,
        size: int = 1,
        *,
        link: bool = False,
        exposure: Any = None,
        rng: Any = None,
    ) -> Any:
        """Draws of the whole mean from its posterior, given `lam`, along a new first axis.

        The result is a plain array.
        """
        sites, size = self._sites(x, exposure), checks.integer("size", size, 1)
        source = sites.table._source
        checks.require_memory(
            float(size) * (source.size + 2 * self._coef.size), f"{size} draws", "take fewer"
        )
        with serial_blas:
            draws = self._coef + self.scale**0.5 * self._draws(size, checks.generator(rng))
            means = (self._means(sites, None, link, np.ascontiguousarray(coef)) for coef in draws)
            return np.stack([source.fill(write, self._threads) for write in means])

    def _known_support(self) -> Support:
        if self._support is None:
            sites = Sites(self._data(), self._levels)
            support = Support.of(
                sites, self._exact_axes(), self._periods(), self.n_obs, self._threads
            )
            object.__setattr__(self, "_support", support)
        return self._support  # type: ignore[return-value]

    def supported(self, x: Any = None) -> Any:
        """Whether data lie near each point.

        Near means within about 5% of each axis's range, or the data's own spacing if that is wider.
        """
        sites = self._sites(x)
        return self._filled(sites, self._known_support().writer(sites)) > 0

    def __getstate__(self) -> dict[str, Any]:
        self._known_support()
        return super().__getstate__()

    def _responses(self, y: Any) -> tuple[list[Table], bool]:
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

    def _require_same_gaps(self, n_obs: float) -> None:
        if n_obs != self.n_obs:
            raise ValueError(
                "y is missing where the data were not; refit needs the same cells, so fit afresh"
            )
