"""A kernel for functions that repeat."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.kernels.base import Extent, Leaf, Values
from posterity.kernels.pairs import Pairs
from posterity.kernels.stationary import decay, mostly_between
from posterity.numerics.arrays import Array
from posterity.priors import LogNormal

_MOST_FREQUENCIES = 4000


@dataclass(frozen=True)
class Periodic(Leaf, tag="Periodic"):
    """a²·exp(−2·Σᵢ sin²(π(xᵢ − x′ᵢ)/period)/lengthscale²). This lengthscale has no unit."""

    lengthscale: Any = None
    amplitude: Any = None
    period: Any = None

    settings = ("lengthscale", "amplitude", "period")

    def defaults(self, extent: Extent) -> dict[str, Any]:
        low, high = np.log([2 * extent.spacing.min(), extent.span.max()])
        return {
            "lengthscale": mostly_between(0.3, 5.0),
            "amplitude": extent.amplitude(),
            "period": LogNormal((low + high) / 2, (high - low) / 4),
        }

    def guess(self, setting: str, x: Array, y: Array, extent: Extent, share: float) -> Any:
        """The periodogram's peak, or twice that period: the likelihood is too bumpy to search."""
        if setting != "period":
            return None
        t = (x[:, 0] - extent.centre[0]) / extent.span[0]
        rest = y - np.polyval(np.polyfit(t, y, 2), t) if len(np.unique(t)) > 3 else y
        cycles = np.arange(1.5, max(extent.span[0] / extent.spacing[0] / 2, 2), 0.1)[
            :_MOST_FREQUENCIES
        ]
        power = [abs(np.exp(2j * math.pi * count * t) @ rest) for count in cycles]
        return extent.span[0] / cycles[np.argmax(power)] * (2 if share > 0.7 else 1)

    def _angles(self, pairs: Pairs, values: Values) -> tuple[Array, Array]:
        turn = 2 * math.pi / values["period"]
        return turn * (pairs.a - pairs.a[0]), turn * (pairs.b - pairs.a[0])

    def _sines(self, pairs: Pairs, values: Values) -> Array:
        """2·Σ sin²(Δ/2) = Σ (1 − cos Δ), which the angle-sum rule makes one matrix product."""
        a, b = (np.hstack([np.cos(t), np.sin(t)]) for t in self._angles(pairs, values))
        return np.asarray(pairs.a.shape[1] - pairs.select(a @ b.T))

    def matrix(self, pairs: Pairs, values: Values) -> Array:
        exponent = self._sines(pairs, values) * -(values["lengthscale"] ** -2)
        return np.asarray(values["amplitude"] ** 2 * decay(exponent))

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        weighted, ell = weights * matrix, values["lengthscale"]
        t, _ = self._angles(pairs, values)
        # Σ weighted·Δ·sin Δ, for Δ = t − t′.
        sin, cos, lower = np.sin(t), np.cos(t), pairs.spread(weighted)
        both = (lower @ cos + lower.T @ cos) * sin - (lower @ sin + lower.T @ sin) * cos
        return {
            "lengthscale": 2 * np.vdot(weighted, self._sines(pairs, values)) / ell**3,
            "amplitude": 2 * weighted.sum() / values["amplitude"],
            "period": np.vdot(t, both) / (ell**2 * values["period"]),
        }

    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        periodic = cov.Periodic(size, values["period"], ls=values["lengthscale"] / 2)
        return values["amplitude"] ** 2 * periodic
