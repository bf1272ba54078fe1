"""Fitting a model at the sizes that its residuals call for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tablekit._core import checks
from tablekit._core.sources.source import Source
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import Settings
from tablekit.engine.sizing import dispersion
from tablekit.engine.sizing.findings import Finding, examine
from tablekit.engine.sizing.sizers import Freedom, Sizer
from tablekit.engine.sizing.spectrum import Correlation
from tablekit.terms.term import Term

_ROUNDS = 16


class Grown(NamedTuple):
    fitted: Fitted
    settings: Settings
    left: dict[str, str]  # by the title of each open axis: what its residuals show


def _freedom(fitted: Fitted, settings: Settings, term: Term) -> Freedom:
    model = fitted.model
    core = getattr(model, "core", model)
    dense = core is None or all(own.name != term.name for own in core.terms)
    banded = settings.method == "gcv" or settings.solver == "banded"
    return Freedom(dense, banded, fitted.solver == "diagonal")


def _gained(fitted: Fitted, before: Fitted) -> bool:
    """Whether a larger basis was put to use."""
    return (
        fitted.pearson < before.pearson * (1 - 2 / fitted.n_obs)
        or fitted.solution.edf > before.solution.edf + 1
    )


def _allow_for_correlation(
    sizers: Sequence[Sizer], findings: Sequence[Finding], shrink: bool
) -> bool:
    """Stop the axes whose noise is correlated from growing. Returns whether a term shrank."""
    changed = False
    for sizer, found in zip(sizers, findings):
        for axis, own in found.correlations.items():
            changed |= sizer.hold(axis, own.edf + 2 if shrink else np.inf)
    return changed


def fit_growing(
    sizers: Sequence[Sizer],
    run: Callable[[list[Term], Settings], Fitted],
    source: Source,
    settings: Settings,
    workers: int,
) -> Grown:
    """Warns of a cap that binds, of correlated noise, and of a dispersion that is not one."""
    given, automatic = settings, any(sizer.axes() for sizer in sizers)
    freed = replace(given, family=given.family.dispersed())
    dispersed, futile, caps = False, False, list[tuple[int, str]]()
    correlated: tuple[str, Correlation] | None = None
    cycles: list[str] = []
    left = {axis.title: "nothing" for sizer in sizers for axis in sizer.axes() if axis.open}

    def fit() -> Fitted:
        return run([sizer.term for sizer in sizers], settings)

    fitted = fit()
    for turn in range(_ROUNDS):
        if freed.family != given.family:
            dispersed = dispersion.is_clearly_off(source, fitted, workers)
            if dispersed and automatic and settings is given:
                settings = freed
                fitted = fit()
        findings = examine(sizers, source, fitted, workers, settings)
        series = [found for found in findings if found.correlations and found.serial]
        if series:
            left |= {one.axes[i].title: "correlation" for one in series for i in one.correlations}
            correlated = correlated or max(series, key=lambda one: one.strongest[1].gain).strongest
            # Terms that share a model are there to be read, so they do not follow the noise.
            if _allow_for_correlation(sizers, findings, shrink=len(sizers) > 1):
                fitted = fit()
                continue
        caps = [
            (sizer.size_along(axis), found.axes[axis].title)
            for sizer, found in zip(sizers, findings)
            for axis in found.short
            if not futile
        ]
        if futile or turn == _ROUNDS - 1:
            break
        grown = [
            sizer.grow(found.usage, found.reach, _freedom(fitted, settings, sizer.term))
            for sizer, found in zip(sizers, findings)
        ]
        if not any(grown):
            break
        before, fitted = fitted, fit()
        futile = not _gained(fitted, before)
        if futile and settings.correlation is not None:
            # One penalty can cost more, for a fast cycle, than a higher rho does.
            cycles = [one.axes[i].title for one in findings if one.reach for i in one.short]
        # Only the residuals can justify a fit that leaves them under half their freedom.
        if (
            not any(found.reach for found in findings)
            and before.solution.edf <= fitted.n_obs / 2 < fitted.solution.edf
        ):
            fitted, caps = before, caps * (2 * fitted.pearson < before.pearson)
            break
    if settings is freed and not (dispersed := dispersion.is_clearly_off(source, fitted, workers)):
        settings = given  # it was the first bases that were too small
        fitted = fit()
    for k, title in dict.fromkeys(caps):
        checks.warn(
            f"k={k} for {title} is the most that is chosen automatically for these data, and the "
            "fit needs more; pass a larger k to follow finer detail",
            checks.BasisSizeWarning,
        )
    if correlated:
        checks.warn(
            f"the noise seems to be correlated along {correlated[0]}, by about "
            f"{correlated[1].rho:.1f} from one value to the next, so the fit may follow it and "
            "its errors are too small; pass correlation=tk.AR1(...) to allow for that",
            checks.CorrelationWarning,
        )
    for title in cycles:
        left[title] = "cycle"
        checks.warn(
            f"the residuals have a pattern along {title} that is neither AR(1) noise nor worth "
            "its roughness to this smooth; if it is a cycle, give it a Cyclic term in gam",
            checks.CorrelationWarning,
        )
    if dispersed:
        _warn_of_dispersion(fitted, settings is freed)
    return Grown(fitted, settings, left | {title: "detail" for _, title in caps})


def _warn_of_dispersion(fitted: Fitted, estimated: bool) -> None:
    cure = "family='negative_binomial' or 'quasipoisson' may suit these counts better"
    if not fitted.family.counts:
        cure = "check that weights= has the trials behind each proportion"
    elif fitted.pearson < 1:
        cure = "if they are rates, pass the counts and exposure="
    effect = "that estimate is used for k, lam and the errors"
    if not estimated:
        effect = "it is still taken as 1, so the errors and the smoothness are wrong"
    checks.warn(
        f"the dispersion is {fitted.pearson:.3g}, where family={fitted.family.name!r} expects "
        f"1; {effect}; {cure}",
        checks.DispersionWarning,
    )
