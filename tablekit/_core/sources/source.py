"""Sources of blocks. Fits see these alone, wherever and however the data are held."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block, CodedBlock, DenseBlock, normalised, refuse
from tablekit._core.sources.overlap import overlaps
from tablekit._core.sources.stored import LOADED_AT_ONCE, chunk_shape
from tablekit._core.threads import even_slices, ordered_map, run_all
from tablekit._core.typing import Sliceable, TableLike, Writable

Index = tuple[slice, ...]

BLOCK = 2**18  # cells in a block, unless a pass asks for more
_STRIP_SHARE = 1 / 128  # of a table, at most, is loaded at once to get whole levels


@dataclass(frozen=True)
class Source:
    shape: tuple[int, ...]  # the number of levels on each axis
    values: Sliceable
    weights: Sliceable | None = None
    exposure: Sliceable | None = None
    codes: tuple[Array, ...] = ()  # for long data: each axis's level numbers or coordinates
    offset: Sliceable | None = field(default=None, kw_only=True)
    inputs: tuple[object, ...] = field(default=(), kw_only=True)  # from `traces_of`, to check `out`

    @property
    def long(self) -> bool:
        """Whether blocks are coded."""
        return bool(self.codes)

    @property
    def direct(self) -> bool:
        """Whether kernels read a dense array itself, so that a large block costs no memory."""
        return False

    @property
    def size(self) -> int:
        """The number of cells or observations, missing ones included."""
        return math.prod(self.values.shape)

    @property
    def large_block(self) -> int:
        """The cells in a block of a pass that copies none, if the source is `direct`."""
        return min(8 * BLOCK, max(BLOCK, self.size // 8)) if self.direct else BLOCK

    @property
    def arrays(self) -> tuple[Sliceable, Sliceable | None, Sliceable | None, Sliceable | None]:
        """Those with an entry for each cell, in the order of a block's."""
        return self.values, self.weights, self.exposure, self.offset

    def replacing(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def through(self, change: Callable[[Block], Block], weighted: bool = False) -> Source:
        """This source with each block changed as it is read. `weighted` if that adds weights."""
        weights: Any = True if weighted else self.weights  # only ever compared with None
        return _Changed(
            self.shape, self.values, weights, self.exposure, self.codes, inner=self, change=change
        )

    def for_strips(self) -> Source:
        """The values in the form that suits many passes over whole levels."""
        return self

    def indices(self, cells: int, levels_of: int | None = None) -> list[Index]:
        raise NotImplementedError

    def block(self, index: Index) -> Block:
        raise NotImplementedError

    def _read(self, index: Index) -> tuple[Array, Array | None, Array | None, Array | None]:
        values = self.values[index]
        extras = [None if array is None else array[index] for array in self.arrays[1:]]
        return normalised(index, values, *extras)

    def map[Result](
        self,
        function: Callable[[Any], Result],
        workers: int,
        *,
        cells: int = BLOCK,
        levels_of: int | None = None,
    ) -> Iterator[Result]:
        """Apply a function to each block, and yield the results in a fixed order.

        With `levels_of`, each block holds whole levels of that axis of a dense table.
        The function need take only the kind of block that this source gives.
        """
        indices = self.indices(cells, levels_of)
        return ordered_map(lambda index: function(self.block(index)), indices, workers)

    def fill(
        self,
        function: Callable[[Block, Array], object],
        workers: int,
        out: Writable | None = None,
        cells: int = BLOCK,
    ) -> Sliceable:
        """A full-size result, of which ``function(block, piece)`` writes each piece."""
        if out is None:
            checks.require_memory(self.size, "a full-size result", "pass out=, such as a memmap")
            fortran = isinstance(self.values, np.ndarray) and self.values.flags.fnc
            out = np.empty(self.values.shape, order="F" if fortran and self.ndim == 2 else "C")
        else:
            check_out(out, self)
        target: Source = self
        if not isinstance(out, np.ndarray):
            # Two threads must not write to one chunk, nor to a store whose chunks are unknown.
            target, workers = DenseSource(out.shape, out), workers if chunk_shape(out) else 1

        def write(index: Index) -> None:
            block = self.block(index)
            piece = out[index] if isinstance(out, np.ndarray) else None
            if piece is not None and _laid_out_like(piece, block):
                function(block, piece)
            else:
                out[index] = self.piece(function, block)

        run_all(write, target.indices(cells), workers)
        return out

    @staticmethod
    def piece(function: Callable[[Block, Array], object], block: Block) -> Array:
        flipped = isinstance(block, DenseBlock) and block.flipped
        piece = np.empty(block.values.shape, order="F" if flipped else "C")
        function(block, piece)
        return piece

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def refuse_infinite(self, workers: int, argument: str = "table") -> None:
        """Name the cell that made a sum infinite."""

        def check(block: Block) -> None:
            cure = "replace it with NaN to leave it out (log(0) is a common cause)"
            refuse(np.isinf(block.values), block.values, block.place, argument, cure)

        list(self.map(check, workers))
        raise ValueError(f"{argument} has values so large that their sums overflow; rescale it")


@dataclass(frozen=True)
class _Changed(Source):
    inner: Source = field(kw_only=True)
    change: Callable[[Block], Block] = field(kw_only=True)

    def map[Result](
        self,
        function: Callable[[Any], Result],
        workers: int,
        *,
        cells: int = BLOCK,
        levels_of: int | None = None,
    ) -> Iterator[Result]:
        change = self.change
        return iter(
            self.inner.map(
                lambda block: function(change(block)), workers, cells=cells, levels_of=levels_of
            )
        )


def check_out(out: TableLike, source: Source) -> None:
    shape = source.values.shape
    if getattr(out, "shape", None) != shape or np.dtype(getattr(out, "dtype", object)).kind != "f":
        raise ValueError(f"out must be a floating-point array of shape {shape}")
    if hasattr(type(out), "__dask_graph__") and out.__dask_graph__() is not None:
        raise TypeError("out is a Dask array, which holds nothing; pass the array behind it")
    read = *source.arrays, *source.codes
    if overlaps(out, (*read, *source.inputs)):
        raise ValueError("out overlaps the data, which is never modified; pass another array")


def _laid_out_like(piece: Array, block: Block) -> bool:
    if piece.dtype != float or not piece.flags.aligned or np.ma.isMaskedArray(piece):
        return False
    if isinstance(block, DenseBlock) and piece.ndim == 2:
        return piece.strides[0 if block.flipped else 1] == 8
    return piece.flags.c_contiguous


def batch_values(values: Sliceable, weights: Sliceable | None) -> Array:
    return normalised(tuple(slice(0, n) for n in values.shape), values, weights)[0]


def _take_rows(array: Sliceable, rows: Array) -> Sliceable:
    if (np.diff(rows) == 1).all():
        return array[int(rows[0]) : int(rows[-1]) + 1]
    if isinstance(array, np.ndarray) or checks.is_from(array, "dask.array", "Array"):
        return array[rows]
    ascending, back = np.unique(rows, return_inverse=True)  # the only order that HDF5 reads in
    return getattr(array, "oindex", array)[ascending][back]


@dataclass(frozen=True)
class DenseSource(Source):
    """Any array that can be sliced: in memory, memory-mapped or in a chunked store."""

    @property
    def direct(self) -> bool:
        values = self.values
        return (
            isinstance(values, np.ndarray)
            and not isinstance(values, np.ma.MaskedArray)
            and self.weights is None
            and values.dtype.char in "fd"
            and values.dtype.isnative
            and values.flags.aligned
            and (values.itemsize in values.strides if self.ndim <= 2 else False)
        )

    def block(self, index: Index) -> DenseBlock:
        return DenseBlock(index, *self._read(index))

    def indices(self, cells: int, levels_of: int | None = None) -> list[Index]:
        if self.size <= cells:
            return [tuple(slice(0, n) for n in self.shape)]
        grain = self.grain()
        tile = self._tile(cells, grain) if levels_of is None else self._strip(cells, levels_of)
        cuts = []
        for n, size, step in zip(self.shape, tile, grain):
            step = step if size >= step else 1
            parts = even_slices(-(-n // step), -(-size // step))
            cuts.append([slice(part.start * step, min(n, part.stop * step)) for part in parts])
        return list(product(*cuts))

    def map_rows[Result](
        self, function: Callable[[int, Array], Result], batches: Sequence[Array], workers: int
    ) -> Iterator[Result]:
        """Yield ``function(i, values)`` for each batch i of levels of the first axis."""

        def task(i: int) -> Result:
            return function(i, batch_values(*self._rows(batches[i])))

        return ordered_map(task, range(len(batches)), workers)

    def _rows(self, rows: Array) -> tuple[Sliceable, Sliceable | None]:
        values = _take_rows(self.values, rows)
        return values, None if self.weights is None else _take_rows(self.weights, rows)

    def grain(self) -> tuple[int, ...]:
        """The shape of the smallest piece that is worth reading."""
        return tuple(chunk_shape(self.values) or (1,) * self.ndim)

    def _tile(self, cells: int, grain: tuple[int, ...]) -> list[int]:
        """Whole runs of memory, but a few of them, so that results by level stay small."""
        strides = getattr(self.values, "strides", range(self.ndim, 0, -1))
        inner_first = sorted(range(self.ndim), key=lambda axis: abs(strides[axis]))
        tile = [min(n, step) for n, step in zip(self.shape, grain)]
        if self.ndim > 1:
            second = inner_first[1]
            tile[second] = min(self.shape[second], max(tile[second], 32))
        for axis in inner_first:
            others = math.prod(tile) // tile[axis]
            tile[axis] = min(self.shape[axis], max(tile[axis], cells // others))
        return tile

    def _strip(self, cells: int, axis: int) -> list[int]:
        per_level = self.size // self.shape[axis]
        # Strips across memory are read a cache line, a page or a chunk at a time.
        wanted = self.grain()[axis]
        if isinstance(self.values, np.ndarray) and self.values.strides[axis] <= 16:
            across = 1024 if isinstance(self.values, np.memmap) else 32
            wanted = min(across, max(4, self.shape[axis] // 2))
        if not self.direct:
            wanted = min(wanted, int(max(LOADED_AT_ONCE, _STRIP_SHARE * self.size)) // per_level)
        count = max(1, wanted, cells // per_level)
        return [count if other == axis else n for other, n in enumerate(self.shape)]


@dataclass(frozen=True)
class CodedSource(Source):
    """One entry per observation. Those that are `unplaced` lack a label, and count as missing."""

    unplaced: Array | None = None

    def indices(self, cells: int, levels_of: int | None = None) -> list[Index]:
        return [(part,) for part in even_slices(self.size, cells)]

    def block(self, index: Index) -> CodedBlock:
        values, *extras = self._read(index)
        if self.unplaced is not None:
            values = np.where(self.unplaced[index], np.nan, values)
        codes = tuple(code[index] for code in self.codes)
        return CodedBlock(index, codes, values.astype(float, copy=False), *extras)

    def fill(
        self,
        function: Callable[[Block, Array], object],
        workers: int,
        out: Writable | None = None,
        cells: int = BLOCK,
    ) -> Sliceable:
        def write(block: Block, piece: Array) -> None:
            function(block, piece)
            if self.unplaced is not None:
                piece[self.unplaced[block.place]] = np.nan

        return super().fill(write, workers, out, cells)
