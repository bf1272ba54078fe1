"""Three small tables from Tom Minka's 2001 lecture on the bilinear extension, and a field trial."""

import csv
from importlib.resources import files

import numpy as np

from tablekit._core.table import Table
from tablekit._core.typing import Array

__all__ = ["bilinear_example", "city_temperatures", "phones", "serpentine"]


def _rows(name: str) -> list[list[str]]:
    return list(csv.reader(files(__name__).joinpath(f"{name}.csv").read_text("utf-8").splitlines()))


def _read(name: str, axis_names: tuple[str, str]) -> Table:
    header, *rows = _rows(name)
    labels = [
        [int(label) if label.isdigit() else label for label in axis]
        for axis in ([row[0] for row in rows], header[1:])
    ]
    return Table([list(map(float, row[1:])) for row in rows], labels=labels, names=axis_names)


def city_temperatures() -> Table:
    """Mean temperature (Fahrenheit) by month in seven US cities. From Minka (2001)."""
    return _read("city_temperatures", ("month", "city"))


def phones() -> Table:
    """Telephones (thousands) by continent and year, counted by AT&T. From Minka (2001)."""
    return _read("phones", ("continent", "year"))


def bilinear_example() -> Table:
    """A 5 x 6 table that is bilinear up to rounding. From Minka (2001)."""
    return _read("bilinear_example", ("row", "column"))


def serpentine() -> dict[str, Array]:
    """A wheat trial in South Australia, with 330 plots in 22 rows and 15 columns.

    From Gilmour, Cullis and Verbyla (1997), by way of the R package agridat, under the MIT licence
    (see ``serpentine.LICENSE`` in this package's folder).

    Returns
    -------
    dict of arrays
        Each plot's ``col``, ``row``, ``rep`` (replicate), ``gen`` (variety) and ``yield``.
    """
    kinds = {"col": int, "row": int, "rep": str, "gen": str, "yield": float}
    columns = zip(*_rows("serpentine"))
    return {name: np.array(list(map(kinds[name], values))) for name, *values in columns}
