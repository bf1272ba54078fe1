"""The scale of a robust smooth, widened where the usual one would reject sound cells.

Where noise is uneven, the noisiest stretch has large residuals of both signs.

A penalty leaves large residuals at a peak or a corner. Rejecting them makes them larger, until the
feature is gone. Outliers can lie together too, but a feature rises by degrees: each of its cells is
well predicted by the others.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.losses.robust import Bisquare
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import Source
from tablekit.engine.descent import Selected
from tablekit.engine.least_squares import AnyModel, LeastSquares
from tablekit.engine.solvers.protocol import Solution

_STEP, _RUNGS = 3.0, 5  # of the ladder of scales
_WIDER = 1.5  # than the usual scale, by which a fit is worth making again
_EXPLAINED = 0.5  # of the error in the cells that a wider fit takes up
Cells = Callable[[Block], Array]


class Resisted(NamedTuple):
    selected: Selected
    loss: Bisquare


# From data, the least scale and perhaps a start.
Resist = Callable[[Source, float, Solution | None], Resisted]


def keeping_sound_cells(source: Source, fitter: LeastSquares, lam: Array, fit: Resist) -> Resisted:
    """`lam` is that of least squares, which follows any feature."""
    residuals = _Residuals(source, fitter, usual := fit(source, 0.0, None))
    in_runs = residuals.in_runs(lam)
    best, least, needed = None, residuals.typical(in_runs), 0.0
    for _ in range(_RUNGS):
        least /= _STEP
        if least < _WIDER * usual.loss.sigma:
            break
        trial = _Widening(fitter, fit(source, least, None), usual)
        gain, taken_up, left = sum(source.map(trial.sums, fitter.workers), np.zeros(3))
        if gain > max(_EXPLAINED * taken_up, needed):
            # A narrower cutoff wastes sound cells, so it must do clearly better.
            best, needed = trial, gain + left / 10
        elif best:
            break
    outliers: Cells
    if best:
        wider, outliers = best.wider, partial(best.outliers, in_runs)
    elif (noisiest := residuals.noisiest()) > _WIDER * usual.loss.sigma:
        wider, outliers = fit(source, noisiest, None), residuals.rejected_in_quiet()
    else:
        return usual
    if not any(source.map(lambda block: outliers(block).any(), fitter.workers)):
        return wider
    cleaned = source.through(
        lambda block: block._replace(values=np.where(outliers(block), np.nan, block.values))
    )
    return fit(cleaned, wider.loss.least, wider.selected.solution)


def _leverages(
    model: AnyModel, solution: Solution, exact: bool = True
) -> Callable[[Block], Array | float]:
    """At unit weight; their mean, if they cannot or need not be `exact`."""
    if not (exact and solution.exact):
        return lambda block: solution.edf / solution.equations.weight
    variances = model.variances(solution)
    return lambda block: Source.piece(variances, block)


class _Residuals:
    """Those of a robust fit, at unit weight, and where large ones lie together."""

    def __init__(self, source: Source, fitter: LeastSquares, fit: Resisted) -> None:
        self.source, self.fitter, self.solution = source, fitter, fit.selected.solution
        self.sigma, self.cutoff = fit.loss.sigma, Bisquare.TUNING * fit.loss.sigma
        self.eta = fitter.model.predictor(self.solution.coef)

    def of(self, block: Block) -> Array:
        residuals = block.values - self.eta(block)
        return residuals if block.weights is None else residuals * np.sqrt(block.weights)

    def _amid(self, marked: Callable[[Array], Array], lam: Array, excess: float) -> Cells:
        """The cells whose neighbours have marked residuals, by this share more than most do."""
        model, fitter = self.fitter.model, self.fitter

        def marks(block: Block) -> Block:
            residuals = self.of(block)
            return block._replace(values=marked(residuals) + 0 * residuals)

        equations = model.accumulate(self.source.through(marks), fitter.workers)[0]
        if not equations.squares:
            return lambda block: np.zeros(block.values.shape, bool)
        smooth = fitter.solver(equations).factor(lam)
        shares = model.predictor(equations.origin + smooth.step)
        # Among hundreds of neighbours, a cell's own part hardly counts.
        leverages = _leverages(model, smooth, exact=200 * smooth.edf > equations.n_obs)
        share = excess + (1 - excess) * equations.squares / equations.weight

        def amid(block: Block) -> Array:
            own = leverages(block) * (1.0 if block.weights is None else block.weights)
            others = shares(block) - own * marks(block).values
            return np.asarray((others > share * (1 - own)) & (own < 1 - 1e-6))

        return amid

    def _sample(self, chosen: Cells) -> tuple[Array, int]:
        """Of the residuals of some cells; and how many those are."""

        def sample(block: Block) -> tuple[Array, int]:
            residuals = self.of(block)[chosen(block)]
            return residuals[:: 1 + len(residuals) // 1000], len(residuals)

        parts, counts = zip(*self.source.map(sample, self.fitter.workers))
        return np.concatenate(parts), sum(counts)

    def _noisy(self, excess: float) -> Cells:
        """Where residuals crowd about the cutoff on both sides, as outliers do not."""
        low, high, lam = 2 * self.sigma, _STEP * self.cutoff, self.solution.lam
        above = self._amid(lambda r: (low < r) & (r < high), lam, excess)
        below = self._amid(lambda r: (low < -r) & (-r < high), lam, excess)
        return lambda block: above(block) & below(block)

    def rejected_in_quiet(self) -> Cells:
        noisy = self._noisy(0.0)
        return lambda block: (np.abs(self.of(block)) > self.cutoff) & ~noisy(block)

    def noisiest(self) -> float:
        """The scale of a stretch that is noisier than the rest, or zero."""
        noisy, high = self._noisy(0.1), _STEP * self.cutoff
        found, count = self._sample(lambda block: noisy(block) & (np.abs(self.of(block)) < high))
        if not count:
            return 0.0
        first, third = np.quantile(found, [0.25, 0.75])
        # Quartiles show that it is noise. The scale is then one at which all of it counts.
        noisier = (third - first) / 1.349 * (1 - 3 / count**0.5) > self.sigma
        return float(np.abs(found).max()) / 2.5 if noisier else 0.0

    def in_runs(self, lam: Array) -> Cells:
        """The rejected cells amid others."""

        def rejected(residuals: Array) -> Array:
            return np.abs(residuals) > self.cutoff

        amid = self._amid(rejected, np.minimum(lam, self.solution.lam), 0.25)
        return lambda block: rejected(self.of(block)) & amid(block)

    def typical(self, in_runs: Cells) -> float:
        """Zero for a run of fill values, or a stuck sensor's, which has no foot."""
        found = np.abs(self._sample(in_runs)[0])
        return float(np.median(found)) if len(found) and 2 * found.min() < found.max() else 0.0


class _Widening:
    """A wider fit against the usual one, by the absolute error of each cell when it is left out."""

    def __init__(self, fitter: LeastSquares, wider: Resisted, usual: Resisted) -> None:
        self.wider = wider
        self.after, self.before = (_left_out(fitter.model, fit) for fit in (wider, usual))

    def sums(self, block: Block) -> Array:
        """The fall in error, from which an outlier's size cancels; the usual error of the rejected
        cells that the wider fit admits or comes nearer to; and its own in the cells that it admits.
        """
        (after, admitted), (before, kept) = self.after(block), self.before(block)
        taken = (admitted | (after < _EXPLAINED * before)) & ~kept
        return np.array(list(map(np.nansum, (before - after, before[taken], after[admitted]))))

    def outliers(self, in_runs: Cells, block: Block) -> Array:
        """The lone cells that the wider fit admits, though the others do not explain them."""
        (after, admitted), (before, kept) = self.after(block), self.before(block)
        return np.asarray(admitted & ~kept & (after > _EXPLAINED * before) & ~in_runs(block))


def _left_out(model: AnyModel, fit: Resisted) -> Callable[[Block], tuple[Array, Array]]:
    """Each cell's error without it, at unit weight; and whether it has any weight."""
    solution = fit.selected.solution
    eta, leverages = model.predictor(solution.coef), _leverages(model, solution)

    def errors(block: Block) -> tuple[Array, Array]:
        residuals, weights, _ = fit.loss.working(block, eta(block))
        assert weights is not None
        roots = 1.0 if block.weights is None else np.sqrt(block.weights)
        free = (1 - leverages(block) * weights).clip(1e-3)
        return np.abs(residuals) * roots / free, weights > 0

    return errors
