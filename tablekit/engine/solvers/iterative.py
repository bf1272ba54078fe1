"""The solver for bands too wide to factor: conjugate gradients, and stochastic traces."""

import threading
from collections.abc import Callable, Iterator

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.threads import cached, ordered_map, serial_blas
from tablekit._kernels import stencil
from tablekit.engine.equations import Undetermined
from tablekit.engine.solvers.coarsening import Level, Rung
from tablekit.engine.solvers.multigrid import LANES, Cycle, refined, restricted
from tablekit.engine.solvers.protocol import Solution
from tablekit.engine.solvers.tensor import TensorSolution, TensorSolver
from tablekit.linalg._krylov import conjugate_gradients
from tablekit.terms.rows import design_matrix
from tablekit.terms.tensor_basis import TensorBasis

# Along an axis this stiff the fit is so smooth that half the coefficients carry it.
_STIFF = 1e8
_MAX_STEPS = 500
_DRAWS = 200  # for standard errors, which they give to 5%
_ROOT_DEGREE = 100


class IterativeSolver(TensorSolver):
    name = "iterative"
    exact = False
    guess: Array | None = None  # the solution under the last weights, from which solves start

    @property
    def scan_workers(self) -> int:
        layout = self.penalty.layout
        return self.workers if layout.size * layout.n_diagonals < 2**24 else 1

    def resume(self, earlier: Solution | None) -> None:
        if earlier is not None:
            self.guess = earlier.coef - self.equations.origin

    @cached
    def finest(self) -> Level:
        return Level([Rung.of(basis) for basis in self.penalty.bases], self.gram)

    @cached
    def coverage(self) -> float:
        """The share of the coefficients that any data touch."""
        diagonal = self.finest.gram[tuple(slice(None, None, w) for w in self.penalty.layout.widths)]
        return np.count_nonzero(diagonal) / diagonal.size

    def factor(self, lam: Array) -> "IterativeSolution":
        return IterativeSolution(self, lam)


class IterativeSolution(TensorSolution):
    noise = 0.03
    stalled = False
    EXACT_VARIANCES = 128  # places up to which one solve each costs less than sampling

    def __init__(self, solver: IterativeSolver, lam: Array) -> None:
        heavy = solver.penalty.log_range(solver.equations.weight)[1]
        super().__init__(solver, np.minimum(lam, np.exp(heavy + 14)))
        self.solver, self.descent, level = solver, [], solver.finest
        while below := level.coarser(self.lam * level.stiffness > _STIFF):
            self.descent.append((level.layout, below[1], below[0].layout))
            level = below[0]
        try:
            self.cycle = Cycle(level, self.lam)
        except np.linalg.LinAlgError:
            raise Undetermined.at(lam, self.penalty.layout.size) from None
        self.density = self.equations.weight / self.penalty.volume / solver.coverage

    @property
    def solved(self) -> bool:
        return not self.stalled

    def _solve_lanes(
        self,
        rhs: Array,
        goal: Callable[[Array], Array | float],
        guess: Array | None,
        stop: threading.Event,
    ) -> Array:
        """Up to four right-hand sides, until the squared errors, as energies, meet the goal."""
        layout, cycle = self.penalty.layout, self.cycle
        lanes = np.zeros((layout.size, LANES))
        lanes[:, : len(rhs)] = rhs.reshape(len(rhs), -1).T
        lanes = layout.to_band_order(lanes)
        for transfer in self.descent:
            lanes = restricted(lanes, *transfer)
        x = np.zeros_like(lanes)
        if guess is not None and not self.descent:
            x[:, 0] = layout.to_band_order(guess.ravel())
        residual = cycle.multiply(x, lanes)
        for n_steps, size in enumerate(conjugate_gradients(cycle.multiply, cycle, x, residual)):
            energy = stencil.dots(x, lanes) + stencil.dots(x, residual)
            if (np.abs(size) <= goal(energy) + 1e-22 * np.abs(energy)).all() or stop.is_set():
                break
            if n_steps == _MAX_STEPS or not np.isfinite(size).all():
                self.stalled = True
                break
        for transfer in reversed(self.descent):
            x = refined(x, *transfer)
        return layout.from_band_order(x).T[: len(rhs)].reshape(rhs.shape)

    def _in_batches(
        self, count: int, work: Callable[[range, threading.Event], Array]
    ) -> Iterator[Array]:
        stop = threading.Event()
        batches = [range(start, min(start + LANES, count)) for start in range(0, count, LANES)]
        try:
            yield from ordered_map(lambda batch: work(batch, stop), batches, self.solver.workers)
        finally:
            stop.set()

    def solve(self, rhs: Array) -> Array:
        def work(batch: range, stop: threading.Event) -> Array:
            return self._solve_lanes(
                rhs[batch.start : batch.stop], lambda energy: 1e-7 * energy, None, stop
            )

        return np.concatenate(list(self._in_batches(len(rhs), work)))

    @cached
    def step(self) -> Array:
        equations = self.equations

        def goal(explained: Array) -> float:
            # This leaves no point, in a gap or not, off by over 0.3% of its standard error.
            return 1e-5 * max(equations.squares - explained[0], 0) / equations.n_obs

        step = self._solve_lanes(equations.rhs[None], goal, self.solver.guess, threading.Event())
        return np.ascontiguousarray(step[0])

    @cached
    def explained(self) -> float:
        # In this form, an error in the solution counts only as its square.
        penalty = self.penalty.value(self.lam, self.step)
        return float(np.vdot(self.step, self.equations.rhs + self.total_gradient)) - penalty

    @cached
    def complexity(self) -> float:
        """As if the data were spread evenly over the part that they cover; enough for a scan."""
        return self.solver.coverage * self.spectrum.relative_logdet(self.density)

    @cached
    def traces(self) -> Array:
        """Exact for evenly spread data, plus random probes of how the real data differ."""
        penalty, spectrum = self.penalty, self.spectrum
        kept = self.density / (self.density + spectrum.total)
        root, shares = np.sqrt(spectrum.total), spectrum.shares
        count = 8 if kept.size > 100_000 else 16 if kept.size > 20_000 else 32

        def work(batch: range, stop: threading.Event) -> Array:
            rng = np.random.default_rng([self.solver.seed, batch.start])
            probes = root * (
                2.0 * rng.integers(2, size=(len(batch), *kept.shape), dtype=np.int8) - 1
            )
            even = (penalty.from_modes(probe * kept / self.density) for probe in probes)
            left = [penalty.sums_from_modes(p * kept) - self.times(x) for p, x in zip(probes, even)]
            changes = self._solve_lanes(np.array(left), lambda _: 1e-3, None, stop)
            return sum(
                shares @ (p * penalty.to_modes(np.ascontiguousarray(c))).ravel()
                for p, c in zip(probes, changes)
            )  # type: ignore[return-value]

        return np.asarray(shares @ kept.ravel() - sum(self._in_batches(count, work)) / count).clip(
            0
        )

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.concatenate(list(self._draws(count, rng)))

    def _draws(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Solutions for right-hand sides whose covariance is the matrix itself."""
        penalty, layout, seed = self.penalty, self.penalty.layout, int(rng.integers(2**62))
        data_noise = _root_of(layout.assemble_diagonals(self.solver.finest.gram), layout.offsets)

        def work(batch: range, stop: threading.Event) -> Array:
            own = np.random.default_rng([seed, batch.start])
            rhs = layout.from_band_order(data_noise(own.standard_normal((layout.size, LANES))))
            rhs = rhs.T[: len(batch)].reshape(-1, *penalty.shape)
            for one in rhs:
                one += penalty.sums_from_modes(
                    np.sqrt(self.spectrum.total) * own.standard_normal(one.shape)
                )
            return self._solve_lanes(rhs, lambda _: 1e-3, None, stop)

        return self._in_batches(count, work)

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
