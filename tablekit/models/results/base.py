"""What every fitted model offers, whatever its terms."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.fit import Fit
from tablekit._core.labels.axes import Axes
from tablekit._core.losses.loss import Loss, needs_weights
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import BLOCK, Source
from tablekit._core.table import Table
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Labelled, PerAxis, Seed, Sliceable, TableLike, Writable
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import AnyModel, Settings
from tablekit.engine.model import Writer
from tablekit.engine.solvers.protocol import AnyEquations, Solution
from tablekit.models.positions import Positions, points_source
from tablekit.models.results import intervals
from tablekit.models.results.likelihood import Likelihood
from tablekit.models.results.observations import SIZE, Box, Observations, sample_rows
from tablekit.terms.coordinates import Scale


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFit(Fit):
    _model: AnyModel
    _coef: Array
    _lam: Array
    _equations: AnyEquations
    _settings: Settings
    _family: Loss
    _scales: Sequence[Scale]
    _levels: Sequence[Array] | None = None  # the coordinates of a table's levels
    _left: dict[str, str] = field(default_factory=dict)  # as in `Grown`
    _pearson: float = np.nan  # the Pearson statistic per residual degree of freedom
    _likelihood: Likelihood | None = None  # worked out when first needed
    _rho_chosen: bool = False
    rho: float | None = None
    edf: float
    scale: float
    score: float
    n_obs: int
    converged: bool
    n_iter: int
    solver: str

    @classmethod
    def _of(cls, fitted: Fitted, settings: Settings, **fields: Any) -> Self:
        solution, wanted = fitted.solution, fitted.model.wanted
        if not fitted.converged:
            # A fit that stopped by itself gains nothing from more iterations.
            cures = ["raise max_iter or tol"] * (fitted.n_iter >= settings.max_iter)
            if fitted.family.known_scale:
                cures.append("all-zero counts and separated classes have no finite fit")
            cures = cures or ["it stopped gaining; give lam, or a smaller k or penalty order"]
            checks.warn_unconverged("the fit", fitted.n_iter, "; ".join(cures))
        series = settings.correlation
        if series is not None:  # a refit keeps rho, as it does `lam`
            settings = replace(settings, correlation=replace(series, rho=fitted.rho))
        fit = cls(
            _model=fitted.model,
            _coef=solution.coef,
            _lam=np.where((wanted > 0) & ~fitted.model.tied, wanted, solution.lam),
            _family=fitted.family,
            _equations=solution.equations,
            _settings=settings,
            _pearson=fitted.pearson,
            _rho_chosen=series is not None and series.rho is None,
            rho=fitted.rho,
            edf=solution.edf,
            scale=1.0 if fitted.family.known_scale else fitted.pearson,
            score=fitted.score,
            n_obs=fitted.n_obs,
            converged=fitted.converged,
            n_iter=fitted.n_iter,
            solver=fitted.solver,
            **fields,
        )
        if solution.exact or fit.approximate:
            vars(fit)["_solution"] = solution
        return fit

    @cached_property
    def _solution(self) -> Solution:
        """The factorisation, unless the fit made it."""
        model, equations = self._model, self._equations
        with serial_blas:
            solver = model.solver(self.solver, equations, self._threads, self._settings.seed)
            return solver.factor(model.capped(self._lam, model.log_range(equations)))

    @property
    def approximate(self) -> bool:
        """Whether the solver is the iterative one, whose standard errors are stochastic."""
        return self.solver == "iterative"

    @property
    def family(self) -> str:
        """The name of the family; a robust fit's is ``"gaussian"``."""
        return "gaussian" if self._family.linear else self._family.name

    @property
    def theta(self) -> float | None:
        """The negative binomial's shape."""
        return getattr(self._family, "theta", None)

    @property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals."""
        return self._known_likelihood().deviance

    @property
    def deviance_explained(self) -> float:
        """The share of a constant's deviance that the fit removes."""
        deviance, null, _ = self._known_likelihood()
        return 1 - deviance / null if null else np.nan

    @property
    def log_likelihood(self) -> float:
        """Given the fitted terms; NaN for quasi-Poisson and robust fits, which have none."""
        return self._known_likelihood().log_likelihood

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts `edf` and any dispersion or `rho` that was estimated."""
        return 2 * (self.edf + self._family.n_dispersions + self._rho_chosen - self.log_likelihood)

    def _known_likelihood(self) -> Likelihood:
        if (known := self._likelihood) is None:
            source, eta = self._data()._source, self._model.predictor(self._coef)
            with serial_blas:
                known = Likelihood.of(source, eta, self._family, self.scale, self._threads)
                if (series := self._settings.correlation) is not None:
                    residuals = series.residuals(source, eta, self._threads)
                    known = known._replace(log_likelihood=series.log_likelihood(residuals))
            object.__setattr__(self, "_likelihood", known)
        return known

    def __getstate__(self) -> dict[str, object]:
        self._known_likelihood()
        # The series are data, which stay behind.
        return super().__getstate__() | {"_settings": replace(self._settings, correlation=None)}

    @property
    def _counts(self) -> bool:
        return self._family.counts

    @property
    def _uses_blas(self) -> bool:
        """Whether evaluation does, and so must hold it to one thread."""
        return any(term.dense for term in self._model.terms)

    def _evaluator(self, positions: Positions, derivative: PerAxis, coef: Array) -> Writer:
        """A function that writes the model with these coefficients, on the link scale."""
        raise NotImplementedError

    def _variances(self, positions: Positions, derivative: PerAxis) -> Writer:
        """Likewise for its variance, at unit scale."""
        raise NotImplementedError

    def _observations(self, data: TableLike, exposure: TableLike, values: bool) -> Positions:
        """The fit's own data or those given; without `values`, only where they lie is needed."""
        raise NotImplementedError

    def _own(
        self,
        data: TableLike,
        exposure: TableLike,
        values: bool,
        weighted: bool = False,
        offset: TableLike = None,
    ) -> Positions:
        """The data, with all that the fit's own had."""
        table, levels = self._observations(data, exposure, values)
        table = self._complete(table, weighted)._with("offset", offset)
        if "offset" in self._form and table._source.offset is None:
            raise ValueError("the fit had an offset, which these data lack; pass offset=")
        return Positions(table, levels)

    def _scaled(self, positions: Positions, exposure: TableLike, offset: TableLike) -> Positions:
        """With this exposure and offset, in the place of any that they have."""
        refuse_if(exposure is not None and not self._family.counts, "exposure")
        table, source = positions.table, positions.table._source
        if source.exposure is not None or source.offset is not None:
            table = table._replacing(exposure=None, offset=None)
        return Positions(
            table._with("exposure", exposure)._with("offset", offset), positions.levels
        )

    def _written(
        self, positions: Positions, write: Writer, out: Writable | None = None
    ) -> Sliceable:
        table = positions.table
        if not table._source.size:
            return np.empty(0)
        if out is not None:
            table = table._guarding(self._inputs)
        with table._naming_cells(), serial_blas if self._uses_blas else nullcontext():
            # The more terms a row has, the fewer rows are worth a thread.
            cells = BLOCK // min(len(self._model.terms), 16)
            return table._source.fill(write, self._threads, out, cells)

    def _filled(self, positions: Positions, write: Writer, out: Writable | None = None) -> Labelled:
        return positions.table._labelled(self._written(positions, write, out))

    def _once(self, positions: Positions, write: Writer) -> Writer:
        """A writer that copies what this one has written, unless results are lazy."""
        if not isinstance(known := self._written(positions, write), np.ndarray):
            return write
        return lambda block, out: np.copyto(out, known[block.place])

    def _described(
        self, result: Labelled, positions: Positions, derivative: PerAxis, link: bool
    ) -> Labelled:
        """Name a result, unless a link, a derivative or a rate gives it other units."""
        if not (self._axes.quantity or self._axes.units):
            return result
        rate = ("exposure" in self._form) != (positions.table._source.exposure is not None)
        other = rate or any(self._orders(derivative)) or (link and not self._family.linear)
        return result if other else self._axes.described(result)

    def _orders(self, derivative: PerAxis) -> list[int]:
        orders = self._axes.per_axis("derivative", derivative)
        return [0 if order is None else checks.integer("derivative", order, 0) for order in orders]

    def _means(
        self, positions: Positions, derivative: PerAxis, link: bool, drawn: Writer | None = None
    ) -> Writer:
        family, level = self._family, not any(self._orders(derivative))
        if not (family.linear or link or level):
            return self._slopes(positions, derivative)
        evaluate = drawn or self._evaluator(positions, derivative, self._coef)

        def write(block: Block, out: Array) -> None:
            evaluate(block, out)
            if block.offset is not None and level:
                out += block.offset
            if not family.linear and not link:
                out[...] = family.mean(out, block.exposure)
            elif block.exposure is not None and level:
                with np.errstate(divide="ignore"):
                    out += np.log(block.exposure)

        return write

    def _slopes(self, positions: Positions, derivative: PerAxis) -> Writer:
        """A first derivative of the mean, by the chain rule."""
        if sum(self._orders(derivative)) > 1:
            raise ValueError(
                "higher derivatives are available on the link scale only; pass link=True"
            )
        family, level, slope = (
            self._family,
            self._means(positions, None, False),
            self._means(positions, derivative, True),
        )

        def write(block: Block, out: Array) -> None:
            slope(block, out)
            out *= family.link.slope(Source.piece(level, block))

        return write

    def _errors(self, positions: Positions, derivative: PerAxis, link: bool) -> Writer:
        family, deviation = self._family, self.scale**0.5
        plain = link or family.linear
        if not plain and any(self._orders(derivative)):
            raise ValueError(
                "a derivative has a standard error on the link scale only; pass link=True"
            )
        with serial_blas:
            variances = self._variances(positions, derivative)
        means = None if plain else self._means(positions, None, False)

        def write(block: Block, out: Array) -> None:
            variances(block, out)
            np.sqrt(np.maximum(out, 0, out=out), out=out)
            out *= deviation * (family.link.slope(Source.piece(means, block)) if means else 1)

        return write

    def _residual_writer(self, positions: Positions, kind: str) -> Writer:
        family, means = self._family, self._means(positions, None, False)

        def write(block: Block, out: Array) -> None:
            means(block, out)
            out[...] = family.residuals(kind, block, out)

        return write

    def _predicted(
        self, positions: Positions, derivative: PerAxis, link: bool, out: Writable | None = None
    ) -> Labelled:
        result = self._filled(positions, self._means(positions, derivative, link), out)
        return self._described(result, positions, derivative, link)

    def _standard_error(
        self, positions: Positions, derivative: PerAxis, link: bool, out: Writable | None = None
    ) -> Labelled:
        result = self._filled(positions, self._errors(positions, derivative, link), out)
        return self._described(result, positions, derivative, link)

    def _interval(
        self, positions: Positions, level: float, kind: str, derivative: PerAxis, link: bool
    ) -> tuple[Labelled, Labelled]:
        tail = (1 - checks.probability("level", level)) / 2
        family, sloped = self._family, any(self._orders(derivative))
        of_mean = checks.choice("kind", kind, ("mean", "observation")) == "mean"
        if not of_mean and (sloped or (link and not family.linear)):
            raise ValueError("kind='observation' is on the scale of the data, with no derivative")
        if sloped and not (link or family.linear):
            raise ValueError("a derivative has an interval on the link scale only; pass link=True")
        centre = self._means(positions, derivative, of_mean)
        errors = self._once(positions, self._errors(positions, derivative, of_mean))
        if of_mean:
            bounds = intervals.of_mean(
                centre, errors, tail, None if link or family.linear else family
            )
        else:
            bounds = intervals.of_observation(centre, errors, tail, family, self.scale)
        low, high = (self._filled(positions, write) for write in bounds)
        return (
            self._described(low, positions, derivative, link),
            self._described(high, positions, derivative, link),
        )

    def _sample(self, positions: Positions, size: int, link: bool, rng: Seed) -> Array:
        source, size = positions.table._source, checks.integer("size", size, 1)
        checks.require_memory(
            float(size) * (source.size + 2 * self._coef.size), f"{size} draws", "take fewer"
        )
        with serial_blas:
            rng = checks.generator(rng)
            draws = self._coef + self.scale**0.5 * self._solution.draw(size, rng)
            drawn = (self._drawn(positions, np.ascontiguousarray(coef), rng) for coef in draws)
            means = (self._means(positions, None, link, evaluate) for evaluate in drawn)
            return np.stack([source.fill(write, self._threads) for write in means])

    def _drawn(self, positions: Positions, coef: Array, rng: np.random.Generator) -> Writer:
        """As `_evaluator`, for a draw of the coefficients."""
        return self._evaluator(positions, None, coef)

    def fitted(
        self,
        data: TableLike = None,
        *,
        exposure: TableLike = None,
        offset: TableLike = None,
        out: Writable | None = None,
    ) -> Labelled:
        """The fitted mean in the shape of the data, with gaps filled, and exposure and offset.

        Parameters
        ----------
        data, exposure, offset : optional
            What a saved fit has left behind: the table or frame; for points, ``(x, y)`` or
            ``(x, y, weights)``.
        out : array, optional
            Where to write the result, such as a memory map.
        """
        positions = self._own(data, exposure, values=False, offset=offset)
        return self._axes.described(
            self._filled(positions, self._means(positions, None, False), out)
        )

    def residuals(
        self,
        data: TableLike = None,
        *,
        kind: str = "response",
        exposure: TableLike = None,
        offset: TableLike = None,
        out: Writable | None = None,
    ) -> Labelled:
        """Residuals in the shape of the data.

        `kind` is ``"response"``, ``"working"``, ``"pearson"`` or ``"deviance"``, and may be given
        by position. The other arguments are those of `fitted`.
        """
        data, kind = (None, data) if isinstance(data, str) else (data, kind)
        weighted = needs_weights(kind)
        positions = self._own(data, exposure, values=True, weighted=weighted, offset=offset)
        result = self._filled(positions, self._residual_writer(positions, kind), out)
        return self._axes.described(result) if kind == "response" else result

    def observations(
        self,
        data: TableLike = None,
        *,
        size: int = SIZE,
        within: Box | None = None,
        kind: str = "response",
        exposure: TableLike = None,
        offset: TableLike = None,
    ) -> Observations:
        """The observations that are present, with their fitted values and residuals.

        The data are read once, block by block, and the fit is evaluated only at those returned.

        Parameters
        ----------
        data, kind, exposure, offset : optional
            As in `residuals`.
        size : int
            Of more observations than this, a random sample is taken: the same one each time.
        within : dict, optional
            For some axes, by number, the least and the greatest coordinate to include.
        """
        weighted = needs_weights(kind)
        own = self._own(data, exposure, values=True, weighted=weighted, offset=offset)
        rows = sample_rows(own, checks.integer("size", size, 1), self._threads, within)
        source = points_source(rows.codes, rows.values, None, rows.exposure, rows.offset)
        points = Positions(Table._of(source, Axes.bare(source.shape)), None)
        fitted = self._filled(points, self._means(points, None, False))
        return Observations.of(rows, fitted, self._family.residuals(kind, rows, fitted))
