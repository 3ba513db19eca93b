"""Tables with more columns than rows, which are fitted on the axes that their rows span."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from tolerances import assert_average, assert_evidence, assert_moments, draws_of, smallest_ess

import posterity as po
from posterity import priors
from posterity.fitting.arguments import pose
from posterity.models import LinearRegression, LogisticRegression, Regression

ROWS, COLUMNS = 8, 20


def table(rows=ROWS, columns=COLUMNS):
    x = np.random.default_rng(0).normal(1, np.linspace(0.5, 2, columns), (rows, columns))
    return pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] - x[:, 1])


def gaussian_prior(found, sd, centred):
    """The design, and the moments of Normal(0.2, sd) slopes with a Normal(1, 3) level."""
    x = np.column_stack([np.ones(len(found)), found.drop(columns="y")])
    to_coef = np.eye(x.shape[1])
    to_coef[0, 1:] = -x[:, 1:].mean(axis=0) * centred
    sds = np.append(3, np.full(x.shape[1] - 1, sd))
    return x, to_coef @ np.append(1, np.full(x.shape[1] - 1, 0.2)), to_coef * sds**2 @ to_coef.T


def conditioned(x, y, mean, cov, noise):
    spread = x @ cov @ x.T + noise**2 * np.eye(len(x))
    gain = np.linalg.solve(spread, x @ cov).T
    evidence = stats.multivariate_normal.logpdf(y, x @ mean, spread)
    return mean + gain @ (y - x @ mean), cov - gain @ x @ cov, evidence


def mixed(conditionals, prior_masses):
    """Each one's share of the evidence, and the mixture's means and sds."""
    means, covs, evidences = map(np.array, zip(*conditionals, strict=True))
    masses = np.exp(evidences) * prior_masses
    mean = np.average(means, 0, masses)
    squares = np.diagonal(covs, axis1=1, axis2=2) + (means - mean) ** 2
    return masses, mean, np.average(squares, 0, masses) ** 0.5


@pytest.mark.parametrize("level", [priors.Normal, priors.CentredNormal])
def test_a_wide_closed_form_is_the_gaussian_conditional(level):
    settings = {"coef": priors.Normal(0.2, 0.7), "intercept": level(1, 3), "noise_sd": 0.5}
    fit = po.fit(LinearRegression("y ~ .", **settings), found := table(), seed=1)
    x, *prior = gaussian_prior(found, 0.7, level is priors.CentredNormal)
    mean, cov, evidence = conditioned(x, found["y"].to_numpy(), *prior, 0.5)
    np.testing.assert_allclose(fit.summary()[["mean", "sd"]].T, [mean, np.diag(cov) ** 0.5])
    np.testing.assert_allclose(fit._result.posterior.closed_form.covariance(), cov, atol=1e-10)
    assert fit.evidence.log_value == pytest.approx(evidence)
    new = np.column_stack([np.ones(ROWS), x[:, 1:] ** 2])
    predicted = fit.predict(found**2)
    np.testing.assert_allclose(predicted["mean"], new @ mean)
    np.testing.assert_allclose(predicted["mean_sd"] ** 2, np.diag(new @ cov @ new.T))
    assert_moments(fit, "coef", mean, np.diag(cov) ** 0.5)
    assert_average((draws_of(fit, "coef") @ x.T - x @ mean) ** 2, np.diag(x @ cov @ x.T))


@pytest.mark.parametrize(("rows", "level"), [(ROWS, priors.CentredNormal), (40, priors.Normal)])
def test_an_inferred_scale_gives_the_mixture_of_gaussian_conditionals(rows, level):
    settings = {"coef": priors.Normal(0.2, 1), "intercept": level(1, 3), "noise_sd": 0.5}
    model = LinearRegression("y ~ .", prior_scale=priors.LogNormal(-1, 0.5), **settings)
    fit = po.fit(model, found := table(rows), seed=1)
    logs = np.linspace(-4, 2, 121)
    each = (gaussian_prior(found, sd, level is priors.CentredNormal) for sd in np.exp(logs))
    each = [conditioned(x, found["y"].to_numpy(), *prior, 0.5) for x, *prior in each]
    masses, mean, sd = mixed(each, stats.norm.pdf(logs, -1, 0.5) * (logs[1] - logs[0]))
    assert_evidence(fit, np.log(masses.sum()))
    assert_moments(fit, "coef", mean, sd)
    scale = np.average(np.exp(logs), weights=masses)
    assert_average(draws_of(fit, "prior_scale"), scale, smallest_ess(fit))


LABELS, COUNTS = np.resize([0, 1, 1], ROWS), np.resize([0, 2, 1], ROWS)
EVERY_COLUMN = " + ".join(f"x{i}" for i in range(COLUMNS))
NORMAL = {"coef": priors.Normal(0.05, 0.1)}
FIRM_NOISE = po.families.LogNormal(priors.Gamma(20, 40))
CASES = [
    (LogisticRegression("y ~ .", intercept=priors.StudentT(5, 0, 2), **NORMAL), LABELS),
    (Regression(f"y ~ {EVERY_COLUMN}", "ordinal", **NORMAL), COUNTS),
    (Regression("y ~ .", "categorical", **NORMAL), COUNTS),
    (Regression("y ~ .", po.families.Categorical(baseline=1), **NORMAL), COUNTS),
    (Regression("y ~ 0 + .", "poisson", prior_scale=priors.Gamma(9, 9), **NORMAL), COUNTS),
    (Regression("y ~ .", po.families.Gamma(priors.Gamma(20, 2)), **NORMAL), COUNTS + 1),
    (Regression("y ~ .", FIRM_NOISE, prior_scale=priors.Gamma(9, 9), **NORMAL), COUNTS + 1),
]


@pytest.mark.parametrize(("model", "y"), CASES, ids=lambda each: str(each)[:40])
def test_a_reduced_fit_has_the_posterior_of_all_the_columns(model, y):
    """By parts, E[(u − mean)·∇log p] = −1 and E[∇log p] = 0, for each of the whole model's u."""
    fit = po.fit(model, table().assign(y=y), seed=1)
    problem = pose(model, table().assign(y=y))[0]
    assert fit.ok
    assert problem.reduced.problem.density.size < 0.6 * problem.density.size
    draws, space = fit._result.posterior.draws, problem.density.space
    thetas = np.hstack([draws[b.name].reshape(len(draws["coef"]), -1) for b in space.blocks])
    points = space.unconstrain(thetas)
    gradients, ess = problem.density.values_and_gradients(points)[1], smallest_ess(fit)
    assert_average(gradients, 0, ess)
    assert_average((points - points.mean(axis=0)) * gradients, -1, ess)
    for name, values in problem.density.constrain(points).items():
        np.testing.assert_allclose(draws[name], values, atol=1e-10)
    assert fit.summary()["ess_bulk"].notna().all()


def test_a_wide_table_beside_groups_gives_the_mixture_of_gaussian_conditionals():
    found, sds = table(), np.linspace(0.01, 4, 400)
    settings = {"coef": priors.Normal(0.2, 0.7), "intercept": priors.Normal(1, 3), "noise_sd": 0.5}
    model = LinearRegression(
        f"y ~ {EVERY_COLUMN} + (1 | g)", group_sd=priors.Gamma(9, 9), **settings
    )
    fit = po.fit(model, found.assign(g=np.resize(list("abcd"), ROWS)), seed=1)
    x, mean, cov = gaussian_prior(found, 0.7, centred=False)
    x, mean = np.hstack([x, np.tile(np.eye(4), (2, 1))]), np.pad(mean, (0, 4))
    each = (linalg.block_diag(cov, sd**2 * np.eye(4)) for sd in sds)
    each = [conditioned(x, found["y"].to_numpy(), mean, cov, 0.5) for cov in each]
    masses, mean, sd = mixed(each, stats.gamma.pdf(sds, 9, scale=1 / 9) * (sds[1] - sds[0]))
    assert_evidence(fit, np.log(masses.sum()))
    assert_moments(fit, "coef", mean[:-4], sd[:-4])


@pytest.mark.parametrize("family", ["poisson", "gamma", "weibull"])
def test_a_wide_default_prior_spreads_the_predictor_about_as_far_as_the_response_spreads(family):
    found, rng = table(100, 300), np.random.default_rng(1)
    eta = 6 + 0.3 * (found["y"] - found["y"].mean()) / found["y"].std()
    prior = pose(Regression("y ~ .", family), found.assign(y=rng.poisson(np.exp(eta))))[
        0
    ].model.coef
    spread = np.linalg.norm([each.sd * found[name].std() for name, each in prior.items()])
    assert 0.1 < spread < 0.4


@pytest.mark.parametrize("size", [0.5, 2])
def test_labels_with_a_few_rows_for_each_column_get_a_prior_of_their_effects_size(size):
    found, rng = table(400, 100), np.random.default_rng(1)
    x = (found - found.mean()).drop(columns="y") / found.drop(columns="y").std()
    y = x @ rng.normal(0, size / 10, 100) + rng.logistic(size=400) > 0
    prior = pose(LogisticRegression("y ~ ."), x.assign(y=y))[0].model.coef
    assert 0.4 < 10 * np.median([each.sd for each in prior.values()]) / size < 2.5


def test_no_matrix_of_a_wide_fit_is_factored_with_a_side_for_each_column(monkeypatch):
    def watched(function):
        def call(matrix, *arguments, **options):
            assert min(np.shape(matrix)[-2:]) < 100
            return function(matrix, *arguments, **options)

        return call

    for name in ("qr", "svd", "inv", "solve", "eigh", "cholesky"):
        monkeypatch.setattr(np.linalg, name, watched(getattr(np.linalg, name)))
    found = table(20, 300)
    scaled = LinearRegression("y ~ .", prior_scale=priors.LogNormal(-3, 0.3), noise_sd=1)
    assert po.fit(LinearRegression("y ~ ."), found, seed=1).ok
    assert po.fit(scaled, found, seed=1).ok
    assert po.fit(LogisticRegression("y ~ ."), found.assign(y=found["y"] > 0), seed=1).ok
