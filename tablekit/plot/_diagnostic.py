"""Tukey's diagnostic plot."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.typing import TableLike
from tablekit.plot._content.fits import Given, observe, table_of
from tablekit.plot._drawing import canvas
from tablekit.tables.fit import TableFit
from tablekit.tables.nonadditivity import nonadditivity

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(NamedTuple):
    values: Array
    residuals: Array
    slope: float


def diagnostic(fit: TableFit, *, data: TableLike = None, ax: Axes | None = None) -> Axes:
    """Draw residuals against Tukey's comparison values, ``a_i b_j / m``.

    If the points follow a line, raising the data to the power ``1 - slope`` (0 means the
    logarithm) makes them more additive. The line is by least squares, and agrees with
    `nonadditivity`; for a median polish or a robust fit it is by least absolute deviations.
    With more axes, comparison values add up over each pair. At most 20,000 points are shown.

    Parameters
    ----------
    fit : TableFit
        A bilinear fit shows the slope that its product has left, and suggests no power.
    data : table_like, optional
        What a saved fit has left behind.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = tk.plot.diagnostic(tk.additive(tk.datasets.phones()))
    >>> ax.lines[0].get_label()
    'slope 0.89, suggested power 0.11'
    """
    _check(fit)
    shown = _comparison(fit, Given(data))
    caption = f"slope {round(shown.slope, 2) + 0.0:.2f}"
    if not len(fit.d):
        caption += f", suggested power {round(1 - shown.slope, 2) + 0.0:.2f}"

    ax = canvas.axes_for(ax)
    canvas.dots(ax, shown.values, shown.residuals)
    ends = np.array([shown.values.min(), shown.values.max()])
    ax.plot(ends, shown.slope * ends, color="C3", linewidth=1.2, label=caption)
    canvas.zero_line(ax)
    canvas.name_axes(ax, "comparison value", "residual")
    ax.locator_params(axis="x", nbins=5)
    ax.legend(**canvas.LEGEND)
    return ax


def _check(fit: object) -> None:
    if not isinstance(fit, TableFit):
        raise TypeError(
            f"fit must be a TableFit, not {type(fit).__name__}; "
            "pass the result of tk.additive or tk.median_polish"
        )
    model = fit._model
    if len(fit.names) < 2 or model.main != "both" or not model.family.linear:
        raise ValueError(
            "fit needs row and column effects on the scale of the data; "
            "use tk.additive or tk.median_polish on a table with two or more axes"
        )
    largest = max(np.nanmax(np.abs(effect)) for effect in model.mains.effects)
    if abs(model.mains.overall) <= 1e-10 * largest:
        raise ValueError(
            "fit has an overall value of 0, which comparison values divide by; "
            "fit the data before they are centred"
        )


def _comparison(fit: TableFit, given: Given) -> Comparison:
    model, table, seen = fit._model, table_of(fit, given), observe(fit, given, "response")
    codes, residuals = seen.coordinates, seen.residuals
    weights = np.ones(len(residuals)) if seen.weights is None else seen.weights
    effects = [effect[code] for effect, code in zip(model.mains.effects, codes)]
    x = np.sum([a * b for a, b in combinations(effects, 2)], axis=0) / model.mains.overall
    if np.abs(x).max() <= 1e-12 * abs(model.mains.overall):
        slope = 0.0
    elif model.method in ("median polish", "robust bilinear"):
        slope = _resistant_slope(x, residuals, weights)
    elif not len(fit.d) and len(effects) == 2 and fit.n_obs > sum(table.shape):
        slope = 1 - nonadditivity(table).power  # from every cell, and adjusted for any gaps
    else:
        slope = float((weights * x) @ residuals / ((weights * x) @ x))
    return Comparison(x, residuals, slope)


def _resistant_slope(x: Array, y: Array, weights: Array) -> float:
    """Least absolute deviations through the origin, which is a weighted median of ratios."""
    kept = x != 0
    ratios, ratio_weights = y[kept] / x[kept], (weights * np.abs(x))[kept]
    return float(np.quantile(ratios, 0.5, weights=ratio_weights, method="inverted_cdf"))
