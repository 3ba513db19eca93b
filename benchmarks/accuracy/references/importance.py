"""Adaptive importance sampling, with the prior as a defensive part of every proposal.

The proposal follows the likelihood's power from 0 to 1. The estimate then uses fresh points, whose
weights the prior's share keeps bounded.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from benchmarks.accuracy.references.moments import Moments, UnsureError
from benchmarks.accuracy.references.student_mixture import StudentMixture
from benchmarks.accuracy.references.target import Evaluated, Target

_PRIOR_SHARE = 0.1
_PILOT_ESS, _FITTED_POINTS = 200, 1000
_MOST_PILOTS, _PILOTS_AT_FULL_POWER, _DOUBLINGS = 40, 2, 6
_POWERS = 0.7 ** np.arange(60)


def by_importance(target: Target, rng: np.random.Generator, points: int = 40_000) -> Moments:
    """It doubles the `points` until the errors are small enough."""
    return weigh(target, rng, points)[0]


def weigh(target: Target, rng: np.random.Generator, points: int) -> tuple[Moments, np.ndarray]:
    """With some draws from the posterior."""
    sample, pilot, at_full_power = _draw(target, None, points // 4, rng), max(points // 10, 1500), 0
    for _ in range(_MOST_PILOTS):
        power = next((p for p in _POWERS if _ess(sample.weights(p)) >= _PILOT_ESS), _POWERS[-1])
        proposal = sample.fitted(power, rng)
        if (at_full_power := at_full_power + (power == 1)) == _PILOTS_AT_FULL_POWER:
            break
        sample = _draw(target, proposal, pilot, rng)
    else:
        raise UnsureError("The proposal did not reach the posterior.")
    for doubling in range(_DOUBLINGS):
        sample = _draw(target, proposal, points * 2**doubling, rng)
        if (found := weighted_moments(sample.values, sample.weights(1))).is_precise:
            break
        proposal = sample.fitted(1, rng)
    return found.vouched_for(), rng.choice(sample.points, _FITTED_POINTS, p=sample.weights(1))


def weighted_moments(values: Evaluated, weights: np.ndarray) -> Moments:
    """For weights that sum to 1. The errors are the delta method's."""
    mean, sd = values.moments(weights)
    mean_error = np.sqrt(weights**2 @ (values.means - mean) ** 2) / sd
    sd_error = np.sqrt(weights**2 @ (values.squares_about(mean) / sd**2 - 1) ** 2) / 2
    return Moments(values.names, mean, sd, mean_error, sd_error)


@dataclass(frozen=True, eq=False)
class _Sample:
    points: np.ndarray
    free_points: np.ndarray
    """In unconstrained coordinates."""
    log_prior_ratios: np.ndarray
    """The prior's density over the proposal's."""
    values: Evaluated

    def weights(self, power: float) -> np.ndarray:
        return special.softmax(self.log_prior_ratios + power * self.values.log_likelihood)

    def fitted(self, power: float, rng: np.random.Generator) -> StudentMixture:
        chosen = rng.choice(self.free_points, _FITTED_POINTS, p=self.weights(power))
        return StudentMixture.fitted(chosen, rng)


def _draw(
    target: Target, mixture: StudentMixture | None, count: int, rng: np.random.Generator
) -> _Sample:
    supports = [marginal.support() for marginal in target.marginals]
    points = target.draw_prior(count if mixture is None else round(_PRIOR_SHARE * count), rng)
    free = np.column_stack(list(map(_freed, points.T, supports)))
    if mixture is None:
        return _Sample(points, free, np.zeros(count), target.evaluate(points))
    free = np.vstack([free, mixture.draw(count - len(free), rng)])
    points, log_jacobian = bounded(free, supports)
    excess = mixture.log_density(free) - target.log_prior(points) - log_jacobian
    ratios = -np.logaddexp(np.log(_PRIOR_SHARE), np.log(1 - _PRIOR_SHARE) + excess)
    ratios[~np.isfinite(excess)] = -np.inf
    return _Sample(points, free, ratios, target.evaluate(points))


def _freed(values: np.ndarray, support: tuple[float, float]) -> np.ndarray:
    low, high = support
    if np.isfinite(high):
        return special.logit((values - low) / (high - low))
    return np.log(values - low) if np.isfinite(low) else values


def bounded(free: np.ndarray, supports: list[tuple[float, float]]) -> tuple[np.ndarray, ...]:
    """The inverse of `_freed` for every column, and its log Jacobian."""
    points, log_jacobian = free.copy(), np.zeros(len(free))
    for column, (low, high) in zip(points.T, supports, strict=True):
        if np.isfinite(high):
            log_jacobian += np.log(high - low) + 2 * special.log_expit(column) - column
            column[:] = low + (high - low) * special.expit(column)
        elif np.isfinite(low):
            log_jacobian += column
            column[:] = low + np.exp(column)
    return points, log_jacobian


def _ess(weights: np.ndarray) -> float:
    return float(1 / (weights @ weights))
