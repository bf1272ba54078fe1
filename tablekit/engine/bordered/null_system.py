"""The directions that no penalty holds: their best fit, and how they overlap."""

from dataclasses import replace

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.bordered.border import Border
from tablekit.engine.bordered.coupling import Coupling
from tablekit.engine.equations import Undetermined

# A direction is given by the others when they leave this share of its sum of squares.
_COLLINEAR = 1e-11


class NullSystem:
    """The equations of the border's `free` modes, with the core's solved out by a `coupling`."""

    def __init__(self, free: Border, gram: Array, coupling: Coupling | None) -> None:
        self.free, self.count, self.coupling = free, len(gram), coupling
        own = free.matrix_in_modes(gram)
        self.scale = 1 / np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1))
        self.matrix = (own - coupling.taken if coupling else own) * self.scale * self.scale[:, None]

    def solve(self, rhs: Array) -> Array:
        left, core = self.free.to_modes(rhs[: self.count]), rhs[self.count :]
        if self.coupling:
            left = left - self.coupling.pulled(core)
        try:
            amounts = np.linalg.solve(self.matrix, left * self.scale) * self.scale
        except np.linalg.LinAlgError:
            raise Undetermined("the data no longer determine the unpenalised terms") from None
        if self.coupling:
            core = self.coupling.solve(core - self.coupling.cross.pushed(amounts))
        return np.append(self.free.from_modes(amounts), core if self.coupling else 0 * core)

    def overlaps(self, border: Border) -> tuple[Border, Array]:
        """The border without the modes that the others give; and, as columns, the amounts of the
        free modes that then change no fitted value, once the core has answered.
        """
        from scipy.linalg.lapack import dpstrf

        order, rank = np.arange(len(self.matrix)), 0
        if self.matrix.diagonal().max(initial=0) > _COLLINEAR:
            _, order, rank, _ = dpstrf(self.matrix, _COLLINEAR)
            order = order - 1
        kept, dropped = order[:rank], order[rank:]
        amounts = np.eye(len(order))[:, dropped]
        if len(dropped):
            block = self.matrix[kept]
            amounts[kept] = -np.linalg.solve(block[:, kept], block[:, dropped])
        border = replace(border, kept=np.delete(border.kept, border.free[dropped]))
        return border, amounts * self.scale[:, None]
