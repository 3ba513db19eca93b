"""What a generative classifier needs of each independent group of its columns."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from posterity.models.classifiers.marginals import Marginal
from posterity.numerics.arrays import Array, Parameters


class Features(ABC):
    """p(some columns | class), with a conjugate prior and the statistics of each class."""

    @abstractmethod
    def pymc(self, x: Array, labels: Any) -> None:
        """Add the parameters and the observed columns to the enclosing model."""

    @abstractmethod
    def log_density(self, parameters: Parameters, x: Array) -> Array:
        """(K, S, R): each row's log density in each class, by draw. NaN is integrated out."""

    @abstractmethod
    def log_predictive(self, x: Array) -> Array:
        """(R, K): the same, averaged over the exact posterior."""

    @property
    @abstractmethod
    def log_evidence(self) -> float: ...

    @property
    @abstractmethod
    def marginals(self) -> list[Marginal]:
        """The exact posterior of each reported variable, in order."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Parameters: ...

    @abstractmethod
    def empirical(self) -> Parameters:
        """The maximum likelihood, as one draw."""
