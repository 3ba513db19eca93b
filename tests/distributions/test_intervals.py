"""Intervals from strata of the draws, against the mixture of all of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from posterity.distributions import counts
from posterity.distributions.atoms import with_atoms
from posterity.distributions.from_scipy import from_scipy
from posterity.distributions.student import Student

DRAWS, ROWS = 4000, 8


def binomial(eta, _):
    found = from_scipy(counts.BinomialCounts(), trials=1e6, logit=eta)
    return found, stats.binom(10**6, special.expit(eta)).cdf


def negative_binomial(eta, shape):
    found = from_scipy(counts.NegativeBinomialCounts(), log_mean=eta + 9, shape=shape)
    return found, stats.nbinom(shape, shape / (shape + np.exp(eta + 9))).cdf


def inflated(eta, odds):
    share = odds / (odds + 100)
    found = with_atoms(counts.PoissonCounts(), {"zeros": 0}, log_mean=eta + 6, zeros=share)
    return found, lambda y: share * (y >= 0) + (1 - share) * stats.poisson(np.exp(eta + 6)).cdf(y)


def plain(kind, **arguments):
    return from_scipy(kind, **arguments), kind(**arguments).cdf


MIXTURES = {
    "student": lambda eta, k: (from_scipy(Student(), df=k, loc=eta, scale=1), stats.t(k, eta).cdf),
    "gamma": lambda eta, k: plain(stats.gamma, a=k, scale=np.exp(eta) / k),
    "lognormal": lambda eta, k: plain(stats.lognorm, s=k / 2, scale=np.exp(eta)),
    "weibull": lambda eta, k: plain(stats.weibull_min, c=k, scale=np.exp(eta)),
    "poisson": lambda eta, _: (
        counts.PoissonPredictive(eta + 9),
        stats.poisson(np.exp(eta + 9)).cdf,
    ),
    "binomial": binomial,
    "negative-binomial": negative_binomial,
    "inflated": inflated,
}


@pytest.mark.parametrize(("width", "prob"), [(0.05, 0.95), (1, 0.95), (0.3, 0.999)])
@pytest.mark.parametrize("name", MIXTURES)
def test_strata_add_less_than_the_monte_carlo_error(name, width, prob):
    eta, log_shape = width * np.random.default_rng(0).normal(size=(2, DRAWS, ROWS))
    found, cdf = MIXTURES[name](eta, 2 * np.exp(log_shape))
    table = found.table(prob)
    for end, tail in ((table["lower"], (1 - prob) / 2), (table["upper"], (1 + prob) / 2)):
        at, before = cdf(end), cdf(end - (found.measure == "probability"))
        missed = np.maximum(tail - at.mean(axis=0), before.mean(axis=0) - tail).clip(0)
        assert np.mean(missed**2 / (at.var(axis=0) / DRAWS)) < 1


def test_a_narrow_distribution_far_from_zero_keeps_its_width():
    loc = 1.7e9 + stats.norm.ppf((np.arange(100)[:, None] + 0.5) / 100)
    upper = from_scipy(Student(), df=4, loc=loc, scale=0.5).table(0.9)["upper"]
    assert_allclose(stats.t(4, loc, 0.5).cdf(upper).mean(), 0.95, rtol=1e-6)


@pytest.mark.parametrize("log_mean", [30, 40, 300])
def test_a_huge_negative_binomial_has_the_interval_of_its_gamma(log_mean):
    found = from_scipy(counts.NegativeBinomialCounts(), log_mean=[[log_mean]], shape=2.0)
    table, true = found.table(0.9), stats.gamma(2, scale=np.exp(log_mean) / 2)
    assert_allclose([*table["lower"], *table["upper"]], true.interval(0.9), rtol=1e-9)


def test_a_rare_success_in_many_trials_has_the_interval_of_its_poisson():
    found = from_scipy(counts.BinomialCounts(), trials=1e15, logit=np.log([[5e-15]])).table(0.9)
    assert (found["lower"].item(), found["upper"].item()) == stats.poisson(5).interval(0.9)


@pytest.mark.parametrize("draws", [1, 300])
@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_that_overflows_ends_and_leaves_the_others_alone(name, draws):
    eta = np.array([0, -800, 40, 800, np.nan]) + np.linspace(0, 0.1, draws)[:, None]
    tables = [MIXTURES[name](each, 3.0)[0].table(0.9) for each in (eta, eta[:, :1])]
    for column, alone in tables[1].items():
        assert_allclose(tables[0][column][:1], alone, rtol=1e-7, atol=1e-12)
    assert not (tables[0]["lower"] > tables[0]["upper"]).any()
