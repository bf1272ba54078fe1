"""Arrays that live in files, read as their own conventions say and no more than is asked for."""

from __future__ import annotations

import base64
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from tablekit._core.checks import Array, is_from
from tablekit._core.typing import Selection, Sliceable, TableLike

if TYPE_CHECKING:
    import xarray as xr

LOADED_AT_ONCE = 2**20  # cells that a pass may hold in memory, however small the table
_CONVENTIONS = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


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
    meant: np.dtype[np.generic]  # netCDF 3 stores unsigned integers as signed ones
    dtype = np.dtype(float)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return chunk_shape(self.array)

    def __getitem__(self, index: Selection) -> Array:
        indexer: TableLike = getattr(self.array, "oindex", self.array)
        raw = np.asarray(indexer[index])
        raw = raw.astype(self.meant, copy=False)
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
    # xarray's convention in Zarr's format 2 is the array's own fill value.
    if in_zarr and "_ARRAY_DIMENSIONS" in data.attrs and data.fill_value is not None:
        found.setdefault("_FillValue", data.fill_value)
    meant = data.dtype
    if meant.kind in "iu":
        flag = "".join(map(str, _items(found.get("_Unsigned", [])))).lower()
        kind = {"true": "u", "false": "i"}.get(flag, meant.kind)
        meant = meant if kind == meant.kind else np.dtype(f"{kind}{meant.itemsize}")
    marks = [_marker(one, name) for name in _CONVENTIONS[:2] for one in _items(found.get(name, []))]
    # Writers spell a marker in either type: -1 or 255.
    fills = np.concatenate([_held(marks, data.dtype).astype(meant), _held(marks, meant)])
    scale = np.asarray(found.get("scale_factor", 1.0)).item()
    offset = np.asarray(found.get("add_offset", 0.0)).item()
    if np.isnan(fills).all() and (scale, offset) == (1, 0) and meant == data.dtype:
        return data
    return Unpacked(data, fills, scale, offset, meant)


def _items(attribute: TableLike) -> list[TableLike]:
    items = np.ravel(attribute).tolist()
    return [one.decode(errors="replace") if isinstance(one, bytes) else one for one in items]


def _marker(value: TableLike, name: str) -> float:
    """An attribute as a number; NaN if it is a word such as "none", which no cell can equal."""
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else math.nan
    for read in int, float:  # a float would round the largest integers
        with suppress(ValueError):
            return read(value)
    if re.fullmatch(r"[A-Za-z0-9+/]{11}=", value):  # a double, as xarray writes it in Zarr 3
        return float(np.frombuffer(base64.b64decode(value), "<f8")[0])
    if re.search(r"\d", value):
        raise ValueError(f"the attribute {name} is {value!r}; set it to a number, or delete it")
    return math.nan


def _held(marks: list[float], dtype: np.dtype[np.generic]) -> Array:
    """The markers that a type can hold. A cast would turn the others into real values."""
    if dtype.kind != "f":
        limits = np.iinfo(dtype.str)
        return np.array(
            [int(m) for m in marks if limits.min <= m <= limits.max and m % 1 == 0], dtype
        )
    wide = np.array(marks, np.promote_types(dtype, float))
    with np.errstate(over="ignore", under="ignore"):
        cast = wide.astype(dtype)
    # Rounding is allowed, since the cells were rounded alike.
    return np.asarray(cast[(np.isinf(cast) == np.isinf(wide)) & ((cast == 0) == (wide == 0))])
