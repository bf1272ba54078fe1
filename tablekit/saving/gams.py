"""Fits of several terms."""

from tablekit.models.results.gam import GamFit
from tablekit.saving.labels import SavedLabel, read_label, write_label
from tablekit.saving.smooths import SavedModel, read_bordered, read_model, write_model
from tablekit.saving.terms import FittedTerm
from tablekit.terms.term import LabelColumn


class SavedGam(SavedModel):
    order: list[str]
    roles: dict[str, SavedLabel]
    label_columns: list[int]


def write_gam(fit: GamFit) -> dict[str, object]:
    model = fit._model
    parts = zip(model.terms, model.slices, model.lam_slices)
    terms = [FittedTerm(term, fit._coef[own], fit._lam[lam]) for term, own, lam in parts]
    return write_model(fit, terms, model.columns) | {
        "order": fit._order,
        "roles": {role: write_label(name) for role, name in fit._roles.items()},
        "label_columns": [i for i, key in enumerate(model.columns) if isinstance(key, LabelColumn)],
    }


def read_gam(saved: SavedGam) -> GamFit:
    fields = read_model(saved, "dense")
    names = enumerate(fields["_axes"].names)
    keys = [LabelColumn(name) if i in saved["label_columns"] else name for i, name in names]
    return GamFit(
        _order=tuple(saved["order"]),
        _roles={role: read_label(name) for role, name in saved["roles"].items()},
        **read_bordered(saved, keys),
        **fields,
    )
