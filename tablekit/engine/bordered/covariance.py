"""The variances of a bordered model's coefficients and values, at unit scale."""

from collections.abc import Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.threads import even_slices
from tablekit._core.typing import Matrix
from tablekit._kernels import splines
from tablekit.engine.bordered.coupling import Answers, whitened
from tablekit.engine.bordered.design import Design, points_of
from tablekit.engine.bordered.solver import BorderedSolution
from tablekit.engine.levels import products
from tablekit.engine.levels.nested import Elimination, LevelsSolution
from tablekit.engine.model import Writer
from tablekit.engine.solvers.protocol import Solution
from tablekit.engine.solvers.tensor import TensorSolution


def of_coefficients(solution: Solution, own: slice) -> Array:
    """Those of one term."""
    assert isinstance(solution, BorderedSolution)
    core, coupling, count = solution.core, solution.coupling, solution.n_border
    if own.start < count:
        return solution.border_covariance.diagonal()[own]
    if isinstance(coupling, Elimination):
        passed = coupling.spread(solution.border_covariance)
    else:
        assert isinstance(coupling, Answers)
        passed = np.sum(whitened(solution.factor, coupling.answers) ** 2, axis=0)
    if isinstance(core, LevelsSolution):
        return np.asarray(passed + core.variances())[own.start - count : own.stop - count]
    assert isinstance(core, TensorSolution)
    return np.asarray(passed + core.penalty.layout.diagonal(solution.core_covariance).ravel())


def _through_levels(solution: BorderedSolution, rows: Matrix) -> Array:
    """Of some sparse combinations of all the coefficients."""
    from scipy import sparse

    core, coupling, count = solution.core, solution.coupling, solution.n_border
    assert isinstance(core, LevelsSolution)
    border, inner = rows[:, :count], rows[:, count:]
    if isinstance(coupling, Answers):
        left = solution.border.to_modes(border.T.toarray()).T - inner @ coupling.answers.T
        return np.asarray(core.variances(inner) + products.forms(left, solution.inverse, 1))
    assert isinstance(coupling, Elimination)
    covariance, (used, places) = solution.border_covariance, np.unique_inverse(inner.indices)
    among = sparse.csr_array((inner.data, places, inner.indptr), (rows.shape[0], len(used)))
    left = products.compressed(border - among @ (answers := coupling.answers[used]))
    if products.cost(left) < 2 * products.cost(answers) + products.SCATTERED * rows.nnz * count:
        return np.asarray(core.variances(inner) + products.forms(left, covariance, 1))
    # Rows that share their levels share most of the work.
    pushed = border @ covariance - among @ (products.dense(answers) @ covariance)
    return np.asarray(core.variances(inner) + np.einsum("ij,ij->i", pushed, products.dense(left)))


def _most_rows(solution: BorderedSolution) -> int:
    return max(64, min(2**14, 2**21 // max(solution.n_border, 1)))


def of_combinations(solution: Solution, rows: Matrix) -> Array:
    """For sparse rows, in a model whose core is not a tensor product."""
    assert isinstance(solution, BorderedSolution)
    if not solution.core:
        return products.forms(rows, solution.border_covariance, 1)
    runs = even_slices(rows.shape[0], _most_rows(solution))
    return np.concatenate([_through_levels(solution, rows[run]) for run in runs])


def of_values(
    solution: Solution, design: Design, chosen: Array | slice, levels: Sequence[Array] | None = None
) -> Writer:
    """For a design of some of the terms, whose coefficients are those `chosen`."""
    assert isinstance(solution, BorderedSolution)
    places = np.arange(len(solution.equations.rhs))[chosen]
    if isinstance(solution.core, LevelsSolution):
        return _of_sparse_rows(solution, design, places, levels)
    border = design.writer(solution.root[:, chosen], levels, lambda rows: np.sum(rows**2, axis=0))
    if places[-1] < solution.n_border:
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


def _of_sparse_rows(
    solution: BorderedSolution, design: Design, places: Array, levels: Sequence[Array] | None
) -> Writer:
    from scipy import sparse

    size, most = len(solution.equations.rhs), _most_rows(solution)
    # What threads will share is worked out first.
    _through_levels(solution, sparse.csr_array(([1.0], [size - 1], [0, 1]), (1, size)))

    def write(block: Block, out: Array) -> None:
        codes, variances = points_of(block, levels), np.empty(out.size)
        for run in even_slices(out.size, most):
            own = [code[run] for code in codes]
            columns, values = design.entries(design.packed(own), design.dense_rows(own))
            starts = np.arange(len(values) + 1) * values.shape[1]
            parts = np.nan_to_num(values).ravel(), places[columns].ravel(), starts
            rows = sparse.csr_array(parts, (len(values), size))
            variances[run] = _through_levels(solution, rows) + 0 * values.sum(axis=1)
        out[...] = variances.reshape(out.shape)

    return write
