"""The penalties of a tensor product: their bands, their spectrum and their null space."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.threads import cached
from tablekit._kernels import kronecker
from tablekit.linalg._tensor import band_to_dense, band_to_sparse, interleaved, sparse_kron
from tablekit.smooth.compiled import Compiled
from tablekit.smooth.rows import expand
from tablekit.smooth.space import layout_of

_LARGEST_MODES = 8000  # a dense decomposition of a longer axis takes many minutes


class Penalty:
    def __init__(self, bases: Sequence[Compiled]) -> None:
        self.bases, self.layout = bases, layout_of(bases)
        self.shape = self.layout.sizes
        self.axes = [axis for axis, basis in enumerate(bases) if basis.root is not None]
        self.volume = math.prod(basis.volume for basis in bases)

    def bands(self, axis: int) -> list[Array]:
        """The factors of one axis's penalty."""
        return [b.roughness if other == axis else b.mass for other, b in enumerate(self.bases)]

    def add_to(self, tensor: Array, lam: Array) -> Array:
        for axis in self.axes:
            kronecker.add_product(tensor.ravel(), self.bands(axis), lam[axis])
        return tensor

    def value(self, lam: Array, coef: Array) -> float:
        """The whole penalty, from its roots, which keeps its digits at any `lam`."""
        total = 0.0
        for axis in self.axes:
            rough = expand(coef, [b.root if a == axis else None for a, b in enumerate(self.bases)])
            masses = [None if a == axis else b.dense_mass for a, b in enumerate(self.bases)]
            total += lam[axis] * np.vdot(rough, kronecker.apply(masses, rough))
        return float(total)

    def mass_tensor(self, scale: float) -> Array:
        tensor = np.zeros(self.layout.shape)
        kronecker.add_product(tensor.ravel(), [basis.mass for basis in self.bases], scale)
        return tensor

    def sparse(self, axis: int) -> Any:
        return sparse_kron([band_to_sparse(band) for band in self.bands(axis)])

    def root(self, axis: int) -> Any:
        """A sparse square root of one axis's penalty, whose rows lie within the band."""
        factors = [
            _mass_root(b) if other != axis else b.root.sparse()
            for other, b in enumerate(self.bases)
        ]  # type: ignore[union-attr]
        return sparse_kron(factors)

    def nullity(self, lam: Array) -> int:
        """How many directions are not penalised; NaN in `lam` counts as positive."""
        return math.prod(b.size if own == 0 else b.nullity for b, own in zip(self.bases, lam))

    def log_range(self, weight: float) -> tuple[Array, Array]:
        """For each axis, log lam that hardly smooths and that leaves little, given total weight."""
        density = math.log(weight / self.volume)
        extremes = np.array([basis.extremes() for basis in self.bases])
        return density - extremes[:, 1] - 1, density - extremes[:, 0] + 2

    def capped(self, lam: Array, weight: float) -> Array:
        """Beyond this cap the fit is its limit to rounding."""
        return np.minimum(lam, np.exp(self.log_range(weight)[1] + 32))

    # The rest needs each axis's modes, in which every penalty is diagonal.

    @cached
    def modes(self) -> list[Any]:
        longest = max(b.size for b in self.bases if b.root is not None or b.integral is not None)
        checks.require_memory(8.0 * longest**2, f"an axis of {longest:,} coefficients", "use Cubic")
        if longest > _LARGEST_MODES:
            raise ValueError(
                f"an axis of {longest:,} coefficients cannot be smoothed together with another; "
                f"use at most {_LARGEST_MODES:,}, with a Cubic or PSpline basis"
            )
        return [basis.modes for basis in self.bases]

    @cached
    def values(self) -> list[Array]:
        """Each axis's roughness by mode, shaped to broadcast."""
        return list(np.ix_(*(modes.values for modes in self.modes)))

    def to_modes(self, coef: Array) -> Array:
        return kronecker.apply([modes.inverse for modes in self.modes], coef)

    def from_modes(self, amounts: Array) -> Array:
        return kronecker.apply([modes.vectors for modes in self.modes], amounts)

    def forces_to_modes(self, forces: Array) -> Array:
        return kronecker.apply([modes.vectors for modes in self.modes], forces, True)

    def forces_from_modes(self, amounts: Array) -> Array:
        return kronecker.apply([modes.inverse for modes in self.modes], amounts, True)

    def spectrum(self, lam: Array) -> "Spectrum":
        return Spectrum([own * values for own, values in zip(lam, self.values)])


class Spectrum:
    """The penalty at some `lam`, mode by mode."""

    def __init__(self, parts: list[Array]) -> None:
        self.parts = parts
        self.total = reduce(np.add, parts)

    @cached
    def divisor(self) -> Array:
        """The total, with ones in the null space."""
        return np.where(self.total > 0, self.total, 1)

    @cached
    def shares(self) -> Array:
        """Each axis's share of each mode, as axes x modes."""
        return np.array([(part / self.divisor).ravel() for part in self.parts])

    def logdet(self) -> float:
        return float(np.log(self.divisor).sum())


def _mass_root(basis: Compiled) -> Any:
    from scipy import sparse

    if basis.integral is None:
        return sparse.eye_array(basis.size, format="csr")
    place = interleaved(basis.size) if basis.cyclic else np.arange(basis.size)
    order = np.argsort(place)
    lower = np.linalg.cholesky(band_to_dense(basis.integral)[np.ix_(order, order)])
    return sparse.csr_array(lower.T[:, place])
