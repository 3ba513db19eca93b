"""Evidence from Markov chains by bridge sampling (Meng and Wong)."""

import math

import numpy as np
from scipy import special

from posterity.core.posterior import Evidence
from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner
from posterity.inference.diagnostics.rhat_ess import ess_of_mean
from posterity.inference.proposals.student_t import Student
from posterity.numerics.arrays import Array

_ITERATIONS = 200
_DRAWS_PER_DIMENSION = 10
_LARGEST_ERROR = 0.3  # beyond this the error estimate is itself unreliable


def bridge_evidence(
    density: Density,
    preconditioner: Preconditioner,
    points: Array,
    values: Array,
    rng: np.random.Generator,
) -> Evidence | None:
    """From `points` (chains, draws, size) and their log densities. None if it is unreliable."""
    chains, half = len(points), points.shape[1] // 2
    if chains * half < _DRAWS_PER_DIMENSION * density.size:
        return None
    # The first halves shape the proposal. Using them again would bias the estimate.
    early = preconditioner.locate(points[:, :half].reshape(-1, density.size))
    root = np.linalg.cholesky(_shrunk_covariance(early))
    proposal = Student(
        DensePreconditioner(
            preconditioner.place(early.mean(axis=0)), preconditioner.dense().axes @ root
        )
    )
    late = points[:, half:].reshape(-1, density.size)
    fresh = proposal.draw(len(late), rng)
    from_chains = values[:, half:].ravel() + density.log_copies - proposal.log_density(late)
    from_proposal = density.folded_values(fresh) - proposal.log_density(fresh)
    found = bridged(from_chains.reshape(chains, -1), from_proposal)
    return found if found.standard_error <= _LARGEST_ERROR else None


def _shrunk_covariance(z: Array) -> Array:
    """Correlations are kept as far as two halves of the draws agree on them.

    Once whitened, most are noise, which among hundreds of parameters would spoil the overlap.
    """
    sds = z.std(axis=0)
    halves = np.array_split((z - z.mean(axis=0)) / sds, 2)
    first, second = ((part.T @ part / len(part)) * (1 - np.eye(len(sds))) for part in halves)
    whole = (first + second) / 2
    trust = max(np.vdot(first, second), 0) / (np.vdot(whole, whole) + 1e-300)
    return np.asarray((np.eye(len(sds)) + trust * whole) * np.outer(sds, sds))


def bridged(from_chains: Array, from_proposal: Array) -> Evidence:
    """From log(density/proposal) at (chains, draws) points, and at as many from the proposal."""
    # Where the proposal misses most of the chains' points, their ratios say nothing.
    estimate = float(min(np.median(from_chains), np.max(from_proposal)))
    for _ in range(_ITERATIONS):
        above, below = (
            special.expit(from_proposal - estimate),
            special.expit(estimate - from_chains),
        )
        change = float(np.log(above.mean() / below.mean()))
        estimate += change
        if not abs(change) > 1e-10:
            break
    ess = ess_of_mean(below)
    error = math.sqrt(
        above.var() / above.mean() ** 2 / len(above) + below.var() / below.mean() ** 2 / ess
    )
    return Evidence(estimate, error, "estimate")
