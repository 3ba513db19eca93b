"""Any of SciPy's distributions as a predictive distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from posterity.core.predictive import Predictive
from posterity.distributions.counts import least_count
from posterity.distributions.strata import tail_strata
from posterity.numerics.arrays import Array

_BRACKETING_DRAWS, _REORDERINGS = 8, 3
_ROUGHNESS = 0.4  # the error that strata may add, in Monte Carlo errors
_ROUNDING = 1e-12  # 1 − cdf has few digits below this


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
    shares: Array | None = None
    """Of the draws, where each stands for a stratum."""

    @cached_property
    def expected(self) -> Array:
        return np.asarray(self.distribution.mean(**self.arguments))

    @property
    def residual_variance(self) -> Array:
        return np.asarray(self.distribution.var(**self.arguments))

    def masses(self, y: Array) -> Array:
        below = self.distribution.cdf(y, **self.arguments)
        above = 1 - below
        if len(far := np.flatnonzero(above.min(axis=0) < _ROUNDING)):  # SciPy's logsf is slow
            above[:, far] = np.exp(self.log_tail(y[far], far, 1))
        return np.array([below, np.zeros_like(below), above])

    def table(self, prob: float) -> dict[str, Array]:
        with np.errstate(invalid="ignore", over="ignore"):  # a draw may have no moments
            variance, each = self.expected.var(axis=0), self.distribution.var(**self.arguments)
            noise, sd = each.mean(axis=0), np.sqrt(np.where(each < np.inf, each, 0))
            lower, upper = (self._end(tail, sd) for tail in ((1 - prob) / 2, (1 + prob) / 2))
        sds = {"mean_sd": np.sqrt(variance), "sd": np.sqrt(variance + noise)}
        return {"mean": self.expected.mean(axis=0), **sds, "lower": lower, "upper": upper}

    def _end(self, probability: float, sd: Array) -> Array:
        """Draws with a like mass past the quantile stand for one another.

        Moments order them at first. Under a skewed or heavy tail, the mass itself then has to.
        """
        edges, side = tail_strata(len(sd)), 1 if probability < 0.5 else -1
        if len(edges) > len(sd):
            return self._quantile(probability)
        order = np.argsort(side * (self.expected + special.ndtri(probability) * sd), axis=0)
        middles, shares = (edges[:-1] + edges[1:]) // 2, np.diff(edges) / len(sd)
        found, rows = np.empty(sd.shape[1]), np.arange(sd.shape[1])
        for left in range(_REORDERINGS, -1, -1):
            few = self._taken(order[middles], rows, shares)
            found[rows] = few._quantile(probability)
            rough = few._is_rough(found[rows], probability, len(sd))
            if not (left and rough.any()):
                break
            rows, order = rows[rough], order[:, rough]
            below = self.distribution.cdf(found[rows], **self._taken(order, rows).arguments)
            order = np.take_along_axis(order, np.argsort(-side * below, 0, stable=True), axis=0)
        return found

    def _is_rough(self, y: Array, probability: float, draws: int) -> Array:
        """Where neighbouring strata differ so much at y that their draws must differ too."""
        assert self.shares is not None
        below, shares = self.distribution.cdf(y, **self.arguments), self.shares
        own = shares @ (below - shares @ below) ** 2 / draws
        return np.asarray(_added(below, shares) > _ROUGHNESS**2 * own)

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(self.distribution.logpdf(y, **self.arguments))

    def cdf(self, y: Array) -> Array:
        return self._cdf(y, np.arange(len(y)))

    def _cdf(self, y: Array, rows: Array) -> Array:
        own = {name: values[:, rows] for name, values in self.arguments.items()}
        each = self.distribution.cdf(y, **own)
        return np.asarray(each.mean(axis=0) if self.shares is None else self.shares @ each)

    def log_tail(self, y: Array, rows: Array, side: int) -> Array:
        own = {name: values[:, rows] for name, values in self.arguments.items()}
        return np.asarray(
            (self.distribution.logsf if side > 0 else self.distribution.logcdf)(y, **own)
        )

    def _taken(self, draws: Array, rows: Array, shares: Array | None = None) -> Self:
        """`draws` has a column for each of `rows`."""
        own = {name: values[draws, rows] for name, values in self.arguments.items()}
        return replace(self, arguments=own, shares=shares)

    def _bracket(self, probability: float) -> tuple[Array, Array]:
        """A guess. SciPy's quantiles are slow, so it takes those of a few draws."""
        step = len(self.expected) // _BRACKETING_DRAWS + 1
        each = self.distribution.ppf(
            probability, **{n: v[::step] for n, v in self.arguments.items()}
        )
        each = np.sort(each, axis=0)  # one with a heavy tail can lie many decades away
        return each[len(each) // 4], each[-1 - len(each) // 4]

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

        # A tolerance relative to y would be too wide for a narrow distribution far from 0.
        close = {"fatol": 1e-8 * min(probability, 1 - probability)}
        found = find_root(gap, (low, high), args=(np.arange(len(low)),), tolerances=close)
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

    def masses(self, y: Array) -> Array:
        below = self.distribution.cdf(np.maximum(y - 1, 0), **self.arguments) * (y > 0)
        at = np.exp(self.log_likelihood(y))
        above = 1 - below - at
        # That far out, the count's own probability stands for the tail.
        return np.array([below, at, np.where(above < _ROUNDING, 0, above)])

    def _cdf(self, y: Array, rows: Array) -> Array:
        return np.where(y < 0, 0, super()._cdf(np.floor(y).clip(0), rows))

    def _bracket(self, probability: float) -> tuple[Array, Array]:
        mean = np.median(self.expected, axis=0)
        sd = np.sqrt(np.median(self.distribution.var(**self.arguments), axis=0))
        guess = np.maximum(mean + special.ndtri(probability) * sd, 0)
        return np.floor(guess - sd / 2) - 1, np.ceil(guess + sd / 2)

    def _is_rough(self, y: Array, probability: float, draws: int) -> Array:
        """A count stands unless five errors could move the cdf across the probability."""
        assert self.shares is not None
        clear, shares = np.ones(len(y), dtype=bool), self.shares
        for counts in (y, y - 1):
            below = self.distribution.cdf(counts.clip(0), **self.arguments) * (counts >= 0)
            clear &= (shares @ below - probability) ** 2 > 25 * _added(below, shares)
        return np.asarray(super()._is_rough(y, probability, draws) & ~clear)

    def _least_step(self, near: Array) -> Array:
        return np.ones(len(near))

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        return least_count(self._cdf, low, high, probability)


def _added(values: Array, shares: Array) -> Array:
    """The variance of `shares @ values`, from the differences between neighbouring strata."""
    return np.asarray(shares[1:] ** 2 @ np.diff(values, axis=0) ** 2 / 2)
