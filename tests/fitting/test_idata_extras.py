"""The ArviZ functions that need more than `fit.idata`, against closed forms."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import assert_average, assert_within_error, draws_of

import posterity as po
from posterity import families, models
from posterity.priors import Exponential, Flat, Normal

X = np.linspace(-1, 1, 30)
Y = 0.3 * X + np.sin(40 * X)
TABLE = pd.DataFrame({"x": X, "y": Y, "g": np.arange(30) % 5, "w": np.arange(30) % 3 + 1})
DESIGN, PRIOR_SDS = np.column_stack([np.ones(30), X]), np.array([2, 0.5])
COV = np.linalg.inv(DESIGN.T @ DESIGN + np.diag(PRIOR_SDS**-2))
MEAN = COV @ DESIGN.T @ Y
MODEL = models.LinearRegression("y ~ x", coef=Normal(0, 0.5), intercept=Normal(0, 2), noise_sd=1)
ALL = {"predictive": True, "mean": True, "log_prior": True, "prior": True}
DRAWS = 2000


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    path = tmp_path_factory.mktemp("arviz") / "fit.nc"
    po.fit(MODEL, TABLE, seed=1, draws=DRAWS).save(path)
    return po.load(path).to_idata(**ALL)


@pytest.fixture(scope="module")
def own():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        rate = pm.Gamma("rate", 3, 2, dims="side")
        first = pm.Poisson("first", 2 * rate, observed=[1, 4], dims="side")
        pm.Poisson("second", first + rate[0], observed=[2, 3])
    return po.fit(model, seed=1, draws=DRAWS)


def flat(values):
    return values.to_numpy().reshape(-1, *values.shape[2:])


def r_squared(tree, scale="y_sd"):
    return az.bayesian_r2(tree, "y_mean", scale, summary=False)


def test_bayesian_r2_is_the_slopes_share_of_the_variance(tree):
    explained = flat(tree.posterior["coef"])[:, 1] ** 2 * X.var(ddof=1)
    assert_allclose(r_squared(tree), explained / (explained + 1))


@pytest.mark.parametrize(
    ("family", "y", "moments"),
    [
        ("bernoulli", Y > 0, lambda eta: stats.bernoulli(special.expit(eta))),
        ("poisson", np.round(Y + 2), lambda eta: stats.poisson(np.exp(eta))),
        (families.Gamma(shape=3), Y + 2, lambda eta: stats.gamma(3, scale=np.exp(eta) / 3)),
    ],
)
def test_bayesian_r2_takes_the_familys_variance_and_each_copy_of_a_row(family, y, moments):
    model = models.Regression("y ~ x", family, weights="w")
    tree = po.fit(model, TABLE.assign(y=y), seed=1, draws=1000).to_idata(mean=True)
    copies = np.repeat(np.arange(30), TABLE["w"])
    means, variances = moments(flat(tree.posterior["coef"]) @ DESIGN[copies].T).stats()
    explained = means.var(axis=1, ddof=1)
    assert_allclose(r_squared(tree), explained / (explained + variances.mean(axis=1)))
    assert_allclose(tree.observed_data["y"], y[copies])


def test_a_gaussian_process_has_draws_of_its_function():
    model = models.GaussianProcess("y ~ x", kernel=po.kernels.RBF(1, 1), noise_sd=0.5, mean=0.0)
    draws = po.fit(model, TABLE, seed=1, draws=DRAWS).to_idata(False, mean=True).posterior
    kernel = np.exp(-((X - X[:, None]) ** 2) / 2)
    smoother = kernel @ np.linalg.inv(kernel + 0.25 * np.eye(30))
    assert_average((flat(draws["y_mean"]) - smoother @ Y) ** 2, 0.25 * np.diag(smoother))
    assert_allclose(draws["y_sd"], 0.5)


def test_bayes_factor_is_the_ratio_of_densities_at_zero(tree):
    expected = stats.norm.pdf(0, 0, 0.5) / stats.norm.pdf(0, MEAN[1], np.sqrt(COV[1, 1]))
    found = az.bayes_factor(tree.sel(term="x"), "coef")["coef"].sel(bf_type="BF10")
    # A kernel estimate's relative variance is 1/(2√π·n·h·f), here with Silverman's h.
    heights = stats.norm.pdf([0, MEAN[1] / np.sqrt(COV[1, 1])])
    variance = (1 / (2 * np.sqrt(np.pi) * DRAWS * 0.9 * DRAWS**-0.2 * heights)).sum()
    assert_within_error(np.log(found), np.log(expected), np.sqrt(variance))
    assert_average(flat(tree.prior["coef"]) ** 2, PRIOR_SDS**2)


def test_psense_summary_is_that_of_the_textbook_densities(tree):
    coef = tree.posterior["coef"]
    log_prior = coef.copy(data=stats.norm.logpdf(coef, 0, PRIOR_SDS))
    pointwise = ("chain", "draw", "row"), stats.norm.logpdf(Y, coef.to_numpy() @ DESIGN.T)
    groups = {
        "posterior": {"coef": coef},
        "log_prior": {"coef": log_prior},
        "log_likelihood": {"y": pointwise},
    }
    textbook = xr.DataTree.from_dict({name: xr.Dataset(each) for name, each in groups.items()})
    found, expected = (az.psense_summary(t, "coef", round_to=8) for t in (tree, textbook))
    pd.testing.assert_frame_equal(found, expected)
    assert_allclose(
        flat(tree.log_prior["coef"]).reshape(DRAWS, -1).sum(axis=1), flat(log_prior).sum(axis=1)
    )
    # The slope's prior holds a quarter of its precision, and the intercept's under 1%.
    assert found["prior"].iloc[0] < 0.05 < found["prior"].iloc[1]


def test_loo_pit_is_the_closed_form_of_leaving_each_row_out(tree):
    free = 1 - np.diag(DESIGN @ COV @ DESIGN.T)
    expected = special.ndtr((Y - DESIGN @ MEAN) / np.sqrt(free))
    shares = special.softmax(-flat(tree.log_likelihood["y"]), axis=0)
    error = np.sqrt(expected * (1 - expected) * (shares**2).sum(axis=0))
    assert_within_error(az.loo_pit(tree)["y"], expected, error)


@pytest.mark.slow
def test_the_log_prior_has_no_jacobian_and_no_group_effects():
    model = models.LinearRegression(
        "y ~ x + (1 | g)", group_sd=Exponential(2), noise_sd=Exponential(3)
    )
    tree = po.fit(model, TABLE, seed=1, draws=1000).to_idata(log_prior=True, prior=True)
    assert set(tree.log_prior) == {"coef", "group_sd", "noise_sd"}
    assert_allclose(tree.log_prior["noise_sd"], np.log(3) - 3 * tree.posterior["noise_sd"])
    assert_average(flat(tree.prior["g_effect"])[:, 0] ** 2, 2 / 2**2)


@pytest.mark.slow
def test_your_own_model_gets_every_group(own):
    tree, rate = own.to_idata(**ALL), draws_of(own, "rate")
    assert_allclose(flat(tree.posterior["first_mean"].sel(side="right")), 2 * rate[:, 1])
    assert_allclose(flat(tree.posterior["second_mean"]), rate[:, :1] + np.array([1, 4]))
    assert_allclose(flat(tree.log_prior["rate"]), stats.gamma.logpdf(rate, 3, scale=0.5))
    assert_average(flat(tree.prior["rate"]), 1.5)
    assert set(own.idata.posterior) == {"rate"}
    assert not {"prior", "log_prior"} & set(own.idata.children)


def test_arviz_reads_the_tree_depth():
    tree = po.fit(MODEL, TABLE, "nuts", seed=1).idata
    depth, steps = tree.sample_stats["tree_depth"], tree.sample_stats["n_steps"]
    assert ((2**depth - 1 <= steps) & (steps < 2 ** (depth + 1))).all()
    found = az.diagnose(tree, show_diagnostics=False, return_diagnostics=True)[1]
    assert found["treedepth"]["n_max"] == (depth >= 10).sum()


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["mean", "log_prior", "prior"])
def test_a_fit_that_lacks_what_a_group_needs_names_the_cure(keyword, own, tmp_path):
    own.save(tmp_path / "own.nc")
    po.fit(MODEL, TABLE, seed=1, draws=40).save(tmp_path / "bare.nc", keep_data=False)
    refused = {
        "no PyMC graph": po.load(tmp_path / "own.nc"),
        "data=table": po.load(tmp_path / "bare.nc"),
        "point fit": po.fit(MODEL, TABLE, "ml"),
    }
    for words, fit in refused.items():
        with pytest.raises(po.InputError, match=words):
            fit.to_idata(**{keyword: True})


def test_flat_priors_have_no_draws_and_broken_weights_no_copies():
    model = models.LinearRegression(
        "y ~ x", coef=Flat(), noise_sd=1, weights="w", weights_are="counts"
    )
    with pytest.raises(po.InputError, match="proper priors"):
        po.fit(model, TABLE, seed=1).to_idata(prior=True)
    for weight, words in ((0.5, "whole number"), (1e9, "po.r_squared")):
        with pytest.raises(po.InputError, match=words):
            po.fit(model, TABLE.assign(w=weight), seed=1).to_idata(mean=True)
