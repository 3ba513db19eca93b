"""The mixture and the two kinds of PCA, on every column of X."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, check_is_fitted

from posterity import models
from posterity.core.errors import InputError, counted
from posterity.estimators.base import BaseDensity, BaseTransformer, Unsupervised, parameters
from posterity.fitting.fit_object import result_of
from posterity.models.common.spectrum import column_units, rank
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.priors import Dirichlet, InverseWishart, Normal, NormalInverseWishart
from posterity.priors.base import ScalarPrior
from posterity.problems.model import Model


@parameters
class _Components(Unsupervised):
    n_components: int | None = 1
    _: KW_ONLY
    standardize: bool = False
    _kind: ClassVar[Any]

    def _count(self, table: pd.DataFrame) -> int | None:
        return self.n_components

    def _model(self, table: pd.DataFrame, response: str | None) -> Model:
        settings = self._settings("n_components")
        model: Model = self._kind(list(table), components=self._count(table), **settings)
        return model


class _Projection(BaseTransformer, _Components):
    @property
    def mean_(self) -> Array:
        return self._estimate("mean")

    @property
    def components_(self) -> Array:
        """(components, columns): the loadings."""
        return self._estimate("loadings").T

    @property
    def explained_variance_(self) -> Array:
        check_is_fitted(self)
        return np.array(self.fit_.explained_variance()["variance"])

    @property
    def explained_variance_ratio_(self) -> Array:
        check_is_fitted(self)
        return np.array(self.fit_.explained_variance()["share"])

    def inverse_transform(self, X: Any) -> Array:
        """The expected rows, in the columns' own units, given their scores."""
        axes, scores = self.components_, check_array(X)
        if scores.shape[1] != len(axes):
            raise InputError(
                f"X has {counted(scores.shape[1], 'column')}. Give the {len(axes)} that transform "
                "returns."
            )
        problem: Any = result_of(self.fit_).problem
        units = column_units(problem.data, problem.model.standardize)
        return np.asarray(self.mean_ + scores @ axes * units)


@parameters
class PCA(_Projection):
    """`models.PCA`. With no `n_components`, it keeps every direction in which the rows vary."""

    n_components: int | None = None
    _kind = models.PCA

    def _count(self, table: pd.DataFrame) -> int:
        if self.n_components is None:
            return max(rank(Statistics.of(table.to_numpy()).root), 1)
        return self.n_components


@parameters
class ProbabilisticPCA(BaseDensity, _Projection):
    """`models.ProbabilisticPCA`. Its scores have a prior sd of 1."""

    _: KW_ONLY
    mean: Normal | Mapping[str, Normal] | None = None
    loadings: Normal | None = None
    noise_sd: ScalarPrior | float | None = None
    standardize: bool | None = None  # type: ignore[assignment]
    _kind = models.ProbabilisticPCA
    _least_features = 2
    _takes_gaps = True


@parameters
class GaussianMixture(BaseDensity, _Components):
    """`models.GaussianMixture`. Components are numbered by rising mean in the first column."""

    _: KW_ONLY
    covariance: str = "full"
    means: ScalarPrior | Mapping[str, ScalarPrior] | None = None
    sds: ScalarPrior | None = None
    covariances: InverseWishart | None = None
    weights: Dirichlet | None = None
    prior: NormalInverseWishart | None = None
    _kind = models.GaussianMixture
    _takes_gaps = True

    @property
    def weights_(self) -> Array:
        return self._estimate("weights")

    @property
    def means_(self) -> Array:
        return self._estimate("means")

    def predict_proba(self, X: Any) -> Array:
        """(rows, components), averaged over the posterior."""
        return self._probabilities(X)

    def predict(self, X: Any) -> Array:
        return np.asarray(self.predict_proba(X).argmax(axis=1))

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        return self.fit(X).predict(X)
