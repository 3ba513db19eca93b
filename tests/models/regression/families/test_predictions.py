"""Predictions against the mixture of SciPy's distributions over the fit's own draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import assert_average, assert_stands_for_all_draws, assert_within_error, draws_of

import posterity as po
from posterity import families as f
from posterity import priors as p
from posterity.fitting.fit_object import result_of
from posterity.models import Regression

X = np.linspace(-1, 1, 80)
NEW = pd.DataFrame({"x": [-1, 0.2, 2.5], "n": [1, 7, 40], "sd": [0.1, 1, 3]})
TRUE = {"noise_sd": 0.5, "df": 12, "shape": 3, "precision": 9, "zero_inflation": 0.3}


def negative_binomial(eta, shape, **_):
    return stats.nbinom(shape, shape / (shape + np.exp(eta)))


def beta(eta, precision, **_):
    return stats.beta(precision * special.expit(eta), precision * special.expit(-eta))


CASES = {
    "gaussian": (f.Gaussian(), lambda eta, noise_sd, **_: stats.norm(eta, noise_sd)),
    "known-sd": (f.Gaussian(known_sd="sd"), lambda eta, sd, **_: stats.norm(eta, sd)),
    "student-t": (
        f.StudentT(df=p.LogNormal(2.5, 0.2)),
        lambda eta, df, noise_sd, **_: stats.t(df, eta, noise_sd),
    ),
    "binomial": (f.Binomial("n"), lambda eta, n, **_: stats.binom(n, special.expit(eta))),
    "probit": (
        f.Binomial("n", link="probit"),
        lambda eta, n, **_: stats.binom(n, special.ndtr(eta)),
    ),
    "beta-binomial": (
        f.BetaBinomial("n", p.LogNormal(2, 0.5)),
        lambda eta, n, precision, **_: stats.betabinom(n, *beta(eta, precision).args),
    ),
    "poisson": (f.Poisson(), lambda eta, **_: stats.poisson(np.exp(eta))),
    "negative-binomial": (f.NegativeBinomial(p.LogNormal(1, 0.5)), negative_binomial),
    "inflated": (
        f.NegativeBinomial(p.LogNormal(1, 0.5), zero_inflation=p.Beta(3, 7)),
        negative_binomial,
    ),
    "gamma": (f.Gamma(), lambda eta, shape, **_: stats.gamma(shape, scale=np.exp(eta) / shape)),
    "lognormal": (
        f.LogNormal(),
        lambda eta, noise_sd, **_: stats.lognorm(noise_sd, 0, np.exp(eta)),
    ),
    "weibull": (f.Weibull(), lambda eta, shape, **_: stats.weibull_min(shape, 0, np.exp(eta))),
    "beta": (f.Beta(), beta),
}
LIMITS = {"lower": 1.2, "upper": 2.0}
CASES |= {
    "gaussian-limits": (f.Gaussian(**LIMITS), CASES["gaussian"][1]),
    "student-t-limits": (f.StudentT(df=p.LogNormal(2.5, 0.2), **LIMITS), CASES["student-t"][1]),
    "lognormal-limits": (f.LogNormal(**LIMITS), CASES["lognormal"][1]),
    "weibull-event": (f.Weibull(event="seen"), CASES["weibull"][1]),
}


@cache
def fitted(name, method="nuts"):
    (family, truth), rng = CASES[name], np.random.default_rng(0)
    inputs = {"x": X, "n": 5 + np.arange(80) % 4, "sd": 1 + X / 2, "seen": np.arange(80) % 4 > 0}
    y = truth(1 + X / 2, **inputs, **TRUE).rvs(random_state=rng)
    y = y * (rng.uniform(size=80) > 0.3) if name == "inflated" else y
    return po.fit(Regression("y ~ x", family), pd.DataFrame({"y": y, **inputs}), method, seed=1)


def mixture(name, fit):
    """Each draw's distribution for the new rows, and its chance of an extra zero."""
    own = {n: draws_of(fit, n)[:, None] for n in TRUE if n in fit.summary().index}
    eta = draws_of(fit, "coef") @ [np.ones(len(NEW)), NEW["x"]]
    each = CASES[name][1](eta, **own, n=NEW["n"].to_numpy(), sd=NEW["sd"].to_numpy())
    return each, own.get("zero_inflation", 0)


def moments(each, zeros):
    means = (1 - zeros) * each.mean()
    squares = (1 - zeros) * (each.var() + each.mean() ** 2)
    return means, squares.mean(axis=0) - means.mean(axis=0) ** 2


@pytest.mark.parametrize("name", CASES)
def test_predict_summarises_the_mixture_of_uncensored_values(name):
    fit = fitted(name)
    found, (each, zeros) = fit.predict(NEW, 0.9), mixture(name, fit)
    means, variance = moments(each, zeros)
    true = [means.mean(axis=0), means.std(axis=0), np.sqrt(variance)]
    if name == "poisson":  # its moments come from a cubature
        assert_stands_for_all_draws(found["mean"], means)
        assert_stands_for_all_draws(found["mean_sd"] ** 2, (means - true[0]) ** 2)
        assert_allclose(found["sd"] ** 2, found["mean"] + found["mean_sd"] ** 2)
    else:
        assert_allclose(found[["mean", "mean_sd", "sd"]].T, true, rtol=1e-8)
    step = hasattr(each.dist, "pmf")
    for end, tail in ((found["lower"].to_numpy(), 0.05), (found["upper"].to_numpy(), 0.95)):
        at, before = (zeros * (y >= 0) + (1 - zeros) * each.cdf(y) for y in (end, end - step))
        missed = np.maximum(tail - at.mean(axis=0), before.mean(axis=0) - tail).clip(0)
        assert_within_error(missed, 0, (at.std(axis=0) + 1e-12) / len(at) ** 0.5)
        if step:
            assert np.all((end % 1 == 0) & (end >= 0) & (end <= each.support()[1]))


@pytest.mark.parametrize("name", CASES)
def test_predictive_draws_have_the_moments_of_the_uncensored_mixture(name):
    fit = fitted(name)
    drawn, (means, variance) = fit.predictive_draws(NEW, seed=1), moments(*mixture(name, fit))
    assert_average(drawn, means.mean(axis=0))
    assert_average((drawn - means.mean(axis=0)) ** 2, variance)


@pytest.mark.filterwarnings("ignore::posterity.DataWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_row_with_a_missing_input_is_blank_and_leaves_the_others_alone(name):
    fit, column = fitted(name), {"binomial": "n", "known-sd": "sd"}.get(name, "x")
    new = NEW.assign(**{column: NEW[column].mask(NEW.index == 1)})
    found = fit.predict(new)
    assert found.loc[1].isna().all()
    assert_allclose(found.loc[[0, 2]], fit.predict(NEW).loc[[0, 2]], rtol=1e-7)
    assert np.all(np.isnan(fit.predictive_draws(new, seed=1)) == [False, True, False])
    assert fit.predict(new.loc[[1]]).isna().all(axis=None)


@pytest.mark.parametrize("name", CASES)
def test_a_point_fit_gives_the_mean_and_no_interval(name):
    fit = fitted(name, "map")
    found = fit.predict(NEW)
    assert_allclose(found["mean"], moments(*mixture(name, fit))[0][0])
    assert found.drop(columns="mean").isna().all(axis=None)


def replicates(fit):
    result = result_of(fit)
    predictive = result.problem.predictive(result.posterior.draws, result.problem.data.rows)
    return predictive.draw(np.random.default_rng(1))


@pytest.mark.parametrize("name", [name for name in CASES if "limits" in name])
def test_replicates_are_censored_at_the_limits(name):
    drawn = replicates(fitted(name))
    assert (drawn.min(), drawn.max()) == tuple(LIMITS.values())


def test_replicates_are_not_censored_by_events():
    fit = fitted("weibull-event")
    eta, shape = draws_of(fit, "coef") @ [np.ones(len(X)), X], draws_of(fit, "shape")[:, None]
    assert_average(stats.weibull_min(shape, 0, np.exp(eta)).cdf(replicates(fit)), 0.5)


@pytest.mark.parametrize(
    ("link", "noise"),
    [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)],
)
def test_levels_have_their_average_probabilities(link, noise):
    latent = X + noise.rvs(size=80, random_state=np.random.default_rng(0))
    table = pd.DataFrame({"x": X, "y": np.digitize(latent, [-1, 0, 0.7])})
    fit = po.fit(Regression("y ~ x", f.Ordinal(link=link)), table, seed=1)
    eta = draws_of(fit, "coef") * NEW["x"].to_numpy()
    below = noise.cdf(draws_of(fit, "cutpoints")[:, None] - eta[..., None]).mean(axis=0)
    true, found = np.diff(below, prepend=0, append=1), fit.predict(NEW)
    assert_allclose(found.filter(like="p["), true, rtol=1e-9)
    assert found["label"].tolist() == true.argmax(axis=1).tolist()
    drawn = fit.predictive_draws(NEW, seed=1)[..., None] == np.arange(4)
    assert_within_error(drawn.mean(axis=0), true, np.sqrt(true * (1 - true) / len(drawn)))

    fit = po.fit(Regression("y ~ x", f.Bernoulli(link=link)), table.assign(y=latent > 0), seed=1)
    true = noise.cdf(draws_of(fit, "coef") @ [np.ones(len(NEW)), NEW["x"]]).mean(axis=0)
    assert_allclose(fit.predict(NEW)["p[True]"], true, rtol=1e-9)
