"""The inverse of a dense matrix from its Cholesky factor, on two threads if it is large."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tablekit._core.checks import Array
from tablekit._core.threads import run_all
from tablekit._kernels import triangles

_WHOLE = 250  # rows, up to which handing work over costs more than it saves


def inverse_from_factor(factor: Array, workers: int) -> Array:
    """The parts depend on the size alone, so `workers` cannot change the result."""
    work, half = np.array(factor, order="F"), len(factor) // 2
    if len(work) > _WHOLE:
        first, below, last = work[:half, :half], work[half:, :half], work[half:, half:]
        by_rows, by_columns = np.array_split(below, 2), np.array_split(below, 2, axis=1)
        run_all(triangles.invert, [first, last], workers)
        run_all(partial(triangles.multiply, b"R", b"N", -1, first), by_rows, workers)
        run_all(partial(triangles.multiply, b"L", b"N", 1, last), by_columns, workers)

        def finish_below() -> None:
            triangles.multiply(b"L", b"T", 1, last, below)
            triangles.square(last, last[:0])

        jobs: list[Callable[[], None]] = [finish_below]
        jobs.append(partial(triangles.square, first, below.copy("F")))
        run_all(lambda job: job(), jobs, workers)
    elif len(work):
        triangles.invert(work)
        triangles.square(work, work[:0])
    inverse = work.T + work
    inverse.flat[:: len(work) + 1] /= 2
    return np.asarray(inverse if inverse.flags.c_contiguous else inverse.T)
