"""Groups too few or too small to settle their sd, which may well be 0. Effects are compared too."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

import posterity as po
from benchmarks.accuracy.problem import Problem, sampled_problem
from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.hermite_effects import (
    BERNOULLI,
    POISSON,
    Canonical,
    GroupIntercepts,
    by_nested_quadrature,
)
from benchmarks.accuracy.references.target import Integrated, Target
from posterity import families, models, priors

_COEF_SD, _POINTS = 5.0, 12_000
_COEF_PRIOR = {"coef": (stats.norm(0, _COEF_SD), (2,))}
_NOISE_PRIOR = {"noise_sd": (stats.expon(), ())}


class _Groups:
    """Rows in groups of these sizes, with one input and a true linear predictor."""

    def __init__(self, sizes: np.ndarray, rng: np.random.Generator) -> None:
        self.codes = np.repeat(np.arange(len(sizes)), sizes)
        self.members = np.eye(len(sizes))[self.codes]
        self.x = rng.normal(size=len(self.codes))
        self.design = np.column_stack([np.ones_like(self.x), self.x])
        effects = rng.choice([0, 0.3, 1, 2]) * rng.normal(size=len(sizes))
        self.eta = 0.5 * self.x + effects[self.codes]

    def table(self, y: np.ndarray) -> dict[str, Any]:
        return {"x": self.x, "g": [f"g{code:03}" for code in self.codes], "y": y}


def _model(term: str, family: Any = None, **given: Any) -> Any:
    """Each group sd has its default prior for a response of sd 1."""
    family = family or families.Gaussian(noise_sd=priors.Exponential(1))
    coef, sd = priors.Normal(0, _COEF_SD), priors.Exponential(1)
    return models.Regression(
        f"y ~ x + {term}", family, coef=coef, intercept=coef, group_sd=sd, **given
    )


def _all_integrated(
    design: np.ndarray, y: np.ndarray, group_root: np.ndarray, noise_sd: np.ndarray
) -> Integrated:
    """`design` has two fixed columns, then each group's. `group_root` is one group's factor."""
    size, width = design.shape[1], group_root.shape[1]
    roots = np.tile(_COEF_SD * np.eye(size), (len(noise_sd), 1, 1))
    for start in range(2, size, width):
        roots[:, start : start + width, start : start + width] = group_root
    parts = {"coef": slice(2), "g_effect": slice(2, None)}
    return gaussian_effects.linear(design, y, roots, noise_sd, **parts)


def few_groups(rng: np.random.Generator) -> Problem:
    groups = _Groups(rng.integers(2, 9, rng.integers(2, 7)), rng)
    y, design = rng.normal(groups.eta), np.hstack([groups.design, groups.members])

    def log_likelihood(group_sd: np.ndarray, noise_sd: np.ndarray) -> Integrated:
        return _all_integrated(design, y, group_sd[..., None], noise_sd)

    target = Target({"group_sd": (stats.expon(), (1,))} | _NOISE_PRIOR, log_likelihood)
    return sampled_problem(_model("(1 | g)"), groups.table(y), target, points=_POINTS)


def few_slopes(rng: np.random.Generator) -> Problem:
    """Each of a few groups has an intercept and a slope, which are correlated."""
    groups = _Groups(rng.integers(2, 8, count := rng.integers(3, 7)), rng)
    y = rng.normal(groups.eta + groups.x * rng.normal(0, rng.uniform(0, 1), count)[groups.codes])
    by_group = groups.members[..., None] * groups.design[:, None]
    design = np.hstack([groups.design, by_group.reshape(len(y), -1)])

    def log_likelihood(
        group_sd: np.ndarray, group_corr: np.ndarray, noise_sd: np.ndarray
    ) -> Integrated:
        r = group_corr[:, 0]
        root = np.moveaxis([[r**0, 0 * r], [r, np.sqrt(1 - r**2)]], -1, 0)
        return _all_integrated(design, y, group_sd[..., None] * root, noise_sd)

    # Under LKJ(2), (1 + r)/2 is Beta(2, 2).
    prior = {"group_sd": (stats.expon(), (2,)), "group_corr": (stats.beta(2, 2, -1, 2), (1,))}
    model, target = (
        _model("(x | g)", group_corr=priors.LKJ(2)),
        Target(prior | _NOISE_PRIOR, log_likelihood),
    )
    return sampled_problem(model, groups.table(y), target, points=_POINTS)


def tiny_groups(rng: np.random.Generator) -> Problem:
    """Most groups have one row, so the groups' sd and the noise are hard to tell apart."""
    sizes = 1 + rng.binomial(2, rng.uniform(0.02, 0.3), rng.integers(10, 151))
    sizes[:2] = 2
    groups = _Groups(sizes, rng)
    y = rng.normal(groups.eta)

    def log_likelihood(coef: np.ndarray, group_sd: np.ndarray, noise_sd: np.ndarray) -> Integrated:
        residuals = y - coef @ groups.design.T
        return gaussian_effects.intercepts(residuals, groups.members, group_sd, noise_sd)

    prior = _COEF_PRIOR | {"group_sd": (stats.expon(), (1,))} | _NOISE_PRIOR
    return sampled_problem(
        _model("(1 | g)"), groups.table(y), Target(prior, log_likelihood), points=_POINTS
    )


def _nested(family: str, canonical: Canonical, groups: _Groups, y: np.ndarray) -> Problem:
    likelihood = GroupIntercepts(canonical, groups.design, y, groups.members)
    target = Target(_COEF_PRIOR | {"group_sd": (stats.expon(), (1,))}, likelihood)
    fit = partial(po.fit, _model("(1 | g)", family), groups.table(y))
    return Problem(fit, partial(by_nested_quadrature, target), target)


def few_groups_of_counts(rng: np.random.Generator) -> Problem:
    groups = _Groups(rng.integers(1, 9, rng.integers(3, 8)), rng)
    return _nested("poisson", POISSON, groups, rng.poisson(np.exp(groups.eta + rng.uniform(-1, 2))))


def tiny_groups_of_labels(rng: np.random.Generator) -> Problem:
    groups = _Groups(rng.integers(1, 4, rng.integers(10, 41)), rng)
    y = rng.binomial(1, special.expit(groups.eta))
    y[[0, -1]] = 0, 1
    return _nested("bernoulli", BERNOULLI, groups, y)
