"""The penalties of a tensor product: their bands, their spectrum and their null space."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._kernels import kronecker
from tablekit.linalg._kronecker import Modes
from tablekit.linalg._tensor import band_to_dense, band_to_sparse, interleaved, sparse_kron
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.rows import Rows, contract, expand
from tablekit.terms.tensor_basis import layout_of

LARGEST_MODES = 8000  # a dense decomposition of a longer axis takes many minutes


class TensorPenalty:
    untwisted = False  # whether the product of the axes' lines is penalised too

    def __init__(self, bases: Sequence[AxisBasis]) -> None:
        self.bases, self.layout = bases, layout_of(bases)
        self.shape = self.layout.sizes
        self.axes = [axis for axis, basis in enumerate(bases) if basis.root is not None]
        self.volume = math.prod(basis.volume for basis in bases)

    @cached_property
    def bands(self) -> list[list[Array]]:
        """For each axis, the factors of its penalty."""
        axes = range(len(self.bases))
        return [
            [b.roughness if a == axis else b.mass for a, b in zip(axes, self.bases)]
            for axis in axes
        ]

    @cached_property
    def products(self) -> list[tuple[int, list[Array]]]:
        """Those whose sum is the penalty, each with the number of its `lam`."""
        return [(axis, self.bands[axis]) for axis in self.axes]

    def add_to(self, tensor: Array, lam: Array) -> Array:
        for axis, bands in self.products:
            kronecker.add_product(tensor.ravel(), bands, lam[axis])
        return tensor

    def _bent(
        self, lam: Array, coef: Array
    ) -> Iterator[tuple[int, Sequence[Rows | None], Array, Array]]:
        """E c and lam M E c for each axis's root E, which keeps its digits at any lam."""
        stacked = [None] * (coef.ndim - len(self.bases))
        for axis in self.axes:
            roots = [b.root if a == axis else None for a, b in enumerate(self.bases)]
            masses = [None if a == axis else b.dense_mass for a, b in enumerate(self.bases)]
            bend = expand(coef, roots)
            yield axis, roots, bend, lam[axis] * kronecker.apply([*masses, *stacked], bend)

    def by_axis(self, lam: Array, coef: Array) -> Array:
        """Each axis's penalty; summed over a further, last axis of `coef` if it has one."""
        values = np.zeros(len(lam))
        for axis, _, bend, pull in self._bent(lam, coef) if coef.size else ():
            values[axis] += np.vdot(bend, pull)
        return values

    def value(self, lam: Array, coef: Array) -> float:
        return float(self.by_axis(lam, coef).sum())

    def gradient(self, lam: Array, coef: Array) -> Array:
        """The whole penalty times the coefficients."""
        return np.asarray(sum(contract(own, roots) for _, roots, _, own in self._bent(lam, coef)))

    def mass_tensor(self, scale: float) -> Array:
        tensor = np.zeros(self.layout.shape)
        kronecker.add_product(tensor.ravel(), [basis.mass for basis in self.bases], scale)
        return tensor

    def sparse(self, axis: int) -> Any:
        parts = [bands for own, bands in self.products if own == axis] or [self.bands[axis]]
        return sum(sparse_kron([band_to_sparse(band) for band in bands]) for bands in parts)

    def root(self, axis: int) -> Any:
        """A sparse square root of one axis's penalty, whose rows lie within the band."""
        factors = [
            b.root.sparse() if a == axis and b.root else _mass_root(b)
            for a, b in enumerate(self.bases)
        ]
        return sparse_kron(factors)

    def nullity(self, lam: Array) -> int:
        """How many directions are not penalised; NaN in `lam` counts as positive."""
        return math.prod(
            b.size if own == 0 else b.nullity for b, own in zip(self.bases, lam.tolist())
        )

    def log_range(self, weight: float) -> tuple[Array, Array]:
        """For each axis, log lam that hardly smooths and that leaves little, given total weight."""
        density = math.log(weight / self.volume)
        return density - self._extremes[1] - 1, density - self._extremes[0] + 2

    @cached_property
    def _extremes(self) -> Array:
        return np.array([basis.extremes() for basis in self.bases]).T

    # The rest needs each axis's modes, in which every penalty is diagonal.

    @cached_property
    def modes(self) -> list[Modes]:
        dense = (b.size for b in self.bases if b.root is not None or b.integral is not None)
        longest = max(dense, default=0)
        checks.require_memory(8.0 * longest**2, f"an axis of {longest:,} coefficients", "use Cubic")
        if longest > LARGEST_MODES:
            raise ValueError(
                f"an axis of {longest:,} coefficients cannot be smoothed together with another; "
                f"use at most {LARGEST_MODES:,}, with a Cubic or PSpline basis"
            )
        return [basis.modes for basis in self.bases]

    @cached_property
    def values(self) -> list[Array]:
        """Each axis's roughness by mode."""
        return [modes.values for modes in self.modes]

    def to_modes(self, coef: Array) -> Array:
        return kronecker.apply([modes.inverse for modes in self.modes], coef)

    def from_modes(self, amounts: Array) -> Array:
        return kronecker.apply([modes.vectors for modes in self.modes], amounts)

    def sums_to_modes(self, sums: Array) -> Array:
        return kronecker.apply([modes.vectors for modes in self.modes], sums, True)

    def sums_from_modes(self, amounts: Array) -> Array:
        return kronecker.apply([modes.inverse for modes in self.modes], amounts, True)

    def spectrum(self, lam: Array) -> Spectrum:
        return Spectrum(self.values, lam)


class Spectrum:
    """The penalty at some `lam`, mode by mode."""

    def __init__(self, values: Sequence[Array], lam: Array) -> None:
        self.values, self.lam = values, lam
        self.total, self.logdet = kronecker.spectrum(values, lam)

    @cached_property
    def shares(self) -> Array:
        """Each axis's share of each mode, as axes x modes; zero in the null space."""
        return kronecker.shares(self.values, self.lam, self.total.ravel())

    def relative_logdet(self, weight: float) -> float:
        """The log determinant of ``weight + penalty``, less the penalty's own."""
        return kronecker.spectrum(self.values, self.lam, weight)[1] - self.logdet


def _mass_root(basis: AxisBasis) -> Any:
    from scipy import sparse

    if basis.integral is None:
        return sparse.eye_array(basis.size, format="csr")
    place = interleaved(basis.size) if basis.cyclic else np.arange(basis.size)
    order = np.argsort(place)
    lower = np.linalg.cholesky(band_to_dense(basis.integral)[np.ix_(order, order)])
    return sparse.csr_array(lower.T[:, place])
