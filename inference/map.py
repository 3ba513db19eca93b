"""The posterior mode."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import one_of
from posterity.core.variables import effect_count
from posterity.densities.density import MOST_SEARCHED, Density
from posterity.densities.mode import newton
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.limits.memory import refuse_past
from posterity.inference.optimise.modes import find_modes, with_search_limit
from posterity.inference.optimise.optimisers import OPTIMISERS, Optimiser
from posterity.problems.problem import Engine, Problem
from posterity.system.progress import tracked

_NEAR = 0.05  # posterior sds
_TIE = 1e-4  # in log density
_MOST_STARTS = 4


@dataclass(frozen=True)
class MAP(Engine):
    """The highest point of the posterior in the model's own parameters, with no Jacobian.

    By default L-BFGS gets near and Newton finishes. An `optimiser`, or its name, works alone,
    and the log posterior along its way is kept as the record `objective`. The points
    themselves are `unconstrained_path`, which `plots.optimisers` draws.
    """

    optimiser: Optimiser | str | None = None

    name = "map"
    approximate = True

    def __post_init__(self) -> None:
        if not isinstance(self.optimiser, Optimiser | None):
            one_of("optimiser", self.optimiser, *OPTIMISERS)
            object.__setattr__(self, "optimiser", OPTIMISERS[self.optimiser]())

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if self.optimiser is not None and effect_count(problem.variables):
            raise InputError(
                "A model with group terms or smooths has its own search. Leave out optimiser=."
            )
        if (found := problem.marginal_mode(priors=True)) is not None:
            return Posterior(self.name, found.parameters, "point", found.checks)
        density = problem.density.without_jacobian()
        if isinstance(self.optimiser, Optimiser):
            return self._climb(self.optimiser, density, rng)
        (mode,) = find_modes(density, rng, by_height=True)
        point = density.constrain(mode.laplace.shift[None])
        return with_search_limit(Posterior(self.name, point, "point", (mode.check(),)), density)

    def _climb(self, optimiser: Optimiser, density: Density, rng: np.random.Generator) -> Posterior:
        refuse_past(MOST_SEARCHED, density, "The check of an optimiser's result")
        # A model's guess may be the answer already, which would leave no path to look at.
        guesses = density.starts(rng)[:_MOST_STARTS]
        starts = [
            DensePreconditioner(g.place(rng.standard_normal(density.size)), g.axes) for g in guesses
        ]
        climbs = ((*optimiser.climb(density, start, rng), start) for start in starts)
        ends = list(tracked("Optimising", climbs, len(starts)))
        heights = np.nan_to_num([each.values[-1] for each, *_ in ends], nan=-math.inf)
        # A tie goes to the first start, so that different optimisers' paths can be compared.
        trail, point, start = ends[np.argmax(heights >= heights.max() - _TIE)]
        fall = np.nan_to_num(trail.values[0] - trail.values[-1], nan=math.inf, posinf=math.inf)
        diverged = Check.at_most(
            "fall of the objective", fall, 0, "The optimiser diverged. Lower its rate."
        )
        distance = math.inf
        if diverged.passed:
            mode = newton(density, DensePreconditioner(point, start.axes), point_only=True)
            distance = (
                float(np.linalg.norm(mode.laplace.locate(point))) if mode.definite else math.inf
            )
        advice = "The optimiser stopped short. Give it more steps, or leave the choice to 'map'."
        checks = diverged, Check.at_most("distance to the mode", distance, _NEAR, advice)
        values = density.constrain(point[None])
        records = {"objective": np.array(trail.values), "unconstrained_path": trail.path(point)}
        return Posterior(self.name, values, "point", checks, records=records)
