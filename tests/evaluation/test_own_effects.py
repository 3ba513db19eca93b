"""Leaving out rows that set their own effects, and the replicates that LOO-PIT needs."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import assert_average, assert_within_error, draws_of, smallest_ess

import posterity as po
from posterity import families, kernels, models, priors
from posterity.evaluation.loo import leave_one_out
from posterity.fitting.fit_object import result_of
from posterity.fitting.residuals import quantile_residuals

ALL = {"log_likelihood": True, "predictive": True}


def flat(values):
    return values.to_numpy().reshape(-1, values.shape[-1])


def importance_error(scores, ess):
    """Of the log of each column's harmonic mean."""
    weights = np.exp(scores.min(axis=0) - scores)
    return weights.std(axis=0) / weights.mean(axis=0) / np.sqrt(ess)


def given_the_others(cov, y):
    precision = np.linalg.inv(cov)
    return stats.norm(y - precision @ y / np.diag(precision), np.diag(precision) ** -0.5)


def assert_pit(tree, expected):
    shares = special.softmax(-flat(tree.log_likelihood["y"]), axis=0)
    error = np.sqrt(expected * (1 - expected) * (shares**2).sum(axis=0)) + shares.max(axis=0)
    assert_within_error(az.loo_pit(tree)["y"], expected, error)


@pytest.mark.parametrize(
    ("terms", "covariance"),
    [
        ("(1 | id)", lambda same, x: np.eye(len(x))),
        ("(1 | g)", lambda same, x: same),
        ("(1 | g/id)", lambda same, x: same + np.eye(len(x))),
        ("(x || g)", lambda same, x: same * (1 + np.outer(x, x))),
    ],
)
def test_arviz_leaves_out_rows_that_set_their_effects_as_the_closed_form_does(terms, covariance):
    rng, g = np.random.default_rng(0), np.arange(50) * 2 // 5
    x, se = rng.normal(size=50), rng.uniform(0.02, 0.3, 50)
    cov = 1 + covariance(g[:, None] == g, x) + np.diag(se**2)
    y = np.linalg.cholesky(cov) @ rng.normal(size=50)
    model = models.Regression(
        f"y ~ {terms}", families.Gaussian(known_sd="se"), intercept=priors.Normal(0, 1), group_sd=1
    )
    fit = po.fit(model, {"id": range(50), "g": g, "x": x, "se": se, "y": y}, seed=1)
    tree, expected = fit.to_idata(**ALL), given_the_others(cov, y)
    found = az.loo(tree, pointwise=True)
    assert (found.pareto_k < 0.7).all()
    error = importance_error(flat(tree.log_likelihood["y"]), 4000)
    assert_within_error(found.elpd_i, expected.logpdf(y), error)
    assert_pit(tree, expected.cdf(y))
    residuals = quantile_residuals(result_of(fit), 50, 1)
    assert not residuals.is_rough.any()
    shares = special.softmax(-flat(tree.log_likelihood["y"])[::4], axis=0)  # of its 1,000 draws
    error = np.sqrt((shares**2).sum(axis=0)) / 2
    assert_within_error(special.ndtr(residuals.values), expected.cdf(y), error)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_count_with_its_own_effect_is_left_out_as_by_quadrature(copies):
    y = np.random.default_rng(0).negative_binomial(2, 0.1, 30)
    model = models.Regression(
        "y ~ (1 | id)",
        "poisson",
        intercept=priors.Normal(2, 1),
        group_sd=priors.Exponential(1),
        weights="w",
    )
    fit = po.fit(model, {"id": range(30), "y": y, "w": [copies] * 30}, seed=1)
    means, sds, etas = np.linspace(1.5, 4, 60), np.linspace(0.2, 2, 60), np.linspace(-6, 9, 1200)
    kernel = stats.norm.pdf(etas, means[:, None, None], sds[:, None]) * (etas[1] - etas[0])
    chances = stats.poisson.pmf(y, np.exp(etas)[:, None])
    whole, without = (np.log(kernel @ chances**n) for n in (copies, copies - 1))
    joint = whole.sum(axis=2) + stats.norm.logpdf(means, 2)[:, None] - sds
    expected = special.logsumexp(joint) - special.logsumexp(
        joint[..., None] - whole + without, (0, 1)
    )
    found = leave_one_out(result_of(fit))
    assert not found.unreliable.any()
    scores = flat(fit.idata.log_likelihood["y"])[:, ::copies]
    assert_within_error(found.log_densities, expected, importance_error(scores, smallest_ess(fit)))


def test_a_gaussian_process_has_replicates_of_each_row_given_the_others():
    x = np.linspace(0, 10, 25)
    cov = np.exp(-((x[:, None] - x) ** 2) / 2 / 0.4**2) + 0.01 * np.eye(25)
    y = np.linalg.cholesky(cov) @ np.random.default_rng(0).normal(size=25)
    model = models.GaussianProcess("y ~ x", kernel=kernels.RBF(0.4, 1.0), noise_sd=0.1, mean=0.0)
    drawn = flat(po.fit(model, {"x": x, "y": y}, seed=1).to_idata(**ALL).posterior_predictive["y"])
    expected = given_the_others(cov, y).cdf(y)
    assert_within_error(
        (drawn < y).mean(axis=0), expected, np.sqrt(expected * (1 - expected) / len(drawn))
    )


def test_censored_times_have_replicates_of_their_record():
    rng = np.random.default_rng(0)
    times, ends = rng.weibull(1.5, 300), rng.exponential(1, 300)
    table = pd.DataFrame({"y": np.minimum(times, ends), "seen": 1 * (times < ends)})
    family = families.Weibull(shape=1.5, event="seen", lower=0.001, upper=1.2)
    fit = po.fit(models.Regression("y ~ 1", family), table, seed=1, draws=1000)
    tree, y = fit.to_idata(**ALL), table.y.clip(0.001, 1.2).to_numpy()
    assert_allclose(tree.observed_data["y"], y)
    drawn, pit = (
        flat(tree.posterior_predictive["y"]),
        az.loo_pit(tree, random_state=1)["y"].to_numpy(),
    )
    below = stats.weibull_min.cdf(y, 1.5, scale=np.exp(draws_of(fit, "coef")))
    assert_average(((drawn < y) - below).mean(axis=1), 0)
    assert_average(np.transpose([pit, pit < 0.25, pit > 0.75]), [0.5, 0.25, 0.25])
    # The replicates are censored as often as the rows were.
    assert_average(drawn.mean(axis=0) - y, 0)
