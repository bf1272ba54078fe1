"""Scenarios for smooths. The oracle is the plain fit to the points that are not outliers."""

import numpy as np

import tablekit as tk
from benchmarks.accuracy.scoring import Outcome


def resisting(curve, noise, share, step=0.0):
    """`noise` is a function of x. Values may be rounded to a `step`."""

    def scenario(rng):
        x = np.sort(rng.random(400))
        truth, wild = curve(x), rng.random(400) < share
        y = rng.normal(truth, noise(x))
        y = (step * np.round(y / step) if step else y) + wild * rng.uniform(5, 20, 400)
        fit, oracle = tk.smooth_points(x, y, robust=True), tk.smooth_points(x[~wild], y[~wild])
        ours, best = (np.linalg.norm(one.predict(x) - truth) for one in (fit, oracle))
        low, high = fit.interval()
        return Outcome(ours / best, coverage=np.mean((low < truth) & (truth < high)))

    return scenario


def wave(x):
    return 1.3 * np.sin(6 * x)


def late_rise(x):
    return 5 * np.sin(8 * (x - 0.6).clip(0))


SCENARIOS = {
    "robust smooth, clean": resisting(wave, lambda x: 0.3, 0),
    "robust smooth, 10%": resisting(wave, lambda x: 0.3, 0.1),
    "robust smooth, rounded": resisting(wave, lambda x: 0.15, 0.02, step=1),
    "robust smooth, mostly zero": resisting(late_rise, lambda x: 0.1 * (x > 0.6), 0),
}
