"""The solver for bands too wide to factor: conjugate gradients, and stochastic traces.

Vectors are held in the penalties' modes, four at a time as the columns of `lanes`. Where the data
are about even, the diagonal of a complete table preconditions them; gaps take multigrid.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.threads import ordered_map, serial_blas
from tablekit._kernels import stencil
from tablekit.engine.equations import Undetermined
from tablekit.engine.solvers.coarsening import Level, Rung
from tablekit.engine.solvers.even import GramSolver
from tablekit.engine.solvers.multigrid import Multigrid
from tablekit.engine.solvers.protocol import ABOVE, Solution
from tablekit.engine.solvers.tensor import TensorSolution
from tablekit.linalg._krylov import LANES, Operator, conjugate_gradients
from tablekit.terms.rows import design_matrix
from tablekit.terms.tensor_basis import TensorBasis

_MAX_STEPS = 500
_DRAWS = 200  # for standard errors, which they give to 5%
_ROOT_DEGREE = 100
_NEAR = 0.1  # in log lam, within which the traces keep their ratio to those of even data
Goal = Callable[[Array], Array | float]  # for the squared errors as energies, given the solutions'


class IterativeSolver(GramSolver):
    name = "iterative"
    exact = False
    noise = 0.03  # in its solutions' traces
    guess: tuple[Array, Array] | None = None  # some `lam`, and amounts from which solves start
    probed: tuple[Array, Array] | None = None  # some `lam`, and its traces over those of even data
    gaps = False  # whether the diagonal has failed as a preconditioner

    @property
    def scan_workers(self) -> int:
        layout = self.penalty.layout
        small = layout.size * layout.n_diagonals < 2**24
        return self.workers if small and not self.is_even else 1

    def resume(self, earlier: Solution | None) -> None:
        if earlier is not None:
            self.guess = earlier.lam, self.penalty.to_modes(earlier.coef - self.equations.origin)
            self.gaps = isinstance(earlier, IterativeSolution) and earlier.solver.gaps

    @cached_property
    def finest(self) -> Level:
        return Level([Rung.of(basis) for basis in self.penalty.bases], self.gram)

    @cached_property
    def diagonals(self) -> Array:
        return self.penalty.layout.assemble_diagonals(self.gram)

    def mapped(self, change: Operator, lanes: Array, count: int) -> Array:
        """A map of coefficients, applied to the lanes that are in use."""
        shape = self.penalty.shape
        return _lanes([change(lanes[:, i].copy().reshape(shape)) for i in range(count)])

    def times_in_modes(self, amounts: Array, count: int) -> Array:
        """X'WX times some lanes."""
        penalty, layout = self.penalty, self.penalty.layout
        coef = layout.to_band_order(self.mapped(penalty.from_modes, amounts, count))
        sums = layout.from_band_order(stencil.multiply(self.diagonals, layout.offsets, coef))
        return self.mapped(penalty.sums_to_modes, sums, count)

    def factor(self, lam: Array) -> IterativeSolution:
        solution = IterativeSolution(self, lam)
        if self.is_even:  # only then are solutions made one after another
            self.guess = solution.lam, solution.amounts
            self.gaps |= "multigrid" in vars(solution)
        else:
            solution.multigrid  # noqa: B018 (for the error, if these data are too few)
        return solution


def _lanes(vectors: Sequence[Array] | Array) -> Array:
    lanes = np.zeros((vectors[0].size, LANES))
    for i, vector in enumerate(vectors):
        lanes[:, i] = vector.ravel()
    return lanes


def _iterate(
    system: tuple[Operator, Operator], rhs: Array, goal: Goal, steps: int, stop: threading.Event
) -> tuple[Array, bool]:
    """With a matrix and its preconditioner. It gives up once its rate shows that it will fail."""
    x, residual, best, window = np.zeros_like(rhs), rhs.copy(), [np.inf], steps // 8
    for step, size in enumerate(conjugate_gradients(*system, x, residual)):
        energy = stencil.dots(x, rhs) + stencil.dots(x, residual)
        excess = float(np.max(np.abs(size) / (goal(energy) + 1e-22 * np.abs(energy) + 1e-300)))
        if excess <= 1 or stop.is_set():
            return x, True
        best.append(min(math.log(excess), best[-1]))
        rate = (best[-1 - window] - best[-1]) / window if step > window else np.inf
        if not np.isfinite(size).all() or best[-1] > rate * (steps - step):
            break
    return x, False


class IterativeSolution(TensorSolution):
    stalled = False
    EXACT_VARIANCES = 128  # places up to which one solve each costs less than sampling

    def __init__(self, solver: IterativeSolver, lam: Array) -> None:
        heavy = solver.penalty.log_range(solver.equations.weight)[1]
        super().__init__(solver, np.minimum(lam, np.exp(heavy + ABOVE)))
        self.solver, self.density, self.noise = solver, solver.density, solver.noise
        self.penalties = self.spectrum.total.reshape(-1, 1)
        # Without a penalty on every axis, only a factorisation shows whether the data suffice.
        self.by_diagonal = solver.is_even and not solver.gaps and self.active == self.penalty.axes

    @property
    def solved(self) -> bool:
        return not self.stalled

    @cached_property
    def multigrid(self) -> Multigrid:
        try:
            return Multigrid(self.solver.finest, self.lam)
        except np.linalg.LinAlgError:
            raise Undetermined.at(self.lam, self.penalty.layout.size) from None

    def _times(self, amounts: Array, count: int) -> Array:
        return np.asarray(self.solver.times_in_modes(amounts, count) + self.penalties * amounts)

    def _solve_lanes(self, rhs: Array, count: int, goal: Goal, stop: threading.Event) -> Array:
        solver, penalty = self.solver, self.penalty
        if self.by_diagonal:
            inverse = 1 / (self.density + self.penalties)
            system = partial(self._times, count=count), partial(np.multiply, inverse)
            # Multigrid costs about this many such steps.
            x, solved = _iterate(system, rhs, goal, 20 + penalty.layout.n_diagonals, stop)
            if solved:
                return x
        cycle = self.multigrid.cycle
        rhs = self.multigrid.down(solver.mapped(penalty.sums_from_modes, rhs, count))
        x, solved = _iterate((cycle.multiply, cycle), rhs, goal, _MAX_STEPS, stop)
        self.stalled |= not solved
        return solver.mapped(penalty.to_modes, self.multigrid.up(x), count)

    def _in_batches(
        self, wanted: range, work: Callable[[range, threading.Event], Array]
    ) -> Iterator[Array]:
        stop = threading.Event()
        batches = [wanted[start : start + LANES] for start in range(0, len(wanted), LANES)]
        try:
            yield from ordered_map(lambda batch: work(batch, stop), batches, self.solver.workers)
        finally:
            stop.set()

    def _as_coefficients(self, lanes: Array, count: int) -> Array:
        coef = self.solver.mapped(self.penalty.from_modes, lanes, count)
        return coef.T[:count].reshape(count, *self.penalty.shape)

    def solve(self, rhs: Array) -> Array:
        def work(batch: range, stop: threading.Event) -> Array:
            lanes = _lanes([self.penalty.sums_to_modes(np.array(rhs[i])) for i in batch])
            found = self._solve_lanes(lanes, len(batch), lambda energy: 1e-7 * energy, stop)
            return self._as_coefficients(found, len(batch))

        return np.concatenate(list(self._in_batches(range(len(rhs)), work)))

    @cached_property
    def _fit(self) -> tuple[Array, float]:
        """The amounts, and what they explain: in this form their error counts as its square."""
        equations, guess = self.equations, self.solver.guess
        rhs = _lanes([self.penalty.sums_to_modes(equations.rhs)])
        x, left = np.zeros_like(rhs), rhs
        if guess is not None:
            # What a heavier penalty removes may be too fine for a coarse level to correct.
            before = self.density + self.penalty.spectrum(guess[0]).total
            x = _lanes([guess[1] * (before / (self.density + self.spectrum.total)).clip(max=1)])
            left = rhs - self._times(x, 1)
        if not (known := float(stencil.dots(x, rhs + left)[0])) > 0:
            x, left, known = np.zeros_like(rhs), rhs, 0.0

        def goal(gained: Array) -> float:
            # This leaves no point, in a gap or not, off by over 0.3% of its standard error.
            unexplained = max(equations.squares - known - gained[0], 0)
            return float(1e-5 * unexplained / equations.n_obs + 1e-22 * known)

        change = self._solve_lanes(left, 1, goal, threading.Event())
        amounts = (x[:, 0] + change[:, 0]).reshape(self.penalty.shape)
        return amounts, known + float(stencil.dots(change, left)[0])

    @property
    def amounts(self) -> Array:
        return self._fit[0]

    @property
    def explained(self) -> float:
        return self._fit[1]

    @cached_property
    def step(self) -> Array:
        return self.penalty.from_modes(self.amounts)

    @property
    def total_roughness(self) -> float:
        return float(self._energies.sum())

    @property
    def information(self) -> Array:
        shares, count = self.spectrum.shares, len(self.lam)
        pulls = shares * (self.amounts * self.spectrum.total).ravel()

        def work(batch: range, stop: threading.Event) -> Array:
            lanes = _lanes(pulls[batch.start : batch.stop])
            found = self._solve_lanes(lanes, len(batch), lambda energy: 1e-4 * energy, stop)
            return np.asarray(found.T[: len(batch)] @ pulls.T)

        among = np.concatenate(list(self._in_batches(range(count), work)))
        return np.asarray(self._energies @ shares.T - (among + among.T) / 2)

    @cached_property
    def complexity(self) -> float:
        """As if the data were spread evenly over the part that they cover; enough for a scan."""
        return self.solver.coverage * self.spectrum.relative_logdet(self.density)

    @cached_property
    def traces(self) -> Array:
        """Exact for evenly spread data, plus random probes of how the real data differ."""
        solver, shares = self.solver, self.spectrum.shares
        root, kept = np.sqrt(self.penalties), self.density / (self.density + self.penalties)
        even = shares @ kept.ravel()
        if solver.probed and np.allclose(self.lam, solver.probed[0], rtol=_NEAR, atol=0):
            return np.asarray(even * solver.probed[1])

        def work(batch: range, stop: threading.Event) -> Array:
            rng = np.random.default_rng([solver.seed, batch.start])
            probes = root * (2.0 * rng.integers(2, size=(len(root), LANES), dtype=np.int8) - 1)
            left = probes * kept
            left -= solver.times_in_modes(left / self.density, LANES)
            changes = self._solve_lanes(left, LANES, lambda _: 1e-3, stop)
            return np.asarray(shares @ (probes * changes))

        count = 8 if kept.size > 100_000 else 16 if kept.size > 20_000 else 32
        traces = (even - np.hstack(list(self._in_batches(range(count), work))).mean(axis=1)).clip(0)
        solver.probed = self.lam, traces / even.clip(1e-300)
        return np.asarray(traces)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.concatenate(list(self._draws(count, rng)))

    def _draws(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Solutions for right-hand sides whose covariance is the matrix itself."""
        solver, layout, seed = self.solver, self.penalty.layout, int(rng.integers(2**62))
        data_noise = _root_of(solver.diagonals, layout.offsets)

        def work(batch: range, stop: threading.Event) -> Array:
            own, count = np.random.default_rng([seed, batch.start]), len(batch)
            sums = layout.from_band_order(data_noise(own.standard_normal((layout.size, LANES))))
            rhs = solver.mapped(self.penalty.sums_to_modes, sums, count)
            rhs[:, :count] += np.sqrt(self.penalties) * own.standard_normal((layout.size, count))
            return self._as_coefficients(self._solve_lanes(rhs, count, lambda _: 1e-3, stop), count)

        return self._in_batches(range(count), work)

    def covariance(self) -> Array:
        layout = self.penalty.layout
        folded = np.zeros(layout.shape)
        for batch in self._draws(_DRAWS, np.random.default_rng(self.solver.seed)):
            for draw in batch:
                layout.fold_outer(np.ascontiguousarray(draw), folded)
        return folded / _DRAWS

    def write_variances(self, space: TensorBasis, block: Block, out: Array) -> None:
        places = [code.ravel() for code in np.broadcast_arrays(*block.codes)]
        design = design_matrix(space.rows(places))
        for start in range(0, out.size, 2 * LANES):
            rows = design[start : start + 2 * LANES].toarray()
            with serial_blas:
                solved = self.solve(np.nan_to_num(rows).reshape(-1, *self.penalty.shape))
            out.flat[start : start + len(rows)] = np.sum(rows * solved.reshape(rows.shape), axis=1)


def _root_of(matrix: Array, offsets: Array) -> Callable[[Array], Array]:
    """A square root of a semidefinite matrix, as a Chebyshev polynomial of its scaled form."""
    scale = np.sqrt(matrix[:, :1])
    inverse = 1 / np.where(scale > 0, scale, np.inf)
    # No entry is negative, so the largest row sum bounds the spectrum.
    top = (inverse * stencil.multiply(matrix, offsets, inverse.repeat(LANES, 1))).max()
    weights = np.polynomial.chebyshev.chebinterpolate(
        lambda t: np.sqrt(top * (t + 1) / 2), _ROOT_DEGREE
    )

    def shifted(x: Array) -> Array:
        return 2 / top * inverse * stencil.multiply(matrix, offsets, inverse * x) - x

    def apply(x: Array) -> Array:
        before, now = x, shifted(x)
        total = weights[0] * before + weights[1] * now
        for weight in weights[2:]:
            before, now = now, 2 * shifted(now) - before
            total += weight * now
        return np.asarray(scale * total)

    return apply
