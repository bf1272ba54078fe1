"""A panel for each term of a fit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.typing import TableLike
from tablekit.models.results.gam import GamFit
from tablekit.models.results.surface import Surface
from tablekit.plot._content import fits, gam_terms, rulers, surfaces, table_terms
from tablekit.plot._content.curves import Curves
from tablekit.plot._content.effects import Effects
from tablekit.plot._content.gam_terms import Panel
from tablekit.plot._content.slices import choose_slice, read_at
from tablekit.plot._drawing.curves import draw_curves
from tablekit.plot._drawing.effects import draw_effects
from tablekit.plot._drawing.maps import draw_field
from tablekit.plot._drawing.panels import HEIGHT, panels_for
from tablekit.tables.fit import TableFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE, _MARGINS = 0.14, 0.9  # inches, in a panel with a line of text for each level


def terms(
    fit: GamFit | TableFit | Surface,
    name: Hashable = None,
    *,
    level: float | None = 0.95,
    at: Any = None,
    scaling: str | None = None,
    data: TableLike = None,
    exposure: TableLike = None,
    offset: TableLike = None,
    ax: Axes | Iterable[Axes] | None = None,
) -> Axes | Array:
    """Draw each term of a fit on the link scale, in a panel of its own.

    A slope, or a smooth of one column, is a curve with its band and a rug. A smooth of more is a
    map, blank far from the data. Factors show their effects with intervals: by name, along their
    numbers, or ranked if they are many. A `TableFit` shows each axis's effects and vectors, and a
    fit of one smooth its `surface`.

    Parameters
    ----------
    fit : GamFit, TableFit, SmoothFit or ThinPlateFit
    name : str, optional
        The one term to draw. Those of a `TableFit` are its axes' names, and ``"u1"``, ``"v1"``
        and so on.
    level : float or None
        The coverage of intervals; None for none.
    at : dict, optional
        Positions at which to hold columns, in each smooth that has them. If more than two are
        left, the later ones are held at their middle.
    scaling : str, optional
        For a bilinear fit: draw these `TableFit.scores` in the place of `u` and `v`.
    data, exposure, offset : optional
        What a saved fit has left behind, if you want to see where the data lie. A `GamFit` needs
        only the first.
    ax : matplotlib.axes.Axes, or one for each panel, optional

    Returns
    -------
    matplotlib.axes.Axes or ndarray
        The axes of the named term, or a flat array with those of every panel.

    Examples
    --------
    >>> fit = tk.gam(tk.datasets.serpentine(), "yield", ["rep", tk.te("row", "col", k=5)])
    >>> [ax.get_title() for ax in tk.plot.terms(fit)]
    ['rep', 'te(row, col)']
    >>> tk.plot.terms(tk.bilinear(tk.datasets.city_temperatures()), "v1").get_ylabel()
    'city'
    """
    fits.require_fit(fit)
    level = None if level is None else checks.probability("level", level)
    if scaling is not None and not (isinstance(fit, TableFit) and len(fit.d)):
        raise ValueError("scaling is for the components of a bilinear fit; leave it out")
    if isinstance(fit, TableFit):
        if at is not None or data is not None:
            raise ValueError("at and data are for smooths; with the fit of a table, leave them out")
        panels: list[Panel] = list(table_terms.panels_of(fit, name, level, scaling))
    elif isinstance(fit, GamFit):
        panels = _of_gam(fit, name, level, read_at(at), data)
    else:
        panels = [_of_smooth(fit, name, level, at, fits.Given(data, exposure, offset))]
    if not panels:
        raise ValueError("fit has no terms to draw; see plot.check for its residuals")

    axes = panels_for(ax, list(map(_height, panels)))
    for own, panel in zip(axes, panels):
        if isinstance(panel, Effects):
            draw_effects(own, panel)
        elif isinstance(panel, Curves):
            draw_curves(own, panel)
        else:
            draw_field(own, panel)
    return axes if name is None else axes[0]


def _of_gam(
    fit: GamFit, name: Hashable, level: float | None, at: Mapping[Hashable, Any], data: TableLike
) -> list[Panel]:
    chosen = list(fit.terms.values()) if name is None else [fit[str(getattr(name, "name", name))]]
    smooths = [term for term in chosen if term.kind in ("smooth", "own")]
    names = {term: (*term.columns, term.by)[: len(term.domain)] for term in smooths}
    known = list(dict.fromkeys(one for own in names.values() if len(own) > 1 for one in own))
    if unknown := [key for key in at if key not in known]:
        raise ValueError(f"at names {unknown[0]!r}, but the columns that can be held are {known}")
    placed = any(term.kind not in ("fe", "re") for term in chosen)
    coordinates = fit.coordinates(data) if placed and (data is not None or fit.has_data) else ()
    request = gam_terms.Request(fits.family_of(fit), coordinates, level, at, name is not None)
    return [panel for term in chosen for panel in gam_terms.panels_of(term, request)]


def _of_smooth(
    fit: Surface, name: Hashable, level: float | None, at: Any, given: fits.Given
) -> Panel:
    if name is not None:
        raise ValueError(f"a {type(fit).__name__} has one term, without a name; leave name out")
    view = surfaces.View(what="mean", link=True, log=False, level=level)
    return surfaces.smooth_picture(
        fit, given, choose_slice(rulers.of_smooth(fit), fit.names, at), view
    )


def _height(panel: Panel) -> float:
    if isinstance(panel, Effects) and panel.layout == "named":
        return max(HEIGHT, _MARGINS + _LINE * len(panel.values))
    return HEIGHT
