"""A model of several terms: a structured core, if it has one, and a dense border."""

import copy
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit._core.threads import slices_of
from tablekit.engine import variance_components
from tablekit.engine.bordered import covariance, laplace
from tablekit.engine.bordered.arranging import AnyCore, core_of
from tablekit.engine.bordered.border import Border
from tablekit.engine.bordered.coupling import Coupling, Cross
from tablekit.engine.bordered.design import Design
from tablekit.engine.bordered.equations import BorderedGram, Known, sum_products
from tablekit.engine.bordered.null_system import NullSystem
from tablekit.engine.bordered.solver import BorderedSolver
from tablekit.engine.equations import Equations
from tablekit.engine.levels.core import LevelsCore
from tablekit.engine.levels.nesting import Nesting
from tablekit.engine.model import Model, Usage, Writer
from tablekit.engine.solvers.protocol import ABOVE, BELOW, Request, Solution, Solver
from tablekit.engine.variance_components import Starts
from tablekit.terms.by import ByLevel
from tablekit.terms.term import Term

Sums = Equations[BorderedGram]
_UNDONE = 1e-3  # a shared trend gives about one; the error of a null direction, far less than this


class BorderedModel(Model[BorderedGram]):
    """Its terms are in the order of the coefficients and of `lam`, with the core's last."""

    # The first equations settle these: as columns, amounts of the border's unpenalised modes that
    # change no fitted value; and each function's sum over the observations.
    overlaps: Array | None = None
    totals: Array | None = None

    def __init__(
        self,
        terms: Sequence[Term],
        lam: Sequence[Array],
        columns: Sequence[Hashable],
        core: AnyCore | None = None,
    ) -> None:
        self.terms, self.columns, self.core = terms, columns, core
        self.slices = slices_of(term.size for term in terms)
        self.lam_slices = slices_of(term.n_lam for term in terms)
        self.n_border_terms = count = len(terms) - len(core.terms if core else ())
        self.shape = (size := self.slices[-1].stop,)
        self.n_border = size - (core.size if core else 0)
        largest = max(terms[:count], key=lambda term: term.size).name if count else ""
        checks.require_memory(
            12.0 * (self.n_border if isinstance(core, LevelsCore) else size) * self.n_border,
            f"a model of {size:,} coefficients, {self.n_border:,} of them dense,",
            f"lower k, or use fewer levels, in {largest}",
        )
        self.border = self.whole = Border.of(terms[:count], np.concatenate([[], *lam[:count]]))
        own = core.wanted(np.concatenate(lam[count:])) if core else np.empty(0)
        self.wanted = np.concatenate([self.border.wanted, own])
        self.parents: dict[tuple[Hashable, Hashable], Array | None] = {}  # as in `Nesting`
        self.random = [i for i, term in enumerate(terms) if term.random]
        self.tied = np.zeros(len(self.wanted), bool)
        for i in self.random:
            self.tied[self.lam_slices[i]] = terms[i].variance is not None

    @classmethod
    def of(
        cls,
        terms: Sequence[Term],
        lam: Sequence[Array],
        nesting: Nesting,
        solver: str = "auto",
        barred: Container[str] = (),
    ) -> Self:
        """In an order that does not depend on the given one. `barred` terms stay in the border."""
        wanted = {term.name: own for term, own in zip(terms, lam)}
        terms = sorted(terms, key=lambda term: term.name)
        core = core_of(terms, [wanted[term.name] for term in terms], solver, nesting, barred)
        if core:
            terms = [*(term for term in terms if term not in core.terms), *core.terms]
        return cls(terms, [wanted[term.name] for term in terms], nesting.columns, core)

    @cached_property
    def design(self) -> Design:
        return Design(self.terms, self.columns)

    @cached_property
    def _summed(self) -> Design:
        """The terms whose products are summed in strips."""
        if isinstance(self.core, LevelsCore):
            return Design(self.terms[: self.n_border_terms], self.columns)
        return Design(self.terms, self.columns, core=True) if self.core else self.design

    def accumulate(
        self,
        source: Source,
        workers: int,
        at: tuple[Array, Loss] | None = None,
        known: BorderedGram | None = None,
    ) -> tuple[Sums, float]:
        core = self.core.structure if self.core else None
        given = Known(known, self.totals)
        return sum_products(source, self._summed, core, workers, at, given, self.response)

    def times(self, gram: BorderedGram, coef: Array) -> Array:
        border, core = coef[: self.n_border], coef[self.n_border :]
        if not self.core:
            return np.asarray(gram.border @ border)
        pushed = gram.cross.T @ border
        if not core.any():
            return np.append(gram.border @ border, pushed)
        pushed += self.core.times(gram.core, core)
        return np.append(gram.border @ border + gram.cross @ core, pushed)

    def within(self, gram: BorderedGram, i: int, rows: Array) -> Array:
        """Rows of a smooth's coefficients, times its own part of the Gram matrix."""
        if self.core and i >= self.n_border_terms:
            return np.array([self.core.times(gram.core, row) for row in rows])
        return np.asarray(rows @ gram.border[self.slices[i], self.slices[i]])

    def diagonal(self, gram: BorderedGram) -> Array:
        return np.append(gram.border.diagonal(), self.core.diagonal(gram.core) if self.core else [])

    def size_of(self, equations: Sums, coef: Array) -> float:
        return equations.gram.size_of(coef, equations.weight)

    @property
    def _wanted_in_core(self) -> Array:
        return self.wanted[len(self.border.wanted) :]

    def _of_core(self, equations: Sums) -> Equations[object]:
        assert self.core is not None
        rhs, origin = (
            own[self.n_border :].reshape(self.core.shape)
            for own in (equations.rhs, equations.origin)
        )
        return replace(equations, gram=equations.gram.core, rhs=rhs, origin=origin, tilt=None)  # type: ignore[arg-type]

    def _unpenalised(self, equations: Sums, border: Border) -> Coupling | None:
        cross = Cross(equations.gram.cross, border.unpenalised)
        own = self._wanted_in_core
        return self.core.unpenalised(self._of_core(equations), own, cross) if self.core else None

    def _null_system(self, equations: Sums) -> NullSystem:
        coupling = self._unpenalised(equations, self.border)
        return NullSystem(self.border.unpenalised, equations.gram.border, coupling)

    def determined(self, equations: Sums) -> Self:
        if self.overlaps is not None:
            return self
        other = copy.copy(self)
        other.core = self.core and self.core.determined(equations.gram.core, self._wanted_in_core)
        other.border, other.overlaps = other._null_system(equations).overlaps(self.border)
        other.totals = equations.gram.totals
        if self.inequalities is not None:
            other._require_own_shapes(equations)
        return other

    def _require_own_shapes(self, equations: Sums) -> None:
        """A shape means nothing if a direction that changes no fitted value can undo it."""
        null = self.null(equations, np.random.default_rng(0))[:, 0]
        for term, own in zip(self.terms, self.slices):
            if (rows := term.inequalities) is None:
                continue
            undone = np.zeros(self.shape)
            undone[own] = np.abs(rows @ null[own]).sum()
            if self.size_of(equations, undone) > _UNDONE * self.size_of(equations, null):
                raise ValueError(
                    f"the shape of {term.name} would hold nothing, as the data leave its trend "
                    "open: another term has the same trend, or a level has too few points. "
                    "Drop that term or level, or the shape"
                )

    def undetermined(self) -> Self:
        """The model with no direction held at zero."""
        other = copy.copy(self)
        other.border, other.overlaps = self.whole, None
        return other

    def null(self, equations: Sums, rng: np.random.Generator | None = None) -> Array:
        """The directions that change no fitted value, as columns; with `rng`, a random one."""
        assert self.overlaps is not None
        amounts, count = self.overlaps, self.core.n_open if self.core else 0
        if rng:
            amounts = amounts / np.abs(amounts).max(axis=0, initial=0)
            amounts = amounts @ rng.normal(size=(amounts.shape[1], 1))
        what = f"a report of the {amounts.shape[1] + count:,} directions that the data leave open"
        needed = 4.0 * self.shape[0] * (amounts.shape[1] + count * (not rng))
        checks.require_memory(needed, what, "keep the levels that are linked to one another")
        null = np.zeros((*self.shape, amounts.shape[1]))
        null[: self.n_border] = self.whole.unpenalised.from_modes(amounts)
        if amounts.any() and (coupling := self._unpenalised(equations, self.whole)):
            null[self.n_border :] = -coupling.answer(amounts)
        if not self.core or not count:
            return null
        own = self.core.null(rng.normal(size=count))[:, None] if rng else self.core.null()
        own = np.pad(own, ((self.n_border, 0), (0, 0)))
        return np.asarray(null + own) if rng else np.hstack([null, own])

    def unpenalised_fit(self, equations: Sums) -> Array:
        return self._null_system(equations).solve(equations.rhs)

    @property
    def nullity(self) -> int:
        if not self.core:
            return len(self.border.free)
        own = self.core.free_directions(self._wanted_in_core)
        return len(self.border.free) + sum(own) - self.core.n_open

    @property
    def constant(self) -> Array:
        coef = np.zeros(self.shape)
        ones = ((part, term.constant) for part, term in zip(self.slices, self.terms))
        part, one = next((part, one) for part, one in ones if one is not None)
        coef[part] = one
        return coef

    def log_range(self, equations: Sums) -> tuple[Array, Array]:
        ranges = [self.border.log_range(equations.gram.border)]
        ranges += [self.core.log_range(equations.weight)] if self.core else []
        light, heavy = map(np.concatenate, zip(*ranges))
        diagonal = self.diagonal(equations.gram) if self.random else np.empty(0)
        for i in self.random:
            term, own = self.terms[i], self.lam_slices[i]
            light[own], heavy[own] = variance_components.log_range(
                term.ridges, diagonal[self.slices[i]], term.n_lam
            )
        return light, heavy

    def starts(self, equations: Sums, scale: float | None) -> Starts | None:
        if not self.random:
            return None
        diagonal, count = self.diagonal(equations.gram), len(self.wanted)
        moments, counts = np.full((3, count), np.nan), np.zeros(count)
        for i in self.random:
            term, own, place = self.terms[i], self.slices[i], self.lam_slices[i]
            given = diagonal[own], equations.rhs[own], equations, term.n_lam
            moments[:, place] = variance_components.by_moments(term.ridges, *given)
            counts[place] = np.bincount(term.ridges.owners, minlength=term.n_lam)
        variances, noise, faintest = moments
        lam = (scale or np.nanmin(noise)) / variances.clip(1e-150 * noise + 1e-300)
        return Starts(np.log(lam.clip(1e-300, faintest)), counts)

    def variance_components(self, solution: Solution, scale: float) -> Array:
        """For each `lam` of a random term; NaN for others, and where fixed terms hide it."""
        variances, lam = np.full(len(self.wanted), np.nan), solution.lam
        if not self.random:
            return variances
        # Near the end of the search, nothing is left of the term.
        bounded = lam > np.exp(self.log_range(solution.equations)[1] + ABOVE - 2)
        for i in self.random:
            own, given = self.lam_slices[i], self.terms[i].variance
            found = np.where(solution.traces[own] > 1e-8, scale / lam[own], np.nan)
            variances[own] = np.where(bounded[own], 0.0, found) if given is None else given
        return variances

    def least_scale(self, solution: Solution) -> float:
        if not self.random:
            return 0.0
        least, lam = np.exp(self.log_range(solution.equations)[0] - BELOW + 0.5), solution.lam
        random = np.concatenate([np.r_[self.lam_slices[i]] for i in self.random])
        own = random[np.isnan(self.wanted[random]) & (lam[random] < least[random])]
        variances = solution.roughness[own] / lam[own] / solution.traces[own].clip(1e-300)
        return float(np.max(2 * least[own] * variances, initial=0))

    def tilted(
        self, source: Source, workers: int, at: tuple[Array, Loss], equations: Sums, lam: Array
    ) -> tuple[Sums, Array | None]:
        if not self.random or not at[1].known_scale:
            return equations, None
        return laplace.tilted(self, source, workers, at, equations, lam)

    def penalties(self, lam: Array, coef: Array) -> Array:
        count = len(self.border.wanted)
        own = self.core.penalties(lam[count:], coef[self.n_border :]) if self.core else np.empty(0)
        return np.append(self.border.penalties(lam[:count], coef[: self.n_border]), own)

    def penalty(self, lam: Array, coef: Array) -> float:
        return float(self.penalties(lam, coef).sum())

    def choose_solver(self, equations: Sums, request: Request) -> str:
        return self.core.choose_solver(request) if self.core else "dense"

    def free_solver(self, name: str, equations: Sums, workers: int, seed: int) -> Solver:
        if not self.core:
            return BorderedSolver(equations, self.border, None, workers)
        own = self.core.solver(name, self._of_core(equations), workers, seed)
        return BorderedSolver(equations, self.border, (self.core, own), workers)

    def evaluator(self, coef: Array) -> Writer:
        return self.design.writer(coef)

    def variances(self, solution: Solution) -> Writer:
        return covariance.of_values(solution, self.design, slice(None))

    def free_directions(self, i: int) -> int:
        """How many of a term's directions no penalty holds, before any overlap is taken out."""
        if self.core and i >= self.n_border_terms:
            return self.core.free_directions(self._wanted_in_core)[i - self.n_border_terms]
        return int(np.count_nonzero(~self.border.all_roughness[:, self.slices[i]].any(axis=0)))

    def usage(self, solution: Solution, term: Term) -> Usage:
        i = [own.name for own in self.terms].index(term.name)
        own, place, weight = self.terms[i], self.lam_slices[i], solution.equations.weight
        if own.random and own.grouping:
            copies = own.grouping.size
            return Usage(
                solution.traces[place].sum() / copies, solution.lam[place], weight / copies
            )
        copies = own.levels.size if isinstance(own, ByLevel) else 1
        traces, lam = (v[place].reshape(copies, -1) for v in (solution.traces, solution.lam))
        busiest = int(traces.sum(axis=1).argmax())
        edf = traces[busiest].sum() + self.free_directions(i) / copies
        return Usage(float(edf), lam[busiest], weight / copies)
