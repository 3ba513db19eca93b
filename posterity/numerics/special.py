"""Special functions for compiled code, where `math` has none and SciPy cannot be called."""

import math

from posterity.numerics.inlining import inlined


@inlined
def digamma(x: float) -> float:
    """The derivative of `math.lgamma`, for x > 0, to about 1e-13."""
    below = 0.0
    for _ in range(10):  # the series needs a large argument
        below += 1 / x
        x += 1
    r = 1 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return math.log(x) - 0.5 / x - series - below
