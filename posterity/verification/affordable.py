"""When a default engine would take too long for `verify` to run it unasked."""

import math

from posterity.core.errors import InputError
from posterity.core.variables import effect_count
from posterity.problems.problem import Engine, Problem

# These engines' work grows as the cube of the effects that are not integrated out.
_MOST_EFFECTS = {"importance": 500, "laplace": 1000, "advi": 500}
_MOST_TEMPERED = 20
_MOST_SECONDS_PER_VALUE, _MOST_SECONDS_PER_SWEEP = 3e-5, 2e-3


def suits_particles(problem: Problem) -> bool:
    if problem.assignments is not None:
        return problem.assignments.seconds_each <= _MOST_SECONDS_PER_SWEEP
    density = problem.density
    return density.size <= _MOST_TEMPERED and density.seconds_each <= _MOST_SECONDS_PER_VALUE


def refuse_slow(engine: Engine, problem: Problem) -> None:
    """By size and not by the clock, so that one seed gives one answer."""
    part, most = problem.marginalised, _MOST_EFFECTS.get(engine.name, math.inf)
    effects = effect_count(part.variables)
    cure = "To run it anyway, name it in po.verify's engines=."
    if effects > most:
        raise InputError(
            f"It could take minutes with {effects:,} effects, and runs unasked up to {most:,}. "
            + cure
        )
    has_particles = engine.name == "smc" or (engine.name == "gibbs" and not problem.sweeps)
    if has_particles and not suits_particles(part):
        raise InputError(f"It could take minutes with so many rows or parameters. {cure}")
    if engine.name == "advi" and part.density.geometry.slow_values:
        raise InputError(f"It could take minutes, as each value of this density is slow. {cure}")
