"""The cells that a user asks about."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes, as_labels, is_null, refuse_disguised
from tablekit._core.labels.grid import Grid
from tablekit._core.reading.long import columns_of, encode, index_of, is_frame
from tablekit._core.typing import Column, Labelled
from tablekit.tables.smooth_axes import SmoothAxis

NEW, UNKNOWN = -1, -2  # in the place of a level: one that counts as zero, and one that gives NaN
_CURE = "; pass unseen='nan' to get NaN for it"


class Cells(NamedTuple):
    codes: list[Array]
    labelled: Callable[[Array], Labelled]  # gives the result its shape and labels
    places: list[Array | None]  # of each smooth axis: the coordinates that its codes refer to


class _Finder:
    """Turns labels into codes, and keeps the coordinates that it meets on smooth axes."""

    def __init__(
        self, axes: Axes, random: Sequence[bool], smooth: Sequence[SmoothAxis | None], unseen: str
    ) -> None:
        self.axes, self.random, self.smooth, self.unseen = axes, random, smooth, unseen
        self.places: list[Array | None] = [None] * len(axes.shape)

    def of_column(self, axis: int, column: Column) -> Array:
        """A row of a frame with a missing label is not an error, as it is not in the data."""
        if smooth := self.smooth[axis]:
            return self._placed(axis, smooth, column)
        codes, labels, null = encode(column, f"the column {self.axes.name(axis)!r}")
        found = self.of_labels(axis, labels) if len(labels) else np.zeros(1, np.intp)
        return found[codes] if null is None else np.where(null, UNKNOWN, found[codes])

    def of_labels(self, axis: int, labels: Column) -> Array:
        axes, labels = self.axes, as_labels([None] if labels is None else labels)
        if smooth := self.smooth[axis]:
            return self._placed(axis, smooth, labels)
        if self.unseen == "error" and not self.random[axis]:
            return axes.positions(axis, labels, "predict", _CURE)
        found = axes.search(axis, labels, "predict")
        if not self.random[axis]:
            return np.where(found < 0, UNKNOWN, found)
        refuse_disguised(axes.levels(axis), labels[found < 0], "predict")
        found[found < 0] = [UNKNOWN if is_null(label) else NEW for label in labels[found < 0]]
        return found

    def _placed(self, axis: int, smooth: SmoothAxis, positions: Column) -> Array:
        what = f"predict, on {self.axes.title(axis)},"
        x = smooth.scale.read(positions, what)
        if np.isinf(x).any():
            raise ValueError(f"{what} has an infinite position; use NaN to leave it out")
        missing = np.isnan(x)
        x = np.where(missing, smooth.coordinates[0], x)
        if smooth.basis.levels is not None and (off := ~smooth.basis.find_levels(x)[1]).any():
            if self.unseen == "error":
                raise ValueError(
                    f"{what} has {x[off][0]:g}, but a Whittaker basis exists at its levels only; "
                    f"fit a Cubic one, or else{_CURE[1:]}"
                )
            missing, x = missing | off, np.where(off, smooth.coordinates[0], x)
        self.places[axis], codes = np.unique(x, return_inverse=True)
        return np.where(missing, UNKNOWN, codes)


def _paired(found: Sequence[Array]) -> list[Array]:
    if len({len(positions) for positions in found} - {1}) > 1:
        raise ValueError(f"labels are paired, but their lengths are {[len(f) for f in found]}")
    return list(np.broadcast_arrays(*found))


def _of_grid(finder: _Finder, grid: Grid) -> Cells:
    axes, given = finder.axes, grid.matched(finder.axes.names)
    if not isinstance(given, Mapping) and len(given) != len(axes.shape):
        raise ValueError(f"the grid has {len(given)} axes, and the fit {len(axes.shape)}")
    named = list(axes.per_axis("the grid", given) if isinstance(given, Mapping) else given)
    labels = tuple(axes.levels(a) if one is None else as_labels(one) for a, one in enumerate(named))
    # Numbers on a smooth axis are coordinates, which its own labels need not be.
    found = [
        np.arange(len(own)) if one is None and finder.smooth[axis] else finder.of_labels(axis, own)
        for axis, (one, own) in enumerate(zip(named, labels))
    ]
    result = Axes(tuple(map(len, found)), labels, axes.names, axes.library)
    needed = (2.0 + len(found)) * np.prod(result.shape, dtype=float)
    checks.require_memory(needed, "that grid", "ask for fewer labels")
    codes = [code.ravel() for code in np.meshgrid(*found, indexing="ij")]
    return Cells(codes, lambda values: result.wrap(values.reshape(result.shape)), finder.places)


def read_cells(
    axes: Axes,
    given: Sequence[Column],
    random: Sequence[bool],
    smooth: Sequence[SmoothAxis | None],
    unseen: str,
) -> Cells:
    """From paired labels, a frame or a grid."""
    finder = _Finder(axes, random, smooth, checks.choice("unseen", unseen, ("error", "nan")))
    if len(given) == 1 and isinstance(given[0], Grid):
        return _of_grid(finder, given[0])
    if len(given) == 1 and is_frame(given[0]):
        columns = columns_of(given[0])
        if lacking := [axes.title(a) for a, name in enumerate(axes.names) if name not in columns]:
            raise ValueError(
                f"a frame needs a column named for each axis, and has none for {lacking[0]}; "
                "add it, or pass the labels of each axis in order"
            )
        found = [finder.of_column(axis, columns[name]) for axis, name in enumerate(axes.names)]
        records = Axes((), (), (), records=index_of(columns))
        return Cells(_paired(found), records.wrap_records, finder.places)
    if len(given) != len(axes.shape):
        raise TypeError(f"predict takes labels for {len(axes.shape)} axes, not {len(given)}")
    codes = _paired([finder.of_labels(axis, one) for axis, one in enumerate(given)])
    single = all(isinstance(one, str | tuple) or np.ndim(one) == 0 for one in given)
    return Cells(
        codes,
        lambda values: float(values[0]) if single and len(values) == 1 else values,
        finder.places,
    )
