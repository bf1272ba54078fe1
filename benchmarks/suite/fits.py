"""Each public fit: its time, its peak memory and its iterations."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import tablekit as tk

from . import inputs


def long_table(chained):
    data = inputs.panel(1_000_000, 100_000, 4000, chained=chained)
    return lambda: tk.additive(tk.Table.from_long(data, axes=["row", "col"], value="y"))


def on(fitter, *data, **options):
    return lambda: fitter(*data, **options)


def holed(**options):
    return on(tk.bilinear, inputs.two_way(1000, 500, rank=2, missing=0.3), 2, **options)


def mortality(fitter, **options):
    deaths, exposure = inputs.mortality(100, 60)
    return on(fitter, deaths, family="poisson", exposure=exposure, **options)


def series(n, rho=0.0):
    t = np.linspace(0, 1, n)
    return t, t + np.sin(9 * t) / 9 + lfilter(
        [1], [1, -rho], np.random.default_rng(0).normal(size=n)
    )


def gam(n, n_smooths, family="gaussian"):
    terms = [*(tk.s(f"x{i}", k=20) for i in range(n_smooths)), tk.fe("g"), "z"]
    return on(tk.gam, inputs.several_terms(n, n_smooths, family=family), "y", terms, family=family)


def gam_with_core():
    terms = [tk.te("a", "b", k=25), tk.s("x", k=10), tk.fe("g")]
    return on(
        tk.gam, inputs.surface_and_terms(50_000, 0, counts=True), "y", terms, family="poisson"
    )


def mixed(data, *terms, **options):
    return on(tk.gam, data, "y", terms, **options)


def with_levels(family):
    data = inputs.smooths_and_levels(200_000, 20_000, counts=family == "poisson")
    return mixed(data, *(tk.s(f"x{i}", k=20) for i in range(4)), tk.re("level"), family=family)


def rated(*sizes):
    table = tk.Table.from_long(inputs.ratings(*sizes), axes=["user", "item"], value="y")
    return on(tk.additive, table, random=True)


CASES = {
    "polish tiny": lambda: on(tk.median_polish, inputs.two_way(12, 7)),
    "polish square": lambda: on(tk.median_polish, inputs.two_way(2000, 2000)),
    "polish tall": lambda: on(tk.median_polish, inputs.two_way(100_000, 40)),
    "polish frame": lambda: on(
        tk.median_polish, pd.DataFrame(inputs.two_way(1000, 1000, missing=0.2))
    ),
    "groups": lambda: on(tk.median_polish_groups, *inputs.probe_sets(5000, 100, ragged=True)),
    "additive complete": lambda: on(tk.additive, inputs.two_way(2000, 2000)),
    "additive random": lambda: long_table(False),
    "additive chained": lambda: long_table(True),
    "bilinear complete": lambda: on(tk.bilinear, inputs.two_way(2000, 2000, rank=2), 2),
    "bilinear holes": holed,
    "bilinear robust": lambda: holed(robust=True),
    "bilinear chained": lambda: on(tk.bilinear, inputs.staggered(1000, 200), 2),
    "bilinear weak": lambda: on(tk.bilinear, inputs.two_way(300, 200, missing=0.7)),
    "Lee-Carter": lambda: mortality(tk.bilinear, main="rows"),
    "smooth diagonal": lambda: on(tk.smooth_table, inputs.image(2000, 2000), k=60),
    "smooth banded": lambda: on(tk.smooth_table, inputs.image(1000, 1000, missing=0.3), k=40),
    "smooth iterative": lambda: on(
        tk.smooth_table, inputs.image(500, 400, gap=True), k=90, solver="iterative"
    ),
    "smooth few points": lambda: on(tk.smooth_points, *inputs.points(1000), k=10),
    "smooth many points": lambda: on(tk.smooth_points, *inputs.points(1_000_000), k=40),
    "smooth table, default": lambda: on(tk.smooth_table, inputs.image(2000, 2000)),
    "smooth series, default": lambda: on(tk.smooth_points, *series(200_000)),
    "smooth robust": lambda: on(tk.smooth_points, *inputs.points(50_000), k=20, robust=True),
    "smooth counts": lambda: mortality(tk.smooth_table, k=20),
    "Whittaker": lambda: on(
        tk.smooth_table, inputs.image(200_000, 1)[:, 0], bases=tk.Whittaker(), lam=1e4
    ),
    "thin plate": lambda: on(tk.thin_plate, *inputs.points(10_000), k=100),
    "thin plate, default": lambda: on(tk.thin_plate, *inputs.points(4000)),
    "smooth few holes": lambda: on(tk.smooth_table, inputs.image(400, 400, missing=0.001), k=200),
    "smooth holes, default": lambda: on(tk.smooth_table, inputs.image(600, 500, missing=0.2)),
    "smooth long curve": lambda: on(tk.smooth_points, *series(1_000_000), k=10_000),
    "smooth curve": lambda: on(tk.smooth_points, *series(1000), k=10),
    "bilinear one hole": lambda: on(tk.bilinear, inputs.with_a_hole(20, 10)),
}
NEWER = {  # than 0.1.0
    "smooth factors": lambda: on(
        tk.bilinear, inputs.smooth_product(2000, 1000, missing=0.3), 2, smooth=True
    ),
    "smooth series, AR1": lambda: on(
        tk.smooth_points, *series(200_000, 0.7), correlation=tk.AR1(0)
    ),
    "smooth table, AR1": lambda: on(
        tk.smooth_table, inputs.image(900, 700), k=150, correlation=tk.AR1(1)
    ),
    "smooth series, increasing": lambda: on(tk.smooth_points, *series(100_000), shape="increasing"),
    "gam few rows": lambda: gam(1000, 4),
    "gam many rows": lambda: gam(1_000_000, 8),
    "gam binary": lambda: gam(200_000, 8, "binomial"),
    "gam many smooths": lambda: gam(100_000, 20),
    "gam with a plate": lambda: on(
        tk.gam, inputs.surface_and_terms(100_000, 0), "y", [tk.s("a", "b"), tk.s("x")]
    ),
    "gam with a tensor": gam_with_core,
    "random levels": lambda: with_levels("gaussian"),
    "random levels, counts": lambda: with_levels("poisson"),
    "random curves": lambda: mixed(
        inputs.random_curves(100_000, 1000), tk.s("t", k=8), tk.fs("t", "level", k=8)
    ),
    "random field trial": lambda: mixed(
        inputs.field_trial(60, 50),
        tk.te("row", "col", k=20),
        *map(tk.re, ["genotype", "row", "col"]),
    ),
    "random nested": lambda: mixed(
        inputs.pupils(500_000, 25_000, 1000), tk.re("room"), tk.re("school")
    ),
    "random crossed, direct": lambda: rated(70_000, 3000, 1000),
    "random crossed, iterative": lambda: rated(1_000_000, 50_000, 10_000),
    "random complete": lambda: on(tk.additive, inputs.two_way(2000, 2000), random=True),
}


def since(release):
    """asv skips a benchmark whose set-up raises this error."""
    if tuple(map(int, tk.__version__.split(".")[:2])) < release:
        raise NotImplementedError


class Fits:
    params, param_names = [*CASES, *NEWER], ["case"]

    def setup(self, case):
        if case in NEWER:
            since((0, 2))
        self.fit = (CASES | NEWER)[case]()

    def time_fit(self, case):
        self.fit().residuals()

    def peakmem_fit(self, case):
        self.fit()

    def track_iterations(self, case):
        return int(np.sum(self.fit().n_iter))

    # Pinned, so that editing this file keeps the history.
    time_fit.version = peakmem_fit.version = track_iterations.version = "1"


class Inference:
    params, param_names = (
        ["select_rank", "nonadditivity", "anova", "predict", "standard_error", "table errors"],
        ["call"],
    )

    def setup(self, call):
        if call == "table errors":
            since((0, 2))
        x, new = inputs.two_way(600, 400, rank=2), inputs.points(200_000, seed=1)[0]
        smooth = tk.smooth_points(*inputs.points(10_000), k=30)
        self.call = {
            "select_rank": on(tk.select_rank, x),
            "nonadditivity": on(tk.nonadditivity, x),
            "anova": tk.bilinear(x, 2).anova,
            "predict": on(smooth.predict, new),
            "table errors": lambda: tk.additive(np.where(x > 2, np.nan, x)).standard_errors,
            "standard_error": on(smooth.standard_error, new),
        }[call]

    def time_call(self, call):
        self.call()

    time_call.version = "1"


class Reports:
    params, param_names = ["score_errors", "stability", "forecast", "rank of counts"], ["call"]

    def setup(self, call):
        since((0, 2))
        x = inputs.two_way(600, 400, rank=2, missing=0.1)
        deaths, exposure = inputs.mortality(100, 60)
        self.call = {
            "score_errors": lambda: tk.bilinear(x, 2).score_errors(),
            "stability": tk.bilinear(x, 2).stability,
            "forecast": on(mortality(tk.bilinear, main="rows")().forecast, 20),
            "rank of counts": on(tk.select_rank, deaths, family="poisson", exposure=exposure),
        }[call]

    def time_call(self, call):
        self.call()

    time_call.version = "1"


def track_smoothing_error():
    x, y = inputs.points(20_000)
    return float(np.std(tk.smooth_points(x, y).fitted() - inputs.surface(*x.T)))


track_smoothing_error.version = "1"
