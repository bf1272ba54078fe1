"""The result of fitting a table."""

from dataclasses import dataclass

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import Report, Summary, text
from tablekit._core.fit import frozen
from tablekit._core.losses.loss import needs_weights
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Labelled, TableLike, Writable
from tablekit.tables import main_effects
from tablekit.tables.anova import analyse
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.fit import Inference
from tablekit.tables.low_rank import solve as low_rank
from tablekit.tables.model import OPEN, Model
from tablekit.tables.reports.forecast import Forecast, forecast
from tablekit.tables.reports.score_errors import score_errors
from tablekit.tables.reports.scores import scores
from tablekit.tables.reports.stability import stability
from tablekit.tables.terms import Data

_ZERO = 1e-9  # an entry of a unit vector that only rounding keeps from zero


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableFit(Inference):
    """A fitted ``overall + row[i] + col[j] + sum(d * u[i] * v[j])``, or more effects for more axes.

    A level without observations has NaN for its effect, or zero if its axis is random. On a smooth
    axis it has the splines' values.

    Attributes
    ----------
    converged : bool
    n_iter : int
    n_obs : int
        The number of cells or observations that were not missing.
    n_components : int
        The number of blocks of cells that share no level; normally 1.
    """

    @property
    def overall(self) -> float:
        """The constant term."""
        undetermined = self._model.undetermined
        return (
            np.nan
            if undetermined and abs(undetermined.overall) > OPEN
            else self._model.mains.overall
        )

    @property
    def effects(self) -> tuple[Labelled, ...]:
        """One vector of effects for each axis."""
        return tuple(map(self._effect, range(len(self._axes.shape))))

    @property
    def row(self) -> Labelled:
        """The effects of the first axis."""
        return self._effect(0)

    @property
    def col(self) -> Labelled:
        """The effects of the second axis."""
        return self._effect(1)

    @property
    def d(self) -> Array:
        """The size of each component, in descending order; zero if the ridge has removed it."""
        return frozen(self._model.d)

    @property
    def u(self) -> Labelled:
        """Orthonormal row vectors, rows x rank."""
        return self._by_component(0, self._vectors(0))

    @property
    def v(self) -> Labelled:
        """Orthonormal column vectors, columns x rank."""
        return self._by_component(1, self._vectors(1))

    @property
    def ridge(self) -> float:
        """The ridge that was used."""
        return self._model.ridge

    @property
    def lam(self) -> tuple[Array, ...]:
        """For each axis of a smooth fit: the penalty on its effect, then on each of its vectors.

        It is NaN for an effect that `main` lacks. An axis that is not smooth has zero for its
        effect, and a ridge for each vector. A fit without `smooth` has an empty tuple.
        """
        smoothness = self._model.smoothness
        return tuple(map(frozen, smoothness.lam)) if smoothness else ()

    @property
    def family(self) -> str:
        """The name of the family; a robust fit's is ``"gaussian"``, as is a median polish's."""
        return "gaussian" if self._model.family.linear else self._model.family.name

    @property
    def _counts(self) -> bool:
        return self._model.family.counts

    @property
    def _shrunk_away(self) -> str:
        """A note of the components that the ridge has removed, if there are any."""
        first, last = self._model.n_kept + 1, len(self.d)
        which = f"component {last}" if first == last else f"components {first} to {last}"
        penalty = "penalty" if self._model.smoothness else "ridge"
        return f"the {penalty} has shrunk {which} to zero" if first <= last else ""

    def _effect(self, axis: int) -> Labelled:
        if axis >= len(self._axes.shape):
            raise AttributeError("a table with one axis has no columns")
        return self._axes.along(
            axis, frozen(self._model.reported(axis, self._model.mains.effects[axis]))
        )

    def _vectors(self, axis: int) -> Array:
        model = self._model
        if not model.vectors:
            return np.empty((self._axes.shape[axis], 0))
        vectors = model.reported(axis, model.vectors[axis])
        if not model.family.linear:
            vectors = np.where(np.isneginf(model.mains.effects[axis]), np.nan, vectors)
        return frozen(vectors.T)

    def _by_component(self, axis: int, values: Array) -> Labelled:
        return self._axes.along(axis, values, np.arange(1, values.shape[1] + 1), "component")

    def _to_scale(self, scaling: str) -> tuple[Array, Array]:
        """The vectors. A row with one cell has no slope, and the ridge's zero must not count."""
        u = self._vectors(0)
        if scaling == "mean" and self.ridge and self._model.main == "rows":
            u = np.where(np.abs(u).max(axis=1, keepdims=True, initial=0) < _ZERO, np.nan, u)
        return u, self._vectors(1)

    def scores(self, scaling: str = "symmetric") -> tuple[Labelled, Labelled]:
        """Row and column scores whose product is the interaction.

        Parameters
        ----------
        scaling : {"symmetric", "rows", "columns", "sum", "mean"}
            Which side carries `d`: both, the rows or the columns. With ``"sum"`` the row scores
            sum to one, as Lee and Carter's loadings do. With ``"mean"`` they average one: they
            are Finlay and Wilkinson's slopes on the column index. Those two suit ``main="rows"``.
            A row that was seen in one column has no slope, and does not count in that average.
        """
        rows, columns = scores(self.d, self._to_scale(scaling), scaling)
        return self._by_component(0, rows), self._by_component(1, columns)

    def score_errors(self, scaling: str = "symmetric") -> tuple[Labelled, Labelled]:
        """Linearised standard errors of ``scores(scaling)``, given any variances and ridge.

        They hold for components that stand clear of the noise and of one another. A component
        that the ridge has removed has NaN.

        Examples
        --------
        >>> fit = tk.bilinear(tk.datasets.city_temperatures().T, main="rows")
        >>> fit.score_errors("mean")[0][[0, -1], 0].round(2)
        array([0.03, 0.03])
        """
        rows, columns = score_errors(self, self._to_scale(scaling), scaling)
        return self._by_component(0, rows), self._by_component(1, columns)

    def stability(self, data: TableLike = None, *, exposure: TableLike = None) -> Report:
        """How high each row is, and how steady across the columns, on the link scale.

        The arguments are those of `fitted`. A saved fit needs `data`.

        Returns
        -------
        Report
            With columns ``level``; ``mean``, the row's fitted mean over all columns;
            ``ecovalence``, Wricke's sum of its squared interactions in the table of cell means,
            scaled up for the cells that it lacks; ``waas``, the mean of its absolute symmetric
            scores, weighted by ``d**2``; and ``wins``, the number of columns in which it is
            fitted highest. ``count`` is the number of columns in which it was seen.
        """
        return stability(self, data, exposure)

    def forecast(self, steps: int, *, level: float = 0.95) -> Forecast:
        """Later columns, if the column effects and scores follow a random walk with drift.

        The intervals are for the expected value, or the rate per unit of exposure. They allow for
        the walk, for the doubt about its drift and its variance, and for the noise in the fit.

        Parameters
        ----------
        steps : int
            How many columns to add. The labels of the columns must rise in even steps.
        level : float
            The probability of each interval.

        Returns
        -------
        Forecast
            With ``mean``, ``low`` and ``high``, each rows x `steps`.
        """
        return forecast(self, steps, level)

    def fitted(
        self, data: TableLike = None, *, exposure: TableLike = None, out: Writable | None = None
    ) -> Labelled:
        """Fitted values in the shape of the data, with gaps filled and exposure included.

        Parameters
        ----------
        data, exposure : table_like, optional
            Needed by a saved fit of long data, or of counts with exposure.
        out : array, optional
            Where to write them, such as a memory map.
        """
        table = self._cells(data, exposure)
        source = table._source
        with table._naming_cells():
            return table._wrap(
                source.fill(self._model.fitter(source.shape, source.long), self._threads, out)
            )

    def residuals(
        self,
        data: TableLike = None,
        *,
        kind: str = "response",
        exposure: TableLike = None,
        out: Writable | None = None,
    ) -> Labelled:
        """The data less the fitted values; for long data, one per observation in input order.

        `kind` is ``"response"``, ``"working"``, ``"pearson"`` or ``"deviance"``, and may be given
        by position. The other arguments are those of `fitted`. A saved fit needs `data`.
        """
        data, kind = (None, data) if isinstance(data, str) else (data, kind)
        weighted = needs_weights(kind)
        table = self._data(data, exposure, weighted)
        source = table._source
        write = self._model.residual_writer(source.shape, source.long, kind)
        with table._naming_cells():
            result = source.fill(write, self._threads, out)
        return table._wrap(result) if kind == "response" else table._labelled(result)

    def anova(self, data: TableLike = None, *, exposure: TableLike = None) -> Report:
        """Sequential sums of squares: each axis, each component, then the residual.

        Replicates split the residual into lack of fit and ``error``, which the tests then use.
        Components have Gollob's degrees of freedom, whose test is liberal: see `select_rank`.
        A fit that has a ridge, or has not converged, gets no tests. Nor do robust and median
        fits, which show each term's own sum of squares.
        Other families than the Gaussian show deviances. Every axis is taken as fixed.

        Returns
        -------
        Report
            With columns ``term``, ``df``, ``ss``, ``ms``, ``statistic`` and ``pvalue``.
            For other families: ``term``, ``df``, ``deviance`` and ``pvalue``.
        """
        if self._model.smoothness:
            raise ValueError(
                "anova counts a parameter for each level, which a smooth fit does not spend; "
                "compare fits by aic, or fit without smooth"
            )
        table = self._data(data, exposure, weighted=True)
        names = [self._axes.name(axis) for axis in range(len(table.shape))]
        with table._naming_cells(), serial_blas:
            cells = Data(table._source, self._threads)
            model, count, converged = self._model, self.n_components, self.converged
            if any(model.shrinkage):
                fixed = _as_fixed(model, cells)
                model, count, converged = fixed.model, fixed.components.number, fixed.converged
            return analyse(model, cells, names, count, converged)

    def summary(self) -> Summary:
        """A report of the model, its effects with their errors, and its variances or ANOVA."""
        model, axes = self._model, self._axes
        facts = {"overall": text(self.overall), "d": "  ".join(map(text, self.d))}
        if self._has_errors and not model.family.known_scale:
            linear = model.family.linear
            facts["residual sd" if linear else "dispersion"] = text(self.scale ** (1 - linear / 2))
        facts["edf"] = text(model.smoothness.edf) if model.smoothness else ""
        facts["theta"] = text(self.theta) * (self.theta is not None)
        facts["note"] = "variances and errors rest on random probes" * (
            self._has_errors and self.approximate
        )
        if self._table is not None and not self._has_errors and model.method != "median polish":
            facts["note"] = "a table this large shows errors once standard_errors has been used"
        width = max(len(name) for name in facts if facts[name]) + 2
        lines = [f"{name:<{width}}{value}" for name, value in facts.items() if value]
        parts = [repr(self), "\n".join(filter(None, [*lines, self._shrunk_away]))]
        parts += [f"{text(axes.name(a))}\n{self._listed(a)}" for a in range(len(axes.shape))]
        if model.variances:
            random = [axis for axis, one in enumerate(model.variances) if one == one]
            variances = np.take(model.variances, random)
            names = list(map(axes.name, random))
            parts.append(repr(Report({"": names, "variance": variances, "sd": variances**0.5})))
        elif model.smoothness:
            curves = ["effect", *(f"component {k + 1}" for k in range(len(model.d)))]
            lam = {text(axes.name(axis)): own for axis, own in enumerate(self.lam)}
            parts.append(f"lam\n{Report({'': curves} | lam)}")
        elif self._table is not None:
            table = self.anova()
            kept = {n: c for n, c in table.columns.items() if n == "term" or not np.isnan(c).all()}
            parts.append(repr(Report(kept)))
        return Summary("\n\n".join(parts))

    def _listed(self, axis: int) -> Report:
        model, axes = self._model, self._axes
        levels = axes.levels(axis)
        columns = {"": list(map(text, levels)) if len(levels) < 25 else levels}
        if len(axes.shape) != 2 or MAINS[model.main][axis]:
            columns["effect"] = _rounded(np.asarray(self._effect(axis)))
            if self._has_errors:
                columns["standard_error"] = _rounded(np.asarray(self.standard_errors[axis]))
        if self._table is not None or "counts" in self._known or self._is_balanced:
            columns["count"] = self._level_counts[axis]
        for k, vector in enumerate(self._vectors(axis).T[: model.n_kept], 1):
            columns[f"{'uv'[axis]}{k}"] = _rounded(vector)
        return Report(columns)

    def __repr__(self) -> str:
        model = self._model
        facts = [f"{' x '.join(map(str, self._axes.shape))}", f"{self.n_obs:,} observations"]
        if model.vectors:
            facts += [f"rank {len(model.d)}", f"main={model.main!r}"]
        facts += [model.family.name] * (not model.family.linear)
        random = [text(self._axes.name(a)) for a, one in enumerate(model.variances) if one == one]
        facts += [f"random {' and '.join(random)}"] * bool(random)
        smooth = [text(self._axes.name(a)) for a, one in enumerate(model.smooth_axes) if one]
        facts += [f"smooth {' and '.join(smooth)}"] * bool(smooth)
        facts += [f"ridge {model.ridge:.3g}"] * bool(model.ridge)
        facts += [f"{self.n_components} disconnected blocks"] * (self.n_components > 1)
        if self.n_iter or not self.converged:
            facts.append(f"{'' if self.converged else 'NOT '}converged in {self.n_iter} iterations")
        return f"TableFit: {model.method}, {', '.join(facts)}"


def _as_fixed(model: Model, data: Data) -> main_effects.Solution | low_rank.Solution:
    if model.vectors:
        return low_rank.solve(
            data, len(model.d), low_rank.Options(model.main, model.ridge, model.family)
        )
    return main_effects.solve(data, main_effects.Options(model.family))


def _rounded(values: Array) -> Array:
    """To five digits of the largest, which hides rounding noise about zero."""
    largest = np.max(np.abs(values), where=np.isfinite(values), initial=1e-300)
    return values.round(min(4 - int(np.floor(np.log10(largest))), 300))
