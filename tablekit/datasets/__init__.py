"""Three small tables, from Tom Minka's 2001 lecture on the bilinear extension."""

import csv
from importlib.resources import files

from tablekit._core.table import Table

__all__ = ["bilinear_example", "city_temperatures", "phones"]


def _read(name: str, axis_names: tuple[str, str]) -> Table:
    lines = files(__name__).joinpath(f"{name}.csv").read_text("utf-8").splitlines()
    header, *rows = csv.reader(lines)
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
