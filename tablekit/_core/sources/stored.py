"""Arrays that live in files, read as their own conventions say and no more than is asked for."""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from tablekit._core.checks import Array, is_from
from tablekit._core.typing import Selection, Sliceable, TableLike

if TYPE_CHECKING:
    import xarray as xr

LOADED_AT_ONCE = 2**20  # cells that a pass may hold in memory, however small the table
_CONVENTIONS = ("_FillValue", "missing_value", "scale_factor", "add_offset")


def chunk_shape(array: object) -> tuple[int, ...] | None:
    """The pieces in which a store is written, if they are regular."""
    try:
        return getattr(array, "shards", None) or getattr(array, "chunks", None)
    except NotImplementedError:  # Zarr's answer for uneven chunks
        return None


def is_store(data: object) -> bool:
    # The class is asked first, because the property may raise.
    chunked = hasattr(type(data), "chunks") or hasattr(data, "chunks")
    return chunked or is_from(data, "netCDF4", "Variable")


@dataclass(frozen=True, eq=False)
class _View:
    """An array that `__getitem__` reads from another."""

    array: TableLike

    def __getitem__(self, index: Selection) -> Array:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)


class FileVariable(_View):
    """An xarray variable that is still in its file."""

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return np.dtype(self.array.dtype)

    @property
    def chunks(self) -> tuple[int, ...]:
        stored = self.array.encoding.get("preferred_chunks", {})
        return tuple(int(np.max(stored.get(dim, 1))) for dim in self.array.dims)

    def __getitem__(self, index: Selection) -> Array:
        return np.asarray(self.array[index].values)

    def transpose(self, order: list[int]) -> FileVariable:
        return FileVariable(self.array.transpose(*(self.array.dims[axis] for axis in order)))

    @property
    def T(self) -> FileVariable:
        return FileVariable(self.array.T)


@dataclass(frozen=True, eq=False)
class Unpacked(_View):
    """A Zarr or HDF5 array under the CF conventions, which netCDF and xarray write."""

    fills: Array
    scale: float
    offset: float
    dtype = np.dtype(float)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return chunk_shape(self.array)

    def __getitem__(self, index: Selection) -> Array:
        indexer: TableLike = getattr(self.array, "oindex", self.array)
        raw = np.asarray(indexer[index])
        return np.where(
            np.isin(raw, self.fills), np.nan, raw.astype(float) * self.scale + self.offset
        )


def values_of(data: xr.DataArray) -> Sliceable:
    """A DataArray's array: lazy if Dask backs it, or if it is large and still in its file."""
    variable = data.variable
    # No public attribute tells whether `data` would read the file.
    held = variable._data
    if type(held) is np.ndarray:
        return held
    if variable._in_memory or not is_from(held, "xarray.core.indexing", "ExplicitlyIndexed"):
        return variable.data
    lazy = FileVariable(variable)
    return lazy if math.prod(lazy.shape) > LOADED_AT_ONCE else lazy[...]


def decoded(data: TableLike) -> TableLike:
    """A file's array with its fill values missing and its packing undone; others as they are."""
    if is_from(data, "netCDF4", "Variable"):
        return data[...]  # at once, since two threads must never be in that library together
    in_zarr = is_from(data, "zarr", "Array")
    if not (in_zarr or is_from(data, "h5py", "Dataset")) or data.dtype.kind not in "fiu":
        return data
    found = {name: data.attrs[name] for name in _CONVENTIONS if name in data.attrs}
    # xarray's conventions: base64 in Zarr's format 3, and the array's own fill value in format 2.
    if isinstance(fill := found.get("_FillValue"), str) and in_zarr:
        found["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    elif in_zarr and "_ARRAY_DIMENSIONS" in data.attrs and data.fill_value is not None:
        found.setdefault("_FillValue", data.fill_value)
    marks = [np.ravel(found.get(name, [])).astype(data.dtype) for name in _CONVENTIONS[:2]]
    fills = np.concatenate(marks)
    scale = np.asarray(found.get("scale_factor", 1.0)).item()
    offset = np.asarray(found.get("add_offset", 0.0)).item()
    if np.isnan(fills).all() and (scale, offset) == (1, 0):
        return data
    return Unpacked(data, fills, scale, offset)
