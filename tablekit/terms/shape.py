"""Shapes that a smooth can be held to."""

from collections.abc import Sequence

from tablekit._core.labels.axes import Axes
from tablekit._core.typing import PerAxis
from tablekit.terms.bases import Basis
from tablekit.terms.tensor import Tensor


def read_shapes(axes: Axes, specs: Sequence[Basis], shape: PerAxis) -> list[str | None]:
    return axes.per_axis("shape", shape)


def shaped(term: Tensor, shapes: Sequence[str | None]) -> Tensor:
    return term
