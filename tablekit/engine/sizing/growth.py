"""Fitting a model at the sizes that its residuals call for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tablekit._core.losses.loss import Loss
from tablekit._core.sources.source import Source
from tablekit.engine.irls import Fitted
from tablekit.engine.least_squares import Settings
from tablekit.engine.sizing import dispersion, remains, short_lines
from tablekit.engine.sizing.findings import Examiner, Finding
from tablekit.engine.sizing.remains import Remainder
from tablekit.engine.sizing.short_lines import Lines
from tablekit.engine.sizing.sizers import NEARLY_ALL, Freedom, Sizer
from tablekit.engine.sizing.spectrum import SIGNIFICANT
from tablekit.terms.term import Term

_ROUNDS = 16
Run = Callable[[list[Term], Settings], Fitted]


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


def _is_greedy(fitted: Fitted) -> bool:
    return 2 * fitted.solution.edf > fitted.n_obs


class _Growth:
    """The latest fit, as its bases and settings change."""

    def __init__(
        self,
        sizers: Sequence[Sizer],
        run: Run,
        source: Source,
        settings: Settings,
        workers: int,
        lines: Lines,
    ) -> None:
        self.sizers, self.run, self.source, self.workers = sizers, run, source, workers
        self.settings, self.given, self.lines = settings, settings.family, lines
        self.examiner = Examiner(sizers, source, workers)
        self.open = [axis.title for sizer in sizers for axis in sizer.axes() if axis.open]
        # Terms that share a model are there to be read, so they do not follow the noise.
        self.shared = len(sizers) > 1
        self.modest: tuple[Fitted, Settings] | None = None  # the last within half the freedom
        self.fitted = self._fit(settings)

    def _fit(self, settings: Settings) -> Fitted:
        return self.run([sizer.term for sizer in self.sizers], settings)

    def take(self, family: Loss) -> None:
        self.settings = replace(self.settings, family=family)
        self.fitted = self._fit(self.settings)

    @property
    def freed(self) -> bool:
        """Whether a dispersion that the family fixes is estimated."""
        return self.settings.family != self.given

    def is_dispersed(self) -> bool:
        fixed = self.given.dispersed() != self.given
        return fixed and dispersion.is_clearly_off(self.source, self.fitted, self.workers)

    def _hold_correlated_axes(self, findings: Sequence[Finding]) -> bool:
        """Returns whether a term shrank."""
        held = [
            sizer.hold(axis, own.edf + 2 if self.shared else np.inf)
            for sizer, found in zip(self.sizers, findings)
            for axis, own in found.correlations.items()
        ]
        return any(held)

    def _grow(self, findings: Sequence[Finding]) -> bool:
        grown = [
            sizer.grow(found.usage, found.reach, _freedom(self.fitted, self.settings, sizer.term))
            for sizer, found in zip(self.sizers, findings)
        ]
        return any(grown)

    def _leave_pilots(self, doubted: Iterable[Sizer]) -> bool:
        """What a pilot's residuals show is first put down to its size."""
        left = [sizer.leave_pilot() for sizer in doubted]
        if any(left):
            self.fitted = self._fit(self.settings)
        return any(left)

    def settle(self) -> list[Remainder]:
        """Grow until the residuals ask for nothing that may be given. Returns what they show."""
        correlated, futile = list[Remainder](), False
        for turn in range(1, _ROUNDS + 1):
            if self.open and not self.freed and self.is_dispersed():
                if self._leave_pilots(self.sizers):
                    continue
                self.take(self.given.dispersed())
            if not _is_greedy(self.fitted):
                self.modest = self.fitted, self.settings
            findings = self.examiner.findings(self.fitted, self.settings)
            if self._leave_pilots(s for s, one in zip(self.sizers, findings) if not one.is_plain):
                continue
            correlated += (new := remains.correlations(findings))
            short = [] if futile else remains.details(self.sizers, findings)
            if new and self._hold_correlated_axes(findings):
                self.fitted = self._fit(self.settings)
                continue
            if futile or turn == _ROUNDS or not self._grow(findings):
                break
            before, self.fitted = self.fitted, self._fit(self.settings)
            futile = not _gained(self.fitted, before)
            # Only the residuals can justify a fit that leaves them under half their freedom.
            half = _is_greedy(self.fitted) and not _is_greedy(before)
            if half and not any(found.reach for found in findings):
                # Many residuals would have shown a halving of their variance; a few cannot.
                few = before.n_obs - before.solution.edf < 4 * SIGNIFICANT
                short *= few and 2 * self.fitted.pearson < before.pearson
                self.fitted = before
                break
        found = remains.one_for_each_axis([*correlated, *short, *remains.cycles(findings)])
        ignored = any(one.unused for one in findings) and all(one.kind == "cycle" for one in found)
        waves = remains.waves(findings)
        if ignored and self._follow_fast_waves(bool(waves)):
            found, ignored = [], False
        elif not found:
            found = waves
        return self._reviewed(found, ignored)

    def _reviewed(self, found: list[Remainder], ignored: bool) -> list[Remainder]:
        """A fit that has grown greedy, or has `ignored` strong waves, may have correlated noise."""
        fitted, model = self.fitted, self.fitted.model
        if not np.isnan(model.wanted).any() or any(one.kind == "correlation" for one in found):
            return found
        gaussian = self.settings.family.least_squares and self.settings.correlation is None
        if gaussian and self.lines and self.modest and (ignored or _is_greedy(fitted)):
            given = self.settings, self.lines, self.source
            if correlated := short_lines.correlations(self._fit, fitted, *given):
                self.fitted, self.settings = self.modest
                return correlated
        # It is the residuals that give an estimated scale, and so the errors.
        taken, room = fitted.solution.edf - model.nullity, fitted.n_obs - model.nullity
        if room > 0 and taken > NEARLY_ALL * room and not fitted.family.known_scale:
            share = fitted.solution.edf / fitted.n_obs
            return [Remainder(title, "interpolation", share) for title in self.open]
        return found

    def _follow_fast_waves(self, swamped: bool) -> bool:
        """REML charges a fast wave for all the slower ones that come with it; GCV does not.

        Residuals that are `swamped` by it are further from the truth than the data themselves.
        """
        # GCV has no gradient here, and a search for several `lam` would take many factorisations.
        cheap = np.isnan(self.fitted.model.wanted).sum() == 1 or self.fitted.solver == "diagonal"
        cheap = cheap or (swamped and not self.shared)
        # With AR1, or an estimated dispersion, that pattern has been taken for noise already.
        plain = self.settings.correlation is None and not self.freed
        if not (cheap and plain and self.fitted.solution.exact):
            return False
        settings = replace(self.settings, method="gcv")
        fitted = self._fit(settings)
        left = any(one.unused or one.cycles for one in self.examiner.findings(fitted, settings))
        # Without residuals to speak of, it would have no errors.
        anyway = swamped and self.settings.family.least_squares
        if followed := not left and (anyway or fitted.solution.edf < NEARLY_ALL * fitted.n_obs):
            self.fitted, self.settings = fitted, settings
        return followed


def fit_growing(
    sizers: Sequence[Sizer],
    run: Run,
    source: Source,
    settings: Settings,
    workers: int,
    lines: Lines | None = None,
) -> Grown:
    """Warns of what the residuals still show, and of a dispersion that is not one."""
    growth = _Growth(sizers, run, source, settings, workers, lines or {})
    found = growth.settle()
    dispersed = growth.is_dispersed()
    if growth.freed and not dispersed:  # it was the first bases that were too small
        growth.take(settings.family)
    remains.warn(found, growth.shared)
    if dispersed:
        dispersion.warn(growth.fitted, growth.freed)
    if settings.correlation is not None:
        settings.correlation.warn_if_wandering(growth.fitted.rho or 0.0)
    left = dict.fromkeys(growth.open, "nothing") | {one.title: one.kind for one in found}
    return Grown(growth.fitted, growth.settings, left)
