"""The profile plot."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tablekit._core import checks, display
from tablekit._core.checks import Array
from tablekit._core.typing import TableLike
from tablekit.plot._content.profile_lines import Profile, profile_of
from tablekit.plot._data.thinning import MOST_LINES
from tablekit.plot._drawing import canvas
from tablekit.tables.low_rank.solve import two_way

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HIGHLIGHTED = 8  # lines of a crowd


def profile(
    table: TableLike,
    *,
    standardize: bool = False,
    median: bool = False,
    lines: str = "rows",
    order: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Draw one labelled line per row, with the columns placed to make the lines straight.

    Raw, the columns sit at their centres, and an additive table gives parallel lines.
    Standardized, the centres are subtracted and the columns sit at the bilinear fit's `v`:
    an additive table gives horizontal lines, and a bilinear one straight lines that fan out.

    Replicates are averaged, and a dotted line bridges a missing cell. Beyond 30 lines only a few
    have colours and labels; beyond 10,000 lines or 200,000 cells, the table is thinned.

    Parameters
    ----------
    table : table_like
        Two axes; dense, long or sparse.
    standardize : bool
    median : bool
        Take the centres from median polish and `v` from the robust fit, so that an outlier
        moves no point but its own.
    lines : {"rows", "columns"}
        With ``"columns"``, the profile of the transposed table.
    order : {"auto", "given"}
        ``"given"`` keeps the columns' own order, at equal spacing.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = tk.plot.profile(tk.datasets.city_temperatures(), standardize=True)
    >>> len(ax.lines), ax.lines[0].get_label(), ax.get_xticklabels()[-1].get_text()
    (12, 'Jan', 'Caribou')
    """
    flipped = checks.choice("lines", lines, ("rows", "columns")) == "columns"
    given = checks.choice("order", order, ("auto", "given")) == "given"
    table = two_way(table)
    row, column = (table._axes.name(axis) for axis in ((1, 0) if flipped else (0, 1)))
    shown = profile_of(table.T if flipped else table, standardize, median, given)

    ax = canvas.axes_for(ax)
    from tablekit.plot._drawing.labels import label_ends, label_ticks  # needs Matplotlib

    labelled, colours = (_draw_few if len(shown.y) <= MOST_LINES else _draw_many)(ax, shown)
    ends = np.array([_present(shown.x, shown.y[i])[-1] for i in labelled])
    label_ends(ax, ends, shown.rows[labelled], colours)
    label_ticks(ax.xaxis, shown.x, shown.columns, uneven=True)
    canvas.name_axes(
        ax,
        f"{column}, placed by {shown.spacing}" if shown.spacing else column,
        f"value less {column} {'median' if median else 'mean'}" if standardize else "value",
    )
    if len(shown.y) < shown.n_rows:
        ax.set_title(f"{row}: {len(shown.y):,} of {shown.n_rows:,}", loc="right", **canvas.PLAIN)
    return ax


def _present(x: Array, y: Array) -> Array:
    return np.column_stack([x, y])[~np.isnan(y)]


def _draw_few(ax: Axes, shown: Profile) -> tuple[Array, list[str]]:
    colours = [f"C{i}" for i in range(len(shown.y))]
    for i, (y, label) in enumerate(zip(shown.y, shown.rows)):
        marker = "osD"[i // 10] if len(y) <= 40 else ""  # the colours repeat after ten
        name, color = display.text(label), colours[i]
        ax.plot(shown.x, y, label=name, color=color, linewidth=1.2, marker=marker, markersize=3)
    gappy = np.flatnonzero(np.isnan(shown.y).any(axis=1))
    if len(gappy):
        bridges = [_present(shown.x, shown.y[i]) for i in gappy]
        own = [colours[i] for i in gappy]
        canvas.add_lines(ax, bridges, colors=own, linewidths=0.9, linestyles=":")
    return np.arange(len(shown.y)), colours


def _draw_many(ax: Axes, shown: Profile) -> tuple[Array, list[str]]:
    lines = [_present(shown.x, y) for y in shown.y]
    by_height = np.argsort([line[-1, 1] for line in lines])
    # Labels are spread over the heights, not the ranks, which crowd in the middle.
    heights = np.array([lines[i][-1, 1] for i in by_height])
    targets = np.linspace(heights[0], heights[-1], _HIGHLIGHTED)
    offsets = heights - targets[:, None]
    nearest = np.abs(offsets).argmin(axis=1)
    labelled = np.unique(by_height[nearest])
    colours = [f"C{i + (i > 6)}" for i in range(len(labelled))]  # C7 is grey
    crowd = np.setdiff1d(by_height, labelled)
    faint = (0.35, 0.35, 0.35, float(np.clip(3 / np.sqrt(len(crowd)), 0.04, 0.4)))
    canvas.add_lines(
        ax,
        [lines[i] for i in (*crowd, *labelled)],
        colors=[faint] * len(crowd) + colours,
        linewidths=[0.6] * len(crowd) + [1.4] * len(labelled),
        rasterized=len(crowd) > 1000,
    )
    lone = [line[0] for line in lines if len(line) == 1]
    if lone:
        canvas.dots(ax, *np.transpose(lone), color=canvas.GREY)
    return labelled, colours
