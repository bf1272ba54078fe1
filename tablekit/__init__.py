"""Find the structure in tables: decompose them, smooth them and model them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tablekit import datasets, linalg
from tablekit._core.checks import (
    BasisSizeWarning,
    ConvergenceWarning,
    CorrelationWarning,
    DisconnectedWarning,
    DispersionWarning,
)
from tablekit._core.difference import Difference
from tablekit._core.display import Report
from tablekit._core.labels.grid import grid
from tablekit._core.table import Table
from tablekit.tables.additive import additive
from tablekit.tables.bilinear import bilinear
from tablekit.tables.fit import TableFit
from tablekit.tables.nonadditivity import Nonadditivity, nonadditivity
from tablekit.tables.polish.grouped_fit import GroupedFit
from tablekit.tables.polish.groups import median_polish_groups
from tablekit.tables.polish.median_polish import median_polish
from tablekit.tables.rank.result import RankSelection
from tablekit.tables.rank.selection import select_rank
from tablekit.tables.reports.forecast import Forecast

if TYPE_CHECKING:
    from tablekit import plot
    from tablekit.models.correlation import AR1
    from tablekit.models.gam.gam import gam
    from tablekit.models.gam.specs import fe, fs, re, s, te
    from tablekit.models.results.decomposition import Decomposition
    from tablekit.models.results.gam import GamFit
    from tablekit.models.results.smooth import SmoothFit
    from tablekit.models.results.term import TermFit
    from tablekit.models.results.thin_plate import ThinPlateFit
    from tablekit.models.smoothers import smooth_points, smooth_table
    from tablekit.models.thin_plate import thin_plate
    from tablekit.saving import load
    from tablekit.terms.bases import Cubic, Cyclic, Factor, PSpline, Whittaker

__all__ = [
    "AR1",
    "BasisSizeWarning",
    "ConvergenceWarning",
    "CorrelationWarning",
    "Cubic",
    "Cyclic",
    "Decomposition",
    "Difference",
    "DisconnectedWarning",
    "DispersionWarning",
    "Factor",
    "Forecast",
    "GamFit",
    "GroupedFit",
    "Nonadditivity",
    "PSpline",
    "RankSelection",
    "Report",
    "SmoothFit",
    "Table",
    "TableFit",
    "TermFit",
    "ThinPlateFit",
    "Whittaker",
    "additive",
    "bilinear",
    "datasets",
    "fe",
    "fs",
    "gam",
    "grid",
    "linalg",
    "load",
    "median_polish",
    "median_polish_groups",
    "nonadditivity",
    "plot",
    "re",
    "s",
    "select_rank",
    "smooth_points",
    "smooth_table",
    "te",
    "thin_plate",
]


# The smoothers are half of the time that importing would take, so they load on first use.
_LAZY = {
    "models.correlation": ("AR1",),
    "models.gam.gam": ("gam",),
    "models.gam.specs": ("fe", "fs", "re", "s", "te"),
    "models.results.gam": ("GamFit",),
    "models.results.term": ("TermFit",),
    "saving": ("load",),
    "terms.bases": ("Cubic", "Cyclic", "Factor", "PSpline", "Whittaker"),
    "models.results.decomposition": ("Decomposition",),
    "models.results.smooth": ("SmoothFit",),
    "models.smoothers": ("smooth_points", "smooth_table"),
    "models.thin_plate": ("thin_plate",),
    "models.results.thin_plate": ("ThinPlateFit",),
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
