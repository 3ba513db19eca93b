"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import one_of, whole_number
from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.inference.collapsing import on_marginal
from posterity.inference.diagnostics.balanced_resampling import (
    Balanced,
    has_funnel,
    is_near_limits,
    is_settled,
    sd_error_limit,
    tail_proposal,
)
from posterity.inference.diagnostics.tails import largest_sd_error, sd_error_check, with_tail_checks
from posterity.inference.limits.memory import refuse_past
from posterity.inference.optimise.modes import find_modes, overlap_checks, with_rivals
from posterity.inference.proposals.adaptation import (
    LARGEST_COPULA,
    PILOT,
    Sampler,
    adapt,
    filled,
    sampler_of,
)
from posterity.inference.proposals.importance_weights import (
    LEAST_ESS,
    WeightedPoints,
    is_hopeless,
    resample,
    resampled_ess,
)
from posterity.inference.proposals.student_t import StudentMixture
from posterity.numerics.arrays import Array
from posterity.problems.problem import Engine, Problem

_SURPLUS = 1.25  # with some points to spare, resampling repeats few
_FEW = 12  # parameters. With so few, a further sample costs little and follows any shape
_CURED_BY_REFITTING = {
    CheckKind.PARETO_K,
    CheckKind.SD_ERROR,
    CheckKind.SD_RESAMPLING,
    CheckKind.SD_BEYOND,
}


@dataclass(frozen=True)
class Importance(Engine):
    """Draws from a proposal, weights the draws, and resamples them.

    `proposal` is an adapted Student-t at each mode, the Laplace Gaussian, or the prior. Where the
    Student-t fits poorly, a copula takes its place.
    It proposes a quarter more points than `draws`, then more, up to `budget` times `draws`,
    until the ESS is `ess` or half of `draws`. If only the tails are then in doubt, it refits the
    proposal to them, and draws a larger sample.
    """

    proposal: Literal["student-t", "gaussian", "prior"] = "student-t"
    ess: int = 1000
    budget: int = 16
    name = "importance"
    most_parameters = 3000  # the draws that adapt the proposal are then 1.4 GB

    def __post_init__(self) -> None:
        one_of("proposal", self.proposal, "student-t", "gaussian", "prior")
        whole_number("ess", self.ess)
        whole_number("budget", self.budget, most=1000)

    @on_marginal
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if self.proposal == "prior":
            sampler = _from_prior(problem.density, rng)
            return _Run(self, problem, [], draws, rng).finish(sampler, sampler(PILOT))
        refuse_past(self.most_parameters, problem.density, "Importance sampling")
        modes = find_modes(problem.density, rng)
        return with_rivals(self.from_modes(problem, modes, draws, rng), problem.density, modes)

    def from_modes(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        density, run = problem.density, _Run(self, problem, modes, draws, rng)
        if self.proposal == "gaussian":
            sampler = sampler_of(StudentMixture.around(modes, math.inf), density, rng)
            found = run.finish(sampler, sampler(PILOT))
        else:
            found = run.finish(*adapt(density, modes, run.least_points, rng))
        checks = *density.proposal_checks(found.draws), *overlap_checks(density, modes, rng)
        return found.with_checks(*checks)


class _Run:
    """From a proposal to checked draws."""

    def __init__(
        self,
        engine: Importance,
        problem: Problem,
        modes: list[Mode],
        draws: int,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._modes, self._draws, self._rng = problem, modes, draws, rng
        density = problem.density
        self._goal, self._slow = min(engine.ess, draws / 2), density.geometry.slow_values
        self.least_points = math.ceil(_SURPLUS * (self._goal if self._slow else draws))
        self._most_points = engine.budget * max(draws, PILOT)
        adapts = engine.proposal == "student-t" and not density.is_known_mixture
        self._may_refit = adapts and density.size <= LARGEST_COPULA

    def finish(self, sampler: Sampler, sample: WeightedPoints) -> Posterior:
        sample, most = filled(sample, sampler, self.least_points), self._most_points
        while True:
            chosen = resample(sample.weights, self._draws, self._rng)
            hopeless = is_hopeless(sample.ess, most / len(sample), self._goal)
            if resampled_ess(chosen) >= self._goal or hopeless or len(sample) >= most:
                break
            sample = filled(sample, sampler, min(2 * len(sample), most))
        if (found := self._resampled(sample, chosen)).ok:
            error = largest_sd_error(found, self._problem, sample.points[chosen])
            check = sd_error_check(error, sd_error_limit(self._problem))
            if check.passed and len(self._modes) <= 1:
                found = self._with_tail_checks(found, sample, chosen, [check])
            else:  # the draws alone cannot vouch for their sds
                found = self._balanced(sample)
        return self._refitted(found, sample) if self._may_refit else found

    def _refitted(self, first: Posterior, sample: WeightedPoints) -> Posterior:
        """After a near miss or a narrow pass, fresh samples from proposals aimed at the tails.

        A large sample may be the first to reach a far shelf, such as an sd near 0. Its few points
        there take large weights, which fail a check and show the next proposal where to go.
        """
        density, found = self._problem.density, first
        confirms = density.size <= _FEW and not self._slow
        # A rewritten model's scales have long tails towards 0, which a first sample may just miss.
        doubtful = confirms and (bool(self._problem.rewrites) or is_near_limits(first))
        if is_settled(first) and not doubtful:
            return first
        most = self._most_points
        if density.size > _FEW and has_funnel(self._problem):  # chains follow a deep one sooner
            most = min(most, 2 * self.least_points)
        while found.failed <= _CURED_BY_REFITTING and len(sample) < most:
            proposal = tail_proposal(self._problem, sample, self._modes, self._rng)
            sample = sampler_of(proposal, density, self._rng)(min(2 * len(sample), most))
            if is_settled(found := self._balanced(sample)):
                return found
            if first.ok:
                break
        return first

    def _balanced(self, sample: WeightedPoints) -> Posterior:
        best = Balanced.of(self._problem, sample, self._draws, self._rng)
        checks = best.checks(sd_error_limit(self._problem))
        found = self._resampled(sample, best.chosen)
        return self._with_tail_checks(found, sample, best.chosen, checks) if found.ok else found

    def _with_tail_checks(
        self, found: Posterior, sample: WeightedPoints, chosen: Array, sd_checks: Sequence[Check]
    ) -> Posterior:
        points, total = sample.points[chosen], sample.evidence
        return with_tail_checks(
            found, self._problem, points, total, self._rng, self._modes, sd_checks
        )

    def _resampled(self, sample: WeightedPoints, chosen: Array) -> Posterior:
        problem, ess = self._problem, resampled_ess(chosen)
        advice = "A few points carry all the weight. Ask for more draws, or use method 'nuts'."
        checks = (
            *(mode.check() for mode in self._modes[:1]),
            sample.tail_check(),
            Check.at_least("ESS of the weights", ess, LEAST_ESS, advice),
        )
        values = problem.density.constrain(sample.points[chosen])
        return Posterior(
            Importance.name,
            values,
            "resampled",
            checks,
            sample.evidence if problem.density.proper else None,
            diagnostics={"ess_bulk": np.full(problem.reported(values).shape[1], ess)},
            stats={"source": chosen},
        )


def _from_prior(density: Density, rng: np.random.Generator) -> Sampler:
    if not density.proper:
        raise InputError(
            "An unnormalised or flat prior cannot be drawn from. Use the 'student-t' proposal."
        )

    def sample(count: int) -> WeightedPoints:
        points = density.sample_prior(count, rng)
        ratios = density.values(points) - density.log_prior(points)
        return WeightedPoints(density.fold(points), np.where(ratios < np.inf, ratios, -np.inf))

    return sample
