"""Hold a tuned density to the PyMC model that defines it."""

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Density
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.problems.problem import Problem

_POINTS = 4
_TOLERANCE = 1e-6
_STEP = 1e-3


def definition_checks(problem: Problem, rng: np.random.Generator) -> tuple[Check, ...]:
    """Value and gradient at random points. Nothing to check if PyMC's own density is in use."""
    marginal = problem.marginal
    densities = [marginal.density] if marginal else []
    densities += [] if marginal and marginal.suits_chains else [problem.density]
    if isinstance(densities[0], PyMCDensity):
        return ()
    textbook = PyMCDensity(problem.pymc_model, mode=INTERPRETED)
    error = np.max([difference(density, textbook, rng) for density in densities])
    advice = (
        "The fast density differs from the PyMC model. This is a fault in posterity: report it."
    )
    return (Check.at_most("difference from the PyMC density", error, _TOLERANCE, advice),)


def difference(tuned: Density, textbook: Density, rng: np.random.Generator) -> float:
    """The largest relative one, of values and of gradients."""
    frame = tuned.frame()
    points = frame.place(rng.standard_normal((_POINTS, tuned.size)))
    value, gradient = tuned.values_and_gradients(points)
    if (mapped := tuned.in_definition(points)) is None:
        true_value, true_gradient = textbook.values_and_gradients(points)
        gap, size = (frame.pull_back(each) for each in (gradient - true_gradient, true_gradient))
        slope_errors = np.linalg.norm(gap, axis=1) / (1 + np.linalg.norm(size, axis=1))
    else:  # PyMC knows no gradient in these coordinates, so one direction is held to the values
        true_value = textbook.values(mapped[0]) + mapped[1]
        step = frame.place(rng.standard_normal(points.shape) / tuned.size**0.5) - frame.shift
        near, far = (
            tuned.values(points + length * step) - tuned.values(points - length * step)
            for length in (_STEP, 2 * _STEP)
        )
        gap = np.vecdot(gradient, step) - (8 * near - far) / (12 * _STEP)
        slope_errors = np.abs(gap) / (1 + np.abs(true_value))
    gaps = np.abs(np.array([value, tuned.values(points)]) - true_value).max(axis=0)
    return float(np.max([gaps / (1 + np.abs(true_value)), slope_errors]))
