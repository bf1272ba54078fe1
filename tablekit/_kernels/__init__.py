"""The compiled kernels, at the best CPU level that this machine runs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

try:
    from tablekit._kernels.cpu import levels as _cpu_levels
except ModuleNotFoundError as error:
    raise ImportError(
        "tablekit was imported from its source folder, which holds no compiled kernels. "
        "Install it with `pip install .`, then start Python in another folder or with `python -P`."
    ) from error

LEVEL = os.environ.get("TABLEKIT_CPU", "").replace("-", "_") or _cpu_levels()[-1]
if LEVEL not in _cpu_levels():
    raise ImportError(
        f"TABLEKIT_CPU={LEVEL} cannot run here; unset it or choose from {_cpu_levels()}"
    )

if not TYPE_CHECKING:
    _NAMES = "polish", "dense", "splines", "rotations", "stencil", "radial", "strips", "levels"
    for _name in _NAMES:
        globals()[_name] = import_module(f"{__name__}.{LEVEL}.{_name}")
