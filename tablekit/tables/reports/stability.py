"""How high each row of a table is, and how steady across the columns."""

from tablekit._core.display import Report
from tablekit._core.typing import TableLike
from tablekit.tables.inference.fit import Inference


def stability(fit: Inference, data: TableLike, exposure: TableLike) -> Report:
    raise NotImplementedError
