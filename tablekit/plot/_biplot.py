"""The biplot of a bilinear fit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit.plot._drawing import canvas
from tablekit.tables.fit import TableFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

_MOST_LABELS = 30  # for each axis
_COLOURS = ("C0", "C3")


def biplot(
    fit: TableFit,
    *,
    components: int | Iterable[int] | None = None,
    scaling: str = "symmetric",
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows and columns of a bilinear fit as points, by their scores.

    With two components the axes have one scale, and the inner product of a row and a column is
    their interaction. With one, each level's score is drawn against its mean fitted value.
    The axis of a component that the ridge has shrunk to zero says so.
    Of many levels, those with the largest scores are labelled.

    Parameters
    ----------
    fit : TableFit
        From `bilinear`, with a rank of at least 1.
    components : int or pair of int, optional
        Numbered from 1. By default the first two, or the only one.
    scaling : {"symmetric", "rows", "columns", "sum"}
        As in `TableFit.scores`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = tk.plot.biplot(tk.bilinear(tk.datasets.city_temperatures(), 2))
    >>> [len(dots.get_offsets()) for dots in ax.collections[:2]]
    [12, 7]
    """
    chosen = _components(fit, components)
    scores = [np.asarray(one)[:, chosen] for one in fit.scores(scaling)]
    sizes = [
        f"d = {d:.3g}" if k < fit._model.n_kept else "shrunk to zero" for k, d in enumerate(fit.d)
    ]
    names = [f"component {k + 1} ({sizes[k]})" for k in chosen]
    points = scores
    if len(chosen) == 1:
        points = [np.column_stack([_means(fit, axis), scores[axis]]) for axis in (0, 1)]
        names.insert(0, "mean fitted " + ("value" if fit._model.family.linear else "log"))

    ax = canvas.axes_for(ax)
    from tablekit.plot._drawing.labels import label_points  # needs Matplotlib

    handles, notes = [], []
    for axis, (own, colour, marker) in enumerate(zip(points, _COLOURS, "o^")):
        known = np.flatnonzero(np.isfinite(own).all(axis=1))
        handles.append(canvas.dots(ax, *own[known].T, color=colour, marker=marker))
        farthest = known[np.argsort(-np.linalg.norm(scores[axis][known], axis=1))]
        most = _MOST_LABELS if len(known) <= 2 * _MOST_LABELS else _MOST_LABELS // 3
        labels = fit.labels[axis]
        notes += [(own[i], labels[i], colour) for i in farthest[:most]]
    canvas.zero_line(ax)
    if len(chosen) == 2:
        canvas.zero_line(ax, vertical=True)
        ax.set_aspect("equal", adjustable="box" if _shared(ax) else "datalim")
    ax.margins(0.12)
    canvas.name_axes(ax, *names)
    _legend(ax, handles, [fit._axes.name(axis) for axis in (0, 1)])
    places, texts, colours = zip(*notes)
    label_points(ax, np.array(places), texts, colours)
    return ax


def _components(fit: TableFit, components: int | Iterable[int] | None) -> list[int]:
    if not isinstance(fit, TableFit):
        raise TypeError(f"fit must be the result of tk.bilinear, not {type(fit).__name__}")
    rank = len(fit.d)
    if not rank:
        raise ValueError("fit has no components to draw; use tk.bilinear with a rank of 1 or more")
    if components is None:
        return list(range(min(rank, 2)))
    given = components if np.iterable(components) else [components]
    chosen = [checks.integer("components", k, 1) for k in given]
    if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen) or max(chosen) > rank:
        raise ValueError(
            f"components={components!r} must be one number, or two different ones, from 1 to "
            f"the fit's rank of {rank}; for later components, fit a higher rank"
        )
    return [k - 1 for k in chosen]


def _means(fit: TableFit, axis: int) -> Array:
    """Each level's mean fitted value. Without a main effect, the product carries it."""
    own, other = (np.asarray(fit.effects[a]) for a in (axis, 1 - axis))
    vectors = fit._vectors(axis), fit._vectors(1 - axis)
    known = np.isfinite(other) & np.isfinite(vectors[1]).all(axis=1)
    product = vectors[0] @ (fit.d * vectors[1][known].mean(axis=0))
    return np.asarray(fit._model.mains.overall + own + other[known].mean() + product)


def _shared(ax: Axes) -> bool:
    """Matplotlib cannot stretch the limits of axes that share both of them."""
    groups = ax.get_shared_x_axes(), ax.get_shared_y_axes()
    return all(len(group.get_siblings(ax)) > 1 for group in groups)


def _legend(ax: Axes, handles: list[PathCollection], names: list[str]) -> None:
    # Names go in afterwards, because a legend drops those that start with an underscore.
    legend = ax.legend(handles, ["a", "b"], ncols=2, handletextpad=0, **canvas.LEGEND)
    for entry, handle, name in zip(legend.get_texts(), legend.legend_handles, names):
        entry.set(text=canvas.text(name), **canvas.PLAIN)
        cast("PathCollection", handle).set_sizes([18])
