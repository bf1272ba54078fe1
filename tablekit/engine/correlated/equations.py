"""A model's equations at any rho, from as few passes over the data as the gaps allow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from operator import add
from typing import cast

import numpy as np

from tablekit._core.checks import Array
from tablekit._kernels.pairs import decay
from tablekit.engine.bordered.equations import BorderedGram
from tablekit.engine.correlated.series import Pairs, Series
from tablekit.engine.correlated.sums import Summer
from tablekit.engine.levels.gram import LevelsGram
from tablekit.engine.solvers.protocol import AnyEquations

Mixture = list[tuple[float, AnyEquations]]

# A search tries about 16 values of rho. A rarer gap costs less than one pass over all of them.
_COMMON = 1 / 16


def _mixed[Part](parts: Sequence[Part], amounts: Sequence[float]) -> Part:
    """A combination of numbers, arrays or Gram matrices that are laid out alike."""
    first = parts[0]
    if isinstance(first, BorderedGram | LevelsGram):
        fields = zip(*cast(Sequence[Sequence[Array]], parts))
        return cast(Part, type(first)(*(_mixed(own, amounts) for own in fields)))
    if first is None:
        return first
    return cast(Part, reduce(add, (a * part for a, part in zip(amounts, cast(Array, parts)))))


class Whitening:
    """`plain` is the equations without correlation, and `residuals` are about their origin."""

    def __init__(
        self, series: Series, summer: Summer, plain: AnyEquations, residuals: Array
    ) -> None:
        self.series, self.summer, self.plain, self.residuals = series, summer, plain, residuals

    def _sums(self, pairs: Pairs) -> AnyEquations:
        white, constant = pairs.of(self.residuals), pairs.own + pairs.carried
        gram, rhs = self.summer(pairs, white)
        # The weight is what the data say of a constant, and so nearly of any slow wave.
        squares, weight = (
            float(np.vdot(white, white)),
            self.series.copies * float(constant @ constant),
        )
        return replace(self.plain, gram=gram, rhs=rhs, squares=squares, weight=weight)

    def _alone(self, chosen: Array) -> Mixture:
        """The sums over the observations in a mask, or all less the others if those are fewer."""
        if 2 * np.count_nonzero(chosen) <= len(chosen):
            return [(1.0, self._sums(self.series.alone(np.flatnonzero(chosen))))]
        return [(1.0, self.plain), (-1.0, self._sums(self.series.alone(np.flatnonzero(~chosen))))]

    @cached_property
    def _common(self) -> dict[float, tuple[AnyEquations, Mixture, Mixture]]:
        """For each common gap: the sums of its differences, later rows and earlier rows."""
        series, (steps, counts), stored = self.series, self.series.gaps, {}
        for step in steps[(counts >= _COMMON * len(series)) & (counts > 1)].tolist():
            later = series.steps == step
            differences = self._sums(series.differenced(np.flatnonzero(later)))
            stored[step] = differences, self._alone(later), self._alone(np.roll(later, -1))
        return stored

    @cached_property
    def _starts(self) -> AnyEquations:
        return self._sums(self.series.alone(self.series.starts))

    @cached_property
    def _rare(self) -> Array:
        linked = self.series.linked
        return linked[~np.isin(self.series.steps[linked], list(self._common))]

    def _finished(self, mixture: Mixture) -> AnyEquations:
        (amounts, parts), plain = zip(*mixture), self.plain
        names = "gram", "rhs", "squares", "weight"
        gram, rhs, squares, weight = (
            _mixed([getattr(p, n) for p in parts], amounts) for n in names
        )
        if isinstance(gram, BorderedGram):
            gram = gram._replace(totals=plain.gram.totals)
        squares = max(squares, 0.0)
        rounding = plain.rounding * (squares / plain.squares if plain.squares else 1)
        return replace(plain, gram=gram, rhs=rhs, squares=squares, weight=weight, rounding=rounding)

    def once(self, rho: float) -> AnyEquations:
        """By a pass of its own."""
        return self._finished([(1.0, self._sums(self.series.whitened(rho)))]) if rho else self.plain

    def at(self, rho: float) -> AnyEquations:
        """From sums that serve every rho, where there are any."""
        if not rho or not self._common:
            return self.once(rho)
        mixture = [(1.0, self._starts)]
        for step, (differences, later, earlier) in self._common.items():
            # (a - kb)² / (1 - k²) = k (a - b)² / (1 - k²) + (a² - k b²) / (1 + k)
            kept = float(decay(rho, np.array([step]))[0])
            mixture.append((kept / (1 - kept**2), differences))
            mixture += [(sign / (1 + kept), sums) for sign, sums in later]
            mixture += [(-sign * kept / (1 + kept), sums) for sign, sums in earlier]
        if len(self._rare):
            mixture.append((1.0, self._sums(self.series.whitened(rho, self._rare))))
        return self._finished(mixture)
