"""The dense terms of a model, in modes that make their penalties diagonal; and their overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import cached
from tablekit.engine.bordered.equations import BorderedGram
from tablekit.engine.equations import Undetermined
from tablekit.engine.tensor_equations import null_solver
from tablekit.terms.tensor import Tensor
from tablekit.terms.term import Term, TermModes

# A direction is given by the others when they leave this share of its sum of squares.
_COLLINEAR = 1e-11


class OpenCore(Undetermined):
    """The data leave a direction of the core open, and only the border can hold one at zero."""


@dataclass(frozen=True, eq=False)
class Border:
    parts: list[tuple[slice, TermModes]]
    wanted: Array
    all_roughness: Array  # penalties x modes
    kept: Array  # the modes that are fitted; the others are held at zero

    @classmethod
    def of(cls, terms: Sequence[Term], lam: Array) -> "Border":
        ends = accumulate((term.size for term in terms), initial=0)
        parts = [(slice(*pair), term.modes) for pair, term in zip(pairwise(ends), terms)]
        roughness, first = np.zeros((len(lam), sum(term.size for term in terms))), 0
        for part, modes in parts:
            roughness[first : (first := first + len(modes.roughness)), part] = modes.roughness
        wanted = np.where(roughness.any(axis=1), lam, 0.0)
        return cls(parts, wanted, roughness * (wanted != 0)[:, None], np.arange(roughness.shape[1]))

    @cached
    def roughness(self) -> Array:
        return self.all_roughness[:, self.kept]

    @cached
    def free(self) -> Array:
        """Which of the kept modes are not penalised."""
        return np.flatnonzero(~self.roughness.any(axis=0))

    def _mapped(self, rows: Array, maps: Sequence[Array | None]) -> Array:
        out = np.array(rows, float, order="C")
        for (part, _), own in zip(self.parts, maps):
            if own is not None:
                out[part] = own @ rows[part]
        return out

    def to_modes(self, sums: Array) -> Array:
        """Sums by coefficient, along the first axis, as sums by kept mode."""
        maps = [None if modes.vectors is None else modes.vectors.T for _, modes in self.parts]
        return self._mapped(sums, maps)[self.kept]

    def from_modes(self, amounts: Array) -> Array:
        """Amounts of the kept modes, along the first axis, as coefficients."""
        every = np.zeros((self.all_roughness.shape[1], *amounts.shape[1:]))
        every[self.kept] = amounts
        return self._mapped(every, [modes.vectors for _, modes in self.parts])

    def penalty(self, lam: Array, coef: Array) -> float:
        amounts = self._mapped(coef, [modes.inverse for _, modes in self.parts])
        return float(lam @ self.all_roughness @ amounts**2)

    @cached
    def _extremes(self) -> Array:
        """For each penalty, its least roughness and a typical greatest one."""
        penalised = (np.sort(row[row > 0]) for row in self.all_roughness)
        ends = [own[[0, 9 * len(own) // 10]] if len(own) else np.ones(2) for own in penalised]
        return np.log(np.reshape(ends, (-1, 2))).T

    def log_range(self, gram: Array) -> tuple[Array, Array]:
        from scipy.linalg.lapack import dpstrf

        diagonal, typical = gram.diagonal().copy(), gram.diagonal().copy()
        for part, modes in self.parts:
            if modes.vectors is not None:
                pushed = gram[part, part] @ modes.vectors
                diagonal[part] = typical[part] = np.sum(pushed * modes.vectors, axis=0)
            elif modes.roughness.any():
                # A few heavy points swell every such function's squares, but only as many pivots.
                factor, _, rank, _ = dpstrf(gram[part, part])
                typical[part] = factor[rank // 2, rank // 2] ** 2
        penalised = self.all_roughness > 0
        means = np.array([typical, diagonal]) @ penalised.T / penalised.sum(axis=1).clip(1)
        light, heavy = np.log(np.where(means > 0, means, 1))
        return light - self._extremes[1] - 1, heavy - self._extremes[0] + 2


class NullSystem:
    """The equations of the directions that no penalty holds, with the core's solved out."""

    def __init__(self, border: Border, gram: BorderedGram, core: Tensor | None) -> None:
        self.border, self.count = border, len(gram.border)
        self.free = border.from_modes(np.eye(len(border.kept))[:, border.free]).T
        own, self.cross = self.free @ gram.border @ self.free.T, self.free @ gram.cross
        self.core, self.fit_core = core, None
        if core and gram.core is not None:
            try:
                self.fit_core = null_solver(core.penalty, gram.core)
            except Undetermined as error:
                raise OpenCore(f"in {core.name}, {error.args[0]}") from None
        self.followed = np.reshape([self._in_core(row) for row in self.cross], self.cross.shape)
        self.scale = 1 / np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1))
        self.matrix = (own - self.cross @ self.followed.T) * self.scale * self.scale[:, None]

    def _in_core(self, rhs: Array) -> Array:
        if self.core and self.fit_core:
            return self.fit_core(rhs.reshape(self.core.penalty.shape)).ravel()
        return rhs

    def _coefficients(self, amounts: Array) -> Array:
        """Of scaled amounts of the free modes, with the core's best answer to them."""
        amounts = amounts * self.scale
        return np.concatenate([amounts @ self.free, -amounts @ self.followed], axis=-1)

    def solve(self, rhs: Array) -> Array:
        core = self._in_core(rhs[self.count :])
        left = (self.free @ rhs[: self.count] - self.cross @ core) * self.scale
        try:
            coef = self._coefficients(np.linalg.solve(self.matrix, left))
        except np.linalg.LinAlgError:
            raise Undetermined("the data no longer determine the unpenalised terms") from None
        coef[self.count :] += core
        return coef

    def overlaps(self) -> tuple[Border, Array]:
        """The border without the modes that the others give, and the directions that this pins."""
        from scipy.linalg.lapack import dpstrf

        order, rank = np.arange(len(self.matrix)), 0
        if self.matrix.diagonal().max(initial=0) > _COLLINEAR:
            _, order, rank, _ = dpstrf(self.matrix, _COLLINEAR)
            order = order - 1
        kept, dropped = order[:rank], order[rank:]
        amounts = np.eye(len(order))[dropped]
        block = self.matrix[kept]
        amounts[:, kept] = -np.linalg.solve(block[:, kept], block[:, dropped]).T
        border = replace(self.border, kept=np.delete(self.border.kept, self.border.free[dropped]))
        return border, self._coefficients(amounts).T
