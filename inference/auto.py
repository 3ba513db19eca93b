"""The fastest method that passes its own checks."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.core.posterior import Posterior
from posterity.core.spec import whole_number
from posterity.inference.exact import Exact
from posterity.inference.helpers.marginal import completed
from posterity.inference.helpers.modes import Mode, find_modes, with_rivals
from posterity.inference.helpers.weights import LEAST_ESS
from posterity.inference.helpers.whitening import chain_frames, is_sound
from posterity.inference.importance import Importance
from posterity.inference.nuts import NUTS
from posterity.problems.problem import Engine, Problem

_USUAL_ESS = 1000
_SHORT_TUNING = 150
_MOST_VALUES = 250_000_000  # draws × quantities in a longer run: 2 GB


@dataclass(frozen=True)
class Auto(Engine):
    """`exact` if there is a closed form, else `importance` if its checks pass, else `nuts`.

    It goes on until the smallest ESS is `ess`, or NUTS has made `budget` times `draws` draws.
    By default `ess` is 1,000. A model too large for a mode search stops once its checks pass.
    """

    ess: int | None = None
    budget: int = 8
    name = "auto"

    def __post_init__(self) -> None:
        if self.ess is not None:
            whole_number("ess", self.ess, most=100_000)
        whole_number("budget", self.budget, most=100)

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.closed_form is not None or problem.exact_draws is not None:
            return Exact().run(problem, draws, rng)
        draws = max(draws, 2 * (self.ess or _USUAL_ESS))
        if (marginal := problem.marginal) is not None:
            part = problem.marginalised
            if marginal.suits_chains:
                return completed(problem, self.run(part, draws, rng), rng)
            modes = find_modes(part.density, rng) if marginal.suits_weighing else []
            if weighed := self._weigh(part, modes, draws, rng):
                return completed(problem, weighed, rng)
        density = problem.density
        modes = find_modes(density, rng) if density.suits_search else []
        found = self._weigh(problem, modes, draws, rng) or self._sample(problem, modes, draws, rng)
        return with_rivals(found, density, modes)

    def _weigh(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior | None:
        density, goal = problem.density, self.ess or _USUAL_ESS
        if modes and density.size <= Importance.most_parameters and is_sound(density, modes[0]):
            importance = Importance(ess=goal, budget=self.budget)
            posterior = importance.from_modes(problem, modes, draws, rng)
            if posterior.ok and _smallest_ess(posterior) >= goal:
                return posterior
        return None

    def _sample(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        density, goal = problem.density, self.ess or (_USUAL_ESS if modes else LEAST_ESS)
        quantities = sum(math.prod(variable.shape) for variable in problem.variables)
        most = min(self.budget * draws, _MOST_VALUES // quantities)
        frames = chain_frames(density, modes)
        sampler, again = NUTS(tune=_SHORT_TUNING) if density.near_standard else NUTS(), False
        while True:
            posterior = sampler.in_frames(problem, frames, draws, rng, again=again)
            ess = _smallest_ess(posterior)
            # Longer chains cure neither divergences nor chains that sit in different modes.
            hopeless = posterior.stats["diverging"].any() or not ess * most / draws > goal / 10
            fully_tuned = again or not density.near_standard
            last = (hopeless or draws >= most) and fully_tuned
            if (posterior.ok and ess >= goal) or last:
                return posterior
            if fully_tuned:
                draws = min(most, math.ceil(draws * max(2, 1.5 * goal / ess)))
            sampler, again = NUTS(), True
            del posterior  # frees its draws before the longer run


def _smallest_ess(posterior: Posterior) -> float:
    columns = [values for name, values in posterior.diagnostics.items() if name.startswith("ess")]
    return float(np.fmin.reduce(np.concatenate(columns), initial=math.inf))
