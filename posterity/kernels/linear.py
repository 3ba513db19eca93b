"""A kernel for straight lines and planes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from posterity.kernels.base import Extent, Leaf, Values
from posterity.kernels.pairs import Pairs
from posterity.numerics.arrays import Array


@dataclass(frozen=True)
class Linear(Leaf, tag="Linear"):
    """Σᵢ amplitudeᵢ²·(xᵢ − centreᵢ)(x′ᵢ − centreᵢ) + offset²: the sds of slopes and intercept.

    `centre` is 0, unless both priors are defaults: then it is the inputs' mean.
    """

    amplitude: Any = None
    offset: Any = None
    _: KW_ONLY
    centre: tuple[float, ...] | None = None

    settings = ("amplitude", "offset")
    per_input = ("amplitude",)
    may_be_zero = ("offset",)

    def defaults(self, extent: Extent) -> dict[str, Any]:
        untouched = self.amplitude is None and self.offset is None
        return {
            "amplitude": tuple(map(extent.amplitude, extent.sd)),
            "offset": extent.amplitude(),
            "centre": tuple((extent.centre * untouched).tolist()),
        }

    def origin(self, x: Array) -> Array:
        return np.asarray(self.centre or 0.0)

    def matrix(self, pairs: Pairs, values: Values) -> Array:
        a, b = ((x - self.origin(x)) * values["amplitude"] for x in (pairs.a, pairs.b))
        return np.asarray(pairs.select(a @ b.T) + values["offset"] ** 2)

    def diagonal(self, x: Array, values: Values) -> Array:
        slopes = np.transpose(values["amplitude"] ** 2)
        return np.asarray((x - self.origin(x)) ** 2 @ slopes + values["offset"] ** 2)

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        x = pairs.a - self.origin(pairs.a)
        return {
            "amplitude": 2 * values["amplitude"] * (x * (pairs.spread(weights) @ x)).sum(axis=0),
            "offset": 2 * values["offset"] * weights.sum(),
        }

    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        slopes = [
            values["amplitude"][i] ** 2 * cov.Linear(size, 0.0, active_dims=[i])
            for i in range(size)
        ]
        return sum(slopes, cov.Constant(values["offset"] ** 2))
