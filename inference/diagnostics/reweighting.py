"""Draw from a Gaussian approximation, and check it against the true density."""

import math

import numpy as np
from scipy import linalg

from posterity.core.checks import Check
from posterity.core.posterior import Evidence, Posterior
from posterity.core.variables import reported_and_effects, reported_rows
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.proposals.importance_weights import (
    LEAST_ESS,
    NO_WEIGHT,
    WeightedPoints,
    weighted_errors,
    weighted_moments,
)
from posterity.inference.proposals.student_t import Student, StudentMixture
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.problem import Problem

# `verify` calls an approximation off at 0.3 sd or 20%. The gap absorbs Monte Carlo error.
LARGEST_MEAN_SHIFT = 0.25
LARGEST_SD_CHANGE = 0.15
_CHECK_DRAWS = 4000


def matched_normals(count: int, size: int, rng: np.random.Generator) -> Array:
    """Standard normal draws whose sample mean is exactly 0 and sample covariance exactly I."""
    z = rng.standard_normal((count, size))
    if count <= 2 * size:
        return z
    z -= z.mean(axis=0)
    root = np.linalg.cholesky(z.T @ z / (count - 1))
    return np.asarray(linalg.solve_triangular(root, z.T, lower=True).T)


def entropy_of(gaussian: DensePreconditioner) -> float:
    return len(gaussian.shift) / 2 * math.log(2 * math.pi * math.e) + gaussian.log_volume


class CheckedGaussian:
    """A Gaussian approximation, checked by importance sampling from it."""

    def __init__(
        self,
        problem: Problem,
        gaussian: DensePreconditioner,
        modes: list[Mode],
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._gaussian = problem, gaussian
        density, normal = problem.density, Student(gaussian)
        own = normal.draw(_CHECK_DRAWS, rng)
        values = density.folded_values(own)
        self._own = WeightedPoints(own, values - normal.log_density(own))
        # The Gaussian's own draws cannot show mass that it misses, so the reweighted moments
        # also use heavy-tailed draws around it and around every mode.
        df = max(4, density.size / 2)
        wide = [Student(DensePreconditioner(gaussian.shift, 1.2 * gaussian.axes), df)]
        wide += [Student(mode.laplace, df) for mode in modes if mode.definite]
        shares = np.full(len(wide), 1 / len(wide))
        further = StudentMixture(wide, shares).draw(_CHECK_DRAWS, rng)
        points = np.vstack([own, further])
        both = StudentMixture([normal, *wide], np.append(1.0, shares) / 2)
        values = np.concatenate([values, density.folded_values(further)])
        self._pooled = WeightedPoints(points, values - both.log_density(points))

    @property
    def elbo(self) -> Evidence:
        ratios = self._own.log_ratios
        share = 1.0
        if symmetry := self._problem.density.symmetry:  # the bound of the Gaussian cut to one copy
            inside = symmetry.is_folded(self._own.points)
            ratios, share = ratios[inside], inside.mean()
        error = np.sqrt((ratios.var() + 1 - share) / len(ratios))
        return Evidence(float(ratios.mean() + np.log(share)), float(error), "lower bound")

    def elbo_terms(self) -> Array:
        """E log p(data | u), E log p(u) and the entropy, which add up to `elbo`."""
        density, points = self._problem.density, self._own.points
        entropy = entropy_of(self._gaussian)
        if symmetry := density.symmetry:  # the Gaussian is cut to one copy, and put in each
            inside = symmetry.is_folded(points)
            points = points[inside]
            entropy = -Student(self._gaussian).log_density(points).mean()
            entropy += np.log(inside.mean()) + symmetry.log_copies
        prior = density.log_prior(points).mean()
        # Most of the likelihood's noise cancels in the ELBO, so the difference is the steadier.
        return np.array([self.elbo.log_value - prior - entropy, prior, entropy])

    def posterior(
        self,
        method: str,
        check: Check,
        evidence: Evidence,
        draws: int,
        rng: np.random.Generator,
    ) -> Posterior:
        problem, gaussian = self._problem, self._gaussian
        points = gaussian.place(matched_normals(draws, len(gaussian.shift), rng))
        values = problem.density.constrain(problem.density.fold(points))
        return Posterior(
            method,
            values,
            "independent",
            (check, self._own.tail_check(), *self._reweighting_checks(values)),
            evidence if problem.density.proper else None,
            diagnostics={"ess_bulk": np.full(len(reported_rows(problem.variables)), float(draws))},
            records={"unconstrained_mean": gaussian.shift, "unconstrained_root": gaussian.axes},
        )

    def _reweighting_checks(self, values: Parameters) -> tuple[Check, ...]:
        drawn, pooled = (
            np.hstack(reported_and_effects(self._problem.variables, each))
            for each in (values, self._problem.density.constrain(self._pooled.points))
        )
        weights = self._pooled.weights
        mean, sd = weighted_moments(pooled, weights)
        varies = np.ptp(drawn, axis=0) != 0
        used = weights > NO_WEIGHT
        mean_error, sd_error = weighted_errors((pooled[used] - mean) / sd, weights[used])
        shift = (np.abs(drawn.mean(axis=0) - mean) / sd + 2 * mean_error)[varies]
        change = (np.abs(drawn.std(axis=0) / sd - 1) + 2 * sd_error)[varies]
        advice = "The posterior is not close to this Gaussian. Use method 'auto' or 'nuts'."
        return (
            Check.at_least("ESS of the weights", self._pooled.ess, LEAST_ESS, advice),
            Check.at_most(
                "mean shift on reweighting", shift.max(initial=0), LARGEST_MEAN_SHIFT, advice
            ),
            Check.at_most(
                "sd change on reweighting", change.max(initial=0), LARGEST_SD_CHANGE, advice
            ),
        )
