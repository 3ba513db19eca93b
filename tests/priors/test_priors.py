"""Priors against scipy.stats."""

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity import priors

TWINS = [
    (priors.Normal(1, 2), stats.norm(1, 2)),
    (priors.StudentT(3, -1, 2), stats.t(3, -1, 2)),
    (priors.Laplace(0.5, 3), stats.laplace(0.5, 3)),
    (priors.HalfNormal(2), stats.halfnorm(scale=2)),
    (priors.HalfCauchy(2), stats.halfcauchy(scale=2)),
    (priors.HalfStudentT(1, 3), stats.halfcauchy(scale=3)),
    (priors.Exponential(4), stats.expon(scale=1 / 4)),
    (priors.Gamma(2.5, 4), stats.gamma(2.5, scale=1 / 4)),
    (priors.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
    (priors.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (priors.Beta(0.5, 3), stats.beta(0.5, 3)),
]


@pytest.mark.parametrize(("prior", "twin"), TWINS, ids=[str(prior) for prior, _ in TWINS])
def test_density_and_support_are_those_of_scipy(prior, twin):
    x = twin.ppf([1e-6, 0.1, 0.5, 0.9, 1 - 1e-6])
    np.testing.assert_allclose(prior.log_density(x), twin.logpdf(x), rtol=1e-9)
    assert prior.support.bounds == twin.support()


def test_student_t_with_a_huge_df_has_the_normals_height():
    height = priors.StudentT(1e15, -1, 2).log_density(np.array(-1.0))
    np.testing.assert_allclose(height, stats.norm(-1, 2).logpdf(-1))


def test_half_student_t_is_twice_student_t():
    x = np.array([0.1, 2.0, 50.0])
    expected = np.log(2 * stats.t(4, 0, 3).pdf(x))
    np.testing.assert_allclose(priors.HalfStudentT(4, 3).log_density(x), expected)


def test_one_number_is_repeated_and_a_vector_is_a_diagonal():
    mean, cov = priors.MultivariateNormal(1, [2, 3]).moments(("a", "b"))
    assert (mean.tolist(), cov.tolist()) == ([1, 1], [[2, 0], [0, 3]])
    assert priors.Dirichlet(2).concentrations(("a", "b", "c")).tolist() == [2, 2, 2]


def test_a_prior_of_the_wrong_size_lists_what_it_must_cover():
    with pytest.raises(po.InputError, match="Intercept, x"):
        priors.MultivariateNormal([0, 0, 0], 1).moments(("Intercept", "x"))


@pytest.mark.parametrize(
    ("family", "arguments", "culprit"),
    [
        (priors.Normal, (0, 0), "sd"),
        (priors.Normal, (np.nan, 1), "mean"),
        (priors.Normal, (0, np.inf), "sd"),
        (priors.Normal, ("0", 1), "mean"),
        (priors.Normal, ([0, 1], 1), "mean"),
        (priors.Normal, (0, 1e-200), "sd"),
        (priors.Normal, (0, 1e200), "sd"),
        (priors.StudentT, (0, 0, 1), "df"),
        (priors.StudentT, (3, 0, 1e200), "scale"),
        (priors.Laplace, (0, -1), "scale"),
        (priors.HalfNormal, (True,), "scale"),
        (priors.HalfCauchy, (0,), "scale"),
        (priors.HalfStudentT, (-1, 1), "df"),
        (priors.Exponential, (0,), "rate"),
        (priors.Gamma, (0, 1), "shape"),
        (priors.InverseGamma, (1, 0), "scale"),
        (priors.LogNormal, (0, 0), "sd"),
        (priors.LogNormal, (4200, 1), "mean of the logarithm"),
        (priors.Beta, (1, 0), "b"),
        (priors.Dirichlet, ([1, 0],), "concentration"),
        (priors.Dirichlet, ([],), "concentration"),
        (priors.MultivariateNormal, ([[0]], 1), "mean"),
        (priors.MultivariateNormal, (0, []), "cov"),
        (priors.MultivariateNormal, (0, [[1, 2], [2, 1]]), "positive definite"),
        (priors.MultivariateNormal, (0, [[1, 0.5], [0, 1]]), "symmetric"),
        (priors.MultivariateNormal, (0, [[1, 0, 0], [0, 1, 0]]), "square"),
        (priors.NormalInverseGamma, (0, 1, 0, 1), "shape"),
    ],
)
def test_an_invalid_prior_names_its_family_and_the_setting(family, arguments, culprit):
    with pytest.raises(po.InputError, match=f"{family.__name__}.*{culprit}"):
        family(*arguments)
