"""The headline kernels beside what memory and arithmetic allow, on one thread each."""

import numpy as np
from threadpoolctl import threadpool_limits

import tablekit as tk
from benchmarks.peers.timing import best
from benchmarks.suite import inputs


def against_a_copy(make, fit):
    """A copy reads the table once and writes one result, which is the least that a fit can do."""

    def case():
        x = make()
        return lambda: fit(x), best(x.copy)[0], None

    return case


def cholesky():
    n, width = 10_000, 303
    band = np.vstack([np.ones(n), np.full((width, n), 0.1 / width)])
    square = np.ones((round((n * width**2 / 2) ** (1 / 3)),) * 2)
    other = square.copy()
    with threadpool_limits(1):
        return lambda: tk.linalg.BandedCholesky(band), best(lambda: square @ other)[0], None


def _groups(x):
    return tk.median_polish_groups(x, np.arange(len(x)) // 11, workers=1).residuals()


CASES = [
    (f"one thread: {work}", "x.copy()", against_a_copy(make, fit))
    for work, make, fit in [
        (
            "polish 2000 x 2000",
            lambda: inputs.two_way(2000, 2000),
            lambda x: tk.median_polish(x, workers=1).residuals(),
        ),
        ("groups 20,000 of 11 x 100", lambda: inputs.two_way(220_000, 100), _groups),
        (
            "additive 4000 x 4000",
            lambda: inputs.two_way(4000, 4000),
            lambda x: tk.additive(x, workers=1).residuals(),
        ),
        (
            "table 2000 x 2000, k=60",
            lambda: inputs.image(2000, 2000),
            lambda x: tk.smooth_table(x, k=60, workers=1).fitted(),
        ),
    ]
] + [("one thread: banded Cholesky, 100 x 100", "dgemm of equal flops", cholesky)]
