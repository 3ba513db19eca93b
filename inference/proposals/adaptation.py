"""Fit a proposal to a density, from pilot samples of its own."""

from collections.abc import Callable

import numpy as np
from scipy import special

from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.inference.proposals.copula import Pool, copula_proposal
from posterity.inference.proposals.importance_weights import LARGEST_PARETO_K, WeightedPoints
from posterity.inference.proposals.student_t import Proposal, StudentMixture
from posterity.numerics.arrays import Array

PILOT = 1000
LARGEST_COPULA = 40  # parameters. Beyond, the pilots are too small to learn each marginal's shape
_STUDENT_FITS, _COPULA_FITS, _PATIENCE = 10, 20, 4
_GOOD_EFFICIENCY, _FAIR_EFFICIENCY = 0.7, 0.4  # the ESS, as a share of the points
_MOST_FULL_SAMPLES = 3
_ESS_PER_DIMENSION = 100  # with this much in the pool, more would not change a copula
_LEAST_DF = 5

type Sampler = Callable[[int], WeightedPoints]


def sampler_of(proposal: Proposal, density: Density, rng: np.random.Generator) -> Sampler:
    def sample(count: int) -> WeightedPoints:
        points = proposal.draw(count, rng)
        return WeightedPoints(points, density.folded_values(points) - proposal.log_density(points))

    return sample


def filled(sample: WeightedPoints, sampler: Sampler, count: int) -> WeightedPoints:
    return sample.joined(sampler(count - len(sample))) if count > len(sample) else sample


def adapt(
    density: Density, modes: list[Mode], wanted: int, rng: np.random.Generator
) -> tuple[Sampler, WeightedPoints]:
    """Refit Student-ts at the modes while that helps. Return the best, and a sample from it."""
    # A Student-t loses efficiency against a Gaussian as size/df grows.
    df = max(_LEAST_DF, 2 * density.size)
    proposal = StudentMixture.around(modes, df).spanned(modes, df)
    count = max(PILOT, 20 * density.size)
    # A copula follows neither a funnel nor the edge of a folded density.
    suits_copula = density.size <= LARGEST_COPULA and modes[0].definite and not density.symmetry
    best, best_ess, idle, pool = proposal, 0.0, 0, Pool()
    for turn in range(_STUDENT_FITS):
        sampler = sampler_of(proposal, density, rng)
        if _is_efficient(sample := sampler(count), _GOOD_EFFICIENCY):
            return sampler, sample
        idle = 0 if sample.ess > 1.1 * best_ess else idle + 1
        if sample.ess > best_ess:
            best, best_ess = proposal, sample.ess
        if suits_copula:
            pool.add(proposal, sample)
            if turn and best_ess < _FAIR_EFFICIENCY * count:
                return _adapt_copula(density, best, best_ess, pool, wanted, rng)
        if idle == 2:
            break
        proposal = proposal.refitted(sample.points, _tempered(sample), max(_LEAST_DF, density.size))
    sampler = sampler_of(best.guarded(), density, rng)
    return sampler, sampler(count)  # fresh, since the winning pilot may have won by luck


def _adapt_copula(
    density: Density,
    student: StudentMixture,
    student_ess: float,
    pool: Pool,
    wanted: int,
    rng: np.random.Generator,
) -> tuple[Sampler, WeightedPoints]:
    """Refit a copula to all the points so far, while their pooled ESS grows.

    A full sample of `wanted` points may find a region that the pilots missed. It then joins them.
    """
    most_ess, idle, copula_ess, full_samples = 0.0, 0, 0.0, 0
    for _ in range(_COPULA_FITS):
        known = pool.sample()
        idle = 0 if known.ess > 1.1 * most_ess else idle + 1
        most_ess = max(most_ess, known.ess)
        copula = copula_proposal(known.points, _tempered(known), student, rng)
        sampler = sampler_of(copula, density, rng)
        sample = sampler(PILOT)
        copula_ess = max(copula_ess, sample.ess)
        learnt = known.ess > PILOT + _ESS_PER_DIMENSION * density.size
        if learnt or _is_efficient(sample, _FAIR_EFFICIENCY):
            sample = filled(sample, sampler, wanted)
            full_samples += 1
            if full_samples == _MOST_FULL_SAMPLES or _is_efficient(sample, _FAIR_EFFICIENCY / 2):
                return sampler, sample
        elif idle >= _PATIENCE:
            break
        pool.add(copula, sample)
    if copula_ess < student_ess:
        sampler = sampler_of(student.guarded(), density, rng)
    return sampler, sampler(PILOT)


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
