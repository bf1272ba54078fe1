"""Holding BLAS to one thread while fits run.

Its threads spin between calls, which starves ours, and they slow a banded factorisation.
"""

import threading
from functools import cache

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

Limits = list[tuple[LibController, int]]


@cache
def _libraries() -> tuple[list[LibController], list[LibController]]:
    """Those with one limit for the process, and those with one for each thread."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own copy of BLAS)

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    by_thread = [
        library
        for library in found
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in found if library not in by_thread], by_thread


def _limit(libraries: list[LibController]) -> Limits:
    """Set each library to one thread, and return the limits that this replaced."""
    replaced = []
    for library in libraries:
        if (count := library.num_threads) > 1:
            own = library.set_num_threads(1)
            # MKL returns this thread's own limit: zero if it follows that of the process.
            replaced.append((library, own if library.internal_api == "mkl" else count))
    if replaced:
        # Otherwise this thread alone could change the limit again, and another may finish last.
        OpenBLASController.clear_controlling_thread()
    return replaced


def _restore(replaced: Limits) -> None:
    for library, count in replaced:
        if library.num_threads == 1:  # any other limit is one that the user has set since
            library.set_num_threads(count)
    if replaced:
        OpenBLASController.clear_controlling_thread()


class ThreadLimits(threading.local):
    """A context that limits the libraries in which each thread has a limit of its own."""

    depth = 0

    def __enter__(self) -> None:
        if not self.depth:
            self.replaced = _limit(_libraries()[1])
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            _restore(self.replaced)


class SerialBlas:
    """A context that limits every library. The last fit to leave restores the shared limits."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.depth = 0
        self.replaced: Limits = []
        self.in_thread = ThreadLimits()

    def __enter__(self) -> None:
        with self.lock:
            if not self.depth:
                self.replaced = _limit(_libraries()[0])
            self.depth += 1
        self.in_thread.__enter__()

    def __exit__(self, *_: object) -> None:
        if not self.in_thread.depth:
            return  # a forked child has left already
        self.in_thread.__exit__()
        with self.lock:
            self.depth -= 1
            if not self.depth:
                _restore(self.replaced)

    def leave_in_child(self) -> None:
        """After a fork the parent's fits never finish, so nothing else would restore the limits."""
        if self.in_thread.depth:
            _restore(self.in_thread.replaced)
        if self.depth:
            _restore(self.replaced)
        self.depth = self.in_thread.depth = 0
        self.lock.release()
