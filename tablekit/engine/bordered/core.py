"""The part of a model that is solved by its structure; and a tensor product as that part."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine import solvers, tensor_equations
from tablekit.engine.bordered.coupling import Answers, Coupling, Cross, by_columns
from tablekit.engine.equations import Equations, Undetermined
from tablekit.engine.levels.forest import Forest
from tablekit.engine.solvers.protocol import Request, Solution, Solver
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term


class OpenCore(Undetermined):
    """The data leave a direction of the core open, and only the border can hold one at zero."""


class Core[Gram]:
    """Its coefficients are flat here, and have `shape` in its own solver."""

    terms: Sequence[Term]
    structure: Tensor | Forest  # by which its sums are laid out
    shape: tuple[int, ...]
    size: int

    def wanted(self, lam: Array) -> Array:
        """With zero for the penalties that hold nothing."""
        return lam

    def determined(self, gram: Gram, lam: Array) -> Self:
        """The core once it knows what these data leave open in it."""
        return self

    def null(self, mix: Array | None = None) -> Array:
        """Those directions as columns, or a mixture of them."""
        return np.zeros((self.size, 0) if mix is None else self.size)

    @property
    def n_open(self) -> int:
        return 0

    def times(self, gram: Gram, coef: Array) -> Array:
        raise NotImplementedError

    def diagonal(self, gram: Gram) -> Array:
        raise NotImplementedError

    def free_directions(self, lam: Array) -> list[int]:
        """For each term, how many no penalty holds."""
        raise NotImplementedError

    def log_range(self, weight: float) -> tuple[Array, Array]:
        """As in `Model`, for penalties that are not variances."""
        raise NotImplementedError

    def penalties(self, lam: Array, coef: Array) -> Array:
        """Each one's value, summed over the columns if there are several."""
        raise NotImplementedError

    def choose_solver(self, request: Request) -> str:
        raise NotImplementedError

    def solver(self, name: str, equations: Equations[Gram], workers: int, seed: int) -> Solver:
        raise NotImplementedError

    def coupler(self, solver: Solver, cross: Cross) -> Callable[[Solution], Coupling]:
        """A function that couples any of the solver's solutions to the border."""
        raise NotImplementedError

    def unpenalised(self, equations: Equations[Gram], lam: Array, cross: Cross) -> Coupling | None:
        """The coupling of the directions that no penalty holds, if there are any."""
        raise NotImplementedError


class TensorCore(Core[Array]):
    def __init__(self, term: Tensor) -> None:
        self.terms, self.structure, self.penalty = [term], term, term.penalty
        self.shape, self.size = term.penalty.shape, term.size

    def wanted(self, lam: Array) -> Array:
        return np.where(np.isin(np.arange(len(lam)), self.penalty.axes), lam, 0.0)

    def times(self, gram: Array, coef: Array) -> Array:
        return tensor_equations.times(self.penalty, gram, coef.reshape(self.shape)).ravel()

    def diagonal(self, gram: Array) -> Array:
        return self.penalty.layout.diagonal(gram).ravel()

    def free_directions(self, lam: Array) -> list[int]:
        return [self.penalty.nullity(lam)]

    def log_range(self, weight: float) -> tuple[Array, Array]:
        return self.penalty.log_range(weight)

    def penalties(self, lam: Array, coef: Array) -> Array:
        return self.penalty.by_axis(lam, coef.reshape(*self.shape, *coef.shape[1:]))

    def choose_solver(self, request: Request) -> str:
        if self.penalty.untwisted:  # the other solvers need a penalty for each axis
            request = request._replace(solver="banded")
        return solvers.choose(request, False, self.penalty)

    def solver(self, name: str, equations: Equations[Array], workers: int, seed: int) -> Solver:
        return solvers.SOLVERS[name](equations, self.penalty, workers, seed)

    def coupler(self, solver: Solver, cross: Cross) -> Callable[[Solution], Coupling]:
        return lambda at: Answers(cross, by_columns(at), lambda coef: self.penalties(at.lam, coef))

    def unpenalised(self, equations: Equations[Array], lam: Array, cross: Cross) -> Coupling:
        try:
            fit = tensor_equations.null_solver(self.penalty, equations.gram)
        except Undetermined as error:
            raise OpenCore(f"in {self.terms[0].name}, {error.args[0]}") from None

        def solve(rhs: Array) -> Array:
            rows = np.ascontiguousarray(rhs.T).reshape(-1, *self.shape)
            return np.reshape([fit(row) for row in rows], rhs.T.shape).T

        return Answers(cross, solve)
