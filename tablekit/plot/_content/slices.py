"""Slices of a smooth or a table: which axes are held, and the values along the others."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tablekit._core import display
from tablekit._core.checks import Array
from tablekit._core.labels import times
from tablekit._core.labels.grid import Grid
from tablekit._core.typing import Column, Labelled, Names
from tablekit.models.results.observations import Box
from tablekit.models.results.surface import Surface
from tablekit.models.results.term import TermFit
from tablekit.plot._content.rulers import Ruler, geographic
from tablekit.plot._drawing.canvas import evenly, text

Smooth = Surface | TermFit
_ROUNDING = 1e-9  # of an axis's range
NEAR = 0.05  # likewise, for data that bear on a slice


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

    def box(self, share: float = _ROUNDING) -> Box:
        """What lies within this share of each held axis's range; of a factor, the level alone."""
        box = {}
        for axis, x in self.held.items():
            ruler = self.rulers[axis]
            reach = 0.0 if ruler.factor else share * float(np.ptp(ruler.levels))
            box[axis] = x - reach, x + reach
        return box


def _spelled(ruler: Ruler, x: float) -> str:
    if ruler.labels is not None and x % 1 == 0 and 0 <= x < len(ruler.labels):
        return text(ruler.labels[int(x)])
    if not ruler.dated:
        return display.text(x)
    instant, zone = np.datetime64(round(x * 86400), "s"), ruler.zone
    return display.text(instant if zone is None else times.in_zone(instant, zone))


def read_at(at: Any) -> Mapping[Hashable, Any]:
    if not isinstance(at, Mapping | None):
        raise TypeError(f"at must be a dict from axis name or number to position, not {at!r}")
    return at or {}


def choose_slice(rulers: Sequence[Ruler], names: Names, at: Any) -> Slice:
    held = {}
    for key, position in read_at(at).items():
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
    shown = geographic(rulers, free) or free[:2]
    return Slice(rulers, held | {a: _middle(rulers[a]) for a in free if a not in shown})


def _middle(ruler: Ruler) -> float:
    levels = np.sort(ruler.levels)
    return float(levels.mean() if ruler.smooth and len(levels) == 2 else levels[len(levels) // 2])


def _position(ruler: Ruler, position: Any) -> float:
    argument = f"at, for {ruler.name},"
    if np.ndim(position) and not isinstance(position, tuple):
        raise ValueError(f"{argument} must be one position; draw each slice on its own axes")
    x = float(ruler.coordinates([position], argument)[0])
    if not np.isfinite(x):
        raise ValueError(f"{argument} must be finite, not {position!r}")
    if ruler.smooth:
        return x
    nearest = float(ruler.levels[np.abs(ruler.levels - x).argmin()])
    if abs(nearest - x) > _ROUNDING * np.ptp(ruler.levels):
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


def slots_of(cut: Slice, bins: Mapping[int, Array]) -> list[Array]:
    """For each axis of a table, the cell of a map that each level is in, or -1."""
    return [
        bins[axis] if axis in bins else np.where(ruler.levels == cut.held[axis], 0, -1)
        for axis, ruler in enumerate(cut.rulers)
    ]


class Evaluation:
    """A smooth or a term on a grid over a slice's free axes; results have an axis for each."""

    def __init__(self, smooth: Smooth, cut: Slice, grid: Mapping[int, Array], link: bool) -> None:
        levels = [grid[a] if a in grid else np.array([cut.held[a]]) for a in range(len(cut.rulers))]
        places = [ruler.positions(x) for ruler, x in zip(cut.rulers, levels)]
        self.smooth, self.shape = smooth, [len(grid[axis]) for axis in cut.free]
        self.options: dict[str, Any] = {"link": link} if isinstance(smooth, Surface) else {}
        self.grid = Grid(places if isinstance(smooth, Surface) else columns_for(smooth, places))

    def _shaped(self, values: Labelled) -> Array:
        return np.asarray(values).reshape(self.shape)

    def values(self, what: str) -> Array:
        method = self.smooth.predict if what == "mean" else self.smooth.standard_error
        return self._shaped(method(self.grid, **self.options))

    def band(self, level: float) -> list[Array]:
        return list(map(self._shaped, self.smooth.interval(self.grid, level, **self.options)))

    def supported(self) -> Array:
        assert isinstance(self.smooth, Surface)
        return self._shaped(self.smooth.supported(self.grid))


def columns_for(term: TermFit, places: Sequence[Column]) -> dict[Hashable, Column]:
    """Positions along a term's domain, by name. A numeric `by` is held at one."""
    columns = dict(zip((*term.columns, term.by), places))
    return columns if term.by is None or term.by in columns else columns | {term.by: [1.0]}
