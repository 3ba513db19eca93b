"""A posterior over a few parameters, with any others integrated out."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

type Draws = Mapping[str, np.ndarray]

_POINTS_PER_BLOCK = 1000


def columns(draws: Draws) -> np.ndarray:
    return np.column_stack([values.reshape(len(values), -1) for values in draws.values()])


def column_names(draws: Draws) -> np.ndarray:
    return np.repeat(list(draws), [values[0].size for values in draws.values()])


@dataclass(frozen=True, eq=False)
class Integrated:
    """At each point: the likelihood with some variables integrated out, and their moments."""

    log_likelihood: np.ndarray
    means: Draws
    variances: Draws


@dataclass(frozen=True, eq=False)
class Evaluated:
    """At each point: the likelihood, and each compared quantity's mean and variance."""

    names: np.ndarray
    log_likelihood: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def moments(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = weights @ self.means / weights.sum()
        return mean, np.sqrt(weights @ self.squares_about(mean) / weights.sum())

    def squares_about(self, mean: np.ndarray) -> np.ndarray:
        return (self.means - mean) ** 2 + self.variances


@dataclass(frozen=True, eq=False)
class Target:
    prior: Mapping[str, tuple[Any, tuple[int, ...]]]
    """For each variable, the SciPy distribution of its elements, and its shape."""
    log_likelihood: Callable[..., np.ndarray | Integrated]
    compared: Callable[[Draws], Draws] = dict

    @property
    def marginals(self) -> list[Any]:
        """The prior of each column of a point."""
        return [each for each, shape in self.prior.values() for _ in range(math.prod(shape))]

    def draw_prior(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.column_stack([each.rvs(count, random_state=rng) for each in self.marginals])

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        return np.sum([p.logpdf(x) for p, x in zip(self.marginals, points.T, strict=True)], axis=0)

    def evaluate(self, points: np.ndarray) -> Evaluated:
        blocks = np.array_split(points, math.ceil(len(points) / _POINTS_PER_BLOCK))
        names, *parts = zip(*map(self._evaluate_block, blocks), strict=True)
        log_likelihood, means, variances = map(np.concatenate, parts)
        # Far out in a proposal's tails, values overflow where the posterior has no mass.
        lost = ~np.isfinite(log_likelihood + (means**4 + variances**2).sum(axis=1))
        log_likelihood[lost], means[lost], variances[lost] = -np.inf, 0, 0
        return Evaluated(names[0], log_likelihood, means, variances)

    def _evaluate_block(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        draws, start = {}, 0
        for name, (_, shape) in self.prior.items():
            draws[name] = points[:, start : start + math.prod(shape)].reshape(-1, *shape)
            start += math.prod(shape)
        found, compared = self.log_likelihood(**draws), self.compared(draws)
        if not isinstance(found, Integrated):
            found = Integrated(found, {}, {})
        means = {**compared, **found.means}
        variances = {name: np.zeros_like(values) for name, values in compared.items()}
        variances |= found.variances
        return column_names(means), found.log_likelihood, columns(means), columns(variances)
