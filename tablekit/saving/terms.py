"""The terms of a model, each with its share of the coefficients and of `lam`."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypedDict, cast

from tablekit._core.checks import Array
from tablekit._core.labels.axes import Axes
from tablekit.saving.bases import SavedBasis, read_basis, write_basis
from tablekit.saving.document import Codec, Members, known
from tablekit.terms.bases import Cubic
from tablekit.terms.by import ByLevel, Multiplied
from tablekit.terms.linear import Intercept, Slope
from tablekit.terms.radial_basis import RadialBasis, nullity
from tablekit.terms.random import Curve, Random
from tablekit.terms.shape import read_shapes, shaped
from tablekit.terms.spline_plate import SplinePlate
from tablekit.terms.tensor import Levels, Tensor
from tablekit.terms.term import LabelColumn, Term
from tablekit.terms.thin_plate import ThinPlate

Columns = Sequence[Hashable]


class SavedTerm(TypedDict, total=False):
    kind: str
    name: str
    columns: list[int]
    coef: Array
    lam: Array
    by: int
    by_levels: SavedTerm
    capped: bool
    bases: list[SavedBasis]  # and so on, by kind
    shapes: list[str | None]
    centre: Array
    span: float
    knots: Array
    mixing: Array
    roughness: Array
    origin: float
    shape: list[int]
    cells: Array
    counts: Array
    stratified: bool
    variance: float
    modes: Array


class FittedTerm(NamedTuple):
    term: Term
    coef: Array
    lam: Array


def _write_tensor(term: Tensor) -> Members:
    saved = {"bases": list(map(write_basis, term.bases))}
    return {**saved, "shapes": list(term.shapes)} if term.shapes else saved


def _read_tensor(saved: SavedTerm, name: str, columns: Columns) -> Term:
    bases = list(map(read_basis, saved["bases"]))
    shapes = read_shapes(Axes.bare((0,) * len(bases)), [b.spec for b in bases], saved.get("shapes"))
    return shaped(Tensor(name, columns, bases), shapes)


def _read_spline_plate(saved: SavedTerm, name: str, columns: Columns) -> Term:
    bases = list(map(read_basis, saved["bases"]))
    if [type(basis.spec) for basis in bases] != [Cubic, Cubic]:
        raise ValueError("the parts of a thin plate do not match")
    return SplinePlate(name, columns, bases)


def _write_thin_plate(term: ThinPlate) -> Members:
    return term.basis._asdict() | {"roughness": term.roughness}


def _read_thin_plate(saved: SavedTerm, name: str, columns: Columns) -> Term:
    basis = RadialBasis(saved["centre"], saved["span"], saved["knots"], saved["mixing"])
    shapes = basis.centre.shape, len(basis.knots), basis.mixing.shape
    raw = basis.knots.shape[1] + nullity(len(columns))
    if shapes != ((len(columns),), len(columns), (raw, len(saved["roughness"]))):
        raise ValueError("the parts of a thin plate do not match")
    return ThinPlate(name, columns, basis, saved["roughness"])


def _write_random(term: Random) -> Members:
    saved: dict[str, object] = {"stratified": term.stratified, "variance": term.variance}
    if curve := term.curve:
        saved |= {"bases": [write_basis(curve.basis)], "modes": curve.vectors}
        saved |= {"roughness": curve.roughness}
    return {**TERMS["levels"].write(term.levels), **saved}


def _read_levels(saved: SavedTerm, name: str, columns: Columns) -> Levels:
    shape, cells = saved["shape"], saved["cells"]
    if len(shape) != len(columns) or not 0 <= cells.min() <= cells.max() < math.prod(shape):
        raise ValueError("the cells do not match the columns")
    return Levels(name, cast(Sequence[LabelColumn], columns), shape, cells, saved["counts"])


def _read_random(saved: SavedTerm, name: str, columns: Columns) -> Term:
    curve = None
    if "bases" in saved:
        curve = Curve(columns[0], read_basis(saved["bases"][0]), saved["modes"], saved["roughness"])
        if curve.vectors.shape != (curve.basis.size, len(curve.roughness) + curve.basis.nullity):
            raise ValueError("the parts of a random curve do not match")
    levels = _read_levels(saved, name, columns[bool(curve) :])
    return Random(levels, curve, saved.get("stratified", False), saved.get("variance"))


TERMS: Mapping[str, Codec[Term]] = {
    "intercept": Codec(Intercept, lambda term: {}, lambda *_: Intercept()),
    "slope": Codec(
        Slope,
        lambda term: {"origin": term.centre},
        lambda saved, name, columns: Slope(name, columns[0], saved["origin"]),
    ),
    "levels": Codec(
        Levels,
        lambda term: {"shape": term.shape, "cells": term.cells, "counts": term.counts},
        _read_levels,
    ),
    "random": Codec(Random, _write_random, _read_random),
    "tensor": Codec(Tensor, _write_tensor, _read_tensor),
    "spline_plate": Codec(SplinePlate, _write_tensor, _read_spline_plate),
    "thin_plate": Codec(ThinPlate, _write_thin_plate, _read_thin_plate),
}


def _write(term: Term, columns: Columns) -> dict[str, object]:
    if isinstance(term, Multiplied):
        return _write(term.inner, columns) | {
            "by": columns.index(term.columns[-1]),
            "name": term.name,
        }
    if isinstance(term, ByLevel):
        return _write(term.inner, columns) | {"by_levels": _write(term.levels, columns)}
    kinds = {codec.of: kind for kind, codec in TERMS.items()}
    if type(term) not in kinds:
        raise TypeError(f"the term {term.name} is of a kind that cannot be saved; pickle the fit")
    kind, places = kinds[type(term)], list(map(columns.index, term.columns))
    return {"kind": kind, "name": term.name, "columns": places, **TERMS[kind].write(term)}


def _read(saved: SavedTerm, columns: Columns) -> Term:
    own = [columns[place] for place in saved["columns"]]
    term = known(TERMS, saved["kind"], "kind of term").read(saved, saved.get("name", ""), own)
    if "by_levels" in saved and isinstance(levels := _read(saved["by_levels"], columns), Levels):
        return ByLevel(term, levels)
    return Multiplied(term, columns[saved["by"]]) if "by" in saved else term


def write_term(fitted: FittedTerm, columns: Columns) -> dict[str, object]:
    return _write(fitted.term, columns) | {"coef": fitted.coef, "lam": fitted.lam}


def read_term(saved: SavedTerm, columns: Columns) -> FittedTerm:
    term, coef, lam = _read(saved, columns), saved["coef"], saved["lam"]
    # The kernels trust these sizes.
    if coef.size != term.size or lam.shape != (term.n_lam,):
        raise ValueError("the coefficients do not match the term")
    return FittedTerm(term, coef, lam)
