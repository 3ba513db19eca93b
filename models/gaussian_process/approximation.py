"""How a Gaussian process on many rows is approximated."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.spec import Spec
from posterity.densities.preconditioners import DensePreconditioner
from posterity.models.gaussian_process.dense import jitter_check
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.solver import Solver
from posterity.numerics.arrays import Array, Matrix

LOSS = "log density lost to the approximation"
LARGEST_LOSS = 0.05  # a prediction's sd is then 5% too large
_WORK, _LEAST_DRAWS = 1e10, 4  # in multiplications


@dataclass(frozen=True, repr=False)
class Approximation(Spec, tag="Approximation"):
    """By inducing `points`, or if there are none, by so many `neighbours`."""

    reference: tuple[float, ...]
    """The θ whose kernel interpolates between the points, or says which rows are near."""
    points: Matrix = ()
    omitted: float = 0.0
    """The variance that the points leave out, which acts as further noise."""
    neighbours: int = 0
    mode: tuple[float, ...] = ()
    """Of log θ, with the `axes` of the Gaussian there."""
    axes: Matrix = ()
    digest: int = 0
    """Of the rows and the priors that it was chosen for."""

    @property
    def gaussian(self) -> DensePreconditioner:
        size = len(self.mode)
        return DensePreconditioner(np.array(self.mode), np.reshape(self.axes, (size, size)))

    def __repr__(self) -> str:
        if self.points:
            return f"<{len(self.points):,} inducing points>"
        return f"<{self.neighbours:,} nearest neighbours>"

    __str__ = __repr__


class ApproximateSolver(Solver):
    def __init__(
        self, hyper: Hyperparameters, data: Data, mean: float, approximation: Approximation
    ) -> None:
        super().__init__(hyper, data, mean)
        self.approximation, self.reference = approximation, np.array(approximation.reference)

    @abstractmethod
    def loss(self, theta: Array) -> float:
        """An estimate of the log density that a predicted row loses to the approximation."""

    @abstractmethod
    def log_variance(self, theta: Array) -> float:
        """That of a typical row given the others, by which two approximations compare."""

    def affordable(self, rows: int) -> int:
        """Where a θ is dear, the function's many degrees of freedom dwarf the doubt about θ."""
        return max(int(_WORK / (rows * self.order**2)), _LEAST_DRAWS)

    def checks(self, thetas: Array) -> tuple[Check, ...]:
        advice = (
            "The function has more detail than the largest approximation holds. Take fewer inputs, "
            "or a sum of kernels that each read a few."
        )
        loss = self.loss(np.median(thetas, axis=0))
        return (
            jitter_check(self.hyper, self.data.x[: self.order], thetas),
            Check.at_most(LOSS, loss, LARGEST_LOSS, advice),
        )
