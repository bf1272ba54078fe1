"""Fits of every kind, and what must survive saving them.

``python -P tests/saved.py`` writes them for the current format version. Files of earlier versions
are never written again.
"""

import datetime
import sys
import warnings
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tablekit as tk

FOLDER = Path(__file__).parent / "reference"


def examples():
    """By name: a fit, and the data that its residuals need."""
    # Some counts here are rounded curves, which have too little noise for their family.
    with warnings.catch_warnings(action="ignore", category=tk.DispersionWarning):
        return _examples()


def _examples():
    import problems

    frame, (deaths, exposure) = tk.datasets.city_temperatures().to_pandas(), problems.mortality()
    long = tk.Table.from_long(problems.unbalanced(), axes=["a", "b"], value="y")
    x, y, weights, _ = problems.scattered(2, 200)
    bases = [tk.Cyclic(5, period=(0, 1)), tk.PSpline(5)]
    days = pd.DataFrame(
        deaths[:9, :3], pd.date_range("2020-01-01", periods=9, tz="UTC"), list("abc")
    )
    counts, offset = np.round(np.exp(y)), x[:, 0] / 2
    rows = pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "g": list("abcd") * 50, "y": y, "w": weights})
    terms = [tk.s("x", k=5, by="g"), tk.te("x", "z", k=4), "z", "g"]
    rng = np.random.default_rng(0)
    mixed = rows.assign(a=rng.integers(60, size=200), b=rng.integers(50, size=200))
    mixed = mixed.assign(c=rng.integers(45, size=200), nest=mixed.a // 6)
    mixed["y"] += rng.normal(size=60)[mixed.a] + rng.normal(size=50)[mixed.b]
    nested = [tk.re("a"), tk.fs("x", "nest", k=4), tk.re("b", by="z"), tk.re("c", variance=0.1)]
    crossed, by_label = [tk.re("a"), tk.re("b"), tk.fe("c")], mixed.astype({"b": str})
    rated = tk.Table.from_long(by_label, axes=["a", "b"], value="y")
    return {
        "nested": (tk.gam(mixed, "y", ["x", *nested]), {"data": mixed}),
        "strata": (tk.gam(mixed, "y", [tk.re("nest", by="g")]), {"data": mixed}),
        "crossed": (tk.gam(mixed, "y", crossed, solver="iterative"), {"data": mixed}),
        "random": (tk.additive(rated, random=True), {"data": rated}),
        "random_complete": (tk.additive(frame, random=True), {"data": frame}),
        "random_bilinear": (tk.bilinear(frame, random=True), {"data": frame}),
        "gam": (tk.gam(rows, "y", terms, weights="w"), {"data": rows}),
        "plate_counts": (
            tk.thin_plate(x, counts, k=10, family="poisson", offset=offset),
            {"data": (x, counts), "offset": offset},
        ),
        "polish": (tk.median_polish(frame), {"data": frame}),
        "long": (tk.bilinear(long), {"data": long}),
        "counts": (
            tk.bilinear(deaths, main="rows", family="poisson", exposure=exposure),
            {"data": deaths, "exposure": exposure},
        ),
        "groups": (tk.median_polish_groups(frame, list("aabbbcccdddd")), {"data": frame}),
        "table": (tk.smooth_table(deaths, k=5), {"data": deaths}),
        "levels": (
            tk.smooth_table(
                days,
                bases=[tk.Whittaker(), tk.Factor()],
                lam=1.0,
                family="negative_binomial",
                theta=2,
            ),
            {"data": days},
        ),
        "points": (
            tk.smooth_points(x, y, bases=bases, weights=weights, robust=True),
            {"data": (x, y)},
        ),
        "iterative": (tk.smooth_points(x, y, k=5, solver="iterative"), {"data": (x, y)}),
        "thin_plate": (tk.thin_plate(x[:40], y[:40], k=10), {"data": (x[:40], y[:40])}),
    }


def answers(fit, data):
    parts = [fit.residuals(**data)]
    if isinstance(fit, tk.GamFit):
        at = data["data"][:20]
        parts += [fit.predict(at), fit.standard_error(at), fit.aic, fit.deviance_explained]
        for term in fit.terms.values():
            parts += [term.predict(at), term.standard_error(at), term.edf, term.pvalue]
    elif isinstance(fit, tk.TableFit):
        if fit.variances[0] > 0:  # the examples that are newer than format 1
            at = fit.labels[0][:3], ["new", *fit.labels[1][:2]]
            parts += [*fit.standard_errors, *fit.counts, fit.variances, fit.scale, fit.aic]
            parts += [fit.predict(*at), fit.standard_error(*at), fit.means(0).standard_error]
    elif hasattr(fit, "standard_error"):
        at = data["data"][0][:20] if isinstance(data["data"], tuple) else None
        parts += [fit.predict(at), fit.standard_error(at), fit.supported(at), fit.lam, fit.edf]
    return np.concatenate([np.ravel(part) for part in parts])


def variety():
    """By name: a function that makes a small fit, and positions to ask it about.

    The data are made without random numbers, and only options of release 0.1.0 appear.
    """
    return _smooth_variety() | {name: (make, None) for name, make in _table_variety().items()}


def _noise(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 2.0).reshape(shape)


def _smooth_variety():
    u, v = np.linspace(0, 1, 12) ** 1.5, np.linspace(0, 0.9, 7)
    z = np.outer(np.sin(4 * u), 1 + v) + 0.2 * _noise(12, 7)
    counts = np.round(np.exp(2 + z / 2 + _noise(12, 7)))
    x = np.arange(1, 91)[:, None] * [0.618034, 0.414214, 0.732051] % 1
    y = np.sin(4 * x[:, 0]) * x[:, 1] + 0.1 * _noise(90)
    at = x[:5] * 1.3 - 0.1
    holed = pd.DataFrame(np.where(np.arange(7) == 2, np.nan, z), u, list("abcdefg"))
    hours = pd.date_range("2024-03-30 20:00", periods=12, freq="h", tz="Europe/Paris", name="t")
    sizes = pd.Categorical(list("sml") * 30, list("smxl"), True)
    frame = pd.DataFrame({"x": x[:, 0], "size": sizes})
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=90)})
    offset = hours.tz_convert(datetime.timezone(datetime.timedelta(hours=-3)))

    def table(values=z, **options):
        return partial(tk.smooth_table, values, coords=[u, v], **options), at[:, :2]

    def points(**options):
        return partial(tk.smooth_points, x[:, :2], y, **options), at[:, :2]

    def dated(index):
        return partial(tk.smooth_table, pd.Series(z[:, 0], index), k=5), hours[:3]

    cyclic = tk.Cyclic(period=(0, 1), knots=[0.1, 0.3, 0.4, 0.8])
    p_splines = [tk.PSpline(6, degree=2, order=3, bounds=(-1, 2)), tk.PSpline(3, degree=0, order=1)]
    masses = ("levels", "integral", "knots")
    families = ("poisson", "quasipoisson", "gamma", "negative_binomial")
    return {
        **{f"table_{p}": table(k=5, penalty=p) for p in masses},
        **{f"points_{p}": points(bases=[tk.Cubic(5), cyclic], penalty=p) for p in masses},
        **{name: table(counts, k=4, family=name) for name in families},
        **{name: table(k=5, solver=name, rng=3) for name in ("diagonal", "banded", "iterative")},
        "theta": table(counts, k=4, family="negative_binomial", theta=3, exposure=counts + 2),
        "binomial": table(counts / 80, k=4, family="binomial", weights=np.full(z.shape, 80)),
        "robust": table(k=4, robust=True),
        "gcv": points(k=4, method="gcv", lam=[None, 2.0]),
        "short": points(bases=[tk.Cubic(2), tk.Cubic(knots=[0, 0.3, 1])]),
        "p_splines": points(bases=p_splines),
        "constant": (partial(tk.smooth_table, z[:, :1], bases=[tk.Cubic(5), None]), at[:, :2]),
        "whittaker": (table(bases=[tk.Whittaker(3), tk.Whittaker(1)])[0], None),
        "unobserved": (partial(tk.smooth_table, holed, bases=[tk.Cubic(5), tk.Factor()]), None),
        "placed": (partial(tk.smooth_table, holed, coords=[None, v], k=4), tk.grid(u[:2], ["b"])),
        "ordered": (partial(tk.smooth_points, frame, y, k=3), frame[:4]),
        "factor": (
            partial(tk.smooth_points, frame, y, bases=[tk.Cubic(4), tk.Factor()]),
            frame[:4],
        ),
        "days": (partial(tk.smooth_points, days, y, k=5), days[:4]),
        "zone": dated(hours),
        "offset": dated(offset.astype(object)),
        **{
            f"plate{n}": (partial(tk.thin_plate, x[:20, :n], y[:20], k=12), at[:, :n])
            for n in (1, 3)
        },
    }


def _table_variety():
    z = np.outer(np.arange(6.0), np.arange(5.0)) + _noise(6, 5)
    rows, columns = np.indices(z.shape)
    apart = np.where((rows < 3) == (columns < 2), z, np.nan)
    sparse = np.where((rows == 0) & (columns > 0), np.nan, z)
    long = pd.DataFrame({"a": rows.ravel(), "b": columns.ravel(), "y": z.ravel()})
    long["nest"] = np.array(list("pqr"))[long.a // 2]
    nested = tk.Table.from_long(long, axes=["a", "b", "nest"], value="y")
    mixed = [datetime.date(2020, 1, 1), (1, "a"), b"x", Decimal("0.1"), np.int8(3), np.inf]
    indexes = {
        "mixed": pd.Index(mixed, tupleize_cols=False, name=("n", 1)),
        "multi": pd.MultiIndex.from_product([list("ab"), [1, 2, 3]], names=["p", None]),
        "categories": pd.CategoricalIndex(list("fedcba"), ordered=True),
        "periods": pd.period_range("2020-01", periods=6, freq="M"),
        "intervals": pd.interval_range(0, 6, closed="left"),
    }
    return {
        **{name: partial(tk.additive, pd.DataFrame(z, index)) for name, index in indexes.items()},
        "one_axis": partial(tk.additive, z[0]),
        "disconnected": partial(tk.additive, apart),
        "disconnected_polish": partial(tk.median_polish, apart),
        "nested": partial(tk.additive, nested),
        "undetermined": partial(tk.bilinear, sparse, ridge=0),
        "ridge": partial(tk.bilinear, sparse, rank=2, ridge=3.0, main="columns"),
        "robust_bilinear": partial(tk.bilinear, z, robust=True),
        "stack": partial(tk.median_polish_groups, np.stack([z, apart, z * np.nan]), max_iter=1),
        "long_groups": partial(tk.median_polish_groups, long, "nest", axes=("a", "b"), value="y"),
    }


def everything(fit, at):
    """All that a fit can say without its data: as numbers, and as text."""
    texts = [repr(fit), fit.names, [list(map(str, labels)) for labels in fit.labels]]
    parts = [fit.n_obs, fit.converged, fit.n_iter]
    if isinstance(fit, tk.GroupedFit):
        parts += [fit.overall, fit.row, fit.col, fit.n_components]
        texts += [list(map(str, labels)) for labels in fit.row_labels]
    elif isinstance(fit, tk.TableFit):
        cells = np.indices([len(labels) for labels in fit.labels]).reshape(len(fit.labels), -1)
        parts += [fit.overall, *fit.effects, fit.d, fit.u, fit.ridge, fit.n_components]
        parts += [fit.predict(*(labels[i] for labels, i in zip(fit.labels, cells)))]
    else:
        texts += [fit.bases, fit.solver, getattr(fit, "theta", None)]
        parts += [fit.coef, fit.lam, fit.edf, fit.scale, fit.score, fit.supported(at)]
        parts += [fit.predict(at), fit.standard_error(at), *fit.interval(at)]
        parts += [penalty.toarray() for penalty in fit.penalties()]
    return np.concatenate([np.ravel(part) for part in parts]), "\n".join(map(str, texts))


if __name__ == "__main__":
    from tablekit.saving import VERSION

    sys.path.insert(0, str(FOLDER.parent))
    folder, fits = FOLDER / f"format{VERSION}", examples()
    folder.mkdir()
    for name, (fit, _) in fits.items():
        fit.save(folder / f"{name}.npz")
    np.savez(folder / "answers.npz", **{name: answers(*pair) for name, pair in fits.items()})
