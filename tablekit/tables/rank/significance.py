"""Tests of each component in turn."""

import math

import numpy as np

from tablekit._core.checks import EPS, Array
from tablekit._core.display import Report
from tablekit.tables import cells
from tablekit.tables.anova import gollob_df
from tablekit.tables.canonical import MAINS
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.low_rank.alternation import Alternation
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.low_rank.solve import Options
from tablekit.tables.permutation import next_component
from tablekit.tables.rank.cross_validation import pilot_fit
from tablekit.tables.rank.result import RankSelection
from tablekit.tables.terms import Data, Terms

_DRAWS = 10_000
_AHEAD = 3  # components of counts that are tested past a failure, since each takes a fit


def _level(alpha: float, k: int, rank: int, n_later: int) -> float:
    """Past a failure, the later tests share a fifth of the level, so noise seldom passes."""
    return alpha if k == rank else alpha / 5 / n_later


def by_permutation(
    data: Data, design: Design, options: Options, alpha: float, last: int, rng: np.random.Generator
) -> RankSelection:
    base = Alternation(data, design, MAINS[options.main], 0, options.family)
    rank, shares, pvalues = 0, [], []
    for k in range(last):
        level = _level(alpha, k, rank, _AHEAD)
        share, pvalue, overdispersed = next_component(
            pilot_fit(base, k, options.max_iter)[0], level, rng
        )
        shares.append(share)
        pvalues.append(pvalue)
        if pvalue <= level:
            rank = k + 1
        # Components can mask each other only if they are much of what is left, and that is more
        # than the noise of counting.
        elif k == rank + _AHEAD or not overdispersed or _AHEAD * share < 1 / 2:
            break
    components = np.arange(1, len(shares) + 1)
    report = Report({"component": components, "statistic": shares, "pvalue": pvalues})
    return RankSelection(rank, "permutation", report)


def by_tests(
    data: Data,
    design: Design,
    summary: cells.Cells,
    main: str,
    method: str,
    alpha: float,
    last: int,
    listed: int,
    rng: np.random.Generator,
) -> RankSelection:
    from scipy import special

    levels = design.levels
    free = [n - MAINS[main][1 - axis] for axis, n in enumerate(levels)]
    axes = [axis for axis in (0, 1) if MAINS[main][axis]]
    terms = NormalEquations(data, design, axes).solve().terms if axes else Terms.none(2)
    total = rest = data.deviance(terms) - summary.pure_error
    rounding = 1e-13 * total + (64 * EPS) ** 2 * data.deviance(Terms.none(2))
    error_df, weight = design.n_obs - summary.number, summary.weight or 1.0
    squares = np.empty(0)
    rows: list[tuple[float, ...]] = []
    rank, failed = 0, 0.0
    for k in range(last):
        # Components of like size mask each other only if they are much of what is left.
        if k > rank and k >= listed and (last - k) * squares[k - 1] < rest / 2:
            break
        if k == len(squares):
            # Tests need the size of a component only, which settles long before its direction.
            count = min(last, max(4, 2 * k))
            left, right = leading_components(data, terms, count, 5e-3, 200, lambda: None)[0]
            squares = np.sum(left**2, axis=1) * np.sum(right**2, axis=1) / weight
        ss, df, n, m = (
            min(squares[k], rest),
            gollob_df(levels, main, k + 1),
            free[0] - k,
            free[1] - k,
        )
        statistic, pvalue = np.nan, 1.0
        if rest > rounding and method == "bootstrap":
            statistic = ss / rest
            # Against the edge of noise, one that is below a failure is not worth simulating.
            excess = statistic * n * m / (math.sqrt(n) + math.sqrt(m)) ** 2
            pvalue = _bootstrap(statistic, n, m, rng) if k < listed or excess > failed else np.nan
            failed = max(failed, excess) if pvalue > alpha else failed
        elif rest > rounding:
            noise_df = error_df or (n - 1) * (m - 1)
            noise = max(summary.pure_error if error_df else rest - ss, rounding) / noise_df
            statistic = ss / df / noise
            pvalue = special.fdtrc(df, noise_df, statistic)
        rows.append((math.sqrt(max(ss, 0) / weight), ss / max(total, 1e-300), statistic, pvalue))
        rest -= ss
        if pvalue <= _level(alpha, k, rank, last - rank - 1):
            rank, failed = k + 1, 0.0
    rows = rows[: max(listed, rank + 1)]
    columns = dict(zip(("d", "share", "statistic", "pvalue"), np.reshape(rows, (-1, 4)).T))
    return RankSelection(
        rank, method, Report({"component": np.arange(1, len(rows) + 1), **columns})
    )


def _bootstrap(share: float, n: int, m: int, rng: np.random.Generator) -> float:
    # Noise passes either of these bounds less than once in a million draws.
    if share * (n * m - 8 * math.sqrt(n * m)) > (math.sqrt(n) + math.sqrt(m) + 5.5) ** 2:
        return 0.0
    return float(np.mean(_largest_shares(n, m, rng) >= share))


def _largest_shares(n: int, m: int, rng: np.random.Generator) -> Array:
    """Draws of the first component's share of the sum of squares, in n x m Gaussian noise.

    Such a matrix has the singular values of a bidiagonal one with independent chi entries
    (Dumitriu and Edelman, 2002), whose top corner alone decides the largest.
    """
    n, m = max(n, m), min(n, m)
    size = min(m, 8 + int(6 * m ** (1 / 3)))
    draws = _DRAWS if size <= 30 else _DRAWS // 4
    degrees = np.stack([n - np.arange(size), m - 1 - np.arange(size)], axis=1).ravel()[:-1]
    squares = rng.chisquare(degrees[:, None], (len(degrees), draws))
    total = squares.sum(axis=0) + 2 * rng.standard_gamma((n * m - degrees.sum()) / 2, draws)
    # Bisection: a number exceeds every singular value when all its pivots are positive.
    low = np.sqrt(squares.max(axis=0))
    high = 2 * low
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(20):
            middle = pivot = least = (low + high) / 2
            for square in squares:
                pivot = middle - square / pivot
                least = np.fmin(least, pivot)
            low, high = np.where(least > 0, low, middle), np.where(least > 0, middle, high)
    return low * high / total
