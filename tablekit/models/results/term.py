"""One term of a fitted model."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.difference import Difference
from tablekit._core.display import Report, text
from tablekit._core.fit import frozen
from tablekit._core.labels.axes import Axes, as_labels
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Labelled, Labels, PerAxis, TableLike
from tablekit.engine.bordered import covariance, satterthwaite
from tablekit.models.gam.columns import name_of
from tablekit.models.positions import Positions
from tablekit.models.results import significance
from tablekit.models.results.constraints import OPEN
from tablekit.models.results.domain import Domain, domains_of
from tablekit.models.results.sum_of_terms import SumOfTerms, product_of_halves
from tablekit.terms.bases import Basis
from tablekit.terms.by import ByLevel, levels_of
from tablekit.terms.linear import Slope
from tablekit.terms.random import Random
from tablekit.terms.tensor import Levels, Tensor
from tablekit.terms.term import LabelColumn, Term
from tablekit.terms.thin_plate import ThinPlate

_LISTED = 12  # levels up to which a summary lists a factor's effects
_KINDS = (Slope, "slope"), (Levels, "fe"), (Tensor, "smooth"), (ThinPlate, "smooth")


class TermFit:
    """One term of a `GamFit`, on the link scale.

    A smooth also has `lam` and `bases`. A slope or a fixed effect has `effects`,
    `standard_errors` and `counts`; a fixed effect also `levels`, `means` and `difference`; and
    a random effect also `variance` and `heritability`. Random curves have `lam`, `bases`, `levels`
    and `variance`.

    Attributes
    ----------
    name : str
    """

    def __init__(self, fit: SumOfTerms, index: int) -> None:
        self._fit, self._index, self._own = fit, index, fit._model.slices[index]
        self._term: Term = fit._model.terms[index]
        self._inner: Term = getattr(self._term, "inner", self._term)
        self.name = self._term.name

    @property
    def kind(self) -> str:
        """``"slope"``, ``"fe"``, ``"re"``, ``"fs"``, ``"smooth"``, or ``"own"`` for your class."""
        inner = self._inner
        if isinstance(inner, Random):
            return "fs" if inner.curve else "re"
        return next((kind for of, kind in _KINDS if isinstance(inner, of)), "own")

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The names of the columns that the term reads, apart from any `by`."""
        return tuple(map(name_of, self._term.columns[: -1 if self._has_by else None]))

    @property
    def by(self) -> Hashable:
        """The name of the column that multiplies the term, or has a copy of it for each label."""
        return name_of(self._term.columns[-1]) if self._has_by else None

    @property
    def _has_by(self) -> bool:
        return self._term is not self._inner or getattr(self._inner, "stratified", False)

    @property
    def domain(self) -> tuple[Domain, ...]:
        """Where the term is defined: a `Domain` for each of `columns`, and any `by` of labels."""
        term, scales = self._term, self._fit._scales
        axes = [self._fit._model.columns.index(key) for key in term.columns]
        domains = domains_of(self._inner, axes[: len(self._inner.columns)], scales)
        if isinstance(term, ByLevel):
            levels, scale = frozen(term.levels.cells), scales[axes[-1]]
            domains.append(Domain(axes[-1], levels, factor=True, _scale=scale))
        return tuple(domains)

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, less those that it gives up to other terms."""
        fit, i = self._fit, self._index
        with serial_blas:
            penalised = float(fit._solution.traces[fit._model.lam_slices[i]].sum())
            penalised -= fit._solution.lost(self._own)
        return penalised + fit._model.free_directions(i) - fit._report.given_up[i]

    @cached_property
    def _test(self) -> tuple[float, float]:
        fit = self._fit
        if self._term.random:
            return np.nan, np.nan
        penalised = self._term.smooth or fit._lam[fit._model.lam_slices[self._index]].any()
        with serial_blas:
            test = significance.of_smooth if penalised else significance.of_fixed_term
            return self._result(test(fit._report, fit._solution, fit._coef, self._index))

    def _result(self, test: significance.Test) -> tuple[float, float]:
        fit = self._fit
        if fit._family.known_scale:
            return test.result(1.0, None)
        # In an exact fit, effects that are only rounding must not look significant.
        noise = 4 * fit._equations.rounding
        scale = noise if fit.scale * fit.n_obs <= noise else fit.scale
        given = fit._model, fit._solution, test.functionals, fit.n_obs - fit.edf
        with serial_blas:
            return test.result(scale, satterthwaite.degrees_of_freedom(*given))

    @property
    def pvalue(self) -> float:
        """Of the term being zero, given the others; for a smooth, by Wood's (2013) test.

        It is NaN for a random term.
        """
        return self._test[1]

    def _at(
        self, data: TableLike, derivative: PerAxis, unseen: str
    ) -> tuple[SumOfTerms, Positions, dict[Hashable, int]]:
        keys, orders = self._inner.columns, {}
        keys = keys[:1] if isinstance(self._inner, Random) else keys
        if derivative is not None:
            axes = Axes.of_points(tuple(map(name_of, keys)))
            given = zip(keys, axes.per_axis("derivative", derivative))
            orders = {key: checks.integer("derivative", n, 0) for key, n in given if n}
            curve = getattr(self._inner, "curve", None)
            bases = zip(keys, [curve.basis] if curve else getattr(self._inner, "bases", ()))
            stepped = {key for key, basis in bases if basis.pieces is None}
            if any(key in stepped or isinstance(key, LabelColumn) for key in orders):
                raise ValueError(f"{self.name} is defined at its levels only, so has no derivative")
        return *self._fit._with(_shown=(self._index,))._at(data, unseen=unseen), orders

    def predict(
        self, data: TableLike = None, *, derivative: PerAxis = None, unseen: str = "error"
    ) -> Labelled:
        """The term alone. Only its own columns are needed.

        Parameters
        ----------
        data : dataframe, dict or named `grid`, optional
            By default, the fit's own.
        derivative : int, per column, optional
        unseen : {"error", "nan"}
        """
        view, positions, orders = self._at(data, derivative, unseen)
        return view._predicted(positions, orders, link=True)

    def standard_error(
        self, data: TableLike = None, *, derivative: PerAxis = None, unseen: str = "error"
    ) -> Labelled:
        """That of `predict`, given `lam`."""
        view, positions, orders = self._at(data, derivative, unseen)
        return view._standard_error(positions, orders, link=True)

    def interval(
        self,
        data: TableLike = None,
        level: float = 0.95,
        *,
        derivative: PerAxis = None,
        unseen: str = "error",
    ) -> tuple[Labelled, Labelled]:
        """Lower and upper pointwise bounds for `predict`."""
        view, positions, orders = self._at(data, derivative, unseen)
        return view._interval(positions, level, "mean", orders, link=True)

    def _labels_of(self, term: Levels) -> Labels:
        """Labels for one column, and tuples or a MultiIndex for several."""
        fit, codes = self._fit, np.unravel_index(term.cells.astype(np.intp), term.shape)
        scales = dict(zip(fit._model.columns, fit._scales))
        each = [scales[key].labels[own] for key, own in zip(term.columns, codes)]
        if len(each) == 1:
            return each[0]
        if fit._axes.library == "pandas":
            index = checks.optional("pandas", "pandas").MultiIndex
            return index.from_arrays(each, names=list(map(name_of, term.columns)))
        return as_labels(list(zip(*(one.tolist() for one in each))))

    def _listed_variances(self) -> list[tuple[str, int, float, float]]:
        return []

    def __repr__(self) -> str:
        return f"TermFit: {self.name}, edf {self.edf:.2f}"


class SmoothTermFit(TermFit):
    """A smooth. With a `by` of labels, `lam` has a row for each of its `levels`."""

    @property
    def lam(self) -> Array:
        """The smoothing parameters, one for each column, or one for a thin plate."""
        lam = frozen(self._fit._lam[self._fit._model.lam_slices[self._index]])
        return lam.reshape(-1, self._inner.n_lam) if isinstance(self._term, ByLevel) else lam

    @property
    def levels(self) -> Labels:
        """Those of a `by` of labels; otherwise None."""
        return self._labels_of(self._term.levels) if isinstance(self._term, ByLevel) else None

    @property
    def bases(self) -> tuple[Basis | str, ...]:
        """The basis of each column, with its size and knots filled in."""
        if isinstance(self._inner, Tensor):
            return tuple(basis.spec for basis in self._inner.bases)
        return (f"thin plate, k={self._inner.size}",)


class EffectsFit(TermFit):
    """A slope, or any other term whose coefficients are what is reported."""

    @property
    def levels(self) -> Labels:
        """The label of each effect."""
        return np.array([self.name]) if self._term.size == 1 else np.arange(self._term.size)

    def _labelled(self, values: Array) -> Labelled:
        name = name_of(self._inner.columns[0]) if self._inner.grouping else None
        return Axes(values.shape, (self.levels,), (name,), self._fit._axes.library).wrap(values)

    def _known(self, values: Array) -> Array:
        """With NaN where the data leave the effect open."""
        report = self._fit._report
        moved = report.probe[self._own] * report.units[self._own]
        return np.where(np.abs(moved) > OPEN, np.nan, values)

    @cached_property
    def _effects(self) -> Array:
        return self._fit._report.reported(self._fit._coef)[self._own]

    @cached_property
    def _variances(self) -> Array:
        """At unit scale."""
        fit, own = self._fit, self._own
        with serial_blas:
            as_fitted = covariance.of_coefficients(fit._solution, own)
            return as_fitted + product_of_halves(fit._variance_change()[:, own])

    @property
    def effects(self) -> Labelled:
        """The slope, as one entry; or each level's effect. Fixed ones sum to zero."""
        return self._labelled(self._known(self._effects))

    @property
    def standard_errors(self) -> Labelled:
        """Those of `effects`."""
        return self._labelled(self._known(np.sqrt(self._fit.scale * self._variances.clip(0))))

    @property
    def counts(self) -> Labelled:
        """The number of observations behind each effect."""
        every = np.full(self._term.size, self._fit.n_obs)
        return self._labelled(np.array(getattr(self._inner.grouping, "counts", every)))

    def _listed(self) -> list[tuple[str, float, float]]:
        if self._term.size > _LISTED:
            return []
        plain = self._term.size == 1 and not isinstance(self._inner, Levels)
        names = [
            text(self.name) if plain else f"{text(self.name)} {text(one)}" for one in self.levels
        ]
        return list(zip(names, np.asarray(self.effects), np.asarray(self.standard_errors)))


class LevelsFit(EffectsFit):
    """A fixed effect."""

    @property
    def _grouping(self) -> Levels:
        assert self._inner.grouping is not None
        return self._inner.grouping

    @property
    def levels(self) -> Labels:
        """The label of each effect; a tuple of them for several columns."""
        return self._labels_of(self._grouping)

    def _covariances(self, functionals: Array) -> Array:
        """Of combinations of the reported coefficients with each of them, at unit scale."""
        report = self._fit._report
        with serial_blas:
            return report.reported(self._fit._solution.solve(report.as_fitted(functionals)))

    @cached_property
    def _conditions(self) -> tuple[Array, list[tuple[slice, Array]]]:
        """What every level's mean takes of the other terms, and what each takes of its own copy."""
        model = self._fit._model
        common, copies = self._fit._report.means.copy(), []
        for term, own in zip(model.terms, model.slices):
            levels = levels_of(term)
            if levels is None:
                common[own] *= not term.random
                continue
            mean = common[own].reshape(levels.size, -1).sum(axis=0)
            apart = levels.columns == self._inner.columns and self._term is self._inner
            common[own] = np.tile(mean * (not apart) / levels.size, levels.size)
            copies += [(own, mean)] if apart and term is not self._term else []
        return common, copies

    def _of_levels(self, levels: Array) -> Array:
        """Rows that give the part of these levels' means that is their own."""
        rows = np.zeros((len(levels), *self._fit._model.shape))
        for own, mean in [(self._own, np.ones(1)), *self._conditions[1]]:
            places = own.start + levels[:, None] * len(mean) + np.arange(len(mean))
            np.put_along_axis(rows, places, mean, axis=1)
        return rows

    def means(self) -> Report:
        """Each level's mean on the link scale, adjusted for the other terms.

        Slopes and smooths are at their mean over all the data, a level's own ones too, and other
        fixed factors are averaged equally over their levels. Other random terms are at zero.

        Returns
        -------
        Report
            With columns ``level``, ``mean``, ``standard_error`` and ``count``.
        """
        fit, report = self._fit, self._fit._report
        if self._term is not self._inner:
            raise ValueError(f"{self.name} holds slopes, which have no means; see its effects")
        (common, copies), coef = self._conditions, report.reported(fit._coef)
        if copies:
            rows = common + self._of_levels(np.arange(self._term.size))
            means, variances = rows @ coef, np.sum(rows * self._covariances(rows), axis=1)
            moved = rows @ report.probe
        else:
            across = self._covariances(common[None])[0]
            variances = self._variances + 2 * across[self._own] + across @ common
            means, moved = (
                self._effects + common @ coef,
                report.probe[self._own] + common @ report.probe,
            )
        open_levels = np.where(np.abs(moved) > OPEN, np.nan, 0.0)
        return Report({
            "level": np.asarray(self.levels),
            "mean": means + open_levels,
            "standard_error": np.sqrt(fit.scale * variances.clip(0)) + open_levels,
            "count": self._grouping.counts,
        })  # fmt: skip

    def difference(self, a: Hashable, b: Hashable) -> Difference:
        """The mean of level `a` less that of `b`, with its standard error and p-value."""
        fit, levels = self._fit, self.levels
        axes = Axes((len(levels),), (levels,), (self.name,))
        contrast = np.subtract(*self._of_levels(axes.positions(0, [a, b], "difference")))
        if abs(contrast @ fit._report.probe) * fit._report.units[self._own][0] > OPEN:
            return Difference(np.nan, np.nan, np.nan)
        estimate = float(contrast @ fit._report.reported(fit._coef))
        variance = max(float(self._covariances(contrast[None])[0] @ contrast), 0.0)
        tested = fit._report.as_fitted(contrast[None])[: not self._term.random]
        test = significance.Test((estimate**2 / variance if variance else 0.0,), 1, tested)
        return Difference(estimate, (fit.scale * variance) ** 0.5, self._result(test)[1])
