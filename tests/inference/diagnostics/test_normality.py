"""Shortcuts for a posterior that is nearly Gaussian, and for one that is far from it."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from tolerances import assert_average, assert_moments, smallest_ess

import posterity as po
from posterity import models, priors
from posterity.fitting.arguments import pose
from posterity.inference.diagnostics.normality import is_near_standard, suits_importance
from posterity.inference.optimise.modes import find_modes

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(3000, 8))).add_prefix("x")


def at_mode(model, table):
    density = pose(model, table)[0].density
    return density, find_modes(density, np.random.default_rng(0))[0].laplace


def test_exact_steps_on_a_gaussian_are_few_and_still_explore_its_tails():
    y, flat = X["x0"] + RNG.normal(size=len(X)), priors.Flat()
    model = models.LinearRegression("y ~ .", coef=flat, intercept=flat, noise_sd=1)
    fit, design = po.fit(model, X.assign(y=y), "nuts", seed=1), np.c_[np.ones(len(X)), X]
    covariance = np.linalg.inv(design.T @ design)
    gaps = fit.idata.posterior["coef"] - covariance @ design.T @ y
    # Long steps land opposite their start, so squares mix more slowly than the tails do.
    for values, expected in ((gaps, 0), (gaps**2, covariance.diagonal())):
        ess = az.ess(values.to_dataset(), method="mean")["coef"].to_numpy()
        assert_average(np.concatenate(values.to_numpy()), expected, ess)
    assert fit.idata.sample_stats["n_steps"].max() <= 7
    assert smallest_ess(fit) > 1000


@pytest.mark.parametrize(("rows", "expected"), [(3000, True), (12, False)])
def test_only_many_counts_make_a_poisson_posterior_gaussian(rows, expected):
    table = X.assign(y=np.arange(len(X)) % 4 == 0).astype(float)[:rows]
    density, laplace = at_mode(models.PoissonRegression("y ~ ."), table)
    assert is_near_standard(density, [laplace]) == expected


@pytest.mark.parametrize(("rows", "expected"), [(3000, True), (60, False)])
def test_many_parameters_suit_importance_sampling_only_if_the_rows_pin_them_down(rows, expected):
    table = X.assign(y=np.arange(len(X)) % 12)[:rows]
    assert suits_importance(*at_mode(models.SoftmaxRegression("y ~ ."), table)) == expected


def test_a_wide_mixture_with_clear_components_has_each_groups_own_posterior():
    """Under the conjugate prior, a group's mean is Student-t about its shrunken average."""
    labels, prior = np.arange(len(X)) % 2, priors.NormalInverseWishart(0, 0.01, 12, 1)
    table = X.add(20 * labels, axis="index")
    fit = po.fit(models.GaussianMixture(list(X), 2, prior=prior), table, seed=1)
    assert fit.ok
    assert fit.method != "smc"
    draws = np.concatenate(fit.idata.posterior["means"].to_numpy())
    assert_average(draws, table.groupby(labels).sum() / (1500 + 0.01), smallest_ess(fit))
    weights = stats.beta(1501, 1501)
    assert_moments(fit, "weights", weights.mean(), weights.std())
