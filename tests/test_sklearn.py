import numpy as np
import pandas as pd
import polars as pl
import problems
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tablekit as tk
from tablekit.sklearn import GamClassifier, GamRegressor, TensorSplineRegressor

_AXES = "its {} features need {} points or more, and it gives fewer"
EXPECTED_FAILURES = {
    "check_n_features_in_after_fitting": _AXES.format(4, 16),
    "check_regressors_no_decision_function": _AXES.format(4, 16),
    "check_estimators_dtypes": _AXES.format(5, 32),
    "check_dtype_object": _AXES.format(10, 1024),
    "check_regressors_train": _AXES.format(10, 1024),
    "check_regressors_int": _AXES.format(10, 1024),
    "check_regressor_data_not_an_array": _AXES.format(10, 1024),
    "check_sample_weight_equivalence_on_dense_data": "weights are precisions, not repeats",
}


@pytest.mark.filterwarnings("ignore::tablekit.BasisSizeWarning")
@parametrize_with_checks(
    [TensorSplineRegressor()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_equals_the_function_and_takes_options_by_name():
    x, y, weights, new = problems.scattered(2)
    model = TensorSplineRegressor(k={"a": 8, "b": 6}).fit(
        pd.DataFrame(x, columns=["a", "b"]), y, weights
    )
    fit = tk.smooth_points(x, y, k=[8, 6], weights=weights)
    predicted = model.predict(pd.DataFrame(new, columns=["a", "b"]), return_std=True)
    assert_allclose(predicted, [fit.predict(new), fit.standard_error(new)])


def test_in_a_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), TensorSplineRegressor())
    search = GridSearchCV(pipeline, {"tensorsplineregressor__k": [2, 8]}).fit(
        *problems.scattered(2)[:2]
    )
    assert search.best_params_ == {"tensorsplineregressor__k": 8}


def gam_failures(estimator):
    reason = "its 30 features and 15 rows leave the fit undetermined"
    if isinstance(estimator, GamRegressor):
        reason = f"weights are precisions, not repeats; and {reason}"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


# The checks' data are tiny, and often collinear or separable.
@pytest.mark.filterwarnings("ignore::tablekit.BasisSizeWarning")
@pytest.mark.filterwarnings("ignore::tablekit.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:the data leave part of")
@parametrize_with_checks([GamRegressor(), GamClassifier()], expected_failed_checks=gam_failures)
def test_gam_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def mixed(rng):
    """Features of every kind, and a response."""
    x, site, flag = rng.uniform(0, 6, 300), rng.choice(list("abc"), 300), rng.integers(2, size=300)
    columns = {"x": x, "site": site, "flag": flag, "same": np.ones(300)}
    return columns, rng.normal(np.sin(x) + (site == "b") + flag, 0.5)


def shuffled_index(columns):
    return pd.DataFrame(columns, index=np.arange(300)[::-1])


CONTAINERS = {
    "pandas": shuffled_index,
    "categorical": lambda columns: pd.DataFrame(columns).astype({"site": "category"}),
    "polars": pl.DataFrame,
    "objects": lambda columns: pd.DataFrame(columns).to_numpy(),
    "lists": lambda columns: pd.DataFrame(columns).to_numpy().tolist(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_default_terms_equal_the_function(mixed, container, rng):
    (columns, y), weights = mixed, rng.uniform(1, 2, 300)
    X, terms = CONTAINERS[container](columns), [tk.s("x"), "site", "flag"]
    fit = tk.gam(columns, y, terms, weights=weights)
    predicted = GamRegressor().fit(X, pd.Series(y), weights).predict(X, return_std=True)
    assert all(type(part) is np.ndarray for part in predicted)
    # Terms are ordered by name inside, so the search for lam stops at a slightly different place.
    assert_allclose(predicted, [fit.predict(), fit.standard_error()], atol=1e-5)

    fit = tk.gam(columns, 1.0 * (y > 1), terms, family="binomial")
    model = GamClassifier().fit(X, np.where(y > 1, "yes", "no"))
    assert_allclose(model.decision_function(X), fit.predict(link=True), atol=1e-4)
    assert_allclose(model.predict_proba(X)[:, 1], fit.predict(), atol=1e-4)
    assert list(model.predict(X)) == list(np.where(fit.predict() > 0.5, "yes", "no"))


def test_default_terms_by_kind_of_column(mixed):
    columns, y = mixed
    days = np.datetime64("2020-01-01") + np.arange(300).astype("m8[D]")
    X = pd.DataFrame(columns).assign(day=days, three=np.arange(300) % 3, odd=np.arange(300) % 2 > 0)
    names = ["s(x)", "site", "flag", "s(day)", "s(three)", "odd"]
    assert list(GamRegressor().fit(X, y).gam_.terms) == names
    assert "flag" not in GamRegressor().fit(X, y, sample_weight=X.flag).gam_.terms
    assert_allclose(GamRegressor().fit(X[["same"]], y).predict(X[["same"]]), [y.mean()] * 300)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("estimator", [GamRegressor, GamClassifier])
def test_a_search_over_terms_in_a_pipeline(mixed, estimator, library):
    X, y = library.DataFrame(mixed[0]), mixed[1] if estimator is GamRegressor else mixed[1] > 1
    scale = make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough")
    pipeline = make_pipeline(scale, estimator())
    choices = [["x2"], [tk.s("x0", k=8), "x1", "x2"]]
    grid = {f"{estimator.__name__.lower()}__terms": choices}
    assert GridSearchCV(clone(pipeline), grid, cv=2, error_score="raise").fit(X, y).best_index_ == 1


def test_unseen_and_missing_values(mixed):
    X, y = pd.DataFrame(mixed[0]), mixed[1]
    new = X[:2].assign(site=["a", "z"])
    with pytest.raises(ValueError, match="unseen='nan'"):
        GamRegressor().fit(X, y).predict(new)
    assert np.isnan(GamRegressor(unseen="nan").fit(X, y).predict(new)).tolist() == [False, True]
    with pytest.raises(ValueError, match="class of row 1"):
        GamClassifier(unseen="nan").fit(X, y > 1).predict(new)
    with pytest.raises(ValueError, match="'site' of X is NaN or missing in row 0"):
        GamRegressor().fit(X.assign(site=X.site.shift()), y)
