"""The basis of a thin plate regression spline (Wood, 2003)."""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels import radial


def penalty_order(ndim: int) -> int:
    """The least order of derivative that gives a smooth surface in this many dimensions."""
    return (ndim + 1) // 2 + 1


def nullity(ndim: int) -> int:
    return math.comb(penalty_order(ndim) + ndim - 1, ndim)


class RadialBasis(NamedTuple):
    """Radial functions about the knots, then polynomials; `mixing` makes k functions of them."""

    centre: Array
    span: float  # coordinates are measured from `centre` in this unit
    knots: Array  # axes x knots
    mixing: Array

    @property
    def power(self) -> int:
        return 2 * penalty_order(len(self.centre)) - len(self.centre)

    def polynomials(self, x: Array, orders: Sequence[int] = ()) -> Array:
        """At scaled points, the polynomials that are not penalised."""
        axes = range(x.shape[1])
        terms = [
            t
            for n in range(penalty_order(len(axes)))
            for t in combinations_with_replacement(axes, n)
        ]
        columns = np.ones((len(terms), len(x)))
        for column, term in zip(columns, terms):
            for axis, order in zip(axes, orders or [0] * len(axes)):
                if exponent := term.count(axis):
                    column *= math.perm(exponent, order) * x[:, axis] ** max(exponent - order, 0)
                elif order:
                    column *= 0
        return columns.T

    def scaled(self, x: Array) -> Array:
        return np.ascontiguousarray((x - self.centre) / self.span)

    def raw(self, x: Array, orders: Sequence[int] = ()) -> tuple[Array, Array]:
        """The radial functions and the polynomials at points, or a derivative in scaled units."""
        x = self.scaled(x)
        own = (
            self._derivative(x, orders)
            if any(orders)
            else radial.evaluate(x, self.knots, self.power)
        )
        return own, self.polynomials(x, orders)

    @staticmethod
    def mixed(own: Array, polynomials: Array, weights: Array) -> Array:
        return np.asarray(own @ weights[: own.shape[1]] + polynomials @ weights[own.shape[1] :])

    def times(self, x: Array, weights: Array, orders: Sequence[int] = ()) -> Array:
        """The raw functions, or a derivative of them, at points, times a vector or matrix."""
        return self.mixed(*self.raw(x, orders), weights) / self.span ** sum(orders)

    def _derivative(self, x: Array, orders: Sequence[int]) -> Array:
        """By the chain rule through s = r * r, of which the function is s**p (a log s + b)."""
        gaps = x.T[:, :, None] - self.knots[:, None]
        squared = np.sum(gaps**2, axis=0)
        at_knot = squared == 0
        squared[at_knot] = 1
        total = np.zeros(squared.shape)
        for pairs in product(*(range(order // 2 + 1) for order in orders)):
            p, a, b = self.power / 2, 1.0 - self.power % 2, self.power % 2 * 1.0
            for _ in range(sum(orders) - sum(pairs)):
                p, a, b = p - 1, a * p, b * p + a
            term = squared**p * (a * np.log(squared) + b)
            for gap, order, j in zip(gaps, orders, pairs):
                term *= math.perm(order, 2 * j) / math.factorial(j) * (2 * gap) ** (order - 2 * j)
            total += term
        total[at_knot] = 0 if sum(orders) < self.power else np.nan
        return total


def _energy_constant(ndim: int) -> float:
    """The multiple of `radial.evaluate` that is the penalty's Green function."""
    m = penalty_order(ndim)
    common = 4**m * math.pi ** (ndim / 2) * math.factorial(m - 1)
    if ndim % 2:
        return math.gamma(ndim / 2 - m) / common
    return float((-1) ** (m + 1 + ndim // 2) / (common * math.factorial(m - ndim // 2)))


def truncated_basis(knots: Array, k: int) -> tuple[RadialBasis, Array]:
    """The k directions that matter most, and the penalty of each in the data's units."""
    low, high = knots.min(axis=0), knots.max(axis=0)
    centre, span, ndim = (low + high) / 2, float((high - low).max()), knots.shape[1]
    scaled = np.ascontiguousarray((knots - centre) / span)
    basis = RadialBasis(centre, span, scaled.T.copy(), np.empty(0))
    values, vectors = np.linalg.eigh(radial.evaluate(scaled, basis.knots, basis.power))
    kept = np.argsort(-np.abs(values))[:k]
    kept = kept[np.abs(values[kept]) > 1e-12 * np.abs(values).max()]
    values, weights, free = values[kept], vectors[:, kept] / values[kept], nullity(ndim)
    # The radial weights must be orthogonal to the polynomials.
    allowed = np.linalg.qr(weights.T @ basis.polynomials(scaled), "complete")[0][:, free:]
    energy, turn = np.linalg.eigh(allowed.T / (_energy_constant(ndim) * values) @ allowed)
    count = len(energy)
    mixing = np.zeros((len(knots) + free, count + free))
    mixing[: len(knots), :count], mixing[len(knots) :, count:] = (
        weights @ allowed @ turn,
        np.eye(free),
    )
    return basis._replace(mixing=mixing), np.pad(np.abs(energy) / span**basis.power, (0, free))
