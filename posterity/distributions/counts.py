"""Distributions over counts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.core.predictive import Predictive
from posterity.numerics.arrays import Array

_STRATA = 200
_LARGEST_RATE = 1e15  # past this, floats cannot count


@dataclass(frozen=True, eq=False)
class PoissonPredictive(Predictive):
    """y ~ Poisson(exp(log_rates)), with `log_rates` of shape (S, R)."""

    log_rates: Array
    measure = "probability"

    @property
    def expected(self) -> Array:
        return np.asarray(np.exp(self.log_rates))

    def table(self, prob: float) -> dict[str, Array]:
        rates = self.expected
        mean, variance = rates.mean(axis=0), rates.var(axis=0)
        # Neighbouring draws are pooled, which moves a quantile far less than Monte Carlo error.
        strata = np.array_split(np.sort(rates, axis=0), min(_STRATA, len(rates)))
        pooled = np.array([stratum.mean(axis=0) for stratum in strata])
        shares = np.array(list(map(len, strata))) / len(rates)
        lower, upper = (_quantile(pooled, shares, (1 + side * prob) / 2) for side in (-1, 1))
        sds = {"mean_sd": np.sqrt(variance), "sd": np.sqrt(variance + mean)}
        return {"mean": mean, **sds, "lower": lower, "upper": upper}

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(y * self.log_rates - self.expected - special.gammaln(y + 1))

    def cdf(self, y: Array) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.floor(y), self.expected).mean(axis=0))

    def draw(self, rng: np.random.Generator) -> Array:
        rates = self.expected
        countable = rates < _LARGEST_RATE
        return np.where(countable, rng.poisson(np.where(countable, rates, 0)), rates)


def _quantile(rates: Array, shares: Array, probability: float) -> Array:
    """Of each column's mixture. `rates` rise down the columns."""
    least, most = rates[0], np.minimum(rates[-1], 1e300)
    low = np.maximum(np.floor(least - 9 * np.sqrt(np.minimum(least, most))), 0) - 1
    high = np.ceil(most + 9 * np.sqrt(most) + 20)
    return least_count(lambda y, at: shares @ special.pdtr(y, rates[:, at]), low, high, probability)


def least_count(
    cdf: Callable[[Array, Array], Array], low: Array, high: Array, probability: float
) -> Array:
    """For each row, the least count above `low` at which `cdf(counts, rows)` has `probability`."""
    while len(open_ := np.flatnonzero(high - low > np.maximum(1, high / _LARGEST_RATE))):
        middle = np.floor((low[open_] + high[open_]) / 2)
        reached = cdf(middle, open_) >= probability
        low[open_[~reached]], high[open_[reached]] = middle[~reached], middle[reached]
    return high
