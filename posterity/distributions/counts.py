"""Distributions over counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from posterity.core.predictive import Predictive
from posterity.distributions.strata import tail_strata
from posterity.numerics.arrays import Array
from posterity.numerics.cubature import Cubature
from posterity.numerics.structs import struct

_LARGEST_RATE = 1e15  # past this, floats cannot count
_FAR_ODDS = 15  # past this logit, a probability has lost half its digits


@struct
class PoissonPredictive(Predictive):
    """y ~ Poisson(exp(log_rates)), with `log_rates` of shape (S, R)."""

    log_rates: Array
    measure = "probability"

    @property
    def expected(self) -> Array:
        return np.asarray(np.exp(self.log_rates))

    @property
    def residual_variance(self) -> Array:
        return self.expected

    def masses(self, y: Array) -> Array:
        rates = self.expected
        below = special.pdtr(np.maximum(y - 1, 0), rates) * (y > 0)
        return np.array([below, np.exp(self.log_likelihood(y)), special.pdtrc(y, rates)])

    def table(self, prob: float) -> dict[str, Array]:
        tails = (1 - prob) / 2, (1 + prob) / 2
        if (cubature := Cubature.of({"log_mean": self.log_rates})) is None:
            found = _summary_by_draws(self.expected, tails)
        elif (rough := np.isnan(found := _summary_by_nodes(cubature, tails)).any(axis=0)).any():
            found[:, rough] = _summary_by_draws(np.exp(self.log_rates[:, rough]), tails)
        mean, variance, lower, upper = found
        sds = {"mean_sd": np.sqrt(variance), "sd": np.sqrt(variance + mean)}
        return {"mean": mean, **sds, "lower": lower, "upper": upper}

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(y * self.log_rates - self.expected - special.gammaln(y + 1))

    def cdf(self, y: Array) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.floor(y), self.expected).mean(axis=0))

    def draw(self, rng: np.random.Generator) -> Array:
        return _poisson(self.expected, rng)


def _summary_by_draws(rates: Array, tails: tuple[float, float]) -> Array:
    """(4, R): the rates' mean and variance, and the counts' two quantiles."""
    rising = np.sort(rates, axis=0)
    return np.array([rates.mean(axis=0), rates.var(axis=0), *(_quantile(rising, p) for p in tails)])


def _summary_by_nodes(cubature: Cubature, tails: tuple[float, float]) -> Array:
    with np.errstate(all="ignore"):
        rates = np.exp(cubature.arguments["log_mean"])
        mean = cubature.average(rates)
        variance = cubature.average((rates - mean) ** 2)
        ends = cubature.least_counts(PoissonCounts().cdf, mean, np.sqrt(mean + variance), tails)
    return np.array([mean, variance, *ends])


def _poisson(rates: Array, rng: np.random.Generator) -> Array:
    countable = rates < _LARGEST_RATE
    return np.where(countable, rng.poisson(np.where(countable, rates, 0)), rates)


# What follows is for `from_scipy`. SciPy's own take probabilities, which lose the far tails.


def _beta_cdf(a: Array, b: Array, logit: Array) -> Array:
    """From the nearer end, since a point close to 1 has lost its digits."""
    high = logit > 0
    part = special.betainc(np.where(high, b, a), np.where(high, a, b), special.expit(-abs(logit)))
    return np.asarray(np.where(high, 1 - part, part))


class PoissonCounts:
    def mean(self, log_mean: Array) -> Array:
        return np.asarray(np.exp(log_mean))

    var = mean

    def logpmf(self, y: Array, log_mean: Array) -> Array:
        return PoissonPredictive(log_mean).log_likelihood(y)

    def cdf(self, y: Array, log_mean: Array) -> Array:
        return np.asarray(special.pdtr(y, np.exp(log_mean)))

    def rvs(self, log_mean: Array, random_state: np.random.Generator) -> Array:
        return _poisson(np.exp(log_mean), random_state)

    def log_zero(self, log_mean: Array) -> Array:
        return np.asarray(-np.exp(log_mean))

    def sf(self, y: Array, log_mean: Array) -> Array:
        return np.asarray(special.pdtrc(y, np.exp(log_mean)))

    def from_a_jump(self, left: Array, rng: np.random.Generator, log_mean: Array) -> Array:
        """One jump, and those in the share of the time that is `left`."""
        return 1 + _poisson(left * np.exp(log_mean), rng)


class NegativeBinomialCounts:
    def mean(self, log_mean: Array, shape: Array) -> Array:
        return np.asarray(np.exp(log_mean))

    def var(self, log_mean: Array, shape: Array) -> Array:
        return np.asarray(np.exp(log_mean) * (1 + np.exp(log_mean) / shape))

    def logpmf(self, y: Array, log_mean: Array, shape: Array) -> Array:
        odds = log_mean - np.log(shape)
        is_shared = np.shape(shape)[-1:] == (1,) and np.ndim(y) == 1  # then equal counts are alike
        k, copies = np.unique(y, return_inverse=True) if is_shared else (y, slice(None))
        ways = -special.betaln(shape, k + 1) - np.log(k + shape)
        return np.asarray(ways[..., copies] + y * odds - (y + shape) * np.logaddexp(0, odds))

    def cdf(self, y: Array, log_mean: Array, shape: Array) -> Array:
        return _beta_cdf(shape, y + 1, np.log(shape) - log_mean)

    def rvs(self, log_mean: Array, shape: Array, random_state: np.random.Generator) -> Array:
        return _poisson(random_state.gamma(shape, np.exp(log_mean) / shape), random_state)

    def log_zero(self, log_mean: Array, shape: Array) -> Array:
        return np.asarray(-shape * np.log1p(np.exp(log_mean) / shape))

    def sf(self, y: Array, log_mean: Array, shape: Array) -> Array:
        # The tail is far below 1 where the shape is tiny, so it is never taken from the cdf.
        odds = log_mean - np.log(shape)
        y, shape, odds = np.broadcast_arrays(y, shape, odds)
        found, far = special.betainc(y + 1, shape, special.expit(odds)), odds > _FAR_ODDS
        found[far] = special.betaincc(shape[far], y[far] + 1, special.expit(-odds[far]))
        return np.asarray(found)

    def from_a_jump(
        self, left: Array, rng: np.random.Generator, log_mean: Array, shape: Array
    ) -> Array:
        scale = np.exp(log_mean) / shape
        jump = rng.logseries(np.minimum(scale / (1 + scale), np.nextafter(1, 0)))
        return np.asarray(jump + _poisson(rng.gamma(left * shape, scale), rng))


class BinomialCounts:
    def mean(self, trials: Array, logit: Array) -> Array:
        return np.asarray(trials * special.expit(logit))

    def var(self, trials: Array, logit: Array) -> Array:
        return np.asarray(self.mean(trials, logit) * special.expit(-logit))

    def logpmf(self, y: Array, trials: Array, logit: Array) -> Array:
        found = -special.betaln(y + 1, trials - y + 1) - np.log1p(trials)
        for count, sign in ((y, 1), (trials - y, -1)):
            found = found + count * np.where(count > 0, special.log_expit(sign * logit), 0)
        return np.asarray(found)

    def cdf(self, y: Array, trials: Array, logit: Array) -> Array:
        return np.where(y < trials, _beta_cdf(np.maximum(trials - y, 1), y + 1, -logit), 1)

    def rvs(self, trials: Array, logit: Array, random_state: np.random.Generator) -> Array:
        return np.asarray(random_state.binomial(trials.astype(np.int64), special.expit(logit)))


@struct
class Truncated:
    """The Poisson or the negative binomial, given that the count is above 0."""

    counts: Any

    def _rest(self, **own: Array) -> Array:
        return np.asarray(-np.expm1(self.counts.log_zero(**own)))

    def mean(self, **own: Array) -> Array:
        return np.asarray(self.counts.mean(**own) / self._rest(**own))

    def var(self, **own: Array) -> Array:
        lost = self.mean(**own) ** 2 * np.exp(self.counts.log_zero(**own))
        return np.asarray(np.maximum(self.counts.var(**own) / self._rest(**own) - lost, 0))

    def logpmf(self, y: Array, **own: Array) -> Array:
        return np.where(y > 0, self.counts.logpmf(y, **own) - np.log(self._rest(**own)), -np.inf)

    def cdf(self, y: Array, **own: Array) -> Array:
        return np.where(y > 0, 1 - self.counts.sf(y, **own) / self._rest(**own), 0)

    def rvs(self, random_state: np.random.Generator, **own: Array) -> Array:
        """Both add up jumps that come at Poisson times. It draws the time of the first."""
        log_zero = self.counts.log_zero(**own)
        first = np.log1p(random_state.uniform(size=log_zero.shape) * np.expm1(log_zero)) / log_zero
        return np.asarray(self.counts.from_a_jump(np.maximum(1 - first, 0), random_state, **own))


def _quantile(rates: Array, probability: float) -> Array:
    """Of each column's mixture. `rates` rise down the columns, and neighbours are pooled."""
    edges = tail_strata(len(rates))
    edges = edges if probability < 0.5 else len(rates) - edges[::-1]
    shares = np.diff(edges) / len(rates)
    rates = np.add.reduceat(rates, edges[:-1]) / np.diff(edges)[:, None]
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
