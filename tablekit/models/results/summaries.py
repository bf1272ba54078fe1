"""The text that the summaries of all fitted models share."""

from tablekit._core.display import text
from tablekit.models.results.base import ModelFit

_LEFT = {
    "detail": "finer detail than the automatic cap on k",
    "correlation": "correlated noise",
    "cycle": "a cycle",
    "waves": "strong waves",
    "interpolation": "no noise to measure",
}


def facts_of(fit: ModelFit, **more: str) -> str:
    """The lines of a summary that every model has."""
    family, facts = fit._family, {"edf": text(fit.edf)}
    if family.linear:
        facts["residual sd"] = text(fit.scale**0.5)
    else:
        fixed = " (Pearson; fixed at 1 in the fit)" * family.known_scale
        facts["dispersion"] = text(fit._pearson) + fixed
    if fit.theta is not None:
        facts["theta"] = text(fit.theta)
    if fit.rho is not None:
        facts["AR(1) rho"] = text(fit.rho) + " (given)" * (not fit._rho_chosen)
    facts |= {name: fact for name, fact in more.items() if fact}
    if fit.score == fit.score:
        facts[f"{fit._settings.method.upper()} score"] = text(fit.score)
    facts["solver"] = fit.solver + " (stochastic traces)" * fit.approximate
    if fit._left:
        found = [f"{_LEFT[kind]} along {at}" for at, kind in fit._left.items() if kind in _LEFT]
        rest = ["nothing along the other axes"] * (len(found) < len(fit._left))
        facts["left over"] = "; ".join(found + rest) if found else "nothing along any axis"
    return "\n".join(f"{name:<12} {value}" for name, value in facts.items())


def headline_of(fit: ModelFit, size: str, plain: str = "gaussian, ") -> str:
    family = fit._family
    loss = "robust, " if family.robust else plain if family.linear else f"{family.name}, "
    facts = f"{fit.n_obs:,} observations, {size}, edf {fit.edf:.1f}"
    return f"{type(fit).__name__}: {loss}{facts}{'' if fit.converged else ', NOT converged'}"
