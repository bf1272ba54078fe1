import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import tablekit as tk
from tablekit._core.threads import count_workers, ordered_map

FITS = [tk.median_polish, tk.additive, tk.bilinear, tk.smooth_table]


@pytest.fixture(scope="module")
def x():
    rng = np.random.default_rng(0)
    x = rng.normal(np.outer(np.linspace(-1, 2, 700), np.linspace(0, 5, 600)))
    return np.where(rng.random(x.shape) < 0.1, np.nan, x)


@pytest.fixture(scope="module")
def expected(x):
    return [fitter(x).fitted() for fitter in FITS]


def test_fits_from_many_threads_restore_blas(x, expected):
    before = threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        fits = list(pool.map(lambda fitter: fitter(x), 2 * FITS))
    assert_array_equal([fit.fitted() for fit in fits], 2 * expected)
    assert threadpool_info() == before
    own = [thread for thread in threading.enumerate() if thread.name.startswith("tablekit")]
    assert len(own) < max(2, multiprocessing.cpu_count())


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_after_fork(x, expected):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        fits = [pool.apply_async(fitter, (x,)).get(60) for fitter in FITS]
    assert_array_equal([fit.fitted() for fit in fits], expected)


def test_joblib_workers_share_the_cores(x, expected):
    with joblib.Parallel(2) as parallel:
        fits = parallel(joblib.delayed(fitter)(x) for fitter in FITS)
        (threads,) = parallel([joblib.delayed(count_workers)(None)])
    assert_array_equal([fit.fitted() for fit in fits], expected)
    assert threads <= max(1, joblib.cpu_count() // 2)


def test_results_and_errors_come_in_order():
    def work(i):
        if i >= 40:
            raise ValueError(i)
        return i

    seen = []
    with pytest.raises(ValueError, match="40"):
        seen.extend(ordered_map(work, range(100), 4))
    assert seen == list(range(40))


@pytest.mark.parametrize("fitter", FITS)
def test_ctrl_c_leaves_the_library_usable(x, expected, fitter):
    steps = []

    def interrupt(step):
        steps.append(step)
        if step == 2:
            signal.raise_signal(signal.SIGINT)

    # A background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        fitter(x, progress=interrupt)
    signal.signal(signal.SIGINT, before)
    assert steps == [1, 2]
    assert_array_equal(fitter(x).fitted(), expected[FITS.index(fitter)])


def test_progress_bar(x, capsys):
    tk.median_polish(x, progress=True)
    assert "median polish: 4 steps" in capsys.readouterr().err


def test_a_fit_may_outlive_the_main_thread():
    code = """
import threading, numpy as np, tablekit as tk
def job():
    threading.main_thread().join()
    x = np.full((900, 900), 3.0)
    print(tk.median_polish(x, workers=2).overall, tk.smooth_table(x, k=4, workers=2).n_obs)
threading.Thread(target=job).start()
"""
    result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert result.stdout.split() == ["3.0", "810000"], result.stderr


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_does_not_wait_for_a_thin_plates_basis(monkeypatch, rng):
    released, finished = threading.Event(), threading.Event()

    def long_call(knots, size):
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(30)
        finished.set()

    monkeypatch.setattr("tablekit.engine.sizing.plates.truncated_basis", long_call)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tk.thin_plate(rng.random((50, 2)), rng.random(50), k=10)
        assert not finished.is_set()
    finally:
        signal.signal(signal.SIGINT, before)
        released.set()
        finished.wait(30)
        time.sleep(0.1)  # for its thread to restore BLAS's limits
