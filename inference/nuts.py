"""The No-U-Turn sampler."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import number, whole_number
from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import Preconditioner
from posterity.inference.collapsing import completed, restored
from posterity.inference.diagnostics.normality import is_near_standard
from posterity.inference.limits.allowance import Allowance
from posterity.inference.limits.memory import refuse_long_chains
from posterity.inference.mcmc import nutpie
from posterity.inference.mcmc.centring import recentred
from posterity.inference.mcmc.chains import from_chains
from posterity.inference.mcmc.whitening import chain_preconditioners
from posterity.inference.optimise.modes import find_modes, with_rivals
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.numerics.arrays import Parameters
from posterity.problems.problem import Engine, Problem

_LEAST_DRAWS_PER_CHAIN = 4
_CURABLE_DIVERGENCES = 0.02  # more than this share is the geometry's fault, not the step's
_ACCEPTANCE, _AMONG_EFFECTS = (0.8, 0.95, 0.99), 0.9
_DEARER = 1.5  # each next acceptance rate takes about this many times the steps
_PLAIN_TUNING = 1000  # `pm.sample`'s
_LONGER = 4
_CURED_BY_LENGTH = {CheckKind.R_HAT, CheckKind.BULK_ESS, CheckKind.TAIL_ESS, CheckKind.SD_ERROR}
CHAINS_DISAGREE = 1.05  # an R-hat that more draws seldom cure


@dataclass(frozen=True)
class NUTS(Engine):
    """nutpie's sampler, in coordinates whitened by the Laplace fit where that is sound.

    Chains are spread over the modes found. Where a search does not suit the density, they take
    its own preconditioner. Unless `target_accept` is given, a run with a few divergences is
    repeated with smaller steps. After a near miss in R-hat or ESS, the draws come from chains that
    are four times as long.
    """

    chains: int = 4
    tune: int = 400
    target_accept: float | None = None
    name = "nuts"

    def __post_init__(self) -> None:
        whole_number("chains", self.chains, least=2, most=64)
        whole_number("tune", self.tune, least=20, most=100_000)
        if (
            self.target_accept is not None
            and not 0 < number("target_accept", self.target_accept) < 1
        ):
            raise InputError(f"target_accept must be between 0 and 1, not {self.target_accept}.")

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.reduced:
            return restored(problem, self.run(problem.reduced.problem, draws, rng), rng)
        if problem.marginal and problem.marginal.suits_chains:
            return completed(problem, self.run(problem.marginalised, draws, rng), rng)
        problem = recentred(problem, rng)
        modes = find_modes(problem.density, rng) if problem.density.suits_search else []
        found = self.from_modes(problem, modes, draws, rng)
        return problem.signed(with_rivals(found, problem.density, modes))

    def from_modes(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        preconditioners = chain_preconditioners(problem.density, modes)
        standard = is_near_standard(problem.density, preconditioners)
        run = partial(self.run_chains, problem, preconditioners, draws, rng, standard, modes=modes)
        if not _is_near_miss(found := run()):
            return found
        del found  # its draws may fill much of the memory
        return run(thin=_LONGER)

    def run_chains(
        self,
        problem: Problem,
        preconditioners: list[Preconditioner],
        draws: int,
        rng: np.random.Generator,
        near_standard: bool,
        allowance: Allowance | None = None,
        modes: Sequence[Mode] = (),
        thin: int = 1,
    ) -> Posterior:
        """The chains take the preconditioners in turn."""
        density, allowance = problem.density, allowance or Allowance()
        each = max(math.ceil(draws / self.chains), _LEAST_DRAWS_PER_CHAIN)
        refuse_long_chains(density, each * self.chains)
        quick = density.near(preconditioners)
        preconditioners = [
            preconditioners[chain % len(preconditioners)] for chain in range(self.chains)
        ]
        # Among standardised effects, longer steps save nothing, and stick in the tail of an sd.
        careful = density.blocked is not None
        rates = (_AMONG_EFFECTS, *_ACCEPTANCE[1:]) if careful else _ACCEPTANCE
        for acceptance in rates if self.target_accept is None else [self.target_accept]:
            chains = [
                nutpie.Chain(
                    preconditioner, rng.uniform(-2, 2, density.size), int(rng.integers(2**63))
                )
                for preconditioner in preconditioners
            ]
            points, stats = nutpie.sample(
                quick, chains, each, self.tune, acceptance, near_standard, thin
            )
            seconds = reckoned_seconds(density, stats) * self.chains
            allowance.plain_run = allowance.plain_run or seconds * (each + _PLAIN_TUNING)
            allowance.spent += (seconds := seconds * (each + self.tune))
            curable = 0 < stats["diverging"].mean() <= _CURABLE_DIVERGENCES
            if not (curable and allowance.covers(_DEARER * seconds)):
                break
        return from_chains(
            problem, self.name, points, stats, self.chains, preconditioners[0], rng, modes
        )


def _is_near_miss(found: Posterior) -> bool:
    """Whether as many draws would pass if they lay further apart."""
    if found.ok or not found.failed <= _CURED_BY_LENGTH:
        return False
    ess = min(found.measured(CheckKind.BULK_ESS), found.measured(CheckKind.TAIL_ESS))
    if CheckKind.SD_ERROR in found.failed:  # a long tail, in which chains linger
        return ess < found.size / 2
    within_reach = min(_LONGER * ess, found.size / 2) >= LEAST_ESS
    return within_reach and found.measured(CheckKind.R_HAT) <= CHAINS_DISAGREE


def reckoned_seconds(density: Density, stats: Parameters) -> float:
    """For each draw of a run, from its number of gradients."""
    return float(stats["n_steps"].mean() * density.seconds_each)
