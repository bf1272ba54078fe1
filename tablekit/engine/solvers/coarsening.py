"""Coarser and coarser versions of a smooth's equations, for multigrid."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels import kronecker
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.rows import Rows, contract

_SMALLEST = 7  # an axis no longer than this is not halved


class Rung:
    """One axis at one coarseness. `refine` gives the finer rung's coefficients from its own."""

    def __init__(self, places: Array | None, cyclic: bool, mass: Array, root: Rows | None) -> None:
        self.places, self.cyclic, self.mass, self.root = places, cyclic, mass, root
        self.size, self.band = mass.shape
        self.roughness = np.zeros_like(mass) if root is None else root.gram(self.band)
        self.refine: Any = None
        self.band_map: Any = None

    @classmethod
    def of(cls, basis: AxisBasis) -> Rung:
        return cls(
            None if basis.root is None else basis.abscissae(), basis.cyclic, basis.mass, basis.root
        )

    @cached_property
    def coarser(self) -> Rung | None:
        """Quadratic B-splines on every other place: for even knots, exactly the coarser cubics."""
        if self.places is None or self.root is None or self.size <= _SMALLEST:
            return None
        refine, places = _halved(self.places, self.cyclic)
        band_map = _band_map(refine, self.band, self.cyclic)
        mass = contract(self.mass.ravel(), [band_map]).reshape(refine.size, -1)
        # Roughness comes from its root, or rounding would leak into its null space.
        rung = Rung(
            places, self.cyclic, mass, _product(self.root, refine, mass.shape[1], self.cyclic)
        )
        rung.refine, rung.band_map = refine, band_map
        return rung


def _halved(places: Array, cyclic: bool) -> tuple[Rows, Array]:
    from scipy.interpolate import BSpline

    knots = places[::2]
    if cyclic:
        knots, size = (
            np.concatenate([knots[-2:] - len(places), knots, knots[:4] + len(places)]),
            len(knots),
        )
    else:
        before, after = 2 * (places[1] - places[0]), places[-1] - places[-3]
        knots = np.concatenate(
            [knots[0] - before * np.array([2, 1]), knots, knots[-1] + after * np.arange(1, 5)]
        )
        size = len(places) // 2 + 2
    design = BSpline.design_matrix(places, knots, 2)
    rows = Rows(design.indices[::3].astype(np.intp), design.data.reshape(-1, 3), size)
    return rows, np.arange(float(size)) if cyclic else (
        knots[1 : size + 1] + knots[2 : size + 2]
    ) / 2


def _shifted(refine: Rows, index: Array, cyclic: bool) -> tuple[Array, Array]:
    """The rows at fine indices that may pass the end: wrapped and counted on, or zero."""
    turns, index = np.divmod(index, len(refine.first))
    values = refine.values[index] * (cyclic | (turns == 0))[:, None]
    return refine.first[index] + turns * refine.size, values


def _band_map(refine: Rows, band: int, cyclic: bool) -> Rows:
    """Rows that take a fine band's places to those of ``refine' band refine``."""
    n = len(refine.first)
    entries = []
    for offset in range(band):
        later, values = _shifted(refine, np.arange(n) + offset, cyclic)
        for a, b in np.ndindex(3, 3):
            product = refine.values[:, a] * values[:, b]
            i = np.flatnonzero(product)
            other = later[i] + b - refine.first[i]
            share = np.where(other == a, 2, 1) / (1 if offset else 2)
            entries.append(
                (i * band + offset, np.minimum(a, other), np.abs(other - a), product[i] * share)
            )
    fine, start, gap, amount = map(np.concatenate, zip(*entries))
    width = int(gap.max()) + 1
    values = np.zeros((n * band, 3 * width))
    np.add.at(values, (fine, start * width + gap), amount)
    return Rows(refine.first.repeat(band) * width, values, refine.size * width)


def _product(root: Rows, refine: Rows, band: int, cyclic: bool) -> Rows:
    first, points = refine.first[root.first], np.arange(len(root.first))
    values = np.zeros((len(first), band + 3))
    for j, column in enumerate(root.values.T):
        later, weights = _shifted(refine, root.first + j, cyclic)
        for b in range(3):
            values[points, (later - first + b).clip(max=band + 2)] += column * weights[:, b]
    return Rows(first, values[:, :band].copy(), refine.size)


class Level:
    """The equations on one rung of each axis."""

    def __init__(self, rungs: Sequence[Rung], gram: Array) -> None:
        self.rungs, self.gram = rungs, gram
        self.layout = TensorLayout(*zip(*((r.size, r.band, r.cyclic) for r in rungs)))
        typical = self.layout.diagonal(gram).mean()
        peaks = [math.prod(band[:, 0].max() for band in self.bands(a)) for a in range(len(rungs))]
        self.stiffness = np.array(peaks) / typical
        self._coarser: dict[tuple[bool, ...], Level] = {}

    def bands(self, axis: int) -> list[Array]:
        return [r.roughness if other == axis else r.mass for other, r in enumerate(self.rungs)]

    def tensor(self, lam: Array) -> Array:
        tensor = self.gram.copy()
        for axis in np.flatnonzero(lam).tolist():
            kronecker.add_product(tensor.ravel(), self.bands(axis), lam[axis])
        return tensor

    def coarser(self, wanted: Any) -> tuple[Level, list[Rows | None]] | None:
        """The level with the wanted axes halved, if any can be, and the rows that refine it."""
        rungs = [rung.coarser if halve else None for rung, halve in zip(self.rungs, wanted)]
        key = tuple(rung is not None for rung in rungs)
        if not any(key):
            return None
        if key not in self._coarser:
            gram = contract(self.gram, [rung.band_map if rung else None for rung in rungs])
            self._coarser[key] = Level([new or old for new, old in zip(rungs, self.rungs)], gram)
        return self._coarser[key], [rung.refine if rung else None for rung in rungs]
