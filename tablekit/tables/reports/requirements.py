"""What a fit must be, for a report on its rows and columns to mean anything."""

from dataclasses import replace

import numpy as np

from tablekit.tables.inference.fit import Inference
from tablekit.tables.model import OPEN, Model


def is_plain(fit: Inference) -> bool:
    """Whether it is an unpenalised fit of a complete table, whatever its main effects."""
    return replace(fit, _model=fit._model._replace(main="both"))._is_balanced


def require_comparable(fit: Inference, what: str) -> None:
    """Two axes, and data that fix every row against every column."""
    if (count := len(fit._axes.shape)) != 2:
        raise ValueError(
            f"{what} needs a table of rows and columns, and this has {count} "
            f"{'axis' if count == 1 else 'axes'}; fit a table with two"
        )
    if not _has_open_cells(fit._model):
        return
    if fit.n_components > 1:
        raise ValueError(
            f"{what} compares all rows in all columns, but the cells fall into "
            f"{fit.n_components} blocks that share no level; fit each block by itself"
        )
    raise ValueError(
        f"{what} needs every score, but the cells overlap too little to determine them; "
        "use ridge='auto' or a lower rank"
    )


def require_errors(fit: Inference, what: str) -> None:
    if fit._model.method == "median polish":
        raise ValueError(f"{what} needs standard errors, which a median polish lacks; use additive")
    stored = "statistics" in fit._known and (is_plain(fit) or "errors" in fit._known)
    if fit._table is None and not stored:
        raise ValueError(
            f"{what} needs sums of the data, which this saved fit lacks; use standard_errors "
            "once before saving a large fit, or fit again"
        )


def _has_open_cells(model: Model) -> bool:
    """Among the levels that are reported. The factors tell, so the table is never formed."""
    if (null := model.ambiguity) is None:
        return False
    rows, columns = (model.determined(axis) for axis in (0, 1))
    left = np.vstack([null.overall + null.effects[0], np.ones(len(rows)), *null.factors[:1]])
    right = np.vstack([np.ones(len(columns)), null.effects[1], *null.factors[1:]])
    moved = np.linalg.qr(right[:, columns].T, "r") @ left[:, rows]
    return bool((np.sum(moved**2, axis=0) > OPEN**2 * np.count_nonzero(columns)).any())
