"""Fits of every kind, and what must survive saving them.

``python -P tests/saved.py`` writes them for the current format version. Files of earlier versions
are never written again.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import tablekit as tk

FOLDER = Path(__file__).parent / "reference"


def examples():
    """By name: a fit, and the data that its residuals need."""
    import problems

    frame, (deaths, exposure) = tk.datasets.city_temperatures().to_pandas(), problems.mortality()
    long = tk.Table.from_long(problems.unbalanced(), axes=["a", "b"], value="y")
    x, y, weights, _ = problems.scattered(2, 200)
    bases = [tk.Cyclic(5, period=(0, 1)), tk.PSpline(5)]
    days = pd.DataFrame(
        deaths[:9, :3], pd.date_range("2020-01-01", periods=9, tz="UTC"), list("abc")
    )
    return {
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
    if hasattr(fit, "standard_error"):
        at = data["data"][0][:20] if isinstance(data["data"], tuple) else None
        parts += [fit.predict(at), fit.standard_error(at), fit.supported(at), fit.lam, fit.edf]
    return np.concatenate([np.ravel(part) for part in parts])


if __name__ == "__main__":
    from tablekit.saving import VERSION

    sys.path.insert(0, str(FOLDER.parent))
    folder, fits = FOLDER / f"format{VERSION}", examples()
    folder.mkdir()
    for name, (fit, _) in fits.items():
        fit.save(folder / f"{name}.npz")
    np.savez(folder / "answers.npz", **{name: answers(*pair) for name, pair in fits.items()})
