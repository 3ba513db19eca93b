"""Parameters and data drawn together from a PyMC model's prior."""

import numpy as np

from posterity.core.arrays import Parameters
from posterity.core.errors import InputError
from posterity.core.model import Model
from posterity.core.problem import Problem


def from_prior(
    problem: Problem, count: int, rng: np.random.Generator
) -> tuple[Parameters, Parameters]:
    """The variables, and the observed ones. PyMC draws them, so no fast path takes part."""
    import pymc as pm

    from posterity.core.pymc_density import INTERPRETED

    if not problem.density.proper:
        raise InputError("A flat prior cannot be drawn from. Give proper priors.")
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


def refuse_weights(model: object) -> None:
    if isinstance(model, Model) and model.inputs.weights is not None:
        raise InputError(
            "This treats each row as one observation, so it takes no weights=. Repeat the rows: "
            "table.loc[table.index.repeat(table[weights])]."
        )
