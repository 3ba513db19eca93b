"""What a Gaussian process needs of its linear algebra, whether dense or through a basis."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.densities.tuned import Likelihood
from posterity.kernels.pairs import Terms
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.numerics.arrays import Array
from posterity.numerics.threads import checkpoint


class Conditioned(ABC):
    """The function given the data, at one θ. Means are measured from the model's constant mean.

    `terms` picks additive parts of the kernel, and None takes them all.
    """

    @abstractmethod
    def marginal(self, x: Array, terms: Terms | None = None) -> tuple[Array, Array]:
        """The mean and variance at each row."""

    @abstractmethod
    def sums(self, x: Array, factors: Any) -> tuple[Array, Array]:
        """The mean and the covariance matrix of `factors` @ f(x), for a sparse matrix."""

    def joint(self, x: Array) -> tuple[Array, Array]:
        return self.sums(x, sparse.eye_array(len(x), format="csc"))

    @abstractmethod
    def leave_one_out(self) -> tuple[Array, Array]:
        """Each training row's error and predictive variance, given all the others."""


class Solver(ABC):
    """Methods that take θ may raise `LinAlgError` where it is absurd."""

    def __init__(self, hyper: Hyperparameters, data: Data, mean: float) -> None:
        self.hyper, self.data, self.mean = hyper, data, mean

    @property
    @abstractmethod
    def order(self) -> int:
        """The size of the matrix that is factored."""

    @abstractmethod
    def value(self, theta: Array) -> float:
        """log p(y | θ)"""

    @abstractmethod
    def value_and_gradient(self, theta: Array) -> tuple[float, Array]: ...

    @abstractmethod
    def condition(self, theta: Array) -> Conditioned: ...

    @abstractmethod
    def checks(self, thetas: Array) -> tuple[Check, ...]:
        """Whether the solver's own shortcuts matter at these draws."""

    @abstractmethod
    def observe(self, kernels: list[Any], noise_sd: Any) -> None:
        """Add the observed variable to the enclosing PyMC model, given each leaf's kernel."""

    def work_of_sums(self, rows: int) -> float:
        """Roughly, in evaluations of the kernel."""
        return rows * self.order

    def guard(self, x: Array, thetas: Array) -> None:  # noqa: B027
        """Refuse rows at which the solver cannot predict."""

    def likelihood(self) -> Likelihood:
        return Likelihood(10 * self.order**2, None, self.value_and_gradient, self.values)

    def values(self, thetas: Array) -> Array:
        values = np.full(len(thetas), -np.inf)
        for row, theta in enumerate(thetas):
            checkpoint()
            try:
                values[row] = self.value(theta)
            except (np.linalg.LinAlgError, ArithmeticError):
                continue
        return values
