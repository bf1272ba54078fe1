"""How many bilinear components the data support."""

import math
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.display import Report
from tablekit._core.losses.families import FAMILIES
from tablekit._core.refusals import refuse_if
from tablekit._core.threads import count_workers, serial_blas
from tablekit._core.typing import Seed, TableLike
from tablekit.tables import cells
from tablekit.tables.anova import gollob_df
from tablekit.tables.canonical import MAINS
from tablekit.tables.least_squares import Design, NormalEquations
from tablekit.tables.low_rank.alternation import Alternation, Run, levels_of_zeros
from tablekit.tables.low_rank.partial_svd import leading_components
from tablekit.tables.low_rank.ridge_cv import validate
from tablekit.tables.low_rank.search import Search
from tablekit.tables.low_rank.solve import Options, largest_rank, two_way
from tablekit.tables.permutation import next_component
from tablekit.tables.terms import Data, Terms

_DRAWS = 10_000
_MOST = 50  # components that are examined unless more are asked for
_LISTED = 8  # components that a small table reports even past the first that fails
_PROBED = 12  # components that cross-validation fits at once, to see how far to look
_AHEAD = 3  # components of counts that are tested past a failure, since each takes a fit
_METHODS = ("auto", "bootstrap", "gollob", "permutation", "cross_validation")


@dataclass(frozen=True, repr=False)
class RankSelection:
    """The recommended `rank`, and the `evidence` for each component, by `method`."""

    rank: int
    method: str
    evidence: Report

    @property
    def pvalue(self) -> Array:
        """For each component, from its test; NaN under cross-validation."""
        columns = self.evidence.columns
        return columns.get("pvalue", np.full(len(columns["component"][1:]), np.nan))

    def __repr__(self) -> str:
        return f"RankSelection: rank {self.rank}, by {self.method}\n{self.evidence}"


def select_rank(
    table: TableLike,
    *,
    main: str = "both",
    family: str = "gaussian",
    exposure: TableLike = None,
    method: str = "auto",
    alpha: float = 0.05,
    max_rank: int | None = None,
    rng: Seed = None,
    workers: int | None = None,
) -> RankSelection:
    """Weigh the evidence for each component of `bilinear`, and recommend a rank.

    Parameters
    ----------
    table : table_like
    main : {"both", "rows", "columns", "none"}
    family : {"gaussian", "poisson"}
        With ``"poisson"`` the components are those of the log rate. Counts may be overdispersed.
    exposure : array_like, optional
        What each count is a rate of.
    method : {"auto", "bootstrap", "gollob", "permutation", "cross_validation"}
        The parametric bootstrap of Forkman and Piepho (2014) and Gollob's liberal F test need a
        complete, balanced table of measurements. The permutation test takes any table of counts.
        All three recommend the last significant component. Cross-validation takes any table, and
        accepts a rank if the held-out error falls significantly. ``"auto"`` is the bootstrap or
        the permutation test where one applies.
    alpha : float
        The level of each test. Those that follow a failure share a fifth of it.
    max_rank : int, optional
        The last component to examine; by default the 50th.
    rng : seed or Generator, optional
        For the bootstrap and the permutations.
    workers : int, optional

    Returns
    -------
    RankSelection

    Examples
    --------
    >>> tk.select_rank(tk.datasets.bilinear_example()).pvalue[0] < 0.001
    np.True_
    """
    loss = FAMILIES[checks.choice("family", family, ("gaussian", "poisson"))]()
    options = Options(checks.choice("main", main, MAINS), family=loss)
    checks.choice("method", method, _METHODS)
    alpha = checks.probability("alpha", alpha)
    max_rank = max_rank if max_rank is None else checks.integer("max_rank", max_rank, 0)
    table = two_way(table, exposure=exposure)
    refuse_if(table._source.exposure is not None and not loss.counts, "exposure")
    with table._naming_cells(), serial_blas:
        data = Data(table._source, count_workers(workers))
        return evidence(data, options, method, alpha, max_rank, rng)


def evidence(
    data: Data,
    options: Options,
    method: str = "auto",
    alpha: float = 0.05,
    max_rank: int | None = None,
    rng: Seed = None,
) -> RankSelection:
    counts = options.family.counts
    if method in (("bootstrap", "gollob") if counts else ("permutation",)):
        raise ValueError(
            f"method={method!r} does not suit family={options.family.name!r}; use method='auto'"
        )
    if counts:
        data = _without_levels_of_zeros(data, options)
    design, rng = Design.of(data), checks.generator(rng)
    levels = design.levels
    # The last possible component fits whatever is left, so nothing can test it.
    last = max(largest_rank(levels, options.main) - 1, 0)
    possible, last = last, min(last, _MOST if max_rank is None else max_rank)
    summary = None
    if design.n_obs >= math.prod(levels) and options.family.least_squares:
        summary = cells.summarise(data, design.n_obs)
    if counts and method != "cross_validation":
        selection = _by_permutation(data, design, options, alpha, last, rng)
    elif (
        method != "cross_validation"
        and summary
        and summary.weight
        and summary.number == math.prod(levels)
    ):
        listed = last if max_rank is not None else _LISTED if data.source.size < 2**15 else 0
        method = "bootstrap" if method == "auto" else method
        selection = _by_tests(data, design, summary, options.main, method, alpha, last, listed, rng)
    elif method not in ("auto", "cross_validation"):
        raise ValueError(
            f"method={method!r} needs a complete table with equal weight in every cell; "
            "use method='cross_validation'"
        )
    else:
        selection = _by_cross_validation(data, design, options, alpha, last)
    if max_rank is None and selection.rank == _MOST < possible:
        checks.warn(f"all {_MOST} components examined are supported; raise select_rank's max_rank")
    return selection


def _without_levels_of_zeros(data: Data, options: Options) -> Data:
    options.family.check_all(data.source, "table", data.workers)
    if not Design.of(data).mean:
        raise ValueError("every count in table is zero, so there are no rates to fit")
    # Such a level shows no interaction, whichever term of the model takes it to zero.
    return data.without_levels(levels_of_zeros(data, (True, True), (0.0, 0.0)))


def _level(alpha: float, k: int, rank: int, n_later: int) -> float:
    """Past a failure, the later tests share a fifth of the level, so noise seldom passes."""
    return alpha if k == rank else alpha / 5 / n_later


def _pilot(base: Alternation, rank: int, max_iter: int) -> tuple[Run, Terms]:
    problem = base.variant(rank=rank)
    return Search(problem, max_iter).pilot(problem)


def _by_permutation(
    data: Data, design: Design, options: Options, alpha: float, last: int, rng: np.random.Generator
) -> RankSelection:
    base = Alternation(data, design, MAINS[options.main], 0, options.family)
    rank, shares, pvalues = 0, [], []
    for k in range(last):
        level = _level(alpha, k, rank, _AHEAD)
        share, pvalue, overdispersed = next_component(
            _pilot(base, k, options.max_iter)[0], level, rng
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


def _by_tests(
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


def _by_cross_validation(
    data: Data, design: Design, options: Options, alpha: float, last: int
) -> RankSelection:
    base = Alternation(
        data, design, MAINS[options.main], 0, options.family, shrinkage=options.shrinkage.ridges
    )

    pilot = cache(partial(_pilot, base, max_iter=options.max_iter))

    # Components of like size look like noise until all are fitted. That takes this many or more.
    masking = design.n_obs / np.sqrt(design.levels).sum() ** 2 / 2
    spare = [
        k
        for k in range(min(last, _PROBED) + 1)
        if base.variant(rank=k).n_fitted < 0.75 * design.n_obs
    ]
    probed = spare[-1] if spare and spare[-1] > masking else 0
    losses: dict[int, Array] = {}

    def fit_in_full(k: int) -> Array:
        run, strong = pilot(k)
        return validate(run.problem, strong).losses

    def beats(k: int, other: int) -> bool:
        if k not in losses:
            # Beyond the strong components the ridge is heavy, and the start matters little.
            run, strong = pilot(probed)
            losses[k] = validate(run.problem.variant(rank=k), strong).losses
        return _clearly_better(losses[k] + 1e-9 * losses[0].mean(), losses[other], alpha)

    losses[0] = fit_in_full(0)
    if not len(losses[0]):
        return RankSelection(0, "cross_validation", Report({"component": [0], "error": [np.nan]}))
    rank, ahead = 0, pilot(probed)[1].rank
    for k in range(1, last + 1):
        losses[k] = fit_in_full(k)
        if beats(k, rank) and losses[k].mean() <= min(loss.mean() for loss in losses.values()):
            rank = k
        if k >= max(rank + 2, ahead):
            break
    # Many weak components, as in ratings, can help together where no one or two do.
    if probed and (many := min(last, _PROBED)) not in losses and beats(many, rank):
        least, rank = rank, many
        while (
            rank // 2 > max(least, ahead) and beats(rank // 2, least) and not beats(many, rank // 2)
        ):
            rank //= 2
    columns = {"component": sorted(losses), "error": [losses[k].mean() for k in sorted(losses)]}
    return RankSelection(rank, "cross_validation", Report(columns))


def _clearly_better(losses: Array, others: Array, alpha: float) -> bool:
    """A paired test. Its level is split, since the ridge was chosen on these same cells."""
    from scipy.special import ndtri

    gains, margin = others - losses, ndtri(1 - alpha / 5)
    return len(gains) > 1 and bool(gains.mean() > margin * gains.std() / math.sqrt(len(gains)))
