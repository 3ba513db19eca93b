"""Every engine on linear regression, where the textbook formulas give the answer."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Lasso
from tolerances import assert_average, assert_evidence, assert_moments, draws_of, smallest_ess

import posterity as po
from posterity import inference, models, priors

NOISE, WIDTH = 0.7, 2.0
METHODS = ["exact", "nuts", "laplace", "advi", "importance", "auto"]
FIVE_ROWS = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a = rng.normal(3, 1, 40)
    b = a + rng.normal(0, 0.3, 40)
    return pd.DataFrame({"a": a, "b": b, "y": 1 + a - b / 2 + rng.normal(0, NOISE, 40)})


def gaussian_model():
    prior = priors.Normal(0, WIDTH)
    return models.LinearRegression("y ~ a + b", coef=prior, intercept=prior, noise_sd=NOISE)


def textbook(table):
    x = np.column_stack([np.ones(len(table)), table.a, table.b])
    cov = np.linalg.inv(np.eye(3) / WIDTH**2 + x.T @ x / NOISE**2)
    marginal = stats.multivariate_normal(cov=WIDTH**2 * x @ x.T + NOISE**2 * np.eye(len(x)))
    return cov @ x.T @ table.y / NOISE**2, cov, marginal.logpdf(table.y)


@pytest.mark.parametrize("method", [*METHODS, "quadrature", inference.Importance("gaussian")])
def test_engine_gives_the_textbook_means_covariances_predictions_and_evidence(table, method):
    mean, cov, log_evidence = textbook(table)
    fit = po.fit(gaussian_model(), table, method, seed=1)
    ess, centred = smallest_ess(fit), draws_of(fit, "coef") - mean
    assert_average(centred, 0, ess)
    assert_average(centred[:, :, None] * centred[:, None, :], cov, ess)
    assert_evidence(fit, log_evidence)
    row = np.array([1, 6, 2])
    new = fit.predictive_draws({"a": [6], "b": [2]}, seed=1) - row @ mean
    assert_average(new, 0, ess)
    assert_average(new**2, row @ cov @ row + NOISE**2, ess)


def test_laplace_is_exact_for_a_gaussian_posterior(table):
    mean, cov, log_evidence = textbook(table)
    fit = po.fit(gaussian_model(), table, "laplace", seed=1)
    assert fit.ok
    np.testing.assert_allclose(fit.summary()["mean"], mean, rtol=1e-8)
    np.testing.assert_allclose(np.cov(draws_of(fit, "coef").T), cov, rtol=1e-6)
    assert fit.evidence.log_value == pytest.approx(log_evidence, abs=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_five_rows_under_flat_priors_have_no_evidence(method):
    fit = po.fit(models.LinearRegression("y ~ x", noise_sd=1, **FLAT), FIVE_ROWS, method, seed=1)
    assert_moments(fit, "coef", [-69, 0.8], [28.464012, 0.316228])
    assert fit.evidence is None


@pytest.mark.parametrize("method", ["nuts", "importance"])
def test_samplers_give_the_student_t_posterior_of_the_conjugate_prior(table, method):
    x, y = np.column_stack([np.ones(len(table)), table.a]), table.y.to_numpy()
    cov = np.linalg.inv(np.eye(2) / 9 + x.T @ x)
    mean, shape = cov @ x.T @ y, 2 + len(y) / 2
    scale = 1 + (y @ y - mean @ np.linalg.solve(cov, mean)) / 2
    model = models.LinearRegression("y ~ a", prior=priors.NormalInverseGamma(0, 9, 2, 1))
    fit = po.fit(model, table, method, seed=1)
    assert_moments(fit, "coef", mean, np.sqrt(np.diag(cov) * scale / (shape - 1)))
    sd = stats.gengamma(shape, -2, scale=scale**0.5)  # the root of an inverse gamma
    assert_moments(fit, "noise_sd", sd.mean(), sd.std())
    marginal = stats.multivariate_t(shape=(np.eye(len(y)) + 9 * x @ x.T) / 2, df=4)
    assert_evidence(fit, marginal.logpdf(y))


def test_diagonal_advi_has_the_right_means_and_fails_its_check_on_too_small_sds():
    model = models.LinearRegression("y ~ 0 + a + b", coef=priors.Normal(0, 1), noise_sd=1)
    with pytest.warns(po.FitWarning, match="sd change"):
        fit = po.fit(model, {"a": [1, 1], "b": [1, 1], "y": [1, 3]}, inference.ADVI("diagonal"), 1)
    assert not fit.ok
    assert_moments(fit, "coef", 0.8, 0.577350)


def test_the_prior_as_proposal_works_on_one_row_and_fails_its_check_on_many(table):
    model = models.LinearRegression("y ~ 0 + a + b", coef=priors.Normal(0, 1), noise_sd=1)
    fit = po.fit(model, {"a": [1], "b": [1], "y": [2]}, inference.Importance("prior"), seed=1)
    assert_moments(fit, "coef", 2 / 3, np.sqrt(2 / 3))
    assert_evidence(fit, -2.134911)
    with pytest.warns(po.FitWarning, match="ESS"):
        po.fit(gaussian_model(), table, inference.Importance("prior"), seed=1)
    with pytest.raises(po.InputError, match="flat prior"):
        po.fit(models.LinearRegression("y ~ a", **FLAT), table, inference.Importance("prior"))


def test_map_leaves_out_the_jacobian(table):
    model = models.LinearRegression("y ~ a", noise_sd=priors.Flat(), **FLAT)
    line = stats.linregress(table.a, table.y)
    sd = np.std(table.y - line.intercept - line.slope * table.a)
    found = po.fit(model, table, "map").summary()
    np.testing.assert_allclose(found["mean"], [line.intercept, line.slope, sd], rtol=1e-6)
    assert found["sd"].isna().all()


@pytest.mark.parametrize(("rows", "seed"), [(60, 1), (6, 1), (6, 17), (6, 28), (6, 45)])
def test_map_under_a_laplace_prior_is_the_lasso_with_exact_zeros(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 10)) + rng.normal(size=(rows, 1))
    y = x[:, :3] @ [2, -1, 1] + rng.normal(size=rows)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    scale = 6 / rows
    model = models.LinearRegression(
        "y ~ .", coef=priors.Laplace(0, scale), intercept=priors.Flat(), noise_sd=1
    )
    lasso = Lasso(alpha=1 / (scale * rows), tol=1e-14, max_iter=10**6).fit(x, y)
    found = po.fit(model, frame, "map").summary()["mean"].to_numpy()[1:]
    np.testing.assert_allclose(found, lasso.coef_, atol=1e-7)
    assert (lasso.coef_ == 0).any()
    assert ((found == 0) == (lasso.coef_ == 0)).all()


@pytest.mark.parametrize("method", ["nuts", "laplace", "advi", "importance"])
def test_engines_cope_with_seconds_since_1970(method):
    rng = np.random.default_rng(2)
    hours = rng.uniform(0, 2, 200)
    frame = {"t": 1.7e9 + 3600 * hours, "y": 1e7 * (hours + rng.normal(size=200))}
    line = stats.linregress(hours, frame["y"])
    sd = 1e7 / np.sqrt(200 * hours.var()) / 3600
    fit = po.fit(models.LinearRegression("y ~ t", noise_sd=1e7, **FLAT), frame, method, seed=1)
    slopes = draws_of(fit, "coef")[:, 1] - line.slope / 3600
    assert_average(slopes, 0, smallest_ess(fit))
    assert_average(slopes**2, sd**2, smallest_ess(fit))


def test_auto_weighs_both_modes_when_a_heavy_tailed_prior_and_the_data_conflict():
    prior = priors.StudentT(3, 0, 0.1)
    model = models.LinearRegression("y ~ 1", intercept=prior, noise_sd=1)
    grid = np.linspace(-6, 14, 200_001)
    weights = stats.t.pdf(grid, 3, 0, 0.1) * stats.norm.pdf(5, grid)
    mean = np.average(grid, weights=weights)
    fit = po.fit(model, {"y": [5.0]}, seed=1)
    assert_moments(fit, "coef", mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights)))
    assert_evidence(fit, np.log(np.trapezoid(weights, grid)))


def test_auto_goes_on_until_the_smallest_ess_is_1000(table):
    model = models.LinearRegression("y ~ a + b", coef=priors.Laplace(0, 0.1))
    assert po.fit(model, table, seed=1, draws=100).summary()["ess_bulk"].min() >= 1000


def test_too_few_draws_fail_the_ess_check(table):
    for method in ("nuts", "importance"):
        with pytest.warns(po.FitWarning, match="ESS"):
            po.fit(gaussian_model(), table, method, seed=1, draws=40)


def test_exact_refuses_a_model_with_no_closed_form(table):
    with pytest.raises(po.InputError, match="no closed form"):
        po.fit(models.LinearRegression("y ~ a", coef=priors.Laplace(0, 1)), table, "exact")


SAME_SEED = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import numpy as np, pandas as pd, posterity as po
table = pd.DataFrame(np.random.default_rng(0).normal(size=(140_000, 12))).add_prefix("x")
for method in ("exact", "nuts", "importance"):
    fit = po.fit(po.models.LinearRegression("x0 ~ ."), table, method, seed=3)
    print(hashlib.sha256(fit.idata.posterior["coef"].to_numpy().tobytes()).hexdigest())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose cores here")
def test_one_seed_gives_the_same_draws_on_one_core_and_on_two():
    one, two = (subprocess.check_output([sys.executable, "-c", SAME_SEED, n]) for n in "12")
    assert one == two
    assert len(set(one.split())) == 3
