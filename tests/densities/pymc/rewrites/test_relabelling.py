"""Exchangeable components in your own models, against exact sums and the original density."""

import itertools
import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from tolerances import assert_evidence, assert_moments

import posterity as po
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.densities.pymc.rewrites.relabelling import Relabelling
from posterity.verification.definition import relabelling_difference

Y, X = np.array([-2.0, -1.5, 0.3, 2.0, 2.4]), np.linspace(-1, 1, 5)
PAIRS = np.column_stack([Y, X])


def weights(count=3):
    return pm.Dirichlet("w", np.ones(count))


def means(count=3, centre=0, **options):
    return pm.Normal("mu", centre, 5, shape=count, **options)


def mixture(w, mu, sd=1, name="y"):
    pm.NormalMixture(name, w, mu, sd, observed=Y)


def scalars():
    p = pm.Beta("p", 2, 2)
    parts = [pm.Normal.dist(pm.Normal(f"mu{k}"), pm.HalfNormal(f"sd{k}")) for k in range(2)]
    pm.Mixture("y", [p, 1 - p], parts, observed=Y)


def full_covariances():
    mu, sd = pm.Normal("mu", shape=(2, 2)), pm.Exponential.dist(1)
    roots = [pm.LKJCholeskyCov(f"root{k}", n=2, eta=2, sd_dist=sd)[0] for k in range(2)]
    parts = [pm.MvNormal.dist(mu[k], chol=roots[k]) for k in range(2)]
    pm.Mixture("y", weights(2), parts, observed=PAIRS)


def gated():
    p = pm.math.invlogit(pm.Normal("a") + pm.Normal("b") * X)
    mixture(pt.stack([p, 1 - p], axis=1), means(2))


def by_hand():
    p, mu = pm.Uniform("p"), means(2)
    first, second = (pm.logp(pm.Normal.dist(mu[k]), Y) for k in range(2))
    pm.Potential("y", pm.math.logaddexp(pt.log(p) + first, pt.log1p(-p) + second))


def outliers():
    mu = means(2)
    pm.Mixture("y", weights(), [*map(pm.Normal.dist, mu), pm.Normal.dist(0, 30)], observed=Y)


def two_mixtures():
    mixture(weights(), means())
    mixture([0.5, 0.5], pm.Normal("other", shape=2), name="z")


def constrained(condition):
    mixture(weights(), mu := means())
    pm.Potential("constraint", pt.switch(condition(mu), 0, -np.inf))


def softmax_of_equal_counts():
    logits = means()
    pm.Potential("y", 4 * (logits - pm.math.logsumexp(logits, axis=0)).sum())


SYMMETRIC = {
    "vectors": (720, lambda: mixture(weights(6), means(6), pm.HalfNormal("sd", shape=6))),
    "scalars": (2, scalars),
    "full covariances": (2, full_covariances),
    "regressions": (6, lambda: mixture(weights(), np.vander(X, 3) @ pm.Normal("b", shape=(3, 3)))),
    "a shared slope": (2, lambda: mixture(weights(2), means(2) + pm.Normal("b") * X[:, None])),
    "own hyperpriors": (6, lambda: mixture(weights(), means(3, pm.Normal("m", shape=3)))),
    "softmax": (6, lambda: mixture(pm.math.softmax(pm.ZeroSumNormal("a", shape=3)), means())),
    "gated": (2, gated),
    "by hand": (2, by_hand),
    "outliers": (2, outliers),
    "two mixtures": (12, two_mixtures),
}
ASYMMETRIC = {
    "priors": lambda: mixture(weights(), means(3, [0, 0, 0.01])),
    "priors beside a huge likelihood": lambda: mixture(weights(), means(3, [0, 0, 1]), 1e-7),
    "concentrations": lambda: mixture(pm.Dirichlet("w", [1, 1, 2]), means()),
    "fixed weights": lambda: mixture([0.3, 0.7], means(2)),
    "ordered": lambda: mixture(
        weights(2), means(2, transform=pm.distributions.transforms.ordered, initval=[0, 1])
    ),
    "an ordering potential": lambda: constrained(lambda mu: mu[0] <= mu[1]),
    "a far constraint": lambda: constrained(lambda mu: mu[2] < 4),
    "a bimodal prior": lambda: pm.NormalMixture("x", [0.5, 0.5], [-2, 2], 1, shape=2),
    "equal groups": lambda: pm.Normal("y", means(), observed=[1, 1, 1]),
    "equal groups with outliers": lambda: pm.NormalMixture(
        "y", [0.5, 0.5], means(2)[:, None], [1, 10], observed=[1, 1]
    ),
    "equal counts": softmax_of_equal_counts,
    "extra zeros": lambda: pm.ZeroInflatedPoisson(
        "y", pm.Beta("p", 1, 1), pm.HalfNormal("rate"), observed=[0, 3]
    ),
}


def interpreted(build):
    with pm.Model() as model:
        build()
    return PyMCDensity(model, mode=INTERPRETED)


@pytest.mark.parametrize("name", SYMMETRIC)
def test_every_copy_of_a_point_has_one_density_and_folds_to_one_point(name):
    copies, build = SYMMETRIC[name]
    density, rng = interpreted(build), np.random.default_rng(1)
    symmetry = Relabelling.of(density)
    assert math.exp(symmetry.log_copies) == pytest.approx(copies)
    symmetry.learn(rng.normal(size=(40, density.size)))
    points = shuffled = rng.normal(size=(12, density.size))
    for components in symmetry.mixtures:
        orders = rng.random((len(points), components.count)).argsort(axis=1)
        shuffled = components.reordered(shuffled, orders)
    assert not np.allclose(points, shuffled)
    folded = symmetry.fold(shuffled)
    np.testing.assert_allclose(folded, symmetry.fold(points), atol=1e-12)
    assert symmetry.is_folded(folded).all()
    values = density.batched([density.model.logp()])
    np.testing.assert_allclose(values(folded), values(points))


@pytest.mark.parametrize("name", ASYMMETRIC)
def test_labels_that_mean_something_are_kept(name):
    assert Relabelling.of(interpreted(ASYMMETRIC[name])) is None


def exact(y, count, variance, shared=0.0):
    """By a sum over every assignment: the log evidence, and the mean and sd of the sum of μ².

    The noise has sd 1, the weights are uniform, and μ has covariance variance·I + shared.
    """
    prior = variance * np.eye(count) + shared
    members = np.eye(count)[list(itertools.product(range(count), repeat=len(y)))]
    sizes, sums = members.sum(axis=1), y @ members
    covariances = np.linalg.inv(np.linalg.inv(prior) + sizes[:, None] * np.eye(count))
    centres = np.matvec(covariances, sums)
    logs = special.gammaln(sizes + 1).sum(1) + math.lgamma(count) - math.lgamma(len(y) + count)
    logs += np.log(np.linalg.det(covariances) / np.linalg.det(prior)) / 2
    logs += np.vecdot(centres, sums) / 2 + stats.norm.logpdf(y).sum()
    first = (centres**2).sum(axis=1) + np.linalg.trace(covariances)
    spread = 2 * (covariances**2).sum((1, 2)) + 4 * np.vecdot(
        centres, np.matvec(covariances, centres)
    )
    mean, second = np.array([first, first**2 + spread]) @ special.softmax(logs)
    return special.logsumexp(logs), mean, math.sqrt(second - mean**2)


def assigned(count, gap, rows):
    """A hierarchical prior on the means, and an assignment for each row."""
    labels = np.arange(rows) % count
    y = np.random.default_rng(1).normal(gap * (labels - labels.mean()))
    with pm.Model() as model:
        mu = pm.Normal("mu", pm.Normal("m", 0, 2), 3, shape=count)
        pm.Deterministic("squares", (mu**2).sum())
        pm.Deterministic("gap", mu[1] - mu[0])
        pm.Normal("y", mu[pm.Categorical("z", weights(count), shape=rows)], observed=y)
    return model, labels, exact(y, count, 9, 4)


@pytest.mark.parametrize(
    "method",
    ["auto", *(pytest.param(m, marks=pytest.mark.slow) for m in ("nuts", "smc", "importance"))],
)
def test_assignments_and_deterministics_follow_the_clusters(method):
    model, labels, (log_evidence, mean, sd) = assigned(2, 9, 14)
    fit = po.fit(model, method=method, seed=1)
    assert_evidence(fit, log_evidence)
    assert_moments(fit, "squares", mean, sd)
    draws = fit.idata.posterior
    assert (draws["gap"] > 0).all()
    np.testing.assert_allclose(draws["z"].mean(("chain", "draw")), labels, atol=0.01)
    assert "the 2 components of mu, w are relabelled" in str(fit)


@pytest.mark.slow
def test_overlapping_components_count_once_in_the_evidence():
    model, _, (log_evidence, mean, sd) = assigned(2, 2.5, 14)
    fit = po.fit(model, seed=1, draws=16_000)
    assert_evidence(fit, log_evidence)
    assert_moments(fit, "squares", mean, sd)


def test_verify_would_catch_a_false_symmetry():
    density, other = (
        interpreted(lambda c=c: mixture(weights(), means(3, c))) for c in (0, [0, 1, 2])
    )
    density.symmetry = other.symmetry = Relabelling.of(density)
    assert relabelling_difference(density, np.random.default_rng(0)) < 1e-9
    assert relabelling_difference(other, np.random.default_rng(0)) > 1e-4
