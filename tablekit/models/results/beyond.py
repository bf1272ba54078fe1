"""What bending beyond the ends of a model's splines adds to its variances and its draws."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit.engine.bordered.design import points_of
from tablekit.engine.model import Writer
from tablekit.models.positions import coordinates_of
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bending import Bending
from tablekit.terms.by import ByLevel, Multiplied
from tablekit.terms.random import Random
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term


class Spline(NamedTuple):
    """A tensor product with one set of `lam`. Columns are numbered as a block's codes are."""

    bases: Sequence[AxisBasis]
    lam: Array
    columns: Sequence[int]
    orders: Sequence[int]
    multiplier: int | None = None
    only: tuple[int, float] | None = None  # a column, and its label in the rows that have this one
    groups: int | None = None  # a column whose labels each have a copy


def splines_of(
    terms: Sequence[Term], lam: Sequence[Array], columns: Sequence[Hashable], orders: Sequence[int]
) -> list[Spline]:
    """`lam` has each term's; `orders` has each column's derivative, if there are any."""

    def within(term: Term, lam: Array) -> list[Spline]:
        places = [columns.index(key) for key in term.columns]
        own = [orders[place] if orders else 0 for place in places]
        if isinstance(term, Multiplied):
            return [one._replace(multiplier=places[-1]) for one in within(term.inner, lam)]
        if isinstance(term, ByLevel):
            copies = zip(term.levels.cells, np.split(lam, term.levels.size))
            return [
                one._replace(only=(places[-1], label))
                for label, part in copies
                for one in within(term.inner, part)
            ]
        if isinstance(term, Random) and term.curve:
            curve = Spline([term.curve.basis], lam, places[:1], own[:1], groups=places[1])
            return [
                curve._replace(lam=part, only=(places[-1], label) if term.stratified else None)
                for label, part in zip(term.strata, np.split(lam, len(term.strata)))
            ]
        if isinstance(term, Tensor) and term.smooth:
            return [Spline(term.bases, lam, places, own)]
        return []

    return [one for term, own in zip(terms, lam) for one in within(term, own)]


class _End(NamedTuple):
    spline: Spline
    axis: int
    at: float
    outwards: int

    def passed_by(self, coordinates: Sequence[Array]) -> bool:
        x = coordinates[self.spline.columns[self.axis]]
        return bool((x > self.at if self.outwards > 0 else x < self.at).any())


def _ends(splines: Sequence[Spline]) -> Iterator[_End]:
    for spline in splines:
        for axis, basis in enumerate(spline.bases):
            # Without a penalty, nothing is expected.
            if basis.ends and basis.root and spline.lam[axis] > 0:
                yield _End(spline, axis, basis.ends[0], -1)
                yield _End(spline, axis, basis.ends[1], 1)


def _adding(
    straight: Writer,
    splines: Sequence[Spline],
    levels: Sequence[Array] | None,
    power: int,
    value: Callable[[int, Spline, Bending, Array, list[Array]], Array],
) -> Writer:
    """`value` takes an end's number, and the distances and columns of the rows that lie beyond it.

    It goes as this `power` of a multiplier.
    """
    ends = list(_ends(splines))

    def write(block: Block, out: Array) -> None:
        straight(block, out)
        coordinates = coordinates_of(block, levels)
        passed = [(i, end) for i, end in enumerate(ends) if end.passed_by(coordinates)]
        if not passed:
            return
        codes, total = points_of(block, levels), np.zeros(out.size)
        for i, (spline, axis, at, outwards) in passed:
            distance = outwards * (codes[spline.columns[axis]] - at)
            chosen = (distance > 0) & ~np.isnan(out.ravel())
            if spline.only:
                chosen &= codes[spline.only[0]] == spline.only[1]
            if chosen.any():
                bending = Bending(spline.bases, spline.lam, axis, -1 if outwards > 0 else 0)
                x = [code[chosen] for code in codes]
                factor = 1 if spline.multiplier is None else x[spline.multiplier] ** power
                total[chosen] += factor * value(i, spline, bending, distance[chosen], x)
        out += total.reshape(out.shape)

    return write if ends else straight


def widened(variances: Writer, splines: Sequence[Spline], levels: Sequence[Array] | None) -> Writer:
    """The variances of straight continuations, with those of the bends; at unit scale."""

    def value(_: int, spline: Spline, bending: Bending, distance: Array, x: list[Array]) -> Array:
        return bending.variances(distance, [x[place] for place in spline.columns], spline.orders)

    return _adding(variances, splines, levels, 2, value)


def bent(
    drawn: Writer,
    splines: Sequence[Spline],
    levels: Sequence[Array] | None,
    scale: float,
    rng: np.random.Generator,
) -> Writer:
    """A draw that continues straight, with a draw of the bends that is the same in every block."""
    seed = int(rng.integers(2**62))

    def value(i: int, spline: Spline, bending: Bending, distance: Array, x: list[Array]) -> Array:
        labels = np.zeros(len(distance)) if spline.groups is None else x[spline.groups]
        copies = (2 * np.abs(labels) - (labels < 0)).astype(np.intp)  # new labels are negative
        own, stream = [x[place] for place in spline.columns], np.random.default_rng([seed, i])
        return np.asarray(scale**0.5 * bending.draw(distance, own, copies, stream))

    return _adding(drawn, splines, levels, 1, value)
