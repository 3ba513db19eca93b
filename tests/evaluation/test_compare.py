import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from tolerances import assert_average, assert_within_error, evidence_error

import posterity as po
from posterity import kernels, models, priors
from posterity.evaluation.comparison import stacking_weights
from posterity.evaluation.loo import leave_one_out

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=30), "z": RNG.normal(size=30)})
TABLE["y"] = 5 + TABLE.x + 0.3 * TABLE.x**2 + 0.5 * RNG.normal(size=30)
TABLE["label"] = np.where(TABLE.x + RNG.normal(size=30) > 0, "yes", "no")
FIXED = {"coef": priors.Normal(0, 2), "intercept": priors.Normal(0, 10)}


def linear(formula, table=TABLE, method="auto", **settings):
    return po.fit(models.LinearRegression(formula, **(FIXED | settings)), table, method, seed=1)


@pytest.mark.parametrize("outlier", [0, 200])
@pytest.mark.parametrize(
    "model",
    [
        models.LinearRegression("y ~ x", **FIXED, noise_sd=0.5),
        models.LinearRegression("y ~ x", **FIXED, noise_sd=priors.HalfCauchy(1)),
        models.LinearRegression("y ~ x", prior=priors.NormalInverseGamma(0, 100, 2, 1)),
        models.GaussianProcess("y ~ x", kernel=kernels.RBF(1, 2), noise_sd=0.5, mean=5.0),
    ],
    ids=str,
)
def test_exact_leave_one_out_is_the_ratio_of_evidences(model, outlier):
    table = TABLE.assign(y=TABLE.y + outlier * (TABLE.index == 0))
    whole = po.fit(model, table)
    found = leave_one_out(whole._result)
    without = [po.fit(model, table.drop(row)).evidence.log_value for row in range(4)]
    assert_allclose(found.log_densities[:4], whole.evidence.log_value - np.array(without), 1e-6)
    assert not found.unreliable.any()


def test_sampled_leave_one_out_is_that_of_arviz_and_near_the_exact_value():
    sampled = linear("y ~ x", method="importance", noise_sd=1)
    exact = linear("y ~ x", noise_sd=1)
    table = po.compare({"sampled": sampled, "exact": exact})
    theirs = az.loo(sampled.idata, reff=1)
    # The largest weights are smoothed, or left as they are if they are nearly even.
    assert_allclose(
        table.loc["sampled", ["elpd", "elpd_se"]].tolist(), [theirs.elpd, theirs.se], 1e-3
    )
    each = sampled.idata.log_likelihood["y"].to_numpy().reshape(-1, 30)
    error = (np.exp(-each) / np.exp(-each).mean(0)).sum(
        1
    ).std() / sampled.summary().ess_bulk.min() ** 0.5
    assert_within_error(table.loc["sampled", "elpd"], table.loc["exact", "elpd"], error)


def test_the_table_is_best_first_with_paired_errors():
    fits = {"noise": linear("y ~ z"), "curve": linear("y ~ x + I(x**2)"), "line": linear("y ~ x")}
    table = po.compare(fits)
    assert list(table.index) == ["curve", "line", "noise"]
    each = {name: leave_one_out(fit._result).log_densities for name, fit in fits.items()}
    gaps = each["line"] - each["curve"]
    assert_allclose(
        table.loc["line", ["elpd_diff", "elpd_diff_se"]].tolist(),
        [gaps.sum(), gaps.std(ddof=1) * 30**0.5],
    )
    evidences = [fits[name].evidence.log_value for name in table.index]
    assert_allclose(table["probability"], special.softmax(evidences))


def test_a_generative_classifier_is_scored_on_its_labels_alone():
    model = po.fit(models.GaussianBayes("label ~ x"), TABLE).model
    fits = {"bayes": po.fit(model, TABLE, seed=1, draws=20_000)}
    fits["logistic"] = po.fit(models.LogisticRegression("label ~ x"), TABLE, seed=1)
    table = po.compare(fits)
    each = [po.fit(model, TABLE.drop(n)).predict(TABLE.loc[[n]]) for n in TABLE.index]
    expected = sum(np.log(p[f"p[{y}]"].item()) for p, y in zip(each, TABLE.label, strict=True))
    spread = fits["bayes"].idata.log_likelihood["y"].std(("chain", "draw")).sum().item()
    assert_within_error(table.loc["bayes", "elpd"], expected, spread / 20_000**0.5)
    assert table["log_evidence"].isna().all()
    with pytest.raises(po.InputError, match="covers its inputs"):
        po.compare(fits, by="evidence")


def test_a_pymc_model_is_compared_with_a_ready_made_one():
    with pm.Model() as own:
        pm.Normal("y", pm.Normal("mean", 0, 10), 1, observed=TABLE.y)
    fit = po.fit(own, seed=1)
    table = po.compare({"own": fit, "ready": linear("y ~ 1", noise_sd=1)})
    expected = stats.multivariate_normal(cov=100 + np.eye(30)).logpdf(TABLE.y)
    assert_within_error(table["log_evidence"], expected, evidence_error(fit))
    assert_within_error(table["evidence_diff"], 0, evidence_error(fit))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda: linear("sin(y) ~ x"), r"y and the other sin\(y\)"),
        (lambda: linear("y ~ x", TABLE[1:]), "30 and 29"),
        (lambda: linear("y ~ x", TABLE.assign(y=np.log(TABLE.y))), "responses differ"),
        (
            lambda: linear("y ~ x", TABLE.assign(x=TABLE.z).set_axis(TABLE.index + 30)),
            "different rows",
        ),
        (lambda: linear("y ~ x", method="map"), "point fit"),
        (lambda: po.fit(models.NaiveBayes("label ~ x"), TABLE), "classifier"),
    ],
)
def test_fits_about_other_observations_are_refused(other, cause):
    with pytest.raises(po.InputError, match=cause):
        po.compare({"one": linear("y ~ x"), "other": other()})


def test_a_row_that_sways_a_sampled_fit_is_reported():
    table = TABLE.assign(y=TABLE.y + 30 * (TABLE.index == 0))
    fits = {"exact": linear("y ~ x", table), "sampled": linear("y ~ x", table, "importance")}
    with pytest.warns(po.FitWarning, match="sampled"):
        assert po.compare(fits)["ok"].to_dict() == {"exact": True, "sampled": False}


def test_stacking_maximises_the_mixed_density():
    each = stats.norm([[-1], [1]]).logpdf(np.random.default_rng(1).normal(0.4, 1.4, 200))
    best = optimize.minimize_scalar(
        lambda w: -np.log([w, 1 - w] @ np.exp(each)).sum(), bounds=(0, 1)
    )
    assert_allclose(stacking_weights(each), [best.x, 1 - best.x], atol=1e-4)


def test_an_average_has_the_mixtures_moments_and_quantiles():
    fits = {"a": linear("y ~ x", noise_sd=0.7), "b": linear("y ~ x + I(x**2)", noise_sd=0.75)}
    mixed, new = po.average(fits, by="evidence"), pd.DataFrame({"x": [4.0, np.nan]})
    weights = special.softmax([fit.evidence.log_value for fit in fits.values()])
    parts = pd.concat([fit.predict(new[:1]) for fit in fits.values()])
    found = mixed.predict(new, 0.9)
    assert found.loc[1].isna().all()
    for end, level in (("lower", 0.05), ("upper", 0.95)):
        assert_allclose(weights @ stats.norm(parts["mean"], parts.sd).cdf(found[end][0]), level)
    draws = mixed.predictive_draws(new[:1], seed=1)
    assert_average(draws, found["mean"][0])
    assert_average((draws - found["mean"][0]) ** 2, found["sd"][0] ** 2)


def test_classifiers_average_their_probabilities():
    fits = {f: po.fit(models.NaiveBayes(f"label ~ {f}"), TABLE, seed=1) for f in ("x", "z")}
    mixed = po.average(fits)
    expected = sum(mixed.weights[name] * fit.predict(TABLE)["p[yes]"] for name, fit in fits.items())
    assert_allclose(mixed.predict(TABLE)["p[yes]"], expected)
