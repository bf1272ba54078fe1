"""Later columns of a table, from a random walk with drift in its column terms."""

from tablekit.tables.inference.fit import Inference


class Forecast:
    """Later columns of a table."""


def forecast(fit: Inference, steps: int, level: float) -> Forecast:
    raise NotImplementedError
