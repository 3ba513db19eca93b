"""Ridge regression."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.models.penalised.base import Slopes
from posterity.models.penalised.convex import Convex, PenaltyPath
from posterity.models.penalised.scaled_svd import decomposed
from posterity.numerics.arrays import Array


class _RidgePath(PenaltyPath):
    """With x = U·diag(s)·Vᵀ, w = V·diag(s/(s² + λ))·Uᵀy: one decomposition serves every λ."""

    def __init__(self, slopes: Slopes) -> None:
        super().__init__(slopes)
        self._axes, self._s, self._along = decomposed(slopes.x, slopes.y)

    def at(self, penalty: float) -> Array:
        return np.asarray(self._axes @ (self._s / (self._s**2 + penalty) * self._along))

    def size(self, weights: Array) -> float:
        return float(weights @ weights)

    def span(self) -> tuple[float, float]:
        return 1e3 * self._s.max() ** 2, 1e-4 * self._s.min() ** 2

    def enough(self, bound: float) -> float:
        steepness = float(np.linalg.norm(self._s * self._along))
        return steepness / math.sqrt(bound) if bound else math.inf

    def freedom(self, penalty: float, weights: Array) -> float:
        return float(np.sum(self._s**2 / (self._s**2 + penalty)))

    def imbalance(self, penalty: float, weights: Array, correlations: Array) -> Array:
        return np.asarray(np.abs(correlations - penalty * weights))


@dataclass(frozen=True)
class Ridge(Convex, tag="Ridge"):
    """Minimise ‖y − Φw‖² + penalty·‖w‖₂², or ‖y − Φw‖² subject to ‖w‖₂² ≤ bound.

    The intercept is free. With neither setting, the corrected AIC chooses the penalty.
    It is the mode under Normal(0, τ) slopes and noise sd σ, with penalty = σ²/τ².

    >>> import posterity as po
    >>> table = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
    >>> po.fit(Ridge("y ~ x", penalty=10), table).summary()["mean"].round(3).tolist()
    [-33.0, 0.4]
    """

    command = "ridge"
    title = "Ridge regression"
    measure = "the sum of squared slopes"
    solver = _RidgePath
    power = 2
