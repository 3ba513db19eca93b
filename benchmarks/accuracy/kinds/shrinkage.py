"""The regularised horseshoe, whose global and slab scales are compared by their logs."""

from functools import partial

import numpy as np
from scipy import special, stats

import posterity as po
from benchmarks.accuracy.problem import Problem
from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.importance import by_importance
from benchmarks.accuracy.references.target import Draws, Integrated, Target
from posterity import families, models, priors

_INTERCEPT_SD, _SLAB, _DF = 3.0, 2.0, 4


def sparse_slopes(rng: np.random.Generator) -> Problem:
    """Inputs that share a factor compete for one effect. The response is Gaussian, or labels."""
    is_gaussian = rng.random() < 0.7
    rows, size = rng.integers(12, 30), rng.integers(3, 7) if is_gaussian else 2
    x = stats.zscore(rng.normal(size=(rows, size)) + rng.uniform(0, 3) * rng.normal(size=(rows, 1)))
    design, eta = np.column_stack([np.ones(rows), x]), rng.uniform(0, 1.5) * x[:, 0]
    y = rng.normal(eta) if is_gaussian else np.r_[0, 1, rng.binomial(1, special.expit(eta[2:]))]
    error = (1 if is_gaussian else 2) / np.sqrt(rows)
    width = 2 * np.tan(np.pi / 2 / size) * error  # for one expected slope

    def prior_sds(draws: Draws) -> np.ndarray:
        """Of the intercept, and of each slope."""
        scales = (
            width * (np.sqrt(draws["spread"]) * draws.get("noise_sd", 1))[:, None] * draws["local"]
        )
        sds = (scales**-2 + 1 / draws["slab"][:, None]) ** -0.5
        return np.pad(sds, [(0, 0), (1, 0)], constant_values=_INTERCEPT_SD)

    def gaussian(**draws: np.ndarray) -> Integrated:
        roots = np.eye(size + 1) * prior_sds(draws)[:, None]
        return gaussian_effects.linear(design, y, roots, draws["noise_sd"], coef=slice(None))

    def labels(**draws: np.ndarray) -> Integrated:
        coef = prior_sds(draws) * draws["z"]
        value = special.log_expit((2 * y - 1) * (coef @ design.T)).sum(axis=1)
        return Integrated(value, {"coef": coef}, {"coef": 0 * coef})

    def compared(draws: Draws) -> Draws:
        """From the reference's variables, or from a fit's."""
        if "spread" in draws:
            overall = width * np.sqrt(draws["spread"]) * draws.get("noise_sd", 1)
            draws = {**draws, "global_scale": overall, "slab_scale": np.sqrt(draws["slab"])}
        logs = {name: np.log(draws[name]) for name in ("global_scale", "slab_scale")}
        return logs | {name: draws[name] for name in ("noise_sd", "coef") if name in draws}

    prior = {
        "spread": (stats.betaprime(0.5, _DF / 2, scale=_DF), ()),  # the square of a Student-t
        "slab": (stats.invgamma(_DF / 2, scale=_DF * _SLAB**2 / 2), ()),
        "local": (stats.halfcauchy(), (size,)),
    }
    prior |= (
        {"noise_sd": (stats.expon(), ())} if is_gaussian else {"z": (stats.norm(), (size + 1,))}
    )
    target = Target(prior, gaussian if is_gaussian else labels, compared)
    model = models.Regression(
        "y ~ .",
        families.Gaussian(noise_sd=priors.Exponential(1)) if is_gaussian else "bernoulli",
        coef=priors.Horseshoe(1, slab_scale=_SLAB, standard_error=error),
        intercept=priors.Normal(0, _INTERCEPT_SD),
    )
    table = {f"x{i}": column for i, column in enumerate(x.T)} | {"y": y}
    return Problem(
        partial(po.fit, model, table), partial(by_importance, target, points=15_000), target
    )
