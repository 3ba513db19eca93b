"""`predict` against the plain average over all draws, on awkward posteriors and far rows."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import posterity as po
from benchmarks.prediction import generate
from benchmarks.prediction_errors import errors
from posterity import kernels, models
from posterity.fitting.fit_object import result_of
from posterity.models.gaussian_process.dense import DenseSolver
from posterity.numerics.threads import single_threaded_blas

pytestmark = pytest.mark.filterwarnings("ignore::posterity.FitWarning")

NEW = pd.concat([generate(8, 1, width) for width in (1, 3, 10)], ignore_index=True)
NEW.loc[::5, "g"] = 99
CASES = {
    "poisson": (models.PoissonRegression("count ~ a + b"), 300),
    "small poisson": (models.PoissonRegression("count ~ a + b"), 12),
    "small softmax": (models.SoftmaxRegression("kind ~ a + b"), 30),
    "baseline": (models.SoftmaxRegression("kind ~ a + time", baseline=1), 200),
    "ordinal": (models.Regression("rating ~ a", "ordinal"), 40),
    "multilevel": (models.Regression("grouped ~ a + (1 | g)"), 60),
    "mixture": (models.GaussianMixture(["u", "v"], components=3), 200),
    "diagonal": (models.GaussianMixture(["u", "v"], components=2, covariance="diagonal"), 40),
    "gp": (models.GaussianProcess("wave ~ time"), 100),
    "small gp": (models.GaussianProcess("wave ~ time", kernel=kernels.Matern32()), 12),
    "noise alone": (models.GaussianProcess("wave ~ time", kernel=kernels.RBF(1, 1)), 30),
    "idle input": (models.GaussianProcess("wave ~ time + a"), 40),
}


@cache
def fitted(name):
    model, rows = CASES[name]
    return po.fit(model, generate(rows, 0), "importance", seed=1, draws=1500)


def with_second_mode(fit, share):
    """Some draws move far off: most variables shrink, and so stay in their support."""
    result = result_of(fit)
    moved = np.random.default_rng(0).uniform(size=result.posterior.size) < share
    draws = {name: values.copy() for name, values in result.posterior.draws.items()}
    for name in draws.keys() & {"coef", "means", "sds", "lengthscale", "noise_sd"}:
        draws[name][moved] *= 0.3
    return po.Fit(replace(result, posterior=replace(result.posterior, draws=draws)))


@pytest.mark.parametrize("share", [0, 0.004, 0.3])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore::posterity.DataWarning")
def test_predictions_are_within_the_monte_carlo_error_of_all_draws(name, share):
    assert (errors(with_second_mode(fitted(name), share), NEW) < 1).all(axis=None)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore::posterity.DataWarning")
def test_a_row_is_predicted_alike_among_any_others(name):
    together = fitted(name).predict(NEW)
    for rows in ([3], [20, 1, 9, 1]):
        found = fitted(name).predict(NEW.iloc[rows])
        expected = together.iloc[rows]
        if "median" in expected and expected["median"].isna().all():
            expected = expected.drop(columns="median")
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=1e-12)


def test_a_gaussian_process_factors_at_few_of_its_draws(monkeypatch):
    fit, seen, condition = fitted("gp"), [], DenseSolver.condition
    monkeypatch.setattr(DenseSolver, "condition", lambda *own: seen.append(1) or condition(*own))
    fit.predict(NEW[:8])
    assert 0 < len(seen) <= 128


def test_a_gaussian_processs_mean_interval_holds_its_share_of_all_draws():
    fit = fitted("gp")
    found, result = fit.predict(NEW, 0.9, mean_interval=True), result_of(fit)
    with single_threaded_blas():
        each = result.problem.predictive(result.posterior.draws, result.rows(NEW))
    for name, tail in (("mean_lower", 0.05), ("mean_upper", 0.95)):
        below = replace(each, noise_variance=0.0).masses(found[name].to_numpy())[0]
        assert np.all(np.abs(below.mean(axis=0) - tail) < result.posterior.monte_carlo_error(below))


def test_asking_auto_for_fewer_draws_takes_the_defaults_route():
    model, table = CASES["small poisson"][0], generate(12, 0)
    default, fewer = po.fit(model, table, seed=1), po.fit(model, table, seed=1, draws=200)
    assert fewer.checks == default.checks
