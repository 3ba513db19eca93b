"""Engines on the user's own PyMC models."""

import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats
from tolerances import assert_evidence, assert_moments, draws_of

import posterity as po
from posterity import inference
from posterity.inference.optimise.modes import find_modes
from posterity.problems.own import PyMCProblem

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture(scope="module")
def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 9, pm.Beta("p", 1, 1), observed=6)
    return model


@pytest.mark.parametrize("method", ["nuts", "laplace", "advi", "importance", "auto"])
def test_one_far_observation_moves_a_normal_mean_to_eight(method):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 0.5, observed=10.0)
    fit = po.fit(model, method=method, seed=1)
    assert_moments(fit, "mu", 8, 0.447214)
    assert_evidence(fit, stats.norm.logpdf(10, 0, np.sqrt(1.25)))


@pytest.mark.parametrize("method", ["nuts", "importance", inference.Importance("prior")])
def test_samplers_give_the_beta_posterior_of_a_coin(coin, method):
    fit = po.fit(coin, method=method, seed=1)
    assert_moments(fit, "p", stats.beta(7, 4).mean(), stats.beta(7, 4).std())
    assert_evidence(fit, -2.302585)


def test_laplace_includes_the_jacobian_and_map_does_not(coin):
    with warnings.catch_warnings(action="ignore", category=po.FitWarning):
        logits = special.logit(draws_of(po.fit(coin, method="laplace", seed=1), "p"))
    assert (logits.mean(), logits.std(ddof=1)) == pytest.approx((0.559616, 0.626783), abs=1e-6)
    assert po.fit(coin, method="map").summary().loc["p", "mean"] == pytest.approx(2 / 3, abs=1e-6)


def test_a_simplex_keeps_its_labels_and_its_dirichlet_posterior():
    with pm.Model(coords={"colour": ["red", "green", "blue"]}) as model:
        shares = pm.Dirichlet("shares", np.ones(3), dims="colour")
        pm.Multinomial("counts", 20, shares, observed=[10, 7, 3])
    fit, exact = po.fit(model, seed=1), stats.dirichlet([11, 8, 4])
    assert list(fit.summary().index) == ["shares[red]", "shares[green]", "shares[blue]"]
    assert_moments(fit, "shares", exact.mean(), np.sqrt(exact.var()))
    assert_evidence(fit, -np.log(special.comb(22, 2)))


def schools(centred):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        effects = (
            pm.Normal("effect", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
        )
        pm.Normal("y", effects, ERRORS, observed=EFFECTS)
    return model


def group_sd_moments():
    tau = np.exp(np.linspace(-10, 7, 600))
    likelihood = [
        stats.multivariate_normal(cov=25 + np.diag(ERRORS**2 + t**2)).pdf(EFFECTS) for t in tau
    ]
    weights = tau * stats.halfcauchy.pdf(tau, scale=5) * likelihood
    mean = np.average(tau, weights=weights)
    return mean, np.sqrt(np.average((tau - mean) ** 2, weights=weights))


def test_non_centred_eight_schools_is_right():
    assert_moments(po.fit(schools(centred=False), seed=1), "tau", *group_sd_moments())


def failed_checks(model, method):
    with pytest.warns(po.FitWarning):
        fit = po.fit(model, method=method, seed=1)
    assert "DO NOT TRUST" in str(fit)
    return {check.name for check in fit.checks if not check.passed}


@pytest.mark.parametrize(
    ("method", "check"),
    [
        ("laplace", "Pareto k"),
        ("advi", "Pareto k"),
        ("importance", "Pareto k"),
    ],
)
def test_the_funnel_of_centred_eight_schools_fails_the_check_that_is_made_for_it(method, check):
    """No ellipse covers a funnel."""
    assert check in failed_checks(schools(centred=True), method)


def test_a_search_that_runs_down_a_funnel_leaves_no_start_there():
    with pm.Model() as model:
        effects = pm.Normal("effects", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 10), shape=8)
        pm.Normal("y", effects, 12, observed=[28, 8, -3, 7, -1, 1, 18, 12])
    density = PyMCProblem(model).density
    with np.errstate(all="ignore"):
        for seed in range(8):
            (mode,) = find_modes(density, np.random.default_rng(seed))
            assert density.constrain(mode.laplace.shift[None])["tau"] > 1e-4


def test_two_far_modes_are_both_weighed_and_laplace_says_that_it_has_only_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 3) ** 2, 0.5, observed=9.0)
    grid = np.linspace(0, 6, 20_001)
    weights = stats.norm.pdf(grid, 0, 3) * stats.norm.pdf(9, grid**2, 0.5)
    assert_moments(po.fit(model, seed=1), "root", 0, np.sqrt(np.average(grid**2, weights=weights)))
    for method in ("laplace", "nuts"):
        with pytest.warns(po.FitWarning):
            po.fit(model, method=method, seed=1)


def test_an_improper_posterior_fails_the_checks():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("a") + pm.Flat("b"), 1, observed=1.0)
    for method in ("laplace", "importance", "advi"):
        with pytest.warns(po.FitWarning):
            assert po.fit(model, method=method, seed=1).evidence is None


def test_data_outside_the_likelihoods_range_are_refused():
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfNormal("rate"), observed=-1.0)
    with pytest.raises(po.InputError, match="not finite"):
        po.fit(model)


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_a_plateau_that_the_draws_miss_fails_a_check_and_a_slight_one_passes(method):
    def peak_on_plateau(width):
        with pm.Model() as model:
            pm.NormalMixture("x", [0.999, 0.001], [0, 0], sigma=[1, width], shape=2)
        return model

    # The default proposal would go on to aim at the plateau.
    unaided = po.inference.Importance("gaussian") if method == "importance" else method
    failed = failed_checks(peak_on_plateau(100.0), unaided)
    # Chains that go on may stray onto it, too seldom to measure its share.
    assert failed - {"Monte Carlo error of the sds"} == {"sd beyond the draws"}
    slight = po.fit(peak_on_plateau(1.5), method=method, seed=1)
    assert_moments(slight, "x", 0, np.sqrt(0.999 + 0.001 * 1.5**2))


def test_an_sd_that_a_few_draws_set_is_called_rough():
    with pm.Model() as model:
        pm.LogNormal("wide", 0, 2.5)
        pm.LogNormal("narrow", 0, 0.2)
    assert "read their intervals: wide\n" in str(po.fit(model, seed=1))
