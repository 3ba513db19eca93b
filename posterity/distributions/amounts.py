"""Distributions of positive amounts, as `from_scipy` takes them. On the log scale they keep their
far tails, which SciPy's own lose.
"""

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array
from posterity.numerics.special import HALF_LOG_2PI

_LARGE_SHAPE = 1e4


def _log(y: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(y, 0)))


class LogNormalAmounts:
    def mean(self, centre: Array, sd: Array) -> Array:
        return np.asarray(np.exp(centre + sd**2 / 2))

    def var(self, centre: Array, sd: Array) -> Array:
        return np.asarray(self.mean(centre, sd) ** 2 * np.expm1(sd**2))

    def ppf(self, probability: float, centre: Array, sd: Array) -> Array:
        return np.asarray(np.exp(centre + sd * special.ndtri(probability)))

    def cdf(self, y: Array, centre: Array, sd: Array) -> Array:
        return np.asarray(special.ndtr((_log(y) - centre) / sd))

    def logpdf(self, y: Array, centre: Array, sd: Array) -> Array:
        return np.asarray(
            -(((_log(y) - centre) / sd) ** 2) / 2 - np.log(sd) - _log(y) - HALF_LOG_2PI
        )

    def logcdf(self, y: Array, centre: Array, sd: Array) -> Array:
        return np.asarray(special.log_ndtr((_log(y) - centre) / sd))

    def logsf(self, y: Array, centre: Array, sd: Array) -> Array:
        return np.asarray(special.log_ndtr((centre - _log(y)) / sd))

    def rvs(self, centre: Array, sd: Array, random_state: np.random.Generator) -> Array:
        return np.asarray(random_state.lognormal(centre, sd))


class GammaAmounts:
    def mean(self, shape: Array, scale: Array) -> Array:
        return np.asarray(shape * scale)

    def var(self, shape: Array, scale: Array) -> Array:
        return np.asarray(shape * scale**2)

    def ppf(self, probability: float, shape: Array, scale: Array) -> Array:
        return np.asarray(scale * special.gammaincinv(shape, probability))

    def cdf(self, y: Array, shape: Array, scale: Array) -> Array:
        return np.asarray(special.gammainc(shape, np.maximum(y, 0) / scale))

    def logpdf(self, y: Array, shape: Array, scale: Array) -> Array:
        z = y / scale
        return np.asarray(special.xlogy(shape - 1, z) - z - special.gammaln(shape) - np.log(scale))

    def logcdf(self, y: Array, shape: Array, scale: Array) -> Array:
        return _log(self.cdf(y, shape, scale))

    def logsf(self, y: Array, shape: Array, scale: Array) -> Array:
        return _log(special.gammaincc(shape, np.maximum(y, 0) / scale))

    def rvs(self, shape: Array, scale: Array, random_state: np.random.Generator) -> Array:
        return np.asarray(scale * random_state.standard_gamma(shape))


class WeibullTimes:
    def mean(self, log_scale: Array, shape: Array) -> Array:
        return np.asarray(np.exp(log_scale + special.gammaln(1 + 1 / shape)))

    def var(self, log_scale: Array, shape: Array) -> Array:
        excess = special.gammaln(1 + 2 / shape) - 2 * special.gammaln(1 + 1 / shape)
        series = (np.pi**2 / 6 - 2 * special.zeta(3) / shape) / shape**2
        excess = np.where(shape > _LARGE_SHAPE, series, excess)
        return np.asarray(self.mean(log_scale, shape) ** 2 * np.expm1(excess))

    def ppf(self, probability: float, log_scale: Array, shape: Array) -> Array:
        return np.asarray(np.exp(log_scale + np.log(-np.log1p(-probability)) / shape))

    def cdf(self, y: Array, log_scale: Array, shape: Array) -> Array:
        return np.asarray(-np.expm1(self.logsf(y, log_scale, shape)))

    def logpdf(self, y: Array, log_scale: Array, shape: Array) -> Array:
        log_hazard = np.log(shape) - _log(y) + shape * (_log(y) - log_scale)
        return np.asarray(log_hazard + self.logsf(y, log_scale, shape))

    def logcdf(self, y: Array, log_scale: Array, shape: Array) -> Array:
        z = shape * (_log(y) - log_scale)
        return np.where(z < -40, z, _log(self.cdf(y, log_scale, shape)))

    def logsf(self, y: Array, log_scale: Array, shape: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(-np.exp(shape * (_log(y) - log_scale)))

    def rvs(self, log_scale: Array, shape: Array, random_state: np.random.Generator) -> Array:
        return np.asarray(np.exp(log_scale) * random_state.weibull(shape))
