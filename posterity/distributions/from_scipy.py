"""Any of SciPy's distributions as a predictive distribution."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.predictive import Predictive
from posterity.distributions.counts import least_count
from posterity.numerics.arrays import Array

_BRACKETING_DRAWS = 8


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
        with np.errstate(invalid="ignore"):  # heavy tails may leave a draw without moments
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
        # SciPy's quantiles are slow. Those of a few draws make a bracket, which is then widened.
        step = len(self.expected) // _BRACKETING_DRAWS + 1
        each = self.distribution.ppf(
            probability, **{n: v[::step] for n, v in self.arguments.items()}
        )
        ends = each.min(axis=0), each.max(axis=0)
        least = self._least_step(ends[1])
        for side, end in zip((-1, 1), ends, strict=True):
            rows, widths = np.arange(len(end)), np.maximum(ends[1] - ends[0], least)
            while len(rows := rows[(self._cdf(end[rows], rows) >= probability) == (side < 0)]):
                end[rows] += side * widths[rows]
                widths[rows] *= 2
                rows = rows[np.isfinite(end[rows])]
        return self._search(*ends, probability)

    def _least_step(self, near: Array) -> Array:
        return np.asarray(1e-9 * np.abs(near) + 1e-300)

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        from scipy.optimize.elementwise import find_root

        def gap(y: Array, rows: Array) -> Array:
            return self._cdf(y, rows.astype(int)) - probability

        found = find_root(gap, (low, high), args=(np.arange(len(low)),), tolerances={"xrtol": 1e-9})
        return np.asarray(found.x)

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

    def _least_step(self, near: Array) -> Array:
        return np.ones(len(near))

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        return least_count(self._cdf, low, high, probability)
