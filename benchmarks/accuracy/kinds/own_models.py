"""PyMC models of a user's own. The first two have four parameters, too many for `auto`'s grid."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.accuracy.problem import Problem, fit_own
from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.grid import on_grid
from benchmarks.accuracy.references.target import Integrated, Target

_TIMES, _HIGHEST_FREQUENCY = 16, 6.0
_ROWS, _VAGUE = 7, 100.0
_GROUPS, _YEARS = 8, 20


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
    return Problem(
        partial(fit_own, _wave, {"t": t, "y": y}), lambda _: on_grid(target, *axes), target
    )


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
    fit = partial(fit_own, _vague_regression, {"x": x, "y": y})
    return Problem(fit, lambda _: on_grid(target, np.geomspace(1e-3, 2e3, 400)), target)


def _centred(pm: Any) -> None:
    effect = pm.Normal("effect", pm.Normal("mean", 0, 5), pm.HalfNormal("spread", 5), shape=_GROUPS)
    errors = pm.Data("errors", np.ones(_GROUPS))
    pm.Normal("seen", effect, errors, observed=pm.Data("y", np.zeros(_GROUPS)))


def centred_groups(rng: np.random.Generator) -> Problem:
    """A funnel. Some groups are measured far better than they differ, and others far worse."""
    errors = 10 ** rng.uniform(-1, 1, _GROUPS)
    y = rng.normal(rng.normal(0, 3), np.hypot(errors, rng.choice([0, 0.5, 3])))
    design = np.eye(_GROUPS, _GROUPS + 1, 1) + np.eye(1, _GROUPS + 1)

    def log_likelihood(spread: np.ndarray) -> Integrated:
        roots = np.eye(_GROUPS + 1) * np.where(np.eye(1, _GROUPS + 1), 5, spread[:, None])[:, None]
        whitened = design / errors[:, None], y / errors, roots, np.ones(len(spread))
        return gaussian_effects.linear(*whitened, mean=slice(1), effect=design)

    target = Target({"spread": (stats.halfnorm(0, 5), ())}, log_likelihood)
    fit = partial(fit_own, _centred, {"errors": errors, "y": y})
    return Problem(fit, lambda _: on_grid(target, np.geomspace(1e-5, 80, 300)), target)


def _change_point(pm: Any) -> None:
    rates, year = pm.Gamma("rates", 2, 0.5, shape=2), pm.DiscreteUniform("year", 0, _YEARS)
    rate = pm.math.switch(np.arange(_YEARS) < year, rates[0], rates[1])
    pm.Poisson("seen", rate, observed=pm.Data("y", np.zeros(_YEARS, int)))


def change_point(rng: np.random.Generator) -> Problem:
    """The year of a faint change, which is summed out."""
    years = np.arange(_YEARS + 1)
    y = rng.poisson(np.where(years[:-1] < rng.integers(_YEARS), 3, rng.uniform(1.5, 5)))
    before = np.append(0, y.cumsum())

    def log_likelihood(rates: np.ndarray) -> Integrated:
        masses = np.log(rates) @ [before, y.sum() - before] - rates @ [years, _YEARS - years]
        shares = special.softmax(masses, axis=1)
        mean, total = shares @ years, special.logsumexp(masses, axis=1)
        return Integrated(total, {"year": mean}, {"year": shares @ years**2 - mean**2})

    target = Target({"rates": (stats.gamma(2, scale=2), (2,))}, log_likelihood)
    axes = [np.geomspace(0.002, 80, 140)] * 2
    fit = partial(fit_own, _change_point, {"y": np.int32(y)})
    return Problem(fit, lambda _: on_grid(target, *axes), target)
