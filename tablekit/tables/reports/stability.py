"""How high each row of a table is, and how steady across the columns."""

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.display import Report
from tablekit._core.losses.loss import Loss
from tablekit._core.sources.blocks import Block
from tablekit._core.threads import serial_blas
from tablekit._core.typing import TableLike
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.fit import Inference
from tablekit.tables.inference.level_sums import coefficients, features
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.model import Model
from tablekit.tables.pooling import pooled
from tablekit.tables.reports.requirements import require_comparable
from tablekit.tables.reports.winners import winners
from tablekit.tables.terms import Data, Evaluator, Terms


def stability(fit: Inference, data: TableLike, exposure: TableLike) -> Report:
    require_comparable(fit, "stability")
    # Weights count only among replicates, which only long data have.
    model, table = fit._model, fit._data(data, exposure, weighted="long" in fit._form)
    with table._naming_cells(), serial_blas:
        cells = Data(table._source, fit._threads)
        if not model.family.linear:
            model.family.check_all(cells.source, "data", cells.workers)
        cells = _on_link_scale(cells, model.family, list(map(np.isinf, model.mains.effects)))
        design = Design.of(cells)
        rows, columns = (model.determined(axis) & design.present[axis] for axis in (0, 1))
        counts, means = design.totals[0].astype(np.int64), _means(model, columns)
        if model.main == "rows":  # the effect of a row with one cell holds that column's level
            rows = rows & (counts > 1)
            means = np.where(counts == 1, np.nan, means)
        return Report(
            {
                "level": np.asarray(fit._axes.levels(0)),
                "mean": means,
                "ecovalence": _ecovalences(cells, design),
                "waas": np.where(rows & (counts > 1), _waas(model), np.nan),
                "wins": _wins(model, rows, columns),
                "count": counts,
            }
        )


def _on_link_scale(data: Data, family: Loss, infinite: list[Array]) -> Data:
    """One value for each cell, all of equal weight."""

    def linked(block: Block) -> Block:
        values = block.values
        if not family.linear:
            rates = family.guess(block) / (1.0 if block.exposure is None else block.exposure)
            values = family.link(rates)
        return block._replace(values=values, weights=None, exposure=None)

    return pooled(data.without_levels(infinite)).through(linked)


def _ecovalences(cells: Data, design: Design) -> Array:
    terms = NormalEquations(cells, design, (0, 1)).solve().terms
    additive = Evaluator.on(cells.source, terms)
    squared = cells.through(lambda block: block._replace(values=additive.residuals(block) ** 2))
    squares, counts = squared.sums(Terms.none(2), [0]).pulls[0][0], design.totals[0]
    # As a mean square, or a row would look steadier for every cell that it lacks.
    return np.asarray(squares * (design.levels[1] - 1) / np.where(counts > 1, counts - 1, np.nan))


def _means(model: Model, columns: Array) -> Array:
    average = coefficients(model, 1)[columns].mean(axis=0)
    effects = model.reported(0, model.mains.effects[0])
    return np.asarray(model.mains.overall + effects + features(model, 1) @ average)


def _waas(model: Model) -> Array | float:
    shares = model.d[: model.n_kept] ** 2
    if not shares.any():
        return np.nan
    scores = coefficients(model, 0)[:, int(MAINS[model.main][0]) :]
    return np.asarray(np.abs(scores) @ shares / shares.sum())


def _wins(model: Model, rows: Array, columns: Array) -> Array:
    """Zero for all if the fit does not tell the rows apart."""
    wins, terms = np.zeros(len(rows), np.int64), coefficients(model, 0)[rows]
    if terms.size:
        leaders = winners(terms, features(model, 0)[columns])
        wins[rows] = np.bincount(leaders, minlength=len(terms))
    return wins
