"""Alternation on a complete table of equal weights, where algebra replaces most of each pass."""

from collections.abc import Callable, Sequence

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.families import Gaussian
from tablekit.tables.least_squares import Complete, Design
from tablekit.tables.low_rank.alternation import Alternation, Baseline, lower_triangle
from tablekit.tables.terms import Data, Sums

_CANCELLED = 1e-6  # a difference below this share of its terms has too few digits left


class CompleteAlternation(Alternation):
    complete = True

    def __init__(
        self,
        data: Data,
        margins: Complete,
        mains: Sequence[bool],
        rank: int,
        tick: Callable[[], None],
    ) -> None:
        self.margins, (n, m) = margins, data.source.shape
        design = Design([np.full(n, float(m)), np.full(m, float(n))], margins.terms.overall, n * m)
        super().__init__(data, design, mains, rank, Gaussian(), tick)

    def _first_fit(self) -> tuple[Baseline, float]:
        terms = self.margins.terms.with_mains(self.mains)
        return Baseline(self.data, self.design, terms), self.data.deviance(terms)

    def side_sums(self, point: Array, axis: int) -> Sums:
        """The baseline's residuals are orthogonal to the effects, so only vectors need a pass."""
        base, (_, effects, factors) = self.baseline.terms, self.terms(point)
        features, other = self.features(point, axis), 1 - axis
        if not self.rank:
            return super().side_sums(point, axis)
        # The fit less the baseline is ``own.T @ theirs``.
        own = np.vstack(
            [effects[axis] - base.effects[axis], np.ones(self.shape[axis]), factors[axis]]
        )
        theirs = np.vstack(
            [np.ones(self.shape[other]), effects[other] - base.effects[other], factors[other]]
        )
        products = self.data.sums(base, [axis], factors[other]).pulls[0]
        squares = np.vdot(own @ own.T, theirs @ theirs.T)
        deviance = float(self.unexplained - 2 * np.vdot(products, factors[axis]) + squares)
        if deviance < _CANCELLED * self.unexplained:
            return super().side_sums(point, axis)
        pulls = -(features @ theirs.T) @ own
        pulls[-self.rank :] += products
        gram = (features @ features.T)[lower_triangle(len(features))]
        return Sums(
            [pulls], [gram[:, None].repeat(self.shape[axis], 1)], deviance, self.design.n_obs
        )
