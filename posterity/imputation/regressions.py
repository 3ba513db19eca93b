"""The regression of one column on the others. Each call is a Gibbs step, so it takes no search.

Classes have logistic regressions, which Pólya-Gamma weights make Gaussian (Polson, Scott and
Windle, 2013). A number gets the residual of a row that has a like prediction.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from posterity.imputation.columns import Column
from posterity.numerics.arrays import Array

_MULTIPLIED, _EXPECTED_PRODUCTS, _PRODUCT_PRECISION = 20, 5, 4.0
_LEAST_PRECISION = 0.04
_LEAST_DONORS, _SMOOTHING = 10, 0.3
_SERIES = (np.pi * (2 * np.arange(4) + 1)) ** 2


class Predictors(NamedTuple):
    x: Array
    """Centred on the fitted rows, with the likeliest columns first."""
    factors: Array
    """The first columns, held within the fitted range so that their products cannot run off."""
    groups: Array | None

    @classmethod
    def of(cls, x: Array, groups: Array | None, fitted: Array) -> "Predictors":
        centre = fitted.mean(axis=0)
        x, seen = x - centre, (fitted - centre)[:, :_MULTIPLIED].clip(-3, 3)
        return cls(x, x[:, :_MULTIPLIED].clip(seen.min(axis=0), seen.max(axis=0)), groups)

    def take(self, rows: Array) -> "Predictors":
        groups = None if self.groups is None else self.groups[rows]
        return Predictors(self.x[rows], self.factors[rows], groups)


class Linear:
    """Intercepts, slopes under Cauchy priors, a few products of two columns, and group effects."""

    def __init__(self, like: Predictors, information: float, offered: int, stages: int = 1) -> None:
        self.intercepts, self._slopes = np.zeros(stages), np.zeros(like.x.shape[1])
        self._slopes[:5] = 0.3  # under a narrow prior, a slope leaves 0 slowly
        self._pairs = np.array(np.triu_indices(like.factors.shape[1]))
        self._chosen, self._products = self._pairs[:, :0], np.zeros(0)
        self._effects = np.zeros(0 if like.groups is None else like.groups.max() + 1)
        self._effect_precision = 1.0
        # With ten rows for each column it hardly shrinks. With one, it keeps only clear slopes.
        self._prior_variance = min(information**2 / (50 * max(offered, 1) ** 3), 1)
        self._most_products = int(information / 8)

    def __call__(self, at: Predictors) -> Array:
        """η without its intercept."""
        eta = at.x @ self._slopes + self._multiplied(at) @ self._products
        return np.asarray(eta if at.groups is None else eta + self._effects[at.groups])

    def _multiplied(self, at: Predictors) -> Array:
        """Beyond the fitted range, a product goes on along its tangent."""
        a, b = (at.factors[:, each] for each in self._chosen)
        return np.asarray(a * at.x[:, self._chosen[1]] + b * at.x[:, self._chosen[0]] - a * b)

    def draw(
        self, at: Predictors, z: Array, w: Array, stage: Array, rng: np.random.Generator
    ) -> None:
        """All parameters, given z ~ N(intercepts[stage] + η, 1/w)."""
        self._products[:] = 0
        self._choose_products(at, z - self(at), w, rng)
        x = np.hstack([np.eye(len(self.intercepts))[stage], at.x, self._multiplied(at)])
        sizes = len(self.intercepts), len(self._slopes), self._chosen.shape[1]
        precisions = np.repeat([_LEAST_PRECISION, _LEAST_PRECISION, _PRODUCT_PRECISION], sizes)
        mixing = rng.exponential(2 / (self._prior_variance + self._slopes**2))
        precisions[sizes[0] : sizes[0] + sizes[1]] += mixing
        weighted = x * w[:, None]
        gram, target = weighted.T @ x + np.diag(precisions), z @ weighted
        if (groups := at.groups) is not None:  # their effects are integrated out, then drawn
            members = membership(groups, len(self._effects))
            sums, totals, own = members @ weighted, members @ (w * z), members @ w
            spread = 1 / (own + self._effect_precision)
            gram, target = gram - (sums.T * spread) @ sums, target - (spread * totals) @ sums
        root = np.linalg.cholesky(gram)
        noisy = target + root @ rng.standard_normal(len(root))
        coef = linalg.cho_solve((root, True), noisy, check_finite=False)
        self.intercepts, self._slopes, self._products = np.split(coef, np.cumsum(sizes[:2]))
        if groups is not None:
            self._effects = rng.normal(spread * (totals - sums @ coef), np.sqrt(spread))
            seen = self._effects[own > 0]
            self._effect_precision = rng.chisquare(len(seen) + 1) / (seen @ seen + 0.1)

    def _choose_products(
        self, at: Predictors, left: Array, w: Array, rng: np.random.Generator
    ) -> None:
        """Each is in with its posterior probability, by a score test on what the rest has left."""
        scores, (i, j) = w * (left - w @ left / w.sum()), self._pairs
        scored, squares = at.factors * scores[:, None], at.factors**2
        z2 = (scored.T @ at.factors)[i, j] ** 2 / (((scored**2).T @ squares)[i, j] + 1e-12)
        gain = ((squares.T * w) @ squares)[i, j] / _PRODUCT_PRECISION
        prior = np.log(_EXPECTED_PRODUCTS / max(len(i), _EXPECTED_PRODUCTS))
        odds = prior + (z2 * gain / (1 + gain) - np.log1p(gain)) / 2 + rng.logistic(size=len(i))
        best = np.argsort(-odds)[: self._most_products]
        self._chosen = self._pairs[:, best[odds[best] > 0]]

    def draw_logistic(
        self,
        at: Predictors,
        y: Array,
        offset: Array | float,
        stage: Array,
        rng: np.random.Generator,
    ) -> None:
        eta = np.abs(self.intercepts[stage] + self(at) + offset) + 1e-6
        # Pólya-Gamma is a series of exponentials. Its later terms are replaced by their mean.
        terms = 2 / (_SERIES + eta[:, None] ** 2)
        w = np.tanh(eta / 2) / (2 * eta) + np.vecdot(terms, rng.exponential(size=terms.shape) - 1)
        self.draw(at, (y - 0.5) / w - offset, w, stage, rng)


class Numbers:
    def __init__(self, column: Column, like: Predictors, y: Array, offered: int) -> None:
        self._column, self._linear, self._variance = column, Linear(like, len(y), offered), 1.0

    def draw(self, at: Predictors, y: Array, rng: np.random.Generator) -> None:
        z, count = self._column.features(y)[:, 0], len(y)
        self._linear.draw(at, z, np.full(count, 1 / self._variance), np.zeros(count, int), rng)
        eta = self._linear(at)
        left = z - eta - self._linear.intercepts
        self._variance = (left @ left + 1 / count) / rng.chisquare(count) + 1e-7
        order = np.argsort(eta + 1e-9 * rng.random(count))  # ties must not follow the table's order
        # The weights are a Bayesian bootstrap, since the residuals' distribution is uncertain too.
        self._donors = eta[order], left[order], y[order], np.cumsum(rng.exponential(size=count))

    def _residuals(self, at: Predictors, y: Array) -> Array:
        return np.asarray(
            self._column.features(y)[:, 0] - self._linear(at) - self._linear.intercepts
        )

    def log_density(self, at: Predictors, y: Array) -> Array:
        """Of Gaussian noise, up to a constant."""
        return np.asarray(-(self._residuals(at, y) ** 2) / (2 * self._variance))

    def misfit(self, at: Predictors, y: Array) -> float:
        """Score tests for skewed noise and for uneven noise. Their sum is about 5 with neither."""
        e = self._residuals(at, y)
        e = (e - e.mean()) / e.std()
        x = np.column_stack([np.ones(len(e)), self._linear(at), at.factors[:, :3]])
        uneven = x @ np.linalg.lstsq(x, e**2 - 1)[0]
        return float(len(e) * np.mean(e**3) ** 2 / 6 + uneven @ uneven / 2)

    def sample(self, at: Predictors, rng: np.random.Generator, is_open: bool) -> Array:
        eta, (known, left, y, ends) = self._linear(at), self._donors
        width = min(max(_LEAST_DONORS, round(2 * len(y) ** 0.5)), len(y))
        first = (np.searchsorted(known, eta) - width // 2).clip(0, len(y) - width)
        donors = np.searchsorted(
            ends, rng.uniform(np.append(0, ends)[first], ends[first + width - 1])
        )
        smooth = rng.normal(0, _SMOOTHING * self._variance**0.5, len(eta))
        noise = (1 - _SMOOTHING**2) ** 0.5 * left[donors] + smooth
        standard = self._linear.intercepts + eta + noise
        values = self._column.possible(standard, is_open, rng.random(len(eta)))
        return np.where(np.isin(y[donors], self._column.bounds), y[donors], values)


class Unordered:
    """Softmax regression, in which the commonest level has η = 0."""

    def __init__(self, column: Column, like: Predictors, y: Array, offered: int) -> None:
        counts = (y[:, None] == column.levels).sum(axis=0)
        order = np.argsort(-counts, kind="stable")
        self._levels = column.levels[order]
        self._linears = [Linear(like, n * (1 - n / len(y)), offered) for n in counts[order[1:]]]
        for linear, count in zip(self._linears, counts[order[1:]], strict=True):
            linear.intercepts += np.log((count + 0.5) / counts.max())

    def _etas(self, at: Predictors) -> Array:
        return np.array(
            [np.zeros(len(at.x)), *(each.intercepts + each(at) for each in self._linears)]
        )

    def draw(self, at: Predictors, y: Array, rng: np.random.Generator) -> None:
        etas = self._etas(at)
        for k, linear in [*enumerate(self._linears, 1)] * 2:
            etas[k] = -np.inf
            top = etas.max(axis=0)
            others = top + np.log(np.exp(etas - top).sum(axis=0))
            linear.draw_logistic(at, y == self._levels[k], -others, np.zeros(len(y), int), rng)
            etas[k] = linear.intercepts + linear(at)

    def sample(self, at: Predictors, rng: np.random.Generator, is_open: bool) -> Array:
        return np.asarray(self._levels[chosen(self._etas(at), rng)])


class Ordered:
    """A row passes each level in turn or stops there, and the levels share their slopes."""

    def __init__(self, column: Column, like: Predictors, y: Array, offered: int) -> None:
        self._levels = column.levels
        self._linear = Linear(like, len(y) / 3, offered, len(self._levels) - 1)

    def draw(self, at: Predictors, y: Array, rng: np.random.Generator) -> None:
        rows, stage = np.nonzero(y[:, None] >= self._levels[:-1])
        reached, passes = at.take(rows), y[rows] > self._levels[stage]
        for _ in range(3):
            self._linear.draw_logistic(reached, passes, 0.0, stage, rng)

    def sample(self, at: Predictors, rng: np.random.Generator, is_open: bool) -> Array:
        chances = special.expit(self._linear.intercepts[:, None] + self._linear(at))
        passed = (rng.random(chances.shape) < chances).cumprod(axis=0).sum(axis=0)
        return np.asarray(self._levels[passed])


def chosen(log_weights: Array, rng: np.random.Generator) -> Array:
    """One position along the first axis, in proportion to the weights."""
    return np.asarray((log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0))


def membership(groups: Array, count: int) -> sparse.csc_array:
    """(groups, rows): it sums rows within each group."""
    ones = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(ones, (count, len(groups)))
