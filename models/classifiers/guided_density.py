"""PyMC's own density, searched from a guess that knows the parameters' scales."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from posterity.densities.density import Density
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import (
    DensePreconditioner,
    DiagonalPreconditioner,
    Preconditioner,
)
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.numerics.arrays import Parameters
from posterity.numerics.threads import sole_use_of_pytensor


class GuidedDensity(PyMCDensity):
    """`guesses` holds rough draws of every free variable. They only say where to start."""

    def __init__(self, model: pm.Model, guesses: Parameters, *, jacobian: bool = True) -> None:
        super().__init__(model, jacobian=jacobian)
        self._guesses = guesses

    @cached_property
    def geometry(self) -> Geometry:
        return replace(super().geometry, unknown_modes=False)

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        return [self.preconditioner().dense()]

    @sole_use_of_pytensor()
    def preconditioner(self) -> Preconditioner:
        parts = []
        for variable in self.model.free_RVs:
            values = self._guesses[variable.name]
            if transform := self.model.rvs_to_transforms[variable]:
                free = transform.forward(pt.as_tensor(values), *variable.owner.inputs)
                values = free.eval(mode=INTERPRETED)
            parts.append(values.reshape(len(values), -1))
        low, middle, high = np.quantile(np.hstack(parts), [0.16, 0.5, 0.84], axis=0)
        return DiagonalPreconditioner(middle, (high - low) / 2)

    def without_jacobian(self) -> Density:
        return GuidedDensity(self.model, self._guesses, jacobian=False)
