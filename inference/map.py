"""The posterior mode."""

from dataclasses import dataclass

import numpy as np

from posterity.core.posterior import Posterior
from posterity.core.problem import Engine, Problem
from posterity.inference._modes import find_modes


@dataclass(frozen=True)
class MAP(Engine):
    """The highest point of the posterior in the model's own parameters, with no Jacobian."""

    name = "map"
    approximate = True

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        density = problem.density.without_jacobian()
        (mode,) = find_modes(density, rng, by_height=True)
        point = density.constrain(mode.frame.shift[None])
        return Posterior(self.name, point, "point", (mode.check(),))
