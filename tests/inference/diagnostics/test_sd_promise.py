"""An `ok` fit has its sds within 20%, even where a few far draws set them."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from tolerances import CLOSE_SD, assert_close

import posterity as po
from posterity.core.posterior import Posterior
from posterity.densities.pymc.density import PyMCDensity
from posterity.inference.diagnostics.tails import sd_error_check

pytestmark = pytest.mark.filterwarnings("ignore::posterity.FitWarning")

SHARE, DISTANCE = 1e-4, 150


def failed_checks(fit):
    return {check.name for check in fit.checks if not check.passed}


def test_a_chain_that_lingers_until_an_sd_is_off_fails():
    draws = np.random.default_rng(0).normal(size=(4000, 1))
    chains = Posterior("nuts", {"x": draws}, "chains", chains=4)
    assert sd_error_check(chains.sd_errors(draws).item()).passed
    draws[:600] *= np.sqrt(1 + ((1 + CLOSE_SD) ** 2 - 1) * 4000 / 600)
    assert not sd_error_check(chains.sd_errors(draws).item()).passed


def with_rare_mode(others):
    with pm.Model() as model:
        pm.NormalMixture("x", [1 - SHARE, SHARE], [0, DISTANCE], sigma=1)
        pm.Normal("others", shape=others)
    return model


@pytest.mark.parametrize(
    ("method", "check"),
    [
        ("quadrature", "sd change on resampling"),
        ("importance", "sd change on resampling"),
        ("nuts", "sd beyond the draws"),
    ],
)
def test_a_mode_that_sets_an_sd_but_is_too_rare_for_a_draw_fails(method, check):
    """The sd is 1.8. With none of 4,000 draws in that mode it is 1, and with one it is 2.6."""
    assert check in failed_checks(po.fit(with_rare_mode(1), method=method, seed=1))


def test_auto_draws_enough_to_give_a_rare_mode_its_share():
    fit = po.fit(with_rare_mode(1), seed=1)
    assert fit.ok
    sd = np.sqrt(1 + SHARE * (1 - SHARE) * DISTANCE**2)
    assert_close(fit, [SHARE * DISTANCE, 0], [sd, 1])


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 7))]
)
def test_auto_reaches_the_far_tails_of_five_rows_without_a_grid(seed):
    y, sigma = np.array([1, -0.4, 0.3, 2, -1.1]), np.geomspace(0.05, 1000, 2000)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 100), pm.HalfNormal("sigma", 100), observed=y)
        pm.Normal("others", shape=3)
    each = [stats.multivariate_normal(cov=1e4 + s**2 * np.eye(5)).pdf(y) for s in sigma]
    masses = sigma * stats.halfnorm.pdf(sigma, scale=100) * each
    variance = 1 / (5 / sigma**2 + 1e-4)
    mean = variance * y.sum() / sigma**2
    moments = np.array([mean, sigma, mean**2 + variance, sigma**2]) @ masses / masses.sum()
    fit = po.fit(model, seed=seed)
    assert fit.ok
    sds = np.sqrt(moments[2:] - moments[:2] ** 2)
    assert_close(fit.summary().loc[["mu", "sigma"]], moments[:2], sds)


def plateaus(width, size):
    """With each parameter's sd."""
    with pm.Model() as model:
        pm.NormalMixture("x", [0.999, 0.001], [0, 0], sigma=[1, width], shape=size)
    return model, np.sqrt(0.999 + 0.001 * width**2)


def test_importance_sampling_aims_at_a_plateau_that_it_first_missed():
    model, sd = plateaus(30, 2)
    fit = po.fit(model, method="importance", seed=1)
    assert fit.ok
    assert_close(fit, 0, sd)


def test_a_plateau_along_one_axis_of_many_is_found():
    model, _ = plateaus(40, 15)
    fit = po.fit(model, method=po.inference.Importance("gaussian"), seed=1)
    assert "sd beyond the draws" in failed_checks(fit)


def test_a_student_t_regression_finds_both_of_two_crossing_lines():
    """The rows are symmetric about a slope of 0, so slopes of 2 and −2 have equal shares."""
    x = np.linspace(-3, 3, 10)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.05, 10)
    table = {"x": np.tile(x, 2), "y": np.append(y, -y)}
    model = po.models.Regression("y ~ x", po.families.StudentT(noise_sd=0.1, df=2))
    for method in "auto", "importance":
        assert_close(po.fit(model, table, method, seed=1).summary().loc["coef[x]"], 0, 2)


@pytest.mark.parametrize(("shape", "is_light"), [(0.001, False), (2, True)])
def test_a_vague_gamma_prior_promises_no_sd(shape, is_light):
    with pm.Model() as model:
        pm.Gamma("precision", shape, shape)
    assert PyMCDensity(model).geometry.light_tailed == is_light
