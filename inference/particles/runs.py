"""Independent runs of particles, and how far they agree."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import Evidence, Posterior, varying
from posterity.inference.proposals.importance_weights import LEAST_ESS, resample
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks
from posterity.problems.problem import Problem

LARGEST_ERROR = 0.2
_VALUES_PER_BLOCK = 2**20


def pooled(log_totals: Array) -> Evidence:
    """From each run's estimate, which is unbiased before its log is taken."""
    log_mean = special.logsumexp(log_totals) - math.log(len(log_totals))
    error = np.exp(log_totals - log_mean).std(ddof=1) / math.sqrt(len(log_totals))
    return Evidence(float(log_mean), float(error), "estimate")


@struct
class Runs:
    points: Array
    """(runs, draws, size)"""
    log_weights: Array
    """(runs,)"""
    evidence: Evidence
    disagreement: float
    """The standard error of the log evidence, by the scatter of the runs."""

    def posterior(
        self, problem: Problem, method: str, draws: int, rng: np.random.Generator
    ) -> tuple[Posterior, Array]:
        """With its points."""
        density = problem.density
        each = self.points.shape[1]
        chosen = resample(np.repeat(special.softmax(self.log_weights), each), draws, rng)
        points = density.fold(self.points.reshape(-1, density.size)[chosen])
        stats = {"run": chosen // each}
        found = Posterior(method, density.constrain(points), "runs", (), self.evidence, stats=stats)
        ess = judged = ess_over_runs(found, problem.reported(found.draws))
        if density.symmetry is not None:
            judged = ess_over_runs(found, density.symmetry.identified(points))
        advice = "Independent runs disagree. Give SMC a larger budget, or give firmer priors."
        checks = (
            Check.at_least(
                CheckKind.RUNS_ESS, np.fmin.reduce(judged, initial=draws), LEAST_ESS, advice
            ),
            Check.at_most("error of the log evidence", self.disagreement, LARGEST_ERROR, advice),
        )
        return replace(found, checks=checks, diagnostics={"ess_bulk": ess}), points


def ess_over_runs(posterior: Posterior, values: Array) -> Array:
    """Of each column's ranks, from the scatter of the runs. NaN for a constant."""
    found = np.empty(values.shape[1])
    for some in blocks(values.shape[1], _VALUES_PER_BLOCK // len(values)):
        ranks = values[:, some].argsort(axis=0, kind="stable").argsort(axis=0).astype(float)
        found[some] = ranks.var(axis=0) / posterior.monte_carlo_error(ranks) ** 2
    return np.where(varying(values), np.minimum(found, len(values)), np.nan)
