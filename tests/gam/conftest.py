import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(rng.random((400, 4)), columns=list("xzuv"))
    frame["g"], frame["n"] = rng.choice(list("abc"), 400), rng.integers(5, size=400) * 10
    frame["truth"] = np.sin(6 * frame.x) + frame.z**2 + frame.u + (frame.g == "b")
    frame["y"], frame["count"] = rng.normal(frame.truth, 0.2), rng.poisson(np.exp(frame.truth))
    return frame
