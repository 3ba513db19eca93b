"""Hold a tuned density to the PyMC model that defines it."""

from functools import cache, partial

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Density
from posterity.densities.mode import quasi_newton
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.densities.pymc.rewrites.summing import SummedDensity
from posterity.numerics.arrays import Array
from posterity.problems.problem import Problem

_POINTS, _CLIMB = 4, 20
_TOLERANCE = 1e-6
_STEP, _MARGIN = 1e-2, 3
# An error of 1 matters as much at a log density of 10⁶ as at 10, so errors are relative to at most
# these. With the tolerance, they allow 10⁻⁴ in a slope for each sd, and 0.01 in a value.
_SLOPE_UNIT, _VALUE_UNIT, _ROUNDING = 1e2, 1e4, 1e-6


def definition_checks(problem: Problem, rng: np.random.Generator) -> tuple[Check, ...]:
    """Value and gradient at random points. Nothing to check if PyMC's own density is in use."""
    marginal = problem.marginal
    densities = [marginal.density] if marginal else []
    densities += [] if marginal and marginal.suits_chains else [problem.density]
    own, textbook = densities[0], cache(partial(PyMCDensity, problem.pymc_model, mode=INTERPRETED))
    is_tuned = isinstance(own, SummedDensity) or not isinstance(own, PyMCDensity)
    pairs: list[tuple[Density, Density]] = [(each, textbook()) for each in densities if is_tuned]
    if rewritten := problem.recentred():
        rewritten[1].start_over(rng)
        pairs.append((rewritten[1], own if is_tuned else textbook()))
    errors = [difference(*pair, rng) for pair in pairs]
    if own.symmetry is not None and not own.is_known_mixture:
        errors.append(relabelling_difference(own, rng))
    if not errors:
        return ()
    error = np.max(errors)
    advice = (
        "The fast density differs from the PyMC model. This is a fault in posterity: report it."
    )
    return (Check.at_most("difference from the PyMC density", error, _TOLERANCE, advice),)


def difference(tuned: Density, textbook: Density, rng: np.random.Generator) -> float:
    """The largest relative one, of values and of gradients."""
    preconditioner = tuned.preconditioner()
    points = preconditioner.place(rng.standard_normal((_POINTS, tuned.size)))
    value, gradient = tuned.values_and_gradients(points)
    if (mapped := tuned.in_definition(points)) is None:
        true_value, true_gradient = textbook.values_and_gradients(points)
        gap, size = (
            preconditioner.pull_back(each) for each in (gradient - true_gradient, true_gradient)
        )
        slope_errors = np.linalg.norm(gap, axis=1) / (1 + np.linalg.norm(size, axis=1))
    else:  # PyMC knows no gradient in these coordinates, so one direction is held to the values
        true_value = textbook.values(mapped[0]) + mapped[1]
        step = (
            preconditioner.place(rng.standard_normal(points.shape) / tuned.size**0.5)
            - preconditioner.shift
        )
        slopes, doubt = _slopes(tuned, points, step)
        gap = np.abs(np.vecdot(gradient, step) - slopes) - doubt
        slope_errors = gap / np.minimum(1 + np.abs(true_value), _SLOPE_UNIT)
    gaps = _gaps(np.array([value, tuned.values(points)]), true_value).max(axis=0)
    return float(np.max([gaps, slope_errors]))


def relabelling_difference(density: Density, rng: np.random.Generator) -> float:
    """The largest relative change of value, at the starts and at the peaks that they lead to."""
    starts = density.starts(rng)
    ends = [quasi_newton(density, start, _CLIMB)[1] for start in starts]
    points = np.array([*ends, *(start.shift for start in starts)])
    points = points[np.isfinite(density.values(points))]
    return float(_gaps(density.values(density.fold(points)), density.values(points)).max(initial=0))


def _gaps(values: Array, true_value: Array) -> Array:
    size = np.minimum(1 + np.abs(true_value), _VALUE_UNIT + _ROUNDING * np.abs(true_value))
    return np.asarray(np.abs(values - true_value) / size)


def _slopes(density: Density, points: Array, step: Array) -> tuple[Array, float]:
    """By differences, with a bound on their error. The fourth differences show the rounding."""
    values = np.array([density.values(points + turn * _STEP * step) for turn in range(-2, 3)])
    fourth = np.abs(np.diff(values, 4, axis=0)).max()
    return np.array([1, -8, 0, 8, -1]) @ values / (12 * _STEP), _MARGIN * fourth / _STEP
