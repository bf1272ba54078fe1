"""The one form that every basis takes once it has seen its axis."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.sources.source import BLOCK
from tablekit._core.threads import even_slices
from tablekit.linalg._kronecker import Modes, modes_of
from tablekit.linalg._tensor import band_to_dense
from tablekit.terms.pieces import Pieces
from tablekit.terms.rows import Rows
from tablekit.terms.spacing import rounding, typical_gap


@dataclass(frozen=True, eq=False)
class AxisBasis:
    spec: Any  # the public basis, with nothing left to choose
    size: int
    band: int  # the width of `roughness` and `mass`
    pieces: Pieces | None = None
    levels: Array | None = None  # in the place of pieces, for one coefficient per level
    root: Rows | None = None  # of the roughness; None where nothing is penalised
    null: Array | None = None  # columns that span what is not penalised; None for everything
    order: int = 2  # of the derivative or difference that is penalised
    length: float = 1.0  # of the axis, in the units of that derivative
    spacing: float = 1.0  # of typical knots, likewise
    integral: Array | None = None  # the mass; None for an identity
    ends: tuple[float, float] | None = None  # beyond which errors allow for bending, if they do
    unit: float = 1.0  # of `length`, in those of the coordinates
    places: Array | None = None  # where the penalty takes knots or levels to be, if there are voids

    @property
    def cyclic(self) -> bool:
        return self.pieces is not None and self.pieces.period > 0

    @property
    def nullity(self) -> int:
        return self.size if self.null is None else self.null.shape[1]

    @cached_property
    def roughness(self) -> Array:
        return np.zeros((self.size, self.band)) if self.root is None else self.root.gram(self.band)

    @cached_property
    def mass(self) -> Array:
        if self.integral is not None:
            return self.integral
        identity = np.zeros((self.size, self.band))
        identity[:, 0] = 1
        return identity

    @cached_property
    def volume(self) -> float:
        """The mass of the constant one."""
        if self.integral is None:
            return float(self.size)
        return float(2 * self.integral.sum() - self.integral[:, 0].sum())

    @cached_property
    def dense_mass(self) -> Array | None:
        return None if self.integral is None else band_to_dense(self.integral)

    @cached_property
    def modes(self) -> Modes:
        if self.root is None and self.integral is None:
            return Modes(np.zeros(self.size))
        root = np.empty((0, self.size)) if self.root is None else self.root.dense()
        mass = np.eye(self.size) if self.dense_mass is None else self.dense_mass
        return modes_of(root, mass, self.nullity)

    @cached_property
    def in_modes(self) -> AxisBasis:
        """With the modes for functions, whose mass is an identity and roughness diagonal."""
        values, size = self.modes.values, self.size
        root = self.root and Rows(np.arange(size), np.sqrt(values)[:, None], size)
        null = None if self.null is None else np.eye(size, self.nullity)[::-1]
        modal = AxisBasis(self.spec, size, 1, root=root, null=null)
        vars(modal)["modes"] = Modes(values)
        return modal

    @cached_property
    def mass_logdet(self) -> float:
        return 0.0 if self.dense_mass is None else float(np.linalg.slogdet(self.dense_mass)[1])

    def folded_modes(self) -> Array | None:
        """The map from the modes' variances to a folded covariance; None for an identity."""
        if self.modes.vectors is None and self.band == 1:
            return None
        vectors = np.eye(self.size) if self.modes.vectors is None else self.modes.vectors
        later = (np.arange(self.size)[:, None] + np.arange(self.band)) % self.size
        products = vectors[:, None] * vectors[later]
        products[:, 1:] *= 2
        return products.reshape(-1, self.size)

    def smoothest(self, count: int) -> tuple[Array, Array, Array]:
        """Nearly the first modes' roughness, vectors and inverses, at a cost linear in the size.

        They are the modes among coefficients that lie on a coarse spline.
        """
        from scipy.interpolate import BSpline
        from scipy.linalg import eigh

        assert self.root is not None
        x, degree, free = self.abscissae(), max(3, self.order), self.nullity
        knots = np.pad(np.quantile(x, np.linspace(0, 1, count - degree + 1)), degree, "edge")
        coarse, root = BSpline.design_matrix(x, knots, degree), self.root.sparse()
        bent = root @ coarse
        values, mix = eigh((bent.T @ bent).toarray(), (coarse.T @ coarse).toarray())
        values[:free] = 0
        vectors = (coarse @ mix).T
        # Projecting by the penalty leaves the rest of it independent of these modes.
        inverse = (root.T @ (bent @ mix)).T
        inverse[:free] = vectors[:free]
        inverse /= np.einsum("ij,ij->i", inverse, vectors)[:, None]
        return values.clip(0), vectors, inverse

    @property
    def crowding(self) -> float:
        """How many times closer typical knots are than even ones."""
        return max(self.length / (self.size * self.spacing), 1.0)

    def abscissae(self) -> Array:
        """Where each coefficient stands, in the sense in which the penalty finds a line smooth."""
        if self.null is not None and self.null.shape[1] > 1:
            return self.null[:, 1]
        return np.arange(float(self.size))

    def extremes(self) -> tuple[float, float]:
        """Roughly, the logs of the least and of a typical greatest roughness per unit mass."""
        unit = math.log(self.length / self.volume)
        softest = 2 * self.order * math.log((self.order + 1) * math.pi / 2 / self.length)
        # Where knots are close, so are the data.
        stiffest = 2 * self.order * math.log(2.5 / self.spacing) - math.log(self.crowding)
        return unit + softest, unit + max(stiffest, softest)

    def rows(self, x: Array, derivative: int = 0, fill: float = 0.0) -> Rows:
        """The basis at x; `fill` where x is NaN, or is not one of the levels."""
        if self.pieces is not None:
            return self.pieces.rows(x, derivative, fill)
        first, found = self.find_levels(x)
        return Rows(first, np.where(found, 1.0, fill)[:, None], self.size)

    def find_levels(self, x: Array) -> tuple[Array, Array]:
        levels: Any = self.levels
        # A table's block is usually a run of the levels themselves.
        start = int(np.searchsorted(levels, x[0])) if len(x) else 0
        if np.array_equal(levels[start : start + len(x)], x):
            return np.arange(start, start + len(x)), np.ones(len(x), bool)
        above = np.searchsorted(levels, x).clip(max=self.size - 1)
        below = (above - 1).clip(0)
        first = np.where(x - levels[below] < levels[above] - x, below, above)
        off = np.abs(levels[first] - x)
        return first, off <= self._tolerances[first]

    @cached_property
    def _tolerances(self) -> Array:
        """How far from each level its other spellings may lie, with room to spare."""
        assert self.levels is not None
        gap = typical_gap(self.levels)
        return np.maximum(4 * rounding(self.levels, gap), 1e-9 * gap)

    def masses_in(self, gram: Array) -> float | None:
        """What multiple of the mass a band is, if it is one."""
        ratio = float(gram[0, 0] / self.mass[0, 0])
        return ratio if np.abs(gram - ratio * self.mass).max() < 1e-13 * gram.max() else None

    def gram_at(self, x: Array) -> Array:
        """B'B over some coordinates."""
        parts = even_slices(len(x), BLOCK)
        return np.asarray(sum(self.rows(x[part]).gram(self.band) for part in parts))
