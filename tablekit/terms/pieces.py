"""Spline bases as piecewise polynomials. End conditions and wrapping are data, not code."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels import splines
from tablekit.terms.rows import Rows


@cache
def _gauss(n_nodes: int, derivative: int) -> Array:
    """A derivative of each cubic power at Gauss's nodes on (0, 1), times the weights' roots."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    powers = [np.polyval(np.polyder(power, derivative), (nodes + 1) / 2) for power in np.eye(4)]
    return np.transpose(powers) * np.sqrt(weights / 2)[:, None]


class Pieces(NamedTuple):
    """Piece s lies below ``edges[s]``; see `splines.rows`."""

    edges: Array
    frames: Array  # the origin and the inverse length of each piece
    firsts: Array
    powers: Array  # piece x power (highest first) x function
    size: int
    period: float = 0.0

    def rows(self, x: Array, derivative: int = 0, fill: float = 0.0) -> Rows:
        powers = self.powers
        for _ in range(min(derivative, powers.shape[1])):
            exponents = np.arange(powers.shape[1] - 1, 0, -1)[:, None]
            lower = powers[:, :-1] * exponents * self.frames[:, 1, None, None]
            powers = np.concatenate([np.zeros_like(powers[:, :1]), lower], axis=1)
        parts = self.edges, self.frames, self.firsts, powers, self.period
        return Rows(*splines.rows(x, *parts, fill), self.size)

    def stretched(self, edges: Array) -> Pieces:
        """The same polynomials between other edges, for a spline with straight ends."""
        return _with_straight_ends(edges, self.firsts[1:-1], self.powers[1:-1], self.size)

    def quadrature(self, n_nodes: int, derivative: int = 0) -> Rows:
        """Rows whose Gram matrix is the integral of the products, between the end knots."""
        inner = slice(None) if self.period else slice(1, -1)
        # Nodes are placed within each piece, since knots far from zero would round them.
        values = _gauss(n_nodes, derivative) @ self.powers[inner]
        values *= self.frames[inner, 1, None, None] ** (derivative - 0.5)
        return Rows(
            self.firsts[inner].repeat(n_nodes), values.reshape(-1, values.shape[2]), self.size
        )


def _frames(breaks: Array) -> Array:
    frames = np.empty((len(breaks) - 1, 2))
    frames[:, 0], frames[:, 1] = breaks[:-1], 1 / (breaks[1:] - breaks[:-1])
    return frames


def _with_straight_ends(breaks: Array, firsts: Array, powers: Array, size: int) -> Pieces:
    ends = np.concatenate([[0], np.arange(len(powers)), [len(powers) - 1]])
    frames, extended = _frames(breaks)[ends], powers[ends]
    frames[-1, 0] = breaks[-1]
    extended[0, :-2] = extended[-1, :-2] = 0
    extended[-1, -1] = powers[-1].sum(axis=0)
    if powers.shape[1] > 1:
        extended[-1, -2] = np.arange(powers.shape[1] - 1, -1, -1) @ powers[-1]
    return Pieces(breaks, frames, firsts[ends], extended, size)


def natural_cubic(knots: Array, pinned: bool = False) -> tuple[Pieces, Array]:
    """B-splines with the end conditions folded into the edge ones, and the coefficients of x.

    If `pinned`, the first and last coefficients are the values at the ends. A far point there then
    weighs on one coefficient, and cannot drown what the other data say of the next.
    """
    size = len(knots)
    padded = knots.take(np.arange(-3, size + 3), mode="clip")
    powers = splines.pieces(padded, 3)
    shifted = padded - knots[0]
    line = (shifted[1:-3] + shifted[2:-2] + shifted[3:-1]) / 3
    # No curvature at an end means that its coefficient continues the line of the next two.
    for span, end, near, far in ((0, 0, 1, 2), (-1, -1, -2, -3)):
        beyond = (line[near] - line[end]) / (line[far] - line[near])
        powers[span, :, near] += (1 + beyond) * powers[span, :, end]
        powers[span, :, far] -= beyond * powers[span, :, end]
        powers[span, :, end] = 0
        if pinned:
            for inwards in (0, near - end):
                piece = powers[span + inwards]
                piece[:, near - inwards] /= 1 + beyond
                piece[:, far - inwards] += beyond * piece[:, near - inwards]
    if pinned:
        line[[1, -2]] = line[[0, -1]]
    width = min(4, size)
    firsts = np.arange(-1, size - 2)
    firsts[0], firsts[-1] = 0, size - width
    powers[0] = powers[0][:, [1, 2, 3, 0]]
    if size > 3:
        powers[-1] = powers[-1][:, [3, 0, 1, 2]]
    return _with_straight_ends(knots, firsts, powers[:, :, :width].copy(), size), line[1:-1]


def periodic_cubic(breaks: Array) -> Pieces:
    """Cubic B-splines that wrap; the last break is the first, one period on."""
    size, period = len(breaks) - 1, breaks[-1] - breaks[0]
    turns, places = np.divmod(np.arange(-3, size + 4), size)
    powers = splines.pieces(breaks[places] - breaks[0] + turns * period, 3)
    return Pieces(
        breaks[1:-1].copy(), _frames(breaks), np.arange(size), powers, size, float(period)
    )


def even_b_splines(size: int, degree: int, low: float, high: float) -> Pieces:
    spans = size - degree
    powers = splines.pieces(np.arange(2.0 * degree + 2), degree).repeat(spans, axis=0)
    return _with_straight_ends(np.linspace(low, high, spans + 1), np.arange(spans), powers, size)


def constant(at: float) -> Pieces:
    return Pieces(
        np.array([at]), np.array([[at, 1.0]] * 2), np.zeros(2, np.intp), np.ones((2, 1, 1)), 1
    )
