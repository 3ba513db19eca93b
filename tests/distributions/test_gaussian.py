import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from tolerances import assert_average

import posterity as po

MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


@pytest.mark.parametrize("units", [np.ones(3), np.array([1e-9, 1, 1e9])])
def test_the_joint_density_is_the_marginal_times_the_conditional(units):
    joint, at = po.Gaussian(MEAN * units, COV * np.outer(units, units)), np.array([0.3, 1.0, -1])
    expected = stats.multivariate_normal(MEAN, COV).logpdf(at)  # the units multiply to 1
    at = at * units
    assert_allclose(joint.log_density(at), expected)
    seen = joint.marginal([2, 0]).log_density(at[[2, 0]])
    assert_allclose(seen + joint.conditional([2, 0], at[[2, 0]]).log_density(at[[1]]), expected)


def test_draws_have_the_moments_and_stay_in_the_span_of_a_singular_covariance():
    root = np.array([[1.0, 0], [2, 0], [1, 3], [0, 0]])
    draws = po.Gaussian([0, 1, 2, 3], root @ root.T).sample(5000, seed=1) - [0, 1, 2, 3]
    assert_allclose(draws[:, 1], 2 * draws[:, 0], atol=1e-6)
    assert not draws[:, 3].any()
    assert_average(draws[:, :3], 0)
    assert_average(draws[:, :3, None] * draws[:, None, :3], (root @ root.T)[:3, :3])


def test_conditioning_on_a_repeated_coordinate_needs_equal_values():
    twice = po.Gaussian([0, 0, 0], [[2, 1, 1], [1, 1, 1], [1, 1, 1]])
    given = twice.conditional([1, 2], [3, 3])
    assert_allclose([given.mean[0], given.sd[0]], [3, 1])
    with pytest.raises(po.InputError, match="impossible"):
        twice.conditional([1, 2], [3, 4])


def test_kl_is_its_integral_and_is_unchanged_by_a_linear_map():
    p, q = stats.norm(1, 0.5), stats.norm(-1, 2)
    expected = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -10, 10)[0]
    assert_allclose(po.Gaussian(1, 0.25).kl(po.Gaussian(-1, 4)), expected)
    first, second = (po.Gaussian(COV @ np.full(3, d.mean()), d.var() * COV @ COV.T) for d in (p, q))
    assert_allclose(first.kl(second), 3 * expected)


def test_a_weight_of_two_matches_a_repeated_draw():
    draws = np.random.default_rng(0).normal(size=(6, 2))
    repeated = np.vstack([draws, draws[:1]])
    found = po.Gaussian.matching(draws, [2, 1, 1, 1, 1, 1])
    assert_allclose(found.mean, repeated.mean(axis=0))
    assert_allclose(found.cov, np.cov(repeated.T, ddof=0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: po.Gaussian([0, 0], [[1, 2], [2, 1]]), "negative variance"),
        (lambda: po.Gaussian([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: po.Gaussian([0, 0], 1), "shape"),
        (lambda: po.Gaussian(np.nan, 1), "NaN"),
        (lambda: po.Gaussian(MEAN, COV).marginal([3]), "from 0 to 2"),
        (lambda: po.Gaussian([0, 0], np.ones((2, 2))).log_density([0, 0]), "singular"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(po.InputError, match=cause):
        call()
