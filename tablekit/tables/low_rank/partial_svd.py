"""The leading singular vectors of a table's residuals, without forming the residuals."""

from collections.abc import Callable
from functools import partial, reduce
from operator import iadd

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.sources.blocks import Block, DenseBlock
from tablekit._kernels import dense
from tablekit.linalg._krylov import leading_eigenvectors
from tablekit.tables.terms import Data, Evaluator, Terms

_SMALL = 2**15  # cells that a dense decomposition takes no time over


def leading_components(
    data: Data,
    terms: Terms,
    rank: int,
    tol: float,
    max_iter: int,
    tick: Callable[[], None],
    complete: bool = False,
) -> tuple[list[Array], bool]:
    """Factors whose product is the best approximation of weight times residual, zero in holes."""
    shape = data.source.shape
    # At such a rank the factors are nearly as large as the table.
    if shape[0] * shape[1] <= _SMALL or (4 * rank >= min(shape) and rank > 8):
        u, d, v = np.linalg.svd(_residual_matrix(data, terms), full_matrices=False)
        return [np.ascontiguousarray((u[:, :rank] * d[:rank]).T), v[:rank].copy()], True
    short, fused = int(shape[1] <= shape[0]), False
    if complete and data.source.direct:
        along = _contiguous_axis(data)
        if fused := shape[along] <= 4 * shape[1 - along]:
            short = along
    found = [np.empty((0, n)) for n in shape]
    rng, converged = np.random.default_rng(0), True
    sizes = [np.abs(effect).max() for effect in terms.effects if effect is not None]
    rounding = (EPS * (abs(terms.overall) + sum(sizes))) ** 2 * data.source.size
    while (missing := rank - len(found[0])) > 0:
        rest = Terms(terms.overall, terms.effects, found if len(found[0]) else ())

        def times(vectors: Array, axis: int, rest: Terms = rest) -> Array:
            return data.sums(rest, [axis], np.ascontiguousarray(vectors)).pulls[0]

        values, vectors, done = leading_eigenvectors(
            partial(_squared_times, data, rest)
            if fused and not rest.rank
            else lambda vectors: times(times(vectors, 1 - short), short),
            rng.normal(size=(missing, shape[short])),
            tol,
            rounding,
            max_iter,
            tick,
        )
        # Squaring blurs components far below the first; they are found once it is subtracted.
        clear = (values >= 1e-6 * values[0]) | (values[0] <= rounding) | (tol > 0.01)
        new = {short: vectors[clear], 1 - short: times(vectors[clear], 1 - short)}
        found = [np.vstack([found[axis], new[axis]]) for axis in (0, 1)]
        rounding += EPS**2 * abs(values[0])
        converged &= done
    return found, converged


def _contiguous_axis(data: Data) -> int:
    values = np.asarray(data.source.values)
    return int(values.strides[1] == values.itemsize)


def _squared_times(data: Data, terms: Terms, vectors: Array) -> Array:
    """Along the contiguous axis of a complete table: times its residuals, then their transpose."""
    source, vectors = data.source, np.ascontiguousarray(vectors)
    across = 1 - _contiguous_axis(data)

    def part(block: DenseBlock) -> Array:
        values = block.values.T if across else block.values
        row, col, *_ = terms.for_matrix(block, bool(across))
        return dense.squared_times(values, row, col, vectors)

    cells = source.large_block
    return reduce(iadd, source.map(part, data.workers, cells=cells, levels_of=across))


def _residual_matrix(data: Data, terms: Terms) -> Array:
    source = data.source
    model = Evaluator.on(source, terms)

    def pulls(block: Block) -> Block:
        residuals = model.residuals(block)
        residuals *= 1.0 if block.weights is None else block.weights
        residuals[np.isnan(residuals)] = 0
        return block._replace(values=residuals)

    matrix = np.zeros(source.shape)
    for block in source.map(pulls, data.workers):
        if isinstance(block, DenseBlock):
            matrix[block.place] = block.values
        else:
            np.add.at(matrix, block.codes, block.values)
    return matrix
