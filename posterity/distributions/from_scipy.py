"""Any of SciPy's distributions as a predictive distribution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from posterity.core.predictive import Predictive
from posterity.distributions.counts import least_count
from posterity.distributions.strata import tail_strata
from posterity.numerics.arrays import Array
from posterity.numerics.cubature import Cubature
from posterity.numerics.structs import struct

_BRACKETING_DRAWS, _ORDERINGS = 8, 4
_ROUGHNESS = 0.6  # the error that strata may add, in Monte Carlo errors
_ROUNDING = 1e-12  # 1 − cdf has few digits below this


def from_scipy(distribution: Any, **arguments: Any) -> Predictive:
    """Such as `from_scipy(stats.gamma, a=shape, scale=scale)`, broadcast to (draws, rows).

    Any object with the same methods will do. One for counts needs no `ppf`.
    """
    arrays = dict(zip(arguments, np.broadcast_arrays(*arguments.values()), strict=True))
    return (_Discrete if hasattr(distribution, "logpmf") else Continuous)(distribution, arrays)


@struct
class Continuous(Predictive):
    distribution: Any
    arguments: Mapping[str, Array]
    shares: Array | None = None
    """Of the draws, where each stands for a stratum."""

    @cached_property
    def expected(self) -> Array:
        return self._each(self.distribution.mean)

    @property
    def residual_variance(self) -> Array:
        return self._each(self.distribution.var)

    def _each(self, of: Callable[..., Array], *at: Array) -> Array:
        """An argument that all rows share is passed as one column, and worked on once."""
        own = {name: v if v.strides[-1] else v[..., :1] for name, v in self.arguments.items()}
        found, shape = np.asarray(of(*at, **own)), next(iter(self.arguments.values())).shape
        return found if found.shape == shape else np.broadcast_to(found, shape).copy()

    def masses(self, y: Array) -> Array:
        below = self.distribution.cdf(y, **self.arguments)
        above = 1 - below
        if len(far := np.flatnonzero(above.min(axis=0) < _ROUNDING)):  # SciPy's logsf is slow
            above[:, far] = np.exp(self.log_tail(y[far], far, 1))
        return np.array([below, np.zeros_like(below), above])

    def table(self, prob: float) -> dict[str, Array]:
        with np.errstate(invalid="ignore", over="ignore"):  # a draw may have no moments
            variance, each = self.expected.var(axis=0), self.residual_variance
            mean, sd = self.expected.mean(axis=0), np.sqrt(variance + each.mean(axis=0))
            lower, upper = self._ends(((1 - prob) / 2, (1 + prob) / 2), mean, sd)
        return {
            "mean": mean,
            "mean_sd": np.sqrt(variance),
            "sd": sd,
            "lower": lower,
            "upper": upper,
        }

    def _ends(self, tails: Sequence[float], mean: Array, sd: Array) -> Array:
        cubature, ends = Cubature.of(self.arguments), np.full((len(tails), len(mean)), np.nan)
        if cubature is not None:
            ends = self._by_nodes(cubature, tails, mean, sd)
        for end, tail in zip(ends, tails, strict=True):
            if len(rows := np.flatnonzero(np.isnan(end))):
                end[rows] = self._taken(slice(None), rows)._by_strata(tail)
        return ends

    def _by_nodes(
        self, cubature: Cubature, tails: Sequence[float], mean: Array, sd: Array
    ) -> Array:
        cdf, ppf = self.distribution.cdf, self.distribution.ppf
        return np.array([cubature.quantile(cdf, ppf, tail) for tail in tails])

    def _by_strata(self, probability: float) -> Array:
        """Draws with a like mass past the quantile stand for one another.

        Moments order them at first. Under a skewed or heavy tail, the mass itself then has to.
        """
        variance = self.residual_variance
        sd = np.sqrt(np.where(variance < np.inf, variance, 0))
        edges, side = tail_strata(len(sd)), 1 if probability < 0.5 else -1
        if len(edges) > len(sd):
            return self._quantile(probability)
        order = np.argsort(side * (self.expected + special.ndtri(probability) * sd), axis=0)
        middles, shares = (edges[:-1] + edges[1:]) // 2, np.diff(edges) / len(sd)
        found, rows = np.empty(sd.shape[1]), np.arange(sd.shape[1])
        for _ in range(_ORDERINGS):
            few = self._taken(order[middles], rows, shares)
            found[rows] = few._quantile(probability)
            doubted = few._is_in_doubt(found[rows], probability, len(sd))
            rows, order = rows[doubted], order[:, doubted]
            below, rough = self._taken(order, rows)._checked(found[rows], probability)
            if not rough.any():
                return found
            again = np.argsort(-side * below[:, rough], 0, stable=True)
            rows, order = rows[rough], np.take_along_axis(order[:, rough], again, axis=0)
        found[rows] = self._taken(slice(None), rows)._quantile(probability)
        return found

    def _is_in_doubt(self, y: Array, probability: float, draws: int) -> Array:
        """Whether all draws must confirm the strata's y. Not if the cdf jumps between floats."""
        return np.abs(self.cdf(y) - probability) < 1e-3 * min(probability, 1 - probability)

    def _checked(self, y: Array, probability: float) -> tuple[Array, Array]:
        """Each draw's cdf at y, and where their average is too far from the probability."""
        below = self.distribution.cdf(y, **self.arguments)
        return below, np.abs(_excess(below, probability)) > _ROUGHNESS

    def log_likelihood(self, y: Array) -> Array:
        return self._each(self.distribution.logpdf, y)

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

    def _taken(self, draws: Array | slice, rows: Array, shares: Array | None = None) -> Self:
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


class _Discrete(Continuous):
    measure = "probability"

    def log_likelihood(self, y: Array) -> Array:
        return self._each(self.distribution.logpmf, y)

    def masses(self, y: Array) -> Array:
        below = self.distribution.cdf(np.maximum(y - 1, 0), **self.arguments) * (y > 0)
        at = np.exp(self.log_likelihood(y))
        above = 1 - below - at
        # That far out, the count's own probability stands for the tail.
        return np.array([below, at, np.where(above < _ROUNDING, 0, above)])

    def _cdf(self, y: Array, rows: Array) -> Array:
        return np.where(y < 0, 0, super()._cdf(np.floor(y).clip(0), rows))

    def _by_nodes(
        self, cubature: Cubature, tails: Sequence[float], mean: Array, sd: Array
    ) -> Array:
        return cubature.least_counts(self.distribution.cdf, mean, sd, tails)

    def _bracket(self, probability: float) -> tuple[Array, Array]:
        mean = np.median(self.expected, axis=0)
        sd = np.sqrt(np.median(self.distribution.var(**self.arguments), axis=0))
        guess = np.maximum(mean + special.ndtri(probability) * sd, 0)
        return np.floor(guess - sd / 2) - 1, np.ceil(guess + sd / 2)

    def _is_in_doubt(self, y: Array, probability: float, draws: int) -> Array:
        """A count stands where strata add little error, or five could not move it."""
        assert self.shares is not None
        clear, shares = np.ones(len(y), dtype=bool), self.shares
        for below in (self._each_cdf(y), self._each_cdf(y - 1)):
            mean, added = shares @ below, _added(below, shares)
            slight = added < (_ROUGHNESS / 2) ** 2 * (shares @ (below - mean) ** 2) / draws
            clear &= slight | ((mean - probability) ** 2 > 25 * added)
        return ~clear

    def _checked(self, y: Array, probability: float) -> tuple[Array, Array]:
        below = self._each_cdf(y)
        short, past = -_excess(below, probability), _excess(self._each_cdf(y - 1), probability)
        return below, np.maximum(short, past) > _ROUGHNESS

    def _each_cdf(self, y: Array) -> Array:
        return np.asarray(self.distribution.cdf(y.clip(0), **self.arguments) * (y >= 0))

    def _least_step(self, near: Array) -> Array:
        return np.ones(len(near))

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        return least_count(self._cdf, low, high, probability)


def _excess(below: Array, probability: float) -> Array:
    """Of the columns' means over the probability, in Monte Carlo errors."""
    least = 1e-6 * min(probability, 1 - probability)
    error = below.std(axis=0) / len(below) ** 0.5 + least
    return np.asarray((below.mean(axis=0) - probability) / error)


def _added(values: Array, shares: Array) -> Array:
    """The variance of `shares @ values`, from the differences between neighbouring strata."""
    return np.asarray(shares[1:] ** 2 @ np.diff(values, axis=0) ** 2 / 2)
