"""Regressors and classifiers on every column of X. Settings keep the names that the models use."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import pandas as pd

from posterity import models
from posterity.core.errors import DataWarning, DegenerateError, InputError
from posterity.estimators.base import BaseClassifier, BaseRegressor, Supervised, parameters
from posterity.kernels.base import Kernel
from posterity.priors import CentredNormal, Dirichlet, Horseshoe, InverseGamma, NormalInverseWishart
from posterity.priors.base import Prior, ScalarPrior
from posterity.problems.model import Model

_NO_BOUND = 1e100


class _Named(Supervised):
    _kind: ClassVar[Any]

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        return self._made(self._kind, response)

    def _made(self, kind: Any, response: str | None, **fixed: Any) -> Model:
        terms = "." if getattr(self, "fit_intercept", True) else "0 + ."
        model: Model = kind(f"{response} ~ {terms}", **self._settings("fit_intercept"), **fixed)
        return model


@parameters
class _Linear(_Named):
    _: KW_ONLY
    fit_intercept: bool = True


@parameters
class _WithPriors(_Linear):
    _: KW_ONLY
    coef: ScalarPrior | Horseshoe | Mapping[str, ScalarPrior] | None = None
    intercept: ScalarPrior | CentredNormal | None = None
    prior: Prior | None = None
    prior_scale: ScalarPrior | float | str | None = None


@parameters
class _Penalised(BaseRegressor, _Linear):
    _: KW_ONLY
    penalty: float | None = None
    bound: float | None = None
    standardize: bool | None = None


@parameters
class _Network(_Named):
    _: KW_ONLY
    hidden: Sequence[int] = (32,)
    activation: str = "tanh"
    l2: float | None = None
    dropout: float = 0.0
    input_noise: float = 0.0
    validation: float = 0.2
    patience: int | None = None
    epochs: int | None = None
    batch: int = 64
    rate: float = 0.01
    initial_scale: float = 1.0


@parameters
class _Generative(BaseClassifier, _Named):
    _: KW_ONLY
    prior: NormalInverseWishart | None = None
    weights: Dirichlet | None = None
    _takes_gaps = True


@parameters
class LinearRegression(BaseRegressor, _WithPriors):
    """Bayesian linear regression: `models.LinearRegression`."""

    _: KW_ONLY
    noise_sd: ScalarPrior | float | None = None
    noise_variance: ScalarPrior | float | None = None
    _kind = models.LinearRegression

    def _fit(self, table: pd.DataFrame, response: str | None = None) -> Self:
        try:
            return super()._fit(table, response)
        except DegenerateError:
            if self.noise_sd is not None or self.noise_variance is not None:
                raise
        # scikit-learn expects an answer for noiseless data, where the default prior has none.
        y = table[response].to_numpy(float)
        prior = InverseGamma(
            2, ((y.std(ddof=1) if y.min() < y.max() else abs(y[0]) or 1) / 1000) ** 2
        )
        message = f"X fits y perfectly, so noise_variance gets {prior}, which keeps it above 0."
        warnings.warn(message, DataWarning, stacklevel=3)
        return self._fit_model(self._made(self._kind, response, noise_variance=prior), table)


@parameters
class LeastSquares(BaseRegressor, _Linear):
    """`models.LeastSquares`, which scikit-learn calls `LinearRegression`."""

    _kind = models.LeastSquares

    def _fit(self, table: pd.DataFrame, response: str | None = None) -> Self:
        try:
            return super()._fit(table, response)
        except DegenerateError:  # as after a OneHotEncoder; scikit-learn takes the shortest too
            message = "X has dependent columns. Of the equally good coef_, this is the shortest."
            warnings.warn(message, DataWarning, stacklevel=3)
        return self._fit_model(self._made(models.Ridge, response, bound=_NO_BOUND), table)


@parameters
class Ridge(_Penalised):
    """`models.Ridge`. `penalty` is scikit-learn's `alpha`. Left out, the fit chooses it."""

    _kind = models.Ridge


@parameters
class Lasso(_Penalised):
    """`models.Lasso`. `penalty` is 2N times scikit-learn's `alpha`. Left out, it is chosen."""

    _kind = models.Lasso


@parameters
class BestSubset(_Penalised):
    """`models.BestSubset`. `bound` is the number of non-zero slopes. Left out, it is chosen."""

    _kind = models.BestSubset


@parameters
class SVR(BaseRegressor, _Named):
    """`models.SupportVectorRegression`. `cost` is scikit-learn's `C`."""

    _: KW_ONLY
    kernel: Kernel | str = "linear"
    cost: float | None = None
    epsilon: float | None = None
    standardize: bool | None = None
    _kind = models.SupportVectorRegression


@parameters
class GaussianProcessRegressor(BaseRegressor, _Named):
    """`models.GaussianProcess`, with a kernel from `posterity.kernels`."""

    kernel: Kernel | None = None
    _: KW_ONLY
    noise_sd: ScalarPrior | float | None = None
    noise_variance: ScalarPrior | float | None = None
    mean: float | None = None
    basis: int | tuple[int, ...] | None = None
    boundary: float = 2.0
    starts: Sequence[Mapping[str, Any]] = ()
    exact: bool = False
    family: Any = "gaussian"
    _kind = models.GaussianProcess


@parameters
class GaussianProcessClassifier(BaseClassifier, _Named):
    """`models.GaussianProcess` with the bernoulli family, or the categorical for more classes."""

    kernel: Kernel | None = None

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        family = "bernoulli" if len(self.classes_) == 2 else "categorical"
        return self._made(models.GaussianProcess, response, family=family)


@parameters
class MLPRegressor(BaseRegressor, _Network):
    """`models.NeuralNetwork` for a number."""

    _: KW_ONLY
    noise_sd: ScalarPrior | float | None = None
    _kind = models.NeuralNetwork


@parameters
class MLPClassifier(BaseClassifier, _Network):
    """`models.NeuralNetwork` for a label."""

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        return self._made(models.NeuralNetwork, response, task="classification")


@parameters
class LogisticRegression(BaseClassifier, _WithPriors):
    """`models.LogisticRegression` for two classes, and `models.SoftmaxRegression` for more."""

    _: KW_ONLY
    label_noise: ScalarPrior | float | None = None

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        if len(self.classes_) == 2:
            return self._made(models.LogisticRegression, response)
        if self.label_noise is not None:
            raise InputError(
                f"label_noise is for two classes, and y has {len(self.classes_)}. Leave it out."
            )
        return self._made(models.SoftmaxRegression, response)


@parameters
class GaussianBayes(_Generative):
    """`models.GaussianBayes`: quadratic discriminants, or linear with `covariance="shared"`."""

    covariance: str = "full"
    _kind = models.GaussianBayes


@parameters
class GaussianNB(_Generative):
    """`models.NaiveBayes`. A DataFrame's text and categorical columns count as categories."""

    _: KW_ONLY
    levels: Dirichlet | None = None
    _kind = models.NaiveBayes
