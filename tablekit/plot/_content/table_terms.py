"""The effects and vectors of a table's fit, and each component's share of the variation."""

from collections.abc import Hashable

import numpy as np

from tablekit._core.checks import Array
from tablekit.plot._content import fits
from tablekit.plot._content.effects import Effects, arranged, layout_for, reach_of
from tablekit.plot._content.rulers import of_table
from tablekit.plot._content.scales import on_link_scale
from tablekit.tables.fit import TableFit

_MOST_SUMMED = 2**20  # observations behind the shares


def panels_of(
    fit: TableFit, name: Hashable, level: float | None, scaling: str | None
) -> list[Effects]:
    """Axis by axis. Effects that the model lacks, and components that are zero, have none."""
    rank, rulers = np.count_nonzero(fit.d), of_table(fit)
    sides = () if not rank else (fit.u, fit.v) if scaling is None else fit.scores(scaling)
    # Each panel's title, axis, values, and component if it has one.
    parts: list[tuple[str, int, Array, int]] = []
    for axis, effects in enumerate(map(np.asarray, fit.effects)):
        if not len(fit.d) or np.nan_to_num(effects).any():
            parts.append((rulers[axis].name, axis, effects, 0))
        vectors = np.asarray(sides[axis]).T[:rank] if rank else np.empty((0, 0))
        parts += [(f"{'uv'[axis]}{k}", axis, vector, k) for k, vector in enumerate(vectors, 1)]
    layouts = [layout_for(r, [part[2] for part in parts if part[1] == r.axis]) for r in rulers]
    if name is not None:
        titles = [part[0] for part in parts]
        if str(name) not in titles:
            raise KeyError(f"the fit has no term {name!r}; it has {titles}")
        parts = [parts[titles.index(str(name))]]
    panels = []
    for title, axis, values, k in parts:
        quantity, reach = f"{'vector' if scaling is None else 'score'} of component {k}", None
        if not k:
            quantity = on_link_scale("effect", fits.family_of(fit))
            reach = None if level is None else reach_of(fits.errors_of_effects(fit, axis), level)
        ruler, labels = rulers[axis], fit.labels[axis]
        panels.append(arranged(title, quantity, ruler, layouts[axis], labels, values, reach))
    return panels


def shares_of(fit: TableFit) -> tuple[Array, str]:
    """What each component in turn removes from a sum of squares, and the name of that sum.

    It is the sum that the effects leave in the observed cells, less any among replicates; on the
    link scale, with the fit's working weights. Without the data only the product's is known.
    """
    if not fits.has_data(fit, fits.Given()):
        return fit.d**2 / (fit.d @ fit.d or 1), "the product"
    seen, family = fits.observe(fit, fits.Given(), "working", _MOST_SUMMED), fits.family_of(fit)
    with np.errstate(all="ignore"):
        weights = np.nan_to_num(family.link.slope(seen.fitted) ** 2 / family.variance(seen.fitted))
    weights = weights if seen.weights is None else weights * seen.weights
    shape = tuple(map(len, fit.labels))
    cells, which = np.unique_inverse(np.ravel_multi_index(tuple(seen.coordinates), shape))
    totals = np.bincount(which, weights)
    left = np.bincount(which, weights * seen.residuals) / np.where(totals > 0, totals, 1)
    rows, columns = np.unravel_index(cells, shape)
    u, v = (np.nan_to_num(np.asarray(side)).T for side in (fit.u, fit.v))
    squares = [totals @ left**2]
    for k in reversed(range(len(fit.d))):
        left += fit.d[k] * u[k, rows] * v[k, columns]
        squares.append(totals @ left**2)
    return (np.diff(squares)[::-1] / (squares[-1] or 1)).clip(0), "variation"
