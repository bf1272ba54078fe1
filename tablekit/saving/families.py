"""Families, by name."""

from typing import NotRequired, TypedDict

from tablekit._core.losses.families import FAMILIES, NegativeBinomial
from tablekit._core.losses.loss import Loss
from tablekit._core.losses.robust import Bisquare
from tablekit.engine.least_squares import TOL
from tablekit.saving.document import known


class SavedFamily(TypedDict):
    name: str
    theta: NotRequired[float]
    theta_estimated: NotRequired[bool]
    dispersed: NotRequired[bool]
    sigma: NotRequired[float]


def write_family(loss: Loss) -> SavedFamily:
    if isinstance(loss, NegativeBinomial):
        return {"name": loss.name, "theta": loss.theta, "theta_estimated": loss.tol is not None}
    if isinstance(loss, Bisquare):
        return {"name": loss.name, "sigma": loss.sigma}
    if loss.known_scale != FAMILIES[loss.name].known_scale:
        return {"name": loss.name, "dispersed": True}
    return {"name": loss.name}


def read_family(saved: SavedFamily) -> Loss:
    kind = known(FAMILIES, saved["name"], "family")
    if kind is NegativeBinomial:
        # A saved fit never estimates again, so any tolerance serves to say that it did.
        return NegativeBinomial(saved["theta"], TOL if saved.get("theta_estimated") else None)
    if saved.get("dispersed"):
        return kind().dispersed()
    return Bisquare(saved["sigma"]) if "sigma" in saved else kind()
