"""The beta distribution, as `from_scipy` takes it. SciPy's own is slow to import and to average."""

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array


class BetaProportions:
    def mean(self, a: Array, b: Array) -> Array:
        return np.asarray(a / (a + b))

    def var(self, a: Array, b: Array) -> Array:
        total = a + b
        return np.asarray(a * b / (total**2 * (total + 1)))

    def ppf(self, probability: float, a: Array, b: Array) -> Array:
        return np.asarray(special.betaincinv(a, b, probability))

    def cdf(self, y: Array, a: Array, b: Array) -> Array:
        return np.asarray(special.betainc(a, b, np.clip(y, 0, 1)))

    def logpdf(self, y: Array, a: Array, b: Array) -> Array:
        powers = special.xlogy(a - 1, y) + special.xlog1py(b - 1, -y)
        return np.asarray(powers - special.betaln(a, b))

    def logcdf(self, y: Array, a: Array, b: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.cdf(y, a, b)))

    def logsf(self, y: Array, a: Array, b: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(special.betaincc(a, b, np.clip(y, 0, 1))))

    def rvs(self, a: Array, b: Array, random_state: np.random.Generator) -> Array:
        return np.asarray(random_state.beta(a, b))
