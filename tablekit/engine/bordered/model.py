"""A model of several terms: a structured core, if it has one, and a dense border."""

import copy
from collections.abc import Container, Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit._kernels import splines
from tablekit.engine import solvers, tensor_equations
from tablekit.engine.bordered import equations as bordered_equations
from tablekit.engine.bordered.border import Border, NullSystem
from tablekit.engine.bordered.design import Design, points_of
from tablekit.engine.bordered.equations import BorderedGram, Known
from tablekit.engine.bordered.solver import BorderedSolution, BorderedSolver
from tablekit.engine.equations import Equations
from tablekit.engine.model import Model, Usage, Writer
from tablekit.engine.solvers.protocol import Request, Solution, Solver
from tablekit.terms.by import ByLevel
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term

Sums = Equations[BorderedGram]
_SMALLEST_CORE = 150  # coefficients, below which a dense factorisation costs less than a band's


def _core_of(
    terms: Sequence[Term], lam: Sequence[Array], solver: str, barred: Container[str]
) -> int | None:
    """The largest tensor product whose penalties leave free no more than they usually do."""
    sizes = {
        i: term.size
        for i, (term, own) in enumerate(zip(terms, lam))
        if isinstance(term, Tensor) and own[term.penalty.axes].all() and term.name not in barred
    }
    if not sizes and solver in solvers.SOLVERS:
        raise ValueError(f"solver={solver!r} needs a spline or a factor; use solver='auto'")
    largest = max(sizes, key=sizes.__getitem__, default=None)
    small = largest is not None and solver == "auto" and sizes[largest] < _SMALLEST_CORE
    return None if small or solver == "dense" else largest


class BorderedModel(Model[BorderedGram]):
    """Its terms are in the order of the coefficients and of `lam`, with the core last."""

    null: Array | None = None  # coefficients x directions that change no fitted value
    totals: Array | None = None  # which, like those, the first equations settle

    def __init__(
        self, terms: Sequence[Term], lam: Sequence[Array], columns: Sequence[Hashable], core: bool
    ) -> None:
        self.terms, self.columns = terms, columns
        self.core = terms[-1] if core and isinstance(terms[-1], Tensor) else None
        ends = accumulate((term.n_lam for term in terms), initial=0)
        self.lam_slices = [slice(*pair) for pair in pairwise(ends)]
        count, size = len(terms) - bool(self.core), sum(term.size for term in terms)
        self.n_border = size - (self.core.size if self.core else 0)
        largest = max(terms[:count], key=lambda term: term.size).name if count else ""
        checks.require_memory(
            12.0 * size * self.n_border,
            f"a model of {size:,} coefficients, {self.n_border:,} of them dense,",
            f"lower k, or use fewer levels, in {largest}",
        )
        self.design = Design(terms, columns, (), core)
        self.shape, self.slices = (size,), self.design.slices
        self.border = Border.of(terms[:count], np.concatenate([np.empty(0), *lam[:count]]))
        own = np.zeros(self.core.n_lam if self.core else 0)
        if self.core:
            own[self.core.penalty.axes] = lam[-1][self.core.penalty.axes]
        self.wanted = np.concatenate([self.border.wanted, own])

    @classmethod
    def of(
        cls,
        terms: Sequence[Term],
        lam: Sequence[Array],
        columns: Sequence[Hashable],
        solver: str,
        barred: Container[str] = (),
    ) -> Self:
        """In an order that does not depend on the given one. `barred` terms stay in the border."""
        order = sorted(range(len(terms)), key=lambda i: terms[i].name)
        core = _core_of([terms[i] for i in order], [lam[i] for i in order], solver, barred)
        order += [] if core is None else [order.pop(core)]
        return cls([terms[i] for i in order], [lam[i] for i in order], columns, core is not None)

    def accumulate(
        self,
        source: Source,
        workers: int,
        at: tuple[Array, Loss] | None = None,
        known: BorderedGram | None = None,
    ) -> tuple[Sums, float]:
        return bordered_equations.accumulate(
            source, self.design, self.core, workers, at, Known(known, self.totals), self.response
        )

    def times(self, gram: BorderedGram, coef: Array) -> Array:
        border, core = coef[: self.n_border], coef[self.n_border :]
        pushed = border @ gram.cross
        if self.core and gram.core is not None:
            penalty = self.core.penalty
            pushed += tensor_equations.times(
                penalty, gram.core, core.reshape(penalty.shape)
            ).ravel()
        return np.concatenate([gram.border @ border + gram.cross @ core, pushed])

    def size_of(self, equations: Sums, coef: Array) -> float:
        return equations.gram.size_of(coef, equations.weight)

    def _null_system(self, equations: Sums) -> NullSystem:
        return NullSystem(self.border, equations.gram, self.core)

    def determined(self, equations: Sums) -> Self:
        if self.null is not None:
            return self
        other = copy.copy(self)
        other.border, other.null = self._null_system(equations).overlaps()
        other.totals = equations.gram.totals
        return other

    def unpenalised_fit(self, equations: Sums) -> Array:
        return self._null_system(equations).solve(equations.rhs)

    @property
    def nullity(self) -> int:
        own = self.wanted[len(self.border.wanted) :]
        return len(self.border.free) + (self.core.penalty.nullity(own) if self.core else 0)

    @property
    def constant(self) -> Array:
        coef = np.zeros(self.shape)
        ones = ((part, term.constant) for part, term in zip(self.slices, self.terms))
        part, one = next((part, one) for part, one in ones if one is not None)
        coef[part] = one
        return coef

    def log_range(self, equations: Sums) -> tuple[Array, Array]:
        ranges = [self.border.log_range(equations.gram.border)]
        ranges += [self.core.penalty.log_range(equations.weight)] if self.core else []
        light, heavy = map(np.concatenate, zip(*ranges))
        return light, heavy

    def penalty(self, lam: Array, coef: Array) -> float:
        count = len(self.border.wanted)
        total = self.border.penalty(lam[:count], coef[: self.n_border])
        if self.core:
            own = coef[self.n_border :].reshape(self.core.penalty.shape)
            total += self.core.penalty.value(lam[count:], own)
        return total

    def choose_solver(self, equations: Sums, request: Request) -> str:
        return solvers.choose(request, False, self.core.penalty) if self.core else "dense"

    def solver(self, name: str, equations: Sums, workers: int, seed: int) -> Solver:
        core = None
        if self.core and equations.gram.core is not None:
            penalty, count = self.core.penalty, self.n_border
            rhs, origin = (
                v[count:].reshape(penalty.shape) for v in (equations.rhs, equations.origin)
            )
            own = Equations(
                equations.gram.core,
                rhs,
                equations.squares,
                origin,
                equations.n_obs,
                equations.weight,
            )
            core = solvers.SOLVERS[name](own, penalty, workers, seed)
        return BorderedSolver(equations, self.border, core)

    def evaluator(self, coef: Array) -> Writer:
        return self.design.writer(coef)

    def variances(self, solution: Solution) -> Writer:
        return self.variances_of(solution, self.design, slice(None))

    def variances_of(
        self,
        solution: Solution,
        design: Design,
        chosen: Array | slice,
        levels: Sequence[Array] | None = None,
    ) -> Writer:
        """For a design of some of the terms, whose coefficients are those `chosen`."""
        assert isinstance(solution, BorderedSolution)
        border = design.writer(
            solution.root[:, chosen], levels, lambda rows: np.sum(rows**2, axis=0)
        )
        if not solution.core or design.terms[-1] is not self.core:
            return border
        covariance = solution.core_covariance

        def write(block: Block, out: Array) -> None:
            border(block, out)
            codes, own = points_of(block, levels), np.empty(out.size)
            for run in design.runs(out.size):
                factors = design.factors(len(design.terms) - 1, [code[run] for code in codes])
                splines.points(factors, covariance, own[run], True, False)
            out += own.reshape(out.shape)

        return write

    def variances_of_coefficients(self, solution: Solution, i: int) -> Array:
        """Those of one term, at unit scale."""
        assert isinstance(solution, BorderedSolution)
        variances = np.sum(solution.root[:, self.slices[i]] ** 2, axis=0)
        if self.core and self.terms[i] is self.core:
            widths = self.core.penalty.layout.widths
            variances += solution.core_covariance[
                tuple(slice(None, None, w) for w in widths)
            ].ravel()
        return np.asarray(variances)

    def free_directions(self, i: int) -> int:
        """How many of a term's directions no penalty holds, before any overlap is taken out."""
        lam = self.wanted[self.lam_slices[i]]
        if self.core and self.terms[i] is self.core:
            return self.core.penalty.nullity(lam)
        return int(np.count_nonzero((lam != 0) @ self.terms[i].modes.roughness == 0))

    def usage(self, solution: Solution, term: Term) -> Usage:
        i = [own.name for own in self.terms].index(term.name)
        own = self.terms[i]
        copies = own.levels.size if isinstance(own, ByLevel) else 1
        traces, lam = (
            v[self.lam_slices[i]].reshape(copies, -1) for v in (solution.traces, solution.lam)
        )
        busiest = int(traces.sum(axis=1).argmax())
        edf = traces[busiest].sum() + self.free_directions(i) / copies
        return Usage(float(edf), lam[busiest], solution.equations.weight / copies)
