"""Small data sets: three tables from Tom Minka's 2001 lecture, wheat trials and death rates."""

import csv
from importlib.resources import files

import numpy as np

from tablekit._core.table import Table
from tablekit._core.typing import Array

__all__ = [
    "bilinear_example",
    "city_temperatures",
    "danish_mortality",
    "phones",
    "serpentine",
    "winter_wheat",
]


def _rows(name: str) -> list[list[str]]:
    return list(csv.reader(files(__name__).joinpath(f"{name}.csv").read_text("utf-8").splitlines()))


def _read(name: str, axis_names: tuple[str, str]) -> Table:
    header, *rows = _rows(name)
    labels = [
        [int(label) if label.isdigit() else label for label in axis]
        for axis in ([row[0] for row in rows], header[1:])
    ]
    return Table([list(map(float, row[1:])) for row in rows], labels=labels, names=axis_names)


def _columns(name: str, kinds: dict[str, type]) -> dict[str, Array]:
    return {key: np.array(list(map(kinds[key], values))) for key, *values in zip(*_rows(name))}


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
    return _columns("serpentine", {"col": int, "row": int, "rep": str, "gen": str, "yield": float})


def winter_wheat() -> dict[str, Array]:
    """The mean yields of 18 varieties of winter wheat at nine sites in Ontario, in 1993.

    From Yan and Kang (2003), by way of the R package agridat, under the MIT licence
    (see ``winter_wheat.LICENSE`` in this package's folder).

    Returns
    -------
    dict of arrays
        ``gen`` (variety), ``env`` (site) and ``yield`` (tonnes per hectare).
    """
    return _columns("winter_wheat", {"gen": str, "env": str, "yield": float})


def danish_mortality() -> dict[str, Array]:
    """Deaths of Danish men aged 30 to 95, in each year from 1974 to 2012.

    Own calculations based on data from Statistics Denmark, which allows reuse with credit
    (see ``danish_mortality.LICENSE`` in this package's folder).

    Returns
    -------
    dict of arrays
        ``age``, ``year``, ``deaths`` and ``exposure``: the years lived, taken as the mean of the
        numbers alive at that age at the start and the end of the year.
    """
    return _columns("danish_mortality", {"age": int, "year": int, "deaths": int, "exposure": float})
