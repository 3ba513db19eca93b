"""Rising factorials, which make up the likelihoods of overdispersed counts."""

import math

from posterity.numerics.inlining import jitable
from posterity.numerics.special import stirling


@jitable
def log_rising(x: float, count: float) -> tuple[float, float]:
    """log Γ(x + count) − log Γ(x) − count·log x, which is 0 at a large x, and its slope in x."""
    if count <= 16 and x > 1e-18:  # a short product is quicker, where it cannot overflow
        product, slope = 1.0, 0.0
        for k in range(1, int(count)):
            product *= 1 + k / x
            slope -= k / (x + k)
        return math.log(product), slope / x
    step, start, end = math.log1p(count / x), stirling(x), stirling(x + count)
    value = (x + count - 0.5) * step - count + (end[0] - start[0])
    return value, step - count / x + (start[1] - end[1])
