"""Parameters and data drawn together from a PyMC model's prior."""

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Parameters
from posterity.numerics.threads import sole_use_of_pytensor
from posterity.problems.problem import Problem


@sole_use_of_pytensor()
def from_prior(
    problem: Problem, count: int, rng: np.random.Generator
) -> tuple[Parameters, Parameters]:
    """The variables, and the observed ones. PyMC draws them, so no fast path takes part."""
    import pymc as pm

    from posterity.densities.pymc.density import INTERPRETED

    if not problem.marginalised.density.proper:
        raise InputError("An unnormalised or flat prior cannot be drawn from. Give proper priors.")
    model = problem.pymc_model
    if model.potentials or not model.observed_RVs:
        raise InputError("Simulating needs observed variables, and no pm.Potential.")
    variables = [*model.free_RVs, *model.deterministics, *model.observed_RVs]
    try:
        values = pm.draw(variables, count, random_seed=rng, mode=INTERPRETED)
    except NotImplementedError as error:
        raise InputError(f"PyMC cannot draw from this model: {error}") from error
    drawn = dict(zip((variable.name for variable in variables), values, strict=True))
    observed = {variable.name: drawn.pop(variable.name) for variable in model.observed_RVs}
    return drawn, observed
