"""Slices of a smooth or a table: which axes are held, and the values along the others."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tablekit._core import display
from tablekit._core.checks import Array
from tablekit._core.labels import times
from tablekit._core.labels.axes import Axes
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.dask_source import dense_source
from tablekit._core.table import Table
from tablekit._core.typing import Names
from tablekit.engine.model import Writer
from tablekit.models.positions import Positions, coordinates_of
from tablekit.models.results.surface import Surface
from tablekit.plot._content.reading import sample
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._drawing.canvas import evenly, text


class Slice(NamedTuple):
    rulers: Sequence[Ruler]
    held: dict[int, float]  # the coordinate at which each of the other axes is held

    @property
    def free(self) -> list[int]:
        return [axis for axis in range(len(self.rulers)) if axis not in self.held]

    @property
    def title(self) -> str:
        held = ((self.rulers[axis], x) for axis, x in sorted(self.held.items()))
        return ", ".join(f"{ruler.name} = {_spelled(ruler, x)}" for ruler, x in held)


def _spelled(ruler: Ruler, x: float) -> str:
    if ruler.labels is not None and x % 1 == 0 and 0 <= x < len(ruler.labels):
        return text(ruler.labels[int(x)])
    if not ruler.scale.dated:
        return display.text(x)
    instant, zone = np.datetime64(round(x * 86400), "s"), ruler.scale.zone
    return display.text(instant if zone is None else times.in_zone(instant, zone))


def choose_slice(rulers: Sequence[Ruler], names: Names, at: Any) -> Slice:
    if not isinstance(at, Mapping | None):
        raise TypeError(f"at must be a dict from axis name or number to position, not {at!r}")
    held = {}
    for key, position in (at or {}).items():
        if key is not None and key in names:
            axis = names.index(key)
        elif isinstance(key, int | np.integer) and 0 <= key < len(names):
            axis = int(key)
        else:
            known = [axis if name is None else name for axis, name in enumerate(names)]
            raise ValueError(f"at names the axis {key!r}, but the axes are {known}")
        held[axis] = _position(rulers[axis], position)
    free = Slice(rulers, held).free
    if not free:
        raise ValueError("at holds every axis; leave one or two free to draw")
    for axis in free[2:]:
        levels = np.sort(rulers[axis].levels)
        between = rulers[axis].smooth and len(levels) == 2
        held[axis] = float(levels.mean() if between else levels[len(levels) // 2])
    return Slice(rulers, held)


def _position(ruler: Ruler, position: Any) -> float:
    argument = f"at, for {ruler.name},"
    if np.ndim(position) and not isinstance(position, tuple):
        raise ValueError(f"{argument} must be one position; draw each slice on its own axes")
    x = float(ruler.scale.read([position], argument)[0])
    if not np.isfinite(x):
        raise ValueError(f"{argument} must be finite, not {position!r}")
    if ruler.smooth:
        return x
    nearest = float(ruler.levels[np.abs(ruler.levels - x).argmin()])
    if abs(nearest - x) > 1e-9 * np.ptp(ruler.levels):
        raise ValueError(
            f"{argument} is {position!r}, which is not a level of that axis; "
            f"the nearest is {_spelled(ruler, nearest)}"
        )
    return nearest


def positions(ruler: Ruler, count: int) -> Array:
    """Where to evaluate a smooth along one axis, in ascending order."""
    levels = np.unique(ruler.levels)
    if ruler.smooth and len(levels) > 1:
        return np.linspace(levels[0], levels[-1], count)
    return levels[evenly(len(levels), count)]


class Evaluation:
    """A smooth on a grid over the free axes of a slice; results have one axis for each."""

    def __init__(self, fit: Surface, cut: Slice, grid: Mapping[int, Array]) -> None:
        # The fit's own coordinates need no reading, so this goes beneath `predict`.
        axes = range(len(cut.rulers))
        levels = [grid[a] if a in grid else np.array([cut.held[a]]) for a in axes]
        shape = tuple(map(len, levels))
        blank = Table._of(dense_source(np.broadcast_to(0.0, shape)), Axes.bare(shape))
        self.fit, self.positions, self.held = fit, Positions(blank, levels), tuple(cut.held)

    def _filled(self, write: Writer) -> Array:
        return np.squeeze(self.fit._filled(self.positions, write), self.held)

    def mean(self) -> Array:
        return self._filled(self.fit._means(self.positions, None, False))

    def supported(self) -> Array:
        return self._filled(self.fit._known_support().writer(self.positions)) > 0

    def band(self, level: float) -> list[Array]:
        from scipy.special import ndtri

        centre = self._filled(self.fit._means(self.positions, None, True))
        reach = ndtri((1 + level) / 2) * self._filled(self.fit._errors(self.positions, None, True))
        return [self.fit._family.mean(centre + sign * reach) for sign in (-1, 1)]


def observations(table: Table, cut: Slice, family: Loss | None = None) -> tuple[list[Array], Array]:
    """The coordinates and values of the data in a slice, at unit exposure and no offset."""
    levels = [ruler.levels for ruler in cut.rulers] if all(table.shape) else None

    def inside(block: Block) -> Array | bool:
        placed, kept = coordinates_of(block, levels), True
        for axis, x in cut.held.items():
            kept = kept & (np.abs(placed[axis] - x) <= 1e-9 * np.ptp(cut.rulers[axis].levels))
        return kept

    def rates(block: Block, out: Array) -> None:
        out[...] = block.values if block.exposure is None else block.values / block.exposure
        if family and block.offset is not None:
            with np.errstate(divide="ignore"):
                out[...] = family.mean(family.link(out) - block.offset)

    codes, (values,), _ = sample(table, [rates], inside)
    return codes if levels is None else [x[code] for x, code in zip(levels, codes)], values
