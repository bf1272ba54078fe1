"""What every fit shares: a frozen model, and a reference to data that it can leave behind."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from importlib import import_module
from typing import Self, TypedDict

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import Summary
from tablekit._core.labels.axes import Axes, same_labels
from tablekit._core.reading.long import columns_of, is_frame
from tablekit._core.refusals import refuse_if
from tablekit._core.sources.dask_source import dense_source
from tablekit._core.sources.source import CodedSource
from tablekit._core.table import Table, as_table
from tablekit._core.threads import count_workers
from tablekit._core.typing import Labels, Names, TableLike


def frozen(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    _axes: Axes
    _table: Table | None = None
    _workers: int | None = None
    _form: tuple[str, ...] = ()  # which of "long", "weights", "exposure" and "offset" the data had

    @property
    def labels(self) -> tuple[Labels, ...]:
        """The labels of each axis; positions where none were given."""
        return tuple(self._axes.levels(axis) for axis in range(len(self._axes.shape)))

    @property
    def names(self) -> Names:
        """The name of each axis, or None."""
        return self._axes.names

    @property
    def _threads(self) -> int:
        return count_workers(self._workers)

    @property
    def _inputs(self) -> tuple[object, ...]:
        """The fit's own data, which `out` must spare even when other data are passed."""
        if self._table is None:
            return ()
        source = self._table._source
        return *source.arrays, *source.codes, *source.inputs

    @property
    def has_data(self) -> bool:
        """False once the fit has been saved or pickled, which leaves its data behind."""
        return self._table is not None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its data, to a versioned ``.npz`` file that `load` opens."""
        import_module("tablekit.saving").save(self, path)

    def __getstate__(self) -> dict[str, object]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {
            "_table": None,
            "_workers": None,
            "_axes": replace(self._axes, records=None, template=None),
        }

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return copy.copy(self)

    def _data(
        self, data: TableLike = None, exposure: TableLike = None, weighted: bool = False
    ) -> Table:
        """The fit's own data, or other data on the same levels; `weighted` if weights matter."""
        if data is None:
            if self._table is None:
                raise ValueError("a saved fit leaves its data behind; pass them to this method")
            return self._complete(self._table._with("exposure", exposure))
        if "long" in self._form and is_frame(data) and set(self.names) < set(columns_of(data)):
            raise TypeError("data is a long frame; pass Table.from_long(...), as to the fit")
        table = self._complete(as_table(data, exposure=exposure), weighted)
        source, axes = table._guarding(self._inputs)._source, table._axes
        if len(axes.shape) != len(self._axes.shape):
            raise ValueError(
                f"data has {len(axes.shape)} axes, and the fit {len(self._axes.shape)}"
            )
        if not isinstance(source, CodedSource):
            arrays: list[TableLike] = [
                a if a is None else self._axes.aligned(a, axes, "data") for a in source.arrays
            ]
            source = dense_source(*arrays, inputs=source.inputs)
            return Table._of(source, replace(self._axes, records=None))
        order: Sequence[int] = range(len(axes.shape))
        if None not in axes.names and set(axes.names) == set(self.names):
            order = [axes.names.index(name) for name in self.names]
        codes = []
        for axis, theirs in enumerate(order):
            code, levels = source.codes[theirs], axes.levels(theirs)
            if not same_labels(levels, self._axes.levels(axis)):
                code = self._axes.positions(axis, levels, "data").astype(np.int32)[code]
            codes.append(code)
        source = replace(source, shape=self._axes.shape, codes=tuple(codes))
        return Table._of(source, replace(self._axes, records=axes.records))

    def _complete(self, table: Table, weighted: bool = False) -> Table:
        """Refuse data that lack what the fit's own had."""
        if "exposure" in self._form and table._source.exposure is None:
            raise ValueError(
                "the fit had exposure, which a saved fit leaves behind; pass exposure="
            )
        refuse_if(table._source.exposure is not None and not self._counts, "exposure")
        if weighted and "weights" in self._form and table._source.weights is None:
            raise ValueError(
                "the fit had weights, and this needs them: pass Table(values, weights=...) as "
                "data, or (x, y, weights) for points"
            )
        return table

    @property
    def _counts(self) -> bool:
        """Whether the fit is of a family that takes exposure."""
        return False

    def _cells(self, data: TableLike = None, exposure: TableLike = None) -> Table:
        """As `_data`, for results that need only to know where the data lie."""
        if data is None and self._table is None and "long" not in self._form:
            return self._complete(self._blank()._with("exposure", exposure))
        return self._data(data, exposure)

    def _blank(self) -> Table:
        """Every cell, with no data behind it."""
        return Table._of(dense_source(np.broadcast_to(0.0, self._axes.shape)), self._axes)

    def _repr_html_(self) -> str:
        return Summary(repr(self))._repr_html_()


class Binding(TypedDict):
    _axes: Axes
    _table: Table
    _workers: int | None
    _form: tuple[str, ...]


def bound_to(table: Table, workers: int | None) -> Binding:
    """The fields of `Fit` for a fit of this table."""
    source = table._source
    form = {
        "long": source.long,
        "weights": source.weights is not None,
        "exposure": source.exposure is not None,
        "offset": source.offset is not None,
    }
    held = tuple(name for name, there in form.items() if there)
    return {"_axes": table._axes, "_table": table, "_workers": workers, "_form": held}
