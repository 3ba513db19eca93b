"""Special functions for compiled code, where `math` has none and SciPy cannot be called."""

import math

from posterity.numerics.inlining import jitable

HALF_LOG_2PI = math.log(2 * math.pi) / 2


@jitable
def digamma(x: float) -> float:
    """The derivative of `math.lgamma`, for x > 0, to about 1e-13."""
    below = 0.0
    for k in range(10):  # the series needs a large argument
        below += 1 / (x + k)
    r = 1 / (x + 10) ** 2
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return math.log(x + 10) - 0.5 / (x + 10) - series - below


@jitable
def stirling(x: float) -> tuple[float, float]:
    """log Γ(x) − [(x − ½)·log x − x + ½·log 2π], and log x − ψ(x).

    Differences of log Γ are built from these, since at a large x they would lose their digits.
    """
    if x < 12:
        error = math.lgamma(x) - (x - 0.5) * math.log(x) + x - HALF_LOG_2PI
        return error, math.log(x) - digamma(x)
    r = 1 / (x * x)
    error = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x
    return error, 0.5 / x + r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))


@jitable
def log_normal_cdf(z: float) -> tuple[float, float]:
    """log Φ(z), and its slope."""
    if z < -30:
        r = 1 / (z * z)
        series = 1 - r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r * (1 - 11 * r)))))
        return math.log(series / -z) - z * z / 2 - HALF_LOG_2PI, -z / series
    tail = math.erfc(abs(z) / math.sqrt(2)) / 2
    value = math.log(tail) if z < 0 else math.log1p(-tail)
    return value, math.exp(-z * z / 2 - HALF_LOG_2PI - value)


@jitable
def log_student_constant(df: float) -> tuple[float, float]:
    """The log density of a standard Student-t at 0, and its slope in `df`."""
    above, below, step = stirling((df + 1) / 2), stirling(df / 2), math.log1p(1 / df)
    value = (df * step - 1) / 2 + above[0] - below[0] - HALF_LOG_2PI
    return value, (step - 1 / df - above[1] + below[1]) / 2


@jitable
def log_student_cdf(t: float, df: float) -> float:
    """By the incomplete beta function's continued fraction, in Lentz's form."""
    square = t * t
    far = square * (df + 2) > 3 * df  # there the fraction for the tail converges, else the middle's
    a, b, x = (df / 2, 0.5, df / (df + square)) if far else (0.5, df / 2, square / (df + square))
    c, d = 1.0, 1 / (1 - (a + b) * x / (a + 1))
    fraction = d
    for k in range(2, 2000):
        m = k // 2
        top = m * (b - m) if k % 2 == 0 else -(a + m) * (a + b + m)
        step = top * x / ((a + k - 1) * (a + k))
        c, d = 1 + step / c, 1 / (1 + step * d)
        fraction *= c * d
        if k % 2 and not abs(c * d - 1) > 1e-15:
            break
    log_density = log_student_constant(df)[0] - (df + 1) / 2 * math.log1p(square / df)
    if not far:
        return math.log(0.5 + t * math.exp(log_density) * fraction)
    tail = log_density + math.log(abs(t) * fraction / df)
    return tail if t < 0 else math.log1p(-math.exp(tail))
