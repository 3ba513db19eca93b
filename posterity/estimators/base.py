"""scikit-learn's protocol on top of `po.fit`: arrays in, arrays out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, check_X_y, validate_data

from posterity import fitting
from posterity.core.errors import InputError
from posterity.core.layout import INTERCEPT
from posterity.fitting.fit_object import result_of
from posterity.numerics.arrays import Array
from posterity.problems.model import Model
from posterity.problems.problem import Engine
from posterity.tables.reading.categories import categories_of


@dataclass_transform(eq_default=False)
def parameters[T](kind: type[T]) -> type[T]:
    """Write the `__init__` that scikit-learn wants, which stores its arguments and no more."""
    return dataclass(eq=False, repr=False)(kind)


@parameters
class Estimator(base.BaseEstimator, ABC):
    """Every parameter but these three is a setting of the model."""

    _: KW_ONLY
    method: str | Engine = "auto"
    draws: int = 4000
    random_state: int | np.random.RandomState | np.random.Generator | None = None

    _least_features: ClassVar[int] = 1

    @abstractmethod
    def _model(self, table: pd.DataFrame, response: str | None) -> Model: ...

    def _settings(self, *others: str) -> dict[str, Any]:
        """The model's keyword arguments. None leaves one to the model's default."""
        own = ("method", "draws", "random_state", *others)
        given = self.get_params(deep=False)
        return {name: v for name, v in given.items() if name not in own and v is not None}

    def _takes_as_it_is(self, frame: pd.DataFrame) -> bool:
        """Whether X's columns keep their types. Otherwise all become floats."""
        return False

    @property
    def _takes_gaps(self) -> bool:
        """Whether its model integrates missing cells out, at least of its predictions."""
        return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._takes_gaps
        return tags

    def _table(self, X: Any, *, learning: bool = False) -> pd.DataFrame:
        if not learning:
            check_is_fitted(self)
        frame = fitting.read_table(X) if hasattr(X, "columns") else None
        if frame is not None and self._takes_as_it_is(frame):
            validate_data(self, X, reset=learning, skip_check_array=True)
            if not self._takes_gaps:
                _refuse_gaps(frame)
            return frame.set_axis(self._names(), axis="columns")
        least = {"ensure_min_samples": 2, "ensure_min_features": self._least_features}
        rules = {"ensure_all_finite": "allow-nan" if self._takes_gaps else True}
        x = validate_data(
            self, X, reset=learning, dtype=np.float64, **rules, **(least if learning else {})
        )
        # A fit keeps its rows, so they must not change when the caller's array does.
        return pd.DataFrame(x, getattr(frame, "index", None), self._names(), copy=learning)

    def _names(self) -> list[str]:
        numbered = [f"x{i}" for i in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _fit(self, table: pd.DataFrame, response: str | None = None) -> Self:
        return self._fit_model(self._model(table, response), table)

    def _fit_model(self, model: Model, table: pd.DataFrame) -> Self:
        seed: Any = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = int(seed.randint(2**31 - 1))
        self.fit_ = fitting.fit(model, table, self.method, seed, self.draws)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def _predictions(self, X: Any) -> pd.DataFrame:
        table = self._table(X)
        return self.fit_.predict(table)

    def _probabilities(self, X: Any) -> Array:
        found = np.array(self._predictions(X).filter(regex=r"^p\["), dtype=float)
        return self._without_blanks(found, lambda: self._estimate("weights"))

    def _without_blanks(self, found: Array, prior: Callable[[], Any] = float) -> Array:
        """scikit-learn has no missing prediction, so a row with no cell gets the `prior` one."""
        if self._takes_gaps and (blank := np.isnan(found)).any():
            return np.where(blank, prior(), found)
        return found

    def _estimate(self, name: str) -> Array:
        """A variable's mean in the summary, in the variable's own shape."""
        check_is_fitted(self)
        for variable in result_of(self.fit_).variables:
            if variable.name == name and variable.reported:
                return np.array(self.fit_.summary().loc[variable.rows, "mean"]).reshape(
                    variable.shape
                )
        raise AttributeError(f"This fit has no {name}. Its estimates are in fit_.summary().")


class Supervised(Estimator):
    def _takes_as_it_is(self, frame: pd.DataFrame) -> bool:
        return not _is_numeric(frame)

    @abstractmethod
    def _response(self, y: Array) -> Any: ...

    def _column(self, given: Any, values: Array) -> Any:
        """The response, from y as it was given and as a checked array."""
        return self._response(values)

    def _response_name(self, table: pd.DataFrame) -> str:
        name = "y"
        while name in table:
            name += "_"
        return name

    def fit(self, X: Any, y: Any) -> Self:
        """Rows of X and y pair by position. A failed check warns with `FitWarning`."""
        self.__dict__.pop("fit_", None)  # a refused table must not leave an older fit behind
        table = self._table(X, learning=True)
        _, values = check_X_y(np.zeros((len(table), 1)), y, estimator=self)
        name = self._response_name(table)
        table[name] = self._column(y, values)
        return self._fit(table, name)

    def _coefficients(self) -> tuple[Array, Array]:
        """Slopes and intercepts, with the classes first if there are any."""
        coef = self._estimate("coef").T
        if base.is_classifier(self):
            coef = np.atleast_2d(coef)
        terms = result_of(self.fit_).ready_made("coef_")[0].data.layout.columns
        constant = np.array(terms) == INTERCEPT
        return coef[..., ~constant], coef[..., constant].sum(axis=-1)

    @property
    def coef_(self) -> Array:
        """Posterior means of the slopes: one for each design column, as in `fit_.summary()`."""
        return self._coefficients()[0]

    @property
    def intercept_(self) -> Array:
        return self._coefficients()[1]


class BaseRegressor(base.RegressorMixin, Supervised):
    def _response(self, y: Array) -> Array:
        try:
            numbers = y.astype(float)
        except ValueError as error:
            raise InputError(
                f"A regressor needs numbers in y ({error}). Use a classifier."
            ) from error
        assert_all_finite(numbers, input_name="y")
        return numbers

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The predictive mean. `return_std` adds the sd of a new observation, noise included."""
        found = self._predictions(X)
        mean = np.array(found["mean"].fillna(found.get("median", np.nan)))
        if not return_std:
            return mean
        if found["lower"].isna().any():
            raise InputError(
                f"return_std needs a posterior, and this {self.fit_.method} fit is one point. "
                "Use a Bayesian model, such as LinearRegression, with method='auto'."
            )
        return mean, np.array(found["sd"].fillna(np.inf))


class BaseClassifier(base.ClassifierMixin, Supervised):
    def _response(self, y: Array) -> Any:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, and a classifier needs two. Add other rows.")
        # A table takes "2" and "2.0" for one label. Positions then stand in for the labels.
        readable = len(categories_of("y", pd.Series(self.classes_)).labels) == len(self.classes_)
        labels = self.classes_.tolist() if readable else range(len(self.classes_))
        return pd.Categorical.from_codes(codes, labels, ordered=True)

    def _fit(self, table: pd.DataFrame, response: str | None = None) -> Self:
        super()._fit(table, response)
        if self._takes_gaps and len(result_of(self.fit_).problem.observations.classes) < len(
            self.classes_
        ):
            del self.fit_
            raise InputError(
                "Every row of one class has a missing value, and fitting drops such rows. Put an "
                "imputer before the estimator, or leave the emptiest column out."
            )
        return self

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes), averaged over the posterior, in the order of `classes_`."""
        return self._probabilities(X)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class Unsupervised(Estimator):
    def fit(self, X: Any, y: Any = None) -> Self:
        """A failed check warns with `FitWarning`."""
        self.__dict__.pop("fit_", None)
        return self._fit(self._table(X, learning=True))


class BaseDensity(base.DensityMixin, Unsupervised):
    def score_samples(self, X: Any) -> Array:
        """Each row's log density, with the density averaged over the posterior."""
        return self._without_blanks(np.array(self._predictions(X)["log_density"]))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())


class BaseTransformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, Unsupervised):
    def _fit(self, table: pd.DataFrame, response: str | None = None) -> Self:
        super()._fit(table)
        self._n_features_out = self.fit_.transform(table.iloc[:1]).shape[1]
        return self

    def transform(self, X: Any) -> Array:
        """(rows, components): each row's scores."""
        table = self._table(X)
        return self._without_blanks(np.array(self.fit_.transform(table)))


def _is_numeric(frame: pd.DataFrame) -> bool:
    return all(dtype.kind in "biufc" for dtype in frame.dtypes)


def _refuse_gaps(frame: pd.DataFrame) -> None:
    """`po.fit` would drop such a row and predict NaN for it, which scikit-learn does not expect."""
    for name, column in frame.items():
        numeric = column.dtype.kind in "biufcmM"
        gaps = column.isna().to_numpy() if numeric else categories_of(str(name), column).codes < 0
        if gaps.any():
            raise InputError(
                f"Column {name!r} has a missing value (NaN) in row {gaps.argmax() + 1}. Drop such "
                "rows, or put an imputer before the estimator."
            )
