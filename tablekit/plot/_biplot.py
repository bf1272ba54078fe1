"""The biplot of a bilinear fit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit.plot._content.scales import on_link_scale
from tablekit.plot._content.table_terms import shares_of
from tablekit.plot._content.winners import Winners, winners_of
from tablekit.plot._data.fits import family_of
from tablekit.plot._data.rulers import of_table
from tablekit.plot._data.thinning import MOST_DOTS, with_largest
from tablekit.plot._drawing import canvas
from tablekit.tables.fit import TableFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

_MOST_LABELS = 30  # for each axis
_COLOURS = ("C0", "C3")
_ARROWS: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "alpha": 0.7}
_ARROWS |= {"units": "inches", "width": 0.011, "headwidth": 6, "headlength": 8, "headaxislength": 7}


def biplot(
    fit: TableFit,
    *,
    components: int | Iterable[int] | None = None,
    scaling: str = "symmetric",
    winners: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows of a bilinear fit as points and its columns as vectors, by their scores.

    With two components the axes have one scale, and the inner product of a row and a column is
    their interaction. With one, each level's score is drawn against its mean fitted value.
    Each axis gives its component's share of the variation that the effects leave, or says that
    the ridge has shrunk it to zero.
    Of many levels, those with the largest scores are labelled.

    Parameters
    ----------
    fit : TableFit
        From `bilinear`, with a rank of at least 1.
    components : int or pair of int, optional
        Numbered from 1. By default the first two, or the only one.
    scaling : {"symmetric", "rows", "columns", "sum", "mean"}
        As in `TableFit.scores`.
    winners : bool
        Join the outermost rows in a polygon, and divide the plane into a sector for each. A row
        has the largest product in the columns of its sector. With ``main="columns"`` that makes it
        the highest there, as far as these two components tell.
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
    plane = len(chosen) == 2
    if winners and not plane:
        raise ValueError("winners=True needs two components; fit a rank of 2 or more, and draw two")
    scores = [np.asarray(one)[:, chosen] for one in fit.scores(scaling)]
    points, names = scores, _component_names(fit, chosen)
    if not plane:
        points = [np.column_stack([_means(fit, axis), scores[axis]]) for axis in (0, 1)]
        names.insert(0, on_link_scale("mean fitted value", family_of(fit)))
    polygon = winners_of(points[0]) if winners else None
    labelled = [_farthest(own, place) for own, place in zip(scores, points)]
    if polygon:
        labelled[0] = np.r_[polygon.rows, labelled[0][~np.isin(labelled[0], polygon.rows)]]

    ax = canvas.axes_for(ax)
    from tablekit.plot._drawing.labels import label_points  # needs Matplotlib

    handles, notes = [], []
    for own, labels, picked, colour, marker in zip(points, fit.labels, labelled, _COLOURS, "o^"):
        known = own[np.isfinite(own).all(axis=1)]
        handles.append(canvas.dots(ax, *_thinned(known).T, color=colour, marker=marker))
        notes += [(own[i], labels[i], colour) for i in picked]
    if plane:
        few = len(points[1]) <= _MOST_LABELS
        _vectors(ax, points[1][labelled[1][: None if few else _MOST_LABELS // 3]], handles[1])
        ax.set_aspect("equal", adjustable="box" if _shared(ax) else "datalim")
    if polygon:
        _polygon(ax, points, polygon)
    else:
        canvas.zero_line(ax)
        if plane:
            canvas.zero_line(ax, vertical=True)
    # Room for labels; equal scales would eat into mere margins.
    ax.update_datalim(ax.dataLim.expanded(1.16, 1.12).get_points())
    ax.autoscale_view()
    canvas.name_axes(ax, *names)
    _legend(ax, handles, [ruler.name for ruler in of_table(fit)])
    places, texts, colours = zip(*notes)
    label_points(ax, np.array(places), texts, colours, outward=plane)
    return ax


def _component_names(fit: TableFit, chosen: list[int]) -> list[str]:
    shares, whole = shares_of(fit)
    sizes = [
        f"{share:.1%} of {whole}" if d else "shrunk to zero" for share, d in zip(shares, fit.d)
    ]
    return [f"component {k + 1} ({sizes[k]})" for k in chosen]


def _farthest(scores: Array, points: Array) -> Array:
    """The levels to label, which are those with the largest scores."""
    known = np.flatnonzero(np.isfinite(points).all(axis=1))
    most = _MOST_LABELS if len(known) <= 2 * _MOST_LABELS else _MOST_LABELS // 3
    return known[np.argsort(-np.linalg.norm(scores[known], axis=1))[:most]]


def _thinned(points: Array) -> Array:
    """Of too many to see, the outermost and an even share of the rest."""
    if len(points) <= MOST_DOTS:
        return points
    spread = np.linalg.norm((points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300), axis=1)
    return points[with_largest(spread)]


def _vectors(ax: Axes, tips: Array, dots: PathCollection) -> None:
    if len(tips) == len(np.asarray(dots.get_offsets())):
        dots.set_sizes([0])  # each has an arrowhead in its place
    ax.quiver(*np.zeros_like(tips.T), *tips.T, color=_COLOURS[1], **_ARROWS)


def _polygon(ax: Axes, points: list[Array], polygon: Winners) -> None:
    corners = points[0][np.r_[polygon.rows, polygon.rows[0]]]
    ax.plot(*corners.T, color=_COLOURS[0], linewidth=1, zorder=0.9)
    # The borders run off the axes, and must not widen them.
    reach = 10 * max(np.nanmax(np.abs(own)) for own in points)
    rays = [np.outer([0, reach], border) for border in polygon.borders]
    canvas.add_lines(ax, rays, autolim=False, colors="0.45", linewidths=0.7, linestyles="--")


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
    vectors = [np.asarray((fit.u, fit.v)[a]) for a in (axis, 1 - axis)]
    known = np.isfinite(other) & np.isfinite(vectors[1]).all(axis=1)
    product = vectors[0] @ (fit.d * vectors[1][known].mean(axis=0))
    return np.asarray(np.nan_to_num(fit.overall) + own + other[known].mean() + product)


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
