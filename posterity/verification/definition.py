"""Hold a tuned density to the PyMC model that defines it."""

import numpy as np

from posterity.core.checks import Check
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.problems.problem import Problem

_POINTS = 4
_TOLERANCE = 1e-6


def definition_checks(problem: Problem, rng: np.random.Generator) -> tuple[Check, ...]:
    """Value and gradient at random points. Nothing to check if PyMC's own density is in use."""
    tuned = problem.density
    if isinstance(tuned, PyMCDensity):
        return ()
    textbook = PyMCDensity(problem.pymc_model, mode=INTERPRETED)
    frame = tuned.starts(rng)[0]
    points = frame.place(rng.standard_normal((_POINTS, tuned.size)))
    value, gradient = tuned.values_and_gradients(points)
    true_value, true_gradient = textbook.values_and_gradients(points)
    slopes = np.linalg.norm(
        np.array([gradient - true_gradient, true_gradient]) @ frame.axes, axis=2
    )
    gaps = np.abs(np.array([value, tuned.values(points)]) - true_value).max(axis=0)
    errors = gaps / (1 + np.abs(true_value)), slopes[0] / (1 + slopes[1])
    advice = (
        "The fast density differs from the PyMC model. This is a fault in posterity: report it."
    )
    return (Check.at_most("difference from the PyMC density", np.max(errors), _TOLERANCE, advice),)
