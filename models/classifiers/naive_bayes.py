"""Naive Bayes on numeric and categorical columns."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.variables import Variable
from posterity.models.classifiers.features import Features
from posterity.models.classifiers.gaussian_features import (
    ClassGaussians,
    gaussian_variables,
    resolved_prior,
)
from posterity.models.classifiers.generative import UNIFORM, Generative, check_dirichlet
from posterity.models.classifiers.level_features import (
    ClassLevels,
    categories,
    level_names,
    level_variables,
)
from posterity.priors import Dirichlet


@dataclass(frozen=True)
class NaiveBayes(Generative, tag="NaiveBayes"):
    """P(y = k | x) ∝ πₖ·Πⱼ p(xⱼ | k): Gaussian for a number, categorical for a level.

    `weights` is the `Dirichlet` prior on π, and `levels` that on a category's probabilities in
    a class. `prior` is a `NormalInverseWishart` that holds for each numeric column by itself.

    >>> import posterity as po
    >>> table = {"x": [1, 2, 3, 7, 8, 9], "g": list("uuvvvv"), "y": list("aaabbb")}
    >>> po.fit(NaiveBayes("y ~ x + g"), table).predict({"x": [5], "g": ["u"]})["label"].item()
    'a'
    """

    _: KW_ONLY
    levels: Dirichlet = UNIFORM

    command = "naive-bayes"
    title = "Naive Bayes classifier"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_dirichlet("levels", self.levels)

    def resolve(self, data: Data) -> Self:
        self.check_data(data)
        self.levels.concentrations(level_names(data.layout))
        if not all(data.layout.categorical):
            return replace(self, prior=resolved_prior(self.prior, "diagonal", data))
        if self.prior is not None:
            raise InputError(
                "prior= covers numeric columns, and the formula has none. Use levels= instead."
            )
        return self

    def feature_priors(self, layout: Layout) -> dict[str, object]:
        numeric = {"means, variances": self.prior} if self.prior else {}
        levels = {"levels": self.levels} if categories(layout) else {}
        return {**numeric, **levels}

    def feature_variables(self, layout: Layout) -> tuple[Variable, ...]:
        numeric = gaussian_variables("diagonal", layout) if self.prior else ()
        levels = level_variables(layout) if categories(layout) else ()
        return *numeric, *levels

    def features(self, data: Data) -> list[Features]:
        numeric = [ClassGaussians("diagonal", self.prior, data)] if self.prior else []
        levels = [ClassLevels(self.levels, data)] if categories(data.layout) else []
        return [*numeric, *levels]
