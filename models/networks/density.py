"""The PyMC density of a whole network, searched from trained weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.densities.density import Density
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import (
    DensePreconditioner,
    DiagonalPreconditioner,
    Preconditioner,
)
from posterity.densities.pymc.density import PyMCDensity
from posterity.numerics.arrays import Array, Parameters

_STARTS = 4
_WIDTH = 0.1  # a guess at the posterior sd of a weight between scaled layers


class NetworkDensity(PyMCDensity):
    """PyMC's own start, all weights zero, is a saddle at which no unit learns."""

    def __init__(
        self, model: Any, train: Callable[[np.random.Generator], Parameters], jacobian: bool = True
    ) -> None:
        super().__init__(model, jacobian=jacobian)
        self._train = train

    @cached_property
    def geometry(self) -> Geometry:
        """Layers multiply each other, but are no group effects."""
        return replace(super().geometry, may_have_funnel=False)

    def _trained(self, rng: np.random.Generator) -> Array:
        trained = self._train(rng)
        point, start = self.origin.copy(), 0  # the sds start from their priors
        for variable in self.model.free_RVs:
            if variable.ndim:
                weights = trained[variable.name].ravel()
                point[start : start + len(weights)] = weights
            start += len(weights) if variable.ndim else 1
        return point

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        axes = _WIDTH * np.eye(self.size)
        return [DensePreconditioner(self._trained(each), axes) for each in rng.spawn(_STARTS)]

    def preconditioner(self) -> Preconditioner:
        return DiagonalPreconditioner(
            self._trained(np.random.default_rng(0)), np.full(self.size, _WIDTH)
        )

    def without_jacobian(self) -> Density:
        return NetworkDensity(self.model, self._train, jacobian=False)
