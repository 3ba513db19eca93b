"""From 10 to 200 parameters, with too few rows to make the posterior Gaussian."""

from functools import partial

import numpy as np
from scipy import special, stats

import posterity as po
from benchmarks.accuracy.problem import Problem
from benchmarks.accuracy.references.chains import CHAINS, by_chains
from benchmarks.accuracy.references.grid import on_grid
from benchmarks.accuracy.references.moments import Moments
from benchmarks.accuracy.references.target import Draws, Target
from posterity import models, priors


def _size(rng: np.random.Generator, fewest: int, most: int) -> int:
    return round(stats.loguniform(fewest, most).rvs(random_state=rng))


def _design(rows: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """An intercept, and inputs that share a factor."""
    inputs = rng.normal(size=(rows, size - 1)) + rng.uniform(0, 1) * rng.normal(size=(rows, 1))
    return np.column_stack([np.ones(rows), inputs])


def _table(design: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{i:03}": column for i, column in enumerate(design.T[1:])} | {"y": y}


def wide_labels(rng: np.random.Generator) -> Problem:
    """With two to four rows for each coefficient, the classes are mostly separable."""
    size = _size(rng, 10, 80)
    design = _design(round(size * rng.uniform(2, 4)), size, rng)
    y = rng.binomial(1, special.expit(design @ rng.normal(0, 2 / np.sqrt(size), size)))
    y[:2] = 0, 1
    signed = design * (2 * y[:, None] - 1)

    def log_density(coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        agrees = 1 / (1 + np.exp(-coef @ signed.T))
        return np.log(agrees).sum(axis=1) - (coef**2).sum(axis=1) / 2, (1 - agrees) @ signed - coef

    prior, starts = priors.Normal(0, 1), rng.normal(0, 0.3, (CHAINS, size))
    model = models.LogisticRegression("y ~ .", coef=prior, intercept=prior)
    reference = partial(by_chains, log_density, starts, lambda points: {"coef": points})
    return Problem(partial(po.fit, model, _table(design, y)), reference)


def wide_lasso(rng: np.random.Generator) -> Problem:
    """A kink in every coefficient's prior, and about as many rows as coefficients."""
    size, scale, log_noise_sd = _size(rng, 10, 40), 0.5, 0.5
    design = _design(round(size * rng.uniform(0.8, 2)), size, rng)
    y = rng.normal(design @ (rng.normal(0, 2, size) * (rng.random(size) < 0.2)))

    def log_density(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef, log_noise = points[:, :-1], points[:, -1]
        residuals, precision = y - coef @ design.T, np.exp(-2 * log_noise)
        squares = precision * (residuals**2).sum(axis=1)
        value = -len(y) * log_noise - squares / 2 - np.abs(coef).sum(axis=1) / scale
        by_coef = precision[:, None] * residuals @ design - np.sign(coef) / scale
        by_noise = squares - len(y) - log_noise / log_noise_sd**2
        return value - (log_noise / log_noise_sd) ** 2 / 2, np.column_stack([by_coef, by_noise])

    def compared(points: np.ndarray) -> Draws:
        return {"coef": points[:, :-1], "noise_sd": np.exp(points[:, -1])}

    starts = rng.normal(0, 0.3, (CHAINS, size + 1)) + np.append(np.zeros(size), np.log(y.std()))
    prior, noise = priors.Laplace(0, scale), priors.LogNormal(0, log_noise_sd)
    model = models.LinearRegression("y ~ .", coef=prior, intercept=prior, noise_sd=noise)
    reference = partial(by_chains, log_density, starts, compared)
    return Problem(partial(po.fit, model, _table(design, y)), reference)


def many_rates(rng: np.random.Generator) -> Problem:
    """A log rate for each of up to 200 levels, many with no event. Each has its own integral."""
    size, rows_each = _size(rng, 50, 200), 2
    y = rng.poisson(np.exp(rng.normal(rng.uniform(-1, 2), 1, size)), (rows_each, size))

    def level(total: int) -> Moments:
        prior = {"coef": (stats.norm(0, 2.5), ())}
        target = Target(prior, lambda coef: total * coef - rows_each * np.exp(coef))
        axis = np.log((total + 1) / rows_each) + np.linspace(-20, 20, 801) / np.sqrt(total + 1)
        return on_grid(target, axis)

    def reference(_: np.random.Generator) -> Moments:
        by_total = {total: level(total) for total in set(y.sum(axis=0))}
        return Moments.joined([by_total[total] for total in y.sum(axis=0)])

    table = {"g": [f"g{code:03}" for code in range(size)] * rows_each, "y": y.ravel()}
    model = models.PoissonRegression("y ~ 0 + g", coef=priors.Normal(0, 2.5))
    return Problem(partial(po.fit, model, table), reference)
