"""The basis of one axis, saved as the choices that define it and compiled again on loading."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypedDict

import numpy as np

from tablekit._core.checks import Array
from tablekit.engine.correlated.structure import widened
from tablekit.saving.document import known
from tablekit.terms.axis_basis import AxisBasis
from tablekit.terms.bases import Basis, Cubic, Cyclic, Factor, Placement, PSpline, Whittaker


class SavedBasis(TypedDict, total=False):
    kind: str
    k: int
    knots: Array
    period: tuple[float, float]
    degree: int
    order: int
    bounds: tuple[float, float]
    levels: Array
    mass: Array
    ends: tuple[float, float]
    places: Array
    band: int


def write_basis(basis: AxisBasis) -> SavedBasis:
    spec, saved = basis.spec, SavedBasis(kind=_NAMES[type(basis.spec)], k=basis.size)
    if isinstance(spec, Cubic) and basis.pieces is not None:
        saved["knots"] = basis.pieces.edges  # a constant's one knot is not in its spec
        if spec.bounds:
            saved["bounds"] = spec.bounds
    elif isinstance(spec, Cyclic):
        saved.update({"knots": spec.knots, "period": spec.period})
    elif isinstance(spec, PSpline):
        saved.update({"degree": spec.degree, "order": spec.order, "bounds": spec.bounds})
    elif isinstance(spec, Whittaker):
        saved["order"] = spec.order
    saved["band"] = basis.band
    if basis.levels is not None:
        saved["levels"] = basis.levels
    if basis.integral is not None:
        saved["mass"] = basis.integral
    if basis.ends is not None:
        saved["ends"] = basis.ends
    if basis.places is not None:
        saved["places"] = basis.places
    return saved


def read_basis(saved: SavedBasis) -> AxisBasis:
    spec = known(_SPECS, saved["kind"], "kind of basis")(saved)
    at = saved.get("levels", saved.get("knots", np.empty(0)))
    if saved.get("places", at).shape != at.shape:
        raise ValueError("the places do not match the basis")
    axis = Placement("a saved axis", at, at, "integral", saved=True, places=saved.get("places"))
    basis = widened(spec._compile(saved["k"], axis), saved.get("band", 0))
    if "mass" in saved and saved["mass"].shape != (basis.size, basis.band):
        raise ValueError("the mass does not match the basis")  # the kernels trust its size
    # Files from before errors allowed for bending have no ends, and so keep their answers.
    ends = (saved["ends"][0], saved["ends"][1]) if "ends" in saved else None
    return replace(basis, integral=saved.get("mass", basis.integral), ends=ends)


_NAMES = {
    Cubic: "cubic",
    Cyclic: "cyclic",
    PSpline: "p_spline",
    Whittaker: "whittaker",
    Factor: "factor",
}
_SPECS: dict[str, Callable[[SavedBasis], Basis]] = {
    "cubic": lambda saved: Cubic(
        knots=saved["knots"] if saved["k"] > 1 else None, bounds=saved.get("bounds")
    ),
    "cyclic": lambda saved: Cyclic(period=saved["period"], knots=saved["knots"]),
    "p_spline": lambda saved: PSpline(
        saved["k"], degree=saved["degree"], order=saved["order"], bounds=saved["bounds"]
    ),
    "whittaker": lambda saved: Whittaker(saved["order"]),
    "factor": lambda saved: Factor(),
}
