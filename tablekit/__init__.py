"""Find the structure in tables: decompose them, and smooth them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tablekit import datasets, linalg
from tablekit._core.checks import BasisSizeWarning, ConvergenceWarning, DisconnectedWarning
from tablekit._core.display import Report
from tablekit._core.table import Table
from tablekit.tables.additive import additive
from tablekit.tables.bilinear import bilinear
from tablekit.tables.fit import TableFit
from tablekit.tables.grouped_fit import GroupedFit
from tablekit.tables.groups import median_polish_groups
from tablekit.tables.nonadditivity import Nonadditivity, nonadditivity
from tablekit.tables.polish import median_polish
from tablekit.tables.rank import RankSelection, select_rank

if TYPE_CHECKING:
    from tablekit import plot
    from tablekit._io import load
    from tablekit.smooth.bases import Cubic, Cyclic, Factor, PSpline, Whittaker
    from tablekit.smooth.decomposition import Decomposition
    from tablekit.smooth.fit import SmoothFit
    from tablekit.smooth.sites import grid
    from tablekit.smooth.tensor import smooth_points, smooth_table
    from tablekit.smooth.thin_plate import thin_plate
    from tablekit.smooth.thin_plate_fit import ThinPlateFit

__all__ = [
    "BasisSizeWarning",
    "ConvergenceWarning",
    "Cubic",
    "Cyclic",
    "Decomposition",
    "DisconnectedWarning",
    "Factor",
    "GroupedFit",
    "Nonadditivity",
    "PSpline",
    "RankSelection",
    "Report",
    "SmoothFit",
    "Table",
    "TableFit",
    "ThinPlateFit",
    "Whittaker",
    "additive",
    "bilinear",
    "datasets",
    "grid",
    "linalg",
    "load",
    "median_polish",
    "median_polish_groups",
    "nonadditivity",
    "plot",
    "select_rank",
    "smooth_points",
    "smooth_table",
    "thin_plate",
]


# The smoothers are half of the time that importing would take, so they load on first use.
_LAZY = {
    "_io": ("load",),
    "smooth.bases": ("Cubic", "Cyclic", "Factor", "PSpline", "Whittaker"),
    "smooth.decomposition": ("Decomposition",),
    "smooth.fit": ("SmoothFit",),
    "smooth.sites": ("grid",),
    "smooth.tensor": ("smooth_points", "smooth_table"),
    "smooth.thin_plate": ("thin_plate",),
    "smooth.thin_plate_fit": ("ThinPlateFit",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    if name in ("plot", "sklearn"):
        return import_module(f"{__name__}.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
