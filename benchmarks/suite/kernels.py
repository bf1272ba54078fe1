"""Each kernel alone, on one thread."""

from functools import partial

import numpy as np
from scipy import sparse

from tablekit import linalg
from tablekit._kernels import coded, dense, graph, polish, radial, splines, stencil

from . import inputs


def medians(length, order):
    x = np.asarray(inputs.two_way(2_000_000 // length, length), order=order)
    return partial(polish.row_medians, x, np.zeros(length), 100.0)


def projection():
    x, factors = inputs.two_way(1000, 1000, missing=0.3), np.ones((6, 1000))
    terms = factors[0], factors[0], factors[:2], factors[:2]
    return partial(dense.project, x, None, terms, True, factors[:3], factors, True)


def codes():
    data = inputs.panel(1_000_000, 100_000, 4000, chained=False)
    return data["row"].astype(np.int32), data["col"].astype(np.int32)


def accumulation():
    rng = np.random.default_rng(0)
    rows = [(rng.integers(37, size=100_000), rng.random((100_000, 4)), 40) for _ in "xz"]
    return partial(splines.points, rows, np.zeros((160, 160)), np.ones(100_000), True, True)


def band(n=3600, width=183):
    return np.vstack([np.ones(n), np.full((width, n), 0.1 / width)])


def diagonals():
    offsets = np.unique(np.abs(np.add.outer(300 * np.arange(-3, 4), np.arange(-3, 4))))
    return partial(stencil.multiply, np.ones((90_000, 25)), offsets, np.ones((90_000, 4)))


KERNELS = {
    "medians short": partial(medians, 40, "C"),
    "medians long": partial(medians, 2000, "C"),
    "medians strided": partial(medians, 2000, "F"),
    "margins": lambda: partial(dense.margins, inputs.two_way(1000, 1000)),
    "project": projection,
    "exchange": lambda: partial(coded.exchange, *codes(), np.ones(4000), None, np.zeros(100_000)),
    "counting sort": lambda: partial(graph.order_by, codes()[0], 100_000),
    "accumulate": accumulation,
    "cholesky": lambda: partial(linalg.BandedCholesky, band()),
    "inverse band": lambda: linalg.BandedCholesky(band()).inverse_band,
    "rotations": lambda: partial(
        linalg.BandedCholesky(band(900, 93)).updated, sparse.eye_array(900)
    ),
    "band assembly": lambda: partial(linalg.kron_band, [band(60, 3)] * 2),
    "kronecker": lambda: partial(linalg.kron_apply, [np.eye(300)] * 2, np.eye(300)),
    "stencil": diagonals,
    "radial": lambda: partial(
        radial.evaluate, inputs.points(256)[0], inputs.points(1000)[0].T.copy(), 2
    ),
}


class Kernels:
    params, param_names = list(KERNELS), ["kernel"]

    def setup(self, kernel):
        self.call = KERNELS[kernel]()

    def time_kernel(self, kernel):
        self.call()

    time_kernel.version = "1"
