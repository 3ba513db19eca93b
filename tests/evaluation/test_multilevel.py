"""Group terms and smooths, against the multivariate normal that the responses have."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import assert_average, assert_within_error, evidence_error

import posterity as po
from posterity import models, priors
from posterity.evaluation.loo import leave_one_out
from posterity.evaluation.splits import Scheme
from posterity.fitting.fit_object import result_of

RNG = np.random.default_rng(0)
LEVELS = np.r_[np.arange(18) // 3, 6, 7]  # the last two have one row each
TABLE = pd.DataFrame({"g": LEVELS, "x": RNG.normal(size=20), "w": 1 + np.arange(20) % 2})
TABLE["y"] = TABLE.x + 2 * RNG.normal(size=8)[LEVELS] + RNG.normal(size=20)
PRIORS = {"coef": priors.Normal(0, 3), "intercept": priors.Normal(0, 3), "noise_sd": 1}
KNOWN = models.LinearRegression("y ~ x + (1 | g)", group_sd=2, **PRIORS)
POOLED = models.LinearRegression("y ~ x", **PRIORS)


def covariance(table, group_sd):
    x, g = table.x.to_numpy(), table.g.to_numpy()
    return 9 * (1 + np.outer(x, x)) + group_sd**2 * (g[:, None] == g) + np.eye(len(g))


def log_evidence(table, group_sd):
    return stats.multivariate_normal(cov=covariance(table, group_sd)).logpdf(table.y)


def given(train, test, group_sd=2):
    """The distribution of each test row's response."""
    whole, n = covariance(pd.concat([train, test]), group_sd), len(train)
    gain = np.linalg.solve(whole[:n, :n], whole[:n, n:]).T
    return stats.norm(gain @ train.y, np.diag(whole[n:, n:] - gain @ whole[:n, n:]) ** 0.5)


def left_out(table, group_sd):
    pairs = ((table.drop(row), table.loc[[row]]) for row in table.index)
    return np.concatenate([given(a, b, group_sd).logpdf(b.y) for a, b in pairs])


@pytest.mark.parametrize("group", ["g", None])
def test_levels_that_a_fold_lacks_are_scored_as_new_with_no_warning(group):
    with warnings.catch_warnings(action="error"):
        found = po.evaluate(KNOWN, TABLE, folds=4, group=group, seed=1)
    expected = np.empty(20)
    for train, test in Scheme(group=group).folds(TABLE, 4, 1):
        expected[test] = given(TABLE.iloc[train], TABLE.iloc[test]).logpdf(TABLE.y[test])
    assert_allclose(found.rows["model"]["log_density"], expected)


def test_held_out_groups_count_by_their_weights():
    found = po.evaluate(replace(KNOWN, weights="w"), TABLE, folds=4, group="g", seed=1)
    copies = TABLE.loc[TABLE.index.repeat(TABLE.w)]
    total = sum(
        given(copies.iloc[train], copies.iloc[test]).logpdf(copies.y.iloc[test]).sum()
        for train, test in Scheme(group="g").folds(copies, 4, 1)
    )
    assert_allclose(found.table.loc["model", "log_density"], total / len(copies))


def test_a_split_by_group_keeps_its_column_for_the_test_table():
    train, test = po.split(TABLE, 0.3, group="g", seed=1)
    found = po.evaluate(KNOWN, train, test=test.astype({"g": str}), baselines=False)
    assert_allclose(found.rows["model"]["log_density"], given(train, test).logpdf(test.y))


def test_baselines_pool_the_groups_and_straighten_the_smooths():
    model = replace(KNOWN, formula="y ~ s(x, k=4) + (w || g)", smooth_sd=1)
    found = po.evaluate(model, TABLE, folds=2, group="g", seed=1)
    assert found.chosen["linear baseline"][0] == models.LinearRegression("y ~ x + w")
    assert len(found.rows["linear baseline"]) == 20


def test_known_sds_compare_exactly_with_a_plain_model():
    found = po.compare({2: po.fit(KNOWN, TABLE), 0: po.fit(POOLED, TABLE)})
    assert_allclose(found["elpd"], [left_out(TABLE, sd).sum() for sd in found.index])
    assert_allclose(found["log_evidence"], [log_evidence(TABLE, sd) for sd in found.index])


def test_a_row_that_alone_sets_its_level_is_refitted():
    found = leave_one_out(result_of(po.fit(replace(KNOWN, group_sd=1e5), TABLE)))
    assert_allclose(found.log_densities[-2:], left_out(TABLE, 1e5)[-2:], rtol=1e-5)
    assert not found.unreliable.any()


def test_unreliable_rows_are_refitted_under_an_unknown_group_sd():
    table = TABLE.assign(y=TABLE.y + 30 * (TABLE.index == 19))
    fit = po.fit(replace(KNOWN, group_sd=priors.LogNormal(1, 0.5)), table, seed=1)
    found = leave_one_out(result_of(fit))
    sds = stats.lognorm(0.5, scale=np.e).ppf((np.arange(1000) + 0.5) / 1000)
    whole, rest = (
        special.logsumexp([log_evidence(rows, sd) for sd in sds]) for rows in (table, table[:19])
    )
    assert np.isnan(found.pareto_k[19])
    assert_within_error(found.log_densities[19], whole - rest, 2**0.5 * evidence_error(fit))


def test_averages_and_decisions_take_groups():
    fits = {2: po.fit(KNOWN, TABLE, seed=1), 0: po.fit(POOLED, TABLE, seed=1)}
    mixed, new = po.average(fits, "evidence"), TABLE[:2].assign(g=-1)
    shares = special.softmax([log_evidence(TABLE, sd) for sd in fits])
    mean, inputs = shares @ [given(TABLE, new, sd).mean() for sd in fits], new[["x"]]
    assert_allclose(mixed.predict(inputs, groups="new")["mean"], mean)
    assert_average(mixed.predictive_draws(inputs, 1, groups="new"), mean)
    assert_allclose(po.decide(mixed, inputs, groups="new")["action"], mean)
    found = po.decide(fits[2], inputs, "asymmetric", under=3, over=1, groups="new", seed=1)
    assert_allclose(found["action"], given(TABLE, new).ppf(0.75), rtol=1e-6)
    with pytest.warns(po.DataWarning, match="not seen") as caught:
        po.decide(fits[2], new, "absolute")
    assert len(caught) == 1


def test_replicates_share_their_level_and_those_of_a_fit_keep_its_effects():
    before = po.check_prior(KNOWN, TABLE, seed=1).replicated["y"]
    assert_average(before[:, :1] * before[:, :6], covariance(TABLE, 2)[0, :6])
    after = po.check_posterior(po.fit(KNOWN, TABLE, seed=1), seed=2).replicated["y"]
    assert_average(after, given(TABLE, TABLE).mean())


def test_calibration_ranks_effects_of_groups_and_smooths():
    model = replace(KNOWN, formula="y ~ s(x, k=4) + (1 | g)", smooth_sd=1)
    found = po.calibrate(model, TABLE, simulations=50, draws=200, seed=1)
    assert found.ok
    assert {"g_effect[0, Intercept]", "s(x)_effect[1]"} <= set(found.ranks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family", "levels", "rows", "simulations"),
    [("y ~ x + (1 + x | g)", "gaussian", 12, 6, 200), ("y ~ x + (1 | g)", "bernoulli", 30, 3, 100)],
)
def test_multilevel_posteriors_are_calibrated(formula, family, levels, rows, simulations):
    rng, count = np.random.default_rng(0), levels * rows
    table = {"g": np.arange(count) // rows, "x": rng.normal(size=count), "y": np.arange(count) % 2}
    model = models.Regression(formula, family)
    found = po.calibrate(model, table, simulations=simulations, seed=1)
    assert found.ok, found
