"""Student's t, as `from_scipy` takes it."""

from typing import Any

import numpy as np
from scipy import special

from posterity.core.predictive import student_log_density
from posterity.numerics.arrays import Array


class Student:
    """Its centre serves as its mean, which SciPy leaves undefined below one degree of freedom."""

    def mean(self, df: Array, loc: Array, scale: Array) -> Array:
        return loc

    def var(self, df: Array, loc: Array, scale: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(scale**2 * df / np.maximum(df - 2, 0))

    def ppf(self, probability: float, df: Array, loc: Array, scale: Array) -> Array:
        return np.asarray(loc + scale * special.stdtrit(df, probability))

    def cdf(self, y: Array, df: Array, loc: Array, scale: Array) -> Array:
        return np.asarray(special.stdtr(df, (y - loc) / scale))

    def logpdf(self, y: Array, df: Array, loc: Array, scale: Array) -> Array:
        return student_log_density(y, df, loc, scale**2)

    def logcdf(self, y: Array, df: Array, loc: Array, scale: Array) -> Array:
        with np.errstate(divide="ignore"):
            found = np.log(self.cdf(y, df, loc, scale))
        # Where that underflows, the tail is the density over its logarithm's slope.
        t = (loc - y) / scale
        with np.errstate(all="ignore"):
            far = student_log_density(t, df, 0 * t, 1 + 0 * t) + np.log((df + t**2) / (df * t))
            far += np.log1p(-df / ((df + 2) * t**2))
        return np.where(found < -650, far, found)

    def logsf(self, y: Array, df: Array, loc: Array, scale: Array) -> Array:
        return self.logcdf(-y, df, -loc, scale)

    def rvs(self, df: Array, loc: Array, scale: Array, random_state: Any) -> Array:
        return np.asarray(loc + scale * random_state.standard_t(df))
