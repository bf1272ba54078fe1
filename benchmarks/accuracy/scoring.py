"""Running a scenario over many seeds, and summing up how the default fit did."""

import warnings
from typing import NamedTuple

import numpy as np

FAR = 2.0  # times the oracle's error, beyond which a fit has failed
WARNINGS = "ConvergenceWarning", "BasisSizeWarning", "CorrelationWarning"


class Outcome(NamedTuple):
    ratio: float  # the default fit's error over the oracle's
    wrong: bool = False  # by the scenario's own test, such as a poor minimum
    coverage: float = np.nan  # of 95% intervals


class Score(NamedTuple):
    median: float
    worst: float
    silent: float  # the share of fits that failed without a warning
    warned: float
    coverage: float


def score(scenario, seeds):
    """`scenario` takes a generator, and returns an `Outcome`."""
    rows = []
    for seed in seeds:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ratio, wrong, coverage = scenario(np.random.default_rng(seed))
        warned = any(one.category.__name__ in WARNINGS for one in caught)
        rows.append((ratio, (wrong or not ratio <= FAR) and not warned, warned, coverage))
    ratios, *rates = np.transpose(rows)
    return Score(np.median(ratios), ratios.max(), *np.mean(rates, axis=1))
