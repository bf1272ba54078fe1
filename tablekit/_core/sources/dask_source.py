"""Dask arrays as sources: one task for each chunk, on whatever scheduler is active."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.sources.blocks import Block, CodedBlock, DenseBlock, as_floats, normalised
from tablekit._core.sources.source import (
    BLOCK,
    DenseSource,
    Index,
    Source,
    batch_values,
    check_out,
)
from tablekit._core.sources.stored import LOADED_AT_ONCE
from tablekit._core.threads import even_slices, serial_blas
from tablekit._core.typing import Sliceable, Writable

if TYPE_CHECKING:
    import dask.array as da


def is_lazy(*arrays: object) -> bool:
    return any(is_from(array, "dask.array", "Array") for array in arrays)


def dense_source(
    values: Sliceable,
    weights: Sliceable | None = None,
    exposure: Sliceable | None = None,
    offset: Sliceable | None = None,
    *,
    inputs: tuple[object, ...] = (),
) -> DenseSource:
    kind = DaskSource if is_lazy(values, weights, exposure, offset) else DenseSource
    return kind(tuple(values.shape), values, weights, exposure, offset=offset, inputs=inputs)


def _block(index: Index, *chunks: Any) -> Block:
    (values, *extras), coordinates = normalised(index, *chunks[:4]), chunks[4:]
    if not coordinates:
        return DenseBlock(index, values, *extras)
    codes = tuple(as_floats(x).astype(float, copy=False) for x in coordinates)
    placed = ~np.logical_or.reduce([np.isnan(x) for x in codes])
    return CodedBlock(index, codes, np.where(placed, values, np.float64("nan")), *extras)


def _placed_piece(function: Callable[[Block, Array], object], block: Block) -> Array:
    """NaN for a point that lacks a coordinate, as in memory."""
    piece = Source.piece(function, block)
    for x in block.codes if isinstance(block, CodedBlock) else ():
        piece[np.isnan(x)] = np.nan
    return piece


class _Task:
    """A function of a block, in a wrapper that Dask neither inspects nor hashes."""

    def __init__(self, function: Callable[[Block], object], present: list[bool]) -> None:
        self.function, self.present = function, present

    def __call__(self, bounds: Iterable[tuple[int, int]], *chunks: Array) -> object:
        given = iter(chunks)
        arrays = [next(given) if there else None for there in self.present]
        with serial_blas:
            return self.function(_block(tuple(slice(*pair) for pair in bounds), *arrays))

    def located(self, *chunks: Array, block_info: Any = None) -> object:
        return self(block_info[0]["array-location"], *chunks)


@dataclass(frozen=True)
class DaskSource(DenseSource):
    """A dense table or, with `codes` for their coordinates, scattered points."""

    layouts: dict[int, list[da.Array]] = field(default_factory=dict, init=False, compare=False)

    def _aligned(self) -> tuple[list[da.Array], list[bool]]:
        import dask.array as da

        arrays = [*self.arrays, *self.codes]
        given: list[da.Array] = [array for array in arrays if array is not None]
        chunks = next(array.chunks for array in given if is_lazy(array))
        chunks = tuple(tuple(n for n in sizes if n) for sizes in chunks)
        aligned = [
            array.rechunk(chunks) if is_lazy(array) else da.from_array(array, chunks, name=False)
            for array in given
        ]
        return aligned, [array is not None for array in arrays]

    def grain(self) -> tuple[int, ...]:
        return tuple(self._aligned()[0][0].chunksize)

    def map[Result](
        self,
        function: Callable[[Any], Result],
        workers: int,
        *,
        cells: int = BLOCK,
        levels_of: int | None = None,
    ) -> Iterator[Result]:
        import dask

        arrays, present = self._aligned()
        if levels_of is not None:
            if not _on_a_cluster():
                # Without a cluster, a second layout could be kept only in this process's memory.
                return super().map(function, 1, cells=cells, levels_of=levels_of)
            if levels_of not in self.layouts:
                self.layouts[levels_of] = list(dask.persist(*_by_level(arrays, levels_of)))
            arrays = self.layouts[levels_of]
        task = dask.delayed(_Task(function, present), name=None, pure=False, traverse=False)
        bounds = _bounds(arrays[0])
        chunks = zip(*(array.to_delayed().ravel() for array in arrays))
        return iter(dask.compute(*(task(where, *parts) for where, parts in zip(bounds, chunks))))

    def for_strips(self) -> Source:
        """A temporary file, if there is room, or each strip would compute all that it meets."""
        dtype = np.dtype(np.float32 if self.values.dtype == np.float32 else float)
        room = shutil.disk_usage(tempfile.gettempdir()).free
        if _on_a_cluster() or 2 * self.size * dtype.itemsize > room:
            return self
        with tempfile.TemporaryFile() as file:
            copy = np.memmap(file, dtype, "w+", shape=self.shape)
        self.fill(lambda block, out: np.copyto(out, block.values), 1, copy)
        return DenseSource(self.shape, copy)

    def map_rows[Result](
        self, function: Callable[[int, Array], Result], batches: Sequence[Array], workers: int
    ) -> Iterator[Result]:
        import dask

        task = dask.delayed(lambda i, *parts: function(i, batch_values(*parts)), traverse=False)
        return iter(dask.compute(*(task(i, *self._rows(rows)) for i, rows in enumerate(batches))))

    def fill(
        self,
        function: Callable[[Block, Array], object],
        workers: int,
        out: Writable | None = None,
        cells: int = BLOCK,
    ) -> Sliceable:
        import dask
        import dask.array as da

        arrays, present = self._aligned()
        task = _Task(partial(_placed_piece, function), present)
        meta = np.empty((0,) * arrays[0].ndim)
        result = da.map_blocks(task.located, *arrays, dtype=float, meta=meta)
        if out is None:
            return result
        check_out(out, self)
        # Workers cannot reach an array in this process, so pieces come back a few at a time.
        pieces = list(zip(_bounds(result), result.to_delayed().ravel()))
        for batch in even_slices(len(pieces), LOADED_AT_ONCE // math.prod(result.chunksize)):
            for bounds, piece in dask.compute(*pieces[batch]):
                out[tuple(slice(*pair) for pair in bounds)] = piece
        return out


def _on_a_cluster() -> bool:
    import dask

    return is_from(getattr(dask.base.get_scheduler(), "__self__", None), "distributed", "Client")


def _bounds(array: da.Array) -> Iterator[tuple[tuple[int, int], ...]]:
    """Of each chunk, in C order."""
    return product(*(pairwise(accumulate(sizes, initial=0)) for sizes in array.chunks))


def _by_level(arrays: list[da.Array], axis: int) -> list[da.Array]:
    """Chunks of whole levels of one axis, about as many as before."""
    first = arrays[0]
    size = -(-first.shape[axis] // first.npartitions)
    chunks = tuple(size if other == axis else -1 for other in range(first.ndim))
    return [array.rechunk(chunks, method="tasks") for array in arrays]
