"""Models of several terms."""

from collections.abc import Hashable, Iterable, Mapping
from typing import cast

import numpy as np

from tablekit._core import checks
from tablekit._core.fit import bound_to
from tablekit._core.labels.axes import Axes
from tablekit._core.reading.long import columns_of, index_of
from tablekit._core.sources.overlap import traces_of
from tablekit._core.table import Table
from tablekit._core.threads import Progress, count_workers, reporting, serial_blas
from tablekit._core.typing import Column, Seed, TableLike
from tablekit.engine.bordered.arranging import SOLVERS
from tablekit.engine.bordered.core import OpenCore
from tablekit.engine.bordered.model import BorderedModel
from tablekit.engine.correlated.structure import bordered_model
from tablekit.engine.irls import Fitted, fit_model
from tablekit.engine.least_squares import MAX_ITER, TOL, Settings
from tablekit.engine.levels.estimability import require_estimable, require_own_share
from tablekit.engine.sizing.growth import fit_growing
from tablekit.engine.sizing.sizers import Sizer
from tablekit.models import inputs
from tablekit.models.correlation import AR1, along_column
from tablekit.models.gam import columns as reading
from tablekit.models.gam.building import MOST_DENSE, Builder, Plan, Request, read_terms
from tablekit.models.gam.specs import TermSpec
from tablekit.models.results.gam import GamFit
from tablekit.terms.coordinates import Scale
from tablekit.terms.linear import Intercept
from tablekit.terms.term import Term


def gam(
    data: TableLike,
    response: Column,
    terms: Iterable[Hashable | TermSpec | Term],
    *,
    family: str = "gaussian",
    weights: Column = None,
    exposure: Column = None,
    offset: Column = None,
    theta: float | None = None,
    robust: bool = False,
    correlation: AR1 | None = None,
    method: str = "reml",
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    rng: Seed = None,
    workers: int | None = None,
    progress: Progress = None,
) -> GamFit:
    """Fit an intercept plus slopes, smooths, and fixed and random effects.

    Smoothness and variances are chosen together. The model is the sum of its terms' spans, with
    their penalties, so their order changes nothing.
    A Gaussian fit reads the data twice for each size of basis that it tries, and other families
    once for each iteration. No design matrix is formed.

    Parameters
    ----------
    data : dataframe or dict of arrays
        Arrays may be memory-mapped, or Dask's. A row with a missing value in a column that the
        model uses is left out.
    response : str or array_like
    terms : list
        The name of a column gives a slope for numbers and dates, and a fixed effect for text,
        categoricals and booleans. Other terms come from `fe`, `re`, `s`, `te` and `fs`.
    family, theta, robust, method
        As in `smooth_table`.
    weights, exposure, offset : str or array_like, optional
        Precisions, or the trials behind proportions; what each count is a rate of; and what is
        added on the link scale.
    correlation : AR1, optional
        Errors that are autoregressive along a column, which need not be among the terms.
    solver : {"auto", "dense", "banded", "sparse", "iterative"}
        For the largest spline, or the factors with most levels. The other terms are dense.
    tol, max_iter, rng, workers, progress
        As in `smooth_table`.

    Returns
    -------
    GamFit

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> data = {"x": rng.random(500), "dose": rng.random(500), "site": rng.choice(["a", "b"], 500)}
    >>> mean = np.sin(6 * data["x"]) + 2 * data["dose"] + (data["site"] == "b")
    >>> data["y"] = rng.normal(mean, 0.1)
    >>> fit = tk.gam(data, "y", [tk.s("x"), "dose", "site"])
    >>> fit["dose"].effects.round(1), fit["site"].effects.round(1)
    (array([2.]), array([-0.5,  0.5]))
    """
    settings = inputs.read_settings(
        family=family,
        theta=theta,
        robust=robust,
        exposure=exposure,
        method=method,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        rng=rng,
        solvers=SOLVERS,
    )
    columns, threads = columns_of(data), count_workers(workers)
    requests = read_terms(terms, columns)
    roles = {"response": response, "weights": weights, "exposure": exposure, "offset": offset}
    table, keys, scales = _read_data(columns, requests, roles)
    barred: set[str] = set()

    def run(grown: list[Term], settings: Settings) -> Fitted:
        finished = [plan.finished(term) for plan, term in zip(plans, grown)]
        require_estimable(finished, builder.nesting, settings.family)
        lam = [np.resize(plan.lam, term.n_lam) for plan, term in zip(plans, finished)]
        model = bordered_model(finished, lam, builder.nesting, solver, barred, settings.correlation)
        model.response = "the response"
        try:
            return fit_model(table._source, model, settings, threads, tick)
        except OpenCore:
            if solver != "auto" or model.terms[-1].size > MOST_DENSE:
                raise
        barred.add(model.terms[-1].name)
        return run(grown, settings)

    with table._naming_cells(), serial_blas, reporting(progress, "gam") as tick:
        table, settings = along_column(correlation, settings, table, columns, threads)
        builder = Builder(requests, table._source, keys, scales, threads, settings)
        plans = [Plan(Sizer(Intercept()), np.empty(0)), *map(builder.plan, requests)]
        sizers = [plan.sizer for plan in plans]
        fitted, settings, left = fit_growing(sizers, run, table._source, settings, threads)
        model = cast(BorderedModel, fitted.model)
        variances = model.variance_components(fitted.solution, 1.0)
        for i in model.random:
            require_own_share(model.terms[i], variances[model.lam_slices[i]])
        fit = GamFit._of(
            fitted,
            settings,
            _scales=scales,
            _left=left,
            _order=tuple(request.spec.name for request in requests),
            _roles={role: name for role, name in roles.items() if reading.is_name(name, columns)},
            **bound_to(table, workers),
        )
        tangled = fit._report.open_terms()
    for name in fit._without_finite_effects():
        checks.warn(
            f"a level of {name} has only zeros, or only successes, so its effect is infinite and "
            "the term's effects, and other terms' means, mean nothing; its other "
            "levels' means and differences hold. Merge that level with another, or drop it"
        )
    if tangled:
        checks.warn(
            f"the data leave part of {' and '.join(sorted(tangled, key=fit._order.index))} open, "
            "as when a column is constant or follows from others, factors are nested, or a level "
            "has too few points; those effects are NaN, and the fitted values are right"
        )
    return fit


def _read_data(
    columns: Mapping[Hashable, Column], requests: list[Request], roles: Mapping[str, Column]
) -> tuple[Table, list[Hashable], list[Scale]]:
    """The rows as points, with a coordinate for each column in each way that it is read."""
    users = {key: f"the term {request.spec.name}" for request in requests for key in request.needs}
    given = {key: reading.find_column(columns, reading.name_of(key), users[key]) for key in users}
    response = roles["response"]
    if reading.is_name(response, columns) and response in map(reading.name_of, users):
        raise ValueError(f"the response {response!r} is among the terms; leave it out of them")
    read = {key: reading.read_column(given[key], key, users[key]) for key in users}
    for request in requests:
        if request.spec.kind == "bare fe":
            reading.refuse_unread_text(*read[request.keys[0]], request.spec.name)
    index = index_of(columns)
    names = tuple(map(reading.name_of, users)) or (None,)
    axes = Axes.of_points(names, records=index)
    table = reading.rows_table([x for x, _ in read.values()], axes, columns, roles)
    scales = [scale for _, scale in read.values()] or [Scale()]
    return table._guarding(traces_of(*given.values())), list(users) or [None], scales
