"""Scenarios for smooths. The oracle is the plain fit to the points that are not outliers."""

import numpy as np
from scipy.special import ndtri

import tablekit as tk
from benchmarks.accuracy.scoring import Outcome
from benchmarks.accuracy.sizes import peaks

NORMAL = ndtri((np.arange(200) + 0.5) / 200)


def resisting(curve, noise, share, n=400, axes=1, record=np.asarray, size=(5, 20)):
    """`noise` is a function of x. `record` rounds or clips the values, as an instrument would."""

    def scenario(rng):
        x = rng.random((n, axes))
        truth, wild = curve(*x.T), rng.random(n) < share
        spread = noise(*x.T) * np.ones(n)
        y = record(rng.normal(truth, spread)) + wild * rng.uniform(*size, n)
        truth = record(truth + spread * NORMAL[:, None]).mean(axis=0)
        fit, oracle = tk.smooth_points(x, y, robust=True), tk.smooth_points(x[~wild], y[~wild])
        ours, best = (np.linalg.norm(one.predict(x) - truth) for one in (fit, oracle))
        low, high = fit.interval()
        return Outcome(ours / best, coverage=np.mean((low < truth) & (truth < high)))

    return scenario


def wave(x):
    return 1.3 * np.sin(6 * x)


def late_rise(x):
    return 5 * np.sin(8 * (x - 0.6).clip(0))


def hill(a, b):
    return 10 * np.exp(-((a - 0.5) ** 2 + (b - 0.5) ** 2) / 0.005)


def saturated(y):
    return y.clip(0, 100)


SCENARIOS = {
    "robust smooth, clean": resisting(wave, lambda x: 0.3, 0),
    "robust smooth, 10%": resisting(wave, lambda x: 0.3, 0.1),
    "robust smooth, 20%, one size": resisting(wave, lambda x: 0.1, 0.2, 200, size=(5, 5)),
    "robust smooth, 30%": resisting(wave, lambda x: 0.1, 0.3, 300, size=(3, 6)),
    "robust smooth, rounded": resisting(wave, lambda x: 0.15, 0.02, record=np.round),
    "robust smooth, mostly zero": resisting(late_rise, lambda x: 0.1 * (x > 0.6), 0),
    "robust smooth, peaks": resisting(peaks, lambda x: 0.1, 0, 2000),
    "robust smooth, peaks, 5%": resisting(peaks, lambda x: 0.1, 0.05, 2000),
    "robust smooth, hill": resisting(hill, lambda a, b: 0.1, 0, 1000, axes=2),
    "robust smooth, hill, 5%": resisting(hill, lambda a, b: 0.1, 0.05, 1000, axes=2),
    "robust smooth, uneven noise, 5%": resisting(wave, lambda x: 0.02 + x**3, 0.05),
    "robust smooth, saturated, 5%": resisting(
        lambda x: 200 * np.sin(6 * x), lambda x: 1, 0.05, 2000, record=saturated, size=(50, 50)
    ),
}
