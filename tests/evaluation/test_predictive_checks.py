"""Predictive checks of counts and of censored responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import posterity as po
from posterity import families, models, priors
from posterity.distributions.survival import KaplanMeier


@pytest.fixture(scope="module")
def times():
    """Exponential with mean 10, and half of them censored."""
    true, ends = np.random.default_rng(0).exponential(10, (2, 400))
    return pd.DataFrame({"t": np.minimum(true, ends), "seen": (true <= ends) * 1})


@pytest.fixture(scope="module")
def weibull(times):
    return po.fit(models.Regression("t ~ 1", families.Weibull(event="seen")), times, seed=1)


def scipys(recorded, seen):
    return stats.ecdf(stats.CensoredData.right_censored(recorded, seen == 0)).sf


def test_the_kaplan_meier_curve_is_scipys_with_ties(times):
    recorded, at = np.ceil(times["t"].to_numpy()), np.arange(-1, 60, 0.5)
    curve = KaplanMeier.of(recorded, times["seen"].to_numpy() == 0)
    assert_allclose(curve.past(at), scipys(recorded, times["seen"]).evaluate(at))


def test_under_event_the_table_holds_survival_against_uncensored_replicates(times, weibull):
    check = po.check_posterior(weibull, seed=1, draws=200)
    at = np.array([float(name.removeprefix("survival at ")) for name in check.table.index])
    assert_allclose(check.table["observed"], scipys(times["t"], times["seen"]).evaluate(at))
    assert (check.table["lower"] < np.exp(-at / 10)).all()
    assert (check.table["upper"] > np.exp(-at / 10)).all()
    assert check.table["p_value"].min() > 0.05
    assert_array_equal(check.censored, times["seen"] == 0)


def test_under_event_a_wrong_hazard_is_surprising(times):
    model = models.Regression("t ~ 1", families.Weibull(shape=2, event="seen"))
    check = po.check_posterior(po.fit(model, times, seed=1), seed=1, draws=300)
    assert check.table["p_value"].min() < 0.01


def test_under_event_a_users_statistic_is_of_the_true_times(times, weibull):
    row = po.check_posterior(weibull, {"median": np.median}, seed=1, draws=200).table.iloc[0]
    curve = scipys(times["t"], times["seen"])
    assert row["observed"] == pytest.approx(curve.quantiles[curve.probabilities <= 0.5][0], 0.02)
    assert times["t"].median() < row["lower"] < 10 * np.log(2) < row["upper"]


def test_values_and_replicates_stop_at_each_rows_limits():
    y, top = np.random.default_rng(0).standard_normal(200), np.resize([0.5, 1], 200)
    family = families.Gaussian(noise_sd=1, lower=-1, upper="top")
    model = models.Regression("y ~ 1", family, intercept=priors.Normal(0, 0.001))
    table = {"y": y, "top": top}
    fit = po.fit(model, table, seed=1)
    for check in (po.check_posterior(fit, seed=1), po.check_prior(model, table, seed=1, draws=200)):
        assert_array_equal(check.observed["y"], np.clip(y, -1, top))
        assert_array_equal(check.replicated["y"].max(axis=0), top)
        assert (check.replicated["y"] == -1).mean() == pytest.approx(stats.norm.cdf(-1), abs=0.01)
        assert check.table.loc["share at the upper limit", "observed"] == (y >= top).mean()


def test_the_share_of_zeros_finds_what_a_poisson_lacks():
    rng = np.random.default_rng(0)
    y = rng.poisson(4, 200) * (rng.uniform(size=200) > 0.3)
    fit = po.fit(models.Regression("y ~ 1", "poisson"), {"y": y}, seed=1)
    row = po.check_posterior(fit, seed=1, draws=300).table.loc["share of zeros"]
    assert row["lower"] < np.exp(-y.mean()) < row["upper"] < row["observed"] == (y == 0).mean()
