"""Models written for both `tk.gam` and mgcv, and how far apart their answers are.

``python -P tests/mgcv.py`` stores R's answers to the seeded ones.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import tablekit as tk

STORED = Path(__file__).parent / "reference" / "gams.npz"
FAMILIES = {"gamma": "Gamma(log)", "negative_binomial": "nb()"}


class Pair(NamedTuple):
    ours: object
    theirs: str
    # mgcv centres a level's curve over every row, and a factor on its first level.
    alike: bool = True


def s(x, k=10):
    return Pair(tk.s(x, k=k), f"s({x}, bs='cr', k={k})")


def times(x, by, k=10):
    return Pair(tk.s(x, k=k, by=by), f"s({x}, bs='cr', k={k}, by={by})")


def each(x, by, k=10):
    return Pair(tk.s(x, k=k, by=by), f"{by} + s({x}, bs='cr', k={k}, by={by})", False)


def cyclic(x, start, end, k=10):
    """The data must reach both ends, where mgcv puts its end knots."""
    ours = tk.s(x, basis=tk.Cyclic(k, period=(start, end)))
    return Pair(ours, f"s({x}, bs='cc', k={k + 1})")


def te(x, z, k=(5, 5)):
    return Pair(tk.te(x, z, k=k, penalty="knots"), f"te({x}, {z}, k=c{k})")


def plate(x, z, k=30):
    """The points must span 1."""
    return Pair(tk.s(x, z, k=k), f"s({x}, {z}, k={k})")


def slope(x):
    return Pair(x, x)


def factor(x):
    return Pair(tk.fe(x), x, False)


class Case:
    """Text columns are factors. `roles` names the columns of weights, exposure and offset."""

    def __init__(self, data, response, terms, family="gaussian", **roles):
        used = {name for term, *_ in terms for name in getattr(term, "columns", [term])}
        used |= {getattr(term, "by", None) for term, *_ in terms} - {None}
        self.data = data[sorted({response, *used, *roles.values()})].dropna()
        self.response, self.terms, self.family, self.roles = response, terms, family, roles
        self.rows = np.linspace(0, len(self.data) - 1, 40).astype(int)
        self.curves = [pair for pair in terms if pair.alike]

    def fit(self):
        terms = [pair.ours for pair in self.terms]
        return tk.gam(self.data, self.response, terms, family=self.family, **self.roles)

    def ask_r(self):
        from benchmarks.peers.timing import run_r

        text = [name for name in self.data if self.data[name].dtype.kind not in "fiu"]
        arrays = {name: self.data[name].to_numpy() for name in self.data}
        arrays |= {name: pd.factorize(self.data[name])[0] for name in text}
        roles, knots = self.roles, []
        for term, *_ in self.terms:
            if isinstance(basis := getattr(term, "bases", None), tk.Cyclic):
                start, end = basis.period
                knots.append(f"{term.columns[0]}=seq({start}, {end}, length={basis.k + 1})")
        shifts = [roles.get("offset", "0"), f"log({roles.get('exposure', 1)})"]
        labels = [pair.theirs for pair in self.curves]
        code = f"""{"; ".join(f"{name} <- factor({name})" for name in text)}
            shift <- 0 * {self.response} + {" + ".join(shifts)}
            fit <- {"gam" if self.family == "gaussian" else "bam"}(
              {self.response} ~ {" + ".join(pair.theirs for pair in self.terms)} + offset(shift),
              family={FAMILIES.get(self.family, self.family)},
              weights={roles.get("weights", "NULL")}, knots=list({", ".join(knots)}),
              method="{"REML" if self.family == "gaussian" else "fREML"}",
              control=list(epsilon=1e-9, newton=list(conv.tol=1e-9)))
            whole <- predict(fit, se.fit=TRUE); parts <- predict(fit, type="terms", se.fit=TRUE)
            own <- sapply(c({", ".join(map(repr, labels))}), function(term) {{
              call <- str2lang(term)
              if (is.name(call)) return(term)
              spec <- eval(call)
              if (spec$by == "NA") spec$label else paste0(spec$label, ":", spec$by) }})
            own <- as.character(own); report <- summary(fit)
            p <- c(setNames(report$s.pv, rownames(report$s.table)), report$p.pv)[own]
            # bam's null deviance ignores the offset, and its likelihood miscounts theta.
            kind <- fit$family; likelihood <- logLik(fit)
            if (!is.null(kind$getTheta)) {{
              likelihood <- sum(dnbinom(fit$y, kind$getTheta(TRUE), mu=fitted(fit), log=TRUE))
              kind <- negbin(kind$getTheta(TRUE)) }}
            null <- deviance(glm(fit$y ~ offset(shift), kind, weights=fit$prior.weights))
            out <- c(deviance(fit), 1 - deviance(fit) / null, likelihood, sum(fit$edf), p,
              cbind(whole$fit - shift, parts$fit[, own])[rows + 1, ],
              cbind(whole$se.fit, parts$se.fit[, own])[rows + 1, ])"""
        return run_r("mgcv", code, rows=self.rows, **arrays)

    def gaps(self, fit, answer):
        """The worst of each kind. Those of curves and errors are in standard errors."""
        facts, pvalues, curves = np.split(answer, [4, 4 + len(self.curves)])
        values, errors = curves.reshape(2, -1, len(self.rows))
        at, terms = self.data.iloc[self.rows], [fit[pair.ours] for pair in self.curves]
        ours = [fit.predict(at, link=True), *(term.predict(at) for term in terms)]
        our_errors = [fit.standard_error(at, link=True), *(t.standard_error(at) for t in terms)]
        # A straight line's error vanishes where it crosses zero.
        unit = np.maximum(errors, errors.mean(axis=1, keepdims=True) / 2).clip(1e-300)
        return {
            "curves": np.max(np.abs(ours - values) / unit),
            "errors": np.max(np.abs(our_errors - errors) / unit),
            "pvalue": np.max(np.abs([term.pvalue for term in terms] - pvalues), initial=0),
            "deviance": abs(fit.deviance / facts[0] - 1),
            "explained": abs(fit.deviance_explained - facts[1]),
            "likelihood": abs(fit.log_likelihood - facts[2]),
            "edf": abs(fit.edf - facts[3]),
        }

    @property
    def bounds(self):
        near = 0.01 if self.family == "gaussian" else 0.05
        bounds = {"curves": near, "errors": near, "pvalue": 0.01, "explained": near / 10}
        # bam's theta makes no allowance for the fitted terms, and the deviance moves with it.
        bounds["deviance"] = 0.05 if self.family == "negative_binomial" else 1e-3
        return bounds | ({} if self.family == "quasipoisson" else {"likelihood": 5 * near})


def seeded():
    rng, n = np.random.default_rng(1), 400
    data = pd.DataFrame(rng.random((n, 5)), columns=list("xzuvw"))
    data.loc[:1, ["u", "v"]] = [[0, 0], [1, 1]]
    data["g"], data["w"] = rng.choice(list("abc"), n), np.ceil(5 * data.w)
    eta = np.sin(6 * data.x) + data.z**2 + (data.g == "b") * np.cos(5 * data.x) / 2
    data["y"] = rng.normal(eta + np.sin(4 * data.u) * data.v, 0.5 / np.sqrt(data.w))
    data["count"] = rng.poisson(data.w * np.exp(eta))
    data["wide"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta)))
    data["share"] = rng.binomial(data.w.astype(int), 1 / (1 + np.exp(-eta))) / data.w
    data["size"] = rng.gamma(5, np.exp(eta) / 5)
    plain = [s("x"), s("z", 6), slope("u"), factor("g")]
    return {
        "by": Case(data, "y", [each("x", "g"), times("u", "v", 6), s("z")], weights="w"),
        "tensor": Case(data, "y", [te("u", "v"), cyclic("x", 0, 1), factor("g")], offset="z"),
        "plate": Case(data, "y", [plate("u", "v", 20), s("x"), slope("z")]),
        "poisson": Case(data, "count", plain, "poisson", exposure="w"),
        "quasipoisson": Case(data, "wide", plain, "quasipoisson"),
        "negative_binomial": Case(data, "wide", plain, "negative_binomial"),
        "binomial": Case(data, "share", plain, "binomial", weights="w"),
        "gamma": Case(data, "size", plain, "gamma", offset="v"),
    }


def means_gap(data, response, g, h, x, answer=None):
    """Of `means`, `difference` and `anova` from lm's, relatively; and R's answer."""
    if answer is None:
        from benchmarks.peers.timing import run_r

        code = """g <- factor(g); h <- factor(h); n <- nlevels(g)
            fit <- lm(y ~ 0 + g + x + h, contrasts=list(h="contr.sum"))
            L <- cbind(diag(n), mean(x), matrix(0, n, nlevels(h) - 1))
            other <- lm(y ~ g + x + h)
            out <- c(L %*% coef(fit), sqrt(diag(L %*% vcov(fit) %*% t(L))),
              coef(summary(other))[2, -3], as.matrix(drop1(other, test="F")[-1, 5:6]))"""
        codes = {key: pd.factorize(data[n], sort=True)[0] for key, n in (("g", g), ("h", h))}
        answer = run_r("stats", code, y=data[response].to_numpy(), x=data[x].to_numpy(), **codes)
    fit = tk.gam(data, response, [tk.fe(g), x, tk.fe(h)])
    means, tests, levels = fit[g].means(), fit.anova(), fit[g].levels
    ours = [means["mean"], means["standard_error"], fit[g].difference(levels[1], levels[0])]
    ours = np.concatenate([*ours, tests["statistic"], tests["pvalue"]])
    return np.max(np.abs(ours - answer) / np.abs(answer).clip(1e-300)), answer


def seeded_means(answer=None):
    data = seeded()["by"].data
    return means_gap(data, "y", "g", "w", "z", answer)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    answers = {name: case.ask_r() for name, case in seeded().items()}
    np.savez_compressed(STORED, means=seeded_means()[1], **answers)
