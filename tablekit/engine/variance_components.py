"""Where the search for the variances of random terms starts, and how far it may go."""

from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.solvers.protocol import AnyEquations
from tablekit.terms.term import Ridges


class Starts(NamedTuple):
    """For each `lam` of a model. Those that are not variances have NaN, and a count of zero."""

    rho: Array
    counts: Array  # of the coefficients that it holds


def _information(ridges: Ridges, diagonal: Array, n_lam: int) -> Array:
    """The `lam` at which the data can just tell a variance from zero."""
    return np.sqrt(ridges.summed((diagonal / ridges.sizes) ** 2, n_lam)).clip(1e-150)


def log_range(ridges: Ridges, diagonal: Array, n_lam: int) -> tuple[Array, Array]:
    """As in `Model`. The search goes on to a variance 1e10 times a level's error, and to 1e-7."""
    information = _information(ridges, diagonal, n_lam)
    typical = information**2 / ridges.summed(diagonal / ridges.sizes, n_lam).clip(1e-150)
    return np.log(typical) - 7, np.log(information) + 2


def by_moments(
    ridges: Ridges, diagonal: Array, rhs: Array, equations: AnyEquations, n_lam: int
) -> tuple[Array, Array, Array]:
    """Each variance, and the noise, from a one-way analysis; and the `lam` of the faintest."""
    seen, mean_square = diagonal > 0, equations.squares / equations.n_obs + 1e-300
    between = ridges.summed(rhs**2 / np.where(seen, diagonal, 1), n_lam)
    counts = ridges.summed(seen, n_lam)
    freedom = np.maximum(equations.n_obs - counts, 1)
    within = (equations.squares - between) / freedom
    noise = np.where(counts < equations.n_obs, within.clip(1e-3 * mean_square), mean_square / 2)
    variances = (between - counts * noise) / ridges.summed(diagonal / ridges.sizes, n_lam).clip(
        1e-150
    )
    return variances, noise, _information(ridges, diagonal, n_lam)
