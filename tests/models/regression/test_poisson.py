import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import assert_average, assert_moments, draws_of

import posterity as po
from posterity import priors
from posterity.models import PoissonRegression

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60), "hours": RNG.uniform(1, 9, 60)})
TABLE["faults"] = RNG.poisson(TABLE.hours * np.exp(0.5 * TABLE.x - 1))
MODEL = PoissonRegression("faults ~ .", exposure="hours")


@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_a_flat_prior_on_the_log_rate_gives_a_gamma_posterior(method):
    model = PoissonRegression("y ~ 1", intercept=priors.Flat(), exposure="t")
    fit = po.fit(model, {"y": [2, 0, 5], "t": [1, 0.5, 2.5]}, method, seed=1)
    assert_moments(fit, "coef", special.digamma(7) - np.log(4), special.polygamma(1, 7) ** 0.5)


def test_the_maximum_likelihood_is_that_of_statsmodels():
    family, x = sm.families.Poisson(), sm.add_constant(TABLE.x)
    expected = sm.GLM(TABLE.faults, x, family, exposure=TABLE.hours).fit()
    fit = po.fit(MODEL, TABLE, "ml")
    assert_allclose(fit.summary()["mean"], expected.params, rtol=1e-6)
    assert_allclose(fit.predict(TABLE)["mean"], expected.fittedvalues, rtol=1e-6)


def test_predictions_are_those_of_the_mixture_over_the_draws():
    fit, new = po.fit(MODEL, TABLE, seed=1), pd.DataFrame({"x": [0, 2, -9], "hours": [1, 20, 1]})
    rates = np.exp(draws_of(fit, "coef") @ [[1, 1, 1], new.x]) * new.hours.to_numpy()
    cdf = stats.poisson.cdf(np.arange(200)[:, None, None], rates).mean(axis=1)
    found, drawn = fit.predict(new, 0.9), fit.predictive_draws(new, seed=1)
    assert_allclose(found[["lower", "upper"]].T, [(cdf < p).sum(axis=0) for p in (0.05, 0.95)])
    assert_average(drawn, found["mean"])
    assert_average((drawn - found["mean"].to_numpy()) ** 2, found["sd"] ** 2)


def test_the_unit_of_the_exposure_moves_only_the_intercept():
    hours, minutes = (po.fit(MODEL, TABLE.assign(hours=TABLE.hours * k), "map") for k in (1, 60))
    assert_allclose(hours.summary()["mean"] - minutes.summary()["mean"], [np.log(60), 0], atol=1e-6)


def test_it_gets_the_whole_workflow(tmp_path):
    verification = po.verify(MODEL, TABLE, seed=1)
    assert (verification.ok, verification.reference) == (True, "quadrature")
    constant = PoissonRegression("faults ~ 1", exposure="hours")
    fits = {"slope": po.fit(MODEL, TABLE, seed=1), "constant": po.fit(constant, TABLE, seed=1)}
    assert po.compare(fits).index[0] == "slope"
    assert po.average(fits).predict(TABLE).notna().all(axis=None)
    scores = po.evaluate({"slope": MODEL}, TABLE, seed=1).table["log_density"]
    assert scores["slope"] > scores["constant baseline"]
    assert po.fit(MODEL, TABLE, po.inference.Bootstrap(5), seed=1).ok
    with warnings.catch_warnings(action="error"):
        po.report(fits["slope"], tmp_path / "report.html", verify=False)
    assert "coef[x]" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "settings", "cause"),
    [
        ({"faults": 0.5}, {}, "needs counts"),
        ({"faults": -1}, {}, "needs counts"),
        ({"hours": 0}, {}, r"row 1 .* 'hours' holds 0"),
        ({"faults": 0}, {"intercept": priors.Flat()}, "no posterior"),
    ],
)
def test_bad_input_is_named(changes, settings, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(
            PoissonRegression("faults ~ x", exposure="hours", **settings), TABLE.assign(**changes)
        )


def test_counts_that_are_all_zero_have_a_posterior():
    fit = po.fit(MODEL, TABLE.assign(faults=0), seed=1)
    assert (fit.predict(TABLE)["lower"] == 0).all()
