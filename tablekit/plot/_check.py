"""Pictures of whether a fit's assumptions hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tablekit._core.checks import Array
from tablekit._core.typing import TableLike
from tablekit.models.results.gam import GamFit
from tablekit.models.results.surface import Surface
from tablekit.plot._content import fits, rulers
from tablekit.plot._content.checks import Scatter, against_fitted, quantiles_of, with_trend
from tablekit.plot._content.rulers import Ruler
from tablekit.plot._drawing.checks import draw_quantiles, draw_scatter
from tablekit.plot._drawing.panels import HEIGHT, panels_for
from tablekit.tables.fit import TableFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST = 2**20  # observations
_MOST_OF_THIN_PLATE = 50_000  # each of which costs a distance to every knot


def check(
    fit: GamFit | TableFit | Surface,
    *,
    kind: str | None = None,
    data: TableLike = None,
    exposure: TableLike = None,
    offset: TableLike = None,
    ax: Iterable[Axes] | None = None,
) -> Array:
    """Draw a quantile plot of the residuals, and residuals against fitted values and columns.

    The quantiles are compared with a normal's or, for other families, with those of data that are
    simulated from the fit. The other panels have a line through the mean residual in each bin.
    There is one for each smoothed column; for a `TableFit`, for each axis of numbers or dates.

    Parameters
    ----------
    fit : GamFit, TableFit, SmoothFit or ThinPlateFit
    kind : {"deviance", "pearson", "working", "response"}, optional
        By default deviance residuals, which for a Gaussian fit without weights are the plain ones.
    data, exposure, offset : optional
        What a saved fit has left behind, as in its `residuals`.
    ax : sequence of matplotlib.axes.Axes, optional
        One for each panel.

    Returns
    -------
    ndarray of matplotlib.axes.Axes

    Examples
    --------
    >>> fit = tk.gam(tk.datasets.serpentine(), "yield", ["rep", tk.te("row", "col", k=5)])
    >>> [ax.get_xlabel() for ax in tk.plot.check(fit)]
    ['normal quantile', 'fitted value', 'row', 'col']
    """
    fits.require_fit(fit)
    chosen, family = fits.residual_kind(fit, kind or "deviance"), fits.family_of(fit)
    size = _MOST_OF_THIN_PLATE if _has_thin_plate(fit) else _MOST
    seen = fits.observe(fit, fits.Given(data, exposure, offset), chosen, size)
    name = fits.residual_name("response" if family.linear and seen.weights is None else chosen)
    quantiles = quantiles_of(seen, family, chosen, name)
    clouds = [against_fitted(seen, family, name)] + [
        Scatter(name, fits.coordinates_along(fit, seen, ruler), seen.residuals, ruler)
        for ruler in _columns(fit)
    ]

    axes = panels_for(ax, [HEIGHT] * (1 + len(clouds)))
    draw_quantiles(axes[0], quantiles)
    for own, cloud in zip(axes[1:], clouds):
        draw_scatter(own, with_trend(cloud))
    return axes


def _has_thin_plate(fit: GamFit | TableFit | Surface) -> bool:
    parts = fit.terms.values() if isinstance(fit, GamFit) else [fit]
    return any(isinstance(basis, str) for part in parts for basis in getattr(part, "bases", ()))


def _columns(fit: GamFit | TableFit | Surface) -> list[Ruler]:
    if isinstance(fit, TableFit):
        return [ruler for ruler in rulers.of_table(fit) if ruler.numeric]
    if isinstance(fit, Surface):
        own = rulers.of_smooth(fit)
    else:
        smooths = (term for term in fit.terms.values() if term.kind in ("smooth", "fs", "own"))
        domains = {domain.axis: domain for term in smooths for domain in term.domain}
        own = [rulers.of_domain(domain, fit.names[axis]) for axis, domain in domains.items()]
    return [ruler for ruler in own if not ruler.factor]
