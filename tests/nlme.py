"""Models with AR(1) errors, and nlme's answers: `python tests/nlme.py [Rscript]` stores them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).parent / "reference" / "ar1.npz"
WHOLE, UNEVEN = "corAR1(form = ~ t | g)", "corCAR1(form = ~ u | g)"
MODELS = {
    "slope": f"gls(y ~ x, d, {WHOLE})",
    "negative": f"gls(alternating ~ x, d, {WHOLE})",
    "weights": f"gls(y ~ x, d, {WHOLE}, weights = varFixed(~ I(1 / w)))",
    "uneven": f"gls(y ~ x, d, {UNEVEN})",
    "random": f"lme(y ~ x, d, ~ 1 | g, {WHOLE})",
    "smooth": f"gamm(wave ~ x + s(t, bs = 'cr', k = 12), list(g = ~ 1), {WHOLE}, data = d, "
    "method = 'REML')$lme",
}


def simulated():
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    g, t = np.indices((12, 40)).reshape(2, -1)
    noise = [lfilter([1], [1, -rho], rng.normal(size=(12, 40))).ravel() for rho in (0.6, -0.5)]
    data = pd.DataFrame({"g": g, "t": t, "x": rng.normal(size=480), "w": rng.uniform(1, 2, 480)})
    data["y"] = data.x + rng.normal(size=12)[g] + noise[0]
    data["alternating"], data["wave"] = data.x + noise[1], data.y + 2 * np.sin(t / 5)
    data = data[rng.random(480) < 0.85]
    u = data.t + rng.uniform(0, 0.9, len(data))
    return data.assign(u=u / u.groupby(data.g).diff().median())  # nlme's rho is per unit


def answers(data, rscript):
    """For each model: rho, the residual's standard deviation, and the slope and its error."""
    report = "cat(coef(m$modelStruct$corStruct, FALSE), m$sigma, summary(m)$tTable[2, 1:2], '\\n')"
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "d.csv")
        lines = ["library(mgcv); d <- read.csv('d.csv')"]
        lines += [f"m <- {call}; {report}" for call in MODELS.values()]
        (Path(folder) / "fit.R").write_text("\n".join(lines))
        printed = subprocess.check_output([rscript, "fit.R"], cwd=folder, text=True)
    return dict(zip(MODELS, np.loadtxt(printed.splitlines())))


if __name__ == "__main__":
    data = simulated()
    found = answers(data, sys.argv[1] if len(sys.argv) > 1 else "Rscript")
    np.savez_compressed(STORED, data=data.to_records(index=False), **found)
