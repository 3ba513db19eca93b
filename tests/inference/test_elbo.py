"""The terms of the ELBO."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from tolerances import assert_within_error, evidence_error

import posterity as po
from posterity import models, priors

DRAWS = 4000  # on which the ELBO is estimated
TABLE = pd.DataFrame({"x": [-1.0, 0, 1, 2, 4], "y": [0.2, 1.1, 1.7, 3.4, 4.6]})
X, NOISE, WIDTH = np.column_stack([np.ones(5), TABLE["x"]]), 0.7, 2.0


def ready_made(method):
    wide = priors.Normal(0, WIDTH)
    model = models.LinearRegression("y ~ x", coef=wide, intercept=wide, noise_sd=NOISE)
    return po.fit(model, TABLE, method, seed=1)


def own(method):
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("w", 0, WIDTH, shape=2), NOISE, observed=TABLE["y"])
    return po.fit(model, method=method, seed=1)


def expected_terms(mean, cov):
    """E log N(a; Bw, s²I) = log N(a; Bm, s²I) − tr(BVBᵀ)/2s², for the likelihood and the prior."""
    likelihood = stats.norm.logpdf(TABLE["y"], X @ mean, NOISE).sum()
    likelihood -= np.trace(X @ cov @ X.T) / (2 * NOISE**2)
    prior = stats.norm.logpdf(mean, 0, WIDTH).sum() - np.trace(cov) / (2 * WIDTH**2)
    prior_variance = (mean @ cov @ mean + np.trace(cov @ cov) / 2) / WIDTH**4
    return [likelihood, prior, stats.multivariate_normal(mean, cov).entropy()], prior_variance


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")  # the diagonal one is too narrow
@pytest.mark.parametrize(
    ("fitted", "rank"), [(ready_made, "full"), (ready_made, "diagonal"), (own, "full")]
)
def test_the_terms_match_their_closed_forms_and_survive_saving(fitted, rank, tmp_path):
    precision = X.T @ X / NOISE**2 + np.eye(2) / WIDTH**2
    mean = np.linalg.solve(precision, X.T @ TABLE["y"] / NOISE**2)
    cov = np.linalg.inv(precision) if rank == "full" else np.diag(1 / np.diag(precision))
    expected, variance = expected_terms(mean, cov)
    fit = fitted(po.inference.ADVI(rank))
    error = np.sqrt(variance / DRAWS) + evidence_error(fit)
    assert fit.elbo.index.tolist() == ["likelihood", "prior", "entropy"]
    assert_within_error(fit.elbo, expected, error)
    assert fit.elbo.sum() == pytest.approx(fit.evidence.log_value, abs=1e-10)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(po.load(tmp_path / "fit.nc").elbo, fit.elbo)


def test_the_prior_of_a_positive_parameter_holds_its_jacobian():
    # log s has a standard normal prior, and is seen once at 1 with sd 1: q is N(1/2, 1/2).
    with pm.Model() as model:
        pm.Normal("y", pm.math.log(pm.LogNormal("s", 0, 1)), 1, observed=1.0)
    each = stats.norm.logpdf(0.5) - 0.25
    expected = [each, each, stats.norm(0, 0.5**0.5).entropy()]
    assert_within_error(po.fit(model, method="advi", seed=1).elbo, expected, (0.25 / DRAWS) ** 0.5)


@pytest.mark.slow
def test_a_mixtures_entropy_counts_the_orders_of_its_components():
    rng = np.random.default_rng(0)
    table = {"x": np.append(rng.normal(0, 1, 150), rng.normal(8, 1, 150))}
    fit = po.fit(models.GaussianMixture(["x"], components=2), table, "advi", seed=1)
    root = fit.records["unconstrained_root"]
    one_order = stats.multivariate_normal(cov=root @ root.T).entropy()
    assert_within_error(fit.elbo["entropy"], one_order + np.log(2), (len(root) / 2 / DRAWS) ** 0.5)


def test_with_groups_integrated_out_the_prior_is_that_of_the_sds():
    table = pd.concat([TABLE.assign(g=g, y=TABLE["y"] + g % 3) for g in range(12)])
    model = models.LinearRegression(
        "y ~ x + (1 | g)", noise_sd=NOISE, group_sd=priors.LogNormal(0, 1)
    )
    fit = po.fit(model, table, "advi", seed=1)
    mean, sd = (fit.records[f"unconstrained_{name}"].item() for name in ("mean", "root"))
    error = np.sqrt((mean**2 * sd**2 + sd**4 / 2) / DRAWS)
    assert_within_error(fit.elbo["prior"], stats.norm.logpdf(mean) - sd**2 / 2, error)


def test_other_methods_have_no_elbo():
    assert ready_made("exact").elbo is None
