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
    if step == math.inf:
        return math.nan, math.nan
    value = (df * step - 1) / 2 + above[0] - below[0] - HALF_LOG_2PI
    return value, (step - 1 / df - above[1] + below[1]) / 2


@jitable
def log_student_cdf(t: float, df: float) -> float:
    """By DiDonato and Morris's continued fraction for the incomplete beta function.

    It takes 1 − x as well as x, and so keeps its digits at a large `df`.
    """
    square = t * t
    x, rest = df / (df + square), square / (df + square)
    far = square > 3 / (1 + 2 / df)  # there the fraction for the tail converges, else the middle's
    a, b, x, rest = (df / 2, 0.5, x, rest) if far else (0.5, df / 2, rest, x)
    start = a * rest - b * x + 1
    fraction = a / (a + 1) * start
    c, d = fraction, 0.0
    for m in range(1, 1000):  # in Lentz's form
        inner = m * (b - m) * x / (a + 2 * m - 1)
        top = (a + m - 1) / (a + 2 * m - 1) * inner * ((a + b + m - 1) * x)
        bottom = m + inner + (a + m) / (a + 2 * m + 1) * (start + m * (1 + rest))
        c, d = bottom + top / c, 1 / (bottom + top * d)
        fraction *= c * d
        if not abs(c * d - 1) > 1e-15:
            break
    log_density = log_student_constant(df)[0] - (df + 1) / 2 * math.log1p(square / df)
    if not far:
        return math.log(0.5 + t * math.exp(log_density) / (2 * fraction))
    tail = log_density + math.log(abs(t) / (2 * fraction))
    return tail if t < 0 else math.log1p(-math.exp(tail))
