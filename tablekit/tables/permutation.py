"""A permutation test for one more component in a table of counts.

The residuals are shuffled among cells of like expected count, and given random signs. That destroys
any pattern and keeps their distribution, however sparse or overdispersed the counts are.
"""

import math
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import Array
from tablekit._core.sources.blocks import Block
from tablekit._core.sources.source import BLOCK
from tablekit._core.typing import Matrix
from tablekit.tables.low_rank.alternation import Run
from tablekit.tables.pooling import pooled
from tablekit.tables.terms import Evaluator

_FEWEST, _MOST = 12, 200  # draws
_SKEWNESS = 0.2935  # of Tracy and Widom's law, which the largest share follows
_SWEEPS = 30  # of the projection, at most; two are enough if the weights are a row times a column
_LANCZOS = 24  # steps; the data and the draws get the same, so they need not converge


class Outcome(NamedTuple):
    share: float  # of the next component, in the sum of squares of the standardised residuals
    pvalue: float
    overdispersed: bool  # whether the residuals are clearly more than the family's own noise


class _Residuals:
    """Pearson's, of the cells that are present, with what it takes to draw others like them."""

    def __init__(self, run: Run) -> None:
        problem, point = run.problem, run.point
        width = 2 * problem.rank + 2
        what = f"a test of component {problem.rank + 1} in {problem.design.n_obs:,} cells"
        cure = "use method='cross_validation'"
        checks.require_memory((12.0 + 3 * width) * problem.design.n_obs, what, cure)
        source, self.shape = problem.data.source, problem.shape
        fitted = Evaluator.on(source, problem.terms(point))

        def linearised(block: Block) -> Block:
            residuals, weights, _ = fitted.working(block, problem.family)
            return block._replace(values=residuals, weights=weights, exposure=None)

        cells = pooled(problem.data).through(linearised, weighted=True)
        residuals, weights, *self.codes = cells.observations()
        self.pearson = float(weights @ residuals**2)
        self.freedom = len(weights) - problem.n_fitted
        # Where less than one event is expected, an event is a spike that has raised the fit of its
        # own row and column. Shuffled, spikes would pile up as they cannot in the data.
        octaves = np.floor(np.log2(weights))
        self.strata = [np.flatnonzero(octaves == one) for one in np.unique(octaves[octaves >= 0])]
        roots = np.sqrt(_dispersed(weights, residuals))
        self.bases = [
            _orthonormal(
                own, problem.features(point, axis).T[self.codes[1 - axis]] * roots[:, None]
            )
            for axis, own in enumerate(self.codes)
        ]
        self.values = self.refitted((residuals * roots)[:, None])[:, 0]
        rows, columns = (basis.multiply(basis).sum(axis=1) for basis in self.bases)
        # The fit has drawn each residual in, and the refit of a draw will do so again.
        self.sizes = self.values / np.sqrt(((1 - rows) * (1 - columns)).clip(1e-4))

    def refitted(self, columns: Array) -> Array:
        """Less what a small change in the fit can explain."""
        for _ in range(_SWEEPS):
            before = np.vdot(columns, columns)
            for basis in self.bases:
                columns = columns - basis @ (basis.T @ columns)
            if np.vdot(columns, columns) >= (1 - 1e-3) * before:
                break
        return columns

    def drawn(self, count: int, rng: np.random.Generator) -> Array:
        draws = self.sizes[:, None] * rng.choice([-1.0, 1.0], (len(self.sizes), count))
        for cells in self.strata:
            draws[cells] = rng.permuted(draws[cells], axis=0)
        return self.refitted(draws)

    def largest_shares(self, columns: Array, rng: np.random.Generator) -> Array:
        """For each column of values, as a table, its first component's share."""
        from scipy import sparse

        count = columns.shape[1]
        # Down one diagonal, so that a single product serves all the tables.
        places = [
            (c + n * np.arange(count)[:, None]).ravel() for c, n in zip(self.codes, self.shape)
        ]
        values = columns.T / np.linalg.norm(columns, axis=0).clip(1e-150)[:, None]
        tables = sparse.csr_array((values.ravel(), places), np.multiply(self.shape, count))
        return _largest_squares(tables, count, rng)


def _dispersed(weights: Array, residuals: Array) -> Array:
    """Poisson weights under the negative binomial variance that suits the residuals best.

    Otherwise the noise of the largest counts would drown a pattern in the rest.
    """
    sample = slice(None, None, 1 + len(weights) // BLOCK)
    own, squares = weights[sample], weights[sample] * residuals[sample] ** 2 + 1e-300

    def misfit(excess: float) -> float:
        inflation = 1 + excess * own
        return float(np.log(np.mean(squares / inflation)) + np.log(inflation).mean())

    return weights / (1 + weights * min(np.logspace(-4, 3, 22) / own.mean(), key=misfit))


def _orthonormal(codes: Array, features: Array) -> Matrix:
    """Cells x (levels x terms): a basis for a regression on the features within each level."""
    from scipy import sparse

    basis, width = features.T.copy(), features.shape[1]
    for k, column in enumerate(basis):
        whole = np.bincount(codes, column**2)
        for earlier in basis[:k]:
            column -= earlier * np.bincount(codes, earlier * column)[codes]
        left = np.bincount(codes, column**2)
        column /= np.sqrt(np.where(left > 1e-16 * whole, left, np.inf))[codes]
    places = (codes[:, None].astype(np.int64) * width + np.arange(width)).ravel()
    parts = basis.T.ravel(), places, width * np.arange(len(codes) + 1)
    return sparse.csr_array(parts, (len(codes), (int(codes.max()) + 1) * width))


def _largest_squares(tables: Matrix, count: int, rng: np.random.Generator) -> Array:
    """The squared norm of each of `count` blocks, by Golub and Kahan's bidiagonalisation."""
    steps, sides = min(_LANCZOS, min(tables.shape) // count + 1), (tables, tables.T)
    vector = rng.normal(size=(count, tables.shape[1] // count))
    vector /= np.linalg.norm(vector, axis=1, keepdims=True)
    previous, size = np.zeros((count, 1)), np.zeros((count, 1))
    bidiagonal = np.zeros((count, steps, steps))
    for step in range(2 * steps - 1):
        pushed = (sides[step % 2] @ vector.ravel()).reshape(count, -1) - size * previous
        size = np.linalg.norm(pushed, axis=1, keepdims=True)
        previous, vector = vector, pushed / np.where(size > 1e-10, size, np.inf)
        bidiagonal[:, step // 2, (step + 1) // 2] = size[:, 0]
    return np.asarray(np.linalg.eigvalsh(bidiagonal @ bidiagonal.swapaxes(1, 2))[:, -1])


def _normal_score(share: float, draws: Array) -> float:
    """From a gamma with the draws' mean and spread, which reaches further than they do."""
    score = (share - draws.mean()) / max(draws.std(ddof=1), 1e-9)
    # Wilson and Hilferty's cube root.
    return float(6 / _SKEWNESS * (np.cbrt(1 + _SKEWNESS * score / 2) - 1) + _SKEWNESS / 6)


def next_component(run: Run, alpha: float, rng: np.random.Generator) -> Outcome:
    """Whether a fit's residuals hold another component. Draws stop once `alpha` is decided."""
    from scipy.special import chdtrc, ndtri, stdtr

    residuals = _Residuals(run)
    squares = residuals.pearson
    if residuals.freedom < 2 or squares <= 1e3 * run.problem.rounding:
        return Outcome(np.nan, 1.0, False)
    share = float(residuals.largest_shares(residuals.values[:, None], rng)[0])
    draws, batch = np.empty(0), int(np.clip(BLOCK // len(residuals.values), 1, _MOST // 2))
    while len(draws) < _MOST:
        draws = np.append(draws, residuals.largest_shares(residuals.drawn(batch, rng), rng))
        if len(draws) >= _FEWEST:
            score = _normal_score(share, draws)
            if abs(score + ndtri(alpha)) > 3 * math.sqrt((1 + score**2 / 2) / len(draws)):
                break
    pvalue = stdtr(len(draws) - 1, -score / math.sqrt(1 + 1 / len(draws)))
    return Outcome(share, float(pvalue), bool(chdtrc(residuals.freedom, squares) < alpha))
