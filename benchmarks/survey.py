"""Time each public call through each interface, at three sizes a factor of ten apart.

This looks for gaps: an interface that costs more than the array call, or time that grows faster
than the data. The shapes are ones that no other benchmark uses.
"""

import re
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import xarray as xr

import tablekit as tk
from benchmarks.peers import timing
from benchmarks.suite import inputs
from tablekit.sklearn import TensorSplineRegressor

SIZES = [10**4, 10**5, 10**6]


def long(x, frame, labels=np.asarray):
    i, j = np.indices(x.shape).reshape(2, -1)
    data = frame({"i": labels(i), "j": j, "y": x.ravel()})
    return lambda: tk.Table.from_long(data, axes=["i", "j"], value="y")


def held(convert):
    def form(x):
        table = convert(x)
        return lambda: table

    return form


TABLES = {
    "array": held(np.asarray),
    "pandas": held(lambda x: pd.DataFrame(x, [str(i) for i in range(len(x))])),
    "xarray": held(lambda x: xr.DataArray(x, [("i", range(len(x))), ("j", range(x.shape[1]))])),
    "F order": held(np.asfortranarray),
    "float32": held(np.float32),
    "int ties": held(lambda x: x.round().astype(np.int32)),
    "sorted": held(np.sort),
    "holes": held(lambda x: np.where(x * 1e4 % 1 < 0.1, np.nan, x)),
    "long pandas, text": partial(long, frame=pd.DataFrame, labels=lambda i: i.astype(str)),
    "long Polars": partial(long, frame=pl.DataFrame),
}
TABLE_CALLS = {
    "median_polish": lambda t: tk.median_polish(t).residuals(),
    "additive": lambda t: tk.additive(t).residuals(),
    "random": lambda t: tk.additive(t, random=True).residuals(),
    "standard_errors": lambda t: tk.additive(t).standard_errors,
    "random bilinear": lambda t: tk.bilinear(t, random=True).residuals(),
    "bilinear": lambda t: tk.bilinear(t).residuals(),
    "smooth_table": lambda t: tk.smooth_table(t, k=23).fitted(),
    "summary": lambda t: tk.bilinear(t).summary(),
    "select_rank": tk.select_rank,
    "nonadditivity": tk.nonadditivity,
}
POINTS = {
    "array": lambda x, y: (x, y),
    "pandas": lambda x, y: (pd.DataFrame(x, columns=["a", "b"]), pd.Series(y)),
    "xarray": lambda x, y: (xr.DataArray(x), xr.DataArray(y)),
    "Polars": lambda x, y: (pl.DataFrame(x), pl.Series(y)),
    "float32": lambda x, y: (np.float32(x), np.float32(y)),
    "ties": lambda x, y: (x.round(2), y),
    "sorted": lambda x, y: (np.sort(x, axis=0) * [1, 0] + x * [0, 1], y),
}


def table_case(call, form, size):
    n = round((2.3 * size) ** 0.5)
    table = form(inputs.two_way(n, size // n, rank=1))
    return lambda: call(table())


def groups_case(form, size):
    x = inputs.two_way(size // 23, 23)
    group = np.arange(len(x)) // 7
    if form == "array":
        return lambda: tk.median_polish_groups(x, group).residuals()
    if form == "pandas, text":
        frame, names = pd.DataFrame(x), pd.Series(group.astype(str))
        return lambda: tk.median_polish_groups(frame, names).residuals()
    i, j = np.indices(x.shape).reshape(2, -1)
    data = pd.DataFrame({"g": group[i], "i": i, "j": j, "y": x.ravel()})
    return lambda: tk.median_polish_groups(data, "g", axes=["i", "j"], value="y").residuals()


def points_case(form, size):
    x, y = form(*inputs.points(size))
    return lambda: tk.smooth_points(x, y, k=23).fitted()


def estimator_case(size):
    x, y = inputs.points(size)
    return lambda: TensorSplineRegressor(k=23).fit(x, y).predict(x)


METHODS = {
    "standard_error": lambda fit, y: fit.standard_error(),
    "interval": lambda fit, y: fit.interval(),
    "sample": lambda fit, y: fit.sample(size=4),
    "supported": lambda fit, y: fit.supported(),
    "decompose": lambda fit, y: fit.decompose(),
    "design": lambda fit, y: fit.design(),
    "refit": lambda fit, y: fit.refit(y),
}


def method_case(method, size):
    x, y = inputs.points(size)
    return partial(method, tk.smooth_points(x, y, k=23), y)


def frame_of(size, make=dict):
    rng = np.random.default_rng(0)
    x, z, w = rng.random((3, size))
    group, kind = rng.integers(size // 17, size=size), rng.choice(list("abcde"), size)
    eta = inputs.surface(x, z) + w + rng.normal(0, 0.5, size // 17)[group]
    y, count = rng.normal(eta, 0.5), rng.poisson(np.exp(eta))
    time = np.arange(size) // 11
    columns = {"x": x, "z": z, "w": w, "g": group, "kind": kind, "y": y, "count": count}
    return make(columns | {"t": time, "unit": np.arange(size) % 11})


FRAMES = {"pandas": pd.DataFrame, "Polars": pl.DataFrame}
SMOOTHS = [tk.s("x"), tk.s("z"), "w", "kind"]
MODELS = {
    "smooths": ("y", SMOOTHS, {}),
    "counts": ("count", SMOOTHS, {"family": "negative_binomial"}),
    "robust": ("y", SMOOTHS, {"robust": True}),
    "te": ("y", [tk.te("x", "z"), "w"], {}),
    "plate": ("y", [tk.s("x", "z"), "w"], {}),
    "by": ("y", [tk.s("x", by="kind")], {}),
    "re": ("y", [*SMOOTHS, tk.re("g")], {}),
    "fe": ("y", [*SMOOTHS, tk.fe("g")], {}),
    "fs": ("y", [tk.s("x"), tk.fs("x", "g")], {}),
    "shape": ("y", [tk.s("x"), tk.s("w", shape="increasing")], {}),
    "AR1": ("y", [tk.s("t"), "w"], {"correlation": tk.AR1("t", by="unit")}),
}
GAM_METHODS = {
    "summary": lambda fit: fit.summary(),
    "interval": lambda fit: fit.interval(),
    "sample": lambda fit: fit.sample(size=4),
    "means": lambda fit: fit["kind"].means(),
    "effects' errors": lambda fit: fit["re(g)"].standard_errors,
}


def gam_case(model, make, size, then=lambda fit: fit.fitted()):
    data, (response, terms, options) = frame_of(size, make), MODELS[model]
    return lambda: then(tk.gam(data, response, terms, **options))


def default_case(fitter, size, axes=2, **options):
    x, y = inputs.points(size)
    return lambda: fitter(x[:, :axes], y, **options).fitted()


REPORTS = {
    "smooth": lambda x: tk.bilinear(x, smooth=True).fitted(),
    "score_errors": lambda x: tk.bilinear(x).score_errors(),
    "stability": lambda x: tk.bilinear(x).stability(),
    "forecast": lambda x: tk.bilinear(x, main="rows").forecast(7),
    "select_rank, counts": lambda x: tk.select_rank(np.round(np.exp(x / 4 + 2)), family="poisson"),
    "smooth_table, default": lambda x: tk.smooth_table(x).fitted(),
}
CASES = {
    **{f"gam, {name}": partial(gam_case, name, dict) for name in MODELS},
    **{f"gam, {name}": partial(gam_case, "re", make) for name, make in FRAMES.items()},
    **{f"gam and {a}": partial(gam_case, "re", dict, then=b) for a, b in GAM_METHODS.items()},
    "a curve": partial(default_case, tk.smooth_points, axes=1),
    "a surface": partial(default_case, tk.smooth_points),
    "a robust surface": partial(default_case, tk.smooth_points, robust=True),
    "a thin plate": partial(default_case, tk.thin_plate),
    **{
        f"{a}, {b}": partial(table_case, call, TABLES[b])
        for a, call in REPORTS.items()
        for b in ("array", "holes")
    },
    **{
        f"{a}, {b}": partial(table_case, call, form)
        for a, call in TABLE_CALLS.items()
        for b, form in TABLES.items()
    },
    **{f"groups, {form}": partial(groups_case, form) for form in ("array", "pandas, text", "long")},
    **{f"smooth_points, {name}": partial(points_case, form) for name, form in POINTS.items()},
    "smooth_points, estimator": estimator_case,
    **{f"SmoothFit.{name}": partial(method_case, method) for name, method in METHODS.items()},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    timing.BUDGET = 0.2
    print(f"{'milliseconds':<36}" + "".join(f"{size:>11,}" for size in SIZES))
    for name, case in CASES.items():
        if re.search("".join(sys.argv[1:]), name):
            times = [timing.best(case(size))[0] for size in SIZES]
            print(f"{name:<36}" + "".join(f"{1e3 * t:11.2f}" for t in times), flush=True)
