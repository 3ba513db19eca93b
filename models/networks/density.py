"""The PyMC density of a whole network, searched from trained weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from posterity.densities.density import Density
from posterity.densities.frames import DenseFrame
from posterity.densities.pymc.density import PyMCDensity
from posterity.numerics.arrays import Parameters

_STARTS = 4
_WIDTH = 0.1  # a guess at the posterior sd of a weight between scaled layers


class NetworkDensity(PyMCDensity):
    """PyMC's own start, all weights zero, is a saddle at which no unit learns."""

    def __init__(
        self, model: Any, train: Callable[[np.random.Generator], Parameters], jacobian: bool = True
    ) -> None:
        super().__init__(model, jacobian=jacobian)
        self._train = train

    def starts(self, rng: np.random.Generator) -> list[DenseFrame]:
        frames = []
        for trained in map(self._train, rng.spawn(_STARTS)):
            point = self._origin.copy()  # the noise, which comes last, starts from its prior
            weights = [trained[v.name].ravel() for v in self.model.free_RVs if v.ndim]
            point[: sum(map(len, weights))] = np.concatenate(weights)
            frames.append(DenseFrame(point, _WIDTH * np.eye(self.size)))
        return frames

    def without_jacobian(self) -> Density:
        return NetworkDensity(self.model, self._train, jacobian=False)
