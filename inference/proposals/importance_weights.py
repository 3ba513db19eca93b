"""Importance weights: smoothing, diagnostics, evidence and resampling."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import Evidence
from posterity.numerics.arrays import Array
from posterity.numerics.pareto import smoothed
from posterity.numerics.structs import struct

LARGEST_PARETO_K = 0.7
LEAST_ESS = 400
NO_WEIGHT = 1e-200  # a point this light may hold values that overflow
_EVEN_TAIL = 0.3  # mean log excess of the largest weights, which is k for a Pareto tail
_EVEN_PEAK = 0.25  # the largest weight over the mean, per √S. A tail with k = ½ gives about ½


@struct
class WeightedPoints:
    """Points u drawn from q, with log p(u, data) − log q(u)."""

    points: Array
    log_ratios: Array

    def __len__(self) -> int:
        return len(self.points)

    def joined(self, other: Self) -> Self:
        ratios = np.concatenate([self.log_ratios, other.log_ratios])
        return type(self)(np.vstack([self.points, other.points]), ratios)

    @cached_property
    def _smoothed(self) -> tuple[Array, float]:
        ratios = self.log_ratios
        if not np.isfinite(ratios).any():
            return np.full(len(self), 1 / len(self)), math.inf
        raw = special.softmax(ratios)
        # The Pareto fit sees only the tail's shape, and reads a plateau with a few slightly
        # higher points as heavy. For nearly even weights Hill's estimate, which sees size, is used.
        tail = np.sort(ratios)[-int(3 * math.sqrt(len(self))) :]
        hill = float(np.mean(tail - tail[0]))
        if hill < _EVEN_TAIL and raw.max() * math.sqrt(len(self)) < _EVEN_PEAK:
            return raw, hill
        log_weights, k = smoothed(np.maximum(ratios - ratios.max(), -700))
        return np.exp(log_weights), k or 0.0

    @property
    def weights(self) -> Array:
        """Pareto-smoothed, and summing to 1."""
        return self._smoothed[0]

    @property
    def pareto_k(self) -> float:
        return self._smoothed[1]

    @property
    def ess(self) -> float:
        return float(1 / (self.weights**2).sum())

    @property
    def evidence(self) -> Evidence:
        log_mean = special.logsumexp(self.log_ratios) - math.log(len(self))
        error = np.exp(self.log_ratios - log_mean).std() / math.sqrt(len(self))
        return Evidence(float(log_mean), float(error), "estimate")

    def tail_check(self) -> Check:
        advice = "The posterior reaches where the approximation does not. Use method 'nuts'."
        return Check.at_most(CheckKind.PARETO_K, self.pareto_k, LARGEST_PARETO_K, advice)


def is_hopeless(ess: float, growth: float, goal: float = LEAST_ESS) -> bool:
    """Whether `growth` times the work would still leave the ESS under half of what it needs."""
    return not ess * growth >= min(goal, LEAST_ESS) / 2


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Positions by systematic resampling, which repeats as few as it can, in random order."""
    marks = (rng.uniform() + np.arange(count)) / count
    edges = np.cumsum(weights)
    return rng.permutation(np.searchsorted(edges, marks * edges[-1]))


def resampled_ess(positions: Array) -> float:
    """The ESS of the weights as they ended up: the number of copies of each point."""
    return float(len(positions) ** 2 / (np.bincount(positions).astype(float) ** 2).sum())


def weighted_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Column means and sds. Rows of no weight may hold anything."""
    values, weights = values[weights > NO_WEIGHT], weights[weights > NO_WEIGHT]
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def weighted_errors(z: Array, weights: Array) -> tuple[Array, Array]:
    """The Monte Carlo errors of the weighted means and sds of standardised columns."""
    parts = weights[:, None] * z, weights[:, None] * (z**2 - 1) / 2
    return np.linalg.norm(parts[0], axis=0), np.linalg.norm(parts[1], axis=0)
