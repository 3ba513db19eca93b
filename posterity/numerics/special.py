"""Special functions for compiled code, where `math` has none and SciPy cannot be called."""

import math

from posterity.numerics.inlining import jitable


@jitable
def digamma(x: float) -> float:
    """The derivative of `math.lgamma`, for x > 0, to about 1e-13."""
    below = 0.0
    for k in range(10):  # the series needs a large argument
        below += 1 / (x + k)
    r = 1 / (x + 10) ** 2
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return math.log(x + 10) - 0.5 / (x + 10) - series - below
