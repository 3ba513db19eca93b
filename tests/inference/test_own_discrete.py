"""Fits of the user's own PyMC models with discrete variables, against sums done by hand."""

import itertools

import numpy as np
import pymc as pm
import pytest
from pytensor.compile.ops import wrap_py
from pytensor.tensor import dscalar, lscalar
from scipy import special, stats
from tolerances import assert_average, assert_evidence, assert_moments, draws_of, smallest_ess

import posterity as po
from posterity.densities.pymc.rewrites import summing

COUNTS, YEARS = np.array([4, 6, 3, 1, 4, 0, 1, 0]), np.arange(8)


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    return weights @ values, np.sqrt(weights @ values**2 - (weights @ values) ** 2)


def log_marginal(counts):
    """Of Poisson counts whose rate is Exponential(1)."""
    total = counts.sum()
    log_ways = special.gammaln(total + 1) - special.gammaln(counts + 1).sum()
    return log_ways - (total + 1) * np.log(len(counts) + 1)


@pytest.fixture(scope="module")
def change_point():
    with pm.Model() as model:
        switch, rate = pm.DiscreteUniform("switch", 1, 7), pm.Exponential("rate", 1, shape=2)
        year = pm.Data("year", YEARS)
        pm.Deterministic("date", 1900 + switch)
        pm.Poisson("y", pm.math.switch(year < switch, rate[0], rate[1]), observed=COUNTS)
        pm.Poisson("next", rate[1])
    return model


def test_a_change_point_has_its_exact_posterior_and_evidence(change_point, tmp_path):
    fit, cuts = po.fit(change_point, seed=1), np.arange(1, 8)
    joint = np.array([log_marginal(COUNTS[:k]) + log_marginal(COUNTS[k:]) for k in cuts]) - np.log(
        7
    )
    late = special.softmax(joint) @ [(COUNTS[k:].sum() + 1) / (9 - k) for k in cuts]
    assert fit.ok
    assert "summed over switch, next" in str(fit)
    assert_moments(fit, "switch", *moments(cuts, joint))
    assert_evidence(fit, special.logsumexp(joint))
    assert_average(draws_of(fit, "next"), late, smallest_ess(fit))
    assert_average(fit.predictive_draws({"year": [20]}, seed=1), late, smallest_ess(fit))
    assert np.array_equal(draws_of(fit, "date"), 1900 + draws_of(fit, "switch"))
    fit.save(tmp_path / "fit.nc")
    loaded = po.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(fit.summary())
    assert loaded.idata.log_likelihood["y"].shape[2:] == COUNTS.shape


@pytest.mark.slow
def test_a_sum_is_verified_and_has_a_mode(change_point):
    verified = po.verify(change_point, seed=1, engines={"importance": "importance"})
    assert verified.ok, str(verified)
    assert po.fit(change_point, method="map", seed=1).summary().loc["switch", "mean"] in (3, 5)


def test_a_model_with_only_discrete_variables_is_exact():
    with pm.Model() as model:
        ill = pm.Bernoulli("ill", 0.1)
        pm.Bernoulli("test", pm.math.switch(ill, 0.9, 0.2), observed=1)
    fit = po.fit(model, seed=1)
    assert fit.evidence.log_value == pytest.approx(np.log(0.27))
    assert_average(draws_of(fit, "ill"), 1 / 3)
    with pytest.raises(po.InputError, match="the sum is exact"):
        po.fit(model, method="nuts")


@pytest.mark.slow
def test_an_unbounded_count_is_sampled_beside_its_chance():
    seen, totals = np.array([[4], [7], [5]]), np.arange(7, 200)
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 12), pm.Beta("p", 1, 1), observed=seen.ravel())
    hits, misses = seen.sum() + 1, 3 * totals - seen.sum() + 1
    joint = stats.poisson.logpmf(totals, 12) + special.betaln(hits, misses)
    joint += np.log(special.comb(totals, seen)).sum(axis=0)
    fit = po.fit(model, seed=1)
    assert fit.ok
    assert fit.evidence is None
    assert_moments(fit, "n", *moments(totals, joint))
    expected = special.softmax(joint) @ (hits / (hits + misses))
    assert_average(draws_of(fit, "p"), expected, smallest_ess(fit))
    with pytest.raises(po.InputError, match="cannot be summed out"):
        po.fit(model, method="laplace")


@pytest.mark.slow
def test_indicators_that_depend_on_one_another_have_their_exact_chances(monkeypatch):
    monkeypatch.setattr(summing, "_MOST_WORK_FOR_MANY", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 8))
    y = x[:, :3] @ [1, 0.4, 0.3] + rng.normal(size=40)
    with pm.Model() as model:
        z, beta = pm.Bernoulli("z", 0.4, shape=8), pm.Normal("beta", shape=8)
        pm.Normal("y", x @ (z * beta), 1, observed=y)
    states = np.array(list(itertools.product([0, 1], repeat=8)))
    joint = [stats.multivariate_normal.logpdf(y, cov=np.eye(40) + x * z @ x.T) for z in states]
    chances = special.softmax(joint + states.sum(axis=1) * special.logit(0.4)) @ states
    fit = po.fit(model, seed=1)
    assert fit.ok
    assert fit.method == "gibbs"
    assert_average(draws_of(fit, "z")[:, 1:], chances[1:], smallest_ess(fit))


@pytest.mark.slow
def test_a_discrete_variable_may_pass_through_python():
    square = wrap_py([lscalar], [dscalar])(lambda k: np.array(k**2, float))
    with pm.Model() as model:
        pm.Normal("y", square(pm.DiscreteUniform("k", 0, 3)) + pm.Normal("mu"), 2, observed=3.0)
    values = np.arange(4)
    expected = moments(values, stats.norm.logpdf(3, values**2, np.sqrt(5)))
    assert_moments(po.fit(model, seed=1), "k", *expected)


@pytest.mark.parametrize(("kind", "argument"), [(pm.Poisson, 0.5), (pm.Categorical, [1 / 3] * 3)])
def test_a_discrete_variable_that_may_index_past_a_table_is_refused(kind, argument):
    with pm.Model() as model:
        z = kind("z", argument)
        pm.Normal("y", pm.Normal("mu", shape=2)[z], observed=1.0)
    with pytest.raises(po.InputError, match="out of range"):
        po.fit(model)
