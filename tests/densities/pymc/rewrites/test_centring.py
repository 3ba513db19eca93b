import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import integrate, stats
from tolerances import assert_evidence, assert_moments

import posterity as po
from posterity.densities.pymc.density import INTERPRETED, PyMCDensity
from posterity.densities.pymc.rewrites.centring import RecentredDensity
from posterity.verification.definition import difference

TIMES = np.arange(4.0)[:, None]
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def covariance(sd):
    return sd**2 * pm.gp.cov.Matern32(1, 1 + sd)


GAUSSIAN = {
    "sigma": lambda mu, sd: pm.Normal("v", mu, sd * np.array([1, 2]), shape=(3, 2)),
    "tau": lambda mu, sd: pm.Normal("v", mu, tau=sd),
    "nested": lambda mu, sd: pm.Normal("v", pm.Normal("u", mu, sd, shape=2)[[0, 1, 1]], sd),
    "log-normal": lambda mu, sd: pm.LogNormal("v", mu, sd, shape=3),
    "zero sum": lambda mu, sd: pm.ZeroSumNormal("v", sd, shape=(2, 4)),
    "joint": lambda mu, sd: pm.MvNormal("v", mu * TIMES.T, covariance(sd)(TIMES), shape=(2, 4)),
    "latent": lambda mu, sd: pm.gp.Latent(cov_func=covariance(sd)).prior("v", X=TIMES),
    "walk": lambda mu, sd: pm.GaussianRandomWalk(
        "v", mu, sd * np.array([1, 2]), init_dist=pm.Normal.dist([1, 2], 3), shape=(2, 5)
    ),
    "vector walk": lambda mu, sd: pm.MvGaussianRandomWalk(
        "v",
        mu * TIMES[:, 0],
        cov=covariance(sd)(TIMES),
        init_dist=pm.MvNormal.dist(TIMES[:, 0], 1 + np.eye(4)),
        shape=(3, 4),
    ),
    "autoregression": lambda mu, sd: pm.AR(
        "v", [mu, 0.5, -0.2], sd, constant=True, init_dist=pm.Normal.dist(1, 2), shape=(2, 6)
    ),
}
OTHERS = {
    "Student-t": lambda mu, sd: pm.StudentT("v", nu=4, mu=mu, sigma=sd, shape=3),
    "half-Cauchy": lambda mu, sd: pm.HalfCauchy("v", sd, shape=3),
    "gamma": lambda mu, sd: pm.Gamma("v", sd, 2, shape=3),
    "beta": lambda mu, sd: pm.Beta("v", sd, 2, shape=3),
    "correlated": lambda mu, sd: pm.MvNormal(
        "v", mu, chol=pm.LKJCholeskyCov("root", 2, 3, pm.Exponential.dist(1))[0], shape=(2, 3)
    ),
    "vague start": lambda mu, sd: pm.GaussianRandomWalk(
        "v", 0, sd, init_dist=pm.Uniform.dist(-1e6, 1e6), shape=5
    ),
}


def densities(prior, observed):
    with pm.Model() as model:
        v = prior(pm.Normal("mu"), pm.LogNormal("sd", 0, 1))
        pm.Potential("used", 0 * v.sum())
        if observed:
            pm.Poisson("y", pm.math.log1pexp(v), observed=np.full(v.shape.eval(), 2))
    base = PyMCDensity(model, mode=INTERPRETED)
    return RecentredDensity.of(base), base


def log_hyperprior(density, z):
    """Of mu and log sd, which are N(0, 1), with the slope of the second's stretch."""
    step = 1e-5 * np.eye(density.size)[1]
    u, up, down = (density.in_definition(z + turn * step)[0] for turn in (0, 1, -1))
    return stats.norm.logpdf(u[:, :2]).sum(axis=1) + np.log((up - down)[:, 1] / 2e-5)


@pytest.mark.parametrize("name", GAUSSIAN)
def test_a_gaussian_prior_without_data_becomes_standard_normal(name):
    density, _ = densities(GAUSSIAN[name], observed=False)
    z = np.random.default_rng(0).normal(size=(3, density.size))
    np.testing.assert_allclose(density.values_and_gradients(z)[1][:, 2:], -z[:, 2:], atol=1e-7)
    np.testing.assert_allclose(
        density.values(z), stats.norm.logpdf(z[:, 2:]).sum(axis=1) + log_hyperprior(density, z)
    )


@pytest.mark.parametrize("name", GAUSSIAN | OTHERS)
def test_the_rewrite_is_the_same_density_whatever_it_has_learnt(name):
    density, base = densities((GAUSSIAN | OTHERS)[name], observed=True)
    density.start_over(rng := np.random.default_rng(0))
    density.learn(rng.normal(0, 0.5, (8, density.size)), rng)
    assert difference(density, base, rng) < 1e-8
    z = density.sample_prior(3, np.random.default_rng(1))
    expected = base.sample_prior(3, np.random.default_rng(1))
    np.testing.assert_allclose(density.in_definition(z)[0], expected, atol=1e-6)


def test_named_axes_are_lined_up():
    with pm.Model(coords={"a": range(2), "b": range(3)}) as model:
        mu, sd = pmd.Normal("mu", dims="b"), pmd.LogNormal("sd", 0, 1, dims="a")
        pmd.Normal("v", mu, sd, dims=("a", "b"))
    density = RecentredDensity.of(PyMCDensity(model, mode=INTERPRETED))
    z = np.random.default_rng(0).normal(size=(3, density.size))
    np.testing.assert_allclose(density.values_and_gradients(z)[1][:, 5:], -z[:, 5:])


def test_each_element_is_standardised_by_its_own_data():
    """With a Gaussian likelihood, z is then exactly N(0, I) at any scale."""
    with pm.Model() as model:
        v = pm.Normal("v", 1, pm.HalfNormal("sd"), shape=3, initval=[0.51, 0, 0])
        pm.Normal("y", v, [0.01, 1, 100], observed=[0.5, -1, 30])
    density = RecentredDensity.of(PyMCDensity(model, mode=INTERPRETED))
    rng = np.random.default_rng(0)
    density.start_over(rng)
    z = rng.normal(size=(5, 4)) * [3, 1, 1, 1]
    np.testing.assert_allclose(density.values_and_gradients(z)[1][:, 1:], -z[:, 1:], atol=1e-5)


@pytest.mark.parametrize(
    ("prior", "far"),
    [(lambda sd: pm.Normal("v", 1, sd), -50), (lambda size: pm.Beta("v", size, size), 50)],
)
def test_a_point_whose_density_rounding_would_set_is_impossible(prior, far):
    with pm.Model() as model:
        prior(pm.LogNormal("scale", 0, 100, initval=1))
    density = RecentredDensity.of(PyMCDensity(model, mode=INTERPRETED))
    with np.errstate(all="ignore"):
        points = np.array([[far / 10, 1.0], [2 * far, 1.0]])
        assert np.isfinite(density.values(points)).tolist() == [True, False]


def test_a_model_with_no_hierarchy_is_left_alone():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("sd") * pm.Normal("z", shape=2), observed=[1, 2])
    assert RecentredDensity.of(PyMCDensity(model, mode=INTERPRETED)) is None


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_centred_funnel_matches_quadrature(method):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=8)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)

    def joint(tau, power):
        marginal = stats.multivariate_normal(np.zeros(8), np.diag(ERRORS**2 + tau**2) + 25)
        return tau**power * stats.halfnorm.pdf(tau, scale=5) * marginal.pdf(EFFECTS)

    total, first, second = (integrate.quad(joint, 0, 60, k, epsabs=0)[0] for k in range(3))
    fit = po.fit(model, method=method, seed=1)
    assert_moments(fit, "tau", first / total, np.sqrt(second / total - (first / total) ** 2))
    assert_evidence(fit, np.log(total))
    assert "each element of theta is centred" in str(fit)
