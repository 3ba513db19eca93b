import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from tolerances import assert_evidence, assert_moments

import posterity as po
from posterity import priors
from posterity.models import LinearRegression, LogisticRegression

UNIT = priors.Normal(0, 1)


def regression(signal):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 4))
    y = x @ rng.normal(0, signal, 4) + rng.normal(size=60)

    def log_evidence(scale):
        return stats.multivariate_normal(cov=np.eye(60) + 1 + scale**2 * x @ x.T).logpdf(y)

    return pd.DataFrame(x).add_prefix("x").assign(y=y), log_evidence


def linear(prior_scale):
    return LinearRegression("y ~ .", coef=UNIT, intercept=UNIT, noise_sd=1, prior_scale=prior_scale)


@pytest.mark.parametrize("criterion", ["evidence", "elbo"])
def test_the_chosen_scale_maximises_the_marginal_likelihood(criterion, tmp_path):
    table, log_evidence = regression(signal=2)
    best = optimize.minimize_scalar(lambda scale: -log_evidence(scale), bounds=(0.1, 20))
    fit = po.fit(linear(criterion), table, seed=1)
    assert fit.priors["prior_scale"].value == pytest.approx(best.x, rel=1e-3)
    assert fit.evidence.log_value == pytest.approx(-best.fun)
    assert f"maximise the {criterion}" in str(fit)
    fit.save(tmp_path / "fit.nc")
    assert po.load(tmp_path / "fit.nc").priors == fit.priors


@pytest.mark.parametrize("signal", [0, pytest.param(30, marks=pytest.mark.slow)])
def test_an_inferred_scale_is_right_with_no_signal_and_with_a_strong_one(signal):
    table, log_evidence = regression(signal)
    grid = np.exp(np.arange(-12, 6, 0.1))
    masses = (
        [log_evidence(scale) for scale in grid]
        + stats.halfnorm.logpdf(grid, scale=20)
        + np.log(grid / 10)
    )
    weights = special.softmax(masses)
    fit = po.fit(linear(priors.HalfNormal(20)), table, seed=1)
    mean = weights @ grid
    assert_moments(fit, "prior_scale", mean, np.sqrt(weights @ (grid - mean) ** 2))
    assert_evidence(fit, special.logsumexp(masses))


@pytest.mark.parametrize("criterion", ["evidence", "elbo"])
def test_a_logistic_models_chosen_scale_nearly_maximises_its_true_evidence(criterion):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = rng.uniform(size=400) < special.expit(1.5 * x)
    grid = np.linspace(-1, 4, 501)
    likelihood = special.log_expit(grid[:, None] * x * (2 * y - 1)).sum(axis=1)
    best = optimize.minimize_scalar(
        lambda scale: -special.logsumexp(likelihood + stats.norm.logpdf(grid, 0, scale)),
        bounds=(0.1, 9),
    )
    fit = po.fit(
        LogisticRegression("y ~ 0 + x", coef=UNIT, prior_scale=criterion), {"x": x, "y": y}, "map"
    )
    assert fit.priors["coef[x]"].sd == pytest.approx(best.x, rel=10 / len(x))  # both err by O(1/N)


@pytest.mark.parametrize(
    "settings",
    [
        {"prior_scale": "best"},
        {"prior_scale": -1},
        {"prior_scale": UNIT},
        {"prior_scale": 2, "coef": priors.Flat()},
    ],
)
def test_a_scale_that_cannot_be_used_is_refused(settings):
    with pytest.raises(po.InputError, match="prior_scale"):
        LinearRegression("y ~ x", **settings)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression("y ~ x0 + x1", prior_scale=priors.HalfCauchy(1)),
        LinearRegression("y ~ x0 + (1 | g)", prior_scale=priors.HalfNormal(1)),
        LogisticRegression("up ~ x0 + x1", prior_scale=priors.HalfCauchy(1)),
        po.models.SoftmaxRegression("g ~ x0", coef=priors.Laplace(0, 1)),
    ],
    ids=str,
)
def test_maximum_likelihood_has_none_of_the_variables_that_a_prior_adds(model, tmp_path):
    table = regression(signal=1)[0].eval("up = y > 0").assign(g=np.resize(list("uvw"), 60))
    fit, plain = (po.fit(each, table, "ml") for each in (model, type(model)(model.formula)))
    pd.testing.assert_frame_equal(fit.summary(), plain.summary(), atol=1e-5)
    fit.save(tmp_path / "fit.nc")
    assert str(po.load(tmp_path / "fit.nc")) == str(fit)
