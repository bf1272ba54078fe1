"""Models written for both `tk.gam` and lme4, and how far apart their answers are.

``python -P tests/lme4.py`` stores R's answers to the seeded ones.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tablekit as tk

STORED = Path(__file__).parent / "reference" / "mixed.npz"


def in_r(term):
    if isinstance(term, str):
        return term
    levels = ":".join(term.columns)
    if term.kind == "fe":
        return levels
    return f"(1 | {levels})" if term.by is None else f"(0 + {term.by} | {levels})"


class Case:
    """Gaussian models compare the `means` of a fixed factor too, and its first difference."""

    def __init__(self, data, response, terms, family="gaussian", means=None, weights=None):
        self.data, self.response, self.terms = data, response, terms
        self.family, self.means, self.weights = family, means, weights
        self.random = [term for term in terms if getattr(term, "kind", "") == "re"]
        self.slopes = [term for term in terms if isinstance(term, str)]

    def fit(self, **options):
        given = {"family": self.family, "weights": self.weights} | options
        return tk.gam(self.data, self.response, self.terms, **given)

    def ask_r(self, points=1):
        """`points` of quadrature above one give nearly the exact likelihood."""
        from benchmarks.peers.timing import run_r

        labels = {name for term in self.terms for name in getattr(term, "columns", ())}
        numbers = {self.response, self.weights, *self.slopes, *(term.by for term in self.random)}
        arrays = {name: self.data[name].to_numpy(float) for name in numbers - {None}}
        arrays |= {name: pd.factorize(self.data[name], sort=True)[0] for name in labels}
        columns = [f"{name} = factor({name})" if name in labels else name for name in arrays]
        model = f"{self.response} ~ {' + '.join(map(in_r, self.terms))}, frame"
        model += f", weights = {self.weights}" * bool(self.weights)
        call = f"lmer({model}, control = lmerControl('bobyqa'))"
        if self.family != "gaussian":
            call = f"glmer({model}, {self.family}, glmerControl('bobyqa'), nAGQ = {points})"
        code = f"""frame <- data.frame({", ".join(columns)}); fit <- {call}
            found <- as.data.frame(VarCorr(fit)); found$grp <- sub('[.][0-9]+$', '', found$grp)
            of <- function(group, by) found$vcov[found$grp == group & found$var1 %in% by]
            out <- c(sigma(fit)^2"""
        for term in self.random:
            code += f", of('{':'.join(term.columns)}', '{term.by or '(Intercept)'}')"
        for name in self.slopes:
            code += f", coef(summary(fit))['{name}', 1:2]"
        code += ")"
        if self.means:
            code += f"""
                means <- emmeans::emmeans(
                  fit, '{self.means}', lmer.df = 'asymptotic', nesting = NULL)
                first <- summary(pairs(means))[1, ]; means <- summary(means)
                out <- c(out, means$emmean, first$estimate, means$SE, first$SE)"""
        return run_r("lme4", code, **arrays)

    def gaps(self, fit, theirs):
        """Of variances and errors as shares, and of estimates in standard errors."""
        ours = np.array([fit.scale, *(fit[term].variance for term in self.random)])
        variances, slopes, means = np.split(theirs, np.cumsum([len(ours), 2 * len(self.slopes)]))
        shares = (ours - variances) / np.maximum(variances, 1e-4 * variances.sum())
        found = [
            [fit[name].effects.iloc[0], fit[name].standard_errors.iloc[0]] for name in self.slopes
        ]
        if self.means:
            report = fit[self.means].means()
            found += [*zip(report.mean, report.standard_error)]
            found.append(fit[self.means].difference(*report.level[:2])[:2])
        expected = np.vstack([slopes.reshape(-1, 2), means.reshape(2, -1).T])
        gaps = np.abs(np.reshape(found, (-1, 2)) - expected) / expected[:, 1:]
        estimates, errors = gaps.max(axis=0, initial=0)
        return {
            "variances": shares[np.abs(shares).argmax()],
            "estimates": estimates,
            "errors": errors,
        }


def grouped(rng, family, n_groups, size, variance, intercept=0.0):
    g = np.arange(n_groups).repeat(size)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=len(g))})
    eta = intercept + 0.5 * data.x + rng.normal(0, variance**0.5, n_groups)[g]
    if family == "poisson":
        data["y"] = rng.poisson(np.exp(eta))
    else:
        data["y"] = 1.0 * (rng.random(len(g)) < 1 / (1 + np.exp(-eta)))
    return Case(data, "y", ["x", tk.re("g")], family)


def seeded():
    rng, n = np.random.default_rng(0), 1500
    data = pd.DataFrame({"x": rng.normal(size=n), "w": rng.uniform(0.2, 3, n)})
    data["room"], data["item"] = (rng.random((2, n)) ** 2 * [[200], [60]]).astype(int)
    data["school"], data["kind"] = data.room % 40, rng.integers(4, size=n)
    data["plan"] = data.school % 3
    effects = [
        rng.normal(0, sd, 200)[data[name]]
        for name, sd in [("room", 0.8), ("school", 0.6), ("item", 0.5)]
    ]
    eta = sum(effects) + 0.3 * data.kind + data.x * (0.5 + rng.normal(0, 0.4, 40)[data.school])
    data["y"], data["count"] = rng.normal(eta, data.w**-0.5), rng.poisson(np.exp(eta - 1))
    data["hit"] = 1.0 * (rng.random(n) < 1 / (1 + np.exp(-eta)))
    room, school, item, slope = (
        tk.re("room"),
        tk.re("school"),
        tk.re("item"),
        tk.re("school", by="x"),
    )
    return {
        "nested": Case(data, "y", ["x", tk.fe("plan"), room, school], means="plan"),
        "crossed": Case(data, "y", [tk.fe("kind"), tk.fe("plan"), room, item], means="kind"),
        "slopes, weights": Case(data, "y", ["x", room, school, item, slope], weights="w"),
        "counts": Case(data, "count", ["x", room, item, slope], "poisson"),
        "binary": Case(data, "hit", ["x", room, item], "binomial"),
        "binary pairs": grouped(rng, "binomial", 1000, 2, 2.0),
        "single counts": grouped(rng, "poisson", 1000, 1, 1.0, -1.0),
    }


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    np.savez(STORED, **{name: case.ask_r() for name, case in seeded().items()})
