"""The one place that runs threads and reports progress."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

from tablekit._core import checks
from tablekit._core.blas import SerialBlas

Progress = bool | Callable[[int], object] | None

serial_blas = SerialBlas()


def count_workers(workers: int | None) -> int:
    if workers is not None:
        return checks.integer("workers", workers, 1)
    usable = os.process_cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return max(1, min(usable or 1, int(cap))) if cap.isdigit() else usable or 1


@cache
def _pool() -> ThreadPoolExecutor:
    # One pool for the process, so that fits from many threads share the cores.
    return ThreadPoolExecutor(max(1, (os.cpu_count() or 1) - 1), "tablekit")


def ordered_map[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], workers: int
) -> Iterator[Result]:
    """Yield the results in the order of the tasks, so sums do not depend on `workers`.

    The caller works too, and hears Ctrl-C between tasks. Helpers stay a few tasks ahead of it,
    which bounds the results that wait in memory.
    """
    if workers == 1 or len(tasks) < 2:
        yield from map(function, tasks)
        return
    changed = threading.Condition()
    done: dict[int, tuple[Any, BaseException | None]] = {}
    claimed, consumed, end = 0, 0, len(tasks)

    def work_until(finished: Callable[[], bool], caught: type[BaseException]) -> None:
        nonlocal claimed
        while True:
            with changed:
                while not finished() and claimed >= min(end, consumed + 3 * workers):
                    changed.wait()
                if finished():
                    return
                index, claimed = claimed, claimed + 1
            try:
                outcome: tuple[Any, BaseException | None] = function(tasks[index]), None
            except caught as error:
                outcome = None, error
            with changed:
                done[index] = outcome
                changed.notify_all()

    # Some BLAS libraries keep a limit for each thread, so helpers take on the caller's.
    limits = serial_blas.in_thread if serial_blas.in_thread.depth else nullcontext()

    def help_caller() -> None:
        with limits:
            work_until(lambda: claimed >= end, BaseException)

    try:
        # Once the main thread has ended the pool takes no work, and the caller does it all.
        with suppress(RuntimeError):
            for _ in range(min(workers, end) - 1):
                _pool().submit(help_caller)
        while consumed < end:
            work_until(partial(done.__contains__, consumed), Exception)
            with changed:
                result, error = done.pop(consumed)
                consumed += 1
                changed.notify_all()
            if error:
                raise error
            yield result
    finally:
        with changed:
            end = 0
            changed.notify_all()


def interruptibly[Result](function: Callable[[], Result]) -> Result:
    """For one long call of LAPACK. After Ctrl-C it runs on to its end, in the background."""
    if threading.current_thread() is not threading.main_thread():
        return function()

    def limited() -> Result:
        with serial_blas:
            return function()

    pool = ThreadPoolExecutor(1, "tablekit")
    future = pool.submit(limited)
    pool.shutdown(wait=False)
    return future.result()


def run_all[Task](function: Callable[[Task], object], tasks: Sequence[Task], workers: int) -> None:
    for _ in ordered_map(function, tasks, workers):
        pass


def slices_of(sizes: Iterable[int]) -> list[slice]:
    """End to end, from zero."""
    return [slice(*pair) for pair in pairwise(accumulate(sizes, initial=0))]


def even_slices(n: int, size: int) -> list[slice]:
    """Cover range(n) in equal slices of at most about `size`; a few come as a power of two."""
    count = -(-n // max(1, size))
    if count <= 1:
        return [slice(0, n)]
    count = min(n, 1 << (count - 1).bit_length() if count < 16 else count)
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(
        before=serial_blas.lock.acquire,
        after_in_parent=serial_blas.lock.release,
        after_in_child=serial_blas.leave_in_child,
    )


@contextmanager
def reporting(progress: Progress, title: str) -> Iterator[Callable[[], None]]:
    """Give a function to call after each step of a fit."""
    if not progress:
        yield lambda: None
    elif callable(progress):
        steps = iter(range(1, 2**62))

        def report() -> None:
            progress(next(steps))

        yield report
    elif progress is True:
        with checks.optional("tqdm.auto", "progress").tqdm(desc=title, unit=" steps") as bar:
            yield bar.update
    else:
        raise TypeError(f"progress must be True, False or a callable, not {progress!r}")
