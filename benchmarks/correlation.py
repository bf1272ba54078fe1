"""The cost of AR1 beside independent errors: ``python -P benchmarks/correlation.py [regex]``."""

import re
import sys
import time
import warnings
from functools import partial

import numpy as np
from scipy.signal import lfilter

import tablekit as tk

rng = np.random.default_rng(0)


def noise(*shape):
    return lfilter([1], [1, -0.7], rng.normal(size=shape))


def series(n, k, missing=0.0, jitter=0.0):
    t = np.arange(n) + jitter * rng.random(n)
    y = np.where(rng.random(n) < missing, np.nan, 3 * np.sin(t * (k or 50) / n / 3) + noise(n))
    return partial(tk.smooth_points, t, y, k=k), partial(tk.AR1, 0)


def table(shape, k, missing=0.0):
    y = np.outer(*(np.sin(np.linspace(0, 9, n)) for n in shape)) + noise(*shape)
    y[rng.random(shape) < missing] = np.nan
    return partial(tk.smooth_table, y, k=k), partial(tk.AR1, 1)


def panel(n_series, length, terms):
    g, t = np.indices((n_series, length)).reshape(2, -1)
    data = {"g": g, "t": t, "x": rng.random(len(t)), "z": rng.random(len(t))}
    y = np.sin(9 * t / length) + np.sin(6 * data["x"]) + rng.normal(size=n_series)[g]
    y += noise(n_series, length).ravel()
    return partial(tk.gam, data, y, terms), partial(tk.AR1, "t", by="g")


def track(n, smoother, k):
    x = rng.random((n, 2))
    y = np.sin(5 * x.sum(axis=1)) + noise(n)
    return partial(smoother, x, y, k=k), partial(tk.AR1, np.arange(n))


CASES = {
    "series 5e3, default k": lambda: series(5_000, None),
    "series 1e5, k=5000": lambda: series(100_000, 5_000),
    "series 1e6, k=5000": lambda: series(1_000_000, 5_000),
    "series 1e5, k=5000, holes": lambda: series(100_000, 5_000, missing=0.1),
    "series 1e5, k=5000, uneven": lambda: series(100_000, 5_000, jitter=0.9),
    "table 300 x 1000, k=30": lambda: table((300, 1000), 30),
    "table 1000 x 1000, k=200": lambda: table((1000, 1000), 200),
    "table 300 x 1000, k=30, holes": lambda: table((300, 1000), 30, missing=0.1),
    "gam 1e5, two smooths": lambda: panel(1, 100_000, [tk.s("t", k=2000), tk.s("x", k=20)]),
    "gam 1e5, 5000 groups": lambda: panel(5_000, 20, [tk.s("t"), tk.s("x", k=20), tk.re("g")]),
    "thin plate 2e4, k=100": lambda: track(20_000, tk.thin_plate, 100),
    "points 2e4, k=15 x 15": lambda: track(20_000, tk.smooth_points, 15),
}


def seconds(fit, correlation):
    times = []
    for _ in range(3):
        start = time.process_time()
        fit(correlation=correlation, workers=1)
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    warnings.simplefilter("ignore", tk.BasisSizeWarning)
    warnings.simplefilter("ignore", tk.CorrelationWarning)
    print(f"{'':32}independent  rho given  rho chosen")
    for name, case in CASES.items():
        if re.search("".join(sys.argv[1:]), name):
            fit, ar1 = case()
            plain, given, chosen = (seconds(fit, own) for own in (None, ar1(rho=0.7), ar1()))
            print(f"{name:32}{plain:9.3f} s{given / plain:10.1f}x{chosen / plain:11.1f}x")
