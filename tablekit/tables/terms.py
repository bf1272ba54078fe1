"""The terms of a table model, and the passes that set them against blocks of data."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss, Working
from tablekit._core.sources.blocks import Block, CodedBlock, DenseBlock, masked, outer_sum
from tablekit._core.sources.source import BLOCK, Source
from tablekit._kernels import coded, dense

# For each axis, the levels in a block and their two sums; then its deviance and count.
_BlockSums = tuple[list[tuple[slice, Array, Array]], float, float]


class Terms(NamedTuple):
    """``overall + sum of effects + factors[0].T @ factors[1]``.

    An effect of None is zero. Factors are rank x levels and C-ordered, or absent.
    """

    overall: float
    effects: Sequence[Any]
    factors: Sequence[Array] = ()

    @classmethod
    def none(cls, ndim: int, overall: float = 0.0) -> Terms:
        return cls(overall, (None,) * ndim)

    @property
    def rank(self) -> int:
        return len(self.factors[0]) if self.factors else 0

    def with_mains(self, mains: Sequence[bool]) -> Terms:
        """Of a complete table: the fit that has the effects of some axes only."""
        effects = [e if main else np.zeros(len(e)) for e, main in zip(self.effects, mains)]
        return Terms(self.overall if any(mains) else 0.0, effects)

    def padded(self) -> Terms:
        """With one more level on each axis, which is at zero."""
        effects = [effect if effect is None else np.append(effect, 0) for effect in self.effects]
        return Terms(self.overall, effects, [np.pad(f, ((0, 0), (0, 1))) for f in self.factors])

    def for_matrix(self, block: DenseBlock, flipped: bool) -> tuple[Array, ...]:
        """(row, col, left, right) for the block as a matrix, transposed if `flipped`."""
        parts = [
            np.zeros(part.stop - part.start) if effect is None else effect[part]
            for effect, part in zip(self.effects, block.place)
        ]
        row, col = outer_sum(parts[:-1]) + self.overall, parts[-1]
        left = right = np.empty((0, 0))
        if self.factors:
            left, right = (factor[:, part] for factor, part in zip(self.factors, block.place))
        return (col, row, right, left) if flipped else (row, col, left, right)

    def for_codes(self, shape: Sequence[int]) -> tuple[list[Array | None], list[Array]]:
        """(effects, factors) as the kernels for long data take them."""
        effects = list(self.effects)
        if self.overall:
            axis = int(np.argmin(shape))
            base = np.zeros(shape[axis]) if effects[axis] is None else effects[axis]
            effects[axis] = base + self.overall
        return effects, [np.ascontiguousarray(factor.T) for factor in self.factors if len(factor)]


class Evaluator:
    """Terms, ready to be evaluated on the blocks of one source."""

    def __init__(self, terms: Terms, shape: Sequence[int], long: bool) -> None:
        self.terms = terms
        self.coded = terms.for_codes(shape) if long else ([], [])

    @classmethod
    def on(cls, source: Source, terms: Terms) -> Evaluator:
        return cls(terms, source.shape, source.long)

    def write(self, block: Block, out: Array, residual: bool = False) -> None:
        if isinstance(block, CodedBlock):
            coded.evaluate(block.values if residual else None, block.codes, *self.coded, out)
            return
        flipped, shape = block.flipped, (-1, out.shape[-1])
        values, out = (a.T if flipped else a.reshape(shape) for a in (block.values, out))
        dense.evaluate(values, self.terms.for_matrix(block, flipped), out, residual)

    def write_residuals(self, block: Block, out: Array) -> None:
        self.write(block, out, True)

    def values(self, block: Block) -> Array:
        return Source.piece(self.write, block)

    def residuals(self, block: Block) -> Array:
        return Source.piece(self.write_residuals, block)

    def working(self, block: Block, family: Loss) -> Working:
        return family.working(block, self.values(block))


class Sums(NamedTuple):
    """For each axis that was asked for, sums over the cells of each level (features x levels)."""

    pulls: list[Array]  # of weight times residual times each feature
    weights: list[Array]  # of weight times each of the squares
    deviance: float
    n_obs: int


class Data(NamedTuple):
    """A source, and the threads that read it."""

    source: Source
    workers: int

    def through(self, change: Callable[[Block], Block], weighted: bool = False) -> Data:
        return Data(self.source.through(change, weighted), self.workers)

    def where_finite(self, effects: Sequence[Array]) -> Data:
        """Without the levels whose effects are infinite."""
        return self.without_levels(list(map(np.isinf, effects)))

    def without_levels(self, dropped: Sequence[Array]) -> Data:
        """With the marked levels missing."""
        if not any(marks.any() for marks in dropped):
            return self

        def marked(block: Block) -> Array:
            return reduce(np.logical_or, (marks[code] for marks, code in zip(dropped, block.codes)))

        return self.through(lambda block: masked(block, marked(block)))

    def observations(self) -> list[Array]:
        """Values, weights and each axis's codes, of all the cells that are present."""

        def columns(block: Block) -> tuple[Array, ...]:
            block = block.observed()
            weights = np.ones(len(block.values)) if block.weights is None else block.weights
            return block.values, weights, *block.codes

        return [np.concatenate(column) for column in zip(*self.source.map(columns, self.workers))]

    def sums(
        self,
        terms: Terms,
        axes: Sequence[int],
        features: Array | None = None,
        squares: Array | None = None,
        *,
        totals: bool = False,
        observed: bool = True,
        family: Loss | None = None,
    ) -> Sums:
        """One pass. Features belong to the other axis of two; without them they are ones.

        `totals` asks for each level's total weight. Without `observed`, the data count as zero.
        A `family` puts its working residuals and weights in the place of plain ones.
        """
        source, shape = self.source, self.source.shape
        width = 1 if features is None else len(features)
        depth = int(totals) if squares is None else len(squares)
        long = source.long
        if long:
            features, squares = (a if a is None else a.T.copy() for a in (features, squares))
        request = _Request(shape, axes, features, squares, width, depth, observed)
        model = Evaluator.on(source, terms)
        plain = family is None or family.least_squares

        def one(block: Block) -> _BlockSums:
            if family is None or plain:
                return request.sums(block, model)
            residuals, weights, deviance = model.working(block, family)
            block = block._replace(values=residuals, weights=weights)
            pieces, _, count = request.sums(block, Evaluator(Terms.none(len(shape)), shape, long))
            return pieces, deviance, count

        cells = source.large_block if plain else BLOCK
        if long:
            cells = max(cells, 3 * max(width + depth, 1) * max([1, *(shape[a] for a in axes)]))
        pulls = [np.zeros((width, shape[axis])) for axis in axes]
        weights = [np.zeros((depth, shape[axis])) for axis in axes]
        deviance, count = 0.0, 0
        with np.errstate(invalid="ignore", over="ignore"):
            for pieces, part_deviance, part_count in source.map(one, self.workers, cells=cells):
                for pull, weight, (levels, part_pull, part_weight) in zip(pulls, weights, pieces):
                    pull[:, levels] += part_pull
                    weight[:, levels] += part_weight
                deviance, count = deviance + part_deviance, count + int(part_count)
        return Sums(pulls, weights, deviance, count)

    def deviance(self, terms: Terms, family: Loss | None = None, observed: bool = True) -> float:
        return self.sums(terms, (), family=family, observed=observed).deviance


class _Request(NamedTuple):
    shape: tuple[int, ...]
    axes: Sequence[int]
    features: Array | None
    squares: Array | None
    width: int
    depth: int
    observed: bool

    def sums(self, block: Block, model: Evaluator) -> _BlockSums:
        if isinstance(block, CodedBlock):
            return self._of_codes(block, model)
        values, weights, flipped = block.as_rows()
        terms, last = model.terms.for_matrix(block, flipped), len(self.shape) - 1
        sides: dict[bool, tuple[Array, Array, float, float]] = {}
        for columns in {axis == last for axis in self.axes} or {False}:
            other = block.place[0 if columns else last]
            ones = np.ones((1, values.shape[columns == flipped]))
            features = ones[: len(self.axes)] if self.features is None else self.features[:, other]
            squares = ones[: self.depth] if self.squares is None else self.squares[:, other]
            sides[columns] = dense.project(
                values, weights, terms, columns == flipped, features, squares, self.observed
            )
        pieces = []
        for axis in self.axes:
            parts = sides[axis == last][:2]
            if axis < last and last > 1:
                leading = block.values.shape[:-1]
                parts = collapse(parts[0], leading, axis), collapse(parts[1], leading, axis)
            pieces.append((block.place[axis], *parts))
        return pieces, sides[columns][2], sides[columns][3]

    def _of_codes(self, block: CodedBlock, model: Evaluator) -> _BlockSums:
        targets, pieces = [], []
        for axis in self.axes:
            pulls, weights = (np.zeros((self.shape[axis], n)) for n in (self.width, self.depth))
            targets.append((axis, self.features, pulls, False))
            if self.depth:
                targets.append((axis, self.squares, weights, True))
            pieces.append((slice(None), pulls.T, weights.T))
        return pieces, *coded.project(
            block.values, block.weights, block.codes, *model.coded, targets, self.observed
        )


def collapse(flat: Array, shape: Sequence[int], axis: int) -> Array:
    """Sum rows that are flattened arrays of `shape` over all their axes but one."""
    others = tuple(1 + other for other in range(len(shape)) if other != axis)
    return flat.reshape(len(flat), *shape).sum(axis=others)
