"""The tensor product of some bases, evaluated on blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, CodedBlock, DenseBlock, WholeAxes
from tablekit._core.sources.source import Source
from tablekit._core.threads import even_slices
from tablekit._kernels import splines
from tablekit.linalg._tensor import TensorLayout
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.rows import Rows, expand

_RUN = 2**14  # points whose rows stay in cache


def layout_of(bases: Sequence[AxisBasis]) -> TensorLayout:
    return TensorLayout(*zip(*((basis.size, basis.band, basis.cyclic) for basis in bases)))


@dataclass(frozen=True)
class TensorBasis:
    """Bases, and the coordinates of each axis's levels; None where blocks hold coordinates."""

    bases: Sequence[AxisBasis]
    levels: Sequence[Array] | None
    derivative: Sequence[int] = ()
    fill: float = 0.0

    def _along(self, axis: int, where: Any) -> Rows:
        x = where if self.levels is None else self.levels[axis][where]
        return self.bases[axis].rows(x, self.derivative[axis] if self.derivative else 0, self.fill)

    def rows(self, positions: Sequence[Any]) -> list[Rows]:
        """At level numbers or slices of them, or at coordinates."""
        return [self._along(axis, where) for axis, where in enumerate(positions)]

    def runs(self, block: CodedBlock) -> Iterator[tuple[slice, list[Rows]]]:
        for part in even_slices(len(block.values), _RUN):
            yield part, self.rows([code[part] for code in block.codes])

    @cached_property
    def _memo(self) -> WholeAxes:
        return WholeAxes([len(x) for x in self.levels or ()])

    def _window(self, axis: int, squared: int, part: slice) -> tuple[slice, Rows]:
        rows = self._along(axis, part)
        return (rows.squared(self.bases[axis].band) if squared else rows).window()

    def windows(self, block: DenseBlock, squared: bool) -> tuple[tuple[slice, ...], list[Rows]]:
        """The part of a tensor that a block touches, and its rows there in memory order."""
        parts = enumerate(block.place)
        window, local = zip(*(self._memo.get(self._window, a, squared, part) for a, part in parts))
        return window, list(local[:: -1 if block.flipped else 1])

    def values(self, coef: Array, block: Block) -> Array:
        return Source.piece(partial(self.write, coef), block)

    def write(self, tensor: Array, block: Block, out: Array, squared: bool = False) -> None:
        """Evaluate coefficients or, if `squared`, variances from a folded covariance."""
        if isinstance(block, CodedBlock):
            for part, rows in self.runs(block):
                splines.points(rows, tensor, out[part], squared, False)
            return
        window, rows = self.windows(block, squared)
        if block.flipped:
            expand(tensor[window].T, rows, out.T)
        else:
            expand(tensor[window], rows, out)
