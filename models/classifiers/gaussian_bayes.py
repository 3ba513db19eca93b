"""The Gaussian Bayes classifier."""

from dataclasses import dataclass, replace
from typing import Self

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.spec import one_of
from posterity.core.variables import Variable
from posterity.models.classifiers.features import Features
from posterity.models.classifiers.gaussian_features import (
    ClassGaussians,
    gaussian_variables,
    resolved_prior,
)
from posterity.models.classifiers.generative import Generative


@dataclass(frozen=True)
class GaussianBayes(Generative, tag="GaussianBayes"):
    """P(y = k | x) ∝ πₖ·N(x; μₖ, Σₖ).

    Each class has its own `"full"` or `"diagonal"` covariance, or all have one `"shared"`.
    `weights` is the `Dirichlet` prior on π, and `prior` the `NormalInverseWishart` on each
    (μₖ, Σₖ), by default scaled to the data. `method="solve"` gives the empirical estimate.

    >>> import posterity as po
    >>> table = {"x": [1, 2, 3, 7, 8, 9], "y": list("aaabbb")}
    >>> po.fit(GaussianBayes("y ~ x"), table).predict({"x": [2.5]})["label"].item()
    'a'
    """

    covariance: str = "full"

    command = "gaussian-bayes"
    title = "Gaussian Bayes classifier"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("covariance", self.covariance, "full", "shared", "diagonal")

    def resolve(self, data: Data) -> Self:
        self.check_data(data)
        if any(categorical := data.layout.categorical):
            raise InputError(
                f"{data.layout.terms[categorical.index(True)]} is categorical, and GaussianBayes "
                "takes numbers. Leave it out, or use NaiveBayes (--model naive-bayes)."
            )
        return replace(self, prior=resolved_prior(self.prior, self.covariance, data))

    def feature_priors(self, layout: Layout) -> dict[str, object]:
        spreads = "variances" if self.covariance == "diagonal" else "covariances"
        return {f"means, {spreads}": self.prior}

    def feature_variables(self, layout: Layout) -> tuple[Variable, ...]:
        return gaussian_variables(self.covariance, layout)

    def features(self, data: Data) -> list[Features]:
        assert self.prior is not None, "the model is not resolved"
        return [ClassGaussians(self.covariance, self.prior, data)]
