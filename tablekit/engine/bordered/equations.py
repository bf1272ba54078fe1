"""The normal equations of several terms, summed over blocks in one pass."""

import math
from functools import reduce
from operator import iadd
from typing import NamedTuple, Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import CodedBlock
from tablekit._core.sources.source import BLOCK, Source
from tablekit._core.typing import Matrix
from tablekit._kernels import splines, strips
from tablekit.engine.bordered.design import Design, Packed
from tablekit.engine.equations import Equations, rounding_of
from tablekit.engine.levels.forest import Forest
from tablekit.engine.levels.gram import LevelsGram, LevelSums, Reach, stays_sparse
from tablekit.engine.tensor_equations import weighed
from tablekit.terms.rows import Rows, contract
from tablekit.terms.tensor import Tensor


class BorderedGram(NamedTuple):
    """X'WX for a dense border of terms, and then a core, which may be a tensor band."""

    border: Array
    cross: Matrix  # border x core
    core: Array | LevelsGram | None
    totals: Array  # of each function over the observations, without weights

    def size_of(self, coef: Array, weight: float) -> float:
        """Of the largest values that the coefficients add up, in whatever units they have."""
        count = len(self.border)
        sizes = np.abs(coef[:count]) * np.sqrt(self.border.diagonal() / weight)
        return float(sizes.sum() + np.abs(coef[count:]).max(initial=0))


class Known(NamedTuple):
    """What need not be summed again."""

    gram: BorderedGram | None
    totals: Array | None


class Run(NamedTuple):
    """A run of rows."""

    packed: Packed
    dense: Array
    reach: Reach | None


class BlockSums:
    """Of one block. The strips' parts are still padded, and the dense terms' are apart."""

    def __init__(
        self, design: Design, core: Tensor | None, known: Known, levels: LevelSums | None
    ) -> None:
        self.design, self.known, self.with_gram = design, known, known.gram is None
        padded = len(design.fold)
        height = design.slots[len(design.terms) - 1].start if core else padded
        self.dense, self.levels = design.dense_places, levels
        count, with_gram = len(self.dense), self.with_gram
        self.first = 1 + (known.totals is None)  # rows for the residuals and for ones
        self.products = np.zeros((height * with_gram, padded))
        self.mixed = np.zeros((self.first + count * with_gram, padded))  # then for dense terms
        self.dense_products = np.zeros((len(self.mixed), count))
        self.band = np.zeros(core.penalty.layout.shape if core and with_gram else 0)
        self.scalars = np.zeros(4)

    def add(self, rows: Run, residuals: Array, weights: Array | None) -> None:
        packed, dense, reach = rows
        pulls, precisions, *sums = weighed(residuals, weights, True)
        self.scalars[:3] += sums
        amounts = pulls[None] if self.first == 1 else np.array([pulls, residuals == residuals])
        if len(self.dense):
            dense[np.isnan(residuals)] = 0
        if self.levels and reach:
            self.levels.add(reach, packed, dense, amounts, precisions)
        if len(self.dense):
            self.dense_products[: self.first] += amounts @ dense
            if self.with_gram:
                rooted = dense * np.sqrt(precisions)[:, None]
                self.dense_products[self.first :] += rooted.T @ rooted
                amounts = np.vstack([amounts, dense.T * precisions])
        if not len(self.design.widths):
            return
        strips.scatter(packed.firsts, packed.values, amounts, self.mixed)
        if self.products.size:
            widths, skipped = self.design.widths, self.design.n_core_strips
            strips.products(*packed[:2], widths, skipped, precisions, self.products)
        if self.band.size:
            splines.points(packed.last, self.band, precisions, True, True)

    @property
    def parts(self) -> list[Array]:
        return [self.products, self.mixed, self.dense_products, self.band, self.scalars]

    def __iadd__(self, other: Self) -> Self:
        for own, part in zip(self.parts, other.parts):
            own += part
        if self.levels and other.levels:
            self.levels += other.levels
        return self

    def unpadded(self, n_border: int) -> tuple[Array, BorderedGram]:
        """X'Wr and the Gram matrix."""
        design, dense = self.design, self.dense
        mixed = _folded(self.mixed.T, design.fold, design.size)
        mixed[dense] = self.dense_products.T
        sums = mixed[:, : self.first].T
        sums = np.hstack([sums, self.levels.sums]) if self.levels else sums.copy()
        if self.known.gram:
            return sums[0], self.known.gram
        gram = _folded(self.products.T, design.fold, design.size).T
        gram = _folded(gram, design.fold[: len(gram)], n_border)
        gram[:, :n_border] += gram[:, :n_border].T.copy()
        gram[dense], gram[:, dense] = mixed[:, self.first :].T, mixed[:n_border, self.first :]
        border, cross = map(np.ascontiguousarray, np.hsplit(gram, [n_border]))
        core: Array | LevelsGram | None = self.band if self.band.size else None
        if self.levels:
            cross, core = self.levels.finished()
        totals = sums[1] if self.known.totals is None else self.known.totals
        return sums[0], BorderedGram(border, cross, core, totals)


def _folded(rows: Array, fold: Array, size: int) -> Array:
    """Add up the rows that padding has kept apart."""
    if not rows.size:
        return np.zeros((size, rows.shape[1]))
    return contract(rows, [Rows(fold, np.ones((len(fold), 1)), size)])


def sum_products(
    source: Source,
    design: Design,
    core: Tensor | Forest | None,
    workers: int,
    at: tuple[Array, Loss] | None,
    known: Known,
    response: str,
) -> tuple[Equations[BorderedGram], float]:
    """The equations about some coefficients, with a loss's weights there; and its deviance.

    A tensor product that is the `core` is the design's last term. A forest comes after the design.
    """
    forest, tensor = (core, None) if isinstance(core, Forest) else (None, core)
    origin = at[0] if at else np.zeros(design.size + (forest.size if forest else 0))
    padded, dense_coef = origin[None, design.fold], origin[design.dense_places]
    sparse = bool(forest and stays_sparse(forest, design, source.size))

    def empty() -> BlockSums:
        n_sums, with_gram = 1 + (known.totals is None), known.gram is None
        levels = LevelSums(forest, design, n_sums, with_gram, sparse) if forest else None
        return BlockSums(design, tensor, known, levels)

    def predictor(rows: Run) -> Array:
        eta: Array = strips.gather(*rows.packed[:2], padded)[0]
        eta += rows.dense @ dense_coef if design.dense else 0
        eta += rows.reach.times(origin[design.size :]) if rows.reach else 0
        return eta

    def one(block: CodedBlock) -> BlockSums:
        sums = empty()
        for run in design.runs(len(block.values), 16 * len(forest.depths) if forest else 1):
            if run.start == run.stop:
                continue
            part = block.take(run)
            reach = Reach.of(forest, design.columns, part.codes) if forest else None
            rows = Run(design.packed(part.codes), design.dense_rows(part.codes), reach)
            residuals, weights = part.values, part.weights
            if at:
                eta = predictor(rows)
                eta += 0 if part.offset is None else part.offset
                residuals, weights, deviance = at[1].working(part, eta)
                sums.scalars[3] += deviance
            sums.add(rows, residuals, weights)
        return sums

    # A block must outweigh the arrays that it fills.
    blank = empty()
    least = 2**12 if design.dense else max(2**13, sum(part.size for part in blank.parts) // 8)
    least = max(
        least, (blank.levels.gram.size + blank.levels.cross.size) // 16 if blank.levels else 0
    )
    cells = max(min(least if design.dense else BLOCK, source.size // 4), least)
    with np.errstate(invalid="ignore", over="ignore"):
        total = reduce(iadd, source.map(one, workers, cells=cells))
    squares, weight, n_obs, deviance = total.scalars.tolist()
    checks.require_observations(int(n_obs), response)
    if not at and not math.isfinite(squares):
        source.refuse_infinite(workers, response)
    rhs, gram = total.unpadded(design.size - (tensor.size if tensor else 0))
    rounding = rounding_of(gram.size_of(origin, weight), weight) if weight else 0.0
    return Equations(gram, rhs, squares, origin, n_obs, weight, rounding), deviance
