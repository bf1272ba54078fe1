import pandas as pd
import problems
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tablekit as tk
from tablekit.sklearn import TensorSplineRegressor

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
