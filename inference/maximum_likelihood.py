"""The point that the data alone favour."""

from dataclasses import dataclass, replace

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.inference.em import EM
from posterity.inference.map import MAP
from posterity.problems.problem import Engine, Problem

_NO_MAXIMUM = (
    "The search found no maximum: the likelihood may rise without end. Use method 'map' or "
    "'auto', or fit a simpler model."
)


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
            top = MAP().run(flat, draws, rng)
            checks = tuple(replace(check, advice=_NO_MAXIMUM) for check in top.checks)
            return replace(top, method=self.name, checks=checks)
        raise InputError("This model offers no maximum likelihood. Use method 'map'.")
