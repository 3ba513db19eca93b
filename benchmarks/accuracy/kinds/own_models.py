"""PyMC models of a user's own, with four parameters, so that `auto` cannot take a grid."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import stats

import posterity as po
from benchmarks.accuracy.problem import Problem
from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.grid import on_grid
from benchmarks.accuracy.references.target import Integrated, Target
from posterity.fitting.arguments import engine_for, pose
from posterity.fitting.running import DEFAULT_DRAWS, run

_TIMES, _HIGHEST_FREQUENCY = 16, 6.0
_ROWS, _VAGUE = 7, 100.0


@cache
def _posed(build: Callable[[Any], None]) -> Any:
    import pymc as pm

    with pm.Model() as model:
        build(pm)
    return pose(model, None)[0]


def _fit(build: Callable[[Any], None], data: dict[str, Any], method: str, seed: int) -> po.Fit:
    """What `po.fit` does, but for new data in a model that was compiled once."""
    posed = _posed(build)
    for name, values in data.items():
        posed.pymc_model[name].set_value(values)
    return po.Fit(run(posed, None, engine_for(method), DEFAULT_DRAWS, seed))


def _wave(pm: Any) -> None:
    angles = pm.Uniform("frequency", 0, _HIGHEST_FREQUENCY) * pm.Data("t", np.zeros(_TIMES))
    coef = pm.Normal("coef", 0, 1, shape=2)
    mean = coef[0] * pm.math.sin(angles) + coef[1] * pm.math.cos(angles)
    pm.Normal("seen", mean, pm.HalfNormal("noise_sd", 1), observed=pm.Data("y", np.zeros(_TIMES)))


def unknown_frequency(rng: np.random.Generator) -> Problem:
    """A wave seen at a few times. Many frequencies fit, each in a narrow mode."""
    t = rng.uniform(-6, 6, _TIMES)
    y = rng.normal(np.sin(rng.uniform(1, 5) * t + rng.uniform(0, 6)), rng.uniform(0.3, 0.8))

    def log_likelihood(frequency: np.ndarray, noise_sd: np.ndarray) -> Integrated:
        angles = frequency[:, None] * t
        design = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        return gaussian_effects.linear(design, y, np.eye(2), noise_sd, coef=slice(2))

    prior = {
        "frequency": (stats.uniform(0, _HIGHEST_FREQUENCY), ()),
        "noise_sd": (stats.halfnorm(), ()),
    }
    target = Target(prior, log_likelihood)
    axes = np.linspace(0, _HIGHEST_FREQUENCY, 2401)[1::2], np.geomspace(0.04, 5, 50)
    return Problem(partial(_fit, _wave, {"t": t, "y": y}), lambda _: on_grid(target, *axes), target)


def _vague_regression(pm: Any) -> None:
    mean = pm.Data("x", np.zeros((_ROWS, 3))) @ pm.Normal("coef", 0, _VAGUE, shape=3)
    noise_sd = pm.HalfNormal("noise_sd", _VAGUE)
    pm.Normal("seen", mean, noise_sd, observed=pm.Data("y", np.zeros(_ROWS)))


def vague_priors(rng: np.random.Generator) -> Problem:
    """Four rows more than coefficients: the noise has a variance only because its prior ends."""
    x = np.column_stack([np.ones(_ROWS), rng.normal(size=(_ROWS, 2))])
    y = rng.normal(x @ rng.normal(size=3), 10 ** rng.uniform(0, 1.5))

    def log_likelihood(noise_sd: np.ndarray) -> Integrated:
        return gaussian_effects.linear(x, y, _VAGUE * np.eye(3), noise_sd, coef=slice(3))

    target = Target({"noise_sd": (stats.halfnorm(0, _VAGUE), ())}, log_likelihood)
    fit = partial(_fit, _vague_regression, {"x": x, "y": y})
    return Problem(fit, lambda _: on_grid(target, np.geomspace(1e-3, 2e3, 400)), target)
