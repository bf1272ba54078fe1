"""Pictures of a smooth, or of the table that it smooths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tablekit._core import checks
from tablekit._core.fit import Fit
from tablekit._core.table import as_table
from tablekit._core.typing import TableLike
from tablekit.models.results.gam import GamFit
from tablekit.models.results.surface import Surface
from tablekit.plot._content.curves import Curves
from tablekit.plot._content.surfaces import View, smooth_picture, table_picture
from tablekit.plot._data.fits import Given
from tablekit.plot._data.rulers import of_smooth, of_table
from tablekit.plot._data.slices import choose_slice
from tablekit.plot._drawing import canvas
from tablekit.plot._drawing.curves import draw_curves
from tablekit.plot._drawing.maps import draw_field, pixels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def surface(
    fit_or_table: TableLike,
    *,
    at: Any = None,
    level: float | None = 0.95,
    link: bool = False,
    what: str = "mean",
    log: bool | None = None,
    data: TableLike = None,
    exposure: TableLike = None,
    offset: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a smooth, or a table as it stands.

    One axis gives a curve with its interval and the data. Two give a map, blank where the fit is
    not `supported`; or, if one is a `Factor` with at most 30 levels, a curve for each level.
    A table's first axis runs up or down the map, and the first column of points across it,
    but latitude is always vertical. Colours span the values where there are data.
    Counts are drawn per unit of exposure, and data with any offset taken out.
    A huge table is averaged over neighbouring cells.

    Parameters
    ----------
    fit_or_table : SmoothFit, ThinPlateFit or table_like
    at : dict, optional
        Positions at which to hold axes, by axis name or number. If more than two axes are left,
        all but latitude and longitude, or else the first two, are held at their middle.
        The title tells the slice.
    level : float or None
        The coverage of a curve's interval; None for no interval.
    link : bool
        Draw the linear predictor in place of the mean.
    what : {"mean", "standard_error"}
    log : bool, optional
        Whether heights or colours are on a log scale. By default they are for a fit with a log
        link, a table with exposure, and a table or proportions that span decades.
    data, exposure, offset : optional
        What a saved fit has left behind, if you want to see the data too.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> fit = tk.smooth_table(np.log(tk.datasets.phones()), bases=[tk.Factor(), tk.Cubic(4)])
    >>> len(tk.plot.surface(fit).lines)
    7
    >>> tk.plot.surface(fit, at={"continent": "Asia"}).get_title()
    'continent = Asia'
    """
    level = None if level is None else checks.probability("level", level)
    view = View(checks.choice("what", what, ("mean", "standard_error")), link, log, level)
    if isinstance(fit_or_table, Surface):
        cut = choose_slice(of_smooth(fit_or_table), fit_or_table.names, at)
        shown = smooth_picture(fit_or_table, Given(data, exposure, offset), cut, view)
        ax = canvas.axes_for(ax)
    elif isinstance(fit_or_table, Fit):
        gam = isinstance(fit_or_table, GamFit)
        raise TypeError(
            f"fit_or_table must be a smooth or a table, not a {type(fit_or_table).__name__}; "
            + ("use plot.terms" if gam else "draw a table of its values, such as fit.fitted()")
        )
    elif data is not None or exposure is not None or offset is not None:
        raise ValueError(
            "data, exposure and offset are for a saved fit; with a table, leave them out"
        )
    elif link or what != "mean":
        raise ValueError("link and what are for a fit; smooth the table first, or use log=True")
    else:
        table = as_table(fit_or_table)
        cut = choose_slice(of_table(table), table.names, at)
        ax = canvas.axes_for(ax)
        shown = table_picture(table, cut, log, pixels(ax))
    if isinstance(shown, Curves):
        draw_curves(ax, shown)
    else:
        draw_field(ax, shown)
    return ax
