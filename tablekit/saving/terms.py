"""The terms of a model, each with its share of the coefficients and of `lam`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from tablekit._core.checks import Array
from tablekit.saving.bases import SavedBasis, read_basis, write_basis
from tablekit.saving.document import Codec
from tablekit.terms.axis_basis import Compiled
from tablekit.terms.radial_basis import RadialBasis


class SavedTerm(TypedDict):
    columns: list[int]
    coef: Array
    lam: Array


class SavedTensor(SavedTerm):
    bases: list[SavedBasis]
    capped: NotRequired[bool]


class SavedThinPlate(SavedTerm):
    centre: Array
    span: float
    knots: Array
    mixing: Array
    roughness: Array


class Tensor(NamedTuple):
    columns: Sequence[int]
    coef: Array
    lam: Array
    bases: Sequence[Compiled]
    capped: bool


class ThinPlate(NamedTuple):
    columns: Sequence[int]
    coef: Array
    lam: Array
    basis: RadialBasis
    roughness: Array


Term = Tensor | ThinPlate


def _shared(term: Term) -> SavedTerm:
    return {"columns": list(term.columns), "coef": term.coef, "lam": term.lam}


def write_tensor(term: Tensor) -> SavedTensor:
    return {**_shared(term), "bases": list(map(write_basis, term.bases)), "capped": term.capped}


def read_tensor(saved: SavedTensor) -> Tensor:
    bases = tuple(map(read_basis, saved["bases"]))
    # The kernels trust these sizes.
    if saved["coef"].shape != tuple(basis.size for basis in bases):
        raise ValueError("the coefficients do not match the bases")
    return Tensor(saved["columns"], saved["coef"], saved["lam"], bases, saved.get("capped", False))


def write_thin_plate(term: ThinPlate) -> SavedThinPlate:
    return {
        **_shared(term),
        "centre": term.basis.centre,
        "span": term.basis.span,
        "knots": term.basis.knots,
        "mixing": term.basis.mixing,
        "roughness": term.roughness,
    }


def read_thin_plate(saved: SavedThinPlate) -> ThinPlate:
    basis = RadialBasis(saved["centre"], saved["span"], saved["knots"], saved["mixing"])
    return ThinPlate(saved["columns"], saved["coef"], saved["lam"], basis, saved["roughness"])


TERMS: Mapping[str, Codec[Term]] = {
    "tensor": Codec(Tensor, write_tensor, read_tensor),
    "thin_plate": Codec(ThinPlate, write_thin_plate, read_thin_plate),
}
