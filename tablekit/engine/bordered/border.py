"""The dense terms of a model, in modes that make their penalties diagonal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import slices_of
from tablekit.terms.term import Term, TermModes


def _mixed(modes: TermModes, rows: Array, transposed: bool) -> Array:
    """A term's vectors, or their transpose, times some rows."""
    if modes.vectors is None or not rows.size:
        return rows
    mixed, done = rows, 1
    for factor in modes.factors or [modes.vectors]:
        mixed = (factor.T if transposed else factor) @ mixed.reshape(done, len(factor), -1)
        done *= len(factor)
    return mixed.reshape(rows.shape)


@dataclass(frozen=True, eq=False)
class Border:
    parts: list[tuple[slice, TermModes]]
    wanted: Array
    all_roughness: Array  # penalties x modes
    kept: Array  # the modes that are fitted; the others are held at zero
    random: Sequence[bool]  # for each term

    @classmethod
    def of(cls, terms: Sequence[Term], lam: Array) -> Border:
        parts = list(zip(slices_of(term.size for term in terms), (term.modes for term in terms)))
        roughness, first = np.zeros((len(lam), sum(term.size for term in terms))), 0
        for part, modes in parts:
            roughness[first : (first := first + len(modes.roughness)), part] = modes.roughness
        wanted = np.where(roughness.any(axis=1), lam, 0.0)
        roughness *= (wanted != 0)[:, None]
        random = [term.random for term in terms]
        return cls(parts, wanted, roughness, np.arange(roughness.shape[1]), random)

    @cached_property
    def roughness(self) -> Array:
        return self.all_roughness[:, self.kept]

    @cached_property
    def free(self) -> Array:
        """Which of the kept modes are not penalised."""
        return np.flatnonzero(~self.roughness.any(axis=0))

    @cached_property
    def unpenalised(self) -> Border:
        return replace(self, kept=self.kept[self.free])

    @cached_property
    def mixing_cost(self) -> float:
        """The operations that take a square matrix to the modes."""
        sizes = (modes.vectors.size for _, modes in self.parts if modes.vectors is not None)
        return 4.0 * len(self.kept) * sum(sizes)

    @cached_property
    def _plain(self) -> bool:
        """Whether the modes are the coefficients."""
        return not self.mixing_cost and len(self.kept) == self.all_roughness.shape[1]

    @cached_property
    def _kept_parts(self) -> list[tuple[slice, slice, TermModes, Array | slice]]:
        """For each term: its coefficients, its place among the kept modes, and which those are."""
        parts: list[tuple[slice, slice, TermModes, Array | slice]] = []
        for part, modes in self.parts:
            place = slice(*np.searchsorted(self.kept, [part.start, part.stop]).tolist())
            own = self.kept[place] - part.start
            if len(own):
                whole = len(own) == part.stop - part.start
                parts.append((part, place, modes, slice(None) if whole else own))
        return parts

    def to_modes(self, sums: Array) -> Array:
        """Sums by coefficient, along the first axis, as sums by kept mode. This may not copy."""
        if self._plain:
            return sums
        out = np.empty((len(self.kept), *sums.shape[1:]))
        for part, place, modes, kept in self._kept_parts:
            out[place] = _mixed(modes, sums[part], transposed=True)[kept]
        return out

    def from_modes(self, amounts: Array) -> Array:
        """Amounts of the kept modes, along the first axis, as coefficients."""
        if self._plain:
            return amounts
        out = np.zeros((self.all_roughness.shape[1], *amounts.shape[1:]))
        for part, place, modes, kept in self._kept_parts:
            out[part][kept] = amounts[place]
            out[part] = _mixed(modes, out[part], transposed=False)
        return out

    def matrix_in_modes(self, symmetric: Array) -> Array:
        return symmetric if self._plain else self.to_modes(self.to_modes(symmetric).T)

    def matrix_from_modes(self, symmetric: Array) -> Array:
        return symmetric if self._plain else self.from_modes(self.from_modes(symmetric).T)

    def penalties(self, lam: Array, coef: Array) -> Array:
        amounts = coef.copy()
        for part, modes in self.parts:
            if modes.inverse is not None:
                amounts[part] = modes.inverse @ coef[part]
        return np.asarray(lam * (self.all_roughness @ amounts**2))

    @cached_property
    def _extremes(self) -> Array:
        """For each penalty, its least roughness and a typical greatest one."""
        penalised = (np.sort(row[row > 0]) for row in self.all_roughness)
        ends = [own[[0, 9 * len(own) // 10]] if len(own) else np.ones(2) for own in penalised]
        return np.log(np.reshape(ends, (-1, 2))).T

    def log_range(self, gram: Array) -> tuple[Array, Array]:
        from scipy.linalg.lapack import dpstrf

        diagonal, typical = gram.diagonal().copy(), gram.diagonal().copy()
        for (part, modes), random in zip(self.parts, self.random):
            if modes.vectors is not None:
                pushed = _mixed(modes, gram[part, part], transposed=True)
                diagonal[part] = typical[part] = np.einsum("ij,ji->i", pushed, modes.vectors)
            elif modes.roughness.any() and not random:
                # A few heavy points swell every such function's squares, but only as many pivots.
                factor, _, rank, _ = dpstrf(gram[part, part])
                typical[part] = factor[rank // 2, rank // 2] ** 2
        penalised = self.all_roughness > 0
        means = np.array([typical, diagonal]) @ penalised.T / penalised.sum(axis=1).clip(1)
        light, heavy = np.log(np.where(means > 0, means, 1))
        return light - self._extremes[1] - 1, heavy - self._extremes[0] + 2
