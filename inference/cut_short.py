"""What `auto` gives if its time runs out before any sound attempt."""

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.densities.mode import quasi_newton
from posterity.inference.limits.allowance import out_of_time
from posterity.inference.map import MAP
from posterity.problems.problem import Problem

_STEPS = 500


def best_point(problem: Problem, rng: np.random.Generator) -> Posterior:
    """The mode. An unchecked Gaussian around it may predict far worse, as a wide softmax's does."""
    try:
        found = MAP().run(problem, 1, rng)
    except InputError:  # it is too large for a search with Hessians
        found = _without_hessians(problem, rng)
    return found.with_checks(out_of_time("this is a point with no intervals"))


def _without_hessians(problem: Problem, rng: np.random.Generator) -> Posterior:
    if (own := problem.solve(rng)) is not None:
        return Posterior("solve", own.parameters, "point", own.checks, records=own.records)
    density = problem.density
    _, point = quasi_newton(density, density.preconditioner(), _STEPS)
    return Posterior(MAP.name, density.constrain(point[None]), "point")
