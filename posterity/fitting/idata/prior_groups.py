"""ArviZ's groups about the prior. They come from the PyMC model, which is the definition."""

from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.fitting.idata.datasets import labelled, sampled
from posterity.numerics.threads import sole_use_of_pytensor
from posterity.problems.own_observations import NO_GRAPH
from posterity.problems.problem import Problem


def _model_of(problem: Problem) -> Any:
    if (model := problem.pymc_model) is None:
        raise InputError(NO_GRAPH)
    if not model.free_RVs:
        raise InputError("Every parameter is fixed, so there is no prior. Give one a prior.")
    return model


def log_prior(problem: Problem, posterior: Posterior) -> Any:
    """Each free variable's log density at the draws, in its own units and so with no Jacobian.

    Unreported variables with an inferred prior, such as group effects, are the model's structure.
    Power-scaling them would test that, and not the priors that were chosen.
    """
    from pytensor.graph.traversal import ancestors

    from posterity.densities.pymc.observed import Observed

    model = _model_of(problem)
    free, hidden = set(model.free_RVs), {v.name for v in problem.variables if not v.reported}
    with sole_use_of_pytensor():
        chosen = [
            variable
            for variable in model.free_RVs
            if variable.name not in hidden or free.isdisjoint(ancestors(variable.owner.inputs))
        ]
        terms = Observed(model).log_densities(chosen, posterior.draws)
    return sampled(posterior, *labelled(model, terms, 1))


def prior(problem: Problem, posterior: Posterior, seed: int) -> Any:
    """As many draws from the prior as the posterior has, of the same variables."""
    import pymc as pm

    from posterity.densities.pymc.density import INTERPRETED

    model = _model_of(problem)
    if model.potentials or not problem.marginalised.density.proper:
        raise InputError(
            "A flat or unnormalised prior cannot be drawn from, nor one with a pm.Potential. "
            "Give proper priors, or leave out prior=True."
        )
    variables = [v for v in problem.variables if v.name in model.named_vars]
    rng = np.random.default_rng([seed, 2])
    try:
        with sole_use_of_pytensor(), np.errstate(all="ignore"):
            drawn = pm.draw(
                [model[v.name] for v in variables], posterior.size, rng, mode=INTERPRETED
            )
    except NotImplementedError as error:
        raise InputError(
            "PyMC cannot draw from one of the priors. Give that distribution a random= function, "
            "or leave out prior=True."
        ) from error
    arrays = {v.name: (tuple(v.dims), each) for v, each in zip(variables, drawn, strict=True)}
    return sampled(posterior, arrays, problem.labels)
