"""Any model, with its own formula or columns, as an estimator. Its settings are `model__NAME`."""

import re
from dataclasses import KW_ONLY, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from posterity.core.errors import InputError
from posterity.core.spec import Spec, one_of
from posterity.estimators.base import (
    BaseClassifier,
    BaseRegressor,
    BaseTransformer,
    Estimator,
    parameters,
)
from posterity.fitting.fit_object import result_of
from posterity.fitting.intake import refuse_impossible
from posterity.fitting.prediction import by_block
from posterity.models.regression.term_kinds import may_be_random
from posterity.numerics.arrays import Array
from posterity.problems.model import Model
from posterity.problems.offers import offers
from posterity.tables import Groups
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Source

_PREFIX = "model__"
_RESPONSE = re.compile(r"\s*(?:`([^`]+)`|([\w.]+))\s*~")


@parameters
class _Wrapper(Estimator):
    model: Model
    _example: ClassVar[str]

    @property
    def _takes_gaps(self) -> bool:
        return isinstance(self.model, Model) and self.model.inputs.gaps != "never"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.model, Model):
            own |= _settings(self.model, _PREFIX)
        return own

    def set_params(self, **params: Any) -> Self:
        inner = {name: params.pop(name) for name in list(params) if name.startswith(_PREFIX)}
        super().set_params(**params)
        if inner and not isinstance(self.model, Model):
            one_of("The parameter", next(iter(inner)), *self.get_params())
        self.model = _changed(self.model, _PREFIX, inner) if inner else self.model
        return self

    def _checked(self, job: str) -> Model:
        if not isinstance(self.model, Model) or _job(self.model) != job:
            raise InputError(
                f"{type(self).__name__} takes a model such as models.{self._example}, "
                f"not {self.model!s:.80}."
            )
        return self.model


@parameters
class _FormulaWrapper(_Wrapper):
    _: KW_ONLY
    groups: Groups = "fitted"
    _response_kind: ClassVar[str]

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        return self.model

    def _takes_as_it_is(self, frame: pd.DataFrame) -> bool:
        """As floats, the ids of a group's levels would be renamed, and long ones merged."""
        inputs = self._checked(self._response_kind).inputs
        formulas = inputs.formula or "", *inputs.predictors.values()
        return any(map(may_be_random, formulas)) or super()._takes_as_it_is(frame)

    def _predictions(self, X: Any) -> pd.DataFrame:
        table = self._table(self._with_marks(X))
        return self.fit_.predict(table, groups=self.groups)

    def _with_marks(self, X: Any) -> Any:
        """New rows have no event yet. It is not read, but scikit-learn wants every column."""
        check_is_fitted(self)
        design = result_of(self.fit_).ready_made("Prediction")[1].design
        reads = [name.strip().casefold() for name in design.reads]
        marks = [name.strip().casefold() for f in design.marks.values() for name, _ in f.reads]
        for position, name in enumerate(self._names() if isinstance(X, pd.DataFrame) else ()):
            key = name.strip().casefold()
            if reads.count(key) == marks.count(key) > 0 and hasattr(self, "feature_names_in_"):
                X = X.drop(columns=name, errors="ignore")
                X.insert(min(position, X.shape[1]), name, 0.0)
        return X

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As in scikit-learn. By default, rows have any counts or sampling weights."""
        if sample_weight is None and (weights := Weights.of(self.model.inputs)):
            sample_weight = weights.counts(Source(self._table(X)), slice(None))
        return self._score(X, y, sample_weight)

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        return float(super().score(X, y, sample_weight))

    def _response_name(self, table: pd.DataFrame) -> str:
        formula = self._checked(self._response_kind).inputs.formula or ""
        if not (found := _RESPONSE.match(formula)):
            raise InputError(
                f"The left of {formula!r} must be a plain name for y, or predictions would not be "
                "in y's units. To transform y, use scikit-learn's TransformedTargetRegressor."
            )
        if (name := found[1] or found[2]) in table:
            raise InputError(f"X has a column {name!r}, the formula's name for y. Drop it from X.")
        return name


class Regressor(_FormulaWrapper, BaseRegressor):
    """A model of a number. The left of its formula names y. An array's columns are x0, x1, …

    `groups` is as in `Fit.predict`: "new" suits the folds of `GroupKFold`. Trials, known sds and
    events are columns of X. Under censoring `score` is the mean log density, not R².

    >>> from posterity import models
    >>> curve = Regressor(models.LeastSquares("y ~ I(x0**2)")).fit([[1], [2], [3]], [2, 5, 10])
    >>> curve.predict([[4]]).round(6).tolist()
    [17.0]
    """

    _response_kind, _example = "number", "LinearRegression('y ~ x0')"

    def _score(self, X: Any, y: Any, sample_weight: Any) -> float:
        """R² would take a censored value for the truth."""
        check_is_fitted(self)
        problem, fitted = (result := result_of(self.fit_)).ready_made("Scoring")
        if not problem.observations.is_censored:
            return super()._score(X, y, sample_weight)
        table, design = self._table(X), fitted.design
        table = table.assign(**{self._response_name(table): self._response(column_or_1d(y))})
        rows = design.observed(table, self.groups)
        refuse_impossible(problem.model, design, rows, table)
        found = by_block(result, rows, lambda f, at: {"each": f.log_density(rows.response[at])})
        return float(np.average(found["each"], weights=sample_weight))


class Classifier(_FormulaWrapper, BaseClassifier):
    """A model of a label. Its formula, its columns and `groups` are as in `Regressor`.

    With the ordinal family, `classes_` rises in the declared order, and has every declared level.
    """

    _response_kind, _example = "label", "SoftmaxRegression('y ~ x0')"

    def _column(self, given: Any, values: Array) -> Any:
        if self.model.inputs.order is None:
            return super()._column(given, values)
        # Sorted text would pass for an order, so y stays as it came, with any order of its own.
        check_classification_targets(values)
        _refuse_codes(given, values, self.model)
        self.classes_ = np.unique(values)
        is_frame = isinstance(given, pd.DataFrame)
        dtype = given.dtypes.iloc[0] if is_frame else getattr(given, "dtype", None)
        if isinstance(dtype, pd.CategoricalDtype):
            return pd.Categorical(values, dtype=dtype)
        return values

    def _fit(self, table: pd.DataFrame, response: str | None = None) -> Self:
        super()._fit(table, response)
        if self.model.inputs.order is not None:
            levels, seen = result_of(self.fit_).problem.observations.classes, self.classes_.tolist()
            spelt = dict(zip(positions_among(levels, seen).tolist(), seen, strict=True))
            self.classes_ = np.array([spelt.get(at, level) for at, level in enumerate(levels)])
        return self


class Transformer(_Wrapper, BaseTransformer):
    """A model whose fits have `transform`, such as an autoencoder."""

    _example = "Autoencoder(['x0', 'x1'])"

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        return self._checked("transform")

    @available_if(lambda self: "decode" in offers(self.model.bound_class))
    def inverse_transform(self, X: Any) -> Array:
        """The model's columns, given their scores."""
        check_is_fitted(self)
        return np.array(self.fit_.decode(check_array(X)))


def _refuse_codes(given: Any, values: Array, model: Model) -> None:
    """scikit-learn hands on labels as an array of their places in the alphabet, counted from 0."""
    is_coded = isinstance(given, np.ndarray) and given.dtype == np.intp and values.min() == 0
    if is_coded and 0 not in (model.inputs.order or ()):
        raise InputError(
            "y holds the codes 0, 1, …, whose order may be the alphabet's: cross_val_predict and "
            "scikit-learn's ensembles recode labels so. Number the levels from the lowest "
            "yourself, as y.cat.codes does, and say so with "
            f"families.Ordinal(levels={list(range(min(values.max(), 20) + 1))})."
        )


def _settings(spec: Spec, prefix: str) -> dict[str, Any]:
    """A spec's settings, and those of its family and priors, by scikit-learn's nested names."""
    found = {prefix + field.name: getattr(spec, field.name) for field in fields(spec)}
    for name, value in list(found.items()):
        if isinstance(value, Spec):
            found |= _settings(value, f"{name}__")
    return found


def _changed[S: Spec](spec: S, prefix: str, params: dict[str, Any]) -> S:
    """A spec is frozen, and checks its settings together, so they change in one step."""

    def with_own(old: S, new: dict[str, Any]) -> S:
        new = {name: value for name, value in new.items() if value is not getattr(old, name)}
        return replace(old, **new) if new else old

    names = [field.name for field in fields(spec)]
    for name in params:
        if name.removeprefix(prefix).partition("__")[0] not in names:
            one_of("The parameter", name, *_settings(spec, prefix))
    own = {name: params[prefix + name] for name in names if prefix + name in params}
    for name in names:
        below = f"{prefix}{name}__"
        if inner := {key: value for key, value in params.items() if key.startswith(below)}:
            part = own.get(name, getattr(spec, name))
            if isinstance(part, str):  # a family's name becomes its object in the model
                part = getattr(with_own(spec, own), name)
            if not isinstance(part, Spec):
                raise InputError(
                    f"{prefix}{name} is {part!r}, which has no settings. Set it whole."
                )
            own[name] = _changed(part, below, inner)
    return with_own(spec, own)


def _job(model: Model) -> str | None:
    if model.inputs.formula is not None:
        return model.inputs.response
    return "transform" if "transform" in offers(model.bound_class) else None
