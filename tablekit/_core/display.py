"""Tables of text, for terminals and notebooks."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tablekit._core.checks import Array, is_from, optional
from tablekit._core.labels import times
from tablekit._core.labels.axes import OrderedLabels
from tablekit._core.typing import Labels

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_IN_POLARS = str, bytes, numbers.Number, datetime.date, datetime.time, datetime.timedelta


def text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.6g}"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    plain = str(value).removesuffix(" 00:00:00")
    return plain if plain.isprintable() else repr(plain)[1:-1]


def visible(n: int, most: int) -> list[int | None]:
    """The positions to show, with None where some are left out."""
    if n <= most:
        return list(range(n))
    return [*range(most // 2), None, *range(n - most // 2, n)]


def as_text(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def as_html(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    def line(row: Sequence[str], tag: str) -> str:
        cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row[1:])
        return f"<tr><th>{escape(row[0])}</th>{cells}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    # The classes stop notebooks from typesetting a label that has dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
        f"<thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"
    )


def polars_column(name: str, labels: Labels) -> pl.Series:
    """Labels in the nearest type that Polars has; as text if they are mixed or compound."""
    pl = optional("polars", "polars")
    if (zone := times.zone_of_labels(labels)) is not None:
        column = polars_column(name, times.instants(labels, zone, name))
        return column.dt.replace_time_zone("UTC").dt.convert_time_zone(times.name_of(zone) or "UTC")
    ordered = isinstance(labels, OrderedLabels) or getattr(labels.dtype, "ordered", False)
    array = np.asarray(
        labels.to_timestamp() if is_from(labels, "pandas", "PeriodIndex") else labels
    )
    if array.dtype.kind in "Mm":
        unit = np.datetime_data(array.dtype)[0]
        whole_days = array.dtype.kind == "M" and unit in "YMWD"
        unit = "D" if whole_days else unit if unit in ("ms", "us", "ns") else "us"
        return pl.Series(name, array.astype(f"{array.dtype.kind}8[{unit}]"))
    if array.dtype.kind not in "OU":
        return pl.Series(name, array)
    nulls = (
        labels.isna()
        if is_from(labels, "pandas", "Index") and labels.nlevels == 1
        else array != array
    )
    items = np.where(nulls, np.array(None), array).tolist()
    kinds = {type(item) for item in items if item is not None}
    if len(kinds) > 1 or not all(issubclass(kind, _IN_POLARS) for kind in kinds):
        items, kinds = [None if item is None else text(item) for item in items], {str}
    if ordered and kinds == {str}:
        order = getattr(labels, "categories", array).tolist()
        return pl.Series(
            name, items, pl.Enum([one if isinstance(one, str) else text(one) for one in order])
        )
    return pl.Series(name, items)


class Summary(str):
    """A report, which shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(self)}</pre>'


class Report:
    """Named columns of equal length, which print as a table.

    A column is an attribute or an item: ``report.ss`` or ``report["ss"]``.
    """

    def __init__(self, columns: Mapping[str, ArrayLike]) -> None:
        self.columns: dict[str, Array] = {name: np.asarray(c) for name, c in columns.items()}

    def __getitem__(self, name: str) -> Array:
        return self.columns[name]

    def __getattr__(self, name: str) -> Array:
        if name not in self.__dict__.get("columns", ()):
            raise AttributeError(name)
        return self.columns[name]

    def to_pandas(self) -> pd.DataFrame:
        """A DataFrame, indexed by the first column."""
        frame = optional("pandas", "pandas").DataFrame(self.columns)
        return frame.set_index(frame.columns[0])

    def to_polars(self) -> pl.DataFrame:
        """A Polars DataFrame."""
        columns = [polars_column(name, values) for name, values in self.columns.items()]
        return optional("polars", "polars").DataFrame(columns)

    def _rows(self) -> list[list[str]]:
        columns = list(self.columns.values())
        return [list(self.columns)] + [
            ["..." if i is None else "" if c[i] != c[i] else text(c[i]) for c in columns]
            for i in visible(len(columns[0]), 24)
        ]

    def __repr__(self) -> str:
        return as_text(self._rows())

    def _repr_html_(self) -> str:
        return as_html(self._rows())
