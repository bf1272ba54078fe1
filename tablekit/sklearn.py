"""A scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from tablekit._core.checks import Array, optional
from tablekit.models.smoothers import smooth_points

optional("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["TensorSplineRegressor"]


class TensorSplineRegressor(RegressorMixin, BaseEstimator):
    """Regression by a tensor-product penalised spline, with one axis per feature.

    It suits one to four features, as the number of coefficients is the product over them.
    The parameters are those of `tablekit.smooth_points`; dicts are keyed by feature name.

    Attributes
    ----------
    smooth_ : SmoothFit
        The fit itself.
    lam_ : ndarray
    edf_ : float

    Examples
    --------
    >>> from tablekit.sklearn import TensorSplineRegressor
    >>> x = np.linspace(0, 6, 200)[:, None]
    >>> y = np.random.default_rng(0).normal(np.sin(x[:, 0]), 0.1)
    >>> round(TensorSplineRegressor().fit(x, y).score(x, y), 2)
    0.98
    """

    def __init__(
        self,
        *,
        k: Any = None,
        bases: Any = None,
        lam: Any = None,
        method: str = "reml",
        penalty: str | None = None,
        family: str = "gaussian",
        theta: float | None = None,
        robust: bool = False,
        solver: str = "auto",
        workers: int | None = None,
    ) -> None:
        self.k = k
        self.bases = bases
        self.lam = lam
        self.method = method
        self.penalty = penalty
        self.family = family
        self.theta = theta
        self.robust = robust
        self.solver = solver
        self.workers = workers

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the smooth. Weights are precisions, not repeats."""
        X, y = validate_data(self, X, y, y_numeric=True)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and not weights.any():
            raise ValueError("sample_weight must have at least one weight above zero")
        if hasattr(self, "feature_names_in_"):
            X = dict(zip(self.feature_names_in_, X.T))
        self.smooth_ = smooth_points(X, y, weights=weights, **self.get_params(deep=False))
        self.lam_, self.edf_ = self.smooth_.lam, self.smooth_.edf
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The fitted mean and, if asked, its standard error."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        mean = self.smooth_.predict(X)
        return (mean, self.smooth_.standard_error(X)) if return_std else mean
