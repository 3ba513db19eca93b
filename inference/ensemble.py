"""A model's own ensemble of approximate chains."""

from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class Ensemble(Engine):
    """Several trained networks, each of which then explores the posterior of all its weights."""

    name = "ensemble"
    approximate = True

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if (found := problem.ensemble(draws, rng)) is None:
            raise InputError("Only a NeuralNetwork has an ensemble. Use 'auto', or 'bootstrap'.")
        return found
