"""Store R's answers to `tests/problems.py` in `r.npz`. Needs R with mgcv and gnm.

Run from the project's root: ``python -P tests/reference/make.py``.
"""

import sys
from pathlib import Path

import numpy as np

import tablekit as tk

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent), str(HERE.parents[1])]

import problems  # noqa: E402

from benchmarks.peers.timing import run_r  # noqa: E402

answers = {}

POLISH = """polish <- function(x, n = 100) {
  fit <- suppressWarnings(medpolish(x, maxiter = n, trace.iter = FALSE, na.rm = TRUE))
  c(fit$overall, fit$row, fit$col) }
"""
for shape in problems.POLISH_SHAPES:
    for kind in problems.POLISH_KINDS:
        x = problems.polish_table(shape, kind)
        answers[f"polish {shape} {kind}"] = run_r("stats", POLISH + "out <- polish(x)", x=x)

x, groups = problems.grouped_rows()
for first, table in (("rows", "x[g == i, ]"), ("columns", "t(x[g == i, ])")):
    code = f"out <- unlist(lapply(0:29, function(i) polish({table}, 10)))"
    answers[f"groups {first}"] = run_r("stats", POLISH + code, x=x, g=groups)

for name, terms in {"abc": "a + b + c", "ab": "a * b", "nested": "nest + a + b"}.items():
    code = f"""a <- factor(a); b <- factor(b); c <- factor(c); nest <- factor(nest)
        fit <- lm(y ~ {terms}, weights = w); out <- """
    answers[f"lm {name} fitted"] = run_r("stats", code + "fitted(fit)", **problems.unbalanced())
    table = run_r("stats", code + "as.matrix(anova(fit))", **problems.unbalanced())
    answers[f"lm {name} anova"] = table.reshape(5, -1)

LONG = "r <- factor(row(x)); k <- factor(col(x)); y <- c(x); w <- c(w); set.seed(1)\n"
for seed in range(6):
    x, w = problems.holed_table(seed)
    code = f"""out <- min(unlist(replicate(10, try(suppressWarnings(deviance(gnm(
        y ~ r + k + instances(Mult(r, k), {1 + seed % 2}), weights = w, verbose = FALSE)))))))"""
    answers[f"gnm {seed}"] = run_r("gnm", LONG + code, x=x, w=w)

deaths, exposure = problems.mortality()
for main, terms in (("rows", "r"), ("both", "r + k")):
    code = f"""out <- gnm(y ~ {terms} + Mult(r, k), offset = log(w), family = poisson,
        tolerance = 1e-9, verbose = FALSE)$predictors - log(w)"""
    answers[f"gnm poisson {main}"] = run_r("gnm", LONG + code, x=deaths, w=exposure)


def gam(term, x, y, w, new, options="method = 'REML'", exposure=None):
    """The linear predictor and its standard error at new points, then the edf."""
    code = f"""d <- data.frame(x); d$y <- y; d$w <- w; d$e <- e
        fit <- gam(y ~ {term}, data = d, weights = w, offset = log(e), {options},
                   control = list(newton = list(conv.tol = 1e-9)))
        p <- predict(fit, data.frame(new), se.fit = TRUE)
        out <- c(p$fit, p$se.fit, sum(fit$edf))"""
    exposure = np.ones(len(y)) if exposure is None else exposure
    return run_r("mgcv", code, x=x, y=y, w=w, new=new, e=exposure)


two, three = problems.scattered(2), problems.scattered(3)
answers["te 2"] = gam("te(X1, X2, k = c(9, 7))", *two)
answers["te 3"] = gam("te(X1, X2, X3, k = c(6, 5, 5))", *three)
answers["te gcv"] = gam("te(X1, X2, k = c(9, 7))", *two, "method = 'GCV.Cp'")
knots = "method = 'REML', knots = list(X1 = seq(0, 1, length = 9))"
answers["te cyclic"] = gam("te(X1, X2, k = c(9, 7), bs = c('cc', 'cr'))", *two, knots)
answers["s 2"] = gam("s(X1, X2, k = 60)", *two)
answers["s 3"] = gam("s(X1, X2, X3, k = 90)", *three)
answers["s gcv"] = gam("s(X1, X2, k = 60)", *two, "method = 'GCV.Cp'")

FAMILIES = {
    "poisson": "poisson",
    "quasipoisson": "quasipoisson",
    "binomial": "binomial",
    "binary": "binomial",
    "gamma": "Gamma(link = 'log')",
    "negative_binomial": "nb()",
}
for family, call in FAMILIES.items():
    x, y, w, exposure = problems.responses(family)
    options = f"method = 'REML', family = {call}"
    answers[family] = gam("te(X1, X2, k = 8)", x, y, w, x[:200], options, exposure)

table = np.random.RandomState(5).normal(
    np.outer(np.sin(np.arange(30) / 4), np.cos(np.arange(20) / 5)), 0.3
)
answers["table"] = table
# mgcv is given tablekit's default basis and penalties for a table, and chooses lam itself.

fit = tk.smooth_table(table, k=[9, 7])
first, second = (penalty.toarray() for penalty in fit.penalties())
code = "out <- fitted(gam(y ~ B - 1, paraPen = list(B = list(P, Q)), method = 'REML'))"
answers["table fitted"] = run_r(
    "mgcv", code, y=table.ravel(), B=fit.design().toarray(), P=first, Q=second
)

np.savez_compressed(HERE / "r.npz", **answers)
