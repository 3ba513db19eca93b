"""What a Gaussian process needs of its linear algebra, whether exact or approximate."""

import math
import sys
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

type Sums = tuple[Array, Any]
"""Rows, and the sparse factors that add up the function there."""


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

    def between(self, first: Sums, second: Sums) -> tuple[Array, Array]:
        """The means (2, sums) of two sets of sums, and the first's covariance with the second."""
        both, count = sparse.block_diag([first[1], second[1]], "csc"), first[1].shape[0]
        mean, cov = self.sums(np.vstack([first[0], second[0]]), both)
        return mean.reshape(2, -1), cov[:count, count:]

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

    @property
    def description(self) -> str:
        return "by exact algebra"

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

    def _observe_features(self, scaled: Any, noise_sd: Any) -> None:
        """`observe`, for a function that is these (N, order) features times standard normals."""
        import pymc as pm
        import pytensor.tensor as pt

        def log_density(y: Any, scaled: Any, sd: Any) -> Any:
            """N(mean, scaled·scaledᵀ + sd²·I), by the Woodbury identity."""
            root = pt.linalg.cholesky(pt.eye(self.order) + scaled.T @ scaled / sd**2)
            residual = (y - self.mean) / sd
            explained = pt.linalg.solve_triangular(
                root, residual @ scaled / sd, lower=True, b_ndim=1
            )
            log_volume = pt.log(pt.diag(root)).sum() + self.data.count * pt.log(
                sd * math.sqrt(2 * math.pi)
            )
            return ((explained**2).sum(axis=-1) - (residual**2).sum(axis=-1)) / 2 - log_volume

        def distribution(scaled: Any, sd: Any, _: Any) -> Any:
            return pm.Normal.dist(self.mean + scaled @ pm.Normal.dist(shape=self.order), sd)

        options = {"dist": distribution, "logp": log_density, "signature": "(n,m),()->(n)"}
        pm.CustomDist("y", scaled, noise_sd, **options, observed=self.data.y, dims="row")

    def affordable(self, rows: int) -> int:
        """At how many θ to predict so many rows."""
        return sys.maxsize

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
