"""A model's own point solution."""

from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class Solve(Engine):
    """The answer of a point model, or a Bayesian model's plain empirical estimate."""

    name = "solve"
    approximate = True

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if (found := problem.solve(rng)) is None:
            raise InputError("This model has no solver of its own. For a point, use method 'map'.")
        return Posterior(self.name, found.parameters, "point", found.checks, records=found.records)
