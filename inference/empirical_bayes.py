"""Choose a positive setting by maximising the evidence or the ELBO."""

import math
from collections.abc import Callable

import numpy as np

from posterity.core.errors import InputError
from posterity.inference.advi import ADVI
from posterity.inference.optimise.modes import find_modes
from posterity.problems.problem import Problem
from posterity.system.progress import Progress

_SCAN = np.log(10) * np.arange(-8, 8.1, 0.5)


def tune(problem_at: Callable[[float], Problem], criterion: str) -> float:
    """The evidence is exact where there is a closed form, and Laplace's elsewhere.

    Every trial reuses the same random numbers, so that the criterion is smooth.
    """
    from scipy.optimize import minimize_scalar

    def evidence(log_value: float) -> float:
        problem = _smallest(problem_at(math.exp(log_value)))
        if problem.closed_form is not None and problem.closed_form.log_evidence is not None:
            return problem.closed_form.log_evidence
        if not problem.density.proper:
            raise InputError(
                "There is no evidence to maximise under a flat prior. Give proper ones."
            )
        mode = find_modes(problem.density, np.random.default_rng(0))[0]
        return mode.log_mass if mode.definite else -math.inf

    def elbo(log_value: float) -> float:
        density = _smallest(problem_at(math.exp(log_value))).density
        return ADVI().maximise(density, np.random.default_rng(0)).elbo

    def best(function: Callable[[float], float], near: float, reach: float) -> float:
        bounds = near - reach, near + reach
        found = minimize_scalar(lambda at: -function(at), bounds=bounds, options={"xatol": 1e-4})
        return float(found.x)

    with Progress(f"Maximising the {criterion}"):
        scanned = _SCAN[np.nanargmax([evidence(at) for at in _SCAN])]
        found = best(evidence, scanned, _SCAN[1] - _SCAN[0])
        return math.exp(best(elbo, found, 2.0) if criterion == "elbo" else found)


def _smallest(problem: Problem) -> Problem:
    return (problem.reduced.problem if problem.reduced else problem).marginalised
