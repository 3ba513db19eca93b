"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import one_of, whole_number
from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.inference.collapsing import on_marginal
from posterity.inference.diagnostics.balanced_resampling import (
    Balanced,
    is_near_limits,
    is_settled,
    sd_error_limit,
    tilted_proposal,
)
from posterity.inference.diagnostics.tails import largest_sd_error, sd_error_check, with_tail_checks
from posterity.inference.limits.memory import refuse_past
from posterity.inference.optimise.modes import find_modes, with_rivals
from posterity.inference.proposals.copula import Pool, copula_proposal
from posterity.inference.proposals.importance_weights import (
    LARGEST_PARETO_K,
    LEAST_ESS,
    WeightedPoints,
    resample,
    resampled_ess,
)
from posterity.inference.proposals.student_t import Proposal, Source
from posterity.numerics.arrays import Array
from posterity.problems.problem import Engine, Problem

_PILOT = 1000
_SURPLUS = 1.25  # with some points to spare, resampling repeats few
_ADAPTATIONS, _BENDINGS, _PATIENCE = 10, 20, 4
_GOOD_EFFICIENCY, _FAIR_EFFICIENCY = 0.7, 0.4
_MOST_FULL_SAMPLES = 3
_MOST_BENT = 40  # parameters. Beyond, the pilots are too small to learn each marginal's shape
_MOST_TILTED = 12  # parameters. Beyond, chains reach the tails sooner
_ESS_PER_DIMENSION = 100  # with this much in the pool, more would not change a bent proposal
_LEAST_DF = 5

type _Sampler = Callable[[int], WeightedPoints]


@dataclass(frozen=True)
class Importance(Engine):
    """Weighs draws from a proposal, then resamples them.

    `proposal` is an adapted Student-t at each mode, the Laplace Gaussian, or the prior. Where the
    Student-t fits poorly, it is bent to the posterior's marginals.
    It proposes a quarter more points than `draws`, then more, up to `budget` times `draws`,
    until the ESS is `ess` or half of `draws`. If an sd is then in doubt, it aims at the tails.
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
            return self._finish(problem, sampler, sampler(_PILOT), [], draws, rng)
        refuse_past(self.most_parameters, problem.density, "Importance sampling")
        modes = find_modes(problem.density, rng)
        return with_rivals(self.from_modes(problem, modes, draws, rng), problem.density, modes)

    def from_modes(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        if self.proposal == "gaussian":
            sampler = _from(Proposal.around(modes, math.inf), problem.density, rng)
            sample = sampler(_PILOT)
        else:
            sampler, sample = _adapt(problem.density, modes, self._wanted(problem, draws), rng)
        found = self._finish(problem, sampler, sample, modes, draws, rng)
        return found.with_checks(*problem.density.proposal_checks(found.draws))

    def _wanted(self, problem: Problem, draws: int) -> int:
        """The least number of points to weigh."""
        return math.ceil(
            _SURPLUS * (min(self.ess, draws / 2) if problem.density.geometry.slow_values else draws)
        )

    def _finish(
        self,
        problem: Problem,
        sampler: _Sampler,
        sample: WeightedPoints,
        modes: list[Mode],
        draws: int,
        rng: np.random.Generator,
    ) -> Posterior:
        most = self.budget * max(draws, _PILOT)
        goal = min(self.ess, draws / 2)
        sample = _filled(sample, sampler, self._wanted(problem, draws))
        while True:
            chosen = resample(sample.weights, draws, rng)
            ess = resampled_ess(chosen)
            hopeless = sample.ess * most / len(sample) < min(goal, LEAST_ESS) / 2
            if ess >= goal or hopeless or len(sample) >= most:
                break
            sample = sample.joined(sampler(min(len(sample), most - len(sample))))
        found = self._resampled(problem, sample, chosen, modes)
        if not found.ok:
            return found
        points = sample.points[chosen]
        error = sd_error_check(largest_sd_error(found, problem, points), sd_error_limit(problem))
        if len(modes) > 1 or not error.passed:  # the draws alone cannot vouch for their sds
            found = self._balanced(problem, sample, modes, draws, rng)
        else:
            found = with_tail_checks(found, problem, points, sample.evidence, rng, modes, [error])
        density = problem.density
        if self.proposal != "student-t" or density.size > _MOST_TILTED or density.symmetry:
            return found
        settled = is_settled(found) and (density.geometry.slow_values or not is_near_limits(found))
        while not settled and len(sample) < most:
            proposal = tilted_proposal(problem, sample, modes, rng)
            sample = _from(proposal, density, rng)(min(2 * len(sample), most))
            if is_settled(again := self._balanced(problem, sample, modes, draws, rng)):
                return again
            settled = found.ok
        return found

    def _balanced(
        self,
        problem: Problem,
        sample: WeightedPoints,
        modes: list[Mode],
        draws: int,
        rng: np.random.Generator,
    ) -> Posterior:
        best = Balanced.of(problem, sample, draws, rng)
        checks = best.checks(sd_error_limit(problem))
        found, points = (
            self._resampled(problem, sample, best.chosen, modes),
            sample.points[best.chosen],
        )
        return with_tail_checks(found, problem, points, sample.evidence, rng, modes, checks)

    def _resampled(
        self, problem: Problem, sample: WeightedPoints, chosen: Array, modes: list[Mode]
    ) -> Posterior:
        ess = resampled_ess(chosen)
        advice = "A few points carry all the weight. Ask for more draws, or use method 'nuts'."
        checks = (
            *(mode.check() for mode in modes[:1]),
            sample.tail_check(),
            Check.at_least("ESS of the weights", ess, LEAST_ESS, advice),
        )
        values = problem.density.constrain(sample.points[chosen])
        return Posterior(
            self.name,
            values,
            "resampled",
            checks,
            sample.evidence if problem.density.proper else None,
            diagnostics={"ess_bulk": np.full(problem.reported(values).shape[1], ess)},
            stats={"source": chosen},
        )


def _from(proposal: Source, density: Density, rng: np.random.Generator) -> _Sampler:
    def sample(count: int) -> WeightedPoints:
        points = proposal.draw(count, rng)
        return WeightedPoints(points, density.folded_values(points) - proposal.log_density(points))

    return sample


def _from_prior(density: Density, rng: np.random.Generator) -> _Sampler:
    if not density.proper:
        raise InputError(
            "An unnormalised or flat prior cannot be drawn from. Use the 'student-t' proposal."
        )

    def sample(count: int) -> WeightedPoints:
        points = density.sample_prior(count, rng)
        ratios = density.values(points) - density.log_prior(points)
        return WeightedPoints(density.fold(points), np.where(ratios < np.inf, ratios, -np.inf))

    return sample


def _adapt(
    density: Density, modes: list[Mode], wanted: int, rng: np.random.Generator
) -> tuple[_Sampler, WeightedPoints]:
    """Refit the proposal to its own weighted draws while that helps. Return the best."""
    # A Student-t loses efficiency against a Gaussian as size/df grows.
    df = max(_LEAST_DF, 2 * density.size)
    proposal = Proposal.around(modes, df).spanned(modes, df)
    count = max(_PILOT, 20 * density.size)
    # No bend follows a funnel, nor the edge of a folded density.
    may_bend = density.size <= _MOST_BENT and modes[0].definite and density.symmetry is None
    best, best_ess, idle, pool = proposal, 0.0, 0, Pool()
    for turn in range(_ADAPTATIONS):
        sample = _from(proposal, density, rng)(count)
        if _is_efficient(sample, _GOOD_EFFICIENCY):
            return _from(proposal, density, rng), sample
        idle = 0 if sample.ess > 1.1 * best_ess else idle + 1
        if sample.ess > best_ess:
            best, best_ess = proposal, sample.ess
        if may_bend:
            pool.add(proposal, sample)
            if turn and best_ess < _FAIR_EFFICIENCY * count:
                return _bend(density, best, best_ess, pool, wanted, rng)
        if idle == 2:
            break
        proposal = proposal.refitted(sample.points, _tempered(sample), max(_LEAST_DF, density.size))
    sampler = _from(best.guarded(), density, rng)
    return sampler, sampler(count)  # fresh, since the winning pilot may have won by luck


def _bend(
    density: Density,
    plain: Proposal,
    plain_ess: float,
    pool: Pool,
    wanted: int,
    rng: np.random.Generator,
) -> tuple[_Sampler, WeightedPoints]:
    """Go on with a shape that is no ellipse, while the pool of all points learns something.

    A full sample may find a region that the pilots missed. It then joins the pool too.
    """
    most_ess, idle, bent_ess, full_samples = 0.0, 0, 0.0, 0
    for _ in range(_BENDINGS):
        known = pool.weighed()
        idle = 0 if known.ess > 1.1 * most_ess else idle + 1
        most_ess = max(most_ess, known.ess)
        bent = copula_proposal(known.points, _tempered(known), plain, rng)
        sampler = _from(bent, density, rng)
        sample = sampler(_PILOT)
        bent_ess = max(bent_ess, sample.ess)
        learnt = known.ess > _PILOT + _ESS_PER_DIMENSION * density.size
        if learnt or _is_efficient(sample, _FAIR_EFFICIENCY):
            sample = _filled(sample, sampler, wanted)
            full_samples += 1
            if full_samples == _MOST_FULL_SAMPLES or _is_efficient(sample, _FAIR_EFFICIENCY / 2):
                return sampler, sample
        elif idle >= _PATIENCE:
            break
        pool.add(bent, sample)
    if bent_ess < plain_ess:
        sampler = _from(plain.guarded(), density, rng)
    return sampler, sampler(_PILOT)


def _filled(sample: WeightedPoints, sampler: _Sampler, count: int) -> WeightedPoints:
    return sample.joined(sampler(count - len(sample))) if count > len(sample) else sample


def _is_efficient(sample: WeightedPoints, share: float) -> bool:
    return sample.ess >= share * len(sample) and sample.pareto_k < LARGEST_PARETO_K


def _tempered(sample: WeightedPoints) -> Array:
    """Weights flattened until enough points share them to estimate a covariance."""
    least_ess = min(10 * sample.points.shape[1] + 20, len(sample) // 4)
    weights, power = sample.weights, 1.0
    while 1 / (weights**2).sum() < least_ess and power > 1e-6:
        power *= 0.7
        weights = special.softmax(power * sample.log_ratios)
    return weights
