"""The one-block sampler (Knorr-Held and Rue), for regressions with Gaussian terms."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.inference.limits.memory import refuse_long_chains
from posterity.inference.mcmc.chains import ChainEngine, chain_length, from_chains
from posterity.problems.problem import Problem
from posterity.system.progress import Progress


@dataclass(frozen=True)
class OneBlock(ChainEngine):
    """For a regression with group terms, smooths or other Gaussian terms.

    The effects and coefficients are written as standard normals given the hyperparameters. A sweep
    moves those normals along a short Hamiltonian path. It then proposes the hyperparameters from a
    Student-t, which carries all the effects along. After a divergence it starts again with half
    the step.
    """

    tune: int = 120
    name = "one-block"

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        return next(self.runs(problem, draws, rng))

    def runs(
        self, problem: Problem, draws: int, rng: np.random.Generator
    ) -> Generator[Posterior, int]:
        """Send it a larger number of draws, and the same chains go on."""
        density = problem.density
        if density.blocked is None:
            raise InputError(
                "The one-block sampler needs a regression with a group term or a smooth. Use "
                "method 'auto' or 'nuts'."
            )
        from posterity.inference.mcmc.block_chains import Chains

        refuse_long_chains(density, draws)
        chains = Chains(density.blocked, density.size, rng.spawn(self.chains), problem.jump_axes)
        with Progress("Warming up"), np.errstate(all="ignore"):
            chains.warm_up(self.tune)
        has_plateau = any(variable.has_plateau for variable in problem.variables)
        while True:
            each = chain_length(draws, self.chains)
            points, stats, values = chains.sample(each, careful=has_plateau)
            own = points, stats, self.chains, density.preconditioner(), rng
            draws = yield from_chains(problem, self.name, *own, values=values)
