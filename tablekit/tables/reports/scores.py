"""The ways to divide a fit's components between its rows and its columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array

_ROW_SHARE = {"symmetric": 0.5, "rows": 1.0, "columns": 0.0, "sum": 0.0, "mean": 0.0}


class Scaling(NamedTuple):
    """Rows get ``u * d**share / divisors``, and columns the rest of the product."""

    share: float
    divisors: Array
    totals: Array | None = None  # of each row vector, if the divisors are in proportion to them

    @classmethod
    def named(cls, name: str, u: Array) -> Scaling:
        share = _ROW_SHARE[checks.choice("scaling", name, _ROW_SHARE)]
        if name not in ("sum", "mean"):
            return cls(share, np.ones(u.shape[1]))
        totals = np.nansum(u, axis=0)
        if (np.abs(totals) < 1e-8).any():
            raise ValueError(
                f"scaling={name!r} needs row vectors that do not sum to zero; fit main='rows'"
            )
        counts = np.isfinite(u).sum(axis=0) if name == "mean" else 1
        return cls(share, totals / counts, totals)

    def multipliers(self, d: Array) -> tuple[Array, Array]:
        """Of the row vectors, and of the column vectors."""
        return d**self.share / self.divisors, d ** (1 - self.share) * self.divisors


def scores(d: Array, vectors: Sequence[Array], scaling: str) -> list[Array]:
    """Vectors and scores are levels x components."""
    multipliers = Scaling.named(scaling, vectors[0]).multipliers(d)
    return [vector * multiplier for vector, multiplier in zip(vectors, multipliers)]
