"""Any model, with its own formula or columns, as an estimator. Its settings are `model__NAME`."""

import re
from dataclasses import KW_ONLY, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted

from posterity.core.errors import InputError
from posterity.core.model import Model
from posterity.core.spec import one_of
from posterity.estimators.base import (
    BaseClassifier,
    BaseRegressor,
    BaseTransformer,
    Estimator,
    parameters,
)
from posterity.models.common.columns import may_be_random
from posterity.numerics.arrays import Array
from posterity.problems.offers import offers
from posterity.tables import Groups

_PREFIX = "model__"
_RESPONSE = re.compile(r"\s*(?:`([^`]+)`|([\w.]+))\s*~")


@parameters
class _Wrapper(Estimator):
    model: Model
    _example: ClassVar[str]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.model, Model):
            own |= {_PREFIX + f.name: getattr(self.model, f.name) for f in fields(self.model)}
        return own

    def set_params(self, **params: Any) -> Self:
        inner = {name: params.pop(name) for name in list(params) if name.startswith(_PREFIX)}
        super().set_params(**params)
        known = self.get_params()
        for name in inner:
            one_of("The parameter", name, *known)
        # A model is frozen, and checks its settings together, so they change in one step.
        changed = {n.removeprefix(_PREFIX): v for n, v in inner.items() if v is not known[n]}
        if changed:
            self.model = replace(self.model, **changed)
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
        formula = self._checked(self._response_kind).inputs.formula or ""
        return may_be_random(formula) or super()._takes_as_it_is(frame)

    def _predictions(self, X: Any) -> pd.DataFrame:
        table = self._table(X)
        return self.fit_.predict(table, groups=self.groups)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """As in scikit-learn. By default, rows count by the model's column of weights."""
        if sample_weight is None and (column := self.model.inputs.weights) is not None:
            sample_weight = self._table(X)[column].to_numpy(dtype=float)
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

    `groups` is as in `Fit.predict`: "new" suits the folds of `GroupKFold`.

    >>> from posterity import models
    >>> curve = Regressor(models.LeastSquares("y ~ I(x0**2)")).fit([[1], [2], [3]], [2, 5, 10])
    >>> curve.predict([[4]]).round(6).tolist()
    [17.0]
    """

    _response_kind, _example = "number", "LinearRegression('y ~ x0')"


class Classifier(_FormulaWrapper, BaseClassifier):
    """A model of a label. Its formula, its columns and `groups` are as in `Regressor`."""

    _response_kind, _example = "label", "SoftmaxRegression('y ~ x0')"


class Transformer(_Wrapper, BaseTransformer):
    """A model whose fits have `transform`, such as an autoencoder."""

    _example = "Autoencoder(['x0', 'x1'])"

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        return self._checked("transform")

    @available_if(lambda self: "decode" in offers(self.model))
    def inverse_transform(self, X: Any) -> Array:
        """The model's columns, given their scores."""
        check_is_fitted(self)
        return np.array(self.fit_.decode(check_array(X)))


def _job(model: Model) -> str | None:
    if model.inputs.formula is not None:
        return model.inputs.response
    return "transform" if "transform" in offers(model) else None
