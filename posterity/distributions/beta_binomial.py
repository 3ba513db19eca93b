"""The beta-binomial, as `from_scipy` takes it. SciPy's cdf adds up every count, a row at a time."""

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array

_MOST_TERMS, _NODES = 100, 24


class BetaBinomialCounts:
    def mean(self, trials: Array, a: Array, b: Array) -> Array:
        return np.asarray(trials * a / (a + b))

    def var(self, trials: Array, a: Array, b: Array) -> Array:
        return np.asarray(self.mean(trials, a, b) * b / (a + b) * (a + b + trials) / (a + b + 1))

    def logpmf(self, y: Array, trials: Array, a: Array, b: Array) -> Array:
        ways = -special.betaln(y + 1, trials - y + 1) - np.log1p(trials)
        return np.asarray(ways + special.betaln(y + a, trials - y + b) - special.betaln(a, b))

    def cdf(self, y: Array, trials: Array, a: Array, b: Array) -> Array:
        """From the nearer end. The failures are beta-binomial too."""
        is_high = 2 * y >= trials
        last = np.where(is_high, trials - y - 1, y)
        own = np.broadcast_arrays(last, trials, np.where(is_high, b, a), np.where(is_high, a, b))
        tail, is_long = np.zeros(own[0].shape), own[0] > _MOST_TERMS
        for at, way in ((is_long, _by_quadrature), (~is_long & (last >= 0), self._by_terms)):
            tail[at] = way(*(each[at] for each in own))
        return np.where(is_high, 1 - tail, tail).clip(0, 1)

    def _by_terms(self, y: Array, trials: Array, a: Array, b: Array) -> Array:
        total = term = np.exp(special.betaln(a, trials + b) - special.betaln(a, b))
        for k in range(int(y.max(initial=0))):
            term = term * (k < y) * (trials - k) * (k + a) / (k + 1)
            term /= np.maximum(trials - k - 1, 1) + b
            total = total + term
        return np.asarray(total)

    def rvs(self, trials: Array, a: Array, b: Array, random_state: np.random.Generator) -> Array:
        return np.asarray(random_state.binomial(trials.astype(np.int64), random_state.beta(a, b)))


def _by_quadrature(y: Array, trials: Array, a: Array, b: Array) -> Array:
    """The cdf is P(p < q), where p ~ Beta(a, b) and q ~ Beta(y + 1, trials − y).

    The nodes lie over the narrower of their logits, which is nearly Gaussian.
    """
    c, d = y + 1, trials - y
    over_p = 1 / a + 1 / b < 1 / c + 1 / d
    a, b, c, d = np.where(over_p, [c, d, a, b], [a, b, c, d])
    total, mass, sd = 0.0, 0.0, np.sqrt(1 / c + 1 / d)
    for node, weight in zip(*np.polynomial.hermite_e.hermegauss(_NODES), strict=True):
        step = np.log1p(c / (c + d) * np.expm1(node * sd))
        density = weight * np.exp(node**2 / 2 + c * node * sd - (c + d) * step)
        total += density * special.betainc(a, b, special.expit(np.log(c / d) + node * sd))
        mass += density
    return np.where(over_p, 1 - total / mass, total / mass)
