"""Stopwatches for Python and for R."""

import functools
import glob
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

BUDGET = 3.0  # seconds of repeats; every call is still timed at least twice


def best(call):
    """The shortest time of several calls, and the result."""
    times, start = [], time.perf_counter()
    while len(times) < 2 or (time.perf_counter() - start < BUDGET and len(times) < 2000):
        before = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - before)
    return min(times), result


@functools.cache
def rscript_with(package):
    """The first Rscript in TABLEKIT_RSCRIPT (a list like PATH) that has the package."""
    for command in os.environ.get("TABLEKIT_RSCRIPT", "Rscript").split(os.pathsep):
        probe = [command, "-e", f"library({package})"]
        if shutil.which(command) and not subprocess.run(probe, capture_output=True).returncode:
            return command
    raise ModuleNotFoundError(f"R's {package}", name=package)


def run_r(package, code, env=(), **arrays):
    """Run R code on the arrays, and return the numbers that it leaves in `out`."""
    command = rscript_with(package)
    environment = {**os.environ, "R_THREADS": str(os.cpu_count()), **dict(env)}
    if package == "preprocessCore":
        # It cannot start its threads beside OpenBLAS.
        folders = glob.glob("/usr/lib/*/blas") + glob.glob("/usr/lib/*/lapack")
        environment["R_LD_LIBRARY_PATH"] = ":".join(["/usr/lib/R/lib", *folders])
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"suppressMessages(library({package})); cores <- {os.cpu_count()}"]
        for name, array in arrays.items():
            np.asarray(array, float).ravel("F").tofile(Path(folder, name))
            lines.append(f"{name} <- readBin('{name}', 'double', {array.size})")
            lines.append(f"{name}[is.nan({name})] <- NA")
            if array.ndim > 1:
                lines.append(f"dim({name}) <- c{array.shape}")
        lines += [code, "writeBin(as.numeric(out), 'out')"]
        Path(folder, "run.R").write_text("\n".join(lines))
        subprocess.run(
            [command, "run.R"], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        return np.fromfile(Path(folder, "out"))


def best_in_r(package, call, *, setup="", answer="result", repeat=1, **given):
    """As `best`, for an R expression on some arrays. `answer` is taken from `result`, untimed."""
    code = f"""{setup}
        times <- c()
        while (length(times) < 2 || sum(times) * {repeat} < {BUDGET}) {{
          start <- Sys.time()
          for (again in 1:{repeat}) result <- {call}
          times <- c(times, as.numeric(Sys.time() - start, units = 'secs') / {repeat})
        }}
        out <- c(min(times), as.numeric({answer}))"""
    out = run_r(package, code, **given)
    return out[0], out[1:]
