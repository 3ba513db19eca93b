"""Group intercepts of counts and labels, integrated out by adaptive Gauss–Hermite quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from benchmarks.accuracy.references.importance import weigh
from benchmarks.accuracy.references.moments import Moments
from benchmarks.accuracy.references.target import Integrated, Target

_NODES, _NEWTON_STEPS = 11, 4
_POINTS, _AUDITED, _LONGEST_STEP = 10_000, 200, 2.0


@dataclass(frozen=True)
class Canonical:
    """A family whose log-likelihood is y·η − cumulant(η)."""

    cumulant: Callable[[np.ndarray], np.ndarray]
    mean: Callable[[np.ndarray], np.ndarray]
    variance: Callable[[np.ndarray], np.ndarray]
    """Given the mean."""
    rough_eta: Callable[[np.ndarray], np.ndarray]


POISSON = Canonical(np.exp, np.exp, lambda mean: mean, lambda y: np.log(y + 0.5))
BERNOULLI = Canonical(
    lambda eta: np.log(1 + np.exp(eta)),
    lambda eta: 1 / (1 + np.exp(-eta)),
    lambda mean: mean * (1 - mean),
    lambda y: 2.0 * y - 1,
)


@dataclass(frozen=True, eq=False)
class GroupIntercepts:
    """The likelihood of η = design·coef + effect, where each effect is N(0, group_sd²)."""

    family: Canonical
    design: np.ndarray
    y: np.ndarray
    members: np.ndarray
    """(rows, groups)"""
    nodes: int = _NODES
    newton_steps: int = _NEWTON_STEPS

    def __call__(self, coef: np.ndarray, group_sd: np.ndarray) -> Integrated:
        fixed, members = coef @ self.design.T, self.members
        centre, width = self._peaks(fixed, group_sd**-2)
        z, weights = special.roots_hermitenorm(self.nodes)
        effects = centre + width * z[:, None, None]
        parts = effects * (self.y @ members) - (effects / group_sd) ** 2 / 2
        for node, effect in enumerate(effects):
            parts[node] -= self.family.cumulant(fixed + effect @ members.T) @ members
        peak = parts.max(axis=0)
        masses = np.exp(parts - peak) * (weights * np.exp(z**2 / 2))[:, None, None]
        total, first, second = np.tensordot([z**0, z, z**2], masses, 1)
        value = fixed @ self.y + (peak + np.log(total * width / group_sd)).sum(axis=1)
        mean, variance = first / total, second / total - (first / total) ** 2
        return Integrated(
            value, {"g_effect": centre + width * mean}, {"g_effect": width**2 * variance}
        )

    def finer(self, times: int) -> Self:
        return replace(self, nodes=times * self.nodes, newton_steps=times * self.newton_steps)

    def _peaks(self, fixed: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each effect's mode, and the sd of the Gaussian there."""
        family, members, rough = self.family, self.members, self.family.rough_eta(self.y)
        weights = family.variance(family.mean(rough))
        effect = (weights * (rough - fixed)) @ members / (weights @ members + precision)
        for _ in range(self.newton_steps):
            mean = family.mean(fixed + effect @ members.T)
            curvature = family.variance(mean) @ members + precision
            step = ((self.y - mean) @ members - precision * effect) / curvature
            effect += step.clip(-_LONGEST_STEP, _LONGEST_STEP)
        return effect, curvature**-0.5


def by_nested_quadrature(target: Target, rng: np.random.Generator) -> Moments:
    """Weighing, with a finer rule and more points for as long as the errors are too large."""
    rule = target.log_likelihood
    assert isinstance(rule, GroupIntercepts)
    for effort in 1, 2, 4:
        finer = rule.finer(effort)
        if (found := _audited(target, finer, effort * _POINTS, rng)).is_precise:
            break
    return found.vouched_for()


def _audited(
    target: Target, rule: GroupIntercepts, points: int, rng: np.random.Generator
) -> Moments:
    """The errors include what a far finer rule changes at some posterior draws."""
    found, draws = weigh(replace(target, log_likelihood=rule), rng, points)
    used, true = (
        replace(target, log_likelihood=r).evaluate(draws[:_AUDITED]) for r in (rule, rule.finer(4))
    )
    corrected = true.moments(special.softmax(true.log_likelihood - used.log_likelihood))
    mean_bias, sd_bias = np.subtract(corrected, used.moments(np.ones(_AUDITED))) / found.sd
    return replace(
        found,
        mean_error=np.hypot(found.mean_error, mean_bias),
        sd_error=np.hypot(found.sd_error, sd_bias),
    )
