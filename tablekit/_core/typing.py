"""Names for what users pass in and get back, and the little that is asked of their arrays."""

from collections.abc import Hashable, Sequence
from types import EllipsisType
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

# Unchecked: these come from libraries that may not be installed, and are told apart at run time.
type TableLike = Any  # lists, an array, a frame, a DataArray, a stored array or a Table
type Column = Any  # values or labels along one axis, in any library
type PerAxis = Any  # one value for all axes, a sequence of them, or a dict by name
type Labels = Any  # an axis's labels once read: a pandas index or a flat array
type Labelled = Any  # a result in the library that the data came from

type Names = tuple[Hashable, ...]  # of axes; None for one without
type Seed = (
    int
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | None
)
type Array = NDArray[Any]
type Matrix = Any  # an array, or one of SciPy's sparse ones, which have no stubs
type Selection = slice | EllipsisType | Array | tuple[int | slice | Array, ...]


class Sliceable(Protocol):
    """An array that is read in pieces: NumPy's, Dask's, or one in a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[np.generic]: ...

    def __getitem__(self, index: Selection, /) -> Array: ...

    def __array__(self) -> Array: ...


class Writable(Sliceable, Protocol):
    """An array that takes a result in pieces."""

    def __setitem__(self, index: tuple[slice, ...], values: Array, /) -> None: ...
