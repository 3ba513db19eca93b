"""The fastest method that passes its own checks."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.core.posterior import Posterior
from posterity.core.spec import whole_number
from posterity.inference.exact import Exact
from posterity.inference.helpers.modes import Mode, find_modes, with_rivals
from posterity.inference.importance import Importance
from posterity.inference.nuts import NUTS
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class Auto(Engine):
    """`exact` if there is a closed form, else `importance` if its checks pass, else `nuts`.

    It goes on until the smallest ESS is `ess`, or NUTS has made `budget` times `draws` draws.
    """

    ess: int = 1000
    budget: int = 8
    name = "auto"

    def __post_init__(self) -> None:
        whole_number("ess", self.ess, most=100_000)
        whole_number("budget", self.budget, most=100)

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.closed_form is not None or problem.exact_draws is not None:
            return Exact().run(problem, draws, rng)
        modes = find_modes(problem.density, rng)
        posterior = self._sample(problem, modes, max(draws, 2 * self.ess), rng)
        return with_rivals(posterior, problem.density, modes)

    def _sample(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        if modes[0].definite:
            posterior = Importance(ess=self.ess, budget=self.budget).from_modes(
                problem, modes, draws, rng
            )
            if posterior.ok and _smallest_ess(posterior) >= self.ess:
                return posterior
        most = self.budget * draws
        while True:
            posterior = NUTS().from_modes(problem, modes, draws, rng)
            ess = _smallest_ess(posterior)
            # Longer chains cure neither divergences nor chains that sit in different modes.
            hopeless = posterior.stats["diverging"].any() or not ess * most / draws > self.ess / 10
            if (posterior.ok and ess >= self.ess) or hopeless or draws >= most:
                return posterior
            draws = min(most, math.ceil(draws * max(2, 1.5 * self.ess / ess)))


def _smallest_ess(posterior: Posterior) -> float:
    columns = [values for name, values in posterior.diagnostics.items() if name.startswith("ess")]
    return float(np.fmin.reduce(np.concatenate(columns), initial=math.inf))
