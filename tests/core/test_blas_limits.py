"""BLAS has one thread wherever a fit works, and afterwards the limits that the user left."""

import multiprocessing
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's own copy of BLAS)
from threadpoolctl import threadpool_info, threadpool_limits

import tablekit as tk
from tablekit._core import blas
from tablekit._core.threads import ordered_map, serial_blas

X = np.where(np.eye(30), np.nan, np.random.default_rng(0).normal(size=(30, 30)))


class LimitByThread(threading.local):
    """Behaves as MKL does."""

    internal_api, own = "mkl", 0

    @property
    def num_threads(self):
        return self.own or 4

    def set_num_threads(self, count):
        before, self.own = self.own, count
        return before


@pytest.fixture(params=["installed", "by thread"])
def limits(request, monkeypatch):
    """A function that gives the calling thread's limits."""
    if request.param == "installed":
        return lambda: {
            one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"
        }
    library, (shared, by_thread) = LimitByThread(), blas._libraries()
    monkeypatch.setattr(blas, "_libraries", lambda: (shared, [*by_thread, library]))
    return lambda: {library.num_threads}


@contextmanager
def another_fit():
    """Gives a function that starts a fit in another thread, which lasts until the context ends."""
    started, finish = threading.Event(), threading.Event()

    def pause(step):
        started.set()
        finish.wait()

    def start(step=1):
        if step == 1:
            thread.start()
            started.wait()

    thread = threading.Thread(target=lambda: tk.bilinear(X, progress=pause))
    try:
        yield start
    finally:
        finish.set()
        thread.join()


def test_helpers_are_limited(limits):
    both = threading.Barrier(2, timeout=60)

    def task(_):
        both.wait()
        return limits()

    with serial_blas:
        assert list(ordered_map(task, [0, 1], 2)) == [{1}, {1}]


def test_the_first_fit_to_start_need_not_end_last(limits):
    before = limits()
    with another_fit() as start:
        tk.bilinear(X, progress=start)
    assert limits() == before


def test_a_limit_that_is_set_during_a_fit_stays():
    with threadpool_limits(None):
        with serial_blas:
            threadpool_limits(3, "blas")
            chosen = threadpool_info()
        assert threadpool_info() == chosen


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("forker", ["the fit", "another thread"])
def test_a_child_forked_during_a_fit(limits, forker):
    before = limits()

    def check():
        seen = []
        assert limits() == before
        tk.bilinear(X, progress=lambda step: seen.append(limits()))
        assert seen[0] == {1} and limits() == before

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    if forker == "the fit":
        tk.bilinear(X, progress=lambda step: step == 1 and child.start())
    else:
        with another_fit() as start:
            start()
            child.start()
    child.join(60)
    assert child.exitcode == 0
