import numpy as np
import pytest
from scipy import special, stats
from tolerances import assert_average, assert_moments

import posterity as po
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.proposals.copula import Pool, copula_proposal
from posterity.inference.proposals.importance_weights import WeightedPoints
from posterity.inference.proposals.student_t import Student

TARGET = stats.multivariate_normal([0.5, 0, 1], [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 0.3]])


def skewed(rng):
    points = rng.gumbel(size=(2000, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 1]]
    plain = Student(DensePreconditioner(np.zeros(3), np.eye(3)), 5)
    return copula_proposal(points, np.full(2000, 1 / 2000), plain, rng), plain


def test_a_copula_proposals_density_is_that_of_its_draws():
    rng = np.random.default_rng(0)
    proposal, _ = skewed(rng)
    points = proposal.draw(50_000, rng)
    for target in TARGET, stats.multivariate_normal([0, 0, 12], np.diag([1, 1, 9])):
        ratios = np.exp(target.logpdf(points) - proposal.log_density(points))
        assert_average(ratios, 1)
        assert_average(ratios[:, None] * points, target.mean)


def test_a_pool_weighs_each_point_against_the_mixture_of_its_proposals():
    rng, pool = np.random.default_rng(0), Pool()
    first, second = skewed(rng)
    for proposal, count in (first, 300), (second, 100):
        points = proposal.draw(count, rng)
        pool.add(
            proposal, WeightedPoints(points, TARGET.logpdf(points) - proposal.log_density(points))
        )
    found = pool.sample()
    each = [proposal.log_density(found.points) for proposal in (first, second)]
    mixture = special.logsumexp(each, axis=0, b=[[0.75], [0.25]])
    np.testing.assert_allclose(found.log_ratios, TARGET.logpdf(found.points) - mixture)


@pytest.mark.slow
def test_importance_sampling_follows_many_skewed_marginals():
    import pymc as pm

    shape, size = 0.5, 15
    with pm.Model() as model:
        x = pm.Flat("x", shape=size)
        pm.Potential("log_gamma", (shape * x - pm.math.exp(x)).sum())
    fit = po.fit(model, method="importance", seed=1)
    assert fit.ok
    assert_moments(fit, "x", special.digamma(shape), np.sqrt(special.polygamma(1, shape)))
