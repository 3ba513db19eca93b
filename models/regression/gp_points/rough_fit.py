"""Quick draws that show which lengthscales the posterior allows.

A Gaussian at one mode would miss the plateau on which an input is switched off, and any other mode.
So its draws make some Metropolis jumps, along one hyperparameter at a time.
"""

from typing import cast

import numpy as np

from posterity.densities.density import Density
from posterity.densities.mode import newton
from posterity.models.regression.multilevel.conditional import ConditionalDensity
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.problem import Problem

_SWEEPS, _KEPT = 16, 4
_STRIDES = 1.5, 5.0  # in sds
_STEEPEST = 15.0  # in log density. Far out, a value may be rounding
_WIDEST = 1.5  # of a log


def jump_axes(density: Density) -> Array:
    """Each hyperparameter's slopes by the outer coordinates, up to a factor."""
    own = cast("ConditionalDensity", density)
    outer = own.joint.outer
    heads = own.placed(1e-3 * np.eye(len(outer) + 1, own.size, -1))[0][:, outer]
    return np.asarray((heads[1:] - heads[0]).T)


def rough_draws(problem: Problem, count: int, rng: np.random.Generator) -> Parameters:
    if problem.closed_form is not None:
        return problem.closed_form.draw(count, rng)
    if (marginal := problem.marginal) is None:
        density = problem.density
        lines = np.linalg.inv(jump_axes(density)).T
        lines /= np.linalg.norm(lines, axis=1, keepdims=True)
        starts = rng.standard_normal((count // _KEPT, density.size))
        lines = np.pad(lines, ((0, 0), (0, density.size - len(lines))))
        return density.constrain(_jumped(density, starts, lines, rng))
    density = marginal.density
    gaussian = newton(density, density.starts(rng)[0], point_only=True).laplace
    axes = gaussian.axes / np.maximum(np.linalg.norm(gaussian.axes, axis=1) / _WIDEST, 1)[:, None]
    starts = gaussian.shift + rng.standard_normal((count // _KEPT, density.size)) @ axes.T
    lines = np.diag(1 / np.linalg.norm(np.linalg.inv(axes), axis=0))
    free = density.constrain(_jumped(density, starts, lines, rng))
    return {**free, **marginal.draw(free, count, np.arange(count), rng)}


def _jumped(density: Density, points: Array, lines: Array, rng: np.random.Generator) -> Array:
    """Several states of a chain from each point. Each of the `lines` is about one sd long."""
    values, states = density.values(points), []
    for _ in range(_SWEEPS):
        for line in lines:
            trials = points + line * rng.choice(_STRIDES, (len(points), 1)) * rng.normal(
                size=(len(points), 1)
            )
            found = density.values(trials)
            moves = found > values - rng.exponential(size=len(points))
            moves &= found < values.max() + _STEEPEST
            points, values = (
                np.where(moves[:, None], trials, points),
                np.where(moves, found, values),
            )
        states.append(points)
    return np.vstack(states[1 - 2 * _KEPT :: 2])
