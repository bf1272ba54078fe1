"""A slice of the accuracy suite: rates of failure over seeds, against known truths."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1]))
from benchmarks.accuracy import nesting
from benchmarks.accuracy.__main__ import SCENARIOS
from benchmarks.accuracy.scoring import score

SLICE = [
    "band",
    "band, none, rank 2",
    "rolling trial",
    "blocks, rank 2",
    "random holes, rank 2, weak",
    "counts near 1",
    "counts, band",
    "deaths among 28,000",
    "robust, clean, 12 x 8",
    "robust, one outlier, 20 x 5",
    "robust, one huge outlier, 12 x 8",
    "robust, 10%, rounded",
    "robust, 20%",
    "rank 4 of 20 x 10",
    "rank 2 of a band",
    "robust smooth, mostly zero",
    "robust smooth, peaks, 5%",
    "robust smooth, 20%, one size",
]


@pytest.mark.parametrize("name", SLICE)
def test_defaults_are_near_the_oracle(name):
    """At the suite's rates of 1% or less, two failures in twelve are very unlikely."""
    count = 3 if name == "rank 2 of a band" else 12  # each takes three seconds
    found = score(SCENARIOS[name], range(1000, 1000 + count))
    assert found.median < 1.2 and found.silent + found.warned < 2 / 12


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_fit_is_above_a_nested_model():
    assert max(nesting.excess(np.random.default_rng(seed))[1] for seed in range(25)) < 1e-5
