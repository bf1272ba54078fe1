"""The pieces in which fits read data.

In a block, values are float32 or float64 in native order, and NaN is the only mark of a missing
cell. Weights, exposures and offsets are float64 and finite wherever the value is present, and the
first two are positive there.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import Sliceable

_NARROW = 12  # rows shorter than this waste vector kernels
_LIMITS = (
    (0.0, "it must be finite and not negative (0 marks a missing cell)"),
    (-np.inf, "it must be finite; use NaN to leave the value out, or exposure= for a log of zero"),
)


class CellError(ValueError):
    """A bad cell, found where its labels are not known. `naming_cells` adds them."""

    def __init__(self, argument: str, value: float, position: tuple[int, ...], cure: str) -> None:
        super().__init__(argument, value, position, cure)

    def __str__(self) -> str:
        return self.at(f"position {', '.join(map(str, self.args[2]))}")

    def at(self, place: str) -> str:
        return f"{self.args[0]} has {self.args[1]:g} at {place}; {self.args[3]}"


class DenseBlock(NamedTuple):
    """A box of cells. It is C-ordered, except that a matrix has either stride one."""

    place: tuple[slice, ...]
    values: Array
    weights: Array | None = None
    exposure: Array | None = None
    offset: Array | None = None

    @property
    def flipped(self) -> bool:
        """Whether this is a matrix that runs down its columns in memory."""
        return runs_down_columns(self.values)

    def as_rows(self) -> tuple[Array, Array | None, bool]:
        """Values and weights as a matrix of long contiguous rows, and whether it is transposed.

        Before any transposition, the last axis gives the columns and all others the rows.
        """
        values, weights, flipped = self.values, self.weights, self.flipped
        shape = (-1, values.shape[-1])
        values = values.T if flipped else values.reshape(shape)
        if weights is not None:
            weights = weights.T if flipped else weights.reshape(shape)
        if values.shape[1] < _NARROW < values.shape[0]:
            weights = None if weights is None else weights.T.copy()
            return values.T.copy(), weights, not flipped
        return values, weights, flipped

    @property
    def codes(self) -> tuple[Array, ...]:
        """The level numbers of each axis, shaped to broadcast over the block."""
        return np.ix_(*(np.arange(part.start, part.stop) for part in self.place))

    def observed(self) -> CodedBlock:
        """The cells that are present, as long data."""
        present = ~np.isnan(self.values)
        places = zip(np.nonzero(present), self.place)
        codes = tuple((place + part.start).astype(np.int32) for place, part in places)
        extras = (None if array is None else array[present] for array in self[2:])
        return CodedBlock((slice(0, len(codes[0])),), codes, self.values[present], *extras)


class CodedBlock(NamedTuple):
    """A stretch of long data. `codes` holds level numbers, or for scattered points coordinates."""

    place: tuple[slice, ...]
    codes: tuple[Array, ...]
    values: Array
    weights: Array | None = None
    exposure: Array | None = None
    offset: Array | None = None

    def take(self, run: slice | Array) -> CodedBlock:
        """Some of the rows, under the whole block's place."""
        extras = (None if array is None else array[run] for array in self[3:])
        return CodedBlock(self.place, tuple(x[run] for x in self.codes), self.values[run], *extras)

    def observed(self) -> CodedBlock:
        missing = np.isnan(self.values)
        if not missing.any():
            return self
        return self.take(np.flatnonzero(~missing))


Block = DenseBlock | CodedBlock


class WholeAxes:
    """Keeps what is worked out for a whole axis of a table, which block after block spans."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape, self.known = shape, dict[tuple[int, int], Any]()

    def get[Made](
        self, make: Callable[[int, int, slice], Made], axis: int, kind: int, part: slice
    ) -> Made:
        if part.stop - part.start < self.shape[axis]:
            return make(axis, kind, part)
        if (axis, kind) not in self.known:
            self.known[axis, kind] = make(axis, kind, part)
        return cast(Made, self.known[axis, kind])


def runs_down_columns(values: Array) -> bool:
    if values.ndim != 2 or values.strides[0] != values.itemsize or len(values) == 1:
        return False
    return values.strides[1] != values.itemsize or values.shape[1] == 1


def masked(block: Block, missing: Array) -> Block:
    """The block with more cells missing."""
    values = block.values.copy("K")
    np.copyto(values, np.nan, where=missing)
    return block._replace(values=values)


def outer_sum(vectors: Sequence[Array]) -> Array:
    """Every sum of one entry from each vector, flattened in C order."""
    return reduce(np.add.outer, vectors).ravel() if len(vectors) else np.zeros(1)


def refuse(bad: Array, array: Array, index: Sequence[slice], argument: str, cure: str) -> None:
    """Raise for the first cell of a block that is marked bad, if there is one."""
    if bad.any():
        local = np.unravel_index(bad.argmax(), bad.shape)
        position = tuple(int(i + part.start) for i, part in zip(local, index))
        raise CellError(argument, float(array[local]), position, cure)


def as_floats(raw: Sliceable) -> Array:
    """Any real array as one that kernels can read: a view if it already is."""
    if isinstance(raw, np.ma.MaskedArray):
        return as_floats(np.ma.filled(raw.astype(float), np.nan))
    array = np.asarray(raw)
    readable = array.dtype.char in "fd" and array.dtype.isnative and array.flags.aligned
    if array.ndim == 2:
        if readable and (array.strides[1] == array.itemsize or runs_down_columns(array)):
            return array
        return array.astype(float, order="K")
    return array if readable and array.flags.c_contiguous else array.astype(float, order="C")


def normalised(
    index: tuple[slice, ...],
    raw: Sliceable,
    weights: Sliceable | None,
    exposure: Sliceable | None = None,
    offset: Sliceable | None = None,
) -> tuple[Array, Array | None, Array | None, Array | None]:
    """Values, weights, exposure and offset of one block, in the form that the module describes."""
    values = as_floats(raw)
    if weights is None and exposure is None and offset is None:
        return values, None, None, None
    flipped = runs_down_columns(values)
    extras: list[Array | None] = []
    for name, given in (("weights", weights), ("exposure", exposure), ("offset", offset)):
        extra = None
        if given is not None:
            extra = as_floats(given)
            if extra.dtype != float or runs_down_columns(extra) != flipped:
                extra = extra.astype(float, order="F" if flipped else "C")
            least, cure = _LIMITS[name == "offset"]
            if not (extra.min() > least and extra.max() < np.inf):
                refuse((extra < least) | np.isinf(extra), extra, index, name, cure)
                values = np.where(extra > least, values, np.nan)
        extras.append(extra)
    return values, extras[0], extras[1], extras[2]
