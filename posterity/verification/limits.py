"""When a default engine would take too long for `verify` to run it unasked."""

import math

from posterity.core.errors import InputError
from posterity.core.variables import effect_count
from posterity.problems.problem import Engine, Problem

# These engines' work grows as the cube of the effects that are not integrated out.
_MOST_EFFECTS = {"importance": 500, "laplace": 1000, "advi": 500}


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
    if engine.name == "advi" and part.density.costly:
        raise InputError(f"It could take minutes, as each value of this density is dear. {cure}")
