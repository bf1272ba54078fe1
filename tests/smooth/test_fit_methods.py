import numpy as np
import pandas as pd
import polars as pl
import problems
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import tablekit as tk

X, Y, WEIGHTS, NEW = problems.scattered(2)
FITS = {
    "cubic": lambda y=Y, **o: tk.smooth_points(X, y, k=[8, 6], weights=WEIGHTS, **o),
    "mixed": lambda y=Y, **o: tk.smooth_points(
        X, y, bases=[tk.Cyclic(7, period=(0, 1)), tk.PSpline(8)], weights=WEIGHTS, **o
    ),
    "thin plate": lambda y=Y, **o: tk.thin_plate(X, y, k=40, weights=WEIGHTS, **o),
}
every_fit = pytest.mark.parametrize("fitter", FITS.values(), ids=FITS)


@every_fit
def test_a_grid_equals_its_points(fitter):
    fit, a, b = fitter(), [0.9, -0.3, 0.2], np.linspace(-0.1, 1.1, 7)
    points = np.stack(np.meshgrid(a, b, indexing="ij"), -1).reshape(-1, 2)
    for method in (fit.predict, fit.standard_error, fit.supported):
        assert_allclose(method(tk.grid(a, b)).ravel(), method(points), atol=1e-12)


@every_fit
@pytest.mark.parametrize("order", [(1, 0), (0, 2), (1, 1)])
def test_derivatives_equal_differences(fitter, order):
    fit, step = fitter(), 1e-6 * np.array([0, 1] if order[1] else [1, 0])
    lower = np.subtract(order, step > 0)
    slope = (
        fit.predict(NEW + step, derivative=lower) - fit.predict(NEW - step, derivative=lower)
    ) / 2e-6
    assert_allclose(fit.predict(NEW, derivative=order), slope, atol=1e-4)


def test_the_slope_of_a_mean():
    x, y, _, _ = problems.responses("gamma")
    fit, step = tk.smooth_points(x, y, k=6, family="gamma"), np.array([1e-6, 0])
    slope = (fit.predict(NEW + step) - fit.predict(NEW - step)) / 2e-6
    assert_allclose(fit.predict(NEW, derivative=(1, 0)), slope, atol=1e-5)


@every_fit
def test_design_and_penalties_reproduce_the_fit(fitter):
    fit = fitter()
    inside = NEW.clip(X.min(axis=0), X.max(axis=0))  # beyond the data, errors allow for bending
    design, rows = fit.design().toarray(), fit.design(inside, derivative=(1, 0)).toarray()
    matrix = design.T * WEIGHTS @ design + sum(
        lam * p.toarray() for lam, p in zip(fit.lam, fit.penalties())
    )
    assert_allclose(np.linalg.solve(matrix, design.T @ (WEIGHTS * Y)), fit.coef.ravel(), atol=1e-8)
    variances = fit.scale * np.sum(rows @ np.linalg.inv(matrix) * rows, axis=1)
    assert_allclose(fit.standard_error(inside, derivative=(1, 0)) ** 2, variances, rtol=1e-6)


@every_fit
def test_samples_have_the_posterior_spread(fitter):
    fit = fitter()
    draws = (fit.sample(NEW, 2000) - fit.predict(NEW)) / fit.standard_error(NEW)
    assert_allclose([draws.mean(axis=0), draws.std(axis=0) - 1], 0, atol=0.08)


@every_fit
def test_refit_equals_a_fit_at_the_same_lam(fitter):
    holed = np.where(np.arange(len(Y)) == 5, np.nan, Y)
    fit = fitter(holed)
    others = np.column_stack([Y**2, 1e8 - Y])
    for refit, y in zip(fit.refit(others), others.T):
        expected = fitter(y + 0 * holed, lam=fit.lam)
        assert_allclose(refit.fitted(), expected.fitted(), atol=1e-6)
        assert refit.scale == pytest.approx(expected.scale, rel=1e-5)
    with pytest.raises(ValueError, match="same cells"):
        fit.refit(holed[::-1])


def test_refit_of_a_complete_table_and_of_counts(rng):
    y = rng.poisson(5, (2, 20, 15))
    for family in ("gaussian", "poisson"):
        options = {"k": 6, "lam": 3.0, "family": family}
        expected = tk.smooth_table(y[1], **options).fitted()
        assert_allclose(tk.smooth_table(y[0], **options).refit(y[1]).fitted(), expected, atol=1e-6)


@pytest.mark.parametrize(
    "basis",
    [tk.Cubic(2), tk.Cubic(7), tk.PSpline(8), tk.PSpline(6, degree=1), tk.PSpline(9, degree=4)],
)
def test_to_scipy_agrees_inside_and_outside(basis):
    fit, far = tk.smooth_points(X, Y, bases=basis), 8 * NEW - 4
    assert_allclose(
        fit.to_scipy()(np.vstack([X, far])), fit.predict(np.vstack([X, far])), atol=1e-8
    )


def test_to_scipy_of_a_cyclic_fit_is_nan_outside():
    fit = FITS["mixed"]()
    assert_allclose(fit.to_scipy()(X), fit.fitted(), atol=1e-10)
    assert np.isnan(fit.to_scipy()([1.5, 0.5]))


def test_decompose(rng):
    table = tk.smooth_table(rng.normal(size=(12, 10)), lam=0.5)
    parts, additive = table.decompose(), tk.additive(table.fitted())
    assert_allclose([parts.mean, *parts.effects[1]], [additive.overall, *additive.col], atol=1e-12)
    assert_allclose(parts.interaction, additive.residuals(), atol=1e-12)
    fit = FITS["cubic"]()
    parts = fit.decompose()
    assert_allclose(parts.mean + sum(parts.effects) + parts.interaction, fit.fitted(), atol=1e-12)
    assert_allclose(np.mean(parts.effects, axis=1), 0, atol=1e-12)


def test_supported_follows_the_data(rng):
    x = rng.uniform(-1, 1, (5000, 2))
    x = x[np.hypot(*x.T) > 0.5]
    fit = tk.smooth_points(x, x[:, 0], k=6)
    assert fit.supported().all()
    assert fit.supported([[0, 0], [0.7, 0], [1.5, 0], [np.nan, 0]]).tolist() == [
        False,
        True,
        False,
        False,
    ]


def test_frames_are_matched_by_name():
    frame = pd.DataFrame(X, 3 * np.arange(len(X)), ["east", "north"])
    fit = tk.smooth_points(
        frame, pd.Series(Y, frame.index)[::-1], k={"east": 8, "north": 6}, weights=WEIGHTS
    )
    expected = FITS["cubic"]().fitted()
    pd.testing.assert_series_equal(
        fit.predict(frame[["north", "east"]]), pd.Series(expected, frame.index)
    )
    assert_allclose(
        fit.predict(pl.DataFrame({"north": X[:, 1], "other": Y, "east": X[:, 0]})), expected
    )
    with pytest.raises(ValueError, match="lacks the column 'north'"):
        fit.predict(frame[["east"]])


def test_xarray_points():
    x = xr.DataArray(X, {"axis": ["a", "b"]}, ["site", "axis"])
    assert tk.smooth_points(
        x, xr.DataArray(Y, dims="site"), k={"a": 5, "b": 4}
    ).residuals().dims == ("site",)


def test_whittaker_has_no_values_between_levels(rng):
    fit = tk.smooth_table(rng.normal(size=9), bases=tk.Whittaker())
    assert_allclose(fit.predict([3, 0]), fit.fitted()[[3, 0]])
    with pytest.raises(ValueError, match="levels only"):
        fit.predict([0.5])


def test_later_edits_to_coordinates_change_nothing(rng):
    coords, y = np.arange(20.0), rng.normal(np.sin(np.arange(20) / 6), 0.3)
    fits = [
        tk.smooth_table(y, coords=coords),
        tk.smooth_table(y, coords=pd.Series(coords, copy=False), bases=tk.Whittaker()),
        tk.smooth_table(tk.Table(y, labels=[coords])),
        tk.smooth_points(coords, y, bases=tk.Whittaker()),
        tk.smooth_points(coords, y, bases=tk.Cubic(knots=coords)),
        tk.thin_plate(coords, y),
    ]

    def results():
        own = [fit.fitted() for fit in fits[:3]] + [fits[2].labels[0].copy()]
        return own + [ask(np.arange(20)) for f in fits for ask in (f.predict, f.standard_error)]

    before = results()
    coords += 1950
    assert_allclose(results(), before)


def test_a_grid_of_named_indexes_goes_by_their_names(rng):
    ages, years = pd.Index(range(6), name="age"), pd.Index(range(2000, 2008), name="year")
    frame = pd.DataFrame(rng.normal(size=(6, 8)), ages, years)
    for fit in tk.smooth_table(frame, k=4), tk.additive(frame):
        assert_allclose(fit.predict(tk.grid(years, ages)), fit.fitted())
