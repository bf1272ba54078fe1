"""Random terms whose variances the data cannot give."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Binomial
from tablekit._core.losses.loss import Loss
from tablekit.engine.levels.nesting import Nesting
from tablekit.terms.random import Random
from tablekit.terms.term import Term


def _alike(one: Random, other: Random, nesting: Nesting) -> bool:
    same_size = np.count_nonzero(one.levels.counts) == np.count_nonzero(other.levels.counts)
    return same_size and nesting.parents(one.levels, other.levels) is not None


def require_estimable(terms: Sequence[Term], nesting: Nesting, family: Loss) -> None:
    chosen = [term for term in terms if term.random and term.variance is None]
    for term in chosen:
        if term.grouping and np.count_nonzero(term.grouping.counts) < 2:
            raise ValueError(
                f"the random term {term.name} has one level, so it has no variance; drop it"
            )
    # The noise of a single count or proportion is known, so a level's own can be told from it.
    binary = isinstance(family, Binomial) and nesting.source.weights is None
    plain = [term for term in chosen if isinstance(term, Random)]
    for term in plain if family.n_dispersions or binary else ():
        if term.levels.counts.max() == 1:
            raise ValueError(
                f"each level of the random term {term.name} has one observation, so it cannot be "
                "told from the residual; drop it"
            )
    for one, other in combinations((term for term in plain if not term.curve), 2):
        if _alike(one, other, nesting):
            raise ValueError(
                f"the random terms {one.name} and {other.name} group the observations alike, so "
                "their variances cannot be told apart; drop one"
            )


def require_own_share(term: Term, variances: Array) -> None:
    """Random curves may leave their levels or slopes to fixed terms."""
    inner, hidden = getattr(term, "inner", term), np.isnan(variances)
    if isinstance(inner, Random) and hidden.reshape(len(inner.strata), -1).all(axis=1).any():
        within = "" if hidden.all() else ", for one of the labels of its by"
        raise ValueError(
            f"the fixed terms take up every difference between the levels of the random term "
            f"{term.name}{within}, so it has no variance; drop it, or make those terms random"
        )
