"""Table fits beside their peers. A case returns (our call, the peer's time, its answer)."""

from functools import partial

import numpy as np
from scipy.sparse.linalg import svds

import tablekit as tk
from benchmarks.peers.timing import best, best_in_r
from benchmarks.suite import inputs


def polish(n, m, missing=0.0):
    x, holed = inputs.two_way(n, m), inputs.two_way(n, m, missing=missing)
    seconds, answer = best_in_r(
        "preprocessCore", "rcModelMedianPolish(x)", answer="t(result$Residuals)", x=x
    )
    return lambda: tk.median_polish(holed).residuals(), seconds, None if missing else answer


def small_polish():
    x = tk.datasets.city_temperatures().values
    call = "medpolish(x, trace.iter = FALSE)"
    peer = best_in_r("stats", call, answer="t(result$residuals)", repeat=200, x=x)
    return lambda: tk.median_polish(x).residuals(), *peer


def groups(ragged):
    x, group = inputs.probe_sets(20_000, 100, ragged=ragged)
    answer = "t(do.call(rbind, lapply(result, function(fit) fit$Residuals)))"
    call = "subrcModelMedianPolish(x, group)"
    setup = "group <- as.integer(group)"
    peer = best_in_r("preprocessCore", call, setup=setup, answer=answer, x=x, group=group)
    return lambda: tk.median_polish_groups(x, group, max_iter=10).residuals(), *peer


def dense_additive():
    x = inputs.two_way(4000, 4000)
    return lambda: tk.additive(x).overall * x.size, *best(x.sum)


def long_additive(chained):
    import within

    data = inputs.panel(5_000_000, 500_000, 20_000, chained=chained)
    codes = np.asfortranarray(np.column_stack([data["row"], data["col"]]).astype(np.uint32))

    def ours():
        return tk.additive(tk.Table.from_long(data, axes=["row", "col"], value="y")).residuals()

    return ours, *best(lambda: within.solve(codes, data["y"]).demeaned)


def complete_bilinear():
    x = inputs.two_way(4000, 4000, rank=2)

    def peer():
        centred = x - x.mean(axis=1, keepdims=True)
        centred -= centred.mean(axis=0)
        return np.sort(svds(centred, 2, solver="propack")[1])[::-1]

    return lambda: tk.bilinear(x, 2).d, *best(peer)


def holed_bilinear():
    # softImpute has no main effects, so it is given the table without them.
    x = inputs.two_way(2000, 1000, rank=2, missing=0.3)
    x = tk.bilinear(x, 2, ridge=0).residuals() + interaction(tk.bilinear(x, 2, ridge=0))
    call = "softImpute(x, rank.max = 2, lambda = 0, type = 'als', thresh = 1e-9)"
    peer = best_in_r("softImpute", call, answer="result$d", x=x)
    return lambda: tk.bilinear(x, 2, ridge=0).d, *peer


def interaction(fit):
    return fit.u * fit.d @ fit.v.T


def bilinear_option(**options):
    x = inputs.two_way(2000, 1000, rank=2, missing=0.3)
    seconds, _ = best(lambda: tk.bilinear(x, 2, ridge=0))
    return lambda: tk.bilinear(x, 2, **options).d, seconds, None


def smooth_factors(missing):
    x = inputs.smooth_product(2000, 1000, missing=missing)
    return lambda: tk.bilinear(x, 2, smooth=True).d, best(lambda: tk.bilinear(x, 2).d)[0], None


def one_hole():
    x = inputs.with_a_hole(20, 10)
    ridge = tk.bilinear(x).ridge
    return lambda: tk.bilinear(x).fitted(), *best(lambda: tk.bilinear(x, ridge=ridge).fitted())


def lee_carter():
    deaths, exposure = inputs.mortality(100, 60)
    setup = "age <- factor(row(d)); year <- factor(col(d)); d <- c(d); e <- c(e); set.seed(1)"
    call = """gnm(d ~ Mult(age, year), eliminate = age, offset = log(e), family = poisson,
                  verbose = FALSE)"""
    answer = "t(matrix(fitted(result), 100))"
    peer = best_in_r("gnm", call, setup=setup, answer=answer, d=deaths, e=exposure)
    options = {"main": "rows", "family": "poisson", "exposure": exposure}
    return lambda: tk.bilinear(deaths, **options).fitted(), *peer


CASES = [
    ("polish 2000 x 2000", "preprocessCore", partial(polish, 2000, 2000)),
    ("polish 100,000 x 40", "preprocessCore", partial(polish, 100_000, 40)),
    ("polish 40 x 100,000", "preprocessCore", partial(polish, 40, 100_000)),
    ("polish 2000 x 2000, 20% NaN", "preprocessCore, no NaN", partial(polish, 2000, 2000, 0.2)),
    ("polish 12 x 7", "medpolish", small_polish),
    ("groups 20,000 of 11 x 100", "preprocessCore", partial(groups, False)),
    ("groups 20,000, ragged", "preprocessCore", partial(groups, True)),
    ("additive 4000 x 4000", "x.sum()", dense_additive),
    ("additive 5M long, random", "within", partial(long_additive, False)),
    ("additive 5M long, chained", "within", partial(long_additive, True)),
    ("bilinear 4000 x 4000, rank 2", "centring and svds", complete_bilinear),
    ("bilinear 2000 x 1000, 30% holes", "softImpute", holed_bilinear),
    ("bilinear, holes, default ridge", "ridge=0", bilinear_option),
    ("bilinear, holes, robust", "ridge=0", partial(bilinear_option, robust=True)),
    ("smooth factors 2000 x 1000", "the plain fit", partial(smooth_factors, 0.0)),
    ("smooth factors 2000 x 1000, 30% holes", "the plain fit", partial(smooth_factors, 0.3)),
    ("bilinear 20 x 10, one hole", "its ridge given", one_hole),
    ("Lee-Carter 100 x 60", "gnm", lee_carter),
]
