"""The normal equations of several terms, summed over blocks in one pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import CodedBlock
from tablekit._core.sources.source import BLOCK, Source
from tablekit._kernels import splines, strips
from tablekit.engine.bordered.design import Design, Packed
from tablekit.engine.equations import Equations, rounding_of
from tablekit.engine.tensor_equations import weighed
from tablekit.terms.tensor import Tensor


class BorderedGram(NamedTuple):
    """X'WX for a dense border of terms, and then a core whose own part is a tensor band."""

    border: Array
    cross: Array  # border x core
    core: Array | None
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


class _Sums:
    """Of one block. The strips' parts are still padded, and the dense terms' are apart."""

    def __init__(self, design: Design, core: Tensor | None, known: Known) -> None:
        self.design, self.known, self.with_gram = design, known, known.gram is None
        padded = len(design.fold)
        height = design.slots[len(design.terms) - 1].start if core else padded
        self.dense = np.r_[(slice(0), *(design.slices[i] for i in design.dense))].astype(np.intp)
        count, with_gram = len(self.dense), self.with_gram
        self.first = 1 + (known.totals is None)  # rows for the residuals and for ones
        self.products = np.zeros((height * with_gram, padded))
        self.mixed = np.zeros((self.first + count * with_gram, padded))  # then for dense terms
        self.dense_products = np.zeros((len(self.mixed), count))
        self.band = np.zeros(core.penalty.layout.shape if core and with_gram else 0)
        self.scalars = np.zeros(4)

    def add(self, packed: Packed, dense: Array, residuals: Array, weights: Array | None) -> None:
        pulls, precisions, *sums = weighed(residuals, weights, True)
        self.scalars[:3] += sums
        amounts = pulls[None] if self.first == 1 else np.array([pulls, residuals == residuals])
        if len(self.dense):
            dense[np.isnan(residuals)] = 0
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

    def unpadded(self, n_border: int) -> tuple[Array, BorderedGram]:
        """X'Wr and the Gram matrix."""
        design, dense = self.design, self.dense
        mixed = _folded(self.mixed.T, design.fold, design.size)
        mixed[dense] = self.dense_products.T
        rhs, totals = mixed[:, 0].copy(), self.known.totals
        if self.known.gram:
            return rhs, self.known.gram
        gram = _folded(self.products.T, design.fold, design.size).T
        gram = _folded(gram, design.fold[: len(gram)], n_border)
        gram[:, :n_border] += gram[:, :n_border].T.copy()
        gram[dense], gram[:, dense] = mixed[:, self.first :].T, mixed[:n_border, self.first :]
        border, cross = map(np.ascontiguousarray, np.hsplit(gram, [n_border]))
        totals = mixed[:, 1].copy() if totals is None else totals
        return rhs, BorderedGram(border, cross, self.band if self.band.size else None, totals)


def _folded(rows: Array, fold: Array, size: int) -> Array:
    """Add up the rows that padding has kept apart."""
    from scipy import sparse

    if not rows.size:
        return np.zeros((size, rows.shape[1]))
    places = np.arange(len(fold) + 1)
    return np.asarray(
        sparse.csc_array((np.ones(len(fold)), fold, places), (size, len(fold))) @ rows
    )


def accumulate(
    source: Source,
    design: Design,
    core: Tensor | None,
    workers: int,
    at: tuple[Array, Loss] | None,
    known: Known,
    response: str,
) -> tuple[Equations[BorderedGram], float]:
    """The equations about some coefficients, with a loss's weights there; and its deviance.

    The `core` is the design's last term.
    """
    origin = at[0] if at else np.zeros(design.size)
    padded, dense_coef = origin[None, design.fold], np.empty(0)
    if design.dense:
        dense_coef = np.concatenate([origin[design.slices[i]] for i in design.dense])

    def dense_rows(codes: Sequence[Array]) -> Array:
        parts = [design.factors(i, codes)[0].values for i in design.dense]
        return parts[0] if len(parts) == 1 else np.hstack([np.empty((len(codes[0]), 0)), *parts])

    def one(block: CodedBlock) -> list[Array]:
        sums = _Sums(design, core, known)
        for run in design.runs(len(block.values)):
            part = block.take(run)
            packed, dense = design.packed(part.codes), dense_rows(part.codes)
            residuals, weights = part.values, part.weights
            if at:
                eta = strips.gather(packed.firsts, packed.values, padded)[0]
                eta += dense @ dense_coef if design.dense else 0
                eta += 0 if part.offset is None else part.offset
                residuals, weights, deviance = at[1].working(part, eta)
                sums.scalars[3] += deviance
            sums.add(packed, dense, residuals, weights)
        return sums.parts

    total = _Sums(design, core, known)
    # A block must outweigh the arrays that it fills.
    least = 2**12 if design.dense else max(2**13, sum(part.size for part in total.parts) // 8)
    cells = max(min(least if design.dense else BLOCK, source.size // 4), least)
    with np.errstate(invalid="ignore", over="ignore"):
        for parts in source.map(one, workers, cells=cells):
            for own, part in zip(total.parts, parts):
                own += part
    squares, weight, n_obs, deviance = total.scalars.tolist()
    checks.require_observations(int(n_obs), response)
    if not at and not math.isfinite(squares):
        source.refuse_infinite(workers, response)
    rhs, gram = total.unpadded(design.size - (core.size if core else 0))
    rounding = rounding_of(gram.size_of(origin, weight), weight) if weight else 0.0
    return Equations(gram, rhs, squares, origin, n_obs, weight, rounding), deviance
