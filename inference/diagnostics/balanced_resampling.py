"""Resampled draws whose sds are those of the weighted points.

A proposal visits far tails and rare modes much more often than the posterior does. So the weighted
points may give an sd precisely, even where one or two of the resampled draws would decide it.
"""

from typing import Self

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import ROUGH_SD, Posterior, varying
from posterity.core.variables import effect_count
from posterity.densities.mode import Mode
from posterity.inference.diagnostics.reweighting import LARGEST_SD_CHANGE
from posterity.inference.diagnostics.tails import checked_quantities, sd_error_check
from posterity.inference.proposals.copula import copula_proposal
from posterity.inference.proposals.importance_weights import (
    NO_WEIGHT,
    WeightedPoints,
    resample,
    weighted_errors,
)
from posterity.inference.proposals.student_t import Mixture, Proposal, StudentMixture
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.problems.problem import Problem

_TRIES, _CLOSE, _NEAR = 16, 0.02, 2 / 3
_DF, _SHARES = 5, np.array([0.8, 0.2])
# The resampling check adds this many Monte Carlo errors. If resampling changes no sd, it then fails
# exactly where the check of those errors does.
_ERRORS = LARGEST_SD_CHANGE / ROUGH_SD


@struct
class Balanced:
    """A resample. Its errors and changes are relative, with one for each sd that is checked."""

    chosen: Array
    errors: Array
    """Monte Carlo errors of the weighted sds."""
    changes: Array
    """The differences between the weighted sds and those of the chosen points."""

    @classmethod
    def of(
        cls, problem: Problem, sample: WeightedPoints, draws: int, rng: np.random.Generator
    ) -> Self:
        """The best of a few systematic samples, stratified by distance from the centre."""
        used, weights, z = _standardised(problem, sample)
        errors = weighted_errors(z, weights)[1]
        outwards, tries = np.argsort(np.abs(z).max(axis=1, initial=0)), []
        for _ in range(_TRIES):
            chosen = outwards[resample(weights[outwards], draws, rng)]
            tries.append(cls(used[chosen], errors, np.abs(z[chosen].std(axis=0) - 1)))
            if (tries[-1].changes <= _CLOSE).all():
                break
        return min(tries, key=lambda each: each._doubt)

    @property
    def _doubt(self) -> float:
        return float((self.changes + _ERRORS * self.errors).max(initial=0))

    def checks(self, limit: float) -> tuple[Check, ...]:
        if not (error := sd_error_check(self.errors.max(initial=0), limit)).passed:
            return (error,)
        return error, resampling_check(self._doubt)


def resampling_check(change: float) -> Check:
    advice = (
        "A far tail or a rare mode sets an sd, and the draws are too few to give it its share. "
        "Read the intervals, ask for more draws, or give firmer priors."
    )
    return Check.at_most(CheckKind.SD_RESAMPLING, change, LARGEST_SD_CHANGE, advice)


def sd_error_limit(problem: Problem) -> float:
    """Halved with group effects, where a weighted sd can be twice as far off as its error says.

    Those sds are set at the wide end of a funnel, which a proposal seldom visits.
    """
    return ROUGH_SD / 2 if has_funnel(problem) else ROUGH_SD


def has_funnel(problem: Problem) -> bool:
    return problem.density.geometry.may_have_funnel or effect_count(problem.variables) > 0


def lacks_only_draws(posterior: Posterior) -> bool:
    """Whether its weights are sound, but its draws are too few to reproduce their sds."""
    only_resampling = posterior.failed - {CheckKind.SD_BEYOND} == {CheckKind.SD_RESAMPLING}
    return only_resampling and posterior.measured(CheckKind.SD_ERROR) <= ROUGH_SD / 2


def is_settled(posterior: Posterior) -> bool:
    """Whether its verdict is the best that a larger importance sample could give."""
    return posterior.ok or lacks_only_draws(posterior)


def is_near_limits(posterior: Posterior) -> bool:
    """Whether a check of its sds came so near to failing that it may have passed by luck."""
    limits = {CheckKind.SD_ERROR: ROUGH_SD, CheckKind.SD_BEYOND: LARGEST_SD_CHANGE}
    return any(posterior.measured(kind) > _NEAR * limit for kind, limit in limits.items())


def tail_proposal(
    problem: Problem, sample: WeightedPoints, modes: list[Mode], rng: np.random.Generator
) -> Proposal:
    """Fitted half to p(u) and half to p(u)·z², which is about the best for estimating variances."""
    used, weights, z = _standardised(problem, sample)
    far = weights * (z**2).max(axis=1)
    plain = StudentMixture.around(modes, _DF)
    copula = copula_proposal(sample.points[used], (weights + far / far.sum()) / 2, plain, rng)
    return Mixture([copula, plain], _SHARES)


def _standardised(problem: Problem, sample: WeightedPoints) -> tuple[Array, Array, Array]:
    """The positions of the points that have weight, their weights, and their values in sds."""
    used = np.flatnonzero(sample.weights > NO_WEIGHT)
    weights, values = sample.weights[used], checked_quantities(problem, sample.points[used])
    z = (values - weights @ values)[:, varying(values)]
    return used, weights, z / np.sqrt(weights @ z**2)
