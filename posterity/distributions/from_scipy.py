"""Any of SciPy's distributions as a predictive distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from posterity.core.predictive import Predictive
from posterity.distributions.counts import least_count
from posterity.numerics.arrays import Array

_BRACKETING_DRAWS, _STRATA = 8, 500


def from_scipy(distribution: Any, **arguments: Any) -> Predictive:
    """Such as `from_scipy(stats.gamma, a=shape, scale=scale)`, broadcast to (draws, rows).

    Any object with the same methods will do. One for counts needs no `ppf`.
    """
    arrays = dict(zip(arguments, np.broadcast_arrays(*arguments.values()), strict=True))
    return (_Discrete if hasattr(distribution, "logpmf") else _Continuous)(distribution, arrays)


@dataclass(frozen=True, eq=False)
class _Continuous(Predictive):
    distribution: Any
    arguments: Mapping[str, Array]

    @cached_property
    def expected(self) -> Array:
        return np.asarray(self.distribution.mean(**self.arguments))

    def table(self, prob: float) -> dict[str, Array]:
        with np.errstate(invalid="ignore", over="ignore"):  # a draw may have no moments
            variance, each = self.expected.var(axis=0), self.distribution.var(**self.arguments)
            noise, sd = each.mean(axis=0), np.sqrt(np.where(each < np.inf, each, 0))
        # Draws with like quantiles stand for one another, well within the Monte Carlo error.
        lower, upper = (
            self._stratified(self.expected + special.ndtri(tail) * sd)._quantile(tail)
            for tail in ((1 - prob) / 2, (1 + prob) / 2)
        )
        sds = {"mean_sd": np.sqrt(variance), "sd": np.sqrt(variance + noise)}
        return {"mean": self.expected.mean(axis=0), **sds, "lower": lower, "upper": upper}

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(self.distribution.logpdf(y, **self.arguments))

    def cdf(self, y: Array) -> Array:
        return self._cdf(y, np.arange(len(y)))

    def _cdf(self, y: Array, rows: Array) -> Array:
        own = {name: values[:, rows] for name, values in self.arguments.items()}
        return np.asarray(self.distribution.cdf(y, **own).mean(axis=0))

    def log_tail(self, y: Array, rows: Array, side: int) -> Array:
        own = {name: values[:, rows] for name, values in self.arguments.items()}
        return np.asarray(
            (self.distribution.logsf if side > 0 else self.distribution.logcdf)(y, **own)
        )

    def _stratified(self, keys: Array) -> Self:
        """For each row, the draws at even steps in the order of `keys`."""
        if len(keys) <= _STRATA:
            return self
        kept = np.argsort(keys, axis=0)[(2 * np.arange(_STRATA) + 1) * len(keys) // (2 * _STRATA)]
        own = {name: np.take_along_axis(v, kept, axis=0) for name, v in self.arguments.items()}
        return replace(self, arguments=own)

    def _bracket(self, probability: float) -> tuple[Array, Array]:
        """A guess. SciPy's quantiles are slow, so it takes those of a few draws."""
        step = len(self.expected) // _BRACKETING_DRAWS + 1
        each = self.distribution.ppf(
            probability, **{n: v[::step] for n, v in self.arguments.items()}
        )
        return each.min(axis=0), each.max(axis=0)

    def _quantile(self, probability: float) -> Array:
        ends = self._bracket(probability)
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

    def _cdf(self, y: Array, rows: Array) -> Array:
        return np.where(y < 0, 0, super()._cdf(np.floor(y).clip(0), rows))

    def _bracket(self, probability: float) -> tuple[Array, Array]:
        mean = np.median(self.expected, axis=0)
        sd = np.sqrt(np.median(self.distribution.var(**self.arguments), axis=0))
        guess = np.maximum(mean + special.ndtri(probability) * sd, 0)
        return np.floor(guess - sd / 2) - 1, np.ceil(guess + sd / 2)

    def _least_step(self, near: Array) -> Array:
        return np.ones(len(near))

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        return least_count(self._cdf, low, high, probability)
