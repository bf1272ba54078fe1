"""The normal equations of a smooth, summed over blocks in one pass."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block, CodedBlock, DenseBlock
from tablekit._core.sources.source import BLOCK, Source
from tablekit._kernels import kronecker, splines
from tablekit.engine.equations import Equations, Undetermined, rounding_of
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.rows import contract
from tablekit.terms.tensor_basis import TensorBasis
from tablekit.terms.tensor_penalty import TensorPenalty

TensorGram = Array | float  # a tensor band, or that multiple of the product of the masses


class UndeterminedLevel(Undetermined):
    """Within one level of a Factor; the second argument has its coordinate on each such axis."""


def band_of(penalty: TensorPenalty, gram: TensorGram) -> Array:
    return penalty.mass_tensor(gram) if isinstance(gram, float) else gram


def times(penalty: TensorPenalty, gram: TensorGram, coef: Array) -> Array:
    if isinstance(gram, float):
        return gram * kronecker.apply([basis.dense_mass for basis in penalty.bases], coef)
    return penalty.layout.times(gram, coef)


def _null_products(basis: AxisBasis) -> Array:
    """The map from an axis's band to ``N' band N``, flattened, for its null space N."""
    assert basis.null is not None
    null, (size, count) = np.ascontiguousarray(basis.null.T), basis.null.shape
    products = np.empty((count, count, size, basis.band))
    for offset in range(basis.band):
        pairs = null[:, None] * np.concatenate([null[:, offset:], null[:, :offset]], axis=1)
        products[..., offset] = pairs + pairs.swapaxes(0, 1) if offset else pairs
    return products.reshape(count**2, -1)


def null_solver(penalty: TensorPenalty, whole: TensorGram) -> Callable[[Array], Array]:
    """A function from X'Wr to the best fit among the directions that are not penalised."""
    # A small axis that is not penalised at all is its own null space.
    bases = [
        replace(b, null=np.eye(b.size)) if b.null is None and b.pieces else b for b in penalty.bases
    ]
    nulls = [b.null if b.null is None else np.ascontiguousarray(b.null) for b in bases]
    shape = [b.size if null is None else null.shape[1] for b, null in zip(bases, nulls)]
    if isinstance(whole, float):
        inverses = [
            n
            if n is None
            else np.linalg.inv(n.T @ (n if b.dense_mass is None else b.dense_mass @ n))
            for n, b in zip(nulls, bases)
        ]
        return lambda rhs: kronecker.apply(
            nulls, kronecker.apply(inverses, kronecker.apply(nulls, rhs, True)) / whole
        )
    # Each level of a Factor has a small system of its own.
    used = whole[tuple(slice(None, None, b.band if b.null is None else 1) for b in bases)]
    gram = kronecker.apply(
        [b.null if b.null is None else _null_products(b) for b in bases], np.ascontiguousarray(used)
    )
    apart = [axis for axis, null in enumerate(nulls) if null is None]
    joint = [axis for axis, null in enumerate(nulls) if null is not None]
    sizes = [shape[axis] for axis in joint]
    count = math.prod(sizes)
    gram = gram.transpose(apart + joint).reshape(-1, *(n for n in sizes for _ in "ab"))
    gram = gram.transpose(0, *range(1, gram.ndim, 2), *range(2, gram.ndim, 2)).reshape(
        -1, count, count
    )
    scale = 1 / np.sqrt(gram.diagonal(0, 1, 2).clip(1e-300))
    scale[:, -1] *= not penalty.untwisted
    gram = gram * scale[:, :, None] * scale[:, None]
    gram[:, -1, -1] += penalty.untwisted
    values, vectors = np.linalg.eigh(gram)
    if not values.min() > 1e-13:
        message = (
            "the data do not determine the smooth's straight-line part: they need "
            f"{count - penalty.untwisted} or more points that are spread over every axis, "
            "not along one line or edge"
        )
        if apart:
            level = np.unravel_index(values[:, 0].argmin(), [shape[axis] for axis in apart])
            places = {a: bases[a].levels[i] for a, i in zip(apart, level)}  # type: ignore[index]
            raise UndeterminedLevel(message, places)
        raise Undetermined(message)

    def solve(rhs: Array) -> Array:
        moved = kronecker.apply(nulls, rhs, True).transpose(apart + joint)
        along = (moved.reshape(-1, 1, count) * scale[:, None]) @ vectors / values[:, None]
        fit = (along @ vectors.swapaxes(1, 2) * scale[:, None]).reshape(moved.shape)
        return kronecker.apply(
            nulls, np.ascontiguousarray(fit.transpose(np.argsort(apart + joint)))
        )

    return solve


class _Part(NamedTuple):
    rhs: tuple[Any, Array]  # a window of the tensor, and what goes there
    gram: tuple[Any, Any]  # likewise; or a complete block's index, and its one weight
    squares: float
    weight: float
    n_obs: int
    deviance: float


def weighed(values: Array, weights: Array | None, both: bool) -> tuple[Any, ...]:
    """Weights times values, the weights if `both`, and the sums of `splines.weigh`.

    With neither weights nor `both`, the first is right only if no value is missing.
    """
    shape, same = (-1, values.shape[-1]), weights is None and not both and values.dtype == float
    pulls = None if same else np.empty(values.shape)
    precisions = np.empty(values.shape) if both else None
    flat: Any = (a if a is None else a.reshape(shape) for a in (values, weights, pulls, precisions))
    return values if same else pulls, precisions, *splines.weigh(*flat)


def _of_points(space: TensorBasis, block: CodedBlock, deviance: float, with_gram: bool) -> _Part:
    pulls, precisions, *sums = weighed(block.values, block.weights, True)
    rhs = np.zeros([basis.size for basis in space.bases])
    gram = np.zeros([basis.size * basis.band * with_gram for basis in space.bases])
    for part, rows in space.runs(block):
        if with_gram:
            splines.points(rows, gram, precisions[part], True, True)
        splines.points(rows, rhs, pulls[part], False, True)
    return _Part((..., rhs), (..., gram), *sums, deviance)  # type: ignore[call-arg]


def _of_grid(space: TensorBasis, block: DenseBlock, deviance: float, with_gram: bool) -> _Part:
    values, weights = block.values, block.weights
    if block.flipped:
        values, weights = values.T, weights if weights is None else weights.T

    def contracted(array: Array, squared: bool) -> tuple[Any, Array]:
        window, rows = space.windows(block, squared)
        piece = contract(array, rows)
        return window, piece.T if block.flipped else piece

    alike = weights is None or weights.min() == weights.max()
    alike = alike and not np.isnan(values[(0,) * (values.ndim - 1)]).any()
    pulls, precisions, squares, weight, count = weighed(values, weights, not alike)
    if alike and count < values.size:
        alike, (pulls, precisions, *_) = False, weighed(values, weights, True)
    if not with_gram:
        gram: Any = None
    elif alike:
        gram = block.place, 1.0 if weights is None else float(weights.flat[0])
    else:
        gram = contracted(precisions, True)
    return _Part(contracted(pulls, False), gram, squares, weight, count, deviance)


def accumulate(
    source: Source,
    space: TensorBasis,
    penalty: TensorPenalty,
    workers: int,
    at: tuple[Array, Loss] | None = None,
    known: TensorGram | None = None,
) -> tuple[Equations[TensorGram], float]:
    """As `Model.accumulate`."""

    def one(block: Block) -> _Part:
        deviance = 0.0
        if at:
            eta = space.values(at[0], block)
            eta = eta if block.offset is None else np.add(eta, block.offset, out=eta)
            values, weights, deviance = at[1].working(block, eta)
            block = block._replace(values=values, weights=weights)
        if isinstance(block, CodedBlock):
            return _of_points(space, block, deviance, known is None)
        return _of_grid(space, block, deviance, known is None)

    rhs, complete = np.zeros(penalty.shape), []
    gram: Any = known
    sums = np.zeros(4)
    cells = BLOCK
    if source.long:
        cells = max(min(BLOCK, source.size // 4), 2**13, math.prod(penalty.layout.shape) // 4)
    with np.errstate(invalid="ignore", over="ignore"):
        for part in source.map(one, workers, cells=cells):
            rhs[part.rhs[0]] += part.rhs[1]
            sums += part[2:]
            if known is not None:
                continue
            window, piece = part.gram
            if isinstance(piece, float):
                complete.append(part.gram)
            elif gram is None and window is ...:
                gram = piece
            else:
                gram = np.zeros(penalty.layout.shape) if gram is None else gram
                gram[window] += piece
    squares, weight, n_obs, deviance = sums.tolist()
    checks.require_observations(int(n_obs), "table" if space.levels else "y")
    if not at and not math.isfinite(squares):
        source.refuse_infinite(workers, "table" if space.levels else "y")
    if complete:
        gram = _with_complete_blocks(gram, complete, space, penalty)
    origin = at[0] if at else np.zeros(penalty.shape)
    rounding = rounding_of(np.abs(origin).max(), weight)
    return Equations(gram, rhs, squares, origin, n_obs, weight, rounding), deviance


def _with_complete_blocks(
    gram: Any, complete: Sequence[Any], space: TensorBasis, penalty: TensorPenalty
) -> Any:
    """A complete block's Gram matrix is a Kronecker product, and needs no pass over its cells."""
    levels: Any = space.levels
    if gram is None and len({weight for _, weight in complete}) == 1:
        grams = [basis.gram_at(x) for basis, x in zip(space.bases, levels)]
        ratios: Any = [basis.masses_in(own) for own, basis in zip(grams, space.bases)]
        if (len(grams) > 1 or space.bases[0].size <= 2000) and None not in ratios:
            return float(complete[0][1] * math.prod(ratios))
        gram = np.zeros(penalty.layout.shape)
        kronecker.add_product(gram.ravel(), grams, complete[0][1])
        return gram
    gram = np.zeros(penalty.layout.shape) if gram is None else gram
    for index, weight in complete:
        rows = [own.squared(b.band).window() for own, b in zip(space.rows(index), space.bases)]
        sums = [contract(np.ones(len(own.first)), [own]) for _, own in rows]
        gram[tuple(window for window, _ in rows)] += weight * reduce(np.multiply.outer, sums)
    return gram
