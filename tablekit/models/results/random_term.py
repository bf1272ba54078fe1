"""The random terms of a fitted model."""

from functools import cached_property

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import text
from tablekit._core.fit import frozen
from tablekit._core.labels.axes import Axes
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Labelled, Labels
from tablekit.models.gam.columns import name_of
from tablekit.models.results.term import LevelsFit, TermFit
from tablekit.terms.bases import Basis
from tablekit.terms.random import Random

_POLYNOMIALS = "levels", "slopes"


class _RandomFit(TermFit):
    _inner: Random

    @cached_property
    def _components(self) -> Array:
        """Strata x penalties."""
        fit = self._fit
        with serial_blas:
            variances = fit._model.variance_components(fit._solution, fit.scale / fit._inflation)
        return variances[fit._model.lam_slices[self._index]].reshape(len(self._inner.strata), -1)

    @property
    def _strata(self) -> Labels:
        scale = self._fit._scales[self._fit._model.columns.index(self._inner.columns[-1])]
        return scale.labels[self._inner.strata.astype(np.intp)]

    @property
    def _level_counts(self) -> Array:
        term = self._inner
        return np.unique_counts(term.levels.cells % term.levels.shape[-1] * term.stratified).counts

    def _rows(self, names: list[str], variances: Array) -> list[tuple[str, int, float, float]]:
        strata = [f" {text(one)}" for one in self._strata] if self._inner.stratified else [""]
        return [
            (f"{text(self.name)}{stratum}{name}", count, variance, variance**0.5)
            for stratum, count, own in zip(strata, self._level_counts, variances)
            for name, variance in zip(names, own)
        ]


class RandomEffectsFit(_RandomFit, LevelsFit):
    """A random effect. With a `by` of labels, `variance` and `heritability` have one for each."""

    def _by_stratum(self, values: Array) -> float | Labelled:
        if not self._inner.stratified:
            return float(values[0])
        names = (name_of(self._inner.columns[-1]),)
        return Axes(values.shape, (self._strata,), names, self._fit._axes.library).wrap(values)

    @property
    def variance(self) -> float | Labelled:
        """Of the effects, on the link scale; zero if they vary no more than noise explains."""
        return self._by_stratum(self._components[:, 0].copy())

    @property
    def heritability(self) -> float | Labelled:
        """``edf / (levels - 1)``: the share of the differences between levels that is believed."""
        traces = self._fit._solution.traces[self._fit._model.lam_slices[self._index]]
        shares = traces / (self._level_counts - 1).clip(1)
        return self._by_stratum(shares.clip(max=1) * (self._components[:, 0] != 0))

    def _listed(self) -> list[tuple[str, float, float]]:
        return []

    def _listed_variances(self) -> list[tuple[str, int, float, float]]:
        return self._rows([""], self._components)


class RandomCurvesFit(_RandomFit):
    """Random curves. With a `by` of labels, `lam` and `variance` have a row for each."""

    @property
    def _n_bent(self) -> int:
        """One if the curves can bend, and so have a `lam`."""
        assert self._inner.curve is not None
        return self._inner.n_each - self._inner.curve.basis.nullity

    @property
    def levels(self) -> Labels:
        """The label of each group."""
        return self._labels_of(self._inner.levels)

    @property
    def bases(self) -> tuple[Basis]:
        """That of each curve, with its size and knots filled in."""
        assert self._inner.curve is not None
        return (self._inner.curve.basis.spec,)

    @property
    def lam(self) -> Array:
        """The smoothing parameter that the curves share."""
        lam = self._fit._lam[self._fit._model.lam_slices[self._index]]
        lam = frozen(lam.reshape(self._components.shape)[:, : self._n_bent])
        return lam if self._inner.stratified else lam[0]

    @property
    def variance(self) -> Array:
        """Of the curves' mean levels over the range of the column, and of their slopes."""
        variances = frozen(self._components[:, self._n_bent :])
        return variances if self._inner.stratified else variances[0]

    def _listed_variances(self) -> list[tuple[str, int, float, float]]:
        return self._rows(
            [f" {name}" for name in _POLYNOMIALS], self._components[:, self._n_bent :]
        )
