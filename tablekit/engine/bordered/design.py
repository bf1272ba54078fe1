"""The design matrix of some terms, which exists only for a run of rows at a time."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.threads import even_slices, slices_of
from tablekit._kernels import strips
from tablekit.terms.rows import Rows
from tablekit.terms.term import Term
from tablekit.terms.thin_plate import ThinPlate

_RUN = 2**17  # strips that are packed at once
_DENSE_RUN = 256  # rows whose radial functions stay in cache


class _Slot(NamedTuple):
    """Where a term stands among the strips; see `src/strips.pyx`."""

    start: int
    stride: int
    slot: int


class Packed(NamedTuple):
    """A run of rows."""

    firsts: Array
    values: Array
    last: list[Rows]  # the factors of the last term that is in strips


class Design:
    """Coefficients run through the terms in order. `columns` says what a block's codes are."""

    def __init__(
        self,
        terms: Sequence[Term],
        columns: Sequence[Hashable],
        derivative: Sequence[int] = (),
        core: bool = False,
    ) -> None:
        """With a `core`, the last term's strips come first."""
        self.terms, self.columns, self.derivative = terms, columns, derivative
        self.places = [[columns.index(name) for name in term.columns] for term in terms]
        self.slices, self.size = (
            slices_of(term.size for term in terms),
            sum(term.size for term in terms),
        )
        self.dense = [i for i, term in enumerate(terms) if term.dense]
        folds, placed, widths = [np.empty(0, np.intp)], {}, {}
        for i, term in enumerate(terms):
            if not term.dense:
                *leading, last = term.rows([np.zeros(1)] * max(len(term.columns), 1))
                width = last.values.shape[1]
                count = -(-width // 4)
                placed[i] = sum(map(len, folds)), (stride := last.size + 4 * count - 1)
                widths[i] = [width] * count * math.prod(own.values.shape[1] for own in leading)
                lines = np.arange(self.slices[i].start, self.slices[i].stop, last.size)[:, None]
                folds.append((lines + np.arange(stride) % last.size).ravel())
        self.fold = np.concatenate(folds)  # the coefficient at each padded place
        order = sorted(placed, key=lambda i: (not (core and i == len(terms) - 1), -widths[i][0]))
        slots = dict(zip(order, accumulate((len(widths[i]) for i in order), initial=0)))
        self.slots = {i: _Slot(*placed[i], slots[i]) for i in placed}
        self.widths = np.array([width for i in order for width in widths[i]], np.intp)
        self.n_core_strips = len(widths[order[0]]) if core else 0
        self.dense_places = np.r_[(slice(0), *(self.slices[i] for i in self.dense))].astype(np.intp)
        self.n_entries = int(self.widths.clip(max=4).sum()) + len(self.dense_places)  # in a row

    def runs(self, n: int, n_vectors: int = 1) -> list[slice]:
        size = _DENSE_RUN if self.dense else _RUN // max(len(self.widths), n_vectors // 4, 1)
        return even_slices(n, max(size, 64))

    def arguments(self, i: int, codes: Sequence[Array]) -> tuple[list[Array], Sequence[int]]:
        x = [codes[place] for place in self.places[i]] or [np.ones(len(codes[0]))]
        return x, self.derivative and [self.derivative[place] for place in self.places[i]]

    def factors(self, i: int, codes: Sequence[Array]) -> list[Rows]:
        return self.terms[i].rows(*self.arguments(i, codes))

    def packed(self, codes: Sequence[Array]) -> Packed:
        shape = len(codes[0]), len(self.widths)
        firsts, values, factors = np.empty(shape, np.int32), np.empty((*shape, 4)), list[Rows]()
        for i, slot in self.slots.items():
            strips.pack(factors := self.factors(i, codes), *slot, firsts, values)
        return Packed(firsts, values, factors)

    def dense_rows(self, codes: Sequence[Array]) -> Array:
        parts = [self.factors(i, codes)[0].values for i in self.dense]
        return parts[0] if len(parts) == 1 else np.hstack([np.empty((len(codes[0]), 0)), *parts])

    def entries(self, packed: Packed, dense: Array) -> tuple[Array, Array]:
        """The coefficients that each row reaches, and its values there."""
        strip, lane = np.nonzero(np.arange(4) < self.widths[:, None])
        columns = self.fold.astype(np.int32)[packed.firsts[:, strip] + lane]
        if not self.dense:
            return columns, packed.values[:, strip, lane]
        places = np.broadcast_to(self.dense_places.astype(np.int32), dense.shape)
        return np.hstack([columns, places]), np.hstack([packed.values[:, strip, lane], dense])

    def multiplier(self, coef: Array) -> Callable[[Sequence[Array], Packed], Array]:
        """A function that gives ``coef @ X.T`` for a run of rows."""
        padded = np.ascontiguousarray(coef[:, self.fold])
        weights = {i: coef[:, self.slices[i]].T for i in self.dense}
        for i, term in enumerate(self.terms):
            if isinstance(term, ThinPlate):
                weights[i] = term.basis.mixing @ weights[i]

        def times(codes: Sequence[Array], packed: Packed) -> Array:
            total = strips.gather(packed.firsts, packed.values, padded)
            for i, own in weights.items():
                if isinstance(term := self.terms[i], ThinPlate):
                    total += term.times(own, *self.arguments(i, codes)).T
                else:
                    total += own.T @ self.factors(i, codes)[0].values.T
            return total

        return times

    def evaluator(self, coef: Array) -> Callable[[Sequence[Array]], Iterator[tuple[slice, Array]]]:
        """A function that yields ``coef @ X.T``, run by run."""
        times = self.multiplier(coef)

        def evaluate(codes: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
            for run in self.runs(len(codes[0]), len(coef)):
                own = [code[run] for code in codes]
                yield run, times(own, self.packed(own))

        return evaluate

    def writer(
        self,
        coef: Array,
        levels: Sequence[Array] | None = None,
        finish: Callable[[Array], Array] = lambda values: values[0],
    ) -> Callable[[Block, Array], None]:
        """A function that writes what `finish` makes of a block's values, vectors x rows."""
        evaluate = self.evaluator(np.atleast_2d(coef))

        def write(block: Block, out: Array) -> None:
            flat = out if levels is None else np.empty(out.size)
            for run, values in evaluate(points_of(block, levels)):
                flat[run] = finish(values)
            if levels is not None:
                out[...] = flat.reshape(out.shape)

        return write


def points_of(block: Block, levels: Sequence[Array] | None) -> Sequence[Array]:
    """Each column's values in a block of points, or of a grid with these coordinates."""
    if levels is None:
        return block.codes
    placed = (x[code] for x, code in zip(levels, block.codes))
    return [x.ravel() for x in np.broadcast_arrays(*placed)]
