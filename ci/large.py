"""Checks at sizes that the test suite cannot afford. Linux only; needs 16 GB and some minutes.

Each runs in a process of its own, and reports its time and the most memory that it added.
"""

import multiprocessing
import re
import resource
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import tablekit as tk

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.suite import inputs


def private_bytes():
    """Resident memory, without the pages of mapped files."""
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def measured(title, call, allowed):
    samples, done = [private_bytes()], threading.Event()

    def watch():
        while not done.wait(0.002):
            samples.append(private_bytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    result = call()
    done.set()
    extra = max(samples) - samples[0]
    print(f"{title}: {time.perf_counter() - start:.2f} s, {extra / 1e6:,.0f} MB", flush=True)
    assert extra < allowed, f"over {allowed / 1e6:,.0f} MB"
    return result


def filled(x, holes=0.0):
    rng, along = np.random.default_rng(0), np.sin(np.linspace(0, 9, x.shape[1]))
    for i in range(len(x)):
        x[i] = rng.standard_normal(len(along), "f4") + along * np.cos(7 * i / len(x))
        x[i, rng.random(len(along), "f4") < holes] = np.nan
    return x


def every_fit(title, x):
    fits = {
        "median_polish": tk.median_polish,
        "median_polish_groups": lambda x: tk.median_polish_groups(x, np.arange(len(x)) // 100),
        "additive": tk.additive,
        "bilinear": tk.bilinear,
        "smooth_table": tk.smooth_table,
    }
    for name, fit in fits.items():
        measured(f"{title}, {name}", lambda fit=fit: fit(x), x.nbytes / 10)


def one_gigabyte():
    every_fit("1 GB in memory", filled(np.empty((12_500, 10_000))))


def memory_map():
    with tempfile.NamedTemporaryFile() as file:
        every_fit("2 GB float32 map", filled(np.memmap(file, "f4", "w+", shape=(25_000, 20_000))))


def beyond_32_bits():
    row, col = np.arange(47_001, dtype="f4") % 1001, np.arange(46_001, dtype="f4") % 313
    x = np.add.outer(row, col)
    assert x.size > 2**31
    for fitter, centre in (
        (tk.median_polish, np.median),
        (tk.additive, np.mean),
        (tk.bilinear, np.mean),
    ):
        fit = measured(f"{x.size:,} cells, {fitter.__name__}", lambda f=fitter: f(x), x.nbytes / 10)
        for effect, truth in zip(fit.effects, (row.astype(float), col.astype(float))):
            np.testing.assert_allclose(effect, truth - centre(truth), atol=1e-8)


def ten_million_points():
    rng = np.random.default_rng(0)
    x = rng.random((10_000_000, 2))
    y = rng.normal(np.sin(6 * x[:, 0]) * x[:, 1])
    measured("1e7 points, k=40", lambda: tk.smooth_points(x, y, k=40), 4 * y.nbytes)


def _holed(shape, k):
    rng, axes = np.random.default_rng(0), np.ix_(*(np.linspace(0, 1, n) for n in shape))
    bump = np.exp(-sum((axis - 0.4) ** 2 for axis in axes) / 0.01)
    y = rng.normal(np.sin(6 * axes[0]) * np.cos(4 * axes[-1]) + bump, 0.3)
    y[rng.random(shape) < 0.2] = np.nan
    fit = measured(f"{shape} with holes, k={k}", lambda: tk.smooth_table(y, k=k), 3.7e9)
    assert fit.converged and abs(fit.scale - 0.09) < 0.001


def cube():
    _holed((200, 200, 200), 50)


def million_coefficients():
    _holed((3000, 3000), 1000)


def ratings():
    for n, shape in ((2_000_000, (100_000, 20_000)), (32_000_000, (200_000, 85_000))):
        data = inputs.ratings(n, *shape)

        def in_a_table(data=data):
            table = tk.Table.from_long(data, axes=["user", "item"], value="y")
            return tk.additive(table, random=True)

        terms = [tk.re("user"), tk.re("item")]
        measured(f"{n:,} ratings, gam", lambda d=data, t=terms: tk.gam(d, "y", t), 3e9)
        fit = measured(f"{n:,} ratings, additive", in_a_table, 3e9)
        np.testing.assert_allclose(fit.variances, 0.16, rtol=0.05)
        measured(f"{n:,} ratings, standard errors", lambda fit=fit: fit.standard_errors, 3e9)
    print(
        f"peak of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB"
    )


def million_levels():
    data = inputs.smooths_and_levels(10_000_000, 1_000_000)
    terms = [tk.s("x0", k=10), "x1", tk.fe("level")]
    fit = measured("1e7 rows, 1e6 fixed levels", lambda: tk.gam(data, "y", terms), 1.5e9)
    measured("their means and tests", lambda: (fit["level"].means(), fit.anova()), 1.5e9)


CHECKS = [one_gigabyte, memory_map, beyond_32_bits, ten_million_points, cube, million_coefficients]
CHECKS += [ratings, million_levels]

if __name__ == "__main__":
    failed = False
    for check in CHECKS:
        if check.__name__ in sys.argv or len(sys.argv) == 1:
            process = multiprocessing.Process(target=check)
            process.start()
            process.join()
            failed |= bool(process.exitcode)
    sys.exit(failed)
