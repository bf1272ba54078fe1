"""scikit-learn estimators."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
from scipy.special import expit

from tablekit._core import checks
from tablekit._core.checks import is_from, optional
from tablekit._core.labels.frames import as_frame
from tablekit._core.reading.long import columns_of
from tablekit._core.typing import Array, Column, PerAxis, TableLike
from tablekit.models.correlation import AR1
from tablekit.models.gam.columns import holds_labels, read_column
from tablekit.models.gam.gam import gam
from tablekit.models.gam.specs import TermSpec, s
from tablekit.models.smoothers import smooth_points
from tablekit.terms.term import LabelColumn, Term

optional("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import Tags, check_array, column_or_1d  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["GamClassifier", "GamRegressor", "TensorSplineRegressor"]

Terms = Sequence[Hashable | TermSpec | Term] | None


def _read_weights(sample_weight: Column, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; it must be ({n_rows},)")
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight above zero")
    return weights


class TensorSplineRegressor(RegressorMixin, BaseEstimator):
    """Regression by a tensor-product penalised spline, with one axis per feature.

    It suits one to four features, as the number of coefficients is the product over them.
    Parameters mean what they do in `tablekit.smooth_points`; dicts are keyed by feature name.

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
        k: PerAxis = None,
        bases: PerAxis = None,
        lam: PerAxis = None,
        method: str = "reml",
        penalty: str | None = None,
        family: str = "gaussian",
        theta: float | None = None,
        robust: bool = False,
        correlation: AR1 | None = None,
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
        self.correlation = correlation
        self.solver = solver
        self.workers = workers

    def fit(self, X: TableLike, y: Column, sample_weight: Column = None) -> Self:
        """Fit the smooth. Weights are precisions, not repeats."""
        X, y = validate_data(self, X, y, y_numeric=True)
        weights = _read_weights(sample_weight, len(y))
        if hasattr(self, "feature_names_in_"):
            X = dict(zip(self.feature_names_in_, X.T))
        self.smooth_ = smooth_points(X, y, weights=weights, **self.get_params(deep=False))
        self.lam_, self.edf_ = self.smooth_.lam, self.smooth_.edf
        return self

    def predict(self, X: TableLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The fitted mean and, if asked, its standard error."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False)
        mean = self.smooth_.predict(X)
        return (mean, self.smooth_.standard_error(X)) if return_std else mean


def _split(X: TableLike) -> list[Column]:
    """The columns of a frame or an array, each with a type of its own."""
    if is_from(X, "pandas", "DataFrame"):
        return [column.reset_index(drop=True) for _, column in X.items()]
    if as_frame(X) is not None:
        return list(columns_of(X, "X").values())
    # NumPy would turn the numbers in a list of mixed rows into text.
    kind = object if isinstance(X, list | tuple) else None
    columns = check_array(X, dtype=kind, ensure_all_finite=False, input_name="X").T
    return [column if holds_labels(column) else column.astype(float) for column in columns]


def _as_numbers(name: str, column: Column) -> Array:
    """Coordinates or the numbers of labels. Every row must have one, as each needs a prediction."""
    numbers = read_column(column, LabelColumn(name) if holds_labels(column) else name, "X")[0]
    if (missing := np.isnan(numbers)).any():
        raise ValueError(
            f"column {name!r} of X is NaN or missing in row {missing.argmax()}; impute it first"
        )
    return numbers


def _default_terms(columns: dict[str, Column], weights: Array | None) -> list[str | TermSpec]:
    terms: list[str | TermSpec] = []
    for name, column in columns.items():
        numbers = _as_numbers(name, column)
        n_values = len(np.unique(numbers if weights is None else numbers[weights > 0]))
        if n_values > 1:
            terms.append(name if n_values == 2 or holds_labels(column) else s(name))
    return terms


class _Gam(BaseEstimator):
    """What the regressor and the classifier share."""

    terms: Terms
    unseen: str

    def _columns(self, X: TableLike, reset: bool = False) -> dict[str, Column]:
        if not reset:
            check_is_fitted(self)
        split = _split(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(len(split))])
        columns = dict(zip(names, split))
        for name, column in columns.items():
            _as_numbers(name, column)
        return columns

    def _fit(self, X: TableLike, y: Array, sample_weight: Column, **fixed: str) -> Self:
        checks.choice("unseen", self.unseen, ("error", "nan"))
        columns, weights = self._columns(X, reset=True), _read_weights(sample_weight, len(y))
        terms = _default_terms(columns, weights) if self.terms is None else self.terms
        options = self.get_params(deep=False) | fixed
        del options["terms"], options["unseen"]
        self.gam_ = gam(columns, y, terms, weights=weights, **options)
        self.edf_ = self.gam_.edf
        return self

    def _target(self, y: Column, dtype: type | None) -> Array:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        y = check_array(y, dtype=dtype, ensure_2d=False, input_name="y")
        return column_or_1d(y, warn=True)


class GamRegressor(RegressorMixin, _Gam):
    """Regression by a sum of smooths, slopes and factors, through `tablekit.gam`.

    Parameters
    ----------
    terms : list, optional
        As in `gam`. Features without names are ``"x0"``, ``"x1"`` and so on. By default, numbers
        and dates get a smooth, or a slope if they have two values; other features get a factor;
        and a constant one is left out.
    family, theta, robust, correlation, method, solver, workers
        As in `gam`.
    unseen : {"error", "nan"}
        What a level that `fit` did not see gives.

    Attributes
    ----------
    gam_ : GamFit
        The fit itself.
    edf_ : float

    Examples
    --------
    >>> from tablekit.sklearn import GamRegressor
    >>> rng = np.random.default_rng(0)
    >>> x = np.column_stack([rng.uniform(0, 6, 200), rng.integers(2, size=200)])
    >>> y = rng.normal(np.sin(x[:, 0]) + x[:, 1], 0.1)
    >>> list(GamRegressor().fit(x, y).gam_.terms)
    ['s(x0)', 'x1']
    """

    def __init__(
        self,
        terms: Terms = None,
        *,
        family: str = "gaussian",
        theta: float | None = None,
        robust: bool = False,
        correlation: AR1 | None = None,
        method: str = "reml",
        solver: str = "auto",
        unseen: str = "error",
        workers: int | None = None,
    ) -> None:
        self.terms = terms
        self.family = family
        self.theta = theta
        self.robust = robust
        self.correlation = correlation
        self.method = method
        self.solver = solver
        self.unseen = unseen
        self.workers = workers

    def fit(self, X: TableLike, y: Column, sample_weight: Column = None) -> Self:
        """Fit the model. Weights are precisions, not repeats."""
        return self._fit(X, self._target(y, float), sample_weight)

    def predict(self, X: TableLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The fitted mean and, if asked, its standard error."""
        columns = self._columns(X)
        mean = np.asarray(self.gam_.predict(columns, unseen=self.unseen))
        if not return_std:
            return mean
        return mean, np.asarray(self.gam_.standard_error(columns, unseen=self.unseen))


class GamClassifier(ClassifierMixin, _Gam):
    """Logistic regression of two classes on smooths, slopes and factors, through `tablekit.gam`.

    Parameters
    ----------
    terms, method, solver, unseen, workers
        As in `GamRegressor`.

    Attributes
    ----------
    classes_ : ndarray
    gam_ : GamFit
        The binomial fit for the second class.
    edf_ : float

    Examples
    --------
    >>> from tablekit.sklearn import GamClassifier
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-2, 2, (500, 1))
    >>> y = np.where(rng.normal(x[:, 0] ** 2) > 1, "far", "near")
    >>> GamClassifier().fit(x, y).predict([[-2], [0], [2]]).tolist()
    ['far', 'near', 'far']
    """

    def __init__(
        self,
        terms: Terms = None,
        *,
        method: str = "reml",
        solver: str = "auto",
        unseen: str = "error",
        workers: int | None = None,
    ) -> None:
        self.terms = terms
        self.method = method
        self.solver = solver
        self.unseen = unseen
        self.workers = workers

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: TableLike, y: Column, sample_weight: Column = None) -> Self:
        """Fit the model. A row's weight is its number of trials."""
        y = self._target(y, None)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            raise ValueError(
                f"Only binary classification is supported. y has {count} class{'es' * (count > 1)}"
                + "; wrap the estimator in OneVsRestClassifier" * (count > 2)
            )
        return self._fit(X, codes.astype(float), sample_weight, family="binomial")

    def decision_function(self, X: TableLike) -> Array:
        """The log odds of the second class."""
        columns = self._columns(X)
        return np.asarray(self.gam_.predict(columns, link=True, unseen=self.unseen))

    def predict_proba(self, X: TableLike) -> Array:
        """The probability of each class, in the order of `classes_`."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: TableLike) -> Array:
        """The more probable class."""
        log_odds = self.decision_function(X)
        if (unknown := np.isnan(log_odds)).any():
            raise ValueError(
                f"the fit does not determine the class of row {unknown.argmax()}, as with an "
                "unseen level or collinear features; predict_proba gives NaN for such rows"
            )
        return self.classes_[(log_odds > 0).astype(np.intp)]
