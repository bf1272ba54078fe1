"""Against stored answers of mgcv and lm, and against truths that are known by simulation."""

import sys
from pathlib import Path

import mgcv
import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.accuracy import gams

CASES = mgcv.seeded()


@pytest.fixture(scope="module")
def stored():
    with np.load(mgcv.STORED) as answers:
        return dict(answers)


@pytest.mark.parametrize("name", CASES)
def test_fits_are_mgcvs(stored, name):
    case = CASES[name]
    gaps = case.gaps(case.fit(), stored[name])
    assert not {kind: gaps[kind] for kind, most in case.bounds.items() if not gaps[kind] <= most}


def test_means_differences_and_tests_are_lms(stored):
    assert mgcv.seeded_means(stored["means"])[0] < 1e-8


@pytest.mark.parametrize("name", ["gam, gaussian, k=10", "gam, poisson, k=10"])
def test_size_and_coverage(name):
    """At a rate of 6%, more than 11 rejections in 80 come once in 400 times."""
    found = gams.rates(name, range(5000, 5080))
    assert found.rejected <= 11 / 80
    assert 0.93 < found.means < 0.98 and 0.93 < found.observations < 0.98
