"""Any of SciPy's distributions as a predictive distribution."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.predictive import Predictive
from posterity.distributions.counts import least_count
from posterity.numerics.arrays import Array


def from_scipy(distribution: Any, **arguments: Any) -> Predictive:
    """Such as `from_scipy(stats.gamma, a=shape, scale=scale)`, broadcast to (draws, rows)."""
    arrays = dict(zip(arguments, np.broadcast_arrays(*arguments.values()), strict=True))
    return (_Discrete if hasattr(distribution, "pmf") else _Continuous)(distribution, arrays)


@dataclass(frozen=True, eq=False)
class _Continuous(Predictive):
    distribution: Any
    arguments: Mapping[str, Array]

    @cached_property
    def expected(self) -> Array:
        return np.asarray(self.distribution.mean(**self.arguments))

    def table(self, prob: float) -> dict[str, Array]:
        variance = self.expected.var(axis=0)
        noise = self.distribution.var(**self.arguments).mean(axis=0)
        lower, upper = (self._quantile((1 + side * prob) / 2) for side in (-1, 1))
        sds = {"mean_sd": np.sqrt(variance), "sd": np.sqrt(variance + noise)}
        return {"mean": self.expected.mean(axis=0), **sds, "lower": lower, "upper": upper}

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(self.distribution.logpdf(y, **self.arguments))

    def cdf(self, y: Array) -> Array:
        return self._cdf(y, np.arange(len(y)))

    def _cdf(self, y: Array, rows: Array) -> Array:
        own = {name: values[:, rows] for name, values in self.arguments.items()}
        return np.asarray(self.distribution.cdf(y, **own).mean(axis=0))

    def _quantile(self, probability: float) -> Array:
        """The mixture's lies between those of its draws."""
        each = self.distribution.ppf(probability, **self.arguments)
        return self._search(each.min(axis=0), each.max(axis=0), probability)

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        from scipy.optimize.elementwise import find_root

        def gap(y: Array, rows: Array) -> Array:
            return self._cdf(y, rows.astype(int)) - probability

        found = find_root(gap, (low, high), args=(np.arange(len(low)),), tolerances={"xrtol": 1e-9})
        # Where the draws agree to rounding, the ends enclose no change of sign.
        return np.where(found.success, found.x, high)

    def draw(self, rng: np.random.Generator) -> Array:
        known = ~np.isnan(list(self.arguments.values())).any(axis=0)
        own = {name: values[known] for name, values in self.arguments.items()}
        drawn = np.full(known.shape, np.nan)
        drawn[known] = self.distribution.rvs(**own, random_state=rng)
        return drawn


class _Discrete(_Continuous):
    measure = "probability"

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(self.distribution.logpmf(y, **self.arguments))

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        return least_count(self._cdf, low - 1, high, probability)
