"""Whether writing to one array could change another, however each of them was opened."""

from __future__ import annotations

import gc
import inspect
import os
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from tablekit._core.checks import Array, is_from
from tablekit._core.typing import TableLike

if TYPE_CHECKING:
    import xarray as xr
    import zarr

_MOST_WORK = 10**6  # in NumPy's exact test, which is exponential for contrived strides


@dataclass(frozen=True)
class Address:
    """Where a stored array lives: a file or folder, and its name within that."""

    file: Hashable
    name: Hashable = None


Storage = Array | Address


def traces_of(*inputs: TableLike) -> tuple[object, ...]:
    """What to keep of users' inputs so as to recognise them later, even if they were copied."""
    traces: list[object] = []
    for given in inputs:
        if type(given) is np.ndarray:
            traces.append(given)
        elif hasattr(type(given), "_as_dense"):
            traces += given._source.inputs
        elif is_from(given, "netCDF4", "Variable") or is_from(given, "h5py", "Dataset"):
            traces += _addresses(given)  # while its file is open
        elif hasattr(type(given), "dtype"):
            traces.append(given)
    return tuple(traces)


def overlaps(out: object, inputs: Iterable[object]) -> bool:
    written = list(_storage_behind([out]))
    return any(_collide(a, b) for b in _storage_behind(inputs) for a in written)


def _storage_behind(roots: Iterable[object]) -> Iterator[Storage]:
    """Follow references, since Dask graphs and xarray's wrappers differ with every release."""
    waiting, seen = [root for root in roots if root is not None], {}
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | int | float | slice) or id(value) in seen:
            continue
        seen[id(value)] = value  # kept alive, so that its id is not used again
        if isinstance(value, np.ndarray | Address):
            yield value
        elif addresses := _addresses(value):
            yield from addresses
        else:
            waiting += _parts(value)


def _parts(value: Any) -> list[object]:
    """What an object holds, short of the roads that lead to everything in the process."""
    if isinstance(value, FunctionType):
        return [value.__closure__, value.__defaults__]
    if isinstance(value, MethodType):
        return [value.__self__]
    if isinstance(value, type | ModuleType | FrameType) or inspect.isroutine(value):
        return []
    if is_from(value, "distributed", "Future", "Client"):
        return []
    if is_from(value, "xarray.backends", "BackendArray"):
        if (closed := _in_closed_file(value)) is not None:
            return closed
        return [value.get_array()] if hasattr(value, "get_array") else _in_scipy_file(value)
    if is_from(value, "h5netcdf", "Variable"):
        return [value._h5ds]
    return gc.get_referents(value)


def _in_closed_file(backend: xr.backends.BackendArray) -> list[object] | None:
    """Go by name, since xarray would reopen the file and hold it, or fail if it is gone."""
    store = getattr(backend, "datastore", None)
    manager: TableLike = getattr(store, "_manager", None)
    if (
        not is_from(manager, "xarray.backends", "CachingFileManager")
        or manager._key in manager._cache
    ):
        return None
    path = manager._args[0] if manager._args else None
    if not isinstance(path, str | os.PathLike) or not hasattr(backend, "variable_name"):
        return None
    group = (getattr(store, "_group", None) or "").strip("/")
    return [Address(_identity(path), "/" + f"{group}/{backend.variable_name}".lstrip("/"))]


def _in_scipy_file(backend: xr.backends.BackendArray) -> list[object]:
    if not is_from(backend, "xarray.backends.scipy_", "ScipyArrayWrapper"):
        return []
    return [Address(_identity(backend.datastore.ds.filename), f"/{backend.variable_name}")]


def _identity(path: str | os.PathLike[str]) -> Hashable:
    """The same for every path and link to a file. A remote one has only its spelling."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.normpath(path)
    return status.st_dev, status.st_ino


def _addresses(array: TableLike) -> list[Address]:
    if is_from(array, "zarr", "Array"):
        return [_zarr_address(array)]
    if is_from(array, "netCDF4", "Variable"):
        group = array.group()
        return [Address(_identity(group.filepath()), f"{group.path.rstrip('/')}/{array.name}")]
    if not is_from(array, "h5py", "Dataset"):
        return []
    path = array.file.filename
    # HDF5's identifiers see through links; the name is what netCDF knows a dataset by, if any.
    found = [Address(array.id), Address(_identity(path), array.name or array.id)]
    for part in array.virtual_sources() if array.is_virtual else ():
        file = os.path.join(os.path.dirname(path), part.file_name)
        name = f"/{part.dset_name.lstrip('/')}"
        found.append(Address(_identity(path if part.file_name == "." else file), name))
    return found


def _zarr_address(array: zarr.Array) -> Address:
    store = array.store
    while is_from(store, "zarr.storage", "WrapperStore"):
        store = store._store
    local = is_from(store, "zarr.storage", "LocalStore")
    if (root := store.root if local else getattr(store, "path", None)) is not None:
        return Address(_identity(os.path.join(root, array.path)))
    # Stores in memory are equal if their contents are, but Zarr 3 spells out which one it is.
    return Address(str(store) if hasattr(array, "store_path") else id(store), array.path)


def _mapping(array: Array) -> np.memmap[Any, Any] | None:
    """The memory map of a named file that an array is a view of."""
    found = None
    while array is not None:
        found = array if isinstance(array, np.memmap) else found
        array = getattr(array, "base", None)  # type: ignore[assignment]
    return found if found is not None and found.filename else None


def _file_of(storage: Storage) -> Hashable:
    if isinstance(storage, Address):
        return storage.file
    mapping = _mapping(storage)
    return None if mapping is None else _identity(str(mapping.filename))


def _collide(out: Storage, held: Storage) -> bool:
    if isinstance(out, Address) or isinstance(held, Address):
        if isinstance(out, Address) and isinstance(held, Address):
            return out == held
        # A map into a container may lie anywhere in it.
        return _file_of(out) == _file_of(held)
    if _share_memory(out, held):
        return True
    written, read = _mapping(out), _mapping(held)
    if written is None or read is None or written.mode == "c" or _file_of(out) != _file_of(held):
        return False
    # Where `held` would lie in the other's map. That array is compared, and never read.
    shift = (written.ctypes.data - written.offset) - (read.ctypes.data - read.offset)
    interface = held.__array_interface__ | {"data": (held.ctypes.data + shift, True)}
    return _share_memory(out, np.asarray(SimpleNamespace(__array_interface__=interface)))


def _share_memory(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=_MOST_WORK))
    except np.exceptions.TooHardError:
        return True
