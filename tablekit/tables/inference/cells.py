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

NEW, UNKNOWN = -1, -2  # in the place of a level: one that counts as zero, and one that gives NaN


class Cells(NamedTuple):
    codes: list[Array]
    labelled: Callable[[Array], Labelled]  # gives the result its shape and labels


def _codes(axes: Axes, axis: int, column: Column, random: bool, unseen: str) -> Array:
    """A row of a frame with a missing label is not an error, as it is not in the data."""
    codes, labels, null = encode(column, f"the column {axes.name(axis)!r}")
    found = _found(axes, axis, labels, random, unseen) if len(labels) else np.zeros(1, np.intp)
    return found[codes] if null is None else np.where(null, UNKNOWN, found[codes])


def _found(axes: Axes, axis: int, labels: Column, random: bool, unseen: str) -> Array:
    labels = as_labels([None] if labels is None else labels)
    if unseen == "error" and not random:
        return axes.positions(axis, labels, "predict", "; pass unseen='nan' to get NaN for it")
    found = axes.search(axis, labels, "predict")
    if not random:
        return np.where(found < 0, UNKNOWN, found)
    refuse_disguised(axes.levels(axis), labels[found < 0], "predict")
    found[found < 0] = [UNKNOWN if is_null(label) else NEW for label in labels[found < 0]]
    return found


def _paired(found: Sequence[Array]) -> list[Array]:
    if len({len(positions) for positions in found} - {1}) > 1:
        raise ValueError(f"labels are paired, but their lengths are {[len(f) for f in found]}")
    return list(np.broadcast_arrays(*found))


def _of_grid(axes: Axes, grid: Grid, random: Sequence[bool], unseen: str) -> Cells:
    given = grid.positions
    if not isinstance(given, Mapping) and len(given) != len(axes.shape):
        raise ValueError(f"the grid has {len(given)} axes, and the fit {len(axes.shape)}")
    named = enumerate(axes.per_axis("the grid", given) if isinstance(given, Mapping) else given)
    labels = tuple(axes.levels(axis) if one is None else as_labels(one) for axis, one in named)
    found = [_found(axes, axis, one, random[axis], unseen) for axis, one in enumerate(labels)]
    result = Axes(tuple(map(len, found)), labels, axes.names, axes.library)
    needed = (2.0 + len(found)) * np.prod(result.shape, dtype=float)
    checks.require_memory(needed, "that grid", "ask for fewer labels")
    codes = [code.ravel() for code in np.meshgrid(*found, indexing="ij")]
    return Cells(codes, lambda values: result.wrap(values.reshape(result.shape)))


def read_cells(axes: Axes, given: Sequence[Column], random: Sequence[bool], unseen: str) -> Cells:
    """From paired labels, a frame or a grid."""
    checks.choice("unseen", unseen, ("error", "nan"))
    if len(given) == 1 and isinstance(given[0], Grid):
        return _of_grid(axes, given[0], random, unseen)
    if len(given) == 1 and is_frame(given[0]):
        columns = columns_of(given[0])
        if lacking := [axes.title(a) for a, name in enumerate(axes.names) if name not in columns]:
            raise ValueError(
                f"a frame needs a column named for each axis, and has none for {lacking[0]}; "
                "add it, or pass the labels of each axis in order"
            )
        found = [
            _codes(axes, axis, columns[name], random[axis], unseen)
            for axis, name in enumerate(axes.names)
        ]
        return Cells(_paired(found), Axes((), (), (), records=index_of(columns)).wrap_records)
    if len(given) != len(axes.shape):
        raise TypeError(f"predict takes labels for {len(axes.shape)} axes, not {len(given)}")
    codes = _paired(
        [_found(axes, axis, one, random[axis], unseen) for axis, one in enumerate(given)]
    )
    single = all(isinstance(one, str | tuple) or np.ndim(one) == 0 for one in given)
    return Cells(codes, lambda values: float(values[0]) if single and len(values) == 1 else values)
