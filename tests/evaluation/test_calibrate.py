from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from tolerances import assert_average

import posterity as po
from posterity import models, priors
from posterity.inference import Exact

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=20), "y": RNG.normal(size=20), "g": ["u", "v"] * 10})
LINE = models.LinearRegression("y ~ x")


@dataclass(frozen=True)
class Broken(Exact):
    stretch: float = 1.0
    shift: float = 0.0

    def run(self, problem, draws, rng):
        found = super().run(problem, draws, rng)
        coef = found.draws["coef"]
        moved = coef.mean(0) + self.stretch * (coef - coef.mean(0)) + self.shift * coef.std(0)
        return replace(found, draws={**found.draws, "coef": moved})


@pytest.mark.parametrize("model", [LINE, models.NaiveBayes("g ~ x + C(y > 0)")], ids=str)
def test_a_closed_form_is_calibrated(model):
    found = po.calibrate(model, TABLE, seed=1, draws=400)
    assert found.ok, found
    assert_average(found.ranks, 0.5)


@pytest.mark.parametrize(
    ("engine", "fault"),
    [(Broken(0.6), "too narrow"), (Broken(1.6), "too wide"), (Broken(shift=0.5), "too high")],
)
def test_a_broken_engine_is_caught_and_described(engine, fault):
    found = po.calibrate(LINE, TABLE, engine, seed=1, draws=400)
    assert not found.ok
    assert f"coef[x] is {fault}" in str(found)


def test_a_pymc_model_is_refitted_to_each_simulation():
    with pm.Model() as own:
        pm.Normal("y", pm.Normal("mean"), 0.1, observed=TABLE.y)
    assert po.calibrate(own, method="importance", simulations=30, seed=1, draws=1000).ok


def test_a_flat_prior_and_a_point_are_refused():
    with pytest.raises(po.InputError, match="flat prior"):
        po.calibrate(models.LinearRegression("y ~ x", coef=priors.Flat()), TABLE)
    with pytest.raises(po.InputError, match="gives a point"):
        po.calibrate(LINE, TABLE, "ml")


def test_prior_replicates_have_the_priors_spread():
    model = models.LinearRegression("y ~ 1", intercept=priors.Normal(3, 2), noise_sd=1)
    means = po.check_prior(model, TABLE, seed=1).replicated["y"].mean(axis=1)
    assert_average(means, 3)
    assert_average((means - 3) ** 2, 4 + 1 / 20)


def test_a_posterior_check_finds_skew_that_the_model_lacks():
    table = {"y": stats.expon.ppf(np.linspace(0.01, 0.99, 200))}
    found = po.check_posterior(po.fit(models.LinearRegression("y ~ 1"), table, seed=1), seed=1)
    assert (found.table["p_value"][["mean", "skewness"]] < 0.01).tolist() == [False, True]
    assert "skewness" in str(found).splitlines()[-1]


def test_checks_take_classifiers_and_pymc_models():
    fit = po.fit(models.NaiveBayes("g ~ x"), TABLE)
    assert po.check_posterior(fit).table["observed"].to_dict() == {
        "share of u": 0.5,
        "share of v": 0.5,
    }
    with pm.Model() as own:
        pm.Normal("y", pm.Normal("mean"), 1, observed=TABLE.y)
    found = po.check_posterior(po.fit(own, seed=1), {"median": np.median}, seed=1, draws=500)
    assert_average(found.replicated["y"].mean(axis=1), TABLE.y.sum() / 21)
