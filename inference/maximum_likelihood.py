"""The point that the data alone favour."""

from dataclasses import dataclass, replace

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.inference.em import EM
from posterity.inference.map import MAP
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class MaximumLikelihood(Engine):
    """Ignores the priors. For a Gaussian process, the likelihood is the evidence."""

    name = "ml"
    approximate = True

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if (found := problem.marginal_mode(priors=False)) is not None:
            return Posterior(self.name, found.parameters, "point", found.checks)
        if (estimate := problem.maximum_likelihood()) is not None:
            return Posterior(self.name, estimate, "point")
        if problem.em_steps(priors=False) is not None:
            return replace(EM(priors=False).run(problem, draws, rng), method=self.name)
        if (flat := problem.without_priors()) is not None:
            return replace(MAP().run(flat, draws, rng), method=self.name)
        raise InputError("This model offers no maximum likelihood. Use method 'map'.")
