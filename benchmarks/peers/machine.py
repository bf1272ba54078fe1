"""The headline kernels beside what memory and arithmetic allow, on one thread each."""

from functools import partial

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import tablekit as tk
from benchmarks.peers.timing import best
from benchmarks.suite import inputs
from tablekit._core.threads import serial_blas
from tablekit._kernels import banded, radial
from tablekit.linalg._banded import empty_band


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


def beside_lapack(n, width):
    band = np.vstack([np.ones(n), np.full((width, n), 0.1 / width)])
    storage, theirs = empty_band(n, width), np.asfortranarray(band)
    storage[:, : width + 1] = band.T

    def ours():
        with serial_blas:
            banded.cholesky(storage.copy(), width)

    with threadpool_limits(1):
        return ours, best(lambda: lapack.dpbtrf(theirs, lower=1))[0], None


def beside_numpy():
    x, knots = inputs.points(256)[0], inputs.points(1000, seed=1)[0]
    by_axis = knots.T.copy()

    def theirs():
        squares = cdist(x, knots, "sqeuclidean")
        return np.multiply(np.log(squares), squares, out=squares)

    return lambda: radial.evaluate(x, by_axis, 2), *best(theirs)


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
] + [
    ("one thread: banded Cholesky, 100 x 100", "dgemm of equal flops", cholesky),
    *(
        (f"kernel: Cholesky of {n:,}, band {width}", "dpbtrf", partial(beside_lapack, n, width))
        for n, width in [(100_000, 3), (400, 63), (2500, 153), (10_000, 303)]
    ),
    ("kernel: radial functions", "cdist and np.log", beside_numpy),
]
