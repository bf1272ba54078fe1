"""The result of fitting several terms."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.display import Report, Summary, text
from tablekit._core.typing import Column, Labelled, Seed, TableLike, Writable
from tablekit.models.positions import Positions
from tablekit.models.results.constraints import OPEN
from tablekit.models.results.observations import SIZE, sample_rows
from tablekit.models.results.random_term import RandomCurvesFit, RandomEffectsFit
from tablekit.models.results.sum_of_terms import SumOfTerms
from tablekit.models.results.summaries import facts_of, headline_of
from tablekit.models.results.term import EffectsFit, LevelsFit, SmoothTermFit, TermFit
from tablekit.terms.random import Random
from tablekit.terms.tensor import Levels

Names = str | Iterable[str] | None


def _term_fit(fit: SumOfTerms, index: int) -> TermFit:
    term = fit._model.terms[index]
    inner = getattr(term, "inner", term)
    if isinstance(inner, Random):
        return (RandomCurvesFit if inner.curve else RandomEffectsFit)(fit, index)
    if term.smooth:
        return SmoothTermFit(fit, index)
    return (LevelsFit if isinstance(inner, Levels) else EffectsFit)(fit, index)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GamFit(SumOfTerms):
    """A fitted model of several terms. ``fit[name]`` gives one of them, as a `TermFit`.

    Attributes
    ----------
    edf, scale, score, rho : float
        As in `SmoothFit`.
    n_obs, n_iter : int
    converged : bool
    solver : str
    """

    _order: tuple[str, ...]  # the terms' names, as they were given

    @cached_property
    def _term_fits(self) -> dict[str, TermFit]:
        names = [term.name for term in self._model.terms]
        return {name: _term_fit(self, names.index(name)) for name in self._order}

    @property
    def terms(self) -> dict[str, TermFit]:
        """The terms by name, in the order that they were given."""
        return dict(self._term_fits)

    def __getitem__(self, name: str) -> TermFit:
        name = str(getattr(name, "name", name))
        if name not in self._order:
            near = difflib.get_close_matches(name, self._order, 1)
            cure = f"did you mean {near[0]!r}?" if near else f"it has {list(self._order)}"
            raise KeyError(f"the fit has no term {name!r}; {cure}")
        return self._term_fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._order)

    def _without_finite_effects(self) -> list[str]:
        """The factors with a level whose fitted counts, or successes or failures, have vanished."""
        model, equations = self._model, self._equations
        if not (self._family.counts or self._family.known_scale) or not self.converged:
            return []
        weights = model.diagonal(equations.gram)
        # One event would give a level a weight near one.
        least = 1e-3 * min(1, equations.weight / equations.n_obs)
        factors = (pair for pair in zip(model.terms, model.slices) if isinstance(pair[0], Levels))
        return [term.name for term, own in factors if weights[own].min() < least]

    @property
    def intercept(self) -> float:
        """The linear predictor where every term, as it is reported, is zero."""
        names, report = [term.name for term in self._model.terms], self._report
        place = self._model.slices[names.index("intercept")].start
        value = report.reported(self._coef)[place]
        return np.nan if abs(report.probe[place]) > OPEN else float(value)

    def _without(
        self, exclude: Names, data: TableLike, exposure: Column, offset: Column, unseen: str
    ) -> tuple[SumOfTerms, Positions]:
        names = [exclude] if isinstance(exclude, str) or not np.iterable(exclude) else exclude
        excluded = {self[name]._index for name in names if name is not None}
        shown = tuple(i for i in range(len(self._model.terms)) if i not in excluded)
        return self._with(_shown=shown if excluded else None)._at(data, exposure, offset, unseen)

    def predict(
        self,
        data: TableLike = None,
        *,
        link: bool = False,
        exposure: Column = None,
        offset: Column = None,
        exclude: Names = None,
        unseen: str = "error",
        out: Writable | None = None,
    ) -> Labelled:
        """The mean, per unit of exposure and with no offset unless those are given.

        It is NaN where a value is missing, or the data do not determine it.

        Parameters
        ----------
        data : dataframe, dict or named `grid`, optional
            By default, the fit's own.
        link : bool
            Give the linear predictor in place of the mean.
        exposure, offset : str or array_like, optional
        exclude : str or list of str, optional
            Terms to set to zero. Their columns are then not needed.
        unseen : {"error", "nan"}
            What a fixed level that the fit has not seen gives. A random one counts as zero, and
            adds its term's variance to the error.
        out : array, optional
            Where to write the result, such as a memory map.
        """
        view, positions = self._without(exclude, data, exposure, offset, unseen)
        return view._predicted(positions, None, link, out)

    def standard_error(
        self,
        data: TableLike = None,
        *,
        link: bool = False,
        exposure: Column = None,
        offset: Column = None,
        exclude: Names = None,
        unseen: str = "error",
        out: Writable | None = None,
    ) -> Labelled:
        """The Bayesian standard error of `predict`, given `lam`. The arguments are the same."""
        view, positions = self._without(exclude, data, exposure, offset, unseen)
        return view._standard_error(positions, None, link, out)

    def interval(
        self,
        data: TableLike = None,
        level: float = 0.95,
        *,
        kind: str = "mean",
        link: bool = False,
        exposure: Column = None,
        offset: Column = None,
        exclude: Names = None,
        unseen: str = "error",
    ) -> tuple[Labelled, Labelled]:
        """Lower and upper pointwise bounds for the mean, built on the link scale.

        ``kind="observation"`` includes the noise: at unit weight for new data, else at the data's.
        """
        view, positions = self._without(exclude, data, exposure, offset, unseen)
        return view._interval(positions, level, kind, None, link)

    def sample(
        self,
        data: TableLike = None,
        size: int = 1,
        *,
        link: bool = False,
        exposure: Column = None,
        offset: Column = None,
        exclude: Names = None,
        unseen: str = "error",
        rng: Seed = None,
    ) -> Array:
        """Draws of the whole mean from its posterior, given `lam`, along a new first axis."""
        view, positions = self._without(exclude, data, exposure, offset, unseen)
        return view._sample(positions, size, link, rng)

    def coordinates(self, data: TableLike = None, *, size: int = SIZE) -> Sequence[Array]:
        """Those of `observations` alone, for which `data` need not have the response."""
        positions = self._observations(data, None, values=False)
        return sample_rows(positions, checks.integer("size", size, 1), self._threads).codes

    def anova(self) -> Report:
        """A test of each term, given all the others.

        Returns
        -------
        Report
            With columns ``term``, ``edf``, ``statistic`` and ``pvalue``. The statistic is
            chi-squared where the family fixes the scale, and F otherwise. Random terms have none.
        """
        rows = [(term.edf, *term._test) for term in self._term_fits.values()]
        columns = zip(("edf", "statistic", "pvalue"), np.reshape(rows, (-1, 3)).T)
        return Report({"term": self._order, **dict(columns)})

    def summary(self) -> Summary:
        """A report of each term's test, the slopes and fixed effects, variances and the fit."""
        parts = [repr(self), *[repr(self.anova())] * bool(self._order)]
        rows: list[tuple[str, float, float]] = [("intercept", self.intercept, np.nan)]
        for term in self._term_fits.values():
            rows += term._listed() if isinstance(term, EffectsFit) else []
        parts.append(repr(Report(dict(zip(("", "effect", "standard_error"), zip(*rows))))))
        random = [row for term in self._term_fits.values() for row in term._listed_variances()]
        if random:
            parts.append(repr(Report(dict(zip(("", "levels", "variance", "sd"), zip(*random))))))
        facts = {"deviance": f"{text(self.deviance)} ({self.deviance_explained:.1%} explained)"}
        facts |= {"AIC": text(self.aic)} if self.aic == self.aic else {}
        facts["shape"] = "; ".join(
            f"{term.name} {shape} along {column!r}"
            for term in self._term_fits.values()
            for column, shape in zip(term.columns, getattr(term._inner, "shapes", ()))
            if shape
        )
        return Summary("\n\n".join([*parts, facts_of(self, **facts)]))

    def __repr__(self) -> str:
        return headline_of(self, f"{len(self._order)} term{'s' * (len(self._order) != 1)}")
