"""Hamiltonian Monte Carlo for a concave log posterior of many coefficients."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.densities.mode import Mode
from posterity.inference.collapsing import on_marginal
from posterity.inference.limits.memory import refuse_long_chains
from posterity.inference.mcmc.chains import ChainEngine, chain_length, from_chains
from posterity.inference.mcmc.lockstep import Lockstep
from posterity.inference.optimise.modes import find_modes
from posterity.problems.problem import Problem
from posterity.system.progress import Progress


@dataclass(frozen=True)
class HMC(ChainEngine):
    """For a softmax, logistic or Poisson regression under Normal or flat priors.

    Such a posterior has one peak and no funnel, so paths of one rough length suit all of it. The
    chains then step together. After a divergence they start again with half the step.
    """

    name = "hmc"

    @on_marginal
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.density.concave is None:
            raise InputError(
                "Method 'hmc' needs a softmax, logistic or Poisson regression with rows in memory, "
                "fixed terms alone, and Normal or flat priors. Use method 'auto' or 'nuts'."
            )
        return next(self.runs(problem, find_modes(problem.density, rng)[0], draws, rng))

    def runs(
        self, problem: Problem, mode: Mode, draws: int, rng: np.random.Generator
    ) -> Generator[Posterior, int]:
        """Send it a larger number of draws, and the same chains go on."""
        refuse_long_chains(problem.density, draws)
        chains = Lockstep(problem.density, mode.laplace, self.chains, rng)
        with Progress("Warming up"):
            chains.warm_up(self.tune)
        while True:
            own = chains.sample(chain_length(draws, self.chains))
            draws = yield from_chains(problem, self.name, *own, self.chains, chains.frame, rng)
