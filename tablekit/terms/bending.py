"""How far a spline may bend away from the straight line that continues it beyond an end.

Read as a prior, the penalty makes each wave along the axis independent, with a variance of one over
its penalty. The bend is the sum of those waves, each less its own continuation from the end. For a
cubic in one dimension that is an integrated random walk, of variance ``distance**3 / (3 lam)``.
In more, each mode of the other axes bends by itself, and their penalties hold it back too.

A natural spline may not curve at its end, so its slope there is too sure of itself. One more wave,
a plain turn, stands for what the walk does to that slope within the last gap between knots.
"""

import math
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import even_slices, serial_blas
from tablekit._kernels import kronecker, splines
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Cubic
from tablekit.terms.rows import Rows, expand

_STEP = 0.25  # between log frequencies, which gives errors to within 1%
_SLOWEST = 1e-6  # in radians over the axis: enough for forecasts of 1e5 times its length
_FASTEST = 100.0  # in radians between knots
_RUN = 2**18  # values that are held at once


class Bending:
    """At the first or the last `end` (0 or -1) of one `axis` of a tensor product, at unit scale.

    The methods take the `distance` of some points from it, and their coordinates `x`.
    """

    def __init__(self, bases: Sequence[AxisBasis], lam: Array, axis: int, end: int) -> None:
        self.bases, self.lam, self.axis, self.basis = bases, lam, axis, bases[axis]
        self.others = [a for a in range(len(bases)) if a != axis]
        fastest = _FASTEST / self.basis.spacing
        count = math.ceil(math.log(fastest * self.basis.length / _SLOWEST) / _STEP)
        waves = fastest * np.exp(-_STEP * (np.arange(count) + 0.5))
        # The turn comes first. Given its values at even knots, a walk's last slope has a variance
        # of gap / sqrt(12), over lam.
        natural = self.basis.pieces if isinstance(self.basis.spec, Cubic) else None
        gap = 1 / natural.frames[end, 1] if natural else 1.0
        turn = math.pi / gap
        self.frequencies = np.append(turn, waves)
        self.widths = np.append(bool(natural) * turn**2 * gap / 12**0.5, _STEP / np.pi * waves)

    @cached_property
    def _spectrum(self) -> Array:
        """The variance of each wave in each mode. An axis with no penalty or mass has one entry."""
        penalties = [self.lam[self.axis] * self.frequencies ** (2 * self.basis.order)]
        for a in self.others:
            values, vectors, _ = self.bases[a].modes
            penalties.append(np.zeros(1) if vectors is None else self.lam[a] * values)
        return np.ascontiguousarray((self.widths / reduce(np.add.outer, penalties).T).T)

    def _waves(self, distance: Array, derivative: int) -> Array:
        """Distances x frequencies, with cosines and sines as the real and imaginary parts."""
        phases = np.outer(distance / self.basis.unit, self.frequencies)
        factors = (1j * self.frequencies / self.basis.unit) ** derivative
        if derivative >= self.basis.order:
            # That is white noise, and has a variance only over the waves that the knots can carry.
            factors *= self.frequencies * self.basis.spacing < np.pi
        waves = factors * _remainder(phases, self.basis.order - derivative)
        waves[:, 0] = phases[:, 0] if not derivative else factors[0] * (derivative == 1)
        return np.asarray(waves)

    def _squares(self, axis: int, at: Array, derivative: int) -> Array:
        """Of an axis's modes at some coordinates; or of the waves, at some distances."""
        basis = self.bases[axis]
        if axis == self.axis:
            runs = even_slices(len(at), _RUN // len(self.frequencies))
            return np.concatenate([np.abs(self._waves(at[run], derivative)) ** 2 for run in runs])
        rows, vectors = basis.rows(at, derivative), basis.modes.vectors
        if vectors is None:
            return np.sum(rows.values**2, axis=1, keepdims=True)
        return expand(vectors, [rows]) ** 2

    def variances(self, distance: Array, x: Sequence[Array], orders: Sequence[int]) -> Array:
        axes, at = [self.axis, *self.others], [distance, *(x[a] for a in self.others)]
        spectrum, result = self._spectrum, np.empty(len(distance))
        lines, places = zip(*(np.unique(own, return_inverse=True) for own in at))
        with serial_blas:
            # Points that fill a grid share their work along each axis.
            if math.prod(map(len, lines)) <= len(distance) and len(lines[0]) < len(distance):
                squares = [self._squares(a, line, orders[a]) for a, line in zip(axes, lines)]
                return np.asarray(kronecker.apply(squares, spectrum)[places])
            flat = spectrum.reshape(len(spectrum), -1)
            for run in even_slices(len(distance), max(_RUN // max(flat.shape), 16)):
                waves, *others = (self._squares(a, own[run], orders[a]) for a, own in zip(axes, at))
                total = waves @ flat
                for modes in others:
                    total = np.einsum("ij,ijk->ik", modes, total.reshape(*modes.shape, -1))
                result[run] = total[:, 0]
        return result

    def draw(
        self, distance: Array, x: Sequence[Array], copies: Array, rng: np.random.Generator
    ) -> Array:
        """Each of the numbered `copies` bends by itself, whichever others are asked for."""
        others, seed = [self.bases[a] for a in self.others], int(rng.integers(2**63))
        numbers, copies = np.unique(copies, return_inverse=True)
        shape, count = (2, len(self.frequencies), *(b.size for b in others)), len(numbers)
        noise = np.array([np.random.default_rng([seed, n]).standard_normal(shape) for n in numbers])
        maps = [None, None, None, *(basis.modes.vectors for basis in others)]
        with serial_blas:
            coef = kronecker.apply(maps, noise * self._spectrum**0.5)
        coef, result = coef.reshape(count, -1, *coef.shape[3:]), np.empty(len(distance))
        for run in even_slices(len(distance), _RUN // coef.shape[1]):
            distinct, place = np.unique(distance[run], return_inverse=True)
            waves = self._waves(distinct, 0)
            rows = [
                Rows(copies[run], np.ones((len(place), 1)), count),
                Rows(
                    np.zeros_like(place), np.hstack([waves.real, waves.imag])[place], coef.shape[1]
                ),
                *(self.bases[a].rows(x[a][run]) for a in self.others),
            ]
            splines.points(rows, coef, result[run], False, False)
        return result


def _remainder(phases: Array, n_terms: int) -> Array:
    """``exp(i phases)``, less the first terms of its Taylor series."""
    z = 1j * phases
    term, remainder = np.ones_like(z), np.exp(z)
    for n in range(1, n_terms + 1):
        remainder -= term
        term *= z / n
    if n_terms <= 0:
        return np.asarray(remainder)
    # At small phases that difference cancels, and the next terms of the series are all of it.
    series = term * (1 + z / (n_terms + 1) * (1 + z / (n_terms + 2)))
    return np.where(phases < 0.1, series, remainder)
