"""Components have no order, so a mixture's density at three points is what is compared."""

from functools import partial
from typing import Any

import numpy as np
from scipy import stats

import posterity as po
from benchmarks.accuracy.problem import Problem, fit_own
from benchmarks.accuracy.references.importance import by_importance
from benchmarks.accuracy.references.target import Draws, Target
from posterity import models, priors

_MEANS_SD, _LOG_SD = 2.0, 0.4
_OWN_ROWS = {2: 8, 3: 15, 4: 20}  # by the number of components


def _density(at: np.ndarray, draws: Draws) -> np.ndarray:
    """A fit has `weights`. The reference breaks a stick, and with neither they are equal."""
    means = draws["means"].reshape(len(draws["means"]), -1, 1)
    weights, left = draws.get("weights", np.ones(means.shape[:2])), 1
    for k, name in enumerate(sorted(name for name in draws if name.startswith("stick"))):
        weights[:, k], left = left * draws[name], left * (1 - draws[name])
        weights[:, -1] = left
    sds = draws["sds"].reshape(len(means), -1, 1)
    return np.vecmat(weights, np.exp(-(((at - means) / sds) ** 2) / 2) / sds)


def _target(x: np.ndarray, count: int, sds: int, *, is_even: bool = False) -> Target:
    """One labelling, with rising means, stands for all. The weights are Dirichlet(2), or even."""

    def log_likelihood(**draws: np.ndarray) -> np.ndarray:
        is_rising = (np.diff(draws["means"]) > 0).all(axis=1)
        return np.where(is_rising, np.log(_density(x, draws)).sum(axis=1), -np.inf)

    prior = {"means": (stats.norm(0, _MEANS_SD), (count,)), "sds": (stats.lognorm(_LOG_SD), (sds,))}
    for k in range(0 if is_even else count - 1):
        prior[f"stick{k}"] = stats.beta(2, 2 * (count - 1 - k)), ()
    places = np.quantile(x, [0.2, 0.5, 0.8])
    return Target(prior, log_likelihood, lambda draws: {"density": _density(places, draws)})


def _ready_made(x: np.ndarray, count: int) -> Problem:
    given = {"means": priors.Normal(0, _MEANS_SD), "sds": priors.LogNormal(0, _LOG_SD)}
    model = models.GaussianMixture(["x"], count, "diagonal", weights=priors.Dirichlet(2), **given)
    target = _target(x, count, count)
    return Problem(partial(po.fit, model, {"x": x}), partial(by_importance, target), target)


def _clusters(rows: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """They may lie on top of one another, or well apart."""
    centres = rng.uniform(0, 3.5) * (np.arange(count) - (count - 1) / 2)
    return rng.normal(rng.choice(centres, rows), 0.8)


def overlapping_components(rng: np.random.Generator) -> Problem:
    count = rng.integers(10, 40)
    return _ready_made(rng.uniform(0, 2.5) * rng.choice([-1, 1], count) + rng.normal(size=count), 2)


def three_components(rng: np.random.Generator) -> Problem:
    return _ready_made(_clusters(rng.integers(12, 31), 3, rng), 3)


def _own(count: int, pm: Any) -> None:
    """Two components have an sd each, and more share one. Four have even weights."""
    means = pm.Normal("means", 0, _MEANS_SD, shape=count)
    sds = pm.LogNormal("sds", 0, _LOG_SD, shape=2 if count == 2 else ())
    weights = np.full(4, 1 / 4) if count == 4 else pm.Dirichlet("weights", np.full(count, 2))
    pm.NormalMixture("seen", weights, means, sds, observed=pm.Data("x", np.zeros(_OWN_ROWS[count])))


_OWN = {count: partial(_own, count) for count in _OWN_ROWS}


def own_mixture(rng: np.random.Generator) -> Problem:
    """A PyMC model with 2, 6 or 24 labellings."""
    count = rng.integers(2, 5)
    x = _clusters(_OWN_ROWS[count], count, rng)
    target = _target(x, count, 2 if count == 2 else 1, is_even=count == 4)
    reference = partial(by_importance, target, points=20_000)
    return Problem(partial(fit_own, _OWN[count], {"x": x}), reference, target)
