"""What the fit of a table says beyond its effects: errors, variances, means and predictions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.difference import Difference
from tablekit._core.display import Report
from tablekit._core.fit import Fit, frozen
from tablekit._core.sources.blocks import CodedBlock
from tablekit._core.sources.source import BLOCK, Source
from tablekit._core.threads import even_slices, ordered_map, serial_blas
from tablekit._core.typing import Column, Labelled
from tablekit.tables.anova import n_parameters
from tablekit.tables.connectivity import Components, find_components
from tablekit.tables.inference.balanced import Balanced
from tablekit.tables.inference.cells import NEW, UNKNOWN, Cells, read_cells
from tablekit.tables.inference.errors import Errors, NoErrors
from tablekit.tables.inference.level_sums import LevelSums
from tablekit.tables.inference.statistics import Statistics, level_counts
from tablekit.tables.model import OPEN, Model
from tablekit.tables.terms import Data, Evaluator

if TYPE_CHECKING:
    from tablekit.tables.inference.general import General

# Observations, times the squared number of parameters in a level, up to which errors that nobody
# has asked for yet are worked out: a few megabytes in a file, and about a second in a summary.
_SAVED, _SUMMARISED = 2e5, 5e6


class Known(TypedDict, total=False):
    """What has been worked out so far."""

    counts: Sequence[Array]
    statistics: Statistics
    errors: Errors
    level_sums: Sequence[LevelSums]  # of a smooth fit, whose `errors` sum by knot and not by level


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inference(Fit):
    _model: Model
    _known: Known = field(default_factory=Known)
    n_obs: int
    converged: bool = True
    n_iter: int = 0
    n_components: int = 1

    def _own_data(self) -> Data:
        if self._table is None:
            raise ValueError(
                "this needs the data, which a saved fit leaves behind; use it once before saving "
                "a fit this large, or fit again"
            )
        return Data(self._table._source, self._threads)

    def _finite_data(self) -> Data:
        return self._own_data().where_finite(self._model.mains.effects)

    @property
    def _is_balanced(self) -> bool:
        model, form = self._model, self._form
        whole = not form and self.n_obs == np.prod(self._axes.shape, dtype=object)
        plain = not (model.ridge or model.smoothness) and not (
            model.vectors and any(model.shrinkage)
        )
        return bool(whole and plain and model.family.least_squares and model.main == "both")

    @property
    def _level_counts(self) -> Sequence[Array]:
        if self._is_balanced:
            return [np.full(n, self.n_obs // n) for n in self._axes.shape]
        if "counts" not in self._known:
            self._known["counts"] = level_counts(self._own_data())
        return self._known["counts"]

    @property
    def _errors(self) -> Errors:
        model = self._model
        if model.method == "median polish":
            raise ValueError("a median polish has no standard errors; use additive")
        if self._is_balanced:
            return Balanced(model)
        if "errors" not in self._known:
            from tablekit.tables.inference import general, linear

            data, components = self._finite_data(), Components(1)
            with serial_blas:
                if self.n_components > 1 and model.main == "both" and not any(model.shrinkage):
                    present = list(map(np.isfinite, model.mains.effects))
                    components = find_components(data.source, present, self.n_obs, data.workers)
                blocks = components.among(self._counted)
                solved = linear.linearised(data, self.n_obs, model)
            self._known["errors"] = general.General.of(
                *solved, linear.factors_of(model), blocks, data.workers, model.smoothness
            )
        return self._known["errors"]

    @property
    def _counted(self) -> list[Array]:
        """The levels that averages are taken over."""
        return self._model.counted(self._level_counts)

    @property
    def _statistics(self) -> Statistics:
        if "statistics" not in self._known:
            model, data = self._model, self._finite_data()
            shrunk = model.ridge or any(model.shrinkage) or (model.vectors and model.undetermined)
            with serial_blas:
                if model.smoothness:
                    edf = model.smoothness.edf
                else:
                    edf = np.nan if shrunk else n_parameters(model, data, self.n_components)
                if edf != edf and model.method != "median polish":
                    edf = self._errors.edf
                self._known["statistics"] = Statistics.of(data, model, self.n_obs, edf)
        return self._known["statistics"]

    def _settled(self, affordable: float = _SAVED) -> Known:
        """With all there is to know, unless that is too costly."""
        # A spline's coefficients are dense, so their number counts as well.
        knots = sum(axis.basis.size for axis in self._model.smooth_axes if axis)
        cost = max(self.n_obs, knots**2) * (1 + self._model.n_kept) ** 2
        cheap = self._is_balanced or "errors" in self._known or cost <= affordable
        if self._table is not None and cheap:
            with suppress(NoErrors):  # such a fit can still be saved and summarised
                _ = self._level_counts, self._statistics
                _ = self._model.method == "median polish" or self._errors
            if self._model.smoothness and "level_sums" not in self._known:
                data = self._finite_data()
                self._known["level_sums"] = [LevelSums.of(data, self._model, a) for a in (0, 1)]
        return self._known

    def __getstate__(self) -> dict[str, object]:
        self._settled()
        return super().__getstate__()

    @property
    def _has_errors(self) -> bool:
        known = "statistics" in self._settled(_SUMMARISED) and (
            "errors" in self._known or self._is_balanced
        )
        return known and self._model.method != "median polish"

    @property
    def edf(self) -> float:
        """The effective number of parameters."""
        return self._statistics.edf

    @property
    def scale(self) -> float:
        """The residual variance at unit weight, or the dispersion; 1 where the family fixes it."""
        return self._statistics.scale

    @property
    def deviance(self) -> float:
        """The sum of the squared deviance residuals."""
        return self._statistics.deviance

    @property
    def aic(self) -> float:
        """Akaike's criterion given the fitted effects; NaN for a fit that has no likelihood."""
        edf, _, _, log_likelihood = self._statistics
        return 2 * (edf + self._model.family.n_dispersions - log_likelihood)

    @property
    def theta(self) -> float | None:
        """The negative binomial's shape."""
        return getattr(self._model.family, "theta", None)

    @property
    def approximate(self) -> bool:
        """Whether variances and standard errors rest on random probes."""
        with serial_blas:
            return self._model.method != "median polish" and self._errors.approximate

    @property
    def variances(self) -> tuple[float, ...]:
        """The variance of each random axis's effects; NaN for a fixed axis."""
        return self._model.variances or (np.nan,) * len(self._axes.shape)

    @property
    def counts(self) -> tuple[Labelled, ...]:
        """The number of observations of each level, for each axis."""
        return tuple(self._axes.along(a, frozen(own)) for a, own in enumerate(self._level_counts))

    def _deviations(self, axis: int, variances: Array, values: Array) -> Array:
        """Standard errors, where there are values. An empty random level adds its variance."""
        new = np.nan_to_num(self.variances[axis]) * (self._level_counts[axis] == 0)
        errors = np.sqrt(self.scale * variances.clip(0) + new)
        return np.where(np.isfinite(values), errors, np.nan)

    @property
    def standard_errors(self) -> tuple[Labelled, ...]:
        """Those of `effects`, which are worked out on first use. A median polish has none."""
        if "_standard_errors" not in vars(self):
            model, errors = self._model, self._errors
            with serial_blas:
                vars(self)["_standard_errors"] = [
                    frozen(self._deviations(a, errors.of_effects(a), model.reported(a, effect)))
                    for a, effect in enumerate(model.mains.effects)
                ]
        return tuple(self._axes.along(*pair) for pair in enumerate(vars(self)["_standard_errors"]))

    def _margin(self, axis: int) -> Array:
        """Each level's effect, and its part of the product averaged over the other axis."""
        model = self._model
        margin = model.mains.effects[axis]
        if model.n_kept:
            other = model.vectors[1 - axis][:, self._counted[1 - axis]].mean(axis=1)
            margin = margin + model.d * other @ model.vectors[axis]
        return np.asarray(margin)

    def means(self, axis: Hashable = 0) -> Report:
        """Each level's mean on the link scale, adjusted for the cells that it lacks.

        Other fixed axes are averaged equally over their levels, and random ones are at zero.
        Where the data leave that average open, as with disconnected blocks, it is NaN.

        Parameters
        ----------
        axis : str or int
            Its name or number.

        Returns
        -------
        Report
            With columns ``level``, ``mean``, ``standard_error`` and ``count``.
        """
        model, axis, errors = self._model, self._axes.number_of(axis, "axis"), self._errors
        means = model.mains.overall + self._margin(axis)
        if model.vectors:
            means = model.reported(axis, means) + (np.nan if self.n_components > 1 else 0)
        elif null := model.ambiguity:
            averages = [own[there].mean() for own, there in zip(null.effects, self._counted)]
            moved = null.overall + sum(averages) - averages[axis] + null.effects[axis]
            means = np.where(np.abs(moved) > OPEN, np.nan, means)
        with serial_blas:
            deviations = self._deviations(axis, errors.of_means(axis), means)
        levels, counts = np.asarray(self._axes.levels(axis)), self._level_counts[axis]
        return Report(
            {"level": levels, "mean": means, "standard_error": deviations, "count": counts}
        )

    def difference(self, axis: Hashable, a: Hashable, b: Hashable) -> Difference:
        """The mean of level `a` of an axis less that of `b`, with its error and p-value."""
        model, axis, errors = self._model, self._axes.number_of(axis, "axis"), self._errors
        i, j = self._axes.positions(axis, [a, b], "difference").tolist()
        margin, null = self._margin(axis), model.ambiguity
        if model.vectors:
            margin = model.reported(axis, margin)
        estimate = float(margin[i]) - float(margin[j])
        apart = self.n_components > 1 or not model.vectors
        if apart and null and abs(null.effects[axis][i] - null.effects[axis][j]) > OPEN:
            estimate = np.nan
        if not np.isfinite(estimate):
            return Difference(estimate, np.nan, np.nan)
        with serial_blas:
            variance, df = errors.of_difference(axis, i, j, self.n_obs)
        n_new = np.count_nonzero(self._level_counts[axis][[i, j]] == 0) * (i != j)
        variance = self.scale * max(variance, 0) + n_new * np.nan_to_num(self.variances[axis])
        return Difference.tested(
            estimate, variance**0.5, np.inf if model.family.known_scale else df
        )

    def _asked(self, labels: Sequence[Column], unseen: str) -> Cells:
        random = [one == one for one in self.variances]
        return read_cells(self._axes, labels, random, self._model.smooth_axes, unseen)

    def _at(self, cells: Cells, compute: Callable[[list[Array]], Array]) -> Array:
        """`compute` gets no code below `NEW`."""

        def run(part: slice) -> Array:
            codes = [code[part] for code in cells.codes]
            values = compute([np.where(code == UNKNOWN, 0, code) for code in codes])
            values[np.min(codes, axis=0) == UNKNOWN] = np.nan
            return values

        parts = even_slices(count := len(cells.codes[0]), BLOCK)
        return np.concatenate([[], *ordered_map(run, parts * bool(count), self._threads)])

    def _predictors(self, cells: Cells) -> Array:
        model = self._model.at(cells.places)
        shape = [len(effect) + 1 for effect in model.mains.effects]
        terms, null = (one and one.padded() for one in (model.terms, model.ambiguity))
        evaluators = [Evaluator(one, shape, True) for one in (terms, null) if one]

        def compute(codes: list[Array]) -> Array:
            places = tuple((code % n).astype(np.int32) for code, n in zip(codes, shape))
            block = CodedBlock((slice(0, len(places[0])),), places, np.empty(len(places[0])))
            values, *moved = (Source.piece(one.write, block) for one in evaluators)
            if moved:
                # A new level belongs to no block, so it cannot be in the wrong one.
                known = np.min(codes, axis=0) >= 0 if self._model.vectors else True
                values[(np.abs(moved[0]) > OPEN) & known] = np.nan
            return values

        return self._at(cells, compute)

    def _errors_of_predictors(self, cells: Cells, predictors: Array) -> Array:
        model, errors, scale = self._model, self._errors, self.scale
        if model.smoothness:
            errors = cast("General", errors).at(model := model.at(cells.places))
        # No place on a smooth axis is a new level.
        counts = [
            np.ones(len(axis.coordinates)) if axis else own
            for axis, own in zip(model.smooth_axes, self._level_counts)
        ]
        spreads = np.nan_to_num(self.variances)

        def compute(codes: list[Array]) -> Array:
            new = [(code == NEW) | (own[code] == 0) for code, own in zip(codes, counts)]
            variances = scale * errors.of_cells(
                [np.where(*pair) for pair in zip(new, [NEW] * len(new), codes)]
            )
            variances += spreads @ new
            if model.n_kept and np.any(new):
                # A new level's scores vary as the known ones do.
                u, v = (
                    np.where(fresh, 1 / np.count_nonzero(own), vectors[:, code] ** 2)
                    for fresh, own, vectors, code in zip(new, counts, model.vectors, codes)
                )
                variances += np.where(np.any(new, axis=0), model.d**2 @ (u * v), 0)
            return np.asarray(np.sqrt(variances.clip(0)))

        with serial_blas:
            errors.of_cells([np.zeros(1, np.intp)] * len(counts))  # before threads share it
            return np.where(np.isfinite(predictors), self._at(cells, compute), np.nan)

    def predict(self, *labels: Column, link: bool = False, unseen: str = "error") -> Labelled:
        """The fit at some cells. Counts are per unit of exposure.

        Parameters
        ----------
        *labels
            One label, or list of labels, for each axis (paired, not crossed); a frame with a column
            named for each axis; or a `grid`.
        link : bool
            Give the linear predictor in place of the mean.
        unseen : {"error", "nan"}
            What a label of a fixed axis that the fit has not seen gives. That of a random axis
            counts as zero, and adds the axis's variance to the error.

        Examples
        --------
        >>> fit = tk.additive(tk.datasets.city_temperatures())
        >>> fit.predict(["Jan", "Jul"], "Boston").round(1)
        array([30.7, 70.5])
        """
        predictors = self._predictors(cells := self._asked(labels, unseen))
        return cells.labelled(predictors if link else self._model.means(predictors))

    def standard_error(
        self, *labels: Column, link: bool = False, unseen: str = "error"
    ) -> Labelled:
        """That of `predict`, given any variances and ridge. The arguments are the same."""
        predictors = self._predictors(cells := self._asked(labels, unseen))
        slope = 1 if link else self._model.family.link.slope(self._model.means(predictors))
        return cells.labelled(self._errors_of_predictors(cells, predictors) * slope)

    def interval(
        self,
        *labels: Column,
        level: float = 0.95,
        kind: str = "mean",
        link: bool = False,
        unseen: str = "error",
    ) -> tuple[Labelled, Labelled]:
        """Lower and upper bounds for `predict`, built on the link scale.

        ``kind="observation"`` includes the noise, at unit weight and exposure.
        """
        from scipy.special import ndtri

        tail, model = (1 - checks.probability("level", level)) / 2, self._model
        noisy = checks.choice("kind", kind, ("mean", "observation")) == "observation"
        if noisy and link and not model.family.linear:
            raise ValueError("kind='observation' is on the scale of the data; leave link out")
        predictors = self._predictors(cells := self._asked(labels, unseen))
        errors, family = self._errors_of_predictors(cells, predictors), model.family

        def bound(share: float) -> Labelled:
            if not noisy:
                ends = predictors + ndtri(share) * errors
                return cells.labelled(ends if link else model.means(ends))
            mean = model.means(predictors)
            variance = self.scale * family.variance(mean) + (errors * family.link.slope(mean)) ** 2
            with np.errstate(all="ignore"):
                return cells.labelled(
                    family.quantile(share, mean, variance, CodedBlock((), (), mean))
                )

        return bound(tail), bound(1 - tail)
