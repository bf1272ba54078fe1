"""The upgrade of format 1, which release 0.1.0 wrote, from plain data to plain data.

That format is a tree of ``[tag, *parts]``, whose records mirror the classes of that release. The
names and numbers here are those in the files, and do not follow the package.
"""

import datetime
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tablekit._core.checks import Array
from tablekit.saving.document import Json, Members

type Node = Any  # a part of the old tree, which has no schema
Record = dict[str, Node]

_UNCONVERGED = 1  # a group's status
_FAMILIES = {
    "Family": "gaussian",
    "Bisquare": "gaussian",
    "Poisson": "poisson",
    "QuasiPoisson": "quasipoisson",
    "NegativeBinomial": "negative_binomial",
    "Binomial": "binomial",
    "Gamma": "gamma",
}
_BASES = {
    "Cubic": "cubic",
    "Cyclic": "cyclic",
    "PSpline": "p_spline",
    "Whittaker": "whittaker",
    "Factor": "factor",
}
_INDEXES = {
    "Index": ("index", "labels", "dtype"),
    "RangeIndex": ("range_index", "start", "stop", "step"),
    "MultiIndex": ("multi_index", "levels", "codes"),
    "CategoricalIndex": ("categorical_index", "codes", "categories", "ordered"),
    "IntervalIndex": ("interval_index", "left", "right", "closed"),
    "PeriodIndex": ("period_index", "ordinals", "frequency"),
    "DatetimeIndex": ("datetime_index", "values", "zone"),
}
_SPELLED = {"date": "date", "time": "time", "Decimal": "decimal", "bytes": "bytes"}


def upgrade(tree: Json, arrays: Mapping[str, Array]) -> Members:
    """The document of format 2 that means the same."""
    fit = _untagged(tree, arrays)
    kinds = {
        "TableFit": _table,
        "GroupedFit": _grouped,
        "SmoothFit": _smooth,
        "ThinPlateFit": _thin_plate,
    }
    return kinds[fit["class"]](fit)


def _untagged(node: Node, arrays: Mapping[str, Array]) -> Node:
    """Records as dicts and tuples as lists. Labels take their new form at once."""
    if not isinstance(node, list):
        return node
    tag, *parts = node
    if tag == "record":
        return {"class": parts[0]} | {key: _untagged(one, arrays) for key, one in parts[1].items()}
    if tag == "array":
        return arrays[parts[0]][()]
    if tag in _SPELLED:
        return {"kind": _SPELLED[tag], "text": parts[0]}
    if tag == "datetime":
        return _datetime(parts[0])
    values = [_untagged(part, arrays) for part in parts]
    if tag == "objects":
        return {"kind": "objects", "items": list(map(_label, values))}
    return values if tag == "tuple" else _index(tag, *values)


def _label(value: Node) -> Node:
    if isinstance(value, np.ndarray | np.generic):
        return {"kind": "array", "values": np.asarray(value)}
    if isinstance(value, list):
        return {"kind": "tuple", "items": list(map(_label, value))}
    return value


def _datetime(text: str) -> Record | str:
    try:
        datetime.datetime.fromisoformat(text)
    except ValueError:
        return text  # cftime's dates passed for Python's, 30 February included
    return {"kind": "datetime", "text": text}


def _index(tag: str, names: list[Node], *parts: Node) -> Record:
    kind, *members = _INDEXES[tag]
    index: Record = {"kind": kind, "names": list(map(_label, names))}
    index.update(zip(members, parts, strict=True))
    if "labels" in index:
        index["labels"] = _label(index["labels"])
    if index.get("zone"):
        index["zone"] = _zone(index["zone"])
    return index


def _zone(text: str) -> Record:
    """Zones were written as they print."""
    if fixed := re.fullmatch(r"UTC|(?:UTC)?([-+][\d:.]+)", text):
        return {"seconds": _offset(f"1970-01-01T00:00{fixed[1] or 'Z'}")}
    if minutes := re.fullmatch(r"pytz\.FixedOffset\((-?\d+)\)", text):
        return {"seconds": 60 * int(minutes[1])}
    file = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", text)
    return {"name": f"dateutil/{file[1]}" if file else text}


def _offset(moment: str) -> float | None:
    offset = datetime.datetime.fromisoformat(moment).utcoffset()
    return None if offset is None else offset.total_seconds()


def _zone_of_labels(labels: Node) -> Record | None:
    if not isinstance(labels, dict):
        return None
    if labels["kind"] == "objects":
        moments = [one for one in labels["items"] if isinstance(one, dict)]
        offsets = {_offset(one["text"]) for one in moments if one["kind"] == "datetime"} - {None}
        return {"seconds": offsets.pop() if len(offsets) == 1 else 0} if offsets else None
    if arrow := re.match(r"timestamp\[\w+, tz=(.+?)\]", labels.get("dtype") or ""):
        return _zone(arrow[1])
    return labels.get("zone") or _zone_of_labels(labels.get("categories") or labels.get("labels"))


def _picked(record: Record, *names: str) -> Record:
    return {name: record[name] for name in names if record.get(name) is not None}


def _axes(axes: Record) -> list[Record]:
    return [
        {"size": size, "name": _label(name), "labels": _label(labels)}
        for size, name, labels in zip(axes["shape"], axes["names"], axes["labels"], strict=True)
    ]


def _data(fit: Record, points: bool = False) -> Record:
    data = {"form": fit["_form"], "library": fit["_axes"]["library"]}
    return data if points else data | {"axes": _axes(fit["_axes"])}


def _effects(terms: Record | None) -> Record | None:
    return terms and _picked(terms, "overall", "effects", "factors")


def _table(fit: Record) -> Record:
    model = fit["_model"]
    return _picked(model, "method", "d", "vectors", "main", "ridge") | {
        "kind": "table",
        "data": _data(fit),
        "family": {"name": model["family"]},
        "additive": _effects(model["mains"]),
        "open_cells": _effects(model["ambiguity"]),
        "open_effects": _effects(model["undetermined"]),
        "statistics": _picked(fit, "n_obs", "converged", "n_iter", "n_components"),
    }


def _grouped(fit: Record) -> Record:
    status, overall, *tallies = fit["_outcomes"].T
    statistics = dict(zip(("n_iter", "n_obs", "n_components"), np.array(tallies, np.int64)))
    keys = fit["_long_keys"]
    return {
        "kind": "grouped",
        "data": _data(fit),
        "groups": _axes(fit["_by_group"])[0],
        "overall": overall,
        "row": fit["_row"],
        "col": fit["_col"],
        "group_of_row": fit["_group_of_row"],
        "level_of_row": None if keys is None else keys % fit["_axes"]["shape"][1],
        "value": _label(fit["_value"]),
        "statistics": statistics | {"converged": status != _UNCONVERGED},
    }


def _column(scale: Record, axis: Record) -> Record:
    column = _picked(scale, "dated", "places", "by_label")
    # A smooth's zone was kept only in the labels of its table.
    if scale["dated"] and scale["labels"] is None:
        column["zone"] = _zone_of_labels(axis["labels"])
    return column | {"name": axis["name"], "labels": _label(scale["labels"])}


def _model(fit: Record, term: Record) -> Record:
    columns, family = list(map(_column, fit["_scales"], _axes(fit["_axes"]))), fit["_family"]
    shared = {"columns": list(range(len(columns))), "coef": fit["_coef"], "lam": fit["_lam"]}
    return {
        "data": _data(fit, points=fit["_levels"] is None),
        "columns": columns,
        "coordinates": fit["_levels"],
        "terms": [term | shared],
        "family": {"name": _FAMILIES[family["class"]]} | _picked(family, "theta", "sigma"),
        "statistics": _picked(fit, "edf", "scale", "score", "n_obs", "converged", "n_iter"),
        "support": _picked(fit["_support"], "starts", "steps", "periods", "near"),
    }


def _basis(compiled: Record) -> Record:
    spec = compiled["spec"]
    basis = _picked(spec, "knots", "period", "degree", "order", "bounds")
    if spec["class"] == "Cubic":
        basis["knots"] = compiled["pieces"]["edges"]
    if compiled["integral"] is not None:
        basis["mass"] = compiled["integral"]
    return (
        basis | _picked(compiled, "levels") | {"kind": _BASES[spec["class"]], "k": compiled["size"]}
    )


def _smooth(fit: Record) -> Record:
    bases, settings = list(map(_basis, fit["_bases"])), fit["_settings"]
    model = _model(fit, {"kind": "tensor", "bases": bases, "capped": fit["_capped"]})
    model["statistics"]["pearson"] = fit["_pearson"]
    if "theta" in model["family"]:
        model["family"]["theta_estimated"] = settings["estimate_theta"]
    core = _picked(fit["_equations"], "gram", "origin", "rhs", "squares", "n_obs", "weight")
    fitting = _picked(settings, "method", "seed") | {"solver": fit["solver"]}
    return model | fitting | {"kind": "smooth", "sums": {"core": core}}


def _thin_plate(fit: Record) -> Record:
    basis = _picked(fit["_basis"], "centre", "span", "knots", "mixing")
    term = basis | {"kind": "thin_plate", "roughness": fit["_roughness"]}
    return _model(fit, term) | {"kind": "thin_plate"}
