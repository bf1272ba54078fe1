from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def from_r():
    with np.load(Path(__file__).parent / "reference" / "r.npz") as answers:
        return dict(answers)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
