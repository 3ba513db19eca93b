"""From the points of Hamiltonian chains to a checked posterior."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import Posterior
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import Preconditioner
from posterity.inference.diagnostics.rhat_ess import rhat_ess_checks
from posterity.inference.diagnostics.tails import with_tail_checks
from posterity.inference.mcmc.bridge_sampling import bridge_evidence
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.problem import Problem

_STUCK = (
    "The sampler could not follow the posterior's shape. Give firmer priors, or write "
    "hierarchical scales in non-centred form."
)


def from_chains(
    problem: Problem,
    method: str,
    points: Array,
    stats: Parameters,
    chains: int,
    preconditioner: Preconditioner,
    rng: np.random.Generator,
    modes: Sequence[Mode] = (),
) -> Posterior:
    """The chains lie end to end. `stats` has at least `lp` and `diverging`."""
    density = problem.density
    points = density.fold(points)
    values = density.constrain(points)
    diagnostics, checks = rhat_ess_checks(problem.variables, values, chains)
    checks += (Check.at_most(CheckKind.DIVERGENCES, stats["diverging"].sum(), 0, _STUCK),)
    posterior = Posterior(method, values, "chains", checks, None, chains, diagnostics, stats)
    if not posterior.ok:
        return posterior
    by_chain = points.reshape(chains, -1, density.size), stats["lp"].reshape(chains, -1)
    total = bridge_evidence(density, preconditioner, *by_chain, rng)
    posterior = replace(posterior, evidence=total if density.proper else None)
    if total is None and density.proper and problem.has_evidence:
        posterior = posterior.with_not_run(CheckKind.EVIDENCE)
    return with_tail_checks(posterior, problem, points, total, rng, modes)
