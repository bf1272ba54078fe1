"""Checks of options, and the warnings that fits raise."""

import math
import numbers
import os
import sys
import warnings
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from types import FrameType, ModuleType

import numpy as np

from tablekit._core.typing import Array as Array
from tablekit._core.typing import Seed

EPS = float(np.finfo(float).eps)
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


class ConvergenceWarning(UserWarning):
    """A fit stopped before it converged."""


class DisconnectedWarning(UserWarning):
    """The cells fall into blocks that share no level, so the blocks cannot be compared."""


class BasisSizeWarning(UserWarning):
    """The data hold finer detail than an automatic basis can follow, or tell from noise."""


class DispersionWarning(UserWarning):
    """Counts or proportions vary clearly more, or less, than their family allows."""


class CorrelationWarning(UserWarning):
    """The noise seems to be correlated along a column, so a smooth may take it for signal."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first line outside tablekit."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(what: str, n_iter: int, cure: str = "raise max_iter or tol") -> None:
    warn(f"{what} did not converge in {n_iter} iterations; {cure}", ConvergenceWarning)


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name}={value!r} is not known; use one of {list(options)}")
    return value


def integer(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def number(name: str, value: object, *, positive: bool = False) -> float:
    """A finite number that is not negative."""
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf or (positive and value == 0):
        least = "above" if positive else "at least"
        raise ValueError(f"{name} must be finite and {least} 0, not {value}")
    return float(value)


def probability(name: str, value: float) -> float:
    if not 0 < number(name, value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value}")
    return float(value)


def stopping(tol: object, max_iter: object) -> tuple[float, int]:
    return number("tol", tol), integer("max_iter", max_iter, 1)


def generator(rng: Seed) -> np.random.Generator:
    """Seeded unless the caller says otherwise."""
    return np.random.default_rng(0 if rng is None else rng)


def memory_limit() -> float:
    if sys.platform == "win32":
        return 2.0**37  # the standard library has no call for it there
    return float(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def require_memory(n_values: float, what: str, cure: str) -> None:
    """Refuse a job whose float64 values cannot fit."""
    if n_values > 2**24 and 8 * n_values > memory_limit():
        raise ValueError(
            f"{what} would need {8 * n_values / 1e9:,.1f} GB of memory, and this machine has "
            f"{memory_limit() / 1e9:,.1f} GB; {cure}"
        )


def require_observations(count: int, argument: str) -> None:
    if not count:
        raise ValueError(f"{argument} has no observations: every value is missing or has no weight")


def require_few_axes(count: int) -> None:
    if count > 32:
        raise ValueError(f"{count} axes are too many; at most 32 are supported")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def optional(module: str, extra: str) -> ModuleType:
    """Import a package that an extra provides."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {module.partition('.')[0]}, from tablekit's {extra!r} extra: "
            f'run `pip install ".[{extra}]"` in the tablekit folder',
            name=error.name,
        ) from error


def is_from(value: object, module: str, *classes: str) -> bool:
    """`isinstance` for a library that is imported only if the caller uses it."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, c, ())) for c in classes)
