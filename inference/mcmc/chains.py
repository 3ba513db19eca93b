"""What Markov chains share: their settings, their length, and the checks of their points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.posterior import Posterior
from posterity.core.spec import whole_number
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import Preconditioner
from posterity.inference.diagnostics.divergences import divergence_check
from posterity.inference.diagnostics.rhat_ess import rhat_ess_checks
from posterity.inference.diagnostics.tails import with_tail_checks
from posterity.inference.mcmc.bridge_sampling import bridge_evidence
from posterity.inference.proposals.importance_weights import is_hopeless
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.problem import Engine, Problem

_CURED_BY_LENGTH = {
    CheckKind.R_HAT,
    CheckKind.BULK_ESS,
    CheckKind.TAIL_ESS,
    CheckKind.SD_ERROR,
    CheckKind.SD_BEYOND,
}
_SURPLUS, _LEAST_GROWTH, _AFTER_A_MISS = 1.3, 1.25, 2
_LEAST_DRAWS_PER_CHAIN = 4


@dataclass(frozen=True)
class ChainEngine(Engine):
    """It runs so many `chains`, and each discards its first `tune` draws."""

    chains: int = 4
    tune: int = 100

    def __post_init__(self) -> None:
        whole_number("chains", self.chains, least=2, most=64)
        whole_number("tune", self.tune, least=20, most=100_000)


def chain_length(draws: int, chains: int) -> int:
    return max(math.ceil(draws / chains), _LEAST_DRAWS_PER_CHAIN)


def longer_run(found: Posterior, ess: float, goal: float, most: float) -> int | None:
    """The draws, up to `most`, that the same chains should go on to. None if that is no use."""
    room = most / found.size
    if room < _LEAST_GROWTH or is_hopeless(ess, room) or not found.failed <= _CURED_BY_LENGTH:
        return None
    growth = max(_SURPLUS * goal / ess, _LEAST_GROWTH if found.ok else _AFTER_A_MISS)
    return min(int(most), math.ceil(found.size * growth))


def from_chains(
    problem: Problem,
    method: str,
    points: Array,
    stats: Parameters,
    chains: int,
    preconditioner: Preconditioner,
    rng: np.random.Generator,
    modes: Sequence[Mode] = (),
    values: Parameters | None = None,
) -> Posterior:
    """The chains lie end to end. `stats` has at least `lp` and `diverging`.

    `values` are the model's variables at the points, if the chains have them.
    """
    density = problem.density
    heights = stats["lp"]
    if density.symmetry is not None:
        if not (modes and modes[0].definite):
            density.symmetry.learn(points)
        points = density.fold(points)
        # In rewritten coordinates, the copies of a point differ in height.
        heights = heights if density.is_known_mixture else density.values(points)
    values = values or density.constrain(points)
    diagnostics, checks = rhat_ess_checks(problem.variables, values, chains)
    checks += (divergence_check(problem.variables, values, stats["diverging"]),)
    posterior = Posterior(method, values, "chains", checks, None, chains, diagnostics, stats)
    if not posterior.ok:
        return posterior
    by_chain = points.reshape(chains, -1, density.size), heights.reshape(chains, -1)
    total = bridge_evidence(density, preconditioner, *by_chain, rng)
    posterior = replace(posterior, evidence=total if density.proper else None)
    if total is None and density.proper and problem.has_evidence:
        posterior = posterior.with_not_run(CheckKind.EVIDENCE)
    return with_tail_checks(posterior, problem, points, total, rng, modes)
