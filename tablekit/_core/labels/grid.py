"""Grids of positions to predict at."""

from collections.abc import Mapping
from dataclasses import dataclass

from tablekit._core.typing import Column, Names, PerAxis


@dataclass(frozen=True, eq=False)
class Grid:
    """Every combination of some positions on each axis; see `grid`."""

    positions: PerAxis

    def matched(self, names: Names) -> PerAxis:
        """The positions, which go by their own names if those are the axes' in another order."""
        if isinstance(self.positions, Mapping) or None in names:
            return self.positions
        own = {getattr(one, "name", None): one for one in self.positions}
        swapped = len(self.positions) == len(names) and set(own) == set(names)
        return tuple(own[name] for name in names) if swapped else self.positions


def grid(*positions: Column, **named: Column) -> Grid:
    """Every combination of the given positions, one sequence per axis, in order or by name.

    Series and indexes that bear the axes' names are matched by them.
    A fit evaluated there gives a grid-shaped result, at far less cost than at the same points.

    Examples
    --------
    >>> fit = tk.smooth_table(np.add.outer(np.arange(5.0), np.arange(4.0)))
    >>> fit.predict(tk.grid([0.5, 1.5], [0, 1, 2])).round(6)
    array([[0.5, 1.5, 2.5],
           [1.5, 2.5, 3.5]])
    """
    if bool(positions) == bool(named):
        raise TypeError("grid takes one sequence per axis, either all in order or all by name")
    return Grid(named or positions)
