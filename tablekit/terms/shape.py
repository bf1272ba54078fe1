"""Shapes that a smooth can be held to, as linear inequalities among its coefficients."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tablekit._core import checks
from tablekit._core.labels.axes import Axes
from tablekit._core.typing import Matrix, PerAxis
from tablekit.linalg._tensor import sparse_kron
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Basis, Cubic, Cyclic, Factor, PSpline
from tablekit.terms.rows import Rows

if TYPE_CHECKING:
    from tablekit.terms.tensor import Tensor

# The derivative whose sign each fixes, and that sign.
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


def read_shapes(axes: Axes, specs: Sequence[Basis], shape: PerAxis) -> list[str | None]:
    shapes = axes.per_axis("shape", shape)
    for axis, (spec, own) in enumerate(zip(specs, shapes)):
        if own is None:
            continue
        order, _ = SHAPES[checks.choice("shape", own, SHAPES)]
        if isinstance(spec, Cyclic):
            cause = "is Cyclic, so only a constant has that shape"
        elif isinstance(spec, Factor):
            cause = "is a Factor, whose levels have no order"
        elif isinstance(spec, PSpline) and spec.degree == 0 and order == 2:
            cause = "is a PSpline of degree 0, which is made of steps"
        else:
            continue
        raise ValueError(
            f"shape={own!r} cannot hold along {axes.title(axis)}, which {cause}; "
            "give that axis None for its shape, or another basis"
        )
    return shapes


def shaped(term: Tensor, shapes: Sequence[str | None]) -> Tensor:
    if not any(shapes):
        return term
    other = copy.copy(term)
    other.shapes = tuple(shapes)
    return other


def inequalities(bases: Sequence[AxisBasis], shapes: Sequence[str | None]) -> Matrix | None:
    """Sparse rows C such that ``C @ coef >= 0`` gives the shapes between the end knots."""
    from scipy import sparse

    blocks = [
        sparse_kron([_signed(b, shape) if a == axis else _corners(b) for a, b in enumerate(bases)])
        for axis, shape in enumerate(shapes)
        if shape and bases[axis].size > SHAPES[shape][0]
    ]
    return sparse.csr_array(sparse.vstack(blocks)) if blocks else None


def _signed(basis: AxisBasis, shape: str) -> Matrix:
    """The slopes or bends of the coefficients, whose sign a B-spline's own then share."""
    order, sign = SHAPES[shape]
    if order == 1:
        values = np.tile([-1.0, 1.0], (basis.size - 1, 1))
    else:
        gaps = np.diff(basis.abscissae() if basis.levels is None else basis.levels)
        share = gaps[1:] / (gaps[:-1] + gaps[1:])
        values = np.column_stack([share, -np.ones(len(share)), 1 - share])
    return Rows(np.arange(len(values)), sign * values, basis.size).sparse()


def _corners(basis: AxisBasis) -> Matrix:
    """Combinations of the coefficients, of which every value along the axis is an average."""
    from scipy import sparse

    corners = sparse.eye_array(basis.size, format="csr")
    if not isinstance(basis.spec, Cubic) or basis.pieces is None or basis.size == 1:
        return corners
    # A natural spline's edge functions dip below zero, so its ends lie beyond its coefficients.
    ends = basis.rows(basis.pieces.edges[[0, -1]]).sparse()
    return sparse.vstack([ends[:1], corners[1:-1], ends[1:]])
