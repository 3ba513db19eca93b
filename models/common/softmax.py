"""A softmax over linear predictors that all have one prior, as a tuned density."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Space
from posterity.densities.tuned import TunedDensity
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.softmax_likelihood import likelihood
from posterity.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Softmax:
    """`prior` is that of each class's coefficients."""

    prior: Coefficients
    classes: int
    baseline: int | None = None
    """The position of a class whose coefficients are 0."""

    @cached_property
    def basis(self) -> Array:
        """From the free columns to every class's coefficients. With no baseline they sum to zero.

        A Gaussian prior looks the same in any orthonormal basis, so the redundant direction is
        left out. Any other prior is proper, and settles that direction itself.
        """
        if self.baseline is not None:
            return np.delete(np.eye(self.classes), self.baseline, axis=0)
        if self.prior.is_gaussian:
            return np.asarray(linalg.helmert(self.classes))
        return np.eye(self.classes) - 1 / self.classes

    @cached_property
    def free(self) -> Coefficients:
        """The prior of the free columns, flattened."""
        mean_cancels = self.baseline is None and self.prior.is_gaussian
        return (self.prior.about_zero() if mean_cancels else self.prior).repeated(len(self.basis))

    @property
    def reported(self) -> list[int]:
        """The positions of the classes that `coef` has."""
        return [k for k in range(self.classes) if k != self.baseline]

    def density(self, data: Data, definition: Callable[[], Any] | None) -> TunedDensity:
        space = Space(replace(self.free.block, name="free_coef"))
        shape = -1, len(data.layout.columns), len(self.basis)
        to_reported = self.basis[:, self.reported]
        return TunedDensity(
            space,
            likelihood(data.x, data.y, self.basis),
            lambda _: [self._start(data, space)],
            lambda values: {"coef": values["free_coef"].reshape(shape) @ to_reported},
            definition,
            not self.free.flat.any(),
        )

    def _start(self, data: Data, space: Space) -> DensePreconditioner:
        """Even odds, with the curvature that the likelihood has there."""
        rows = data.statistics.stand_in_rows[:, :-1]
        design = np.kron(rows, self.basis @ self.basis.T) / math.sqrt(self.classes)
        return space.start(*gaussian_update(design, np.zeros(len(design)), self.free.as_gaussian()))
