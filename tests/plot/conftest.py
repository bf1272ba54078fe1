import warnings

import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def strict_figures():
    import matplotlib.pyplot as plt

    with warnings.catch_warnings():
        warnings.filterwarnings("error", append=True)  # after the exceptions in pyproject.toml
        yield
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()  # many faults show only when drawn
    plt.close("all")
