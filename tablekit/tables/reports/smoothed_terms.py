"""The covariance of each level's terms, where every term is a penalised curve along the axis."""

import numpy as np

from tablekit._core.checks import Array
from tablekit.linalg._banded import BandedCholesky
from tablekit.tables.smooth_axes import SmoothAxis
from tablekit.terms.tensor_penalty import TensorPenalty

_ROUNDING = 1e-12  # makes the data's part definite; the penalty is what holds an empty level


def smoothed_covariances(axis: SmoothAxis, grams: Array, lam: Array) -> Array:
    """Levels x terms x terms, like `grams`, at unit scale. `lam` has an entry for each term.

    With the terms of each knot side by side the system is banded, so the cost is linear.
    """
    penalty, rows, count = TensorPenalty([axis.basis]), axis.basis.rows(axis.coordinates), len(lam)
    inverse = _factor(axis, penalty, grams, lam).inverse_band()
    knots = (rows.first + np.arange(rows.values.shape[1])[:, None]) % rows.size
    places = count * penalty.layout.positions[knots][..., None] + np.arange(count)
    covariances = np.zeros_like(grams)
    for i, left in zip(places[..., :, None], rows.values.T):
        for j, right in zip(places[..., None, :], rows.values.T):
            covariances += (left * right)[:, None, None] * inverse[np.abs(i - j), np.minimum(i, j)]
    return covariances


def _factor(axis: SmoothAxis, penalty: TensorPenalty, grams: Array, lam: Array) -> BandedCholesky:
    from scipy import sparse

    order, levels = np.argsort(penalty.layout.positions), np.arange(len(grams) + 1)
    design = axis.basis.rows(axis.coordinates).sparse()[:, order]
    design = sparse.kron(design, sparse.eye_array(len(lam)), "csr")
    normal = design.T @ sparse.bsr_array((grams, levels[:-1], levels)).tocsr() @ design
    offsets = range(min(len(lam) * (penalty.layout.bandwidth + 1), normal.shape[0]))
    band = np.array([np.pad(normal.diagonal(offset), (0, offset)) for offset in offsets])
    band[0] += _ROUNDING * band[0] + 1e-100 * band[0].max()
    factor = BandedCholesky(band)
    if not penalty.axes:  # a basis too small to bend
        return factor
    # By rotations, since a straight curve's lam would swamp the data in a sum.
    return factor.updated(sparse.kron(penalty.root(0)[:, order], np.diag(np.sqrt(lam)), "csr"))
