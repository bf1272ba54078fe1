"""Later columns of a table, from a random walk with drift in its column terms."""

from dataclasses import dataclass, replace

import numpy as np

from tablekit._core import checks
from tablekit._core.checks import EPS, Array
from tablekit._core.display import Report
from tablekit._core.fit import frozen
from tablekit._core.labels.axes import Axes
from tablekit._core.threads import serial_blas
from tablekit._core.typing import Labelled, Labels
from tablekit.tables.canonical import MAINS
from tablekit.tables.inference.fit import Inference
from tablekit.tables.inference.level_sums import coefficients, features
from tablekit.tables.inference.statistics import Statistics
from tablekit.tables.reports.later_labels import later_labels
from tablekit.tables.reports.random_walk import Walk
from tablekit.tables.reports.regressions import Regressions, inverses
from tablekit.tables.reports.requirements import require_comparable, require_errors

_OVERDISPERSED = 1.5  # well above what the deviance of small Poisson counts reaches


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast:
    """Later columns of a table: `mean`, `low` and `high`, each rows x steps.

    Attributes
    ----------
    level : float
        The probability of each interval.
    """

    level: float
    _axes: Axes
    _values: Array  # the mean and the two bounds

    def _labelled(self, which: int) -> Labelled:
        return self._axes.described(self._axes.wrap(frozen(self._values[which])))

    @property
    def mean(self) -> Labelled:
        """The fit at the expected column terms. Counts are per unit of exposure."""
        return self._labelled(0)

    @property
    def low(self) -> Labelled:
        """The lower end of each interval."""
        return self._labelled(1)

    @property
    def high(self) -> Labelled:
        """The upper end of each interval."""
        return self._labelled(2)

    @property
    def labels(self) -> tuple[Labels, Labels]:
        """Those of the rows, and of the later columns."""
        return self._axes.levels(0), self._axes.levels(1)

    def report(self) -> Report:
        """A line for each cell: its two labels, ``mean``, ``low`` and ``high``."""
        codes = np.indices(self._axes.shape).reshape(2, -1)
        labels = {self._axes.name(a): np.asarray(self.labels[a])[codes[a]] for a in (0, 1)}
        return Report(labels | dict(zip(("mean", "low", "high"), self._values.reshape(3, -1))))

    def __repr__(self) -> str:
        rows, steps = self._axes.shape
        return f"Forecast: {rows} x {steps}, {100 * self.level:g}% intervals\n{self.report()}"


def forecast(fit: Inference, steps: int, level: float) -> Forecast:
    steps, level = checks.integer("steps", steps, 1), checks.probability("level", level)
    require_comparable(fit, "forecast")
    require_errors(fit, "forecast")
    axes, model = fit._axes, fit._model
    if not (MAINS[model.main][1] or len(model.d)):
        raise ValueError(
            f"forecast needs column terms, and main={model.main!r} at rank 0 has none; "
            "raise the rank, or use main='both'"
        )
    checks.require_memory((8.0 * axes.shape[0] + 300) * steps, f"steps={steps}", "ask for fewer")
    if axes.labels[1] is None and (smooth := model.smooth_axes[1]) and not smooth.scale.dated:
        # Positions are always even, but `coords` has said where these columns really lie.
        later_labels(smooth.coordinates, 1, axes.title(1))
    labels = axes.labels[0], later_labels(axes.levels(1), steps, axes.title(1))
    with serial_blas:
        predictors, half_widths = _on_link_scale(fit, steps, level)
    _warn_of_lack_of_fit(fit)
    ends = np.stack([predictors, predictors - half_widths, predictors + half_widths])
    later = replace(axes, shape=predictors.shape, labels=labels, records=None, template=None)
    return Forecast(level=level, _axes=later, _values=model.means(ends))


def _warn_of_lack_of_fit(fit: Inference) -> None:
    freedom = fit.n_obs - fit.edf
    if fit._model.family.known_scale and freedom > 0:
        dispersion = fit.deviance / freedom
        if dispersion > _OVERDISPERSED + 4 * (2 / freedom) ** 0.5:
            checks.warn(
                f"the deviance is {dispersion:.3g} times its degrees of freedom, so the model "
                "leaves out more than noise, and its intervals do not allow for that; "
                "select_rank shows whether more components would help",
                checks.DispersionWarning,
            )


def _on_link_scale(fit: Inference, steps: int, level: float) -> tuple[Array, Array]:
    from scipy.special import ndtri

    model, mains = fit._model, MAINS[fit._model.main]
    rows, columns = Regressions.of(fit, 0), Regressions.of(fit, 1)
    covariances, scale = _row_covariances(fit, rows), _scale(fit, rows, columns)
    terms, spreads = _column_terms(fit, columns, scale, steps, level)
    loadings = features(model, 1)
    effects = model.mains.overall + model.reported(0, model.mains.effects[0])
    # The walks are independent, and each has its own tails, so their half-widths add in squares.
    squares = sum(((loadings @ spread) ** 2 for spread in spreads), np.zeros((len(effects), steps)))
    later = np.vstack([np.ones((int(mains[0]), steps)), terms[int(mains[1]) :]])
    own = np.einsum("lij,is,js->ls", covariances, later, later, optimize=True)
    squares += ndtri((1 - level) / 2) ** 2 * scale * own
    return effects[:, None] + loadings @ terms, np.where(
        model.determined(0)[:, None], np.sqrt(squares), np.nan
    )


def _row_covariances(fit: Inference, rows: Regressions) -> Array:
    model, covariances = fit._model, rows.covariances
    # A count's weight is its mean, so a rate that runs to zero takes what was known with it.
    lost = np.isnan(covariances).any(axis=(1, 2)) & rows.sums.grams.any(axis=(1, 2))
    if not model.family.linear and (lost & model.determined(0)).any():
        raise ValueError(
            "forecast needs errors for every row, but some have none, as when the fit has run away "
            "to rates of zero; raise the ridge, or lower the rank"
        )
    return covariances


def _scale(fit: Inference, rows: Regressions, columns: Regressions) -> float:
    """Zero for a fit with no residuals to spare, whose noise then counts as part of the walk."""
    if fit._model.family.known_scale:
        return 1.0
    if not fit._model.ridge or "statistics" in fit._settled():
        return float(np.nan_to_num(fit.scale))
    # The exact edf under a ridge would cost a large table far more than all the rest.
    edf = sum(np.nansum(side.covariances * side.sums.grams) for side in (rows, columns))
    edf -= rows.n_terms * columns.n_terms
    return float(np.nan_to_num(Statistics.of(fit._finite_data(), fit._model, fit.n_obs, edf).scale))


def _column_terms(
    fit: Inference, columns: Regressions, scale: float, steps: int, level: float
) -> tuple[Array, list[Array]]:
    """Their means at each step, and the half-widths that each independent walk gives them."""
    if not columns.n_terms:  # the ridge has removed every component
        return np.empty((0, steps)), []
    noise = inverses(columns.sums.grams)
    times = _informative(fit._model.determined(1), noise)
    if len(times) < 3:
        raise ValueError(
            f"forecast needs three columns whose terms the data determine, to tell drift from "
            f"chance, and has {len(times)}; add columns, or lower the rank"
        )
    # A penalty draws the columns to their mean, and would flatten the drift. One step undoes it.
    noise = noise[times]
    series = (
        coefficients(fit._model, 1)[times] + (noise @ columns.sums.pulls[times, :, None])[..., 0]
    )
    unmixing = _unmixing(times, series, noise)
    noises = scale * np.einsum("ci,tij,cj->ct", unmixing, noise, unmixing)
    later = fit._axes.shape[1] + np.arange(steps)
    walks = (Walk(times, *pair) for pair in zip(unmixing @ series.T, noises))
    means, half_widths = zip(*(walk.forecast(later, level) for walk in walks))
    mixing = np.linalg.inv(unmixing)
    return mixing @ means, list(map(np.outer, mixing.T, half_widths))


def _informative(determined: Array, noise: Array) -> Array:
    """The columns whose terms are known, and not by weights that are only rounding error."""
    variances = np.einsum("tii->ti", noise)
    known = determined & np.isfinite(variances).all(axis=1)
    least = variances[known].min(axis=0, initial=np.inf)
    return np.flatnonzero(known & (EPS * variances < least).all(axis=1))


def _unmixing(times: Array, series: Array, noise: Array) -> Array:
    """Rows that combine the terms so that neither their steps nor their noise are correlated."""
    gaps, changes = np.diff(times)[:, None], np.diff(series, axis=0)
    shocks = (changes - gaps * changes.sum(axis=0) / gaps.sum()) / np.sqrt(gaps)
    # By precision, so that a few thin columns do not decide.
    whitening = np.linalg.cholesky(inverses(noise).mean(axis=0))
    shocks = shocks @ whitening
    return np.asarray((whitening @ np.linalg.eigh(shocks.T @ shocks)[1]).T)
