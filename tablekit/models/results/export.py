"""A tensor-product smooth as a SciPy spline."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tablekit._core.checks import Array
from tablekit.terms.pieces import Pieces


def to_nd_b_spline(coef: Array, axes: Sequence[Any], cornered: Sequence[bool]) -> Any:
    """A `cornered` axis may change its slope at its knots."""
    from scipy.interpolate import BSpline, NdBSpline
    from scipy.sparse.linalg import splu

    cyclic = any(pieces.period for pieces in axes)
    all_knots, degrees = [], []
    for axis, pieces in enumerate(axes):
        knots, degree, at = _knots(pieces, straight_ends=not cyclic, cornered=cornered[axis])
        # The spline lies in the span of these B-splines, so interpolating it reproduces it.
        collocation = splu(BSpline.design_matrix(at, knots, degree).tocsc())
        moved = np.moveaxis(coef, axis, 0)
        values = pieces.rows(at).sparse() @ moved.reshape(len(moved), -1)
        coef = np.moveaxis(collocation.solve(values).reshape(-1, *moved.shape[1:]), 0, axis)
        all_knots.append(knots)
        degrees.append(degree)
    return NdBSpline(
        tuple(all_knots), np.ascontiguousarray(coef), tuple(degrees), extrapolate=not cyclic
    )


def _knots(pieces: Pieces, straight_ends: bool, cornered: bool) -> tuple[Array, int, Array]:
    """Knots, degree and sites to interpolate at. SciPy continues end spans: add straight ones."""
    degree, breaks = pieces.powers.shape[1] - 1, pieces.edges
    if pieces.period:
        breaks = np.append(pieces.frames[:, 0], pieces.frames[0, 0] + pieces.period)
    if len(breaks) == 1:
        breaks = breaks[0] + np.array([-1.0, 1.0]) * (1 + abs(breaks[0]))
    elif straight_ends and degree > 1:
        # A P-spline's curvature jumps to zero at its ends, which takes repeated knots.
        span, ends = breaks[-1] - breaks[0], np.ones(degree - 2)
        breaks = np.r_[
            breaks[0] - span, breaks[0] * ends, breaks, breaks[-1] * ends, breaks[-1] + span
        ]
    if cornered:
        breaks = np.r_[breaks[0], np.unique(breaks)[1:-1].repeat(degree), breaks[-1]]
    knots = np.pad(breaks, degree, mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(
        knots[1:-1] if degree else knots, degree or 2
    )
    return knots, degree, windows.mean(axis=1).clip(knots[0], knots[-1])
