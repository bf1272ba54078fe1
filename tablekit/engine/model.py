"""What the fitting loops know of a model, and the model of one tensor product."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit._core.typing import Matrix
from tablekit.engine import solvers, tensor_equations
from tablekit.engine.equations import Equations
from tablekit.engine.solvers.lines import Lines, LinesSolver
from tablekit.engine.solvers.protocol import Cone, Request, ShapedSolver, Solution, Solver
from tablekit.engine.tensor_equations import TensorGram
from tablekit.engine.variance_components import Starts
from tablekit.terms.tensor import Tensor
from tablekit.terms.tensor_basis import TensorBasis
from tablekit.terms.term import Term

Writer = Callable[[Block, Array], None]


class Usage(NamedTuple):
    """How much a fit asks of a term's basis; with a copy for each level, the most that one does."""

    edf: float
    lam: Array
    weight: float


class Model[Gram]:
    """Terms, with `wanted` for their `lam`: NaN where it is to be chosen, 0 for no penalty."""

    terms: Sequence[Term]
    wanted: Array
    shape: tuple[int, ...]  # of the coefficients
    response = "y"  # its name in messages
    tied: Array = np.zeros(
        1, bool
    )  # where `wanted` is one over a variance, not yet times the scale

    def accumulate(
        self,
        source: Source,
        workers: int,
        at: tuple[Array, Loss] | None = None,
        known: Gram | None = None,
    ) -> tuple[Equations[Gram], float]:
        """The equations about some coefficients, with a loss's weights there; and its deviance.

        A Gram matrix that is `known` is not summed again.
        """
        raise NotImplementedError

    def times(self, gram: Gram, coef: Array) -> Array:
        raise NotImplementedError

    def size_of(self, equations: Equations[Gram], coef: Array) -> float:
        """Of the values that these coefficients add up, which sets their rounding."""
        raise NotImplementedError

    def determined(self, equations: Equations[Gram]) -> Self:
        """The model without the directions that neither these data nor a penalty hold."""
        return self

    def unpenalised_fit(self, equations: Equations[Gram]) -> Array:
        raise NotImplementedError

    @property
    def nullity(self) -> int:
        """How many directions are not penalised."""
        raise NotImplementedError

    @property
    def constant(self) -> Array:
        """Coefficients that give one everywhere."""
        raise NotImplementedError

    def log_range(self, equations: Equations[Gram]) -> tuple[Array, Array]:
        """For each penalty, log lam that hardly smooths, and that leaves little."""
        raise NotImplementedError

    def penalty(self, lam: Array, coef: Array) -> float:
        raise NotImplementedError

    def choose_solver(self, equations: Equations[Gram], request: Request) -> str:
        raise NotImplementedError

    def free_solver(self, name: str, equations: Equations[Gram], workers: int, seed: int) -> Solver:
        """One that knows nothing of shapes."""
        raise NotImplementedError

    def quicker_than_banded(
        self, equations: Equations[Gram], workers: int, seed: int
    ) -> Solver | None:
        """One that may choose `lam` as well as the banded solver, to the usual tolerance."""
        return None

    def solver(self, name: str, equations: Equations[Gram], workers: int, seed: int) -> Solver:
        solver = self.free_solver(name, equations, workers, seed)
        if self.inequalities is None:
            return solver

        def times(stack: Array) -> Array:
            rows = np.ascontiguousarray(stack).reshape(-1, *self.shape)
            return np.reshape([self.times(equations.gram, row) for row in rows], stack.shape)

        return ShapedSolver(solver, Cone(self.inequalities, times))

    @cached_property
    def inequalities(self) -> Matrix | None:
        """Those of all the terms, on the flat coefficients."""
        blocks = [term.inequalities for term in self.terms]
        if all(rows is None for rows in blocks):
            return None
        from scipy import sparse

        pairs = zip(blocks, self.terms)
        blocks = [sparse.csr_array((0, term.size)) if own is None else own for own, term in pairs]
        return sparse.csr_array(sparse.block_diag(blocks))

    def allows(self, coef: Array) -> bool:
        """Whether coefficients have the terms' shapes, as nearly as a solution does."""
        rows = self.inequalities
        return rows is None or (rows @ coef.ravel()).min() >= -1e-10 * np.abs(coef).max()

    def evaluator(self, coef: Array) -> Writer:
        """A function that writes the linear predictor, without any offset."""
        raise NotImplementedError

    def variances(self, solution: Solution) -> Writer:
        """Likewise for its variance, at unit scale."""
        raise NotImplementedError

    def usage(self, solution: Solution, term: Term) -> Usage:
        raise NotImplementedError

    def starts(self, equations: Equations[Gram], scale: float | None) -> Starts | None:
        """For the variances of random terms, if there are any. `scale` may be known."""
        return None

    def least_scale(self, solution: Solution) -> float:
        """If a variance dwarfs the noise too far for the search: a scale at which it does not."""
        return 0.0

    def tilted(
        self,
        source: Source,
        workers: int,
        at: tuple[Array, Loss],
        equations: Equations[Gram],
        lam: Array,
    ) -> tuple[Equations[Gram], Array | None]:
        """Working equations with Laplace's correction, and the linear term that it adds."""
        return equations, None

    def at(self, lam: Array) -> Self:
        """The model with nothing left to choose."""
        other = copy.copy(self)
        other.wanted = lam
        return other

    def capped(self, lam: Array, log_range: tuple[Array, Array]) -> Array:
        """Here the fit is its limit to 11 digits. Further on, rounding would penalise a line."""
        return np.minimum(lam, np.exp(log_range[1] + 24))

    def about(self, equations: Equations[Gram], origin: Array) -> Equations[Gram]:
        return equations.about(origin, self, self.size_of(equations, origin))

    def detrended(self, equations: Equations[Gram]) -> Equations[Gram]:
        """About the best unpenalised fit, so that an offset or a steep trend costs no digits."""
        return self.about(equations, equations.origin + self.unpenalised_fit(equations))

    def predictor(self, coef: Array) -> Callable[[Block], Array]:
        """A function that gives a block's linear predictor, with its offset."""
        write = self.evaluator(coef)

        def eta(block: Block) -> Array:
            values = Source.piece(write, block)
            return values if block.offset is None else np.add(values, block.offset, out=values)

        return eta


class TensorModel(Model[TensorGram]):
    """One tensor product, on points or on a table whose levels lie at `levels`."""

    def __init__(self, term: Tensor, lam: Array, levels: Sequence[Array] | None = None) -> None:
        self.terms, self.structure, self.levels = [term], term.penalty, levels
        self.shape, self.response = self.structure.shape, "table" if levels else "y"
        self.wanted = np.zeros(term.n_lam)
        self.wanted[self.structure.axes] = lam[self.structure.axes]

    @property
    def space(self) -> TensorBasis:
        """A new one for each pass, since it keeps rows."""
        return TensorBasis(self.structure.bases, self.levels)

    def accumulate(
        self,
        source: Source,
        workers: int,
        at: tuple[Array, Loss] | None = None,
        known: TensorGram | None = None,
    ) -> tuple[Equations[TensorGram], float]:
        return tensor_equations.accumulate(source, self.space, self.structure, workers, at, known)

    def times(self, gram: TensorGram, coef: Array) -> Array:
        return tensor_equations.times(self.structure, gram, coef)

    def size_of(self, equations: Equations[TensorGram], coef: Array) -> float:
        return float(np.abs(coef).max())

    def unpenalised_fit(self, equations: Equations[TensorGram]) -> Array:
        return tensor_equations.null_solver(self.structure, equations.gram)(equations.rhs)

    @property
    def nullity(self) -> int:
        return self.structure.nullity(self.wanted)

    @property
    def constant(self) -> Array:
        return np.ones(self.shape)

    def log_range(self, equations: Equations[TensorGram]) -> tuple[Array, Array]:
        return self.structure.log_range(equations.weight)

    def penalty(self, lam: Array, coef: Array) -> float:
        return self.structure.value(lam, coef)

    def _lines(self, equations: Equations[TensorGram]) -> Lines | None:
        if self.levels is None or self.inequalities is not None:
            return None
        return Lines.of(equations.gram, self.structure)

    def choose_solver(self, equations: Equations[TensorGram], request: Request) -> str:
        direct = request.solver in ("auto", "banded") and not request.reweighted
        if direct and self._lines(equations):
            return "banded"
        # A shape couples the modes that the diagonal solver keeps apart, but stays in the band.
        apart = self.inequalities is None or request.solver == "diagonal"
        return solvers.choose(request, apart and isinstance(equations.gram, float), self.structure)

    def free_solver(
        self, name: str, equations: Equations[TensorGram], workers: int, seed: int
    ) -> Solver:
        if name == "banded" and self.levels is not None:
            if lines := self._lines(equations):
                return LinesSolver(equations, self.structure, lines, workers)
            # These may not be the equations for which the solver was chosen.
            solvers.require_room(self.structure.layout, name, False)
        return solvers.SOLVERS[name](equations, self.structure, workers, seed)

    def quicker_than_banded(
        self, equations: Equations[TensorGram], workers: int, seed: int
    ) -> Solver | None:
        chosen = np.isnan(self.wanted[self.structure.axes]).all()
        if chosen and self.inequalities is None and not self._lines(equations):
            return solvers.quicker_than_banded(equations, self.structure, workers, seed)
        return None

    def evaluator(self, coef: Array) -> Writer:
        return partial(self.space.write, coef)

    def variances(self, solution: Solution) -> Writer:
        return partial(self.space.write, solution.covariance(), squared=True)

    def usage(self, solution: Solution, term: Term) -> Usage:
        return Usage(solution.edf + solution.lost(), solution.lam, solution.equations.weight)
