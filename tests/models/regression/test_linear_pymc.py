"""PyMC's own functions on a linear fit's `pymc_model` and `idata`."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from tolerances import assert_average, assert_within_error, draws_of

import posterity as po
from posterity import priors
from posterity.densities.pymc.density import INTERPRETED
from posterity.models import LinearRegression

RNG = np.random.default_rng(2)
TABLE = pd.DataFrame(RNG.normal([3, -2], 1, (20, 2)), columns=["a", "b"])
TABLE["y"] = 5 + TABLE.a + 0.5 * TABLE.b + RNG.normal(size=20)
X = np.column_stack([np.ones(20), TABLE.a, TABLE.b])
OPTIONS = {"random_seed": 1, "compile_kwargs": {"mode": INTERPRETED}}
WIDTH = 2.5 * TABLE.y.std()
SLOPES = {
    "normal": (priors.Normal(1, 2), [stats.norm(1, 2)] * 2),
    "positive": (priors.HalfNormal(2), [stats.halfnorm(scale=2)] * 2),
    "mixed": (
        {"a": priors.Laplace(1, 2), "b": priors.Beta(2, 3)},
        [stats.laplace(1, 2), stats.beta(2, 3)],
    ),
}


@pytest.fixture(scope="module", params=SLOPES)
def case(request):
    coef, twins = SLOPES[request.param]
    return po.fit(LinearRegression("y ~ a + b", coef=coef), TABLE, seed=1, draws=1000), twins


def assert_uniform(values):
    for share in (0.1, 0.5, 0.9):
        assert_average(values < share, share)


def test_the_default_slopes_have_the_sds_that_are_shown():
    fit = po.fit(LinearRegression("y ~ a + b"), TABLE.eval("b = a + b / 9"), seed=1)
    coef = pm.sample_prior_predictive(1000, model=fit.pymc_model, **OPTIONS).prior["coef"][0]
    sds = [fit.priors[f"coef[{name}]"].sd for name in "ab"]
    assert_uniform(stats.norm.cdf(coef[:, 1:], 0, sds))


def test_prior_draws_come_from_the_stated_prior(case):
    fit, twins = case
    prior = pm.sample_prior_predictive(1000, model=fit.pymc_model, **OPTIONS).prior
    coef, noise = prior["coef"].to_numpy()[0], prior["noise_sd"].to_numpy()[0]
    shares = [
        stats.norm.cdf(coef @ X.mean(axis=0), TABLE.y.mean(), WIDTH),
        *(twin.cdf(values) for twin, values in zip(twins, coef.T[1:], strict=True)),
        stats.expon.cdf(noise, scale=TABLE.y.std()),
    ]
    assert_uniform(np.transpose(shares))
    centred = np.array(shares) - 0.5
    assert_average((centred * np.roll(centred, 1, axis=0)).T, 0)


def test_posterior_predictive_draws_surround_the_fits_own_draws(case):
    fit, _ = case
    drawn = pm.sample_posterior_predictive(fit.idata, fit.pymc_model, progressbar=False, **OPTIONS)
    y = drawn.posterior_predictive["y"].to_numpy().reshape(-1, 20)
    means, sds = draws_of(fit, "coef") @ X.T, draws_of(fit, "noise_sd")[:, None]
    assert_uniform(stats.norm.cdf(y, means, sds).ravel())


@pytest.mark.slow
def test_pymcs_sampler_agrees_with_the_fit(case):
    fit, _ = case
    sampled = pm.sample(model=fit.pymc_model, chains=2, cores=1, random_seed=1, progressbar=False)
    theirs = az.summary(sampled, var_names=["coef", "noise_sd"], round_to="none")
    ours = fit.summary()
    ess = ours.filter(like="ess").min(axis=1).fillna(np.inf)
    error = np.hypot(theirs["mcse_mean"].to_numpy(), (ours["sd"] / np.sqrt(ess)).to_numpy())
    assert_within_error(theirs["mean"], ours["mean"].to_numpy(), error)
