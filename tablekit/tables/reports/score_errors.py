"""Linearised standard errors of a fit's scores.

A fit knows the covariance of two factors whose product is the interaction. The scores are the
singular vectors of that product, centred and scaled. To first order a change in a level's score is
then a change in its own factor, plus a few sums over all levels that centre, turn and stretch it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import serial_blas
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.fit import Inference
from tablekit.tables.reports.requirements import is_plain, require_comparable, require_errors
from tablekit.tables.reports.scores import Scaling

if TYPE_CHECKING:
    from tablekit.tables.inference.general import General


class _Change(NamedTuple):
    """Of one component's scores on one axis: ``own * factors[place] + mix @ shared @ factors``."""

    place: slice
    own: float
    mix: Array  # levels x (rank + 1)
    shared: Array  # (rank + 1) x factors


class _Perturbation:
    """How an SVD moves with its factors, ``sqrt(d) * vectors``, which are laid end to end."""

    def __init__(
        self, d: Array, vectors: Sequence[Array], counted: Sequence[Array], mains: Sequence[bool]
    ) -> None:
        self.d, self.roots, self.mains = d, np.sqrt(d), mains
        self.vectors = [np.where(there, own, 0.0) for own, there in zip(vectors, counted)]
        # What a vector can move along as a whole: each of the vectors, and a constant.
        self.bases = [np.vstack([own, there]) for own, there in zip(self.vectors, counted)]
        self.size = sum(own.size for own in vectors)

    def _place(self, axis: int, k: int) -> slice:
        count = self.vectors[axis].shape[1]
        start = axis * self.vectors[0].size + k * count
        return slice(start, start + count)

    def _coupling(self, axis: int, own: int, other: int) -> Array:
        """The change in the product, between a vector of this axis and one of the other."""
        weights = np.zeros(self.size)
        weights[self._place(axis, other)] = self.roots[other] * self.vectors[axis][own]
        weights[self._place(1 - axis, own)] = self.roots[own] * self.vectors[1 - axis][other]
        return weights

    def of_vector(self, axis: int, k: int) -> _Change:
        d, basis, place = self.d, self.bases[axis], self._place(axis, k)
        shared = np.zeros((len(basis), self.size))
        shared[:, place] = -basis / self.roots[k]
        shared[-1] *= self.mains[1 - axis] / basis[-1].sum()
        for j in (*range(k), *range(k + 1, len(d))):
            turn = d[k] * self._coupling(axis, j, k) + d[j] * self._coupling(axis, k, j)
            shared[j] += turn / (d[k] ** 2 - d[j] ** 2)
        return _Change(place, 1 / self.roots[k], basis.T, shared)

    def of_scores(self, axis: int, k: int, scaling: Scaling, multiplier: float) -> _Change:
        place, own, mix, shared = self.of_vector(axis, k)
        power = (scaling.share, 1 - scaling.share)[axis]
        shared[k] += power * self._coupling(axis, k, k) / self.d[k]
        if scaling.totals is not None:
            rows = self.of_vector(0, k)
            total = rows.mix.sum(axis=0) @ rows.shared
            total[rows.place] += rows.own * self.bases[0][-1]
            shared[k] += (-1, 1)[axis] * total / scaling.totals[k]
        return _Change(place, own * multiplier, mix * multiplier, shared)


def _variances_if_plain(changes: Iterable[_Change], svd: _Perturbation) -> Array:
    """White noise moves the row factors freely, and the column factors out of their own span."""
    (u, v), d = svd.vectors, svd.d
    diagonal = np.concatenate([np.ones_like(u), 1 - np.sum(v**2, axis=0) + 0 * v], axis=None)
    precisions = np.concatenate([d.repeat(u.shape[1]), d.repeat(v.shape[1])])
    variances = []
    for place, own, mix, shared in changes:
        solved, columns = shared.copy(), shared[:, u.size :].reshape(-1, v.shape[1])
        solved[:, u.size :] -= (columns @ v.T @ v).reshape(len(shared), -1)
        solved /= precisions
        through = np.sum(mix * (2 * own * solved[:, place].T + mix @ (shared @ solved.T)), axis=1)
        variances.append(own**2 * diagonal[place] / precisions[place] + through)
    return np.concatenate(variances)


def _variances(changes: Iterable[_Change], errors: General, rank: int) -> Array:
    """All in one request, since a large table answers each with fresh random draws."""
    from scipy import linalg, sparse

    from tablekit.tables.inference.general import _Combinations

    parts = [errors._selected(axis, (1 - axis, k)) for axis in (0, 1) for k in range(rank)]
    factors, (_, owns, mixes, shared) = sparse.vstack(parts, "csr"), zip(*changes)
    own = sparse.vstack([one * part for one, part in zip(owns, parts)], "csr")
    rows = _Combinations(own, linalg.block_diag(*mixes), np.vstack(shared) @ factors)
    return errors._variances(rows)


def score_errors(fit: Inference, vectors: Sequence[Array], name: str) -> list[Array]:
    """Vectors and errors are levels x components."""
    model, scaling = fit._model, Scaling.named(name, vectors[0])
    errors, rank = [np.full(own.shape, np.nan) for own in vectors], model.n_kept
    if not rank:
        return errors
    require_comparable(fit, "score_errors")
    require_errors(fit, "score_errors")
    plain = is_plain(fit)
    counted = [np.ones(len(own), bool) for own in vectors] if plain else fit._counted
    counted = [there & ~np.isnan(own[:, 0]) for there, own in zip(counted, vectors)]
    kept = [own.T[:rank] for own in vectors]
    svd = _Perturbation(model.d[:rank], kept, counted, MAINS[model.main])
    multipliers = scaling.multipliers(model.d)
    changes = (
        svd.of_scores(axis, k, scaling, multipliers[axis][k])
        for axis in (0, 1)
        for k in range(rank)
    )
    # Components of no size, or of one size, have no direction and so no finite errors.
    with serial_blas, np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if plain:
            variances = _variances_if_plain(changes, svd)
        else:
            variances = _variances(changes, cast("General", fit._errors), rank)
        deviations = np.sqrt(fit.scale * variances.clip(0))
    for out, own, there in zip(errors, np.split(deviations, [kept[0].size]), counted):
        out[there, :rank] = own.reshape(rank, -1).T[there]
    return errors
